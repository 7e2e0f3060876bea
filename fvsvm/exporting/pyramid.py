"""An image's pyramid in ONNX, as ``working_size`` and ``PatchGrid`` define it.

Sizes are integers, and round exactly as they do there in float64.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.exporting.arithmetic import quotient, round_product, round_quotient, square_root
from fvsvm.exporting.graph import FLOAT, INT64, UINT8, Graph, Value
from fvsvm.nn.patches import LUMA


class Level(NamedTuple):
    """The grid of descriptors on one level of a pyramid."""

    descriptors: Value  # (rows, columns, D)
    y: Value  # (rows,), from 0 to 1
    x: Value  # (columns,)


class Pyramid(NamedTuple):
    """The sizes of an image's levels, and a function that describes one level."""

    sizes: Value  # (levels, 2)
    describe: Callable[[Value], Level]  # the level of one of those sizes


def select_bands(g: Graph, image: Value, reading: ImageNormalization) -> Value:
    """Return the bands of uint8 (H, W, 3) that a descriptor sees, with ``nodata`` filled in."""
    if reading.bands:
        image = g.Gather(image, [band - 1 for band in reading.bands], axis=2)
    return image if reading.nodata is None else _fill_nodata(g, image, reading.nodata)


def to_grey(g: Graph, image: Value, bands: int) -> Value:
    """Return grey (1, 1, H, W) with white at 1, from uint8 (H, W, bands)."""
    weights = np.array(LUMA if bands == 3 else [1 / bands] * bands, np.float32)
    grey = g.constant(weights[None] / 255) @ image.permute(2, 0, 1).to(FLOAT).reshape(bands, -1)
    return g.Reshape(grey, g.Concat([1, 1], g.Shape(image, end=2), axis=0))


def to_planes(g: Graph, image: Value) -> Value:
    """Return floats (1, bands, H, W) with white at 1, from uint8 (H, W, bands)."""
    return g.Unsqueeze(image.permute(2, 0, 1).to(FLOAT) * (1 / 255), [0])


def working_size(
    g: Graph,
    image: Value,
    *,
    min_pixels: int,
    max_pixels: int,
    max_height: int | None = None,
    patch: int,
) -> Value:
    """Return the height and width (2,) of the pyramid's top."""
    sides = g.Shape(image, end=2).at_least(1)  # an integer division by 0 could end the process
    area = sides[0] * sides[1]
    scale = square_root(quotient(area.at_least(min_pixels).at_most(max_pixels), area))
    size = round_product(sides, scale)
    if max_height:
        size = size.at_most(round_product(sides, quotient(sides.alike(max_height), sides[0])))
    return size.at_least(patch).at_most(max_pixels // patch)


def level_sizes(
    g: Graph, top: Value, shrinks: list[float], *, max_pixels: int, patch: int, multiple: int = 1
) -> Value:
    """Divide a working size by each of the ``shrinks``, and round it to a ``multiple``.

    Return the sizes (levels, 2) that hold a patch. They come from a table of every possible side.
    """
    sides = np.arange(max_pixels // patch + 1)[:, None]
    table = g.constant(np.rint(sides / shrinks / multiple).astype(np.int32) * multiple)
    sizes = table[top].permute(1, 0).to(INT64)
    shorter = g.ReduceMin(sizes, [1], keepdims=False)
    return g.Compress(sizes, g.Not(shorter < patch), axis=0)


def resize(g: Graph, planes: Value, size: Value) -> Value:
    """Resize planes (1, channels, H, W). As in torch, what lies outside them has no weight."""
    shape = g.Concat(g.Shape(planes, end=2), size, axis=0)
    return g.Resize(planes, None, None, shape, mode="linear", antialias=1, exclude_outside=1)


def _fill_nodata(g: Graph, image: Value, nodata: float) -> Value:
    """Give each pixel that is ``nodata`` in all its bands the mean of the others, if any."""
    values = image.to(FLOAT)
    is_data = g.ReduceMax(g.Abs(values - nodata), [2]) > 0
    count = is_data.to(INT64).sum(0, 1)
    sums = (values * is_data.to(FLOAT)).to(INT64).sum(0, 1)
    mean = round_quotient(sums, count.at_least(1)).to(FLOAT)
    mean = g.Where(count > 0, mean, values.alike(nodata))
    return g.Where(is_data, values, mean).to(UINT8)
