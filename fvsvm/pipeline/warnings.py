"""What a reader must know of a figure. Each warning goes into ``metrics.json`` and the summary."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from fvsvm.data.labels import counted, first_few
from fvsvm.data.manifest import Manifest
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import SPLIT_TITLES, headline_split, is_inflated_by_copies
from fvsvm.model.image_warnings import image_warnings
from fvsvm.model.inference import encoders_of
from fvsvm.model.model import Model
from fvsvm.pipeline.fitting import Trained
from fvsvm.runtime.clock import Deadline
from fvsvm.runtime.logging import log
from fvsvm.training.config import SgdSettings

CUT_SHORT = "cut_short"  # by the deadline
STOPPED = "stopped"  # by a callback
_ONE_FOLD = " A class needs samples in two folds."


class RunWarning(NamedTuple):
    """A warning, with a ``kind`` by which a program can know it."""

    kind: str
    message: str


def data_warnings(
    model: Model,
    meters: Mapping[str, MetricAccumulator],
    manifest: Manifest,
    skipped: Mapping[int, str],
) -> Iterator[RunWarning]:
    """Yield the warnings about the data that any command's result may need."""
    yield from _untrained(model, manifest)
    yield from _few_groups(manifest)
    if split := headline_split(split for split, meter in meters.items() if meter.count):
        yield from _untested(meters[split], split)
    if skipped:
        row, reason = next(iter(skipped.items()))
        yield RunWarning(
            "skipped",
            f"Samples that cannot be used are in none of the figures: {len(skipped):,}, as "
            f"{manifest.samples[row].path} ({reason}).",
        )
    yield from (RunWarning("skipped", f"{note}.") for note in manifest.left_out)
    yield from [RunWarning("masks", manifest.masks)] if manifest.masks else []
    if not manifest.matrices:
        descriptors = [encoder.descriptor for encoder in encoders_of(model.channels)]
        yield from map(
            RunWarning._make, image_warnings(descriptors, manifest.take(manifest.used_rows()))
        )


def cut_short(deadline: Deadline, stopped_in: int | None) -> Iterator[RunWarning]:
    """Say what the deadline cut short, and in which pass a callback stopped training."""
    for cut in dict.fromkeys(deadline.cuts):
        yield RunWarning(CUT_SHORT, f"To keep to time_budget={deadline.budget:g}, {cut}.")
    if stopped_in is not None:
        yield RunWarning(
            STOPPED,
            f"A callback stopped training in pass {stopped_in}. The same command without it makes "
            "a whole run.",
        )


def uncalibrated(trained: Trained, sgd: SgdSettings) -> Iterator[RunWarning]:
    """Warn of a fit that would have held samples out for its probabilities, and had none."""
    if sgd.early_stopping and trained.drift is None:
        message = (
            "No class has a sample to spare, so the probabilities cannot be calibrated, and may "
            "be far too low or too high: trust only their order, or add samples."
        )
        log.warning(message)
        yield RunWarning("uncalibrated", message)


def _figure_of(meter: MetricAccumulator) -> tuple[str, float]:
    """Return the name and the value of the figure by which samples are compared with others."""
    key, name = ("map", "mAP") if meter.labels.multilabel else ("top1", "Top-1")
    return name, meter.metrics()[key].item()


def inflates_figure(meter: MetricAccumulator, is_tainted: np.ndarray) -> bool:
    """Return whether these (N,) of a meter's samples raise its figure."""
    whole = meter.summary() if is_tainted.any() else None
    return whole is not None and is_inflated_by_copies(whole, meter.part(~is_tainted).summary())


def with_and_without(meter: MetricAccumulator, is_tainted: np.ndarray) -> str:
    """Return a sentence with the figure on all of a meter's samples, and on the rest."""
    name, whole = _figure_of(meter)
    if is_tainted.all():
        return f"None is left to check the {whole:.1%} against."
    rest = meter.part(~is_tainted)
    _, without = _figure_of(rest)
    return f"{name} is {whole:.1%} with them, and {without:.1%} on the other {rest.count:,}."


def _untrained(model: Model, manifest: Manifest) -> Iterator[RunWarning]:
    known, rows = set(map(str, model.classes)), manifest.used_rows()
    if unknown := [name for name in manifest.classes_in(rows) if str(name) not in known]:
        fate = "are in none of the figures" if manifest.multilabel else "count as errors"
        yield RunWarning(
            "untrained_classes",
            f"The model was not trained on {counted(len(unknown), 'class', 'classes')} of the "
            f"data, whose held-out samples {fate}: {first_few(unknown)}.",
        )


def _few_groups(manifest: Manifest) -> Iterator[RunWarning]:
    wants_test = manifest.draw is not None and manifest.draw["test_fraction"] > 0
    groups = manifest.split_groups
    if groups is not None and wants_test and "test" not in manifest.splits:
        count = counted(len(np.unique(groups)), "group", "groups")
        kind = "" if manifest.joined_groups is None else " of near-copies"
        yield RunWarning(
            "few_groups",
            f"With {count}{kind}, none can be spared for a test: a class needs about three. Add "
            "samples of other groups, or check data.groups.",
        )


def _untested(meter: MetricAccumulator, split: str) -> Iterator[RunWarning]:
    labels = meter.labels
    pairs = zip(labels.names[: labels.classes], labels.sizes(), strict=False)
    if absent := [name for name, size in pairs if not size]:
        cure = " data.folds=5 scores every sample." if split != "cv" else _ONE_FOLD
        have, them = ("has", "it") if len(absent) == 1 else ("have", "them")
        yield RunWarning(
            "untested_classes",
            f"{len(absent):,} of the model's {labels.classes:,} classes {have} no "
            f"{SPLIT_TITLES[split]} sample, so the figures say nothing of {them}: "
            f"{first_few(absent)}.{cure}",
        )
