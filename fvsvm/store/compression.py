"""The ``compression`` setting."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from fvsvm.runtime.errors import require, require_one_of
from fvsvm.runtime.logging import log
from fvsvm.store.codecs.base import Codec
from fvsvm.store.codecs.pq import ProductQuantizer
from fvsvm.store.codecs.sq8 import ScalarQuantizer
from fvsvm.store.vectors import VectorSet

UNCOMPRESSED_LIMIT = 4e9  # bytes
TRAINING_VECTORS = 4096  # at most, for a quantizer
_QUANTIZERS = {"pq": ProductQuantizer, "sq8": ScalarQuantizer}


def fits_uncompressed(count: int, dimension: int) -> bool:
    return 4 * count * dimension <= UNCOMPRESSED_LIMIT


@dataclass
class CompressionSettings:
    name: str
    ratio: int = 32  # of product quantization

    def __post_init__(self) -> None:
        require_one_of("compression", self.name, ("auto", "none", *_QUANTIZERS))
        require(self.ratio in (16, 32, 64), "compression.ratio", self.ratio, "16, 32 or 64")

    def resolve(self, count: int, dimension: int, coders: Collection[str]) -> "CompressionSettings":
        """Decide ``auto``. Ready-made vectors have no ``coders``."""
        if self.name != "auto":
            return self
        if not coders or fits_uncompressed(count, dimension):
            if self.ratio != CompressionSettings.ratio:
                log.info("These vectors need no compression: compression=pq would force it")
            return CompressionSettings("none")
        return CompressionSettings("sq8" if "bov" in coders else "pq", self.ratio)

    def require_trainable(self, count: int, dimension: int) -> None:
        if self.name == "pq":
            ProductQuantizer.require_trainable(count, dimension, self.ratio // 4)

    def fit(self, vectors: VectorSet, seed: int, work: Path) -> Codec:
        if self.name == "pq":
            return ProductQuantizer.fit(vectors, seed, work, self.ratio // 4)
        return ScalarQuantizer.fit(vectors)

    def restore(self, tensors: Mapping[str, Tensor]) -> Codec:
        return _QUANTIZERS[self.name](**tensors)
