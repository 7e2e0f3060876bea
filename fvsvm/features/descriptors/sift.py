"""Multi-scale dense RootSIFT, built on Kornia."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import conv2d, normalize, pad

from fvsvm.features.config import SiftSettings
from fvsvm.features.descriptors.patches import CELLS, DensePatches
from fvsvm.features.descriptors.pyramid import to_grey
from fvsvm.runtime.compute import LocalRngMode

ANGLES = 8
DIMENSION = ANGLES * CELLS * CELLS
CLIP = 0.2
EPSILON = 1e-10  # Kornia's guard under its square roots


class DenseSift(DensePatches):
    """Dense RootSIFT: a histogram of 8 gradient orientations in each of a patch's 4×4 cells.

    Each pixel's gradient magnitude is shared between its two nearest orientations, and a cell sums
    those votes under a triangular ``window``. A patch's 128 sums h then become

        c = min(h / ‖h‖₂, CLIP)
        x = √(c / ‖c‖₁)

    A patch whose mean gradient is not above ``contrast_threshold`` gets zeros for c.
    """

    name = "sift"
    Settings = SiftSettings
    takes_any_bands = True
    dimension = DIMENSION
    window: Tensor

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        cell = self.settings.cell_size
        # SIFT's triangle reaches the centres of the neighbouring cells; Kornia's ends at the edge.
        taps, reach = (2 * cell - 1, cell) if self.settings.window == "sift" else (cell, cell / 2)
        triangle = reach - (torch.arange(taps) - (taps - 1) / 2).abs()
        self.register_buffer("window", triangle / triangle.sum(), persistent=False)

    def planes(self, pixels: np.ndarray) -> Tensor:
        return to_grey(pixels)

    def describe(self, levels: Tensor, inside: Tensor) -> Tensor:
        taps = len(self.window)
        votes = _kornia().get_gradient_histograms(levels[:, None]) * inside[:, None]
        before = taps // 2
        after = taps - before - self.settings.cell_size % 2
        window = self.window.repeat(ANGLES, 1, 1, 1)
        cells = conv2d(pad(votes, (before, after, before, after)), window.mT, groups=ANGLES)
        raw = self.gather(conv2d(cells, window, groups=ANGLES))
        # Without a threshold, the rounding noise of a flat patch would become a unit vector.
        raw = raw * (raw.sum(2, keepdim=True) / CELLS**2 > self.settings.contrast_threshold)
        return (normalize(normalize(raw, dim=2).clamp(max=CLIP), p=1, dim=2) + EPSILON).sqrt()

    def describe_compiled(self, level: np.ndarray, out: np.ndarray) -> None:
        from fvsvm.features.kernels.sift import describe_level

        s = self.settings
        describe_level(level, self.window.numpy(), s.cell_size, s.stride, s.contrast_threshold, out)


@cache
def _kornia() -> Any:
    """Return Kornia's dense SIFT, of which only the votes of each pixel are used."""
    from kornia.feature import DenseSIFTDescriptor

    with LocalRngMode():
        return DenseSIFTDescriptor(num_ang_bins=ANGLES)
