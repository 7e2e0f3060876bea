"""Single steps and small minibatches for the CPU under the smooth losses.

A sample steps every class. A rule turns its C scores into its C coefficients, in place.
``Work.table`` is W, or else the block's scores beside its Gram matrix. In that case ``Work.steps``
is (B, M·C), so that every inner loop runs along the classes.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fvsvm.runtime.compute import helper, kernel
from fvsvm.svm.kernels.hinge import Work

_f = np.float32
_LEAST_EXPONENT = -40  # a smaller power of e would end in denormal numbers, which are slow
STEEPEST = 4  # of a squared hinge's coefficients in a default minibatch: that at the rival's margin


class Minibatches(NamedTuple):
    """The arrays that a kernel needs for several minibatches in a row, under a fixed η."""

    x: np.ndarray  # (B, D)
    labels: np.ndarray  # as in `Work`
    label_matrix: np.ndarray
    size: int  # of each but the last
    longest: float  # ‖x‖², beyond which a sample is damped
    eta: np.ndarray  # (M,)
    matrix: np.ndarray  # (M·C, D); updated
    bias: np.ndarray  # (M·C,); updated
    bias_gain: float
    steps: np.ndarray  # (size, M·C): scratch
    shares: np.ndarray  # of the way that the mean moves to the weights, after each minibatch
    mean_matrix: np.ndarray  # updated
    mean_bias: np.ndarray  # updated


@helper
def _exponentiate(values: np.ndarray) -> None:
    """Replace values up to 0 by their exponentials.

    In float32 that is 2ⁿ times a series, which the compiler can vectorise.
    """
    if values.itemsize == 8:
        for c in range(len(values)):
            values[c] = math.exp(max(values[c], _LEAST_EXPONENT))
        return
    for c in range(len(values)):
        x = max(_f(values[c]), _f(_LEAST_EXPONENT)) * _f(1 / math.log(2))
        n = np.floor(x + _f(0.5))
        r = (x - n) * _f(math.log(2))
        series = _f(1 / 24) + r * (_f(1 / 120) + r * _f(1 / 720))
        series = _f(1) + r * (_f(1) + r * (_f(1 / 2) + r * (_f(1 / 6) + r * series)))
        values[c] = series * np.int32((np.int32(n) + np.int32(127)) << np.int32(23)).view(_f)


@helper
def _softmax(work: Work | Minibatches, i: int, scores: np.ndarray) -> None:
    """Replace the scores by one_hot(y) − softmax(s), as ``Softmax`` does."""
    if len(work.label_matrix):
        _sigmoids(work.label_matrix[i], scores)
        return
    highest, total = scores[0], scores.dtype.type(0)
    for c in range(len(scores)):
        highest = scores[c] if scores[c] > highest else highest
    for c in range(len(scores)):
        scores[c] -= highest
    _exponentiate(scores)
    for c in range(len(scores)):
        total += scores[c]
    factor = scores.dtype.type(-1 / total)
    for c in range(len(scores)):
        scores[c] *= factor
    scores[work.labels[i]] += 1


@helper
def _sigmoids(targets: np.ndarray, scores: np.ndarray) -> None:
    """Replace the scores by target − sigmoid(s), or by 0 where the target is -1."""
    for c in range(len(scores)):
        probability = 1 / (1 + math.exp(min(-scores[c], -_LEAST_EXPONENT)))
        scores[c] = targets[c] - probability if targets[c] >= 0 else 0


@helper
def _squared_hinge(work: Work | Minibatches, i: int, scores: np.ndarray) -> None:
    """Replace the scores by 2 t max(0, 1 − t s) for t = ±1, as ``SquaredHinge`` does."""
    zero, one, two = scores.dtype.type(0), scores.dtype.type(1), scores.dtype.type(2)
    if len(work.label_matrix):
        for c in range(len(scores)):
            target = work.label_matrix[i, c]
            sign = one if target > 0 else -one if target == 0 else zero
            scores[c] = two * sign * max(one - sign * scores[c], zero)
        return
    own = scores[work.labels[i]]
    for c in range(len(scores)):
        scores[c] = -two * max(one + scores[c], zero)
    scores[work.labels[i]] = two * max(one - own, zero)


@helper
def _score_by_steps(work: Work, i: int, rows: slice, scores: np.ndarray) -> None:
    """Fill ``scores`` from the block's first scores and the steps of the samples before i.

    Taking four steps at a time spares loads and stores.
    """
    table, gram, steps = work.table[rows], work.source[i], work.steps
    for c in range(len(scores)):
        scores[c] = table[c, i]
    for j in range(0, i - 3, 4):
        g0, g1, g2, g3 = gram[j], gram[j + 1], gram[j + 2], gram[j + 3]
        u0, u1, u2, u3 = steps[j][rows], steps[j + 1][rows], steps[j + 2][rows], steps[j + 3][rows]
        for c in range(len(scores)):
            scores[c] += g0 * u0[c] + g1 * u1[c] + g2 * u2[c] + g3 * u3[c]
    for j in range(i - i % 4, i):
        g0, u0 = gram[j], steps[j][rows]
        for c in range(len(scores)):
            scores[c] += g0 * u0[c]


@helper
def _score_by_weights(weights: np.ndarray, x: np.ndarray, scores: np.ndarray) -> None:
    for c in range(len(scores)):
        w, total = weights[c], scores.dtype.type(0)
        for d in range(len(x)):
            total += w[d] * x[d]
        scores[c] = total


@helper
def _step_weights(weights: np.ndarray, x: np.ndarray, steps: np.ndarray) -> None:
    for c in range(len(steps)):
        w, step = weights[c], steps[c]
        if step:
            for d in range(len(x)):
                w[d] += step * x[d]


@kernel(inline="always")
def _run(rule: Callable[[Work, int, np.ndarray], None], work: Work) -> None:
    """Score each sample in turn, apply ``rule``, and step every class."""
    gain = work.bias.dtype.type(work.bias_gain)
    for m in work.candidates:
        rows = slice(m * work.class_count, (m + 1) * work.class_count)
        bias = work.bias[rows]
        for i in range(len(work.keys)):
            values = work.steps[i if work.holds_scores else 0][rows]  # scores, then A, then U
            if work.holds_scores:
                _score_by_steps(work, i, rows, values)
            else:
                _score_by_weights(work.table[rows], work.source[i], values)
            if len(work.decay):
                before = work.decay[i][rows]
                for c in range(len(values)):
                    values[c] *= before[c]
            for c in range(len(values)):
                values[c] += bias[c]
            rule(work, i, values)
            eta = work.eta[i if len(work.eta) > 1 else 0][rows]
            for c in range(len(values)):
                values[c] *= eta[c]
                bias[c] += gain * values[c]
            if len(work.decay):
                after = work.decay[i + 1][rows]
                for c in range(len(values)):
                    values[c] /= after[c]
            if not work.holds_scores:
                _step_weights(work.table[rows], work.source[i], values)
    work.score_count[0] += len(work.candidates) * work.class_count * len(work.keys)


@kernel(_nrt=False)
def run_softmax(work: Work) -> None:
    _run(_softmax, work)


@kernel(_nrt=False)
def run_squared_hinge(work: Work) -> None:
    _run(_squared_hinge, work)


@helper
def _move_toward(mean: np.ndarray, values: np.ndarray, share: float) -> None:
    for d in range(len(mean)):
        mean[d] += share * (values[d] - mean[d])


@kernel(inline="always")
def _run_minibatches(
    rule: Callable[[Minibatches, int, np.ndarray], None], work: Minibatches
) -> None:
    """Score each minibatch in turn, apply ``rule``, and step as ``engines.minibatch`` does."""
    x, bias, classes = work.x, work.bias, len(work.bias) // len(work.eta)
    for first in range(0, len(x), work.size):
        count = min(work.size, len(x) - first)
        for i in range(first, first + count):
            steps, square = work.steps[i - first], x.dtype.type(0)
            for d in range(x.shape[1]):
                square += x[i, d] * x[i, d]
            share = (work.longest / square if square > work.longest else 1) / work.size
            _score_by_weights(work.matrix, x[i], steps)
            for m in range(len(work.eta)):
                values, start = steps[m * classes : (m + 1) * classes], m * classes
                for c in range(classes):
                    values[c] += bias[start + c]
                rule(work, i, values)
                for c in range(classes):  # no coefficient of a softmax is as steep
                    values[c] = min(max(values[c], -STEEPEST), STEEPEST) * share * work.eta[m]
        for i in range(count):
            _step_weights(work.matrix, x[first + i], work.steps[i])
            for row in range(len(bias)):
                bias[row] += work.bias_gain * work.steps[i, row]
        move = work.shares[first // work.size]
        if move:
            for row in range(len(bias)):
                _move_toward(work.mean_matrix[row], work.matrix[row], move)
            _move_toward(work.mean_bias, bias, move)


@kernel(_nrt=False)
def softmax_minibatches(work: Minibatches) -> None:
    _run_minibatches(_softmax, work)


@kernel(_nrt=False)
def squared_hinge_minibatches(work: Minibatches) -> None:
    _run_minibatches(_squared_hinge, work)
