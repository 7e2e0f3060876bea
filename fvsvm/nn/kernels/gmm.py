"""GMM statistics as a CPU kernel. ``Gaussians.dense_statistics`` is the definition.

``accumulate``, at the end, is the entry point. A run is ``RUN`` values that share a vector.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fvsvm.nn.kernels.panels import Panels, multiply
from fvsvm.nn.kernels.shortlist import (
    ROWS,
    RUN,
    Rounded,
    estimate,
    find_floors,
    list_unmarked,
    mark_unlikely,
    product_error,
    round_powers,
)
from fvsvm.runtime import simd
from fvsvm.runtime.compute import HAS_AVX2

_CHUNK = 8 * ROWS  # descriptors whose log-densities stay in the nearest caches
_HALVINGS = 7  # exp(z) is the 128th power of a series in z / 128
_SERIES = tuple(1 / math.factorial(n) for n in range(8, -1, -1))
# Estimates save time from this many Gaussians, while at most this share is on the shortlist.
_MANY_GAUSSIANS, _LISTED_SHARE = 128, 0.25
_FLOOR_REACH = math.exp(40)  # a density so far above its floor is still exponentiated exactly
_PLACES = np.arange(RUN, dtype=np.float64)
_u = np.uint64


class Mixture(NamedTuple):
    """The map from (x, x²) to log(w N(x)) in three forms, with rows and columns in whole runs."""

    panels: Panels  # for all Gaussians at once
    slopes: np.ndarray  # (K, 2D), for one at a time
    offsets: np.ndarray
    rounded: Rounded  # for estimates
    estimates: bool  # whether a shortlist from estimates is faster than the full product

    @classmethod
    def of(cls, slopes: np.ndarray, offsets: np.ndarray, squares: np.ndarray) -> "Mixture":
        """Lay out a GMM's ``slopes`` and ``offsets``. ``squares`` (D,) is its mean of x²."""
        spare = -slopes.shape[1] % RUN
        unlikely = float(np.finfo(offsets.dtype).min / 2)
        panels = Panels.of(np.pad(slopes.T, [(0, spare), (0, 0)]), offsets, unlikely)
        padded = np.pad(slopes, [(0, panels.bias.size - len(slopes)), (0, spare)])
        rounded = Rounded.of(padded, np.concatenate([np.sqrt(squares), squares, np.ones(spare)]))
        # Without VNNI, AVX-512 has as many products of floats in a cycle as of integers.
        estimates = HAS_AVX2 and len(slopes) >= _MANY_GAUSSIANS and bool(rounded.units.any())
        return cls(panels, simd.aligned(padded), panels.bias.ravel(), rounded, estimates)


