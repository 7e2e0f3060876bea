"""Compare presets on a few training photos, by CPU time and by leave-one-out ridge regression.

    python benchmarks/networks.py PHOTOS cnn dinov2 dinov2,input_size=224 [--classes N] [--each N]

A class is a folder of JPEG files, at any depth below PHOTOS. The time includes any vocabulary.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import timm  # noqa: F401  so that the first preset is not charged for the import
import torch
import yaml

import fvsvm

PENALTY = 0.3  # relative to the mean squared length of the centred vectors


def leave_one_out(vectors: np.ndarray, labels: np.ndarray) -> float:
    """Return the top-1 accuracy, in %, of ridge regression on all the other samples."""
    centred, targets = vectors - vectors.mean(0, np.float64), np.eye(labels.max() + 1)[labels]
    gram = centred @ centred.T
    inverse = np.linalg.inv(gram / gram.diagonal().mean() + PENALTY * np.eye(len(gram)))
    scores = targets - inverse @ targets / inverse.diagonal()[:, None]
    return 100 * np.mean(scores.argmax(1) == labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("presets", nargs="+")
    parser.add_argument("--classes", type=int, help="take only the first so many")
    parser.add_argument("--each", type=int, default=4, help="photos of a class")
    args = parser.parse_args()
    torch.set_num_threads(1)
    random, paths, labels = np.random.default_rng(0), [], []
    folders = sorted({path.parent for path in args.photos.rglob("*.jpg")})
    for label, folder in enumerate(folders[: args.classes]):
        drawn = random.permutation(sorted(map(str, folder.glob("*.jpg"))))[: args.each].tolist()
        paths += drawn
        labels += [label] * len(drawn)
    for title in args.presets:
        preset, *changes = title.split(",")
        keys = {key: yaml.safe_load(value) for key, value in (c.split("=") for c in changes)}
        start = time.process_time()
        vectors = fvsvm.ImageEncoder({"preset": preset} | keys, 0, "cpu").fit_transform(paths)
        each = 1000 * (time.process_time() - start) / len(paths)
        accuracy = leave_one_out(vectors, np.array(labels))
        print(f"{title:40} {each:4.0f} ms a photo   top-1 {accuracy:.1f}", flush=True)


if __name__ == "__main__":
    main()
