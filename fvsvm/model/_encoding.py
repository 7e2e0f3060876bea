"""Stream images or bags through an encoder, in order, on every thread."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from fvsvm._compute import ahead, free_memory, is_compiled, parallel_map
from fvsvm.data._images import ImageLike, UnreadableImageError
from fvsvm.data._inputs import BagInput, ImageInput
from fvsvm.features._descriptor import Descriptor, GivenDescriptors
from fvsvm.features._encoder import Encoder

_CODED_TOGETHER = 16  # on a CPU, so that a codebook is read once for all of them
_LARGEST_BATCH = 128
_MEMORY_SHARE = 0.3

T = TypeVar("T")
Row = np.ndarray | UnreadableImageError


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
    finish: Callable[[Tensor], Tensor] | None = None,
    *,
    mirror: bool = False,
) -> Iterator[Row]:
    """Yield each image's vector, or the reason why it has none.

    ``finish`` maps vectors (N, D) to the rows that are yielded, such as their codes.
    """

    def read(image: ImageLike, then: Callable[[np.ndarray], np.ndarray]) -> Row:
        try:
            found = read_input(encoder.descriptor, image)
        except UnreadableImageError as error:
            return error
        return then(found[:, ::-1] if mirror else found)

    def rows(batch: list[Row], vectors_of: Callable[[list[np.ndarray]], Tensor]) -> list[Row]:
        if not (readable := [item for item in batch if isinstance(item, np.ndarray)]):
            return batch
        vectors = vectors_of(readable)
        made = iter((finish(vectors) if finish else vectors).numpy(force=True))
        return [next(made) if isinstance(item, np.ndarray) else item for item in batch]

    def on_cpu(batch: list[ImageLike]) -> list[Row]:
        vectors = [read(image, lambda pixels: encoder([pixels])[0].numpy()) for image in batch]
        return rows(vectors, lambda readable: torch.from_numpy(np.stack(readable)))

    if is_compiled(encoder.device):
        for batch in parallel_map(on_cpu, batched(images, _CODED_TOGETHER if finish else 1)):
            yield from batch
    else:
        staged = parallel_map(lambda image: read(image, encoder.descriptor.stage), images)
        for batch in ahead(_device_batches(encoder, staged)):
            yield from rows(batch, lambda x: encoder.code(encoder.descriptor.describe_batch(x)))


def encode_side_by_side(encoders: Sequence[Encoder], images: Sequence[ImageLike]) -> Iterator[Row]:
    """Yield each image's vectors, channel after channel, or the reason why it has none."""
    for parts in zip(*(encode_images(encoder, images) for encoder in encoders), strict=True):
        errors = [part for part in parts if isinstance(part, UnreadableImageError)]
        yield errors[0] if errors else np.concatenate(parts)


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


def _device_batches(encoder: Encoder, staged: Iterable[Row]) -> Iterator[list[Row]]:
    """Runs of samples that, when padded to the largest, take a share of the free memory."""
    budget, largest = free_memory(encoder.device) * _MEMORY_SHARE, (0, 0)
    batch: list[Row] = []
    for item in staged:
        own = item.shape[:2] if isinstance(item, np.ndarray) else (0, 0)
        largest = max(largest[0], own[0]), max(largest[1], own[1])
        is_full = (len(batch) + 1) * encoder.batch_bytes(largest) > budget
        if batch and (is_full or len(batch) == _LARGEST_BATCH):
            yield batch
            batch, largest = [], (own[0], own[1])
        batch.append(item)
    if batch:
        yield batch
