"""Stream images or bags through an encoder, in order, on every thread."""

from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from fvsvm._compute import computing, parallel_map, uses_cpu_kernels
from fvsvm.data._images import ImageLike, UnreadableImageError
from fvsvm.data._pixels import BLANK
from fvsvm.features._descriptor import Batch, Staged
from fvsvm.features._encoder import Encoder, joined
from fvsvm.features._fisher import FisherCoder
from fvsvm.model._batching import (
    batched,
    batches,
    describe_task,
    map_on_device,
    map_readable,
    read_input,
)
from fvsvm.model._tiles import encode_tiled

_LONGEST_TASK = 64  # images for one thread, which reads a codebook once for all of them
_CPU_BYTES = 1 << 26  # of a batch on a CPU, by the generous count of ``batch_bytes``

T = TypeVar("T")
Row = np.ndarray | UnreadableImageError  # a sample's result, or why it has none
Finish = Callable[[Tensor], Tensor]


def encode_images(
    encoder: Encoder,
    images: Iterable[ImageLike],
    finish: Finish | None = None,
    *,
    mirror: bool = False,
    for_shards: bool = False,
) -> Iterator[Row]:
    """Yield each image's vector, or the reason why it has none.

    ``finish`` maps vectors (N, D) to the rows that are yielded, such as their codes.
    ``for_shards`` keeps a network's batches the same whatever the threads, and however few images
    are left.
    """
    if encoder.poolings:
        return _encode_by_tiles(encoder, images, finish, mirror)
    if uses_cpu_kernels(encoder.device):
        return _encode_on_cpu(encoder, images, finish, mirror, for_shards)

    def encode(staged: list[Staged]) -> np.ndarray:
        vectors = encoder.code(encoder.descriptor.describe_batch(staged))
        return (finish(vectors) if finish else vectors).numpy(force=True)

    return map_on_device(encode, encoder.descriptor, images, encoder.batch_bytes, mirror)


def _encode_by_tiles(
    encoder: Encoder, images: Iterable[ImageLike], finish: Finish | None, mirror: bool
) -> Iterator[Row]:
    for found in encode_tiled(encoder, images, mirror=mirror):
        if isinstance(found, UnreadableImageError):
            yield found
        elif finish is None:
            yield found.vector
        else:
            vectors = torch.from_numpy(found.vector[None]).to(encoder.device)
            yield finish(vectors)[0].numpy(force=True)


def _encode_on_cpu(
    encoder: Encoder,
    images: Iterable[ImageLike],
    finish: Finish | None,
    mirror: bool,
    for_shards: bool,
) -> Iterator[Row]:
    """Each thread reads and encodes some images."""
    threads = torch.get_num_threads()
    if (length := encoder.descriptor.cpu_task) > 1:
        if isinstance(images, Sized) and not for_shards:
            length = min(length, len(images) // threads or 1)
        encode, tasks = _describe_together, batched(images, length)
    else:
        encode, tasks = _encode_small_together, _tasks(images, threads)

    def run(task: list[ImageLike]) -> list[Row]:
        rows = encode(encoder, task, mirror)
        if finish is None:
            return rows
        return map_readable(lambda each: finish(torch.from_numpy(np.stack(each))).numpy(), rows)

    return chain.from_iterable(parallel_map(run, tasks))


def _describe_together(encoder: Encoder, images: list[ImageLike], mirror: bool) -> list[Row]:
    def code(described: list[tuple[Tensor, Tensor]]) -> list[np.ndarray]:
        return [encoder.code(Batch.of([x], [positions]))[0].numpy() for x, positions in described]

    return map_readable(code, describe_task(encoder.descriptor, images, mirror))


def _encode_small_together(encoder: Encoder, images: list[ImageLike], mirror: bool) -> list[Row]:
    """Large images go one by one."""
    # A vector must not depend on its batch, and the other coders' products round by their shape.
    budget = _CPU_BYTES if isinstance(encoder.coder, FisherCoder) else 0

    def encode(samples: list[Staged]) -> np.ndarray:
        return encoder([pixels for (pixels,) in samples]).numpy()

    read = (read_input(encoder.descriptor, image, mirror) for image in images)
    unshrunk = (each if isinstance(each, UnreadableImageError) else [each] for each in read)
    cut = batches(unshrunk, encoder.batch_bytes, budget)
    return [row for batch in cut for row in map_readable(encode, batch)]


def _tasks(images: Iterable[ImageLike], threads: int) -> Iterator[list[ImageLike]]:
    """They start short, so that even a few images keep every thread busy."""
    iterator, given = iter(images), 0
    while task := list(islice(iterator, min(1 + given // (4 * threads), _LONGEST_TASK))):
        given += len(task)
        yield task


def encode_side_by_side(encoders: Sequence[Encoder], images: Sequence[ImageLike]) -> Iterator[Row]:
    """Yield each image's vectors, channel after channel, or the reason why it has none."""
    for parts in zip(
        *(encode_images(encoder, images) for encoder in joined(encoders)), strict=True
    ):
        errors = [part for part in parts if isinstance(part, UnreadableImageError)]
        yield errors[0] if errors else np.concatenate(parts)


@computing()
def encode_to_matrix(encoders: Sequence[Encoder], images: Sequence[ImageLike]) -> np.ndarray:
    vectors = np.empty((len(images), sum(each.dimension for each in encoders)), np.float32)
    for row, vector in enumerate(or_raise(encode_side_by_side(encoders, images), np.zeros(1))):
        vectors[row] = vector
    return vectors


def or_raise(rows: Iterable[T | UnreadableImageError], blank: T | None = None) -> Iterator[T]:
    """Raise the error of an unreadable sample. A blank image gets ``blank``, if that is given."""
    for row in rows:
        if not isinstance(row, UnreadableImageError):
            yield row
        elif row.reason == BLANK and blank is not None:
            yield blank
        else:
            raise row
