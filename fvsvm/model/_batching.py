"""Read and shrink samples on every thread, and hand them to a descriptor in batches."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fvsvm._compute import ahead, map_for, parallel_map, uses_cpu_kernels
from fvsvm._devices import free_memory
from fvsvm._limits import MAX_PIXELS
from fvsvm._out_of_memory import BlockSize
from fvsvm.data._images import ImageLike, UnreadableImageError
from fvsvm.data._inputs import BagInput, ImageInput
from fvsvm.data._manifest import Sample
from fvsvm.data._polling import usual_pixels
from fvsvm.features._descriptor import Descriptor, GivenDescriptors, Staged
from fvsvm.features._tiling import tile_boxes

_LARGEST_BATCH = 128
_DRAWN_TILES = 16
_MEMORY_SHARE = 0.3  # of what a GPU has free
_STAGED_BYTES = 128 << 20  # of a batch in the host's memory, where two of them wait

T = TypeVar("T")
R = TypeVar("R")
BytesOf = Callable[[Sequence[int]], int]  # the memory that a batch takes for a sample of a shape


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def input_of(descriptor: Descriptor) -> ImageInput | BagInput:
    if isinstance(descriptor, GivenDescriptors):
        return BagInput(descriptor.dimension)
    reading = descriptor.reading
    return ImageInput(MAX_PIXELS if reading.tile else descriptor.max_pixels, reading)


def read_input(
    descriptor: Descriptor, sample: Any, mirror: bool = False
) -> np.ndarray | UnreadableImageError:
    """Its pixels or its bag, or why it has none."""
    try:
        pixels = input_of(descriptor).read(sample)
    except UnreadableImageError as error:
        return error
    return pixels[:, ::-1] if mirror else pixels


def stage(
    descriptor: Descriptor, sample: Any, mirror: bool = False
) -> Staged | UnreadableImageError:
    pixels = read_input(descriptor, sample, mirror)
    return pixels if isinstance(pixels, UnreadableImageError) else descriptor.stage(pixels)


def map_readable(
    work: Callable[[list[T]], Iterable[R]], items: Sequence[T | UnreadableImageError]
) -> list[R | UnreadableImageError]:
    """``work`` gets the readable items at once, and its results take their places."""
    readable = [item for item in items if not isinstance(item, UnreadableImageError)]
    results = iter(work(readable) if readable else ())
    return [item if isinstance(item, UnreadableImageError) else next(results) for item in items]


def describe_images(
    descriptor: Descriptor, images: Iterable[ImageLike]
) -> Iterator[tuple[Tensor, Tensor] | UnreadableImageError]:
    """Yield each sample's descriptors and their positions, or the reason why it has none."""
    if descriptor.reading.tile:
        return map_for(descriptor.device, partial(_describe_some_tiles, descriptor), images)
    if uses_cpu_kernels(descriptor.device):
        tasks = batched(images, descriptor.cpu_task)
        return chain.from_iterable(parallel_map(lambda t: describe_task(descriptor, t), tasks))

    def describe(staged: list[Staged]) -> list[tuple[Tensor, Tensor]]:
        return descriptor.describe_batch(staged).samples()

    return map_on_device(describe, descriptor, images, descriptor.batch_bytes)


def described_share(descriptor: Descriptor, samples: Sequence[Sample]) -> float:
    """How much of a usual sample ``describe_images`` takes."""
    if not (tile := descriptor.reading.tile):
        return 1
    side = max(math.isqrt(usual_pixels(samples)), 1)
    return min(_DRAWN_TILES / len(tile_boxes((side, side), tile)), 1)


def _describe_some_tiles(
    descriptor: Descriptor, image: ImageLike
) -> tuple[Tensor, Tensor] | UnreadableImageError:
    """A vocabulary needs far fewer than all. The image's own values draw them."""
    if isinstance(pixels := read_input(descriptor, image), UnreadableImageError):
        return pixels
    boxes = tile_boxes(pixels.shape, descriptor.reading.tile or 0)
    drawn = np.random.default_rng(zlib.crc32(pixels[::64, ::64].tobytes())).permutation(boxes)
    tiles = (pixels[top:bottom, left:right] for top, left, bottom, right in drawn[:_DRAWN_TILES])
    descriptors, positions = zip(*map(descriptor, tiles), strict=True)
    return torch.cat(descriptors), torch.cat(positions)


def describe_task(
    descriptor: Descriptor, images: list[ImageLike], mirror: bool = False
) -> list[tuple[Tensor, Tensor] | UnreadableImageError]:
    """One thread's part of that, on a CPU."""
    if descriptor.cpu_task == 1:
        pixels = [read_input(descriptor, image, mirror) for image in images]
        return map_readable(lambda each: map(descriptor, each), pixels)
    staged = [stage(descriptor, image, mirror) for image in images]
    return map_readable(lambda each: descriptor.describe_batch(each).samples(), staged)


def map_on_device(
    work: Callable[[list[Staged]], Iterable[R]],
    descriptor: Descriptor,
    images: Iterable[ImageLike],
    bytes_of: BytesOf,
    mirror: bool = False,
) -> Iterator[R | UnreadableImageError]:
    """The threads read and shrink the samples, and the device does the ``work`` on batches."""
    size = BlockSize(_LARGEST_BATCH)

    def in_blocks(staged: list[Staged]) -> Iterator[R]:
        return chain.from_iterable(size.map(lambda cut: work(staged[cut]), len(staged)))

    budget = free_memory(descriptor.device) * _MEMORY_SHARE
    staged = parallel_map(lambda image: stage(descriptor, image, mirror), images)
    for batch in ahead(batches(staged, bytes_of, budget), 1):
        yield from map_readable(in_blocks, batch)


def batches(
    samples: Iterable[Staged | UnreadableImageError], bytes_of: BytesOf, budget: float
) -> Iterator[list[Staged | UnreadableImageError]]:
    """Runs of samples that, when padded to the largest, take no more than ``budget`` bytes."""
    largest, held, bytes_of = (0, 0), 0, cache(bytes_of)
    batch: list[Staged | UnreadableImageError] = []
    for sample in samples:
        arrays = [np.empty((0, 0))] if isinstance(sample, UnreadableImageError) else sample
        height, width = arrays[0].shape[:2]
        largest = max(largest[0], height), max(largest[1], width)
        is_full = (len(batch) + 1) * bytes_of(largest) > budget or held > _STAGED_BYTES
        if batch and (is_full or len(batch) == _LARGEST_BATCH):
            yield batch
            batch, largest, held = [], (height, width), 0
        batch.append(sample)
        held += sum(array.nbytes for array in arrays)
    if batch:
        yield batch
