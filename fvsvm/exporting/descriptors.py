"""The descriptors in ONNX: dense SIFT, colour and their symmetric forms.

As in the CPU kernels, a cell is pooled only where a patch may have one: on every pixel whose row
and column are multiples of the step.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fvsvm.exporting.graph import FLOAT, Graph, Value
from fvsvm.exporting.network import network_pyramid
from fvsvm.exporting.pyramid import (
    Level,
    Pyramid,
    level_sizes,
    resize,
    to_grey,
    to_planes,
    working_size,
)
from fvsvm.features.config import PatchSettings
from fvsvm.features.descriptors.base import Descriptor
from fvsvm.features.descriptors.color import DenseColor
from fvsvm.features.descriptors.module import ModuleFeatures
from fvsvm.features.descriptors.network import NetworkFeatures
from fvsvm.features.descriptors.patches import DensePatches
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.features.descriptors.symmetric import SymmetricColor, SymmetricPatches, SymmetricSift
from fvsvm.nn.patches import CELLS
from fvsvm.nn.sift import ANGLES, CLIP, EPSILON, triangle

_TINY = 1e-30


def sift_pyramid(g: Graph, sift: DenseSift, image: Value) -> Pyramid:
    """Return the pyramid of ``DenseSift`` for a uint8 image (H, W, bands)."""

    def describe(grey: Value) -> Level:
        level = _gather(g, sift, grey, _pool_votes(g, sift, _votes(g, grey)))
        raw = level.descriptors
        has_contrast = raw.sum(2, keepdims=True) > sift.settings.contrast_threshold * CELLS**2
        clipped = raw.at_most(g.ReduceL2(raw, [2]) * CLIP)
        scale = has_contrast.to(FLOAT) / clipped.sum(2, keepdims=True).at_least(_TINY)
        return level._replace(descriptors=g.Sqrt(clipped * scale + EPSILON))

    grey = to_grey(g, image, len(sift.reading.bands) or 3)
    return _pyramid(g, sift.settings, image, grey, describe)


def color_pyramid(g: Graph, color: DenseColor, image: Value) -> Pyramid:
    """Return the pyramid of ``DenseColor`` for a uint8 image (H, W, bands)."""

    def describe(planes: Value) -> Level:
        means, variances = _cell_moments(g, color.settings, planes[0].permute(1, 0, 2))
        cells = g.Concat(means, g.Sqrt(variances), axis=2)
        return _gather(g, color, planes, cells.permute(1, 0, 2))

    return _pyramid(g, color.settings, image, to_planes(g, image), describe)


PYRAMIDS: dict[type[Descriptor], Callable[[Graph, Any, Value], Pyramid]] = {
    DenseSift: sift_pyramid,
    DenseColor: color_pyramid,
    SymmetricSift: sift_pyramid,
    SymmetricColor: color_pyramid,
    NetworkFeatures: network_pyramid,
    ModuleFeatures: network_pyramid,
}


def symmetric(g: Graph, descriptor: SymmetricPatches, level: Level) -> Level:
    """Mirror a level's patches and fold their positions, as ``SymmetricPatches`` does."""
    x = level.descriptors
    mirrored = g.Gather(x, descriptor.mirrored_order, axis=2)
    oriented = g.Where(x @ descriptor.lean[:, None] < 0, mirrored, x)
    return Level(oriented, level.y, g.Neg(g.Abs(level.x * 2 - 1)) + 1)


def _pyramid(
    g: Graph, s: PatchSettings, image: Value, planes: Value, describe: Callable[[Value], Level]
) -> Pyramid:
    patch = CELLS * s.cell_size
    limits = {key: getattr(s, key) for key in ("min_pixels", "max_pixels", "max_height")}
    size = working_size(g, image, **limits, patch=patch)
    top = resize(g, planes, size)
    shrinks = [math.sqrt(2) ** level for level in range(s.scales)]
    sizes = level_sizes(g, size, shrinks, max_pixels=s.max_pixels, patch=patch)
    return Pyramid(sizes, lambda size: describe(resize(g, top, size)))


