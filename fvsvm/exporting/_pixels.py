"""From the image's bytes to planes of floats, as in ``data/_pixels.py`` and ``features``."""

import numpy as np

from fvsvm._reading import Reading
from fvsvm.exporting._graph import DOUBLE, FLOAT, UINT8, Graph, Value
from fvsvm.features._pyramid import _LUMA


def read(g: Graph, image: Value, reading: Reading) -> Value:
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
