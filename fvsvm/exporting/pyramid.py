"""MERGED: From the image to the levels of its pyramid, as in ``features/_pyramid.py``.

Sizes are in float64 and go through the same steps as there, so that they round the same way.

From the image's bytes to planes of floats, as in ``data/_pixels.py`` and ``features``.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.exporting.graph import DOUBLE, FLOAT, INT64, UINT8, Graph, Value
from fvsvm.features.descriptors.pyramid import _LUMA


def read(g: Graph, image: Value, reading: ImageNormalization) -> Value:
    """From uint8 (H, W, 3) to the bands that a descriptor sees, with their gaps filled."""
    if reading.bands:
        image = g.Gather(image, [band - 1 for band in reading.bands], axis=2)
    return image if reading.nodata is None else _filled(g, image, reading.nodata)


def to_grey(g: Graph, image: Value, bands: int) -> Value:
    """From uint8 (H, W, bands) to (1, 1, H, W) with white at 1."""
    weights = _LUMA if bands == 3 else np.full(bands, 1 / bands, np.float32)
    grey = g.constant(weights[None] / 255) @ image.permute(2, 0, 1).to(FLOAT).reshape(bands, -1)
    return g.Reshape(grey, g.Concat([1, 1], g.Shape(image, end=2), axis=0))


def to_planes(g: Graph, image: Value) -> Value:
    """Likewise to (1, bands, H, W)."""
    return g.Unsqueeze(image.permute(2, 0, 1).to(FLOAT) * (1 / 255), [0])


def _filled(g: Graph, image: Value, nodata: float) -> Value:
    """A pixel that is ``nodata`` in all its bands gets the mean of the others, if there are any."""
    values = image.to(FLOAT)
    is_data = g.ReduceMax(g.Abs(values - nodata), [2]) > 0
    count = is_data.to(DOUBLE).sum(0, 1)
    sums = (values * is_data.to(FLOAT)).to(DOUBLE).sum(0, 1)
    mean = g.Where(count > 0, g.Round(sums / count.at_least(1)).to(FLOAT), values.alike(nodata))
    return g.Where(is_data, values, mean).to(UINT8)


class Level(NamedTuple):
    """A grid of descriptors."""

    descriptors: Value  # (rows, columns, D)
    y: Value  # (rows,), from 0 to 1
    x: Value  # (columns,)


class Pyramid(NamedTuple):
    sizes: Value  # (levels, 2)
    describe: Callable[[Value], Level]  # the level of one of those sizes


def working_size(
    g: Graph,
    image: Value,
    *,
    min_pixels: int,
    max_pixels: int,
    max_height: int | None = None,
    patch: int,
) -> Value:
    sides = g.Shape(image, end=2).to(DOUBLE)
    area = sides[0] * sides[1]
    scale = g.Sqrt(area.at_least(min_pixels).at_most(max_pixels) / area)
    if max_height:
        scale = scale.at_most(sides.alike(max_height) / sides[0])
    return g.Round(sides * scale).at_least(patch).at_most(max_pixels // patch)


def holding(g: Graph, sizes: Value, patch: int) -> Value:
    """Those of the ``sizes`` (levels, 2) that hold a patch, as whole numbers."""
    shorter = g.ReduceMin(sizes, [1], keepdims=False)
    return g.Compress(sizes.to(INT64), g.Not(shorter < patch), axis=0)


def resize(g: Graph, planes: Value, size: Value) -> Value:
    """Planes (1, channels, H, W). As in torch, what lies outside them has no weight."""
    shape = g.Concat(g.Shape(planes, end=2), size, axis=0)
    return g.Resize(planes, None, None, shape, mode="linear", antialias=1, exclude_outside=1)
