"""Know a sample again: in a model's record of its training, and in an earlier run's table."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Self, cast

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from fvsvm.data.config import SPLITS, UNASSIGNED
from fvsvm.data.images.boxes import Crop
from fvsvm.data.images.fingerprints import are_near_copies, match_fingerprints, no_fingerprints
from fvsvm.data.labels import Label
from fvsvm.data.manifest import Manifest
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.model.io import NO_FINGERPRINTS, TrainedOn
from fvsvm.pipeline.datasets import vectors_of
from fvsvm.pipeline.hashing import NO_CONTENTS, read_checksums
from fvsvm.pipeline.workspace import Workspace
from fvsvm.store.dataset import places_in_class
from fvsvm.store.index import checksum_of, find, vector_checksums

VECTORS = "vectors"
TEST = SPLITS.index("test")
_SPLIT_NAMES = np.array([*SPLITS, UNASSIGNED], "U5")  # the last is at -1 too


def record_of(manifest: Manifest, rows: np.ndarray, kind: str, sums: np.ndarray) -> TrainedOn:
    """Return the record that a model keeps of the samples ``rows``, from their ``checksums``."""
    prints = NO_FINGERPRINTS if manifest.fingerprints is None else manifest.fingerprints[rows]
    return TrainedOn.of(kind, sums, group_checksums(manifest, rows), prints)


def checksums(
    manifest: Manifest, rows: np.ndarray, workspace: Workspace | None = None
) -> tuple[str, np.ndarray]:
    """Return what was hashed, and a 64-bit hash (N,) of each sample, or 0 if it is unreadable.

    A ``workspace`` with a cache spares a second reading.
    """
    if workspace and not workspace.cache:
        workspace = None
    if not manifest.matrices:
        keyed = (workspace.keys if workspace else read_checksums)(manifest.take(rows))
        return keyed.kind, keyed.checksums
    if workspace is None:
        return VECTORS, vector_checksums(vectors_of(manifest).take(rows))

    def of_all(_: object) -> torch.Tensor:
        return torch.from_numpy(vector_checksums(vectors_of(manifest)))

    names = ["checksums", manifest.matrices.fingerprint()]
    return VECTORS, workspace.fetch_on_rank_zero("results", names, of_all).numpy()[rows]


def group_checksums(manifest: Manifest, rows: np.ndarray) -> np.ndarray:
    """Return a hash (N,) of each sample's group name, or none if the source gave no groups."""
    if manifest.groups is None or not manifest.group_names:
        return np.empty(0, np.int64)
    return name_checksums(manifest.group_names)[manifest.groups[rows]]


def label_checksums(
    matrix: csr_array, classes: Sequence[Label], weights: np.ndarray | None
) -> np.ndarray:
    """Return a hash (N,) of each sample's labels in a ``matrix`` (N, C), and of its weight."""
    sums = matrix.astype(np.int64) @ name_checksums(classes)
    return sums if weights is None else sums + (weights - 1).view(np.int64)


def name_checksums(names: Iterable[object]) -> np.ndarray:
    """Return a 64-bit hash of the text of each name."""
    return np.array([checksum_of(ascii(str(n)).encode()) for n in names], np.int64)


def with_repeats_numbered(sums: np.ndarray) -> np.ndarray:
    """Return checksums (N,) of which the repeats differ: one by 1, the next by 2, and so on."""
    return sums + places_in_class(np.unique(sums, return_inverse=True)[1], seed=0)


class Match(NamedTuple):
    """Which sample of an earlier run each of today's N samples is."""

    rows: np.ndarray  # of the earlier table, or -1
    is_kept: np.ndarray  # whether it was in that run: not new, a copy, or back after a removal


