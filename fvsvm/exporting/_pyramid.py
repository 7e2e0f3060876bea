"""From the image to the levels of its pyramid, as in ``features/_pyramid.py``.

Sizes are in float64 and go through the same steps as there, so that they round the same way.
"""

from collections.abc import Callable
from typing import NamedTuple

from fvsvm.exporting._graph import DOUBLE, INT64, Graph, Value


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