def _gather(g: Graph, descriptor: DensePatches, planes: Value, cells: Value) -> Level:
    """Return the patches of a level's ``planes``, from their ``cells`` (rows, columns, F)."""
    s, size = descriptor.settings, g.Shape(planes, start=2)
    span, step = (CELLS - 1) * s.cell_size, _step(s)
    starts = [g.Range(0, size[axis] + (1 - s.cell_size % 2 - span), s.stride) for axis in (0, 1)]
    # Both operands are exact in float32, so the quotient is that of float64, rounded to float32.
    y, x = ((starts[axis].to(FLOAT) + span / 2) / size[axis].to(FLOAT) for axis in (0, 1))
    offsets = np.arange(CELLS) * s.cell_size
    rows, columns = ((each.reshape(-1, 1) + offsets) / step for each in starts)
    strips = g.Gather(cells, columns, axis=1)
    patches = strips[rows].permute(0, 2, 1, 3, 4)
    return Level(patches.reshape(0, 0, descriptor.dimension), y, x)


def _step(s: PatchSettings) -> int:
    return math.gcd(s.cell_size, s.stride)


def _votes(g: Graph, grey: Value) -> Value:
    """Share each gradient of (1, 1, H, W) between its two nearest angles: (1, 8, H, W)."""
    padded = g.Pad(grey, [0, 0, 1, 1, 0, 0, 1, 1], mode="edge")
    end = np.iinfo(np.int64).max

    def part(starts: list[int], ends: list[int]) -> Value:
        return g.Slice(padded, starts, ends, [2, 3])

    gx = (part([1, 2], [-1, end]) - part([1, 0], [-1, -2])) * 0.5
    gy = (part([2, 1], [end, -1]) - part([0, 1], [-2, -1])) * 0.5
    square = gx * gx + gy * gy
    magnitude = g.Sqrt(square + EPSILON) * (square > 0).to(FLOAT)
    # ONNX has no atan2. The tiny term keeps 0 / 0 away, and leaves any other gradient as it is.
    angle = g.Atan(gy / (gx + _TINY)) * (ANGLES / math.tau) + (gx < 0).to(FLOAT) * (ANGLES / 2)
    angle = angle + (angle < 0).to(FLOAT) * ANGLES
    distances = g.Abs(angle - np.arange(ANGLES + 1).reshape(-1, 1, 1))
    votes = g.HardSigmoid(distances, alpha=-1.0, beta=1.0) * magnitude
    first = g.Slice(votes, [0], [1], [1]) + g.Slice(votes, [ANGLES], [end], [1])
    return g.Concat(first, g.Slice(votes, [1], [ANGLES], [1]), axis=1)


def _pool_votes(g: Graph, sift: DenseSift, votes: Value) -> Value:
    """Pool votes (1, 8, H, W) into cells (rows, columns, 8)."""
    window = triangle(sift.settings.cell_size, sift.settings.window)
    taps, step = len(window), _step(sift.settings)
    before = taps // 2
    after = taps - before - sift.settings.cell_size % 2
    window = window.repeat(ANGLES, 1, 1, 1)
    rows = g.Conv(votes, window.mT, group=ANGLES, pads=[before, 0, after, 0], strides=[step, 1])
    cells = g.Conv(rows, window, group=ANGLES, pads=[0, before, 0, after], strides=[1, step])
    return g.Squeeze(cells.permute(0, 2, 3, 1), [0])


def _cell_moments(g: Graph, s: PatchSettings, values: Value) -> tuple[Value, Value]:
    """Return the means and variances (columns, rows, bands) of the cells of (H, bands, W).

    A variance is that within a cell's columns plus that between them. Both are centred before they
    are squared, since float32 would lose a small difference between two sums.
    """
    cell = s.cell_size

    def windows(x: Value) -> Value:
        side = g.Shape(x)[0]
        centres = g.Range(0, side + 1, _step(s)).reshape(-1, 1)
        return x[(centres + (np.arange(cell) - cell // 2)).at_least(0).at_most(side - 1)]

    def moments(x: Value) -> tuple[Value, Value]:
        means = x.sum(1) / cell
        centred = x - g.Unsqueeze(means, [1])
        return means, (centred * centred).sum(1) / cell

    columns, within = (windows(each.permute(2, 0, 1)) for each in moments(windows(values)))
    means, between = moments(columns)
    return means, within.sum(1) / cell + between
