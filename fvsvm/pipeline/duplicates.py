"""Near-copies: group them before any split is drawn, and find those that still cross one.

A held-out sample is not new to a model that trained on its copy or on its group.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from fvsvm.data.images.fingerprints import (
    IS_BLANK,
    LAYOUT,
    SKETCH_BYTES,
    checksums_of,
    fingerprints_of,
    sketch_images,
    sketch_vectors,
)
from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.data.inputs import BagInput
from fvsvm.data.labels import counted, first_few
from fvsvm.data.manifest import Manifest, Sample, images_of
from fvsvm.evaluation.duplicates import (
    Copies,
    connect,
    copy_limits,
    find_copies,
    find_vector_copies,
    has_many_copies,
    join_groups,
)
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.names import SPLIT_TITLES, WITHOUT_COPIES
from fvsvm.pipeline.datasets import vectors_of
from fvsvm.pipeline.hashing import CachedTable, has_changed
from fvsvm.pipeline.warnings import RunWarning, inflates_figure, with_and_without
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.logging import log, progress_bar
from fvsvm.runtime.threads import parallel_map
from fvsvm.store.reader import block_slices
from fvsvm.store.vectors import VectorSet

_TASK, _QUIET = 32, 50  # images for one thread, and the tasks that need no progress bar
# Of the distance to its eighth nearest classmate. Saving a photo again may move it so far.
_RESAVED = 0.15
_STRAY_BLANKS = 0.5  # of a class. With more, a blank image is what the class looks like
_TRAINED_WITH = {"test": ["train", "val"], "val": ["train"]}


def with_copies(manifest: Manifest, workspace: Workspace, *, join: bool = True) -> Manifest:
    """Return the manifest with its near-copies, its fingerprints and, to ``join``, their groups."""
    classes, fingerprints = manifest.labels().strata(), None
    with workspace.stopwatch.stage("copies"):
        if manifest.matrices:
            copies = distributed.run_on_rank_zero(
                lambda: find_vector_copies(vectors_of(manifest), classes)
            )
        elif manifest.bag_dimension:
            copies = distributed.run_on_rank_zero(
                lambda: find_vector_copies(_bag_moments(manifest), classes)
            )
        else:
            sketches = _sketches(manifest, workspace)
            copies, fingerprints = distributed.run_on_rank_zero(
                lambda: _image_copies(sketches, classes)
            )
            blanks = np.bincount(classes, sketches[:, IS_BLANK])
            are_strays = (blanks <= np.maximum(_STRAY_BLANKS * np.bincount(classes), 1)).all()
            manifest = replace(manifest, skips_blanks=bool(are_strays))
        given = np.arange(len(classes)) if manifest.groups is None else manifest.groups
        joined = join_groups(given, copies) if join else None
    if joined is not None:
        sizes = np.bincount(joined)[np.unique(joined[copies.pairs[:, 0]])]
        log.info(
            f"Near-copies stay together in every drawn split: {sizes.sum():,} samples, in groups "
            f"of up to {sizes.max():,}"
        )
    manifest = replace(manifest, copies=copies.pairs, close_copies=int(copies.is_close().sum()))
    return replace(manifest, joined_groups=joined, fingerprints=fingerprints)


def _image_copies(sketches: np.ndarray, classes: np.ndarray) -> tuple[Copies, np.ndarray]:
    """Return the pairs that any view finds, and the fingerprints."""

    def search(view: np.ndarray) -> Copies:
        limits = copy_limits(units := _unit_vectors(view), classes)
        return find_copies(units, classes, limits * view.any(1))  # a flat image is like none

    found = Copies.from_equal_keys(checksums_of(sketches)).union(
        *parallel_map(search, sketch_vectors(sketches))
    )
    radii = copy_limits(_unit_vectors(sketches[:, LAYOUT]), classes, least=_RESAVED)
    return found.confirmed(classes), fingerprints_of(sketches, radii)


def _unit_vectors(view: np.ndarray) -> torch.Tensor:
    blocks = torch.from_numpy(view).split(4096)
    return torch.cat([torch.nn.functional.normalize(each.float()).half() for each in blocks])


def _sketches(manifest: Manifest, workspace: Workspace) -> np.ndarray:
    """Return the sketch of each image, from the cache where it has them."""
    keys = workspace.keys(manifest.samples).keys if workspace.cache else None

    def read(rows: np.ndarray) -> np.ndarray:
        cuts = block_slices(len(rows), _TASK)
        tasks = parallel_map(lambda cut: sketch_images(images_of(manifest.take(rows[cut]))), cuts)
        shown = progress_bar("Copies", "blocks", tasks, len(cuts)) if len(cuts) > _QUIET else tasks
        return np.vstack([np.empty((0, SKETCH_BYTES), np.int8), *shown])

    if keys is None:
        return read(np.arange(len(manifest.samples)))

    def read_to_keep(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = read(rows).view(np.int64)
        return found, ~np.array([*map(has_changed, manifest.take(rows), keys[rows])], bool)

    table = CachedTable(workspace.cache, "sketches", SKETCH_BYTES // 8)
    return np.ascontiguousarray(table.lookup(keys, read_to_keep)).view(np.int8)


def _bag_moments(manifest: Manifest) -> VectorSet:
    """Return the mean and the deviation of each bag's descriptors, as one vector."""
    bags = BagInput(manifest.bag_dimension or 0)

    def moments(sample: Sample) -> np.ndarray:
        try:
            bag = bags.read(sample.image)
        except UnreadableImageError:  # which the encoding reports
            bag = np.empty(0)
        return np.r_[bag.mean(0), bag.std(0)] if len(bag) else np.zeros(2 * bags.dimension)

    return VectorSet.of(np.array([*parallel_map(moments, manifest.samples)], np.float32))


