"""A run's first guesses at its time, from its shape and from a few of its samples.

Work is counted in the multiplications of a matrix product that take as long. The factors are
rough, since a stage's own pace takes over within seconds.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import torch

from fvsvm.evaluation.report.gallery import MOST_THUMBNAILS
from fvsvm.features.config import ChannelSettings
from fvsvm.features.vocabulary import MAX_SAMPLES
from fvsvm.pipeline.resources import Job
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.clock import Forecast, Stage, product_rate
from fvsvm.runtime.compute import uses_cpu_kernels
from fvsvm.store.compression import TRAINING_VECTORS
from fvsvm.training.plan import SCORE_COST

_PROBE_SAMPLES, _PROBE_SECONDS = 24, 0.5  # at most
_PROBE_BATCH = 64
# For each value of a vector:
_NORMALISING, _CODING, _TRAINING_CODES, _READING = 400, 500, 8000, 50
_THIN = 1.3  # scoring multiplies thin blocks, which takes longer
_CALIBRATING, _CALIBRATED = 4000, 1 << 23  # for each score, and their most
_REPORT_SECONDS, _ROW_SECONDS, _THUMBNAIL_SECONDS = 1.5, 2e-5, 1e-3  # of writing a run's files

T = TypeVar("T")


def foresee(forecast: Forecast, job: Job, device: torch.device) -> None:
    """All but the pace of encoding."""
    rate, channels = product_rate(device), len(job.workloads)
    train, val, test = (job.samples[split] for split in ("train", "val", "test"))
    scored, closing = val + test + train * job.writes, 0.0
    for workload in job.workloads * (1 + job.folds):  # a fold's fit is a little smaller
        gram, classes, dimension = workload.prefers_gram(), workload.classes, workload.dimension
        visits, each = workload.visits(gram=gram), workload.visit_cost(gram=gram) / rate
        forecast.fits.append(Stage(forecast, visits, each, gram * workload.gram_seconds(device)))
        closing += workload.validation_cost(gram=gram) * workload.candidates
        closing += _CALIBRATING * min(workload.folds * workload.held_out * classes, _CALIBRATED)
        closing += (
            scored / (1 + job.folds) * ((classes + _READING) * dimension + SCORE_COST * classes)
        )
        closing += gram * train * classes * dimension
    shown = min(train if job.folds else test or val, MOST_THUMBNAILS) * job.encodes
    writing = _REPORT_SECONDS + _ROW_SECONDS * (train + val + test) + _THUMBNAIL_SECONDS * shown
    forecast.scoring.setup = _THIN * closing / rate + job.writes * writing

    values, is_pq = sum(job.dimensions), job.compression.name == "pq"
    if job.encodes:
        trained = (train + val * job.refit) * job.mirror
        forecast.vectors.units = channels * (train + val + test + trained)
    elif job.compression.name != "none":
        forecast.vectors.units = train + val + test
    if is_pq:
        cost = _TRAINING_CODES * min(train, TRAINING_VECTORS) * values / channels
        forecast.quantizer.units = channels
        forecast.quantizer.guess = cost / product_rate(torch.device("cpu"))


def foresee_encoding(
    forecast: Forecast,
    count_descriptors: Callable[[Sequence[int]], list[int]],
    samples: int,
    settings: ChannelSettings,
    dimension: int,
    device: torch.device,
    described: float,
) -> None:
    """From the time that some of the ``samples`` take to give descriptors of this ``dimension``.

    Those come from the share ``described`` of a sample, and its vector from all of it.
    """
    counts: list[int] = []
    if uses_cpu_kernels(device):
        seconds = seconds_each(lambda n: counts.extend(count_descriptors([n])), samples)
        seconds /= torch.get_num_threads()
    else:  # which takes about as long for a batch as for one
        some = range(0, samples, max(samples // _PROBE_BATCH, 1))
        seconds = seconds_each(lambda _: counts.extend(count_descriptors(some)), 1) / len(some)
    rate, found = product_rate(device), sum(counts) / len(counts)
    kept = min(settings.pca_dim or dimension, dimension)
    statistics = 2 * kept * (1.7 * settings.gaussians + 70)  # of one descriptor
    drawn = min(settings.vocabulary_descriptors, found * samples)
    learning = drawn * (2 * dimension**2 + settings.em_iterations * statistics) / rate
    forecast.vocabulary.guess = min(samples, MAX_SAMPLES) * seconds + learning
    values = settings.dimension(dimension) * (
        _NORMALISING + _CODING * bool(forecast.quantizer.units)
    )
    seconds += (found * (dimension * kept + statistics) + values) / rate
    forecast.vectors.guess = seconds / described / forecast.sharing


def paced(rows: Iterable[T], forecast: Forecast) -> Iterator[T]:
    """Count this rank's rows as they are encoded. The other ranks keep about the same pace."""
    for number, row in enumerate(rows):
        if number:
            forecast.vectors.advance(distributed.world_size() * forecast.sharing)
            forecast.require_time()
        else:  # which has waited for kernels to load
            forecast.vectors.begin()
        yield row


def require_time_to_train(workspace: Workspace) -> None:
    """Without a cache a refusal would now lose the vectors, and the run goes on instead."""
    with distributed.failing_together():
        if workspace.cache:
            workspace.forecast.require_time_to_train()


def seconds_each(work: Callable[[int], object], samples: int) -> float:
    """Of a few samples from all over the set. The first does not count, since it loads kernels."""
    work(0)
    start, done = time.perf_counter(), 0
    for number in range(0, samples, max(samples // _PROBE_SAMPLES, 1)):
        work(number)
        done += 1
        if time.perf_counter() - start > _PROBE_SECONDS:
            break
    return (time.perf_counter() - start) / done
