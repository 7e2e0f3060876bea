"""Scores that come a block at a time, so that only what is asked of them is kept."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from fvsvm._compute import computing
from fvsvm.model._batching import batched
from fvsvm.model._channels import Channel, predicting, score_matrix, score_samples
from fvsvm.model._encoding import or_raise

BLANK_SCORE = -1.0  # of every class, for a blank image: the margin of a class that is absent
_BATCH = 64


class Scores(NamedTuple):
    """Those of so many ``samples``, in at least one block (B, C). They can be read once."""

    blocks: Iterable[np.ndarray]
    samples: int
    context: Callable[[], AbstractContextManager[None]] = nullcontext  # in which they are read

    @classmethod
    def of(cls, channels: Sequence[Channel], x: Any) -> "Scores":
        """From what the channels take. An unreadable sample raises its error."""
        samples = channels[0].input.collect(x)
        blocks: Iterable[np.ndarray]
        if not len(samples):
            blocks = [np.empty((0, len(channels[0].bias)))]
        elif isinstance(samples, np.ndarray):
            parts = score_matrix(channels, samples)
            blocks = (each[:, 0] if len(channels) == 1 else each.sum(1) for each in parts)
        else:
            blank = np.full_like(channels[0].bias.numpy(force=True), BLANK_SCORE)
            rows = or_raise(score_samples(channels, samples), blank)
            blocks = map(np.array, batched(rows, _BATCH))
        return cls(blocks, len(samples), partial(predicting, channels, samples))

    @computing()
    def reduced(self, reduce: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """What ``reduce`` makes of each block, end to end.

        It is allocated once, since small pieces that outlive large blocks would fragment the heap.
        """
        with self.context():
            pieces, start = map(reduce, self.blocks), 0
            first = next(pieces)
            whole = np.empty((self.samples, *first.shape[1:]), first.dtype)
            for piece in chain([first], pieces):
                whole[start : start + len(piece)] = piece
                start += len(piece)
        return whole

    def best(self) -> np.ndarray:
        """Each sample's best class (N,)."""
        return self.reduced(lambda block: block.argmax(1))

    def marks(self) -> np.ndarray:
        """1 where a score is above 0 (N, C)."""
        return self.reduced(lambda block: (block > 0).astype(int))
