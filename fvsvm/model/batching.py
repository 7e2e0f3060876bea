"""Read samples, and hand them to a descriptor in batches that suit a CPU or a GPU."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.images.loading import ImageLike, UnreadableImageError
from fvsvm.data.inputs import BagInput, ImageInput
from fvsvm.features.descriptors.base import Descriptor, GivenDescriptors, Staged
from fvsvm.features.descriptors.group import Described, DescriptorGroup
from fvsvm.features.tiling import tile_boxes
from fvsvm.runtime.compute import map_on_device, uses_cpu_kernels
from fvsvm.runtime.devices import BlockSize, free_memory
from fvsvm.runtime.limits import MAX_PIXELS
from fvsvm.runtime.threads import parallel_map, prefetch

_LARGEST_BATCH = 128  # samples
_MEMORY_SHARE = 0.3  # of a GPU's free memory, that a batch may take
_STAGED_BYTES = 128 << 20  # the most for a batch in the host's memory, where two of them wait
_DRAWN_TILES = 16  # from each image, for a vocabulary

T = TypeVar("T")
R = TypeVar("R")
BytesOf = Callable[[Sequence[int]], int]  # the memory that a batch takes for a sample of a shape
Row = np.ndarray | UnreadableImageError  # a sample's result, or why it has none
Finish = Callable[[Tensor], Tensor]  # from vectors (B, D) to what is kept of them


def input_kind(descriptor: Descriptor) -> ImageInput | BagInput:
    """Return the kind of sample that a descriptor takes, which knows how to read one."""
    if isinstance(descriptor, GivenDescriptors):
        return BagInput(descriptor.dimension)
    reading = descriptor.reading
    return ImageInput(MAX_PIXELS if reading.tile else descriptor.max_pixels, reading)


def read_input(
    descriptor: Descriptor, sample: Any, mirror: bool = False
) -> np.ndarray | UnreadableImageError:
    """Return a sample's pixels or its bag, or the error that says why it has none."""
    try:
        pixels = input_kind(descriptor).read(sample)
    except UnreadableImageError as error:
        return error
    return pixels[:, ::-1] if mirror else pixels


def read_and_stage(
    group: DescriptorGroup, sample: Any, mirror: bool = False
) -> Staged | UnreadableImageError:
    """Read a sample, and do the host's part of the work on it, such as shrinking it."""
    pixels = read_input(group.first, sample, mirror)
    return pixels if isinstance(pixels, UnreadableImageError) else group.stage(pixels)


def map_readable(
    work: Callable[[list[T]], Iterable[R]], items: Sequence[T | UnreadableImageError]
) -> list[R | UnreadableImageError]:
    """Call ``work`` once on all the readable items, and leave each error in its place."""
    readable = [item for item in items if not isinstance(item, UnreadableImageError)]
    results = iter(work(readable) if readable else ())
    return [item if isinstance(item, UnreadableImageError) else next(results) for item in items]


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of ``size`` items. The last may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def map_in_gpu_batches(
    work: Callable[[list[Staged]], Iterable[R]],
    group: DescriptorGroup,
    images: Iterable[ImageLike],
    bytes_of: BytesOf,
    mirror: bool = False,
) -> Iterator[R | UnreadableImageError]:
    """Read and shrink the samples on the threads, and call ``work`` on batches of them."""
    size = BlockSize(_LARGEST_BATCH)

    def in_blocks(staged: list[Staged]) -> Iterator[R]:
        return chain.from_iterable(size.map(lambda cut: work(staged[cut]), len(staged)))

    budget = free_memory(group.first.device) * _MEMORY_SHARE
    staged = parallel_map(lambda image: read_and_stage(group, image, mirror), images)
    for batch in prefetch(batches_within(staged, bytes_of, budget)):
        yield from map_readable(in_blocks, batch)


def batches_within(
    samples: Iterable[Staged | UnreadableImageError], bytes_of: BytesOf, budget: float
) -> Iterator[list[Staged | UnreadableImageError]]:
    """Yield runs of samples that take at most ``budget`` bytes when padded to the largest."""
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


def describe_images(
    group: DescriptorGroup, images: Iterable[ImageLike]
) -> Iterator[Described | UnreadableImageError]:
    """Yield each sample's descriptors and positions, or why it has none."""
    first = group.first
    if first.reading.tile:
        return map_on_device(first.device, partial(_describe_some_tiles, first), images)
    if uses_cpu_kernels(first.device):
        tasks = batched(images, first.cpu_batch_size)
        return chain.from_iterable(parallel_map(partial(describe_task, group), tasks))

    def bytes_of(shape: Sequence[int]) -> int:
        return sum(each.batch_bytes(shape) for each in group.members)

    return map_in_gpu_batches(partial(_describe_staged, group), group, images, bytes_of)


def describe_task(
    group: DescriptorGroup, images: list[ImageLike], mirror: bool = False
) -> list[Described | UnreadableImageError]:
    """Describe one thread's images on a CPU."""

    def describe(pixels: np.ndarray) -> Described:
        return [(x[0], positions[0]) for x, positions, _ in group.describe_samples([pixels])]

    if group.first.cpu_batch_size == 1:
        pixels = [read_input(group.first, image, mirror) for image in images]
        return map_readable(partial(map, describe), pixels)
    staged = [read_and_stage(group, image, mirror) for image in images]
    return map_readable(partial(_describe_staged, group), staged)


def _describe_staged(group: DescriptorGroup, staged: list[Staged]) -> list[Described]:
    by_member = [batch.samples() for batch in group.describe_batch(staged)]
    return [*map(list, zip(*by_member, strict=True))]


def _describe_some_tiles(
    descriptor: Descriptor, image: ImageLike
) -> Described | UnreadableImageError:
    """Describe a few random tiles, which are enough for a vocabulary. The pixels seed the draw."""
    if isinstance(pixels := read_input(descriptor, image), UnreadableImageError):
        return pixels
    boxes = tile_boxes(pixels.shape, descriptor.reading.tile or 0)
    drawn = np.random.default_rng(zlib.crc32(pixels[::64, ::64].tobytes())).permutation(boxes)
    tiles = (pixels[top:bottom, left:right] for top, left, bottom, right in drawn[:_DRAWN_TILES])
    descriptors, positions = zip(*map(descriptor, tiles), strict=True)
    return [(torch.cat(descriptors), torch.cat(positions))]
