"""``data=vectors``: ready-made vectors, such as embeddings, with their labels beside them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from fvsvm.data.arrays.entries import Split, read_entries, split_entries
from fvsvm.data.arrays.values import require_matrix, require_single_precision
from fvsvm.data.manifest import Manifest, Sample, VectorArrays
from fvsvm.data.sources.arrays import ArraySource, sample_names
from fvsvm.data.sources.base import register
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import user_path
from fvsvm.runtime.logging import log


@register("vectors")
@dataclass
class Vectors(ArraySource):
    """A matrix with a row for each sample, or one for each split, perhaps in shards."""

    def read(self) -> Manifest:
        entries = read_entries(root := user_path(self.root), "vectors")
        splits = split_entries(entries, root, "vectors")
        matrices = _checked(splits, None)
        for split in splits:
            filled = (each for shard in split.samples.shards for each in shard.arrays if len(each))
            require_single_precision(next(filled), str(split.samples))
        names = (name for split in splits for name in sample_names(split))
        manifest = self.labelled([Sample(name, None) for name in names], splits, entries)
        return replace(manifest, matrices=matrices)


def read_vectors(path: Path, dimension: int) -> VectorArrays:
    """Return the one matrix of a file or folder, which needs no labels."""
    entries = [entry._replace(split="") for entry in read_entries(path, "vectors")]
    return _checked(split_entries(entries, path, "vectors"), dimension)


def _checked(splits: Sequence[Split], dimension: int | None) -> VectorArrays:
    """Return the splits' matrices, and refuse any that is not finite or has another dimension."""
    arrays, files = [], []
    for entry in (split.samples for split in splits):
        entry.require_few_rows()
        if not entry.rows:
            raise FvsvmError(f"{entry} has no rows: give a matrix with one for each sample.")
        for shard in entry.shards:
            for number, array in enumerate(shard.arrays):
                title = f"item {number} of {shard}" if shard.is_list else str(shard)
                require_matrix(array, title, dimension)
                dimension = array.shape[1]
                arrays += [array] if len(array) else []
            files.append(shard.file)
        if len(entry.shards) > 1:
            log.info(f"{entry} are {len(entry.shards):,} shards of one matrix")
    return VectorArrays(arrays, files)
