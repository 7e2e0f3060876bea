"""Image classification with Fisher vectors and linear SVMs.

``ImageClassifier`` learns from images, and ``SVMClassifier`` from vectors. ``ImageEncoder`` and
``FisherVectorEncoder`` give vectors. ``load`` opens a saved ``Model``, and ``load_pickle`` an
estimator that an earlier release pickled. ``nn`` has the parts of the method as torch modules.

The public surface is the names in ``__all__``, the commands (``python -m fvsvm.train``,
``fvsvm.predict``, ``fvsvm.evaluate``, ``fvsvm.extract``, ``fvsvm.fuse``, ``fvsvm.export``,
``fvsvm.study``, ``fvsvm.cache``) and their config keys. All else is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from fvsvm import nn
from fvsvm.runtime.errors import FvsvmError

if TYPE_CHECKING:
    from fvsvm.estimators.cross_validation import CrossValidation, cross_validate
    from fvsvm.estimators.encoders import FisherVectorEncoder, ImageEncoder
    from fvsvm.estimators.image_classifier import ImageClassifier
    from fvsvm.estimators.migration import load_pickle
    from fvsvm.estimators.svm_classifier import SVMClassifier
    from fvsvm.model.model import Model, load

__all__ = [
    "CrossValidation",
    "FisherVectorEncoder",
    "FvsvmError",
    "ImageClassifier",
    "ImageEncoder",
    "Model",
    "SVMClassifier",
    "cross_validate",
    "load",
    "load_pickle",
    "nn",
]

# Importing torch takes seconds, which `--help` should not pay.
_LAZY = {
    "CrossValidation": "fvsvm.estimators.cross_validation",
    "FisherVectorEncoder": "fvsvm.estimators.encoders",
    "ImageClassifier": "fvsvm.estimators.image_classifier",
    "ImageEncoder": "fvsvm.estimators.encoders",
    "Model": "fvsvm.model.model",
    "SVMClassifier": "fvsvm.estimators.svm_classifier",
    "cross_validate": "fvsvm.estimators.cross_validation",
    "load": "fvsvm.model.model",
    "load_pickle": "fvsvm.estimators.migration",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'fvsvm' has no attribute {name!r}")
    return getattr(_import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return __all__
