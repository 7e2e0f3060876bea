"""The interface of a codec, and the codec that changes nothing."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from numpy.typing import DTypeLike
from torch import Tensor, nn

from fvsvm.runtime.compute import to_device


class Codec(nn.Module, ABC):
    """A map from vectors (B, ``dimension``) to codes (B, ``dimension / group``), and back."""

    dimension: int
    group: int  # dimensions that one code stands for
    code_dtype: type[np.generic]

    @abstractmethod
    def encode(self, vectors: Tensor) -> Tensor:
        """Return codes, from float32 vectors on the codec's device."""

    @abstractmethod
    def decode(self, codes: Tensor, first: int = 0) -> Tensor:
        """Return vectors, from the columns of codes that start at column ``first``."""

    def decode_into(
        self, out: Tensor, places: np.ndarray, codes: Tensor, first: int, centre: Tensor
    ) -> None:
        """Set ``out[places] = decode(codes, first) - centre``, in the precision of ``out``."""
        vectors = self.decode(codes, first).to(out.dtype)
        if len(places) == len(out):
            torch.sub(vectors, centre, out=out)
        else:
            out.index_copy_(0, to_device(torch.from_numpy(places), out.device), vectors - centre)

    @abstractmethod
    def fingerprint(self) -> str:
        """Return a hash of the codec's parameters, for the cache."""


class Uncompressed(Codec):
    """The identity codec. Half and double precision are kept, and other types read as float32."""

    group = 1

    def __init__(self, dimension: int, dtype: DTypeLike = np.float32) -> None:
        super().__init__()
        self.dimension, kind = dimension, np.dtype(dtype).type
        is_kept = kind.__name__ in ("float16", "bfloat16", "float64")
        self.code_dtype = kind if is_kept else np.float32

    def encode(self, vectors: Tensor) -> Tensor:
        return vectors

    def decode(self, codes: Tensor, first: int = 0) -> Tensor:
        return codes.float() if codes.element_size() == 2 else codes

    def fingerprint(self) -> str:
        return "none"
