"""Run images or bags through an ``Encoder``, in order, on every thread or on a GPU.

The encoder has the mathematics: descriptors, PCA and the coder. An unreadable sample yields its
error in place of a result, and the caller decides whether to skip it or raise it.
"""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.images.loading import ImageLike, UnreadableImageError
from fvsvm.data.images.pixels import BLANK
from fvsvm.features.coders.fisher import FisherCoder
from fvsvm.features.descriptors.base import Batch, Staged
from fvsvm.features.encoder import Encoder, joined
from fvsvm.model.batching import (
    Finish,
    Row,
    batched,
    batches_within,
    describe_task,
    map_in_gpu_batches,
    map_readable,
    read_input,
)
from fvsvm.model.tiles import encode_by_tiles
from fvsvm.runtime.compute import computing, uses_cpu_kernels
from fvsvm.runtime.threads import parallel_map

_CPU_BYTES = 1 << 26  # the most for a batch on a CPU, by the generous count of ``batch_bytes``
_LONGEST_TASK = 64  # images for one thread, which reads a codebook once for all of them

T = TypeVar("T")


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
        return encode_by_tiles(encoder, images, finish, mirror)
    if uses_cpu_kernels(encoder.device):
        return _encode_on_cpu(encoder, images, finish, mirror, for_shards)

    def encode(staged: list[Staged]) -> np.ndarray:
        vectors = encoder.code(encoder.descriptor.describe_batch(staged))
        return (finish(vectors) if finish else vectors).numpy(force=True)

    return map_in_gpu_batches(encode, encoder.descriptor, images, encoder.batch_bytes, mirror)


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
    cut = batches_within(unshrunk, encoder.batch_bytes, budget)
    return [row for batch in cut for row in map_readable(encode, batch)]


def _encode_by_network(encoder: Encoder, images: list[ImageLike], mirror: bool) -> list[Row]:
    """Describe one thread's images in one batch, as a network prefers, and code each alone."""

    def code(described: list[tuple[Tensor, Tensor]]) -> list[np.ndarray]:
        return [encoder.code(Batch.of([x], [positions]))[0].numpy() for x, positions in described]

    return map_readable(code, describe_task(encoder.descriptor, images, mirror))


def _growing_tasks(images: Iterable[ImageLike], threads: int) -> Iterator[list[ImageLike]]:
    """Yield ever longer lists of images, so that even a few images keep every thread busy."""
    iterator, given = iter(images), 0
    while task := list(islice(iterator, min(1 + given // (4 * threads), _LONGEST_TASK))):
        given += len(task)
        yield task
