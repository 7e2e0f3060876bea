"""How much time does `warm_start` save over a fresh fit, and at what cost in accuracy?

    python benchmarks/warm_start.py PHOTOS --draws 3
    python benchmarks/warm_start.py PHOTOS --features fv_small

PHOTOS holds `train` and `test`, with a folder for each class. A first fit lacks 1% of the training
photos and one whole class, which a warm start with the same cache then takes in. The fresh fit has
all the photos and no cache, which is its quickest way. Each draw holds back other photos.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score

import fvsvm


def listed(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    paths = sorted(path for path in folder.glob("*/**/*") if path.is_file())
    return np.array(paths), np.array([path.relative_to(folder).parts[0] for path in paths])


def timed_fit(classifier: fvsvm.ImageClassifier, root: Path) -> tuple[float, float]:
    """Return the seconds of a fit on all the photos, and its test accuracy per class."""
    train, (photos, labels) = listed(root / "train"), listed(root / "test")
    start = time.perf_counter()
    classifier.fit(*train)
    seconds = time.perf_counter() - start
    return seconds, 100 * balanced_accuracy_score(labels, classifier.predict(photos))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("--features", default="standard")
    parser.add_argument("--draws", type=int, default=1)
    given = parser.parse_args()
    photos, labels = listed(given.root / "train")
    for draw in range(given.draws):
        random = np.random.default_rng(draw)
        is_old = (random.random(len(photos)) >= 0.01) & (labels != random.choice(np.unique(labels)))
        with tempfile.TemporaryDirectory() as cache:
            classifier = fvsvm.ImageClassifier(
                given.features, cache_dir=cache, random_state=0, warm_start=True
            )
            classifier.fit(photos[is_old], labels[is_old])  # which also loads the kernels
            seconds, accuracy = timed_fit(classifier, given.root)
        if not draw:
            fresh = fvsvm.ImageClassifier(given.features, random_state=0)
            fresh_seconds, fresh_accuracy = timed_fit(fresh, given.root)
            print(f"fresh       {fresh_seconds:6.1f} s, {fresh_accuracy:.1f}%")
        print(
            f"warm start  {seconds:6.1f} s, {accuracy:.1f}%: {seconds / fresh_seconds:.2f} of the "
            f"time, {accuracy - fresh_accuracy:+.1f} points, {(~is_old).sum()} new photos",
            flush=True,
        )


if __name__ == "__main__":
    main()
