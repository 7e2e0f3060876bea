"""Run images or bags through an ``Encoder``, in order, on every thread or on a GPU.

The encoder has the mathematics: descriptors, PCA and the coder. This module reads the samples and
batches them. An unreadable sample yields its error in place of a result, and the caller decides
whether to skip it or raise it.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from functools import cache, partial
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.images.loading import ImageLike, UnreadableImageError
from fvsvm.data.images.pixels import BLANK
from fvsvm.data.inputs import BagInput, ImageInput
from fvsvm.features.coders.fisher import FisherCoder
from fvsvm.features.descriptors.base import Batch, Descriptor, GivenDescriptors, Staged
from fvsvm.features.encoder import Encoder, joined
from fvsvm.features.tiling import Pool, tile_boxes
from fvsvm.runtime.compute import computing, map_on_device, uses_cpu_kernels
from fvsvm.runtime.devices import BlockSize, free_memory
from fvsvm.runtime.limits import MAX_PIXELS
from fvsvm.runtime.threads import parallel_map, prefetch

_LARGEST_BATCH = 128  # samples
_MEMORY_SHARE = 0.3  # of a GPU's free memory, that a batch may take
_STAGED_BYTES = 128 << 20  # the most for a batch in the host's memory, where two of them wait
_CPU_BYTES = 1 << 26  # the most for a batch on a CPU, by the generous count of ``batch_bytes``
_LONGEST_TASK = 64  # images for one thread, which reads a codebook once for all of them
_CPU_PIXELS, _GPU_PIXELS = 1 << 17, 1 << 21  # the most that the tiles of one task may have
_MOST_TILES = 32  # in one task
_DRAWN_TILES = 16  # from each image, for a vocabulary

T = TypeVar("T")
R = TypeVar("R")
BytesOf = Callable[[Sequence[int]], int]  # the memory that a batch takes for a sample of a shape
Row = np.ndarray | UnreadableImageError  # a sample's result, or why it has none
Finish = Callable[[Tensor], Tensor]  # from vectors (B, D) to what is kept of them


def encode_images(
    encoder: Encoder,
    images: Iterable[ImageLike],
    finish: Finish | None = None,
    *,
    mirror: bool = False,
    for_shards: bool = False,
) -> Iterator[Row]:
    """Yield each image's vector (D,), or the reason why it has none.

    ``finish`` maps vectors (B, D) to the rows that are yielded, such as their codes. ``mirror``
    flips the images. ``for_shards`` keeps a network's batches the same whatever the threads, and
    however few images are left.
    """
    if encoder.poolings:
        return _encode_by_tiles(encoder, images, finish, mirror)
    if uses_cpu_kernels(encoder.device):
        return _encode_on_cpu(encoder, images, finish, mirror, for_shards)

    def encode(staged: list[Staged]) -> np.ndarray:
        vectors = encoder.code(encoder.descriptor.describe_batch(staged))
        return (finish(vectors) if finish else vectors).numpy(force=True)

    return _map_on_device(encode, encoder.descriptor, images, encoder.batch_bytes, mirror)


def encode_channels(encoders: Sequence[Encoder], images: Sequence[ImageLike]) -> Iterator[Row]:
    """Yield each image's vectors under all the encoders as one row, or why it has none."""
    streams = [encode_images(encoder, images) for encoder in joined(encoders)]
    for parts in zip(*streams, strict=True):
        errors = [part for part in parts if isinstance(part, UnreadableImageError)]
        yield errors[0] if errors else np.concatenate(parts)


@computing()
def encode_to_matrix(encoders: Sequence[Encoder], images: Sequence[ImageLike]) -> np.ndarray:
    """Return the vectors (N, D). A blank image gets zeros, and an unreadable one raises."""
    vectors = np.empty((len(images), sum(each.dimension for each in encoders)), np.float32)
    rows = raise_unreadable(encode_channels(encoders, images), blank=np.zeros(1))
    for row, vector in enumerate(rows):
        vectors[row] = vector
    return vectors


# Reading samples, and passing on the errors of those that cannot be read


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


def _read_and_stage(
    descriptor: Descriptor, sample: Any, mirror: bool = False
) -> Staged | UnreadableImageError:
    """Read a sample, and do the host's part of the work on it, such as shrinking it."""
    pixels = read_input(descriptor, sample, mirror)
    return pixels if isinstance(pixels, UnreadableImageError) else descriptor.stage(pixels)


def map_readable(
    work: Callable[[list[T]], Iterable[R]], items: Sequence[T | UnreadableImageError]
) -> list[R | UnreadableImageError]:
    """Call ``work`` once on all the readable items, and leave each error in its place."""
    readable = [item for item in items if not isinstance(item, UnreadableImageError)]
    results = iter(work(readable) if readable else ())
    return [item if isinstance(item, UnreadableImageError) else next(results) for item in items]


