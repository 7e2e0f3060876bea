"""Pick the samples that are most worth labelling: doubtful ones that are unlike each other.

The least certain samples alone are mostly one thing, such as empty frames. So each pick is the
sample with the largest product of its doubt and its distance from the picks so far.
"""

from collections.abc import Iterable
from functools import cache
from typing import TypeVar

import numpy as np

MOST_PICKS = 10_000
_WIDTH = 4096  # of a sketch, whose inner products are then within about 2% of the vectors'
_POOL, _SPARE = 8192, 4  # candidates held at a time, unless that is under so many for each pick
_NOVELTY_POWER = 8  # under which only a high novelty adds to the doubt

T = TypeVar("T")


def choose_batch(samples: Iterable[tuple[T, np.ndarray, float, float]], count: int) -> list[T]:
    """Return ``count`` items, the best first. Each comes with its vector, certainty and novelty.

    A pool that is full is cut down to its own picks, so any number of samples fits in memory.
    """
    pool: list[tuple[T, np.ndarray, float]] = []
    origin = None
    for item, vector, certainty, novelty in samples:
        origin = vector.copy() if origin is None else origin  # or an offset would swamp float32
        pool.append((item, _sketch(vector - origin), 1 - certainty + novelty**_NOVELTY_POWER))
        if len(pool) >= max(_POOL, _SPARE * count):
            pool = _picks(pool, count)
    return [item for item, *_ in _picks(pool, count)] if pool else []


def _picks(
    pool: list[tuple[T, np.ndarray, float]], count: int
) -> list[tuple[T, np.ndarray, float]]:
    _, sketches, doubts = zip(*pool, strict=True)
    points, weights = np.array(sketches), np.sqrt(np.array(doubts) + 1e-12)
    lengths, nearest = np.einsum("nd,nd->n", points, points), np.full(len(pool), np.inf)
    chosen = [int(weights.argmax())]
    while len(chosen) < min(count, len(pool)):
        last = chosen[-1]
        nearest = np.minimum(
            nearest, (lengths - 2 * (points @ points[last]) + lengths[last]).clip(0)
        )
        nearest[last] = -np.inf
        chosen.append(int((weights * nearest).argmax()))
    return [pool[row] for row in chosen]


def _sketch(vector: np.ndarray) -> np.ndarray:
    """Fold a long vector into a short one with random signs, which keeps distances on average."""
    if len(vector) > _WIDTH:
        signed = np.pad(vector * _signs(len(vector)), (0, -len(vector) % _WIDTH))
        vector = signed.reshape(-1, _WIDTH).sum(0)
    return vector.astype(np.float32)


@cache
def _signs(count: int) -> np.ndarray:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), count)
