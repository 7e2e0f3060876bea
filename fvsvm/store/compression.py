"""The ``compression`` setting, which chooses the codec of the stored vectors."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from fvsvm.runtime.errors import require, require_one_of
from fvsvm.runtime.logging import log
from fvsvm.store.codecs.pq import ProductCodec
from fvsvm.store.codecs.quantizer import DEFAULT_RATIO, Quantizer
from fvsvm.store.codecs.sq8 import ScalarQuantizer
from fvsvm.store.vectors import VectorSet

UNCOMPRESSED_LIMIT = 4e9  # bytes
TRAINING_VECTORS = 4096  # at most, for a quantizer
# A new quantizer goes here.
QUANTIZERS: dict[str, type[Quantizer]] = {
    kind.name: kind for kind in (ProductCodec, ScalarQuantizer)
}


def fits_uncompressed(count: int, dimension: int) -> bool:
    """Return True if ``count`` vectors of float32 are small enough to store as they are."""
    return 4 * count * dimension <= UNCOMPRESSED_LIMIT


@dataclass
class CompressionSettings:
    """The choice of a codec: ``auto``, ``none``, or the ``name`` of a quantizer."""

    name: str
    ratio: int = DEFAULT_RATIO  # of product quantization

    def __post_init__(self) -> None:
        require_one_of("compression", self.name, ("auto", "none", *QUANTIZERS))
        require(self.ratio in (16, 32, 64), "compression.ratio", self.ratio, "16, 32 or 64")

    def resolve(self, count: int, dimension: int, coders: Collection[str]) -> "CompressionSettings":
        """Return the settings with ``auto`` decided. Ready-made vectors have no ``coders``."""
        if self.name != "auto":
            return self
        if not coders or fits_uncompressed(count, dimension):
            if self.ratio != DEFAULT_RATIO:
                log.info("These vectors need no compression: compression=pq would force it")
            return CompressionSettings("none")
        return CompressionSettings("sq8" if "bov" in coders else "pq", self.ratio)

    def bytes_per_value(self) -> float:
        """Return the bytes that are stored for each dimension of a vector."""
        return QUANTIZERS[self.name].bytes_per_value(self.ratio) if self.name in QUANTIZERS else 4

    def require_trainable(self, count: int, dimension: int) -> None:
        """Refuse ``count`` training vectors that the quantizer, if any, could not be fitted to."""
        if self.name in QUANTIZERS:
            QUANTIZERS[self.name].require_trainable(count, dimension, self.ratio)

    def fit(self, vectors: VectorSet, seed: int, work: Path) -> Quantizer:
        """Train the quantizer. An interrupted fit resumes from the folder ``work``."""
        return QUANTIZERS[self.name].from_vectors(vectors, seed, work, self.ratio)

    def restore(self, tensors: Mapping[str, Tensor]) -> Quantizer:
        """Rebuild the quantizer from its ``state_dict``."""
        return QUANTIZERS[self.name](**tensors)
