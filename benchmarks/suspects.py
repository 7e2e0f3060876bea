"""Flip 5% of the labels of ten classes, and count those among as many of the first suspects.

    python benchmarks/suspects.py PHOTOS [--repeats 3] [KEY=VALUE ...]

PHOTOS has ``train`` and ``test``, each with a folder for each class. Each repeat draws its own
classes. The keys go to ``fvsvm.train``.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CLASSES, FLIPPED = 10, 0.05


def trial(photos: Path, seed: int, keys: list[str], work: Path) -> tuple[int, int]:
    random = np.random.default_rng(seed)
    names = sorted(folder.name for folder in (photos / "train").iterdir())
    classes = random.choice(names, CLASSES, replace=False).tolist()
    labels = {str(p): c for c in classes for p in sorted(photos.resolve().glob(f"*/{c}/*"))}
    flipped = random.choice(list(labels), round(FLIPPED * len(labels)), replace=False).tolist()
    for path in flipped:
        labels[path] = random.choice([each for each in classes if each != labels[path]])
    with (work / "list.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("path", "label"), *labels.items()])
    data = "data=list", f"data.train={work / 'list.csv'}", "data.folds=5"
    places = f"output_dir={work / 'run'}", f"cache_dir={work / 'cache'}", "overwrite=true"
    command = sys.executable, "-m", "fvsvm.train", *data, *places, *keys
    subprocess.run(command, check=True, capture_output=True)
    with (work / "run/suspects.csv").open() as file:
        suspects = [row["path"] for row in csv.DictReader(file)]
    return len(set(suspects[: len(flipped)]) & set(flipped)), len(flipped)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--repeats", type=int, default=3)
    args, keys = parser.parse_known_args()
    counts = []
    with tempfile.TemporaryDirectory() as work:
        for seed in range(args.repeats):
            counts.append(trial(args.photos, seed, keys, Path(work)))
            print("{} of {}".format(*counts[-1]), flush=True)
    found, planted = np.sum(counts, axis=0)
    print(f"In all, {found} of {planted}: {found / planted:.0%}")


if __name__ == "__main__":
    main()
