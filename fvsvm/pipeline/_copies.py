"""Find a manifest's near-copies before any split is drawn, and join them into groups."""

from dataclasses import replace

import numpy as np
import torch

from fvsvm._compute import parallel_map
from fvsvm._progress import log, progress
from fvsvm.data._fingerprints import checksums_of, fingerprints_of
from fvsvm.data._images import UnreadableImageError
from fvsvm.data._inputs import BagInput
from fvsvm.data._manifest import Manifest, Sample, images_of
from fvsvm.data._sketches import IS_BLANK, LAYOUT, SKETCH_BYTES, sketch_images, views_of
from fvsvm.evaluation._near_copies import (
    Copies,
    copy_limits,
    find_copies,
    find_vector_copies,
    join_groups,
)
from fvsvm.pipeline._contents import has_changed
from fvsvm.pipeline._datasets import vectors_of
from fvsvm.pipeline._sample_keys import CachedTable
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._reader import cuts_of
from fvsvm.store._vector_set import VectorSet

_TASK, _QUIET = 32, 50  # images for one thread, and the tasks that need no progress bar
# Of the distance to its eighth nearest classmate. Saving a photo again may move it so far.
_RESAVED = 0.15
_STRAY_BLANKS = 0.5  # of a class. With more, a blank image is what the class looks like


def with_copies(manifest: Manifest, workspace: Workspace, *, join: bool = True) -> Manifest:
    """Return the manifest with its near-copies, its fingerprints and, to ``join``, their groups."""
    classes, fingerprints = manifest.labels().strata(), None
    with workspace.stopwatch.stage("copies"):
        if manifest.matrices:
            copies = workspace.alone(lambda: find_vector_copies(vectors_of(manifest), classes))
        elif manifest.bag_dimension:
            copies = workspace.alone(lambda: find_vector_copies(_bag_moments(manifest), classes))
        else:
            sketches = _sketches(manifest, workspace)
            copies, fingerprints = workspace.alone(lambda: _image_copies(sketches, classes))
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

    found = Copies.of_equal(checksums_of(sketches)).union(*parallel_map(search, views_of(sketches)))
    radii = copy_limits(_unit_vectors(sketches[:, LAYOUT]), classes, least=_RESAVED)
    return found.confirmed(classes), fingerprints_of(sketches, radii)


def _unit_vectors(view: np.ndarray) -> torch.Tensor:
    blocks = torch.from_numpy(view).split(4096)
    return torch.cat([torch.nn.functional.normalize(each.float()).half() for each in blocks])


def _sketches(manifest: Manifest, workspace: Workspace) -> np.ndarray:
    keys = workspace.keys(manifest.samples).keys if workspace.cache else None

    def read(rows: np.ndarray) -> np.ndarray:
        cuts = cuts_of(len(rows), _TASK)
        tasks = parallel_map(lambda cut: sketch_images(images_of(manifest.take(rows[cut]))), cuts)
        counted = progress("Copies", "blocks", tasks, len(cuts)) if len(cuts) > _QUIET else tasks
        return np.vstack([np.empty((0, SKETCH_BYTES), np.int8), *counted])

    if keys is None:
        return read(np.arange(len(manifest.samples)))

    def read_to_keep(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        found = read(rows).view(np.int64)
        return found, ~np.array([*map(has_changed, manifest.take(rows), keys[rows])], bool)

    table = CachedTable(workspace.cache, "sketches", SKETCH_BYTES // 8)
    return np.ascontiguousarray(table.lookup(keys, read_to_keep)).view(np.int8)


def _bag_moments(manifest: Manifest) -> VectorSet:
    """The mean and the deviation of each bag's descriptors."""
    bags = BagInput(manifest.bag_dimension or 0)

    def moments(sample: Sample) -> np.ndarray:
        try:
            bag = bags.read(sample.image)
        except UnreadableImageError:  # which the encoding reports
            bag = np.empty(0)
        return np.r_[bag.mean(0), bag.std(0)] if len(bag) else np.zeros(2 * bags.dimension)

    return VectorSet.of(np.array([*parallel_map(moments, manifest.samples)], np.float32))
