"""Find the near-copies in a folder of classes, and draw the largest groups.

    python benchmarks/copies.py PHOTOS [--picture groups.png]
    python benchmarks/copies.py --vectors 100000 1000000

The second form plants a copy of one row in a hundred, among random vectors in 1,000 classes.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from fvsvm.data._folder import Folder
from fvsvm.evaluation._near_copies import connect, find_vector_copies
from fvsvm.pipeline._copies import with_copies
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._vector_set import VectorSet

SIDE, ROWS, COLUMNS = 80, 10, 16


def in_photos(root: str, picture: Path | None) -> None:
    with Workspace(torch.device("cpu")) as workspace:
        manifest = with_copies(Folder("folder", root=root).manifest(), workspace)
    groups, classes = connect(np.arange(len(manifest.samples)), manifest.copies), manifest.labels()
    sizes = np.bincount(groups)
    pairs, counts = np.unique(np.c_[classes.values, groups], axis=0, return_counts=True)
    print(
        f"{len(groups):,} photos in {workspace.stopwatch.elapsed('copies'):.1f} s. "
        f"{(sizes[groups] > 1).sum():,} have a near-copy, in groups of up to {sizes.max()}. "
        f"No group holds more than {(counts / classes.sizes()[pairs[:, 0]]).max():.0%} of a class"
    )
    if picture:
        sheet = Image.new("RGB", (COLUMNS * SIDE, ROWS * SIDE), "white")
        for row, group in enumerate(np.argsort(-sizes)[:ROWS]):
            for column, sample in enumerate(manifest.take(np.flatnonzero(groups == group))):
                sheet.paste(
                    Image.open(sample.path).resize((SIDE, SIDE)), (column * SIDE, row * SIDE)
                )
        sheet.save(picture)


def in_vectors(count: int) -> None:
    random, planted = np.random.default_rng(0), count // 100
    x, y = random.standard_normal((count, 256), np.float32), np.arange(count) % 1000
    x[-planted:], y[-planted:] = random.normal(x[:planted], 0.2), y[:planted]
    start = time.perf_counter()
    pairs = find_vector_copies(VectorSet.of(x), y).pairs
    seconds, found = time.perf_counter() - start, (np.diff(pairs) == count - planted).sum()
    print(
        f"{count:,} vectors in {seconds:.1f} s: {found:,} of {planted:,}, in {len(pairs):,} pairs"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="?")
    parser.add_argument("--picture", type=Path)
    parser.add_argument("--vectors", type=int, nargs="+", default=[])
    options = parser.parse_args()
    if options.photos:
        in_photos(options.photos, options.picture)
    for count in options.vectors:
        in_vectors(count)


if __name__ == "__main__":
    main()
