"""The default descriptor, which is ``nn.DenseSIFT`` on an image's grey."""

from typing import Any

import numpy as np
from torch import Tensor

from fvsvm.features.config import SiftSettings
from fvsvm.features.descriptors.patches import DensePatches
from fvsvm.features.descriptors.pyramid import to_grey
from fvsvm.nn.kernels import uses_numba
from fvsvm.nn.sift import DIMENSION, DenseSIFT
from fvsvm.runtime.compute import uses_cpu_kernels


class DenseSift(DensePatches):
    """Dense RootSIFT of images of any sizes and bands, which its ``module`` computes."""

    name = "sift"
    Settings = SiftSettings
    takes_any_bands = True
    dimension = DIMENSION

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        s = self.settings
        self.module = DenseSIFT(
            *self.grid, window=s.window, contrast_threshold=s.contrast_threshold
        )

    def planes(self, pixels: np.ndarray) -> Tensor:
        return to_grey(pixels, compiled=uses_cpu_kernels(self.device) and uses_numba())

    def describe(self, levels: Tensor, inside: Tensor | None) -> Tensor:
        return self.module.describe(levels, inside)

    def describe_compiled(self, level: np.ndarray, out: np.ndarray) -> None:
        self.module.describe_compiled(level, out)
