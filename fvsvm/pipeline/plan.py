"""The plan of a run: refuse whatever can be refused, and check that memory and disk suffice."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from socket import gethostname
from typing import NamedTuple

import torch

from fvsvm.data.config import SPLITS
from fvsvm.data.inputs import Input
from fvsvm.data.manifest import Manifest
from fvsvm.features.config import FeatureSettings
from fvsvm.features.encoder import Encoder
from fvsvm.model.image_warnings import warn_of_images
from fvsvm.nn.quantizer import CENTROIDS
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.datasets import dataset_of, require_hierarchy_fits, trainable_classes
from fvsvm.pipeline.encoders import EncoderPlan
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.devices import CPU, free_memory
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import nearest_folder
from fvsvm.runtime.logging import format_bytes, log
from fvsvm.runtime.machine import MAPPED_BYTES, used_memory
from fvsvm.store import reader
from fvsvm.store.compression import TRAINING_VECTORS, CompressionSettings, fits_uncompressed
from fvsvm.svm.config import BLOCK_SCORES, DEVICE_BLOCK
from fvsvm.training.folds import fold_count
from fvsvm.training.grid import largest_batch
from fvsvm.training.plan import GRAM_VECTORS, Shape, make_plan, require_suited
from fvsvm.training.spaces import held_bytes

_WORKING_BYTES = 300e6  # compiled kernels, Lightning and blocks
_THREAD_BYTES = 50e6  # of the images that a thread has in work
_BYTES_PER_SAMPLE = 300  # its labels, its place in a pass and its results
_LABEL_COPIES = 3  # of the byte for each sample and class
_WEIGHT_COPIES = 3  # of one candidate's W: itself, its mean, and the best so far
_GRAM_COPIES = 3  # of the Gram matrix: itself, its factor, and what that is made from
_SCORE_COPIES = 12  # of a block's scores, while its steps are resolved
_CODE_COPIES = 4  # of a block's codes on a GPU: its own, and the windows that are read ahead
_SHRINKING = 32  # a lone GPU that is full can do with blocks and windows so many times smaller


class RunPlan(NamedTuple):
    """The shape of a training run, as far as it is known before any sample is encoded."""

    features: EncoderPlan | None  # None for ready-made vectors
    compression: CompressionSettings  # with `auto` decided
    classes: int
    dimensions: list[int]  # of each channel


class Needs(NamedTuple):
    """Bytes at the peak. Memory is that of one rank, beyond what it holds already.

    A GPU's is the least that will do. With more, it reads larger blocks, and keeps the codes.
    """

    memory: float
    device: float  # on a CPU, this is more memory
    cache: float
    output: float
    model: float = 0  # which passes through the host's memory as it is saved
    checkpoints: float = 0  # in the cache, while SGD runs


def plan_training(manifest: Manifest, settings: Settings, workspace: Workspace) -> RunPlan:
    """Check the settings against the data and the machine, and do no long work."""
    sgd, device = settings.sgd, workspace.device
    counts = {split: len(manifest.rows(split)) for split in SPLITS}
    with distributed.failing_together():
        classes = trainable_classes(manifest, manifest.rows("train"))
        require_suited(settings.loss, sgd, multilabel=manifest.multilabel)
        require_hierarchy_fits(manifest)
        if settings.features:
            features = _plan_encoders(manifest, settings.features, device, settings.encoders)
            dimensions, coders = features.dimensions, features.coders
        else:
            features, coders = None, []
            dimensions = [dataset_of(manifest, "test").vectors.dimension]
        stored = (counts["train"] + counts["val"]) * (2 if settings.mirrors else 1)
        compression = settings.compression.resolve(stored, sum(dimensions), coders)
        for dimension in dimensions:
            compression.require_trainable(counts["train"], dimension)

    samples = ", ".join(f"{count:,} {split}" for split, count in counts.items())
    size = " + ".join(f"{dimension:,}" for dimension in dimensions)
    ranks = distributed.world_size()
    where = f"{ranks} {device.type} ranks" if ranks > 1 else device
    log.info(f"{len(classes):,} classes; {samples}; {size} dimensions; on {where}")
    plan = RunPlan(features, compression, len(classes), dimensions)
    _check(training_needs(manifest, settings, plan, device), workspace)
    return plan


def plan_extraction(
    manifest: Manifest, settings: FeatureSettings, workspace: Workspace
) -> EncoderPlan:
    """Like ``plan_training``, for a run that only makes the vectors."""
    with distributed.failing_together():
        plan = _plan_encoders(manifest, settings, workspace.device)
        if not len(manifest.rows("train")) and not settings.from_model:
            raise FvsvmError(
                "There are no training samples to learn a vocabulary from: add some, or set "
                "features.from_model."
            )
    if settings.mirror:
        log.info("features.mirror is for training: only the images as they are get vectors")
    vectors = 4 * len(manifest.samples) * sum(plan.dimensions)
    _check(Needs(_WORKING_BYTES, plan.vocabulary_bytes(), vectors, vectors), workspace)
    return plan


def training_needs(
    manifest: Manifest, settings: Settings, plan: RunPlan, device: torch.device
) -> Needs:
    """Estimate the bytes that a training run needs, from the shape of its data."""
    train, val, test = (len(manifest.rows(split)) for split in SPLITS)
    sgd, kind, ranks = settings.sgd, plan.compression.name, distributed.world_size()
    widest, total, samples = max(plan.dimensions), sum(plan.dimensions), train + val + test
    per_value = plan.compression.bytes_per_value()
    trained = (train + val * sgd.refit) * (1 + settings.mirrors)
    cache = codebooks = 4.0 * CENTROIDS * total * (kind == "pq")
    if plan.features:
        val_is_exact = fits_uncompressed(val, total) and kind != "none"
        coded = trained + val * (not val_is_exact and not sgd.refit)
        exact = val * val_is_exact + test * fits_uncompressed(test, total)
        sample = min(train, TRAINING_VECTORS) * (kind != "none")  # gone once it has its codes
        cache += total * max(per_value * coded + 4 * exact, (4 + per_value) * sample)
    elif kind != "none":
        cache += per_value * total * samples

    classes, itemsize, on_gpu = (
        plan.classes,
        getattr(torch, sgd.dtype).itemsize,
        device.type == "cuda",
    )
    fitted, folds = train * (1 + settings.mirrors) + val, 1 if val else fold_count(train)
    shape = Shape(fitted - val, classes, widest, manifest.multilabel)
    fit = make_plan(shape, settings.loss, sgd, allows_gram=fitted <= GRAM_VECTORS)
    gram, width = fit.uses_gram * fitted**2 * itemsize, fitted if fit.uses_gram else widest
    candidates = fit.etas if sgd.eta == "auto" else 1
    weights = (_WEIGHT_COPIES * candidates) * folds * classes * itemsize * width
    copy = fitted * width * itemsize  # of preconditioned vectors
    is_held = fit.sgd.precondition != "none" and copy <= held_bytes(copy) and not on_gpu
    held = folds * copy * is_held
    reading = 2 * reader.WINDOW_BYTES * (per_value * widest * trained > reader.LARGE_BYTES) / ranks
    if on_gpu:
        shrinking, rows = _SHRINKING if ranks == 1 else 1, fit.sgd.batch_size
        if rows == "auto":
            rows = largest_batch(fit)
        elif rows == 1:  # a block of exact steps can shrink, and a minibatch cannot
            rows = DEVICE_BLOCK / shrinking
        rows = min(rows, trained)
        scores = _SCORE_COPIES * min(rows * classes * candidates, BLOCK_SCORES)
        block = (itemsize + _CODE_COPIES * per_value) * rows * width / ranks
        reading = reading / shrinking + itemsize * scores + block
    model = classes * itemsize * total
    models = model * (3 if manifest.fold_count else 1)  # the final one, and a fold's on two scales
    training = gram * on_gpu + (weights + held) / ranks
    vocabulary = plan.features.vocabulary_bytes() if plan.features else 0

    per_sample = _BYTES_PER_SAMPLE + _LABEL_COPIES * classes * manifest.multilabel
    mapped = min(1.5 * MAPPED_BYTES, 4 * total * samples)
    encoding = _THREAD_BYTES * torch.get_num_threads() * bool(plan.features)
    return Needs(
        memory=_WORKING_BYTES + encoding + mapped + per_sample * samples + _GRAM_COPIES * gram,
        device=max(training + models + 2 * codebooks + reading, vocabulary),
        cache=cache,
        output=model * (1 + sgd.refit) + codebooks + 160 * samples,
        model=model,
        checkpoints=(ranks * gram + weights) * len(plan.dimensions) * (1 + manifest.fold_count),
    )


def _plan_encoders(
    manifest: Manifest,
    settings: FeatureSettings,
    device: torch.device,
    saved: Sequence[Encoder] = (),
) -> EncoderPlan:
    samples = manifest.take(manifest.rows("train"))
    plan = EncoderPlan(settings, Input.of(manifest), samples, device, saved)
    warn_of_images(plan.descriptors(), manifest.take(manifest.used_rows()))
    return plan


def _check(needs: Needs, workspace: Workspace) -> None:
    """Log the needs beside what is free. With ``check_resources``, refuse larger ones."""
    on_gpu = workspace.device.type == "cuda"
    memory, held = needs.memory + (needs.model if on_gpu else needs.device), used_memory()
    neighbours = distributed.all_gather(gethostname()).count(gethostname())
    cure = "use fewer dimensions (features.gaussians), or more machines"
    free = free_memory(CPU) + neighbours * held
    items = [("memory", neighbours * (memory + held), free, cure)]
    if on_gpu:
        cure = "use fewer dimensions (features.gaussians), or more GPUs"
        items.append(("GPU memory", needs.device, free_memory(workspace.device), cure))
    with distributed.failing_together():
        items += _disks(needs, workspace) if distributed.is_rank_zero() else []
        sizes = (
            f"{format_bytes(size)} of {what} ({format_bytes(free)} free)"
            for what, size, free, _ in items
        )
        log.info(f"Needs about {', '.join(sizes)}")
        for what, size, free, cure in items:
            if size > free and workspace.check_resources:
                raise FvsvmError(
                    f"This needs about {format_bytes(size)} of {what}, and {format_bytes(free)} is "
                    f"free: {cure}; or add check_resources=false to try anyway."
                )


def _disks(needs: Needs, workspace: Workspace) -> list[tuple[str, float, int, str]]:
    """Return the bytes wanted and free on each disk, with its name and the cure."""
    if cache := workspace.cache:
        missing = max(needs.cache - cache.job_bytes(), 0)
        places = [
            (cache.folder, missing + (needs.checkpoints if workspace.checkpoints.folder else 0))
        ]
    else:
        places = [(Path(tempfile.gettempdir()), needs.cache)]
    if workspace.output:
        places.append((workspace.output, needs.output))
    wanted: Counter[Path] = Counter()
    disks: dict[int, Path] = {}
    for folder, size in places:
        wanted[disks.setdefault(nearest_folder(folder).stat().st_dev, folder)] += int(size)
    cure = "free some, move cache_dir or output_dir, or compress more"
    return [
        (f"disk at {folder}", size, shutil.disk_usage(nearest_folder(folder)).free, cure)
        for folder, size in wanted.items()
    ]
