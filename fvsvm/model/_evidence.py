"""Where in a large image a tiled model finds its evidence."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from fvsvm.data._images import ImageLike, UnreadableImageError
from fvsvm.features._encoder import joined
from fvsvm.model._channels import Channel, encoders_of, score_samples, score_vectors
from fvsvm.model._encoding import encode_images
from fvsvm.model._tiles import Tiled, encode_tiled


class Evidence(NamedTuple):
    scores: np.ndarray  # (C,)
    boxes: np.ndarray  # (T, 4): each tile's top, left, bottom and right, in pixels
    parts: np.ndarray  # (T, C): its part of the scores

    def strongest(self, column: int) -> np.ndarray:
        """The box of the tile that raises this class's score the most."""
        return self.boxes[self.parts[:, column].argmax()]


def has_tiles(channels: Sequence[Channel]) -> bool:
    return any(encoder.poolings for encoder in encoders_of(channels))


def find_evidence(
    channels: Sequence[Channel], images: Sequence[ImageLike]
) -> Iterator[Evidence | UnreadableImageError]:
    """With one pass over each image's tiles."""
    weight = torch.cat([each.share * each.weight for each in channels], 1).numpy(force=True)
    streams: list[Iterator[Tiled | np.ndarray | UnreadableImageError]] = []
    for encoder in joined(encoders_of(channels)):
        own, weight = np.hsplit(weight, [encoder.dimension])
        if encoder.poolings:
            streams.append(encode_tiled(encoder, images, weight=own))
        else:
            streams.append(encode_images(encoder, images))
    for found in zip(*streams, strict=True):
        if errors := [each for each in found if isinstance(each, UnreadableImageError)]:
            yield errors[0]
            continue
        vector = np.concatenate([e.vector if isinstance(e, Tiled) else e for e in found])
        scores = score_vectors(channels, [torch.from_numpy(vector[None])]).numpy(force=True)
        tiled = [each for each in found if isinstance(each, Tiled)]
        boxes, places = np.unique(np.vstack([e.boxes for e in tiled]), axis=0, return_inverse=True)
        parts = np.zeros((len(boxes), scores.shape[2]))
        np.add.at(parts, places.ravel(), np.vstack([each.parts for each in tiled]))
        yield Evidence(scores[0].sum(0), boxes, parts)


def scores_or_evidence(
    channels: Sequence[Channel], samples: Any
) -> Iterator[np.ndarray | Evidence | UnreadableImageError]:
    """Each sample's scores (C,), with their places if the model has tiles."""
    return (find_evidence if has_tiles(channels) else score_samples)(channels, samples)
