"""Link a copy of a set whose classes fall from 30 training photos to 1. The test stays whole.

    python benchmarks/thin.py PHOTOS OUT [--even]

The sizes fall by one factor from class to class, as in a long tail, or with ``--even`` by one step.
"""

import argparse
from pathlib import Path

import numpy as np


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--even", action="store_true")
    options = parser.parse_args()
    classes = sorted((options.photos.resolve() / "train").iterdir())
    sizes = (np.linspace if options.even else np.geomspace)(30, 1, len(classes)).round().astype(int)
    for folder, size in zip(classes, np.random.default_rng(0).permutation(sizes), strict=True):
        (options.out / "train" / folder.name).mkdir(parents=True)
        for photo in sorted(folder.iterdir())[:size]:
            (options.out / "train" / folder.name / photo.name).symlink_to(photo)
    (options.out / "test").symlink_to(options.photos.resolve() / "test")


if __name__ == "__main__":
    main()
