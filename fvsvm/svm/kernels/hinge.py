"""Per-sample SGD for the CPU: one loop, and one rule for each loss of ``_losses``.

A step adds a multiple of a row of ``source`` to a row of ``table``. That serves three uses:

- the one-sample loop, where ``table`` is W and ``source`` the block's vectors;
- the sweep, where ``table`` is the block's scores and ``source`` its Gram matrix;
- the loop in Gram space, where they are the scores and the Gram matrix of all N samples.

The joint losses take a block sample by sample. One-vs-rest takes it class by class, since no class
depends on another: a row of ``table`` then stays in cache, and threads can share out the classes.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fvsvm.runtime.compute import helper, kernel

DRAW_BITS = 31
GOLDEN = 0x9E3779B97F4A7C15
MIXERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)

_u = np.uint64
_GOLDEN, _MIXER_1, _MIXER_2 = _u(GOLDEN), _u(MIXERS[0]), _u(MIXERS[1])
_POSITIVE, _EVERY_DRAW = -1, 1 << DRAW_BITS  # below and above all draws


class Work(NamedTuple):
    """One block. Row m·C + c of ``table``, ``bias`` and ``steps`` is class c of candidate m."""

    candidates: np.ndarray  # the m to work on,
    classes: np.ndarray  # and the c, for a rule that goes class by class
    class_count: int  # C
    holds_scores: bool  # whether `table` holds scores, and not W
    table: np.ndarray  # (M·C, B or N or D); updated
    source: np.ndarray  # as many columns
    places: np.ndarray  # (B,): each sample's row of `source`, and its column of scores and steps
    steps: np.ndarray  # shaped as a table of scores, and U is added to it; beside W, one spare row
    bias: np.ndarray  # (M·C,); updated
    bias_gain: float
    eta: np.ndarray  # (B or 1, M·C)
    decay: np.ndarray  # (B + 1, M·C): P; no rows when there is no weight decay
    labels: np.ndarray  # (B,), or empty beside
    label_matrix: np.ndarray  # (B, C), for several labels
    keys: np.ndarray  # (B,)
    constants: np.ndarray  # the loss's own
    costs: np.ndarray  # (C, C): Δ; no rows for the flat cost
    lots: np.ndarray  # (B,): room for the samples' draws for one class
    asked: np.ndarray  # (1,): counts the scores that the rule asks for

    def part(self, start: int, stop: int) -> "Work":
        """For some of the samples, whose places then count from 0."""
        count = len(keys := self.keys[start:stop])
        return self._replace(
            places=self.places[:count],
            eta=self.eta[start:stop] if len(self.eta) > 1 else self.eta,
            decay=self.decay[start : stop + 1],
            labels=self.labels[start:stop],
            label_matrix=self.label_matrix[start:stop],
            keys=keys,
            lots=self.lots[:count],
        )


# The helpers allocate nothing, so they can do without the costly counting of references.


@helper
def _mixed(state: int, counter: int) -> np.uint64:
    z = _u(state) + _u(counter + 1) * _GOLDEN
    z = (z ^ (z >> _u(30))) * _MIXER_1
    z = (z ^ (z >> _u(27))) * _MIXER_2
    return z ^ (z >> _u(31))


@kernel()
def split_mix(state: int, counters: np.ndarray) -> np.ndarray:
    """Those outputs of the generator SplitMix64 that starts from ``state``."""
    outputs = np.empty_like(counters)
    for n in range(len(counters)):
        outputs[n] = _mixed(state, counters[n])
    return outputs


@helper
def _draw(key: int, counter: int) -> np.int64:
    return np.int64(_mixed(key, counter) >> _u(64 - DRAW_BITS))


@helper
def _other_class(work: Work, i: int, counter: int) -> int:
    pick = (_draw(work.keys[i], counter) * (work.class_count - 1)) >> DRAW_BITS
    return pick + (pick >= work.labels[i])


@helper
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = a.dtype.type(0)
    for d in range(len(a)):
        total += a[d] * b[d]
    return total


@helper
def _add_scaled(total: np.ndarray, weight: float, values: np.ndarray) -> None:
    for d in range(len(total)):
        total[d] += weight * values[d]


@helper
def _score(work: Work, i: int, m: int, c: int) -> float:
    row = m * work.class_count + c
    work.asked[0] += 1
    if work.holds_scores:
        score = work.table[row, work.places[i]]
    else:
        score = _dot(work.table[row], work.source[i])
    if len(work.decay):
        score *= work.decay[i, row]
    return score + work.bias[row]


@helper
def _augmented(work: Work, i: int, m: int, c: int) -> float:
    label = work.labels[i]
    return _score(work, i, m, c) + (
        work.costs[label, c] if len(work.costs) else np.uint8(label != c)
    )


@helper
def _eta(work: Work, i: int, row: int) -> float:
    return work.eta[i if len(work.eta) > 1 else 0, row]


@helper
def _reach(work: Work, i: int, m: int, c: int) -> float:
    x = work.source[work.places[i]]
    norm = x[work.places[i]] if work.holds_scores else _dot(x, x)
    return _eta(work, i, m * work.class_count + c) * (norm + work.bias_gain)


@helper
def _step(work: Work, i: int, m: int, c: int, coefficient: float) -> None:
    """w_c += η A x. If ``table`` holds scores, W follows later from ``steps``."""
    row, place = m * work.class_count + c, work.places[i]
    step = _eta(work, i, row) * coefficient
    work.bias[row] += work.bias_gain * step
    if len(work.decay):
        step /= work.decay[i + 1, row]
    if work.holds_scores:
        work.steps[row, place] += step
    _add_scaled(work.table[row], work.table.dtype.type(step), work.source[place])


@helper
def _pushes(work: Work, i: int, m: int, c: int) -> float:
    """How many steps sample i takes as a negative of class c, once it is drawn."""
    score = _score(work, i, m, c)
    if score <= -1:
        return 0.0
    drawn = 1
    while drawn < work.constants.shape[2] and work.lots[i] < work.constants[m, c, drawn]:
        drawn += 1
    if drawn == 1:
        return 1.0
    needed = np.ceil((score + 1) / _reach(work, i, m, c))
    return needed if needed < drawn else drawn


@helper
def _draw_lots(work: Work, c: int) -> None:
    """A positive's lot is under every chance, and that of a sample to ignore is over them."""
    lots, least = work.lots, float(_EVERY_DRAW)
    for m in work.candidates:
        least = min(least, work.constants[m, c, 0])
    if least < _EVERY_DRAW or work.constants.shape[2] > 1:
        for i in range(len(lots)):
            lots[i] = _draw(work.keys[i], c)
    else:  # every negative is shown once, whatever its draw
        for i in range(len(lots)):
            lots[i] = 0
    for i in range(len(work.labels)):
        if work.labels[i] == c:
            lots[i] = _POSITIVE
    for i in range(len(work.label_matrix)):
        if work.label_matrix[i, c]:
            lots[i] = _POSITIVE if work.label_matrix[i, c] > 0 else _EVERY_DRAW


