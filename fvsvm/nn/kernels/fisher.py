"""From an image's GMM statistics to its normalised Fisher vector, as CPU kernels.

``fisher_gradients`` and ``Coder._normalise`` are the definition.
"""

import math
from typing import NamedTuple

import numpy as np

from fvsvm.nn.kernels.shortlist import RUN
from fvsvm.runtime import simd

_LANES = 8  # values of a gradient at a time. Moments come in whole runs
_WEIGHT, _MEAN, _VARIANCE = range(3)  # as in `GRADIENTS`
_TINY = 1e-12


class Constants(NamedTuple):
    """A GMM's parameters, laid out for ``fisher_vector``."""

    weights: np.ndarray  # (K,)
    rows: np.ndarray  # (K, 4, D in whole lanes): μ, 1/σ, 1/σ² and 1, each padded with zeros
    dimension: int

    @classmethod
    def of(cls, weights: np.ndarray, means: np.ndarray, variances: np.ndarray) -> "Constants":
        rows = np.stack([means, 1 / np.sqrt(variances), 1 / variances, np.ones_like(means)], 1)
        padded = np.pad(rows, [(0, 0), (0, 0), (0, -means.shape[1] % _LANES)])
        return cls(simd.aligned(weights), simd.aligned(padded), means.shape[1])


class Options(NamedTuple):
    """The settings of a ``FisherVector``, in types that Numba takes."""

    gradients: np.ndarray  # their indices in `GRADIENTS`
    root: bool  # the power is 1/2, or else 1
    intra: bool
    l2: bool


@simd.kernel
def find_zones(
    positions: np.ndarray, mask: np.ndarray, y_cuts: np.ndarray, x_cuts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``Regions.zones`` of positions (T, 2), with -1 for padding, and each zone's count."""
    zones = np.empty(len(mask), np.int64)
    sizes = np.zeros((len(y_cuts) + 1) * (len(x_cuts) + 1), np.int64)
    for t in range(len(mask)):
        row = column = 0
        for i in range(len(y_cuts)):
            row += positions[t, 0] >= y_cuts[i]
        for i in range(len(x_cuts)):
            column += positions[t, 1] >= x_cuts[i]
        zone = row * (len(x_cuts) + 1) + column
        zones[t] = zone if mask[t] else -1
        sizes[np.uint64(zone)] += mask[t]
    return zones, sizes


@simd.helper
def _gradients(
    count: float,
    sums: np.ndarray,
    scale: float,
    rows: np.ndarray,
    dimension: int,
    root: bool,
    out: np.ndarray,
) -> tuple[float, float]:
    """Put one Gaussian's powered G_μ and then G_σ in ``out``, and return their squared lengths."""
    pitch = rows.shape[1]
    by_mean = by_variance = simd.full(sums.dtype.type(0), _LANES)
    for d in range(0, pitch, _LANES):
        s1, s2 = simd.load(sums, d, _LANES), simd.load(sums, dimension + d, _LANES)
        means = simd.load(rows, d, _LANES)
        centred = s1 - means * count
        spread = (s2 - means * (s1 + centred)) * simd.load(rows, 2 * pitch + d, _LANES)
        first = centred * simd.load(rows, pitch + d, _LANES) * scale
        second = (spread - simd.load(rows, 3 * pitch + d, _LANES) * count) * (scale / math.sqrt(2))
        if root:
            first = simd.copysign(simd.sqrt(simd.absolute(first)), first)
            second = simd.copysign(simd.sqrt(simd.absolute(second)), second)
        simd.store(out, d, first)
        simd.store(out, pitch + d, second)
        by_mean, by_variance = by_mean + first * first, by_variance + second * second
    return simd.total(by_mean), simd.total(by_variance)


@simd.helper
def _put_scaled(values: np.ndarray, factor: float, out: np.ndarray) -> None:
    """Fill ``out`` with the first of the ``values``, times the ``factor``."""
    if len(out) < _LANES:
        for d in range(len(out)):
            out[d] = values[d] * factor
        return
    for d in range(0, len(out), _LANES):
        at = min(d, len(out) - _LANES)  # the last lanes overlap those before
        simd.store(out, at, simd.load(values, at, _LANES) * factor)


@simd.kernel
def fisher_vector(
    sizes: np.ndarray,
    counts: np.ndarray,
    moments: np.ndarray,
    membership: np.ndarray,
    constants: Constants,
    options: Options,
    out: np.ndarray,
) -> None:
    """Fill ``out`` (R, width) from the ``sizes`` of the zones and what ``accumulate`` summed."""
    gaussians, dimension, pitch = counts.shape[1], constants.dimension, constants.rows.shape[2]
    sums = np.empty(moments.shape[2], out.dtype)
    found = np.empty((gaussians, 2 * pitch + 1), out.dtype)  # G_μ, G_σ and G_w
    factors, squares = np.empty(gaussians), np.empty(3)
    inside, lengths, filled = np.empty(len(counts), np.int64), np.zeros(len(out)), 0
    for region in range(len(out)):
        members = size = 0
        for zone in range(len(counts)):
            if membership[region, zone]:
                inside[members], members, size = zone, members + 1, size + sizes[zone]
        square = 0.0
        for k in range(gaussians):
            count, weight = out.dtype.type(0), constants.weights[k]
            for zone in inside[:members]:
                count += counts[zone, k]
            for d in range(0, len(sums), RUN):
                run = simd.full(out.dtype.type(0), RUN)
                for n in range(members):
                    run += simd.load(moments[inside[n], k], d, RUN)
                simd.store(sums, d, run)
            scale = 1 / (max(size, 1) * np.sqrt(weight))
            squares[_MEAN], squares[_VARIANCE] = _gradients(
                count, sums, scale, constants.rows[k], dimension, options.root, found[k]
            )
            value = (count - size * weight) * scale
            found[k, -1] = math.copysign(np.sqrt(abs(value)), value) if options.root else value
            squares[_WEIGHT] = found[k, -1] ** 2
            own = 0.0
            for gradient in options.gradients:
                own += float(squares[gradient])
            factors[k] = 1 / max(np.sqrt(own), _TINY) if options.intra else 1
            square += own * factors[k] ** 2
        lengths[region], filled, at = np.sqrt(square), filled + (square > 0), 0
        for gradient in options.gradients:
            start = 2 * pitch if gradient == _WEIGHT else pitch * (gradient == _VARIANCE)
            width = 1 if gradient == _WEIGHT else dimension
            for k in range(gaussians):
                _put_scaled(found[k, start:], factors[k], out[region, at : at + width])
                at += width
    if options.l2:
        for region in range(len(out)):
            factor = out.dtype.type(1 / max(lengths[region] * np.sqrt(filled), _TINY))
            for at in range(out.shape[1]):
                out[region, at] *= factor
