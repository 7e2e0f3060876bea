"""The memory and disk that a job needs."""

from typing import NamedTuple

import torch

from fvsvm.store import _reader
from fvsvm.store._compression import TRAINING_VECTORS, CompressionSettings, fits_uncompressed
from fvsvm.store._pq import CENTROIDS
from fvsvm.svm._settings import DEVICE_BLOCK, DEVICE_SCORES
from fvsvm.training._settings import SEARCH_BYTES, SgdSettings

_WORKING_BYTES = 500e6  # compiled kernels, Lightning, images and blocks
_BYTES_PER_SAMPLE = 300  # its labels, its place in a pass and its results
_LABEL_COPIES = 3  # of the byte for each sample and class
_SCORE_COPIES = 12  # of a block's scores, while its steps are resolved


class Job(NamedTuple):
    samples: dict[str, int]  # by split
    classes: int
    dimensions: list[int]  # of each channel
    compression: CompressionSettings  # resolved
    encodes: bool  # false for ready-made vectors
    mirror: bool = False
    vocabulary_bytes: int = 0
    multilabel: bool = False


class Needs(NamedTuple):
    """Bytes. Memory is that of one rank, beyond what it holds already."""

    memory: float
    device: float  # on a CPU, this is more memory
    cache: float
    output: float
    saved: float = 0
    blocks: float = 0  # on a GPU, whose blocks are long
    resuming: float = 0  # in the cache, while SGD runs


def training_needs(job: Job, sgd: SgdSettings, *, searches: bool, ranks: int = 1) -> Needs:
    train, val, test = (job.samples[split] for split in ("train", "val", "test"))
    widest, total, kind = max(job.dimensions), sum(job.dimensions), job.compression.name
    per_value = {"none": 4, "sq8": 1, "pq": 4 / job.compression.ratio}[kind]
    trained = (train + val * sgd.refit) * (1 + job.mirror)
    codebooks = 4 * CENTROIDS * total * (kind == "pq")

    cache: float = codebooks
    for dimension in job.dimensions if job.encodes else ():
        val_is_exact = fits_uncompressed(val, dimension) and kind != "none"
        coded = trained + val * (not val_is_exact and not sgd.refit)
        exact = val * val_is_exact + test * fits_uncompressed(test, dimension)
        sample = min(train, TRAINING_VECTORS) * (kind != "none")  # gone before the codes come
        cache += dimension * max(per_value * coded + 4 * exact, 4 * sample)
    if not job.encodes and kind != "none":
        cache += per_value * total * (train + val + test)

    itemsize = getattr(torch, sgd.dtype).itemsize
    row = job.classes * itemsize
    # Those in training and their mean; the best so far; and the finished model's.
    copies = 1 + sgd.averages(trained, widest) + 2 * bool(val or sgd.early_stopping)
    weights = max(copies * row * widest, min(SEARCH_BYTES, 40 * row * widest) * searches)
    resuming = 2 * weights  # the last stays until the next is whole
    weights = weights / ranks + row * (total - widest * (ranks == 1))
    is_large = per_value * widest * trained > _reader.LARGE_BYTES
    windows = 2 * _reader.WINDOW_BYTES * is_large / ranks
    device = max(weights + 2 * codebooks + windows, job.vocabulary_bytes)
    per_sample = _BYTES_PER_SAMPLE + _LABEL_COPIES * job.classes * job.multilabel
    memory = _WORKING_BYTES + per_sample * (train + val + test)
    blocks = itemsize * (_SCORE_COPIES * DEVICE_SCORES + 2 * DEVICE_BLOCK * widest / ranks)
    output = row * total + 100 * (train + val + test)
    return Needs(memory, device, cache, output, row * total, blocks, resuming)


def extraction_needs(count: int, dimension: int, vocabulary_bytes: int) -> Needs:
    return Needs(_WORKING_BYTES, vocabulary_bytes, 4 * count * dimension, 4 * count * dimension)
