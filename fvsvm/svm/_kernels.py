"""Per-sample SGD for the CPU: one loop, and one rule for each loss of ``_losses``.

A step adds a multiple of a row of ``source`` to a row of ``table``. That serves three uses:

- the one-sample loop, where ``table`` is W and ``source`` the block's vectors;
- the sweep, where ``table`` is the block's scores and ``source`` its Gram matrix;
- the loop in Gram space, where they are the scores and the Gram matrix of all N samples.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fvsvm._compute import helper, kernel

DRAW_BITS = 31
GOLDEN = 0x9E3779B97F4A7C15
MIXERS = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)

_u = np.uint64
_GOLDEN, _MIXER_1, _MIXER_2 = _u(GOLDEN), _u(MIXERS[0]), _u(MIXERS[1])
_TILE = 1024  # columns of a block that stay in cache while all its steps are added


class Work(NamedTuple):
    """One block. Row m·C + c of ``table``, ``bias`` and ``steps`` is class c of candidate m."""

    candidates: np.ndarray  # the m to work on
    holds_scores: bool  # whether `table` holds scores, and not W
    table: np.ndarray  # (M·C, B or N or D); updated
    source: np.ndarray  # as many columns
    places: np.ndarray  # (B,): each sample's row of `source`, and its column of scores and steps
    steps: np.ndarray  # shaped as a table of scores; U is added to it
    bias: np.ndarray  # (M·C,); updated
    bias_gain: float
    eta: np.ndarray  # (B or 1, M·C)
    decay: np.ndarray  # (B + 1, M·C): P; no rows when there is no weight decay
    labels: np.ndarray  # (B,), or empty beside
    label_matrix: np.ndarray  # (B, C), for several labels
    keys: np.ndarray  # (B,)
    constants: np.ndarray  # the loss's own
    costs: np.ndarray  # (C, C): Δ; no rows for the flat cost
    moved: np.ndarray  # (C,): a rule writes here the classes that a sample moves,
    coefficients: np.ndarray  # (C,): and here their coefficients A
    asked: np.ndarray  # (1,): counts the scores that the rule asks for


# The helpers allocate nothing, so they can do without the costly counting of references.


@helper
def _draw(key: int, counter: int) -> np.int64:
    z = _u(key) + _u(counter + 1) * _GOLDEN
    z = (z ^ (z >> _u(30))) * _MIXER_1
    z = (z ^ (z >> _u(27))) * _MIXER_2
    return np.int64((z ^ (z >> _u(31))) >> _u(64 - DRAW_BITS))


@helper
def _other_class(work: Work, i: int, counter: int) -> int:
    pick = (_draw(work.keys[i], counter) * (len(work.moved) - 1)) >> DRAW_BITS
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
    row = m * len(work.moved) + c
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
    return _eta(work, i, m * len(work.moved) + c) * (norm + work.bias_gain)


@helper
def _move_pair(work: Work, label: int, rival: int, weight: float) -> int:
    work.moved[0], work.coefficients[0] = label, weight
    work.moved[1], work.coefficients[1] = rival, -weight
    return 2


@helper
def _pushes(work: Work, i: int, m: int, c: int) -> float:
    """How many steps sample i takes as a negative of class c. ``OneVsRest`` sets the odds by β."""
    lot = _draw(work.keys[i], c)
    if lot >= work.constants[m, c, 0]:
        return 0.0
    score = _score(work, i, m, c)
    if score <= -1:
        return 0.0
    drawn = 1
    while drawn < work.constants.shape[2] and lot < work.constants[m, c, drawn]:
        drawn += 1
    if drawn == 1:
        return 1.0
    needed = np.ceil((score + 1) / _reach(work, i, m, c))
    return needed if needed < drawn else drawn


@helper
def _ovr(work: Work, i: int, m: int) -> int:
    count = 0
    for c in range(len(work.moved)):
        sign = work.label_matrix[i, c] if len(work.label_matrix) else np.int8(c == work.labels[i])
        coefficient = 0.0
        if sign == 0:
            coefficient = -_pushes(work, i, m, c)
        elif sign > 0 and _score(work, i, m, c) < 1:
            coefficient = 1.0
        if coefficient:
            work.moved[count], work.coefficients[count] = c, coefficient
            count += 1
    return count


@helper
def _mul(work: Work, i: int, m: int) -> int:
    label = work.labels[i]
    rival, highest = 0, _augmented(work, i, m, 0)
    for c in range(1, len(work.moved)):
        augmented = _augmented(work, i, m, c)
        if augmented > highest:
            rival, highest = c, augmented
    return _move_pair(work, label, rival, 1.0) if rival != label else 0


@helper
def _rnk(work: Work, i: int, m: int) -> int:
    label, rival = work.labels[i], _other_class(work, i, 0)
    violated = _augmented(work, i, m, rival) > _score(work, i, m, label)
    return _move_pair(work, label, rival, 1.0) if violated else 0


@helper
def _war(work: Work, i: int, m: int) -> int:
    label = work.labels[i]
    own = _score(work, i, m, label)
    for k in range(len(work.moved) - 1):
        rival = _other_class(work, i, k)
        if _augmented(work, i, m, rival) > own:
            return _move_pair(work, label, rival, work.constants[0, 0, k])
    return 0


@kernel(inline="always")
def _run(rule: Callable[[Work, int, int], int], work: Work) -> None:
    for m in work.candidates:
        for i, place in enumerate(work.places):
            for k in range(rule(work, i, m)):
                row = m * len(work.moved) + work.moved[k]
                step = _eta(work, i, row) * work.coefficients[k]
                work.bias[row] += work.bias_gain * step
                if len(work.decay):
                    step /= work.decay[i + 1, row]
                if work.holds_scores:
                    work.steps[row, place] += step
                # The step w_c += η A x. If `table` holds scores, W follows later from `steps`.
                _add_scaled(work.table[row], work.table.dtype.type(step), work.source[place])


# Numba caches no function that is handed another at run time, so each rule gets its own entry.
@kernel(_nrt=False)
def run_ovr(work: Work) -> None:
    _run(_ovr, work)


@kernel(_nrt=False)
def run_mul(work: Work) -> None:
    _run(_mul, work)


@kernel(_nrt=False)
def run_rnk(work: Work) -> None:
    _run(_rnk, work)


@kernel(_nrt=False)
def run_war(work: Work) -> None:
    _run(_war, work)


@kernel()
def add_sparse_product(
    table: np.ndarray, steps: np.ndarray, source: np.ndarray, source_rows: np.ndarray
) -> None:
    """``table += steps @ source[source_rows]``, paying only for the steps that are not zero."""
    rows, samples = np.empty(steps.size, np.int64), np.empty(steps.size, np.int64)
    count = 0
    for row in range(len(steps)):
        for i in range(steps.shape[1]):
            if steps[row, i] != 0:
                rows[count], samples[count] = row, i
                count += 1
    # Tiles pay off when a source row is used again; otherwise whole rows stream better.
    tile = _TILE if count > 2 * steps.shape[1] else table.shape[1]
    for start in range(0, table.shape[1], tile):
        for k in range(count):
            row, i = rows[k], samples[k]
            values = source[source_rows[i], start : start + tile]
            _add_scaled(table[row, start : start + tile], steps[row, i], values)
