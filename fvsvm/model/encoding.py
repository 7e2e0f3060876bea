"""Run images or bags through an ``Encoder``, in order, on every thread or on a GPU.

The encoder has the mathematics: descriptors, PCA and the coder. An unreadable sample yields its
error in place of a result, and the caller decides whether to skip it or raise it.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.images.loading import ImageLike, UnreadableImageError
from fvsvm.data.images.pixels import BLANK
from fvsvm.features.descriptors.base import Batch, Staged
from fvsvm.features.descriptors.group import Described, DescriptorGroup, group_descriptors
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
from fvsvm.nn.pooling import FisherVector
from fvsvm.runtime.compute import computing, uses_cpu_kernels
from fvsvm.runtime.logging import log
from fvsvm.runtime.threads import parallel_map

_CPU_BYTES = 1 << 26  # the most for a batch on a CPU, by the generous count of ``batch_bytes``
_LONGEST_TASK = 64  # images for one thread, which reads a codebook once for all of them

T = TypeVar("T")


def encode_images(
    encoders: Sequence[Encoder],
    images: Sequence[ImageLike],
    finishes: Sequence[Finish] = (),
    *,
    mirror: bool = False,
    for_shards: bool = False,
) -> Iterator[Row]:
    """Yield each image's vectors under all the encoders, side by side, or why it has none.

    ``finishes`` map each encoder's vectors (B, D) to what is yielded, such as their codes.
    ``mirror`` flips the images. ``for_shards`` keeps a network's batches the same whatever the
    threads, and however few images are left.
    """
    merged, steps, streams = joined(encoders), zip(encoders, finishes, strict=False), []
    for group in group_descriptors([each.descriptor for each in merged]):
        own, merged = merged[: len(group.members)], merged[len(group.members) :]
        finish = _side_by_side([*islice(steps, len(own[0].poolings) or len(own))])
        if own[0].poolings:
            streams.append(encode_by_tiles(own[0], images, finish, mirror))
        elif uses_cpu_kernels(own[0].device):
            streams.append(_encode_on_cpu(group, own, images, finish, mirror, for_shards))
        else:
            streams.append(_encode_on_gpu(group, own, images, finish, mirror))
    for parts in zip(*streams, strict=True):
        errors = [part for part in parts if isinstance(part, UnreadableImageError)]
        yield errors[0] if errors else np.concatenate(parts) if len(parts) > 1 else parts[0]


@computing()
def encode_to_matrix(encoders: Sequence[Encoder], images: Sequence[ImageLike]) -> np.ndarray:
    """Return the vectors (N, D). A blank image gets zeros, and an unreadable one raises."""
    vectors = np.empty((len(images), sum(each.dimension for each in encoders)), np.float32)
    rows = raise_unreadable(encode_images(encoders, images), blank=np.zeros(1))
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
            log.warning(f"{row.path} is blank, so what is computed for it means nothing")
            yield blank
        else:
            raise row


def _side_by_side(steps: Sequence[tuple[Encoder, Finish]]) -> Finish | None:
    """Return the function that gives each encoder's columns to its own finish, if there are any."""

    def finish(vectors: Tensor) -> Tensor:
        parts = vectors.split([encoder.dimension for encoder, _ in steps], dim=1)
        return torch.cat([f(x.contiguous()) for (_, f), x in zip(steps, parts, strict=True)], dim=1)

    return finish if steps else None


def _code(encoders: Sequence[Encoder], batches: Sequence[Batch]) -> Tensor:
    """Return the vectors (N, ΣD) of each encoder's batch of descriptors."""
    parts = [each.code(batch) for each, batch in zip(encoders, batches, strict=True)]
    return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]


def _encode_on_gpu(
    group: DescriptorGroup,
    encoders: Sequence[Encoder],
    images: Iterable[ImageLike],
    finish: Finish | None,
    mirror: bool,
) -> Iterator[Row]:
    """Encode batches that are as large as the device's memory allows."""

    def encode(staged: list[Staged]) -> np.ndarray:
        vectors = _code(encoders, group.describe_batch(staged))
        return (finish(vectors) if finish else vectors).numpy(force=True)

    def bytes_of(shape: Sequence[int]) -> int:
        return sum(each.batch_bytes(shape) for each in encoders)

    return map_in_gpu_batches(encode, group, images, bytes_of, mirror)


def _encode_on_cpu(
    group: DescriptorGroup,
    encoders: Sequence[Encoder],
    images: Sequence[ImageLike],
    finish: Finish | None,
    mirror: bool,
    for_shards: bool,
) -> Iterator[Row]:
    """Split the images into tasks, each of which one thread reads and encodes."""
    threads = torch.get_num_threads()
    if (length := group.first.cpu_batch_size) > 1:
        if not for_shards:
            length = min(length, len(images) // threads or 1)
        encode, tasks = _encode_by_network, batched(images, length)
    else:
        encode, tasks = _encode_in_small_batches, _growing_tasks(images, threads)

    def run(task: list[ImageLike]) -> list[Row]:
        rows = encode(group, encoders, task, mirror)
        if finish is None:
            return rows
        return map_readable(lambda each: finish(torch.from_numpy(np.stack(each))).numpy(), rows)

    return chain.from_iterable(parallel_map(run, tasks))


def _encode_in_small_batches(
    group: DescriptorGroup, encoders: Sequence[Encoder], images: list[ImageLike], mirror: bool
) -> list[Row]:
    """Encode one thread's images: small ones together, and large ones one by one."""
    # A vector must not depend on its batch, and the other coders' products round by their shape.
    budget = _CPU_BYTES if all(isinstance(each.coder, FisherVector) for each in encoders) else 0

    def encode(samples: list[Staged]) -> np.ndarray:
        return _code(encoders, group.describe_samples([pixels for (pixels,) in samples])).numpy()

    read = (read_input(group.first, image, mirror) for image in images)
    unshrunk = (each if isinstance(each, UnreadableImageError) else [each] for each in read)
    cut = batches_within(unshrunk, lambda s: max(e.batch_bytes(s) for e in encoders), budget)
    return [row for batch in cut for row in map_readable(encode, batch)]


def _encode_by_network(
    group: DescriptorGroup, encoders: Sequence[Encoder], images: list[ImageLike], mirror: bool
) -> list[Row]:
    """Describe one thread's images in one batch, as a network prefers, and code each alone."""

    def code(described: Described) -> np.ndarray:
        return _code(encoders, [Batch.of([x], [places]) for x, places in described])[0].numpy()

    return map_readable(partial(map, code), describe_task(group, images, mirror))


def _growing_tasks(images: Iterable[ImageLike], threads: int) -> Iterator[list[ImageLike]]:
    """Yield ever longer lists of images, so that even a few images keep every thread busy."""
    iterator, given = iter(images), 0
    while task := list(islice(iterator, min(1 + given // (4 * threads), _LONGEST_TASK))):
        given += len(task)
        yield task
