"""The float64 arithmetic of image sizes, done bit for bit in int64, since WebGPU has no float64.

Exact arithmetic would not do. An image of 500×512 that is scaled to 100,000 pixels has a side of
just 312.5, and there the rounding errors of float64 decide between two sizes.

Every number is positive, and the bounds in the docstrings keep every step below 2**63.
"""

from typing import NamedTuple

import numpy as np

from fvsvm.exporting.graph import INT64, Value

_POWERS = 1 << np.arange(63, dtype=np.int64)
_LIMB = 1 << 26  # a mantissa is worked on in two halves


class Float64(NamedTuple):
    """The float64 scalar ``mantissa / 2**shift``, with a mantissa from 2**52 to 2**53."""

    mantissa: Value
    shift: Value


def quotient(a: Value, b: Value) -> Float64:
    """Return Python's ``a / b``, for integers a ≤ 2**24 and b ≤ 2**32."""
    shift = a.alike(58) - _log2(a * (1 << 32) / b)
    scaled = a * _power(shift)
    low = (scaled % b * (2 * _LIMB) + b) / (b * 2)  # so few digits never make a tie
    return Float64(scaled / b * _LIMB + low, shift + 26)


def square_root(x: Float64) -> Float64:
    """Return ``math.sqrt(x)``."""
    square, high = x.mantissa * (x.shift % 2 + 1), x.mantissa.alike(2 * _LIMB)
    for _ in range(5):  # Newton's method, to within 1 of the root
        high = (high + square / high) / 2
    rest = (square - high * high) * _LIMB
    low = rest / (high * 2)
    guess, excess = high * _LIMB + low, (rest - low * high * 2) * _LIMB - low * low
    # The root of guess² + excess is within 2 of the guess. Count the midpoints that it is above.
    steps = np.arange(-2, 2)
    is_above = excess > guess * (2 * steps + 1) + steps * (steps + 1)
    return Float64(guess - 2 + is_above.to(INT64).sum(0), (x.shift + 1) / 2 + 26)


def round_product(n: Value, x: Float64) -> Value:
    """Return Python's ``round(n * x)``, for integers n ≤ 2**32 and x ≤ 2**24."""
    low = n * (x.mantissa % _LIMB)
    high, one = n * (x.mantissa / _LIMB) + low / _LIMB, _power(x.shift - 26)
    beyond_half = (high % one - one / 2).at_least(-(1 << 30)).at_most(1 << 30)  # or it overflows
    half_ulp = _power(_log2(high)) / (2 * _LIMB)
    return _round(high / one, beyond_half * _LIMB + low % _LIMB, half_ulp)


def round_quotient(a: Value, b: Value) -> Value:
    """Return the integer nearest to a / b, or the even one of two. Here ``a`` may be 0."""
    return _round(a / b, a % b * 2 - b, a.alike(0))


def _round(floor: Value, beyond_half: Value, slack: Value) -> Value:
    """Round to the nearest integer, or to the even one if the half is within ``slack``."""
    return floor + (beyond_half > slack - floor % 2 * (slack * 2 + 1)).to(INT64)


def _log2(n: Value) -> Value:
    """Return the floor of each integer's binary logarithm."""
    return (n.graph.Unsqueeze(n, [-1]) > _POWERS[1:] - 1).to(INT64).sum(-1)


def _power(exponent: Value) -> Value:
    return exponent.alike(_POWERS)[exponent]