@simd.helper
def _expand(x: np.ndarray, powers: np.ndarray) -> None:
    """Fill ``powers`` (T, 2D) with (x, x²)."""
    dimension = x.shape[1]
    for t in range(len(x)):
        row, first, second = x[t], powers[t], powers[t, dimension:]
        for d in range(0, dimension, RUN):
            simd.prefetch(x, (t + _CHUNK) * dimension + d)
        for d in range(0, dimension - 7, 8):
            values = simd.load(row, d, 8)
            simd.store(first, d, values)
            simd.store(second, d, values * values)
        for d in range(dimension // 8 * 8, dimension):
            first[d], second[d] = row[d], row[d] * row[d]


@simd.helper
def _score_four(powers: np.ndarray, mixture: Mixture, listed: np.ndarray, at: int) -> Any:
    """Return one descriptor's exact log-densities under the Gaussians ``listed[at : at + 4]``."""
    slopes, offsets, width = mixture.slopes, mixture.offsets, _u(len(powers))
    i, j = _u(listed[_u(at)]), _u(listed[_u(at + 1)])
    k, m = _u(listed[_u(at + 2)]), _u(listed[_u(at + 3)])
    a, b = simd.full(offsets[i], RUN) * (1 / RUN), simd.full(offsets[j], RUN) * (1 / RUN)
    c, e = simd.full(offsets[k], RUN) * (1 / RUN), simd.full(offsets[m], RUN) * (1 / RUN)
    for d in range(0, len(powers), RUN):
        run = simd.load(powers, d, RUN)
        a += run * simd.load(slopes, i * width + _u(d), RUN)
        b += run * simd.load(slopes, j * width + _u(d), RUN)
        c += run * simd.load(slopes, k * width + _u(d), RUN)
        e += run * simd.load(slopes, m * width + _u(d), RUN)
    return simd.four_totals(a, b, c, e)


@simd.helper
def _exponentiate(values: np.ndarray, count: int) -> None:
    """Exponentiate ``count`` values in place, in whole runs. Unlike ``exp``, this is vectorised."""
    for j in range(0, count, RUN):
        z = simd.larger(simd.full(-200.0, RUN), simd.load(values, j, RUN)) * 2.0**-_HALVINGS
        power = simd.full(0.0, RUN)
        for coefficient in _SERIES:
            power = power * z + coefficient
        for _ in range(_HALVINGS):
            power *= power
        simd.store(values, j, power)


@simd.helper
def _sum(values: np.ndarray, start: int, stop: int) -> float:
    sums = simd.full(0.0, RUN)
    for j in range(start, stop, RUN):
        is_inside = simd.below(simd.load(_PLACES, 0, RUN), stop - j)
        sums += simd.masked(simd.load(values, j, RUN), is_inside)
    return simd.total(sums)


class _Chunk(NamedTuple):
    """Scratch arrays for the work on T descriptors, with K and 2D padded to whole runs."""

    powers: np.ndarray  # (T, 2D)
    integers: np.ndarray  # the powers, as `round_powers` leaves them
    joint: np.ndarray  # (T, K): log-densities, or their estimates
    margins: np.ndarray  # (T,): the bounds on their errors, as in `find_floors`
    floors: np.ndarray  # (T,): the densities below are divided by exp(floor)
    marks: np.ndarray  # (T, K / 8): as in `mark_unlikely`
    listed: np.ndarray  # the likely Gaussians of each descriptor in turn
    ends: np.ndarray  # (T + 1,): where those of each begin and end
    values: np.ndarray  # the density of each that is listed
    totals: np.ndarray  # (T,): the sum of each descriptor's densities
    kept: np.ndarray  # (pairs, 2): the rows of the powers and of the sums, for each posterior


@simd.helper
def _list_likely(
    zones: np.ndarray, mixture: Mixture, estimates: bool, reach: float, chunk: _Chunk
) -> None:
    """List each descriptor's likely Gaussians, and start ``totals`` with the others' densities.

    It reads ``chunk.powers``, and fills the chunk's fields up to ``ends``.
    """
    rounded, joint, margins, floors = mixture.rounded, chunk.joint, chunk.margins, chunk.floors
    rows = len(zones) + -len(zones) % ROWS
    if estimates:  # the margins hold each descriptor's unit at first
        round_powers(chunk.powers[:rows], rounded.scales, chunk.integers, margins)
        estimate(chunk.integers[: rows // ROWS], margins, rounded, mixture.offsets, joint)
    else:
        multiply(chunk.powers[:rows], mixture.panels, joint)
    for t in range(rows):
        margins[t] = margins[t] * product_error(len(rounded.scales)) if estimates else 0
    find_floors(joint, margins, rounded.units, floors[:rows])
    for t in range(len(zones)):
        rest = mark_unlikely(joint[t], margins[t], rounded.units, floors[t], reach, chunk.marks[t])
        chunk.totals[t] = rest
    count = np.int64(0)  # or `list_unmarked` would be compiled for the constant too
    for t in range(len(zones)):
        if zones[t] >= 0:
            count = list_unmarked(chunk.marks[t], chunk.listed, count)
        chunk.ends[t + 1] = count


@simd.helper
def _find_densities(zones: np.ndarray, mixture: Mixture, estimates: bool, chunk: _Chunk) -> bool:
    """Fill ``values`` and finish ``totals``. Return True if every floor was near enough."""
    ends, listed, values = chunk.ends, chunk.listed, chunk.values
    for t in range(len(zones)):
        for j in range(ends[t], ends[t + 1], 4):  # the next descriptor overwrites any excess
            if estimates:
                gaps = _score_four(chunk.powers[t], mixture, listed, j) - chunk.floors[t]
                simd.store(values, j, simd.convert(gaps, np.float64))
            else:
                for i in range(4):
                    values[_u(j + i)] = chunk.joint[t, _u(listed[_u(j + i)])] - chunk.floors[t]
    _exponentiate(values, ends[len(zones)])
    is_near = True
    for t in range(len(zones)):
        chunk.totals[t] += _sum(values, ends[t], ends[t + 1])
        is_near &= zones[t] < 0 or 0.5 < chunk.totals[t] < _FLOOR_REACH
    return is_near


@simd.helper
def _add_posteriors(
    zones: np.ndarray, chunk: _Chunk, threshold: float, counts: np.ndarray, moments: np.ndarray
) -> None:
    """Add posteriors γ that reach the threshold to ``counts``, and γ (x, x²) to ``moments``."""
    (gaussians, width), kept, values, count = moments.shape[1:], chunk.kept, chunk.values, _u(0)
    for t in range(len(zones)):
        share, first = 1 / chunk.totals[t], zones[t] * gaussians
        for j in range(chunk.ends[t], chunk.ends[t + 1]):
            k, posterior = chunk.listed[_u(j)], values[_u(j)] * share
            kept[count, 0], kept[count, 1], values[count] = t, first + k, posterior
            count += _u(posterior >= threshold) & _u(k < gaussians)  # even after an overflow
    for j in range(count):
        source, row, posterior = kept[j, 0] * width, kept[j, 1], counts.dtype.type(values[j])
        simd.store(counts, row, simd.load(counts, row, 1) + posterior)
        for d in range(0, width, RUN):
            added = simd.load(chunk.powers, source + d, RUN) * posterior
            simd.store(moments, row * width + d, simd.load(moments, row * width + d, RUN) + added)


@simd.helper
def _log_likelihood(zones: np.ndarray, chunk: _Chunk) -> float:
    found, product = 0.0, 1.0
    for t in range(len(zones)):
        if zones[t] >= 0:
            found, product = found + chunk.floors[t], product * chunk.totals[t]
        if product > 1e200:  # one logarithm serves many descriptors
            found, product = found + np.log(product), 1.0
    return found + np.log(product)


@partial(simd.kernel, _nrt=False)
def _accumulate(
    x: np.ndarray,
    zones: np.ndarray,
    mixture: Mixture,
    threshold: float,
    counts: np.ndarray,
    moments: np.ndarray,
    chunk: _Chunk,
) -> float:
    reach, estimates = x.dtype.type(-np.log(max(threshold, 1e-37))), mixture.estimates
    start, log_likelihood = 0, 0.0
    while start < len(x):
        own = zones[start : start + _CHUNK]
        _expand(x[start : start + _CHUNK], chunk.powers)
        _list_likely(own, mixture, estimates, reach, chunk)
        is_near = _find_densities(own, mixture, estimates, chunk)
        is_short = chunk.ends[len(own)] <= _LISTED_SHARE * chunk.joint.size
        if estimates and not (is_near and is_short):
            estimates = False  # for this chunk again, and for the rest
            continue
        _add_posteriors(own, chunk, threshold, counts, moments)
        log_likelihood += _log_likelihood(own, chunk)
        start += _CHUNK
    return log_likelihood


def accumulate(
    x: np.ndarray,
    zones: np.ndarray,
    mixture: Mixture,
    threshold: float,
    counts: np.ndarray,
    moments: np.ndarray,
) -> float:
    """Add descriptors (T, D) to ``counts`` and ``moments``, and return their log-likelihood.

    A row of ``moments`` is as long as one of ``mixture.slopes``. Only the few Gaussians whose
    posterior can reach the threshold are listed, exponentiated and accumulated. If estimates
    made the list, its members get their exact log-densities.
    """
    gaussians, width = mixture.slopes.shape
    pairs = _CHUNK * gaussians + RUN
    chunk = _Chunk(
        powers=simd.zeros(_CHUNK, width, x.dtype),
        integers=np.empty((_CHUNK // ROWS, width // RUN, ROWS, RUN // 2), np.int32),
        joint=simd.zeros(_CHUNK, gaussians, x.dtype),
        margins=np.zeros(_CHUNK, x.dtype),
        floors=np.empty(_CHUNK, x.dtype),
        marks=np.empty((_CHUNK, gaussians // 8), np.uint8),
        listed=np.zeros(pairs, np.int32),
        ends=np.zeros(_CHUNK + 1, np.int64),
        values=np.empty(pairs),
        totals=np.empty(_CHUNK),
        kept=np.empty((pairs, 2), np.int64),
    )
    return _accumulate(x, zones, mixture, threshold, counts, moments, chunk)
