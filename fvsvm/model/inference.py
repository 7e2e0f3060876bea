"""From samples to scores: each channel encodes them, and its linear head scores the vectors.

A photo takes this way: ``ScoreBlocks.of`` → ``score_samples`` → ``map_vectors``, which gets its
vector from ``encoding.encode_images`` and passes it to ``score_block``. Ready-made vectors go
straight there. A model's score is the sum over its channels.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from itertools import chain
from statistics import median_low
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.data.images.statistics import image_areas
from fvsvm.data.inputs import BagInput, ImageInput, Input, VectorInput
from fvsvm.data.manifest import Sample, VectorArrays
from fvsvm.features.encoder import Encoder
from fvsvm.model.batching import Row, batched, input_kind, map_readable
from fvsvm.model.encoding import encode_images, raise_unreadable
from fvsvm.model.novelty import Novelty
from fvsvm.nn.kernels import quick_start
from fvsvm.runtime.compute import computing
from fvsvm.runtime.machine import unmap
from fvsvm.svm.calibration import Calibration

BLANK_SCORE = -1.0  # of every class, for a blank image: the margin of a class that is absent
_BATCH = 64  # images scored at a time, and the fewest ready-made vectors that make a fast product
_VALUES = 1 << 20  # the most numbers in a block of ready-made vectors and their scores
# The work that a call brings is estimated in pixels, to decide whether compiling kernels pays.
_PHOTO_PIXELS = 100_000  # as under `fv`. A bag is taken to be as much work
_LEAST_PIXELS = 25_000  # a smaller image has finer patches, or is mostly the cost of calls
_MEASURED_IMAGES = 3  # whose size is read, if a model may look at more pixels than a photo's

T = TypeVar("T")


class Channel(NamedTuple):
    """An encoder, its linear head, and its share of the fused score."""

    encoder: Encoder | None  # None takes ready-made vectors
    weight: Tensor  # (C, D)
    bias: Tensor  # (C,)
    share: float = 1.0

    @property
    def input(self) -> Input:
        """The kind of sample that it takes, which is the same for all channels of a model."""
        return input_kind(self.encoder.descriptor) if self.encoder else VectorInput(self.dimension)

    @property
    def dimension(self) -> int:
        return self.weight.shape[1]

    def scores(self, vectors: Tensor) -> Tensor:
        """Return share · (x Wᵀ + b) for vectors x (B, D), as (B, C)."""
        scores = torch.addmm(self.bias, vectors.to(self.weight), self.weight.T)
        return scores if self.share == 1 else scores.mul_(self.share)

    def to(self, device: torch.device) -> "Channel":
        """Return the channel on a device. Its encoder moves in place."""
        encoder = self.encoder and self.encoder.to(device)
        return Channel(encoder, self.weight.to(device), self.bias.to(device), self.share)


class ScoreBlocks(NamedTuple):
    """The scores of N ``samples``, computed a block (B, C) at a time as they are read.

    So ``predict`` never holds all N × C of them. There is at least one block, and they can be read
    only once.
    """

    blocks: Iterable[np.ndarray]
    samples: int
    context: Callable[[], AbstractContextManager[None]] = nullcontext  # in which they are read

    @classmethod
    def of(cls, channels: Sequence[Channel], x: Any) -> "ScoreBlocks":
        """Prepare to score a user's input ``x``. An unreadable sample raises when it is reached."""
        samples = channels[0].input.collect(x)
        blocks: Iterable[np.ndarray]
        if not len(samples):
            blocks = [np.empty((0, len(channels[0].bias)))]
        elif isinstance(samples, np.ndarray):
            parts = (score_block(channels, each) for each in _matrix_blocks(channels, samples))
            blocks = (each[:, 0] if len(channels) == 1 else each.sum(1) for each in parts)
        else:
            blank = np.full_like(channels[0].bias.numpy(force=True), BLANK_SCORE)
            rows = raise_unreadable(score_samples(channels, samples), blank)
            blocks = map(np.array, batched(rows, _BATCH))
        return cls(blocks, len(samples), partial(prediction_context, channels, samples))

    @computing()
    def gather(self, reduce: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        """Return one array (N, ...) of what ``reduce`` makes of each block: by default, the scores.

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

    def probabilities(self, calibration: Calibration) -> np.ndarray:
        """Return the calibrated probabilities (N, C)."""
        return self.gather(lambda block: calibration.probabilities(torch.from_numpy(block)).numpy())

    def best(self) -> np.ndarray:
        """Return the column (N,) of each sample's best class."""
        return self.gather(lambda block: block.argmax(1))

    def above_zero(self) -> np.ndarray:
        """Return a matrix (N, C) with 1 where a score is above 0."""
        return self.gather(lambda block: (block > 0).astype(int))


def score_samples(channels: Sequence[Channel], samples: Any) -> Iterator[Row]:
    """Yield each sample's scores (C,), or the reason why it has none."""
    for parts in score_by_channel(channels, samples):
        yield parts.sum(0) if isinstance(parts, np.ndarray) else parts


def score_by_channel(channels: Sequence[Channel], samples: Any) -> Iterator[Row]:
    """Yield each sample's scores by channel (channels, C), or the reason why it has none.

    ``samples`` are images, bags, or a matrix of vectors.
    """
    return map_vectors(channels, samples, partial(score_block, channels))


def map_vectors(
    channels: Sequence[Channel], samples: Any, work: Callable[[np.ndarray], Iterable[T]]
) -> Iterator[T | UnreadableImageError]:
    """Yield what ``work`` makes of each sample's vector, or the reason why it has none.

    It is given blocks (B, D), with the channels side by side.
    """
    if isinstance(samples, np.ndarray | VectorArrays):
        for matrix in samples.arrays if isinstance(samples, VectorArrays) else [samples]:
            yield from chain.from_iterable(map(work, _matrix_blocks(channels, matrix)))
        return
    for rows in batched(encode_images(encoders_of(channels), samples), _BATCH):
        yield from map_readable(lambda vectors: work(np.array(vectors, np.float32)), rows)


def _matrix_blocks(channels: Sequence[Channel], vectors: np.ndarray) -> Iterator[np.ndarray]:
    """Yield copies of ready-made vectors (N, D), a block at a time."""
    size = block_rows(vectors.shape[1], len(channels) * len(channels[0].bias))
    for start in range(0, len(vectors), size):
        block = np.array(vectors[start : start + size], np.result_type(vectors.dtype, np.float32))
        unmap(vectors)
        yield block


def score_block(channels: Sequence[Channel], vectors: np.ndarray) -> np.ndarray:
    """Return the scores (B, channels, C) of the channels' vectors, side by side (B, D)."""
    return score_vectors(channels, [torch.from_numpy(vectors)]).numpy(force=True)


def score_vectors(channels: Sequence[Channel], vectors: Sequence[Tensor]) -> Tensor:
    """Return scores (B, channels, C), from a matrix for each channel, or one for all of them."""
    if len(vectors) < len(channels):
        vectors = _by_channel(channels, vectors[0])
    parts = [channel.scores(x) for channel, x in zip(channels, vectors, strict=True)]
    return parts[0][:, None] if len(parts) == 1 else torch.stack(parts, dim=1)


def measure_novelty(
    channels: Sequence[Channel],
    novelty: Novelty,
    vectors: np.ndarray,
    scores: np.ndarray | None = None,
) -> np.ndarray:
    """Return the novelty (B,) of vectors (B, D), whose ``scores`` (B, C) may be known already."""
    scores = score_block(channels, vectors).sum(1) if scores is None else scores
    parts = _by_channel(channels, torch.from_numpy(vectors))
    return novelty.measure(parts, torch.from_numpy(scores)).numpy()


def _by_channel(channels: Sequence[Channel], vectors: Tensor) -> Sequence[Tensor]:
    return vectors.split([channel.dimension for channel in channels], dim=1)


def block_rows(dimension: int, classes: int) -> int:
    """Return how many ready-made vectors to score at a time."""
    return max(_VALUES // (dimension + classes), _BATCH)


def best_classes(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the columns (B, k) of the best scores (B, C), best first. Ties go to the lower."""
    if k == 1:
        return scores.argmax(1)[:, None]
    best = np.empty((len(scores), k := min(k, scores.shape[1])), int)
    for own, row, least in zip(best, scores, np.partition(scores, -k)[:, -k], strict=True):
        (leaders,) = (~(row < least)).nonzero()  # so that even NaN leaves enough of them
        own[:] = leaders[np.argsort(-row[leaders], kind="stable")[:k]]
    return best


def encoders_of(channels: Sequence[Channel]) -> list[Encoder]:
    """Return the channels' encoders. A model of ready-made vectors has none."""
    return [channel.encoder for channel in channels if channel.encoder is not None]


def prediction_context(channels: Sequence[Channel], samples: Any) -> AbstractContextManager[None]:
    """Return the context in which to score a user's samples: for a few, no kernel is compiled."""

    def pixels_of_each() -> int:
        return max(_pixels_seen(each.input, samples) for each in channels)

    return quick_start(len(samples), pixels_of_each)


def _pixels_seen(taken: Input, samples: Any) -> int:
    """Estimate the pixels that a model looks at in one sample, as a measure of its work."""
    if not isinstance(taken, ImageInput):
        return _PHOTO_PIXELS if isinstance(taken, BagInput) else 0
    if taken.max_pixels <= _PHOTO_PIXELS:
        return max(taken.max_pixels, _LEAST_PIXELS)
    some = [Sample("", image) for image in samples[:_MEASURED_IMAGES]]
    usual = median_low(image_areas(some, taken.reading))
    return min(max(usual, _PHOTO_PIXELS), taken.max_pixels)
