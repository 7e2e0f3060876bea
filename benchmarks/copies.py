"""Which photos of a set are near-copies, and how long does the search for them take?

    python benchmarks/copies.py PHOTOS [--picture groups.png] [key=value ...]

It runs `fvsvm.extract` from a cold cache, and reads the groups that it writes. The search does not
depend on the features, so they are as cheap as can be. The picture shows the largest groups.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

CHEAP_FEATURES = (
    "features=fv_small features.coder=mean features.regions=[1x1] features.scales=1 "
    "features.min_pixels=1024 features.max_pixels=1024"
)
SIDE, ROWS, COLUMNS = 80, 10, 16


def draw(paths: np.ndarray, groups: np.ndarray, picture: Path) -> None:
    sheet = Image.new("RGB", (COLUMNS * SIDE, ROWS * SIDE), "white")
    for row, group in enumerate(np.argsort(-np.bincount(groups))[:ROWS]):
        for column, path in enumerate(paths[groups == group][:COLUMNS]):
            sheet.paste(Image.open(path).resize((SIDE, SIDE)), (column * SIDE, row * SIDE))
    sheet.save(picture)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--picture", type=Path)
    options, settings = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        out, data = Path(scratch, "vectors"), ("data=folder", f"data.root={options.photos}")
        command = [sys.executable, "-m", "fvsvm.extract", *data, *CHEAP_FEATURES.split(), *settings]
        command += f"output_dir={out}", f"cache_dir={scratch}/cache"
        subprocess.run(command, check=True, stdout=sys.stderr)
        seconds = json.loads((out / "metrics.json").read_text())["seconds"]["copies"]
        paths, labels = np.load(out / "paths.npy"), np.load(out / "labels.npy")
        names = np.load(out / "groups.npy") if (out / "groups.npy").exists() else paths
    groups = np.unique(names, return_inverse=True)[1]
    labels, sizes = np.unique(labels, return_inverse=True)[1], np.bincount(groups)
    pairs, counts = np.unique(np.c_[labels, groups], axis=0, return_counts=True)
    share = (counts / np.bincount(labels)[pairs[:, 0]]).max()
    print(
        f"{len(groups):,} photos in {seconds:.1f} s. "
        f"{(sizes[groups] > 1).sum():,} have a near-copy, in groups of up to {sizes.max()}. "
        f"No group holds more than {share:.0%} of a class"
    )
    if options.picture:
        draw(paths, groups, options.picture)


if __name__ == "__main__":
    main()
