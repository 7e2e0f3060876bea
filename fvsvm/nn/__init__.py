"""The parts of the method as torch modules. They are the definitions that fvsvm itself runs.

    sift.py       ``DenseSIFT``, on the pyramid and the grid of patches.py
    pca.py        ``PCA``
    gmm.py        ``GaussianMixture``, whose sums are in gaussians.py and whose fit is in em.py
    pooling.py    ``FisherVector`` and ``VLAD``, on the regions and the normalisation of coder.py
    quantizer.py  ``ProductQuantizer``
    losses.py     The paper's four losses

The torch code defines every step. ``kernels/`` only computes the same faster, on a CPU and where
no gradient is needed. Only the names in ``__all__`` are public.

Shapes: N images, T descriptors of d dimensions, K Gaussians, R regions, B samples, C classes.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fvsvm.nn.gmm import GaussianMixture
    from fvsvm.nn.losses import MulticlassLoss, OneVsRestLoss, RankingLoss, WeightedRankingLoss
    from fvsvm.nn.pca import PCA
    from fvsvm.nn.pooling import VLAD, FisherVector
    from fvsvm.nn.quantizer import ProductQuantizer
    from fvsvm.nn.sift import DenseSIFT

__all__ = [
    "PCA",
    "VLAD",
    "DenseSIFT",
    "FisherVector",
    "GaussianMixture",
    "MulticlassLoss",
    "OneVsRestLoss",
    "ProductQuantizer",
    "RankingLoss",
    "WeightedRankingLoss",
]

# `--help` reads config.py, and faiss's process runs faiss_process.py. Neither may import torch.
_FILES = {
    "DenseSIFT": "sift",
    "PCA": "pca",
    "GaussianMixture": "gmm",
    "FisherVector": "pooling",
    "VLAD": "pooling",
    "ProductQuantizer": "quantizer",
    "OneVsRestLoss": "losses",
    "MulticlassLoss": "losses",
    "RankingLoss": "losses",
    "WeightedRankingLoss": "losses",
}


def __getattr__(name: str) -> object:
    if name not in _FILES:
        raise AttributeError(f"module 'fvsvm.nn' has no attribute {name!r}")
    return getattr(_import_module(f"fvsvm.nn.{_FILES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
