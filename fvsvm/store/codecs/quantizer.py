"""The interface of a codec that is trained on vectors, which ``compression=<name>`` chooses."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar, Self

from fvsvm.store.codecs.base import Codec
from fvsvm.store.vectors import VectorSet

DEFAULT_RATIO = 32


class Quantizer(Codec):
    """A trained codec. Its constructor takes the tensors of its ``state_dict``, by their names.

    ``ratio`` is the setting ``compression.ratio``, which a quantizer of a fixed size ignores.
    """

    name: ClassVar[str]

    @classmethod
    @abstractmethod
    def from_vectors(
        cls, vectors: VectorSet, seed: int, work: Path, ratio: int = DEFAULT_RATIO
    ) -> Self:
        """Train on all of ``vectors``. A long fit may save its progress in the folder ``work``."""

    @staticmethod
    @abstractmethod
    def bytes_per_value(ratio: int) -> float:
        """Return the size of the codes, for each dimension of a vector."""

    @staticmethod
    def require_trainable(count: int, dimension: int, ratio: int) -> None:
        """Refuse, before any long work, a set that ``from_vectors`` could not train on."""
