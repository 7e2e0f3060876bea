"""From raw samples to scores: each channel encodes them, and its linear head scores the vectors."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.data._inputs import Input, VectorInput
from fvsvm.features._encoder import Encoder
from fvsvm.model._encoding import (
    Row,
    batched,
    encode_side_by_side,
    in_place_of_readable,
    input_of,
    readable,
)

_BATCH = 64  # images scored at a time
_VALUES = 1 << 22  # of ready-made vectors, likewise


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
        return self.share * torch.addmm(self.bias, vectors.to(self.weight), self.weight.T)


def encoders_of(channels: Sequence[Channel]) -> list[Encoder]:
    return [channel.encoder for channel in channels if channel.encoder is not None]


def score_samples(channels: Sequence[Channel], samples: Any) -> Iterator[Row]:
    """Yield each sample's scores (C,), or the reason why it has none."""
    for parts in score_by_channel(channels, samples):
        yield parts.sum(0) if isinstance(parts, np.ndarray) else parts


def score_by_channel(channels: Sequence[Channel], samples: Any) -> Iterator[Row]:
    """Yield each channel's part of them (channels, C), from images, bags or a matrix of vectors."""
    dimension = sum(channel.dimension for channel in channels)
    if isinstance(samples, np.ndarray):
        size, kind = max(_VALUES // dimension, 1), np.result_type(samples, np.float32)
        for start in range(0, len(samples), size):
            block = np.array(samples[start : start + size], kind.type)
            yield from score_vectors(channels, [torch.from_numpy(block)]).numpy(force=True)
        return
    for rows in batched(encode_side_by_side(encoders_of(channels), samples), _BATCH):
        vectors = torch.from_numpy(np.array(readable(rows), np.float32).reshape(-1, dimension))
        yield from in_place_of_readable(rows, score_vectors(channels, [vectors]))


def score_vectors(channels: Sequence[Channel], vectors: Sequence[Tensor]) -> Tensor:
    """Scores (B, channels, C), from a matrix for each channel or one that has them side by side."""
    if len(vectors) < len(channels):
        vectors = vectors[0].split([channel.dimension for channel in channels], dim=1)
    parts = [channel.scores(x) for channel, x in zip(channels, vectors, strict=True)]
    return torch.stack(parts, dim=1)


def best_classes(scores: np.ndarray, k: int) -> np.ndarray:
    """The ``k`` best of one sample's scores (C,). A tie goes to the lower class."""
    return np.argsort(-scores, kind="stable")[:k].copy()
