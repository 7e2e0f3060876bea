"""Scalar quantization to 8 bits."""

import hashlib
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime.compute import uses_cpu_kernels
from fvsvm.store.codecs.quantizer import DEFAULT_RATIO, Quantizer
from fvsvm.store.vectors import VectorSet

_LEVELS = 255
_ROWS = 64  # read at a time
_SLACK = 0.25  # a range is widened by this share, for the values that the sample lacks


class ScalarQuantizer(Quantizer):
    """A codec of one byte a value: the nearest of 256 even steps over its dimension's range.

    code = round((x − low) / step)
    x    ≈ low + code · step
    """

    name = "sq8"
    group = 1
    code_dtype = np.uint8
    low: Tensor  # (D,)
    step: Tensor  # (D,)

    def __init__(self, low: Tensor, step: Tensor) -> None:
        super().__init__()
        self.register_buffer("low", low)
        self.register_buffer("step", step)
        self.dimension = len(low)

    @staticmethod
    def bytes_per_value(ratio: int) -> float:
        return 1

    @classmethod
    def from_vectors(
        cls, vectors: VectorSet, seed: int = 0, work: Path | None = None, ratio: int = DEFAULT_RATIO
    ) -> Self:
        """Find each dimension's range, in one pass that needs nothing but the ``vectors``."""
        low, high = (torch.full((vectors.dimension,), each) for each in (torch.inf, -torch.inf))
        for rows in np.array_split(np.arange(len(vectors)), -(-len(vectors) // _ROWS)):
            block = vectors.read(rows).float()
            low, high = low.minimum(block.amin(0)), high.maximum(block.amax(0))
        # A dimension that never moved, such as an unused word's, borrows the mean range.
        width = (high - low).where(high > low, (high - low).mean().clamp(min=1e-30))
        below = _SLACK * width * (low != 0)  # a count's zero stays exact
        return cls(low - below, (below + (1 + _SLACK) * width) / _LEVELS)

    def encode(self, vectors: Tensor) -> Tensor:
        return (vectors - self.low).div_(self.step).round_().clamp_(0, _LEVELS).byte()

    def decode(self, codes: Tensor, first: int = 0) -> Tensor:
        columns = slice(first, first + codes.shape[1])
        return codes.float().mul_(self.step[columns]).add_(self.low[columns])

    def decode_into(
        self, out: Tensor, places: np.ndarray, codes: Tensor, first: int, centre: Tensor
    ) -> None:
        if uses_cpu_kernels(out) or out.dtype != torch.float32 or len(places) < len(out):
            return super().decode_into(out, places, codes, first, centre)
        columns = slice(first, first + codes.shape[1])  # a GPU writes each value once
        torch.addcmul(self.low[columns] - centre, codes, self.step[columns], out=out)

    def fingerprint(self) -> str:
        return hashlib.sha256(torch.stack([self.low, self.step]).numpy(force=True).data).hexdigest()
