"""Encode a large image at full resolution, a few tiles at a time, and pool their vectors."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import torch

from fvsvm.data.images.loading import ImageLike, UnreadableImageError
from fvsvm.features.encoder import Encoder
from fvsvm.features.tiling import Pool, tile_boxes
from fvsvm.model.batching import Finish, Row, batched, read_input
from fvsvm.runtime.compute import map_on_device, uses_cpu_kernels
from fvsvm.runtime.devices import BlockSize
from fvsvm.runtime.threads import prefetch

_CPU_PIXELS, _GPU_PIXELS = 1 << 17, 1 << 21  # the most that the tiles of one task may have
_MOST_TILES = 32  # in one task


class TiledVector(NamedTuple):
    """A large image's vector, and what each of its T tiles adds to the scores."""

    vector: np.ndarray  # (D,)
    boxes: np.ndarray  # (T, 4): top, left, bottom and right, in pixels
    parts: np.ndarray  # (T, C): each tile's part of the scores, without the bias


def encode_tiled(
    encoder: Encoder,
    images: Iterable[ImageLike],
    *,
    mirror: bool = False,
    weight: np.ndarray | None = None,
) -> Iterator[TiledVector | UnreadableImageError]:
    """Yield each image's vector, pooled over its tiles, or the reason why it has none.

    With a classifier's ``weight`` (C, D), the result also has each tile's part of the scores.
    """
    width = encoder.coder.width
    weight = np.empty((0, encoder.dimension), np.float32) if weight is None else weight
    weights = {pooling: weight[:, columns] for pooling, columns in encoder.columns().items()}
    of_mean = weights.get("mean", np.empty((0, width), np.float32))
    for boxes in (stream := _tile_vectors(encoder, images, mirror)):
        if isinstance(boxes, UnreadableImageError):
            yield boxes
            continue
        pool, scores = Pool(len(boxes), width), []
        for vector in islice(stream, len(boxes)):
            pool.add(vector)
            scores.append(of_mean @ vector[:width])
        parts = [pool.parts(pooling, own, np.array(scores)) for pooling, own in weights.items()]
        yield TiledVector(
            np.concatenate([*map(pool.vector, weights)]), boxes, np.sum(parts, axis=0)
        )


def encode_by_tiles(
    encoder: Encoder, images: Iterable[ImageLike], finish: Finish | None, mirror: bool
) -> Iterator[Row]:
    """Do the work of ``encode_images`` for an encoder that pools tiles."""
    for found in encode_tiled(encoder, images, mirror=mirror):
        if isinstance(found, UnreadableImageError):
            yield found
        elif finish is None:
            yield found.vector
        else:
            vectors = torch.from_numpy(found.vector[None]).to(encoder.device)
            yield finish(vectors)[0].numpy(force=True)


def _tile_vectors(encoder: Encoder, images: Iterable[ImageLike], mirror: bool) -> Iterator[Any]:
    """Yield for each image its error, or else its tiles' boxes and then the vector of each tile."""
    descriptor, on_cpu = encoder.descriptor, uses_cpu_kernels(encoder.device)
    side = descriptor.reading.tile or 0
    size = BlockSize(min(max((_CPU_PIXELS if on_cpu else _GPU_PIXELS) // side**2, 1), _MOST_TILES))

    def tasks() -> Iterator[tuple[list[Any], list[np.ndarray]]]:
        for pixels in prefetch(read_input(descriptor, image, mirror) for image in images):
            if isinstance(pixels, UnreadableImageError):
                yield [pixels], []
                continue
            yield [boxes := tile_boxes(pixels.shape, side)], []
            tiles = (pixels[top:bottom, left:right] for top, left, bottom, right in boxes)
            yield from (([], some) for some in batched(tiles, size.rows))

    def run(task: tuple[list[Any], list[np.ndarray]]) -> list[Any]:
        known, tiles = task
        blocks = size.map(lambda cut: encoder.code_tiles(tiles[cut]).numpy(force=True), len(tiles))
        return [*known, *chain.from_iterable(blocks)]

    return chain.from_iterable(map_on_device(encoder.device, run, tasks()))
