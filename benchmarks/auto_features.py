"""Hold a cross-validated run beside DINOv2-small with logistic regression, on the same folds.

    python -m fvsvm.train data=list data.train=LIST data.group_column=COLUMN data.folds=5 \\
        features=auto output_dir=RUN
    python benchmarks/auto_features.py RUN LIST COLUMN

The peer standardises the embeddings, and chooses C by grouped folds within each training part.
The standard errors come from resampling the groups.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
import timm
from embed import embed
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from sklearn.model_selection import GridSearchCV, StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

NETWORK, SIDE, RESAMPLES = "vit_small_patch14_dinov2.lvd142m", 224, 500


def peer(x: np.ndarray, y: np.ndarray, groups: np.ndarray, folds: np.ndarray) -> np.ndarray:
    guesses, grid = np.empty_like(y), {"logisticregression__C": np.logspace(-3, 2, 6)}
    for fold in np.unique(folds):
        model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=2000))
        search = GridSearchCV(model, grid, scoring="balanced_accuracy", cv=StratifiedGroupKFold())
        search.fit(x[folds != fold], y[folds != fold], groups=groups[folds != fold])
        guesses[folds == fold] = search.predict(x[folds == fold])
    return guesses


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("list", type=Path)
    parser.add_argument("column")
    args = parser.parse_args()
    with args.list.open() as file:
        given = {args.list.parent / row["path"]: row[args.column] for row in csv.DictReader(file)}
    with (args.run / "predictions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "cv"]
    paths = [Path(row["path"]) for row in rows]
    y, own, folds = (np.array([row[key] for row in rows]) for key in ("label", "predicted", "fold"))
    groups = np.array([given[path] for path in paths])
    network = timm.create_model(NETWORK, pretrained=True, num_classes=0, img_size=SIDE).eval()
    theirs = peer(embed(network, paths, SIDE), y, groups, folds)

    members, random = (
        [np.flatnonzero(groups == g) for g in np.unique(groups)],
        np.random.default_rng(0),
    )
    draws = random.integers(len(members), size=(RESAMPLES, len(members)))
    resamples = [np.concatenate([members[number] for number in draw]) for draw in draws]
    for title, metric in (("top-1", accuracy_score), ("per class", balanced_accuracy_score)):
        for name, guesses in (("fvsvm", own), ("peer", theirs)):
            error = np.std([metric(y[each], guesses[each]) for each in resamples])
            print(f"{title:10}{name:6}{metric(y, guesses):7.1%} ± {error:.1%}")


if __name__ == "__main__":
    main()
