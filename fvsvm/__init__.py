"""Image classification with Fisher vectors and linear SVMs.

The public surface is the names in ``__all__``, the commands (``python -m fvsvm.train``,
``fvsvm.predict``, ``fvsvm.evaluate``, ``fvsvm.extract``, ``fvsvm.fuse``, ``fvsvm.export``,
``fvsvm.study``, ``fvsvm.cache``) and their config keys. All else is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from fvsvm._errors import FvsvmError

if TYPE_CHECKING:
    from fvsvm.estimators._classifier import SVMClassifier
    from fvsvm.estimators._image_classifier import ImageClassifier
    from fvsvm.estimators._image_encoder import ImageEncoder
    from fvsvm.estimators._transformer import FisherVectorEncoder
    from fvsvm.model._model import Model, load

__all__ = [
    "FisherVectorEncoder",
    "FvsvmError",
    "ImageClassifier",
    "ImageEncoder",
    "Model",
    "SVMClassifier",
    "load",
]

# Importing torch takes seconds, which `--help` should not pay.
_LAZY = {
    "FisherVectorEncoder": "fvsvm.estimators._transformer",
    "ImageClassifier": "fvsvm.estimators._image_classifier",
    "ImageEncoder": "fvsvm.estimators._image_encoder",
    "Model": "fvsvm.model._model",
    "SVMClassifier": "fvsvm.estimators._classifier",
    "load": "fvsvm.model._model",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'fvsvm' has no attribute {name!r}")
    return getattr(_import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