def raise_unreadable(
    rows: Iterable[T | UnreadableImageError], blank: T | None = None
) -> Iterator[T]:
    """Raise the error of an unreadable sample. A blank image gets ``blank``, if that is given."""
    for row in rows:
        if not isinstance(row, UnreadableImageError):
            yield row
        elif row.reason == BLANK and blank is not None:
            yield blank
        else:
            raise row


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """Yield lists of ``size`` items. The last may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


# On a CPU, each thread takes its own images all the way


def _encode_on_cpu(
    encoder: Encoder,
    images: Iterable[ImageLike],
    finish: Finish | None,
    mirror: bool,
    for_shards: bool,
) -> Iterator[Row]:
    """Split the images into tasks, each of which one thread reads and encodes."""
    threads = torch.get_num_threads()
    if (length := encoder.descriptor.cpu_batch_size) > 1:
        if isinstance(images, Sized) and not for_shards:
            length = min(length, len(images) // threads or 1)
        encode, tasks = _encode_by_network, batched(images, length)
    else:
        encode, tasks = _encode_in_small_batches, _growing_tasks(images, threads)

    def run(task: list[ImageLike]) -> list[Row]:
        rows = encode(encoder, task, mirror)
        if finish is None:
            return rows
        return map_readable(lambda each: finish(torch.from_numpy(np.stack(each))).numpy(), rows)

    return chain.from_iterable(parallel_map(run, tasks))


def _encode_in_small_batches(encoder: Encoder, images: list[ImageLike], mirror: bool) -> list[Row]:
    """Encode one thread's images: small ones together, and large ones one by one."""
    # A vector must not depend on its batch, and the other coders' products round by their shape.
    budget = _CPU_BYTES if isinstance(encoder.coder, FisherCoder) else 0

    def encode(samples: list[Staged]) -> np.ndarray:
        return encoder([pixels for (pixels,) in samples]).numpy()

    read = (read_input(encoder.descriptor, image, mirror) for image in images)
    unshrunk = (each if isinstance(each, UnreadableImageError) else [each] for each in read)
    cut = _batches_within(unshrunk, encoder.batch_bytes, budget)
    return [row for batch in cut for row in map_readable(encode, batch)]


def _encode_by_network(encoder: Encoder, images: list[ImageLike], mirror: bool) -> list[Row]:
    """Describe one thread's images in one batch, as a network prefers, and code each alone."""

    def code(described: list[tuple[Tensor, Tensor]]) -> list[np.ndarray]:
        return [encoder.code(Batch.of([x], [positions]))[0].numpy() for x, positions in described]

    return map_readable(code, _describe_task(encoder.descriptor, images, mirror))


def _growing_tasks(images: Iterable[ImageLike], threads: int) -> Iterator[list[ImageLike]]:
    """Yield ever longer lists of images, so that even a few images keep every thread busy."""
    iterator, given = iter(images), 0
    while task := list(islice(iterator, min(1 + given // (4 * threads), _LONGEST_TASK))):
        given += len(task)
        yield task


# On a GPU, the threads only read, and the device takes padded batches


def _map_on_device(
    work: Callable[[list[Staged]], Iterable[R]],
    descriptor: Descriptor,
    images: Iterable[ImageLike],
    bytes_of: BytesOf,
    mirror: bool = False,
) -> Iterator[R | UnreadableImageError]:
    """Read and shrink the samples on the threads, and call ``work`` on batches of them."""
    size = BlockSize(_LARGEST_BATCH)

    def in_blocks(staged: list[Staged]) -> Iterator[R]:
        return chain.from_iterable(size.map(lambda cut: work(staged[cut]), len(staged)))

    budget = free_memory(descriptor.device) * _MEMORY_SHARE
    staged = parallel_map(lambda image: _read_and_stage(descriptor, image, mirror), images)
    for batch in prefetch(_batches_within(staged, bytes_of, budget), 1):
        yield from map_readable(in_blocks, batch)


def _batches_within(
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


# Large images are encoded at full resolution, a few tiles at a time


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


def _encode_by_tiles(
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
        for pixels in prefetch((read_input(descriptor, image, mirror) for image in images), 1):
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


# Descriptors alone, from which a vocabulary is learned


def describe_images(
    descriptor: Descriptor, images: Iterable[ImageLike]
) -> Iterator[tuple[Tensor, Tensor] | UnreadableImageError]:
    """Yield each sample's descriptors (T, D) and their positions (T, 2), or why it has none."""
    if descriptor.reading.tile:
        return map_on_device(descriptor.device, partial(_describe_some_tiles, descriptor), images)
    if uses_cpu_kernels(descriptor.device):
        tasks = batched(images, descriptor.cpu_batch_size)
        return chain.from_iterable(parallel_map(lambda t: _describe_task(descriptor, t), tasks))

    def describe(staged: list[Staged]) -> list[tuple[Tensor, Tensor]]:
        return descriptor.describe_batch(staged).samples()

    return _map_on_device(describe, descriptor, images, descriptor.batch_bytes)


def _describe_task(
    descriptor: Descriptor, images: list[ImageLike], mirror: bool = False
) -> list[tuple[Tensor, Tensor] | UnreadableImageError]:
    """Describe one thread's images on a CPU."""
    if descriptor.cpu_batch_size == 1:
        pixels = [read_input(descriptor, image, mirror) for image in images]
        return map_readable(lambda each: map(descriptor, each), pixels)
    staged = [_read_and_stage(descriptor, image, mirror) for image in images]
    return map_readable(lambda each: descriptor.describe_batch(each).samples(), staged)


def _describe_some_tiles(
    descriptor: Descriptor, image: ImageLike
) -> tuple[Tensor, Tensor] | UnreadableImageError:
    """Describe a few random tiles, which are enough for a vocabulary. The pixels seed the draw."""
    if isinstance(pixels := read_input(descriptor, image), UnreadableImageError):
        return pixels
    boxes = tile_boxes(pixels.shape, descriptor.reading.tile or 0)
    drawn = np.random.default_rng(zlib.crc32(pixels[::64, ::64].tobytes())).permutation(boxes)
    tiles = (pixels[top:bottom, left:right] for top, left, bottom, right in drawn[:_DRAWN_TILES])
    descriptors, positions = zip(*map(descriptor, tiles), strict=True)
    return torch.cat(descriptors), torch.cat(positions)
