"""Stream images or bags through an encoder, in order, on every thread."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fvsvm._compute import ahead, computing, parallel_map, uses_cpu_kernels
from fvsvm._devices import free_memory
from fvsvm.data._images import ImageLike, UnreadableImageError
from fvsvm.data._inputs import BagInput, ImageInput
from fvsvm.features._descriptor import Descriptor, GivenDescriptors
from fvsvm.features._encoder import Encoder
from fvsvm.features._fisher import FisherCoder

_LONGEST_TASK = 64  # images for one thread, which reads a codebook once for all of them
_CPU_BYTES = 1 << 26  # of a batch on a CPU, by the generous count of ``batch_bytes``
_LARGEST_BATCH = 128
_MEMORY_SHARE = 0.3

T = TypeVar("T")
Row = np.ndarray | UnreadableImageError  # a sample's result, or why it has none
Finish = Callable[[Tensor], Tensor]


def batched(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch


def input_of(descriptor: Descriptor) -> ImageInput | BagInput:
    if isinstance(descriptor, GivenDescriptors):
        return BagInput(descriptor.dimension)
    return ImageInput(descriptor.max_pixels)


def read_input(descriptor: Descriptor, sample: Any) -> np.ndarray:
    """Its pixels, or its bag."""
    return input_of(descriptor).read(sample)


def encode_images(
    encoder: Encoder,
    images: Iterable[ImageLike],
    finish: Finish | None = None,
    *,
    mirror: bool = False,
) -> Iterator[Row]:
    """Yield each image's vector, or the reason why it has none.

    ``finish`` maps vectors (N, D) to the rows that are yielded, such as their codes.
    """
    if uses_cpu_kernels(encoder.device):
        return _encode_on_cpu(encoder, images, finish, mirror)
    return _encode_on_device(encoder, images, finish, mirror)


def _encode_on_cpu(
    encoder: Encoder, images: Iterable[ImageLike], finish: Finish | None, mirror: bool
) -> Iterator[Row]:
    """Each thread reads and encodes some images: small ones together, large ones one by one."""
    # A vector must not depend on its batch, and the other coders' products round by their shape.
    budget = _CPU_BYTES if isinstance(encoder.coder, FisherCoder) else 0

    def encode(task: list[ImageLike]) -> list[Row]:
        rows: list[Row] = []
        for batch in _batches(encoder, (_read(encoder, each, mirror) for each in task), budget):
            pixels = readable(batch)
            rows += in_place_of_readable(batch, encoder(pixels)) if pixels else batch
        if finish and (vectors := readable(rows)):
            return in_place_of_readable(rows, finish(torch.from_numpy(np.stack(vectors))))
        return rows

    for rows in parallel_map(encode, _tasks(images, torch.get_num_threads())):
        yield from rows


def _tasks(images: Iterable[ImageLike], threads: int) -> Iterator[list[ImageLike]]:
    """They start short, so that even a few images keep every thread busy."""
    iterator, given = iter(images), 0
    while task := list(islice(iterator, min(1 + given // (4 * threads), _LONGEST_TASK))):
        given += len(task)
        yield task


def _encode_on_device(
    encoder: Encoder, images: Iterable[ImageLike], finish: Finish | None, mirror: bool
) -> Iterator[Row]:
    """The threads read and shrink the images, and the device encodes them in batches."""

    def stage(image: ImageLike) -> Row:
        pixels = _read(encoder, image, mirror)
        return encoder.descriptor.stage(pixels) if isinstance(pixels, np.ndarray) else pixels

    budget = free_memory(encoder.device) * _MEMORY_SHARE
    for rows in ahead(_batches(encoder, parallel_map(stage, images), budget)):
        if staged := readable(rows):
            vectors = encoder.code(encoder.descriptor.describe_batch(staged))
            rows = in_place_of_readable(rows, finish(vectors) if finish else vectors)
        yield from rows


def _read(encoder: Encoder, image: ImageLike, mirror: bool) -> Row:
    try:
        pixels = read_input(encoder.descriptor, image)
    except UnreadableImageError as error:
        return error
    return pixels[:, ::-1] if mirror else pixels


def readable(rows: list[Row]) -> list[np.ndarray]:
    return [row for row in rows if isinstance(row, np.ndarray)]


def in_place_of_readable(rows: list[Row], results: Tensor) -> list[Row]:
    made = iter(results.numpy(force=True))
    return [next(made) if isinstance(row, np.ndarray) else row for row in rows]


def encode_side_by_side(encoders: Sequence[Encoder], images: Sequence[ImageLike]) -> Iterator[Row]:
    """Yield each image's vectors, channel after channel, or the reason why it has none."""
    for parts in zip(*(encode_images(encoder, images) for encoder in encoders), strict=True):
        errors = [part for part in parts if isinstance(part, UnreadableImageError)]
        yield errors[0] if errors else np.concatenate(parts)


@computing()
def encode_to_matrix(encoders: Sequence[Encoder], images: Sequence[ImageLike]) -> np.ndarray:
    vectors = np.empty((len(images), sum(each.dimension for each in encoders)), np.float32)
    for row, vector in enumerate(or_raise(encode_side_by_side(encoders, images))):
        vectors[row] = vector
    return vectors


def or_raise(rows: Iterable[Row]) -> Iterator[np.ndarray]:
    for row in rows:
        if isinstance(row, UnreadableImageError):
            raise row
        yield row


def _batches(encoder: Encoder, staged: Iterable[Row], budget: float) -> Iterator[list[Row]]:
    """Runs of samples that, when padded to the largest, take no more than ``budget`` bytes."""
    largest, bytes_of = (0, 0), cache(encoder.batch_bytes)
    batch: list[Row] = []
    for item in staged:
        own = item.shape[:2] if isinstance(item, np.ndarray) else (0, 0)
        largest = max(largest[0], own[0]), max(largest[1], own[1])
        is_full = (len(batch) + 1) * bytes_of(largest) > budget
        if batch and (is_full or len(batch) == _LARGEST_BATCH):
            yield batch
            batch, largest = [], (own[0], own[1])
        batch.append(item)
    if batch:
        yield batch
