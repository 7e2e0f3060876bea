"""MERGED: Scores that come a block at a time, so that only what is asked of them is kept.

From raw samples to scores: each channel encodes them, and its linear head scores the vectors.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.images.statistics import usual_pixels
from fvsvm.data.inputs import BagInput, ImageInput, Input, VectorInput
from fvsvm.data.manifest import Matrices, Sample
from fvsvm.features.encoder import Encoder
from fvsvm.features.kernels import quick_start
from fvsvm.model.encoding import Row, batched, encode_side_by_side, input_of, map_readable, or_raise
from fvsvm.runtime.compute import computing
from fvsvm.runtime.machine import unmap

_BATCH = 64  # images scored at a time, and the fewest ready-made vectors that make a fast product
_VALUES = 1 << 20  # of those vectors and their scores, at a time
_PHOTO_PIXELS = 100_000  # as under `fv`. A bag is taken to be as much work
_LEAST_PIXELS = 25_000  # a smaller image has finer patches, or is mostly the cost of calls
_POLLED = 3  # images, whose size is read if a model may look at more pixels than that


class Channel(NamedTuple):
    """An encoder, its linear head, and its share of the fused score."""

    encoder: Encoder | None  # None takes ready-made vectors
    weight: Tensor  # (C, D)
    bias: Tensor  # (C,)
    share: float = 1.0

    @property
    def input(self) -> Input:
        """What it takes. The channels of a model all take the same."""
        return input_of(self.encoder.descriptor) if self.encoder else VectorInput(self.dimension)

    @property
    def dimension(self) -> int:
        return self.weight.shape[1]

    def scores(self, vectors: Tensor) -> Tensor:
        """From vectors (B, D) to (B, C)."""
        scores = torch.addmm(self.bias, vectors.to(self.weight), self.weight.T)
        return scores if self.share == 1 else scores.mul_(self.share)


def moved(channel: Channel, device: torch.device) -> Channel:
    encoder, weight, bias, share = channel
    return Channel(encoder and encoder.to(device), weight.to(device), bias.to(device), share)


def encoders_of(channels: Sequence[Channel]) -> list[Encoder]:
    return [channel.encoder for channel in channels if channel.encoder is not None]


def predicting(channels: Sequence[Channel], samples: Any) -> AbstractContextManager[None]:
    """Around the work on a user's samples. Nothing is compiled for a few of them."""

    def pixels_of_each() -> int:
        return max(_pixels_seen(each.input, samples) for each in channels)

    return quick_start(len(samples), pixels_of_each)


def _pixels_seen(taken: Input, samples: Any) -> int:
    """Of a usual sample, as a measure of its work."""
    if not isinstance(taken, ImageInput):
        return _PHOTO_PIXELS if isinstance(taken, BagInput) else 0
    if taken.max_pixels <= _PHOTO_PIXELS:
        return max(taken.max_pixels, _LEAST_PIXELS)
    usual = usual_pixels([Sample("", image) for image in samples[:_POLLED]])
    return min(max(usual, _PHOTO_PIXELS), taken.max_pixels)


def score_samples(channels: Sequence[Channel], samples: Any) -> Iterator[Row]:
    """Yield each sample's scores (C,), or the reason why it has none."""
    for parts in score_by_channel(channels, samples):
        yield parts.sum(0) if isinstance(parts, np.ndarray) else parts


def score_by_channel(channels: Sequence[Channel], samples: Any) -> Iterator[Row]:
    """Yield each channel's part of them (channels, C), from images, bags or a matrix of vectors."""
    if isinstance(samples, np.ndarray | Matrices):
        for matrix in samples.arrays if isinstance(samples, Matrices) else [samples]:
            yield from chain.from_iterable(score_matrix(channels, matrix))
        return

    def score(vectors: list[np.ndarray]) -> np.ndarray:
        matrix = torch.from_numpy(np.array(vectors, np.float32))
        return score_vectors(channels, [matrix]).numpy(force=True)

    for rows in batched(encode_side_by_side(encoders_of(channels), samples), _BATCH):
        yield from map_readable(score, rows)


def block_rows(dimension: int, classes: int) -> int:
    """How many ready-made vectors to score at a time."""
    return max(_VALUES // (dimension + classes), _BATCH)


def score_matrix(channels: Sequence[Channel], vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the scores (B, channels, C) of the next ready-made vectors."""
    size = block_rows(vectors.shape[1], len(channels) * len(channels[0].bias))
    for start in range(0, len(vectors), size):
        block = np.array(vectors[start : start + size], np.result_type(vectors.dtype, np.float32))
        unmap(vectors)
        yield score_vectors(channels, [torch.from_numpy(block)]).numpy(force=True)


def score_vectors(channels: Sequence[Channel], vectors: Sequence[Tensor]) -> Tensor:
    """Scores (B, channels, C), from a matrix for each channel or one that has them side by side."""
    if len(vectors) < len(channels):
        vectors = vectors[0].split([channel.dimension for channel in channels], dim=1)
    parts = [channel.scores(x) for channel, x in zip(channels, vectors, strict=True)]
    return parts[0][:, None] if len(parts) == 1 else torch.stack(parts, dim=1)


def best_classes(scores: np.ndarray, k: int) -> np.ndarray:
    """The ``k`` best (B, k) of scores (B, C), or all C. A tie goes to the lower class."""
    if k == 1:
        return scores.argmax(1)[:, None]
    best = np.empty((len(scores), k := min(k, scores.shape[1])), int)
    for own, row, least in zip(best, scores, np.partition(scores, -k)[:, -k], strict=True):
        (leaders,) = (~(row < least)).nonzero()  # so that even NaN leaves enough of them
        own[:] = leaders[np.argsort(-row[leaders], kind="stable")[:k]]
    return best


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