@kernel(_nrt=False)
def run_ovr(work: Work) -> None:
    lots = work.lots
    for c in work.classes:
        _draw_lots(work, c)
        for m in work.candidates:
            chance = np.int64(np.ceil(work.constants[m, c, 0]))  # ``OneVsRest`` sets it by β
            for i in range(len(lots)):
                if lots[i] >= chance:
                    continue
                if lots[i] == _POSITIVE:
                    coefficient = 1.0 if _score(work, i, m, c) < 1 else 0.0
                else:
                    coefficient = -_pushes(work, i, m, c)
                if coefficient:
                    _step(work, i, m, c, coefficient)


# A joint rule gives the rival that a sample pushes down, and the step's weight, or else a weight 0.


@helper
def _mul(work: Work, i: int, m: int) -> tuple[int, float]:
    rival, highest = 0, _augmented(work, i, m, 0)
    for c in range(1, work.class_count):
        augmented = _augmented(work, i, m, c)
        if augmented > highest:
            rival, highest = c, augmented
    return rival, 1.0 if rival != work.labels[i] else 0.0


@helper
def _rnk(work: Work, i: int, m: int) -> tuple[int, float]:
    rival = _other_class(work, i, 0)
    violated = _augmented(work, i, m, rival) > _score(work, i, m, work.labels[i])
    return rival, 1.0 if violated else 0.0


@helper
def _war(work: Work, i: int, m: int) -> tuple[int, float]:
    own = _score(work, i, m, work.labels[i])
    for k in range(work.class_count - 1):
        rival = _other_class(work, i, k)
        if _augmented(work, i, m, rival) > own:
            return rival, work.constants[0, 0, k]
    return 0, 0.0


@kernel(inline="always")
def _run_joint(rule: Callable[[Work, int, int], tuple[int, float]], work: Work) -> None:
    for m in work.candidates:
        for i in range(len(work.places)):
            rival, weight = rule(work, i, m)
            if weight:
                _step(work, i, m, work.labels[i], weight)
                _step(work, i, m, rival, -weight)


# Numba caches no function that is handed another at run time, so each rule gets its own entry.
@kernel(_nrt=False)
def run_mul(work: Work) -> None:
    _run_joint(_mul, work)


@kernel(_nrt=False)
def run_rnk(work: Work) -> None:
    _run_joint(_rnk, work)


@kernel(_nrt=False)
def run_war(work: Work) -> None:
    _run_joint(_war, work)
