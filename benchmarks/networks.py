"""Photos to a network's vectors, in batches against one at a time, on one thread.

python benchmarks/networks.py PHOTOS
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from timing import compare

from fvsvm.data._walk import find_photos
from fvsvm.features._cnn import NetworkFeatures
from fvsvm.features._presets import settings_of
from fvsvm.model._batching import describe_images

COUNT = 96


def report(title: str, paths: list[Path], settings: dict[str, object]) -> None:
    network = NetworkFeatures.of(settings_of(settings))
    batched, alone, ratio = compare(
        lambda: [*describe_images(network, paths)],
        lambda: [[*describe_images(network, [path])] for path in paths],
        rounds=3,
        items=len(paths),
    )
    print(f"{title}: {batched:.1f} ms a photo in batches, and {alone:.1f} ms alone\n{ratio}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    folder = parser.parse_args().photos
    found = [folder.joinpath(*each) for each in find_photos(folder)]
    paths = [found[n] for n in np.random.default_rng(0).permutation(len(found))[:COUNT]]
    torch.set_num_threads(1)
    report("cnn", paths, {"preset": "cnn"})
    report("cnn at 96 × 96", paths, {"preset": "cnn", "max_pixels": 96**2})
    report("fv_cnn", paths, {"preset": "fv_cnn"})


if __name__ == "__main__":
    main()
