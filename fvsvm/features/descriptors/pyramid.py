"""Bring an image to its working size, and shrink it level by level."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

LUMA = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601, as in Pillow and Kornia


def to_grey(pixels: np.ndarray) -> Tensor:
    """Return float32 grey (H, W) with white at 1: the luma of three channels, else their mean."""
    channels = pixels.shape[2]
    weights = LUMA if channels == 3 else np.full(channels, 1 / channels, np.float32)
    if pixels.dtype == np.uint8:
        weights = weights / np.float32(255)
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


def level_sizes(size: Sequence[int], *, scales: int, patch: int) -> list[tuple[int, int]]:
    """Return ``size``, and then sizes √2 apart that hold a patch, up to ``scales`` in all."""
    shrinks = [math.sqrt(2) ** level for level in range(scales)]
    sizes = [(round(size[0] / shrink), round(size[1] / shrink)) for shrink in shrinks]
    return [each for each in sizes if min(each) >= patch]


def resize(image: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize an image (H, W) or (H, W, channels), bilinearly and with antialiasing."""
    return resize_stack(image[None], size)[0]


def resize_stack(images: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize images of one size: (N, H, W) or (N, H, W, channels)."""
    if images.shape[1:3] == size:
        return images
    planes = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2)
    planes = interpolate(planes, size, mode="bilinear", antialias=True)
    return planes[:, 0] if images.ndim == 3 else planes.permute(0, 2, 3, 1)


def resize_compiled(images: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
    """Do ``resize_stack`` by a CPU kernel, for a contiguous array of float32."""
    if images.shape[1:3] == size:
        return images
    from fvsvm.features.kernels.images import resize_into

    out = np.empty((len(images), *size, *images.shape[3:]), np.float32)
    resize_into(images.reshape(*images.shape[:3], -1), out.reshape(*out.shape[:3], -1))
    return out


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
