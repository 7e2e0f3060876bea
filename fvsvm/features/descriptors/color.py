"""The colour descriptor of Clinchant, Csurka, Perronnin and Renders."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.features.descriptors.patches import DensePatches
from fvsvm.features.descriptors.pyramid import to_rgb
from fvsvm.nn.patches import CELLS


class DenseColor(DensePatches):
    """Dense colour: for each cell, the mean of each band (R, G, B), and then their deviations.

    A cell that overhangs the border repeats the pixels there. Sums are in float64, since a
    deviation is the root of a small difference between them.
    """

    name = "color"
    takes_any_bands = True
    dimension = CELLS**2 * 2 * 3

    def set_normalization(self, reading: ImageNormalization) -> None:
        super().set_normalization(reading)
        self.dimension = CELLS**2 * 2 * (len(reading.bands) or 3)

    def planes(self, pixels: np.ndarray) -> Tensor:
        return to_rgb(pixels, len(self.reading.bands) or 3)

    def describe(self, levels: Tensor, inside: Tensor | None) -> Tensor:
        cell = self.settings.cell_size
        planes = pad(levels.permute(0, 3, 1, 2).double(), [cell // 2] * 4, "replicate")
        means, squares = (avg_pool2d(each, cell, 1) for each in (planes, planes * planes))
        deviations = (squares - means * means).clamp(min=0).sqrt()
        return self.grid.gather(torch.cat([means, deviations], dim=1).float())

    def describe_compiled(self, level: np.ndarray, out: np.ndarray) -> None:
        from fvsvm.features.kernels.color import describe_level

        describe_level(level, self.settings.cell_size, self.settings.stride, out)
