"""From a manifest to datasets, whose labels are numbered as a model numbers its classes."""

from collections.abc import Mapping, Sequence

import numpy as np

from fvsvm.data.arrays.values import require_matrix
from fvsvm.data.hierarchy import read_costs
from fvsvm.data.inputs import Input, VectorInput
from fvsvm.data.labels import Label, first_few, union_of_names
from fvsvm.data.manifest import Manifest
from fvsvm.model.inference import encoders_of
from fvsvm.model.model import Model
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log
from fvsvm.store.dataset import Dataset
from fvsvm.store.vectors import VectorSet


def vectors_of(manifest: Manifest) -> VectorSet:
    """Return a vector for each sample, of no dimensions unless they are ready-made."""
    if not (matrices := manifest.matrices):
        return VectorSet.of(np.empty((len(manifest.samples), 0)))
    every = VectorSet.of(*matrices.arrays)
    return every if matrices.picked is None else every.take(matrices.picked)


def dataset_of(manifest: Manifest, split: str) -> Dataset:
    """Return a split with the manifest's own class numbers, and any ready-made vectors."""
    rows = manifest.rows(split)
    return Dataset(
        vectors_of(manifest).take(rows),
        manifest.labels(rows),
        ids=rows,
        groups=rows if manifest.split_groups is None else manifest.split_groups[rows],
        weights=None if manifest.weights is None else manifest.weights[rows],
    )


class ClassIndex:
    """Numbers a model's classes first, and then the manifest's others. Call it on a dataset."""

    def __init__(self, manifest: Manifest, classes: Sequence[Label]) -> None:
        self._manifest, self.classes = manifest, list(classes)
        self._names = union_of_names(classes, manifest.classes)
        self._costs = read_costs(manifest.hierarchy, self._names) if manifest.hierarchy else None

    def __call__(self, data: Dataset) -> Dataset:
        return data.with_labels(data.labels.renumbered(self._names, len(self.classes), self._costs))

    def dataset(self, split: str) -> Dataset:
        """Return one split of the manifest with these class numbers."""
        return self(dataset_of(self._manifest, split))

    def warn_of_unknown(self, *splits: str) -> None:
        """Log the classes of these splits that the model lacks."""
        manifest, known = self._manifest, set(map(str, self.classes))
        for split in splits:
            unknown = [c for c in manifest.classes_in(manifest.rows(split)) if str(c) not in known]
            if unknown and manifest.multilabel:
                log.warning(f"Classes with no training sample are left out: {first_few(unknown)}")
            elif unknown:
                log.warning(
                    f"Samples of classes that the model is not trained on count as errors in "
                    f"{split}: {first_few(unknown)}"
                )


def require_readable_classes(
    manifest: Manifest, rows: np.ndarray, reasons: Mapping[str, str]
) -> None:
    """Refuse a class that has training files, but none among the readable samples ``rows``.

    ``reasons`` say by path why samples cannot be read.
    """
    faults = [(name, label, "it is missing, or of no known type") for name, label in manifest.lost]
    for row in np.setdiff1d(manifest.rows("train"), rows).tolist():
        path = manifest.samples[row].path
        reason = reasons.get(path, "it is unreadable")
        faults += [(path, str(label), reason) for label in manifest.classes_in(np.array([row]))]
    readable = set(map(str, manifest.classes_in(rows))) if faults else set()
    if faults := [fault for fault in faults if fault[1] not in readable]:
        (name, _, reason), classes = faults[0], sorted({label for _, label, _ in faults})
        raise FvsvmError(
            f"No training sample of {first_few(classes)} can be read ({name}: {reason}): mend the "
            "files, or leave them out with data.exclude."
        )


def trainable_classes(
    manifest: Manifest, rows: np.ndarray, reasons: Mapping[str, str] | None = None
) -> list[Label]:
    """Return the classes of a model that trains on the readable samples ``rows``, or refuse."""
    require_readable_classes(manifest, rows, reasons or {})
    classes = manifest.classes if manifest.keeps_classes else manifest.classes_in(rows)
    if len(classes) > 1 or (classes and manifest.multilabel):
        return classes
    if manifest.matrices:
        found = f"only one class ({classes[0]})" if classes else "no labels"
        raise FvsvmError(f"The training vectors have {found}: a classifier needs at least two.")
    if not classes:
        raise FvsvmError(
            "There are no training samples: add a train folder with one folder per class, or for "
            "a list set data.train."
        )
    raise FvsvmError(
        f"There is only one class to train on ({classes[0]}): a classifier needs readable samples "
        "of two or more. Class folders stand directly under data.root or its train folder."
    )


def require_hierarchy_fits(manifest: Manifest) -> None:
    """Refuse a hierarchy that does not suit the manifest's labels."""
    if manifest.hierarchy and manifest.multilabel:
        raise FvsvmError("data.hierarchy needs one label per sample, and these have several.")
    if manifest.hierarchy:
        read_costs(manifest.hierarchy, manifest.classes)


def require_model_takes(model: Model, manifest: Manifest, name: str) -> None:
    """Refuse samples that the model cannot score. Any model takes ready-made vectors."""
    if manifest.matrices:
        dimension = sum(channel.dimension for channel in model.channels)
        require_matrix(manifest.matrices.arrays[0][:0], "data.root", dimension)
    elif isinstance(model.channels[0].input, VectorInput):
        raise FvsvmError(f"{name} was trained on vectors, not photos: use data=vectors.")
    else:
        require_input(model.channels[0].input, Input.of(manifest), name)


def require_same_kind(model: Model, manifest: Manifest, name: str) -> None:
    """Refuse samples or labels of another kind than those that trained the model."""
    if manifest.matrices and encoders_of(model.channels):
        raise FvsvmError(f"{name} makes its own vectors: give the data that it was made for.")
    require_model_takes(model, manifest, name)
    if model.calibration.multilabel != manifest.multilabel:
        forms = {False: "one label", True: "several labels"}
        raise FvsvmError(
            f"{name} gives a sample {forms[model.calibration.multilabel]}, and the data has "
            f"{forms[manifest.multilabel]}: train it on labels of the same form."
        )


def require_input(taken: Input, given: Input, model: str) -> None:
    """Refuse the ``given`` kind of input unless it is the one that the model has ``taken``."""
    if taken != given:
        raise FvsvmError(f"{model} takes {taken}, and the data is {given}: check both.")
