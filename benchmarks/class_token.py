"""Hold a run of `dinov2_tokens` beside its own class token with a tuned `LogisticRegression`.

    python -m fvsvm.train data=folder data.root=PHOTOS features=dinov2_tokens output_dir=RUN
    python -m fvsvm.extract data=folder data.root=PHOTOS features=dinov2_tokens output_dir=VECTORS
    python benchmarks/class_token.py RUN VECTORS

The extraction comes from the run's cache. The peer gives the class token unit length, standardises
it, and chooses C on a fifth of the training photos, as in `probe.py`.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from probe import PEERS, sweep
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.preprocessing import StandardScaler, normalize

WIDTH = 384  # of the class token, which comes first


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("vectors", type=Path)
    args = parser.parse_args()
    names = "vectors", "labels", "paths", "splits"
    x, y, paths, splits = (np.load(args.vectors / f"{name}.npy") for name in names)
    x, is_test = normalize(x[:, :WIDTH]), splits == "test"
    x = StandardScaler().fit(x[~is_test]).transform(x)
    make, first = PEERS["LogisticRegression"]
    c, _ = sweep(make, first((~is_test).sum() / len(set(y))), x[~is_test], y[~is_test])
    theirs, truth = make(c).fit(x[~is_test], y[~is_test]).predict(x[is_test]), y[is_test]
    with (args.run / "predictions.csv").open() as file:
        predicted = {row["path"]: row["predicted"] for row in csv.DictReader(file)}
    own = np.array([predicted[path] for path in paths[is_test]])
    for name, guesses in (("fvsvm", own), (f"peer, C = {c:.2g}", theirs)):
        per_class, top1 = (f(truth, guesses) for f in (balanced_accuracy_score, accuracy_score))
        print(f"{name:18}{per_class:7.2%} per class, {top1:.2%} top-1")
    mine, other = own == truth, theirs == truth
    print(
        f"Only fvsvm is right on {sum(mine & ~other)} photos, only the peer on {sum(other & ~mine)}"
    )


if __name__ == "__main__":
    main()
