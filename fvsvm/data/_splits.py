"""Draw the splits that a source does not give."""

import dataclasses
import hashlib
import json

import numpy as np

from fvsvm.data._manifest import Manifest
from fvsvm.data._settings import UNASSIGNED

MAX_VALIDATION = 50_000


def draw_splits(
    manifest: Manifest, *, val_fraction: float, test_fraction: float, seed: int
) -> Manifest:
    """Fill in the missing splits, stratified by class.

    The test part is drawn first, and the validation part from what is left. Samples are ranked by
    a hash of the seed and their name, so a draw is the same on any machine and in any release,
    and a new photo moves few others.
    """
    draw = {"val_fraction": val_fraction, "test_fraction": test_fraction, "seed": seed}
    splits, labels = manifest.splits.copy(), manifest.labels().strata()
    splits[splits == UNASSIGNED] = "train"
    if "test" in splits and "val" in splits:
        return dataclasses.replace(manifest, splits=splits, draw=draw)
    lots = np.array([_lot(seed, sample.name) for sample in manifest.samples], np.uint64)
    ranked = np.lexsort((lots, labels))
    for split, fraction, cap in (
        ("test", test_fraction, None),
        ("val", val_fraction, MAX_VALIDATION),
    ):
        if split in splits:
            continue
        pool = ranked[splits[ranked] == "train"]
        counts = np.bincount(labels[pool], minlength=len(manifest.classes))
        place_in_class = np.arange(len(pool)) - (counts.cumsum() - counts)[labels[pool]]
        splits[pool[place_in_class < _quotas(counts, fraction, cap)[labels[pool]]]] = split
    return dataclasses.replace(manifest, splits=splits, draw=draw)


def _lot(seed: int, name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"[{seed}, {json.dumps(name)}]".encode()).digest()[:8])


def _quotas(counts: np.ndarray, fraction: float, cap: int | None) -> np.ndarray:
    """How many samples each class gives up. It always keeps one to train on."""
    quotas = np.minimum(np.floor(counts * fraction + 0.5), np.maximum(counts - 1, 0)).astype(int)
    if cap is not None and quotas.sum() > cap:
        return np.diff(quotas.cumsum() * cap // quotas.sum(), prepend=0)
    return quotas
