"""Multi-scale dense RootSIFT, built on Kornia."""

import operator
from functools import cache
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, normalize, pad

from fvsvm.nn.checks import is_number, require_finite, require_floats, whole_number
from fvsvm.nn.config import WINDOWS
from fvsvm.nn.dispatch import exact, is_plain_cpu, working_dtype
from fvsvm.nn.kernels import uses_numba
from fvsvm.nn.patches import CELLS, LUMA, PatchGrid
from fvsvm.runtime.devices import CPU
from fvsvm.runtime.errors import FvsvmError, require, require_one_of

ANGLES = 8
DIMENSION = ANGLES * CELLS * CELLS
CLIP = 0.2
EPSILON = 1e-10  # Kornia's guard under its square roots
# All that Kornia's votes read of its module. Building one would draw weights, and stop a compiler.
_KORNIA: Any = SimpleNamespace(num_ang_bins=ANGLES, eps=EPSILON)


class DenseSIFT(nn.Module):
    """Dense RootSIFT: a histogram of 8 gradient orientations in each of a patch's 4×4 cells.

    Each pixel's gradient magnitude is shared between its two nearest orientations, and a cell sums
    those votes under a triangular window. A patch's 128 sums h then become

        c = min(h / ‖h‖₂, 0.2)
        x = √(c / ‖c‖₁)

    Images are described at the size that they have. The module has no parameters.

    Parameters
    ----------
    cell_size : int
        The side of a cell in pixels. A patch is four times as wide.
    stride : int
        The pixels between neighbouring patches.
    scales : int
        The most levels of the pyramid, each √2 times smaller than the last.
    window : str
        The triangle reaches the centres of the next cells if ``"sift"``, and ends at the cell's
        edge if ``"kornia"``.
    contrast_threshold : float
        A patch whose mean gradient is not above this gets zeros for c.

    Examples
    --------
    >>> import torch
    >>> from fvsvm import nn
    >>> descriptors, positions = nn.DenseSIFT()(torch.rand(2, 3, 64, 64))
    >>> descriptors.shape, positions.shape
    (torch.Size([2, 209, 128]), torch.Size([209, 2]))
    """

    def __init__(
        self,
        cell_size: int = 6,
        stride: int = 4,
        scales: int = 5,
        *,
        window: str = "sift",
        contrast_threshold: float = 1e-4,
    ) -> None:
        super().__init__()
        self.grid = PatchGrid(
            whole_number("cell_size", cell_size, 2),
            whole_number("stride", stride),
            whole_number("scales", scales),
        )
        require_one_of("window", window, WINDOWS)
        valid = is_number(contrast_threshold) and 0 <= contrast_threshold < 1
        require(valid, "contrast_threshold", repr(contrast_threshold), "0 to below 1")
        self.window, self.contrast_threshold = window, float(contrast_threshold)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Return the descriptors (N, T, 128), and the y and x (T, 2) of their centres, from 0 to 1.

        Parameters
        ----------
        images : Tensor
            Grey (N, 1, H, W) or RGB (N, 3, H, W), from 0 to 1.
        """
        require_floats("images", images, ("N", 1, "H", "W"), ("N", 3, "H", "W"))
        size = [operator.index(side) for side in images.shape[2:]]  # a compiler must fix the size
        if min(size) < self.grid.patch:
            raise FvsvmError(
                f"images of shape {tuple(images.shape)} hold no patch of {self.grid.patch} pixels "
                "a side: enlarge them, or lower cell_size."
            )
        grey, *others = images.to(working_dtype(images)).unbind(1)
        if others:
            grey = grey * LUMA[0] + others[0] * LUMA[1] + others[1] * LUMA[2]
        require_finite("images", grey)  # NaN would pass for a flat area
        places = self.grid.positions(size, np.float64)
        positions = torch.from_numpy(places).to(grey.dtype).to(grey.device)
        if grey.dtype == torch.float32 and is_plain_cpu(grey) and uses_numba():
            planes = grey.detach().contiguous().numpy()
            return self.grid.describe_compiled(planes, self.describe_compiled, DIMENSION), positions
        with exact(grey.device):  # coarser rounding would pass for texture in a flat image
            return self.grid.describe(grey, self.describe), positions

    def describe(self, levels: Tensor, inside: Tensor | None = None) -> Tensor:
        """Return the descriptors (N, T, 128) of one level (N, H, W). This is the definition.

        Where ``inside`` (N, H, W) is false, an image is padded with its edge.
        """
        votes = _votes(levels) if inside is None else _votes(levels) * inside[:, None]
        window = triangle(self.grid.cell_size, self.window, levels.dtype, levels.device)
        before = len(window) // 2
        after = len(window) - before - self.grid.cell_size % 2
        window = window.repeat(ANGLES, 1, 1, 1)
        cells = conv2d(pad(votes, (before, after, before, after)), window.mT, groups=ANGLES)
        raw = self.grid.gather(conv2d(cells, window, groups=ANGLES))
        # Without a threshold, the rounding noise of a flat patch would become a unit vector.
        raw = raw.where(raw.sum(2, keepdim=True) / CELLS**2 > self.contrast_threshold, 0)
        return (normalize(normalize(raw, dim=2).clamp(max=CLIP), p=1, dim=2) + EPSILON).sqrt()

    def describe_compiled(self, level: np.ndarray, out: np.ndarray) -> None:
        """Fill ``out`` (rows, columns, 128) with ``describe`` of one level (H, W), by a kernel."""
        from fvsvm.nn.kernels.sift import describe_level

        cell, stride, _ = self.grid
        describe_level(level, _taps(cell, self.window), cell, stride, self.contrast_threshold, out)

    def extra_repr(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.grid._asdict().items())


def triangle(
    cell: int, window: str, dtype: torch.dtype = torch.float32, device: torch.device = CPU
) -> Tensor:
    """Return the weights with which a cell sums the votes along one axis."""
    taps, reach = (2 * cell - 1, cell) if window == "sift" else (cell, cell / 2)
    heights = reach - (torch.arange(taps, dtype=dtype, device=device) - (taps - 1) / 2).abs()
    return heights / heights.sum()


@cache
def _taps(cell: int, window: str) -> np.ndarray:
    return triangle(cell, window).numpy()


def _votes(levels: Tensor) -> Tensor:
    """Return each pixel's votes (N, 8, H, W) for the orientations, from Kornia's dense SIFT."""
    from kornia.feature import DenseSIFTDescriptor  # which a CPU's kernels never wait for

    return DenseSIFTDescriptor.get_gradient_histograms(_KORNIA, levels[:, None])
