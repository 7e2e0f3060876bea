"""Encode images at full resolution. The threads, or a GPU, take a few tiles at a time."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from fvsvm._compute import ahead, map_for, uses_cpu_kernels
from fvsvm._out_of_memory import BlockSize
from fvsvm.data._images import ImageLike, UnreadableImageError
from fvsvm.features._encoder import Encoder
from fvsvm.features._tiling import Pool, tile_boxes
from fvsvm.model._batching import batched, read_input

_CPU_PIXELS, _GPU_PIXELS = 1 << 17, 1 << 21  # of a task's tiles
_MOST_TILES = 32  # of a task


class Tiled(NamedTuple):
    vector: np.ndarray
    boxes: np.ndarray  # (T, 4): top, left, bottom and right, in pixels
    parts: np.ndarray  # (T, C): each tile's part of the scores, without the bias


def encode_tiled(
    encoder: Encoder,
    images: Iterable[ImageLike],
    *,
    mirror: bool = False,
    weight: np.ndarray | None = None,
) -> Iterator[Tiled | UnreadableImageError]:
    """With no ``weight`` (C, D) there are no parts."""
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
        yield Tiled(np.concatenate([*map(pool.vector, weights)]), boxes, np.sum(parts, axis=0))


def _tile_vectors(encoder: Encoder, images: Iterable[ImageLike], mirror: bool) -> Iterator[Any]:
    """For each image its error, or else its tiles' boxes and then the vector of each."""
    descriptor, on_cpu = encoder.descriptor, uses_cpu_kernels(encoder.device)
    side = descriptor.reading.tile or 0
    size = BlockSize(min(max((_CPU_PIXELS if on_cpu else _GPU_PIXELS) // side**2, 1), _MOST_TILES))

    def tasks() -> Iterator[tuple[list[Any], list[np.ndarray]]]:
        for pixels in ahead((read_input(descriptor, image, mirror) for image in images), 1):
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

    return chain.from_iterable(map_for(encoder.device, run, tasks()))
