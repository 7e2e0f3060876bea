"""The memory and disk that a job needs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from fvsvm.pipeline.config import Settings
from fvsvm.runtime.machine import MAPPED_BYTES
from fvsvm.store import reader
from fvsvm.store.codecs.pq import CENTROIDS
from fvsvm.store.compression import TRAINING_VECTORS, CompressionSettings, fits_uncompressed
from fvsvm.store.dataset import Splits
from fvsvm.svm.config import DEVICE_BLOCK, DEVICE_SCORES
from fvsvm.training.planner import Workload

_WORKING_BYTES = 300e6  # compiled kernels, Lightning and blocks
_THREAD_BYTES = 50e6  # of the images that a thread has in work
_BYTES_PER_SAMPLE = 300  # its labels, its place in a pass and its results
_LABEL_COPIES = 3  # of the byte for each sample and class
_SCORE_COPIES = 12  # of a block's scores, while its steps are resolved
_SHRINKING = 32  # a lone GPU that is full can do with blocks and windows so many times smaller


class Job(NamedTuple):
    samples: dict[str, int]  # by split
    workloads: list[Workload]  # of each channel
    compression: CompressionSettings  # resolved
    refit: bool
    mirror: bool
    encodes: bool = False  # false for ready-made vectors
    vocabulary_bytes: int = 0
    multilabel: bool = False
    writes: bool = False  # a run's files
    folds: int = 0  # that score the training samples, each with a fit of its own

    @classmethod
    def of(
        cls, settings: Settings, samples: dict[str, int], classes: int, dimensions: Sequence[int]
    ) -> "Job":
        loss, sgd, train = settings.loss, settings.sgd, samples["train"] * (1 + settings.mirrors)
        loads = [
            Workload.foreseen(loss, sgd, train, samples["val"], classes, d) for d in dimensions
        ]
        return cls(samples, loads, settings.compression, sgd.refit, settings.mirrors)

    @classmethod
    def of_splits(cls, settings: Settings, splits: Splits) -> "Job":
        """For vectors that stay as they are."""
        train, val, _, test = splits
        samples = {"train": len(train), "val": len(val or ()), "test": len(test or ())}
        job = cls.of(settings, samples, train.labels.classes, [train.vectors.dimension])
        return job._replace(compression=CompressionSettings("none"))

    def on(self, device: torch.device) -> "Job":
        return self._replace(workloads=[each._replace(device=device) for each in self.workloads])

    @property
    def dimensions(self) -> list[int]:
        return [workload.dimension for workload in self.workloads]


class Needs(NamedTuple):
    """Bytes. Memory is that of one rank, beyond what it holds already.

    A GPU's is the least that will do. With more, it trains several candidates, and keeps the codes.
    """

    memory: float
    device: float  # on a CPU, this is more memory
    cache: float
    output: float
    saved: float = 0
    resuming: float = 0  # in the cache, while SGD runs


def training_needs(job: Job, *, ranks: int = 1) -> Needs:
    train, val, test = (job.samples[split] for split in ("train", "val", "test"))
    widest, total, kind = max(job.dimensions), sum(job.dimensions), job.compression.name
    per_value = {"none": 4, "sq8": 1, "pq": 4 / job.compression.ratio}[kind]
    trained = (train + val * job.refit) * (1 + job.mirror)
    codebooks = 4 * CENTROIDS * total * (kind == "pq")

    cache: float = codebooks
    for dimension in job.dimensions if job.encodes else ():
        val_is_exact = fits_uncompressed(val, dimension) and kind != "none"
        coded = trained + val * (not val_is_exact and not job.refit)
        exact = val * val_is_exact + test * fits_uncompressed(test, dimension)
        sample = min(train, TRAINING_VECTORS) * (kind != "none")  # gone once it has its codes
        cache += dimension * max(per_value * coded + 4 * exact, (4 + per_value) * sample)
    if not job.encodes and kind != "none":
        cache += per_value * total * (train + val + test)

    classes, itemsize = job.workloads[0].classes, job.workloads[0].itemsize
    model, training, resuming = classes * itemsize * total, 0.0, 0.0
    on_gpu = job.workloads[0].device.type == "cuda"
    for workload in job.workloads:
        gram = workload.prefers_gram()
        weights, kernel = workload.weight_bytes(gram=gram), gram * workload.gram_bytes
        held = weights + workload.held_bytes()
        if on_gpu:
            held = workload.weight_bytes(gram=gram, one_at_a_time=True)
        training = max(training, kernel + held / (1 if gram else ranks))
        resuming += (ranks * kernel + weights) * (1 + job.folds)
    is_large = per_value * widest * trained > reader.LARGE_BYTES
    reading = 2 * reader.WINDOW_BYTES * is_large / ranks
    if on_gpu:
        rows = min(DEVICE_BLOCK, trained)
        scores = _SCORE_COPIES * min(rows * classes, DEVICE_SCORES)
        reading += itemsize * (scores + 2 * rows * widest / ranks)
        reading /= _SHRINKING if ranks == 1 else 1
    models = model * (3 if job.folds else 1)  # the final one, and a fold's on two scales
    device = max(training + models + 2 * codebooks + reading, job.vocabulary_bytes)
    per_sample = _BYTES_PER_SAMPLE + _LABEL_COPIES * classes * job.multilabel
    mapped = min(1.5 * MAPPED_BYTES, 4 * total * (train + val + test))
    encoding = _THREAD_BYTES * torch.get_num_threads() * job.encodes
    memory = _WORKING_BYTES + encoding + mapped + per_sample * (train + val + test)
    output = model * (1 + job.refit) + codebooks + 160 * (train + val + test)
    return Needs(memory, device, cache, output, model, resuming)


def extraction_needs(count: int, dimension: int, vocabulary_bytes: int) -> Needs:
    return Needs(_WORKING_BYTES, vocabulary_bytes, 4 * count * dimension, 4 * count * dimension)
