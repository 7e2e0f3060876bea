"""Bring an image's pixels to floats at their working size, and resize images of unequal sizes."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from fvsvm.nn.patches import LUMA


def to_grey(pixels: np.ndarray, compiled: bool = False) -> Tensor:
    """Return float32 grey (H, W) with white at 1: the luma of three channels, else their mean.

    If ``compiled``, a kernel gives the same bits for 8-bit RGB, six times as fast.
    """
    channels = pixels.shape[2]
    weights = np.array(LUMA if channels == 3 else [1 / channels] * channels, np.float32)
    if pixels.dtype == np.uint8:
        weights = weights / np.float32(255)
    if compiled and channels == 3 and pixels.dtype == np.uint8:
        from fvsvm.features.kernels.color import weigh_rgb

        values, grey = pixels.ravel(), np.empty(pixels.shape[:2], np.float32)
        values.flags.writeable = False  # as Pillow's are, or Numba would compile for both kinds
        weigh_rgb(values, weights, grey.ravel())
        return torch.from_numpy(grey)
    grey = np.multiply(pixels[..., 0], weights[0], order="C")
    for channel in range(1, len(weights)):
        grey += pixels[..., channel] * weights[channel]
    return torch.from_numpy(grey)


def to_rgb(pixels: np.ndarray, channels: int = 3) -> Tensor:
    """Return float32 (H, W, ``channels``) with white at 1. Grey is repeated in each channel."""
    scale = np.float32(1 / 255 if pixels.dtype == np.uint8 else 1)
    return torch.from_numpy(np.multiply(pixels, scale, order="C")).expand(-1, -1, channels)


def working_size(
    height: int,
    width: int,
    *,
    min_pixels: int,
    max_pixels: int,
    max_height: int | None = None,
    patch: int,
) -> tuple[int, int]:
    """Return the size of the pyramid's top: the image, scaled into the range of areas.

    Only an image too thin for a ``patch`` changes its shape.
    """
    area = height * width
    scale = math.sqrt(min(max(area, min_pixels), max_pixels) / area)
    scale = min(scale, (max_height or math.inf) / height)
    longest = max_pixels // patch
    height, width = (min(max(round(side * scale), patch), longest) for side in (height, width))
    return height, width


def resize_batch(images: Tensor, sizes: Tensor, wanted: Tensor, shape: Sequence[int]) -> Tensor:
    """Resize padded images (N, H, W, ...), each from its own size (N, 2) to the one ``wanted``.

    The result is padded to ``shape`` with each image's edge. The products are in float64, which no
    setting of a GPU makes coarser, so a flat image stays flat.
    """
    rows, columns = (
        _triangles(sizes[:, axis], wanted[:, axis], images.shape[1 + axis], shape[axis])
        for axis in (0, 1)
    )
    shrunk = torch.einsum("nyh,nhw...->nyw...", rows, images.double())
    return torch.einsum("nxw,nyw...->nyx...", columns, shrunk).to(images.dtype)


def _triangles(given: Tensor, wanted: Tensor, inputs: int, outputs: int) -> Tensor:
    """Return the weights (N, outputs, inputs) of antialiased bilinear sampling along one axis."""
    given, wanted = given[:, None, None].double(), wanted[:, None, None].double()
    sources = torch.arange(inputs, device=given.device)
    targets = torch.arange(outputs, device=given.device)[:, None].minimum(wanted - 1)
    distances = (sources + 0.5 - (targets + 0.5) * (given / wanted)).abs()
    weights = (1 - distances / (given / wanted).clamp(min=1)).relu() * (sources < given)
    return weights / weights.sum(2, keepdim=True)
