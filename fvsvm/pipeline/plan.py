"""Before the long stages: refuse whatever can be refused, and say what the job needs."""

import shutil
import tempfile
from collections import Counter
from pathlib import Path
from socket import gethostname
from typing import NamedTuple

import torch

from fvsvm.data.config import SPLITS
from fvsvm.data.inputs import Input
from fvsvm.data.manifest import Manifest
from fvsvm.features.config import FeatureSettings
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.datasets import dataset_of, require_hierarchy_fits, trainable_classes
from fvsvm.pipeline.encoders import EncoderPlan
from fvsvm.pipeline.resources import Job, Needs, extraction_needs, training_needs
from fvsvm.pipeline.warnings import warn_of_images
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.devices import free_memory
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import nearest_folder
from fvsvm.runtime.logging import format_bytes, log
from fvsvm.runtime.machine import used_memory
from fvsvm.store.compression import CompressionSettings
from fvsvm.training.plan import require_suited


class Plan(NamedTuple):
    features: EncoderPlan | None  # None for ready-made vectors
    compression: CompressionSettings  # with `auto` decided
    job: Job


def plan_training(manifest: Manifest, settings: Settings, workspace: Workspace) -> Plan:
    sgd, device = settings.sgd, workspace.device
    counts = {split: len(manifest.rows(split)) for split in SPLITS}
    with distributed.failing_together():
        classes = trainable_classes(manifest, manifest.rows("train"))
        require_suited(settings.loss, sgd, multilabel=manifest.multilabel)
        require_hierarchy_fits(manifest)
        if settings.features:
            features = _plan_encoders(manifest, settings.features, device)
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
    where = (
        f"{distributed.world_size()} {device.type} ranks"
        if distributed.world_size() > 1
        else device
    )
    log.info(f"{len(classes):,} classes; {samples}; {size} dimensions; on {where}")
    job = Job.of(settings, counts, len(classes), dimensions).on(device)
    job = job._replace(
        compression=compression,
        encodes=features is not None,
        vocabulary_bytes=features.vocabulary_bytes() if features else 0,
        multilabel=manifest.multilabel,
        writes=workspace.output is not None,
        folds=manifest.fold_count,
    )
    _check(training_needs(job, ranks=distributed.world_size()), workspace)
    return Plan(features, compression, job)


def plan_extraction(
    manifest: Manifest, settings: FeatureSettings, workspace: Workspace
) -> EncoderPlan:
    with distributed.failing_together():
        plan = _plan_encoders(manifest, settings, workspace.device)
        if not len(manifest.rows("train")) and not settings.from_model:
            raise FvsvmError(
                "There are no training samples to learn a vocabulary from: add some, or set "
                "features.from_model."
            )
    if settings.mirror:
        log.info("features.mirror is for training: only the images as they are get vectors")
    count, dimension = len(manifest.samples), sum(plan.dimensions)
    _check(extraction_needs(count, dimension, plan.vocabulary_bytes()), workspace)
    return plan


def _plan_encoders(
    manifest: Manifest, settings: FeatureSettings, device: torch.device
) -> EncoderPlan:
    plan = EncoderPlan(settings, Input.of(manifest), manifest.take(manifest.rows("train")), device)
    warn_of_images(plan.descriptors(), manifest.take(manifest.used_rows()))
    return plan


def _check(needs: Needs, workspace: Workspace) -> None:
    on_gpu = workspace.device.type == "cuda"
    # A model passes through the host's memory as it is saved.
    memory, held = needs.memory + (needs.saved if on_gpu else needs.device), used_memory()
    neighbours = distributed.all_gather(gethostname()).count(gethostname())
    cure = "use fewer dimensions (features.gaussians), or more machines"
    free = free_memory(torch.device("cpu")) + neighbours * held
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
    if cache := workspace.cache:
        missing = max(needs.cache - cache.job_bytes(), 0)
        places = [(cache.folder, missing + (needs.resuming if workspace.is_resumable else 0))]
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
