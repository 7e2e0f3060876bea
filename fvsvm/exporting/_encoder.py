"""From the image to its vector, as in ``features/_encoder.py``."""

import math
from collections.abc import Callable
from itertools import pairwise, product
from typing import Any

from fvsvm.exporting._coders import CODINGS, Coding
from fvsvm.exporting._graph import FLOAT, Graph, Value
from fvsvm.exporting._network import network_pyramid
from fvsvm.exporting._patches import color_pyramid, sift_pyramid, symmetric
from fvsvm.exporting._pixels import read
from fvsvm.exporting._pyramid import Level, Pyramid
from fvsvm.features._cnn import NetworkFeatures
from fvsvm.features._color import DenseColor
from fvsvm.features._descriptor import Descriptor
from fvsvm.features._encoder import Encoder
from fvsvm.features._pca import Pca
from fvsvm.features._sift import DenseSift
from fvsvm.features._symmetric import SymmetricColor, SymmetricPatches, SymmetricSift

PYRAMIDS: dict[type[Descriptor], Callable[[Graph, Any, Value], Pyramid]] = {
    DenseSift: sift_pyramid,
    DenseColor: color_pyramid,
    SymmetricSift: sift_pyramid,
    SymmetricColor: color_pyramid,
    NetworkFeatures: network_pyramid,
}
_TINY = 1e-12  # as in torch's `normalize`


def encode(g: Graph, encoder: Encoder, image: Value) -> Value:
    """From uint8 (H, W, 3) to (dimension,). Sums add, so each level is summed on its own."""
    descriptor, coding = encoder.descriptor, CODINGS[type(encoder.coder)](g, encoder.coder)
    pyramid = PYRAMIDS[type(descriptor)](g, descriptor, read(g, image, descriptor.reading))

    def sum_level(size: Value) -> list[Value]:
        level = pyramid.describe(size)
        if isinstance(descriptor, SymmetricPatches):
            level = symmetric(g, descriptor, level)
        if encoder.pca is not None:
            level = level._replace(descriptors=_projected(g, encoder.pca, level.descriptors))
        return _sum_tiles(g, coding, _with_position(g, level) if encoder.position else level)

    membership = g.constant(encoder.coder.regions.membership)
    return coding.vector(*(membership @ each.sum(0) for each in g.stack(sum_level, pyramid.sizes)))


def _projected(g: Graph, pca: Pca, descriptors: Value) -> Value:
    x = descriptors - pca.mean
    if pca.axes is None:
        return x
    if pca.scales is None:
        return x @ pca.axes
    x = x @ (pca.axes * pca.scales)
    return x / g.ReduceL2(x, [2]).at_least(_TINY)


def _with_position(g: Graph, level: Level) -> Level:
    shape = g.Concat(g.Shape(level.descriptors, end=2), [1], axis=0)
    y = g.Expand(level.y.reshape(-1, 1, 1) - 0.5, shape)
    x = g.Expand(level.x.reshape(1, -1, 1) - 0.5, shape)
    return level._replace(descriptors=g.Concat(level.descriptors, y, x, axis=2))


def _sum_tiles(g: Graph, coding: Coding, level: Level) -> list[Value]:
    """Each tile's sums (tiles, S) and count (tiles, 1)."""
    regions = coding.coder.regions
    spans = (pairwise([0, *cuts.tolist(), math.inf]) for cuts in (regions.y_cuts, regions.x_cuts))

    def sum_tile(tile: Value) -> list[Value]:
        x = level.descriptors
        for axis, positions in enumerate((level.y, level.x)):
            is_inside = g.Xor(positions < tile[axis][0], positions < tile[axis][1])
            x = g.Compress(x, is_inside, axis=axis)
        x = g.Flatten(x, axis=2)
        return [coding.sums(x), g.Shape(x, end=1).to(FLOAT)]

    return g.stack(sum_tile, g.constant(list(product(*spans)), FLOAT))