class SampleTable(NamedTuple):
    """What a run knew of each of its samples.

    Columns of int64. The first five (N,) are checksums, and 0 where there is none.
    """

    names: np.ndarray
    contents: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    predicted: np.ndarray  # the name of the best class, by a model that had not seen the sample
    splits: np.ndarray  # places in SPLITS, or -1
    present: np.ndarray  # 0 for one that was removed, which keeps its split in case it comes back
    fingerprints: np.ndarray  # (N, 4), of images. Those that were removed have zeros

    @classmethod
    def of(cls, manifest: Manifest, workspace: Workspace) -> Self:
        """Return the table of a manifest's samples, with no predictions yet."""
        rows = np.arange(len(manifest.samples))
        groups, prints = group_checksums(manifest, rows), manifest.fingerprints
        return cls(
            names=_names(manifest, workspace),
            contents=checksums(manifest, rows, workspace)[1],
            labels=label_checksums(manifest.label_matrix, manifest.classes, manifest.weights),
            groups=groups if len(groups) else np.zeros_like(rows),
            predicted=np.zeros_like(rows),
            splits=split_numbers(manifest.splits),
            present=np.ones_like(rows),
            fingerprints=no_fingerprints(len(rows)) if prints is None else prints,
        )

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor]) -> Self:
        columns = {name: each.numpy() for name, each in tensors.items()}
        return cls(**{"fingerprints": no_fingerprints(len(columns["names"]))} | columns)

    def tensors(self) -> dict[str, Tensor]:
        return {name: torch.tensor(column) for name, column in self._asdict().items()}

    def with_predictions(self, meters: Mapping[str, MetricAccumulator]) -> Self:
        """Return the table with the predictions of held-out samples. Of two, the first counts."""
        predicted = self.predicted.copy()
        for meter in reversed(list(meters.values())):
            names = name_checksums(meter.labels.names)
            predicted[meter.data.ids] = names[meter.column("predicted")[:, 0].astype(int)]
        return self._replace(predicted=predicted)

    def take(self, rows: np.ndarray) -> "SampleTable":
        return SampleTable(*(column[rows] for column in self))

    def concat(self, other: "SampleTable") -> "SampleTable":
        return SampleTable(*map(np.concatenate, zip(self, other, strict=True)))

    def gone_from(self, now: "SampleTable") -> "SampleTable":
        """Return the rows whose contents are nowhere ``now``, marked as removed."""
        gone = self.take(~np.isin(self.contents, now.contents) | (self.contents == 0))
        return gone._replace(present=0 * gone.present, fingerprints=0 * gone.fingerprints)

    def match(self, now: "SampleTable") -> Match:
        """Find today's samples: by name and contents, or else by contents, fingerprint or name.

        Where several fit, a test sample is taken first.
        """
        order = np.lexsort((self.present == 0, self.splits != TEST))
        own, has_contents = self.take(order), ~np.isin(now.contents, NO_CONTENTS)
        by_both = find(np.c_[now.names, now.contents], np.c_[own.names, own.contents])
        by_contents = np.where(has_contents, find(now.contents, own.contents), -1)
        rows, is_kept = np.full(len(by_both), -1), np.zeros(len(by_both), bool)
        is_taken = self.present == 0

        def claim(found: np.ndarray) -> None:
            (fresh,) = ((rows < 0) & (found >= 0)).nonzero()
            rows[fresh] = order[found[fresh]]
            claimed, firsts = np.unique(rows[fresh], return_index=True)
            is_kept[fresh[firsts]] = ~is_taken[claimed]
            is_taken[claimed] = True

        claim(by_both)
        claim(by_contents)
        (unknown,), by_print = (rows < 0).nonzero(), np.full(len(rows), -1)
        (lost,) = (~np.isin(own.contents, now.contents)).nonzero()
        found = match_fingerprints(now.fingerprints[unknown], own.fingerprints[lost])
        by_print[unknown] = np.r_[lost, -1][found.places]
        by_name = find(now.names, own.names)
        is_resaved = (by_name >= 0) & are_near_copies(now.fingerprints, own.fingerprints[by_name])
        claim(np.where(is_resaved, by_name, -1))  # before one of its near-copies can take its row
        claim(by_print)
        has_passed = np.isin(order[by_name], rows)  # to another sample, as its own is elsewhere
        claim(np.where(has_passed, -1, by_name))
        return Match(rows, is_kept)

    def splits_for(self, now: "SampleTable", match: Match, *, by_name: bool) -> np.ndarray:
        """Return the split (N,) that each of today's samples had. A new one gets its group's.

        With ``by_name``, a new sample at an old path takes that path's split: it may be an edit.
        """
        then = self.take(match.rows)
        # With other contents and in another group, it must not pull that group apart.
        is_other = (then.contents != now.contents) & (then.groups != now.groups) & (now.groups != 0)
        numbers = np.where((match.rows < 0) | is_other, -1, then.splits)
        grouped = _split_of(now.groups, np.r_[now.groups, self.groups], np.r_[numbers, self.splits])
        numbers = np.where(numbers < 0, grouped, numbers)
        if by_name:
            named = _split_of(now.names, self.names, self.splits)
            named = np.where(now.groups == 0, named, _split_of(now.groups, now.groups, named))
            numbers = np.where(numbers < 0, named, numbers)
        return _SPLIT_NAMES[numbers]


def _split_of(wanted: np.ndarray, known: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Return the split of each wanted checksum, or -1. Of several, the test comes first."""
    order = np.argsort(-splits, kind="stable")
    places = find(wanted, known[order])
    return np.where((places < 0) | (wanted == 0), -1, splits[order][places])


def _names(manifest: Manifest, workspace: Workspace) -> np.ndarray:
    """Return a hash of each sample's name.

    A box goes by the contents of its image, so that it is known once it has been corrected.
    """
    if not isinstance(manifest.samples[0].image, Crop):
        return name_checksums(sample.name for sample in manifest.samples)
    wholes = [cast(Crop, sample.image).whole for sample in manifest.samples]
    _, firsts, places = np.unique(
        [each.name for each in wholes], return_index=True, return_inverse=True
    )
    return workspace.keys([wholes[first] for first in firsts]).checksums[places]


def split_numbers(names: np.ndarray) -> np.ndarray:
    """Return each split's place in ``SPLITS``, or -1."""
    return np.select([names == split for split in SPLITS], range(len(SPLITS)), -1).astype(np.int64)
