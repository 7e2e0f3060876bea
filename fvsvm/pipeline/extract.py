"""An extraction: the vectors of all samples, as arrays that NumPy opens."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fvsvm.data.config import SPLITS
from fvsvm.data.manifest import Manifest
from fvsvm.features.config import FeatureSettings
from fvsvm.features.encoder import Encoder
from fvsvm.model.io import ENCODERS, save_encoders
from fvsvm.pipeline.datasets import dataset_of, require_readable_classes
from fvsvm.pipeline.plan import plan_extraction
from fvsvm.pipeline.result import find_skipped, list_skipped
from fvsvm.pipeline.vectors import Extractor
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.errors import SharedError
from fvsvm.runtime.formats import FORMAT_VERSION
from fvsvm.store.dataset import Dataset
from fvsvm.store.reader import block_slices

GROUPS = "groups.npy"
_FILES = ("vectors.npy", "labels.npy", "paths.npy", "splits.npy", "classes.npy", ENCODERS)
_BLOCK = 64


def files_of(manifest: Manifest) -> list[str]:
    """Return the names of the files that an extraction of this manifest writes."""
    return [*_FILES] if manifest.split_groups is None else [*_FILES, GROUPS]


def extract_all(
    manifest: Manifest, features: FeatureSettings, seed: int, workspace: Workspace
) -> tuple[list[Encoder], dict[str, list[Dataset]]]:
    """Learn the encoders, and return them with each one's dataset by split."""
    plan = plan_extraction(manifest, features, workspace)
    encoders, stored = plan.encoders(workspace, seed), {}
    extractor = Extractor(encoders, manifest, workspace)
    with workspace.stopwatch.stage("vectors"):
        for split in SPLITS:
            stored[split] = extractor.extract(f"Vectors ({split})", dataset_of(manifest, split))
    if not any(channels[0] for channels in stored.values()):
        raise SharedError("None of the samples can be read: check their files.")
    require_readable_classes(manifest, stored["train"][0].ids, workspace.tolerance.reasons)
    return encoders, stored


def write_arrays(
    files: Mapping[str, Path],
    manifest: Manifest,
    encoders: list[Encoder],
    stored: Mapping[str, list[Dataset]],
    workspace: Workspace,
) -> dict[str, Any]:
    """Write each file at its place in ``files``, and return the metrics."""
    ids = {split: channels[0].ids for split, channels in stored.items()}
    rows, dimension = np.concatenate(list(ids.values())), sum(e.dimension for e in encoders)
    with workspace.stopwatch.stage("writing"):
        _write_vectors(files["vectors.npy"], (len(rows), dimension), stored.values())
    classes, labels = np.array(manifest.classes), manifest.labels(rows)
    tables = {
        "labels.npy": labels.values if labels.multilabel else classes[labels.values],
        "paths.npy": np.array([sample.path for sample in manifest.take(rows)]),
        "splits.npy": manifest.splits[rows],
        "classes.npy": classes,
    }
    if (groups := manifest.split_groups) is not None:  # each is named after its first sample's
        firsts = np.unique(groups, return_index=True)[1][groups[rows]]
        tables[GROUPS] = np.array([sample.name for sample in manifest.take(firsts)])
        if manifest.groups is not None:
            tables[GROUPS] = np.array(manifest.group_names)[manifest.groups[firsts]]
    for name, table in tables.items():
        with files[name].open("wb") as file:
            np.save(file, table, allow_pickle=False)
    save_encoders(encoders, files[ENCODERS])
    return {
        "format_version": FORMAT_VERSION,
        "dimension": dimension,
        "samples": {split: len(each) for split, each in ids.items()},
        "skipped": list_skipped(manifest, find_skipped(manifest, ids, workspace.tolerance)),
        "seconds": workspace.stopwatch.seconds(),
    }


def _write_vectors(path: Path, shape: tuple[int, int], splits: Iterable[list[Dataset]]) -> None:
    """Write a ``.npy`` file a block at a time. A memory map would crash on a full disk."""
    header = {"descr": np.dtype(np.float32).str, "fortran_order": False, "shape": shape}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for channels in splits:
            rows = np.arange(len(channels[0]))
            for cut in block_slices(len(rows), _BLOCK):
                blocks = [data.vectors.read(rows[cut]).numpy() for data in channels]
                file.write(np.hstack(blocks).data)