class Leaks:
    """Which scored samples of a ``split`` the model knew: themselves, their copies or groups."""

    def __init__(
        self,
        manifest: Manifest,
        split: str,
        meter: MetricAccumulator,
        seen: np.ndarray | None = None,
    ) -> None:
        """``seen`` are the ids that trained the model, unless the manifest's splits tell."""
        self._manifest, self._split, self._meter = manifest, split, meter
        count, ids = len(manifest.samples), meter.data.ids
        if split == "cv" and manifest.folds is not None:
            self._sides = manifest.folds + 1
        else:
            self._sides = np.zeros(count, int)  # 0 is neither, 1 has trained, and 2 is scored
            self._sides[ids] = 2
            self._sides[
                np.isin(manifest.splits, _TRAINED_WITH[split]) if seen is None else seen
            ] = 1
        is_loose, is_close = (
            self._crosses(connect(np.arange(count), manifest.copies[:stop]), ids)
            for stop in (None, manifest.close_copies)
        )
        self.is_copy = is_close | (is_loose & has_many_copies(is_loose, meter.labels.strata()))
        self.is_akin = np.zeros(len(ids), bool)
        if manifest.groups is not None:
            self.is_akin = self._crosses(manifest.groups, ids)
        self.is_seen = np.isin(ids, () if seen is None else seen)

    def pairs(self) -> np.ndarray:
        """Return the near-copies (P, 2) that cross the split, the held-out sample first."""
        sides = self._sides[pairs := self._manifest.copies]
        crosses = sides.all(1) & (sides[:, 0] != sides[:, 1])
        crosses &= np.isin(pairs, self._meter.data.ids[self.is_copy]).any(1)
        return np.where(sides[:, :1] > sides[:, 1:], pairs, pairs[:, ::-1])[crosses]

    def clean_meter(self) -> dict[str, MetricAccumulator]:
        """Return the meter of the other samples under its name, or none if nothing leaks."""
        is_known = self.is_copy | self.is_akin | self.is_seen
        return {self._split + WITHOUT_COPIES: self._meter.part(~is_known)} if is_known.any() else {}

    def warnings(self) -> Iterator[RunWarning]:
        """Yield a warning for each kind of leak, with the figure without it."""
        meter, is_akin = self._meter, self.is_akin & ~self.is_seen
        title = SPLIT_TITLES[self._split]
        whole = f"of the {counted(meter.count, f'{title} sample', f'{title} samples')}"
        if self.is_seen.any():
            yield RunWarning(
                "trained_on",
                f"The model was trained on {self.is_seen.sum():,} of these {meter.count:,} "
                f"samples, or on copies of them. {with_and_without(meter, self.is_seen)}",
            )
        if is_akin.any() and (groups := self._manifest.groups) is not None:
            names = [
                self._manifest.group_names[g] for g in np.unique(groups[meter.data.ids[is_akin]])
            ]
            yield RunWarning(
                "shared_groups",
                f"{counted(is_akin.sum(), f'{whole} shares', f'{whole} share')} a group with the "
                f"training data ({first_few(names)}). {with_and_without(meter, is_akin)}",
            )
        is_copy = (self.is_copy & ~is_akin)[~self.is_seen]
        if self.is_seen.any() and is_copy.any():  # which would hide what the copies do to the rest
            meter = meter.part(~self.is_seen)
        if inflates_figure(meter, is_copy):
            place = "another fold" if self._split == "cv" else "the training data"
            yield RunWarning(
                "leak",
                f"{counted(is_copy.sum(), f'{whole} has', f'{whole} have')} a near-copy in "
                f"{place}. {with_and_without(meter, is_copy)}",
            )

    def _crosses(self, groups: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Return whether each of these samples has its group on another side too."""
        (used,) = self._sides.nonzero()
        met = np.unique(groups[used] * (self._sides.max() + 1) + self._sides[used])
        return np.bincount(met // (self._sides.max() + 1), minlength=len(groups))[groups[ids]] > 1


def conflicts_in(manifest: Manifest) -> np.ndarray:
    """Return the near-copies (P, 2) whose labels differ."""
    signatures = manifest.labels().signatures()[manifest.copies]
    return manifest.copies[signatures[:, 0] != signatures[:, 1]]
