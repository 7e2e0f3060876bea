"""Does `to_label` find more classes, and give a better model, than simpler choices of photos?

    python benchmarks/labelling.py PHOTOS SCENES --features dinov2

PHOTOS holds `train` and `test`, with a folder for each class. A model starts from a few photos of
20 classes. The pool has the other training photos, with classes that shrink from 30 to 2, and as
many empty frames. Those show the first four pictures in the folder SCENES, as fixed cameras would:
in changing light, with noise and a little shake. SCENES is no class, even if it lies among them.
Each photo is encoded once, and the commands then run on the vectors.
"""

import argparse
import contextlib
import csv
import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.metrics import recall_score

import fvsvm
from fvsvm.cli.app import run

KNOWN, FIRST, LARGEST, SMALLEST, ROUNDS, BATCH, CAMERAS = 20, 5, 30, 2, 5, 50, 4
CHOICES = {
    "random": None,
    "least certain": "least_certain_first=true",
    "to_label": f"to_label={BATCH}",
}


def empty_frames(scenes: Path, count: int) -> list[np.ndarray]:
    random, frames = np.random.default_rng(0), []
    paths = sorted(scenes.iterdir())[:CAMERAS]
    views = [
        np.asarray(Image.open(path).convert("RGB").resize((312, 212)), float) for path in paths
    ]
    for number in range(count):
        top, left = random.integers(12, size=2)
        frame = views[number % len(views)][top : top + 200, left : left + 300]
        frame = frame * random.uniform(0.4, 1.2) * random.uniform(0.9, 1.1, 3)
        if random.random() < 0.25:  # at night
            frame = frame.mean(2, keepdims=True).repeat(3, 2)
        noise = random.normal(size=frame.shape) * random.uniform(1, 8)
        frames.append((frame + noise).clip(0, 255).astype(np.uint8))
    return frames


def pick(model: fvsvm.SVMClassifier, pool: np.ndarray, setting: str) -> np.ndarray:
    """Return the rows that `fvsvm.predict` lists first."""
    with tempfile.TemporaryDirectory() as work, contextlib.redirect_stdout(io.StringIO()) as out:
        model.save(work)
        np.save(file := Path(work, "pool.npy"), pool)
        run("predict", [f"model={work}", f"input={file}", "top_k=1", setting])
    return np.array([int(row["path"]) for row in csv.DictReader(io.StringIO(out.getvalue()))])[
        :BATCH
    ]


def one_draw(data: dict[str, np.ndarray], seed: int) -> dict[str, list[list[float]]]:
    """Return each choice's classes, accuracy and empty frames after each round."""
    random = np.random.default_rng(seed)
    classes = random.permutation(np.unique(data["y"]))
    rows = [random.permutation(np.flatnonzero(data["y"] == name)) for name in classes]
    sizes = np.geomspace(LARGEST, SMALLEST, len(classes)).round().astype(int)
    used = np.concatenate([own[:size] for own, size in zip(rows, sizes, strict=True)])
    is_first = np.isin(used, np.concatenate([own[:FIRST] for own in rows[:KNOWN]]))
    empty = data["empty"][: (~is_first).sum()]
    x, y = np.r_[data["x"][used], empty], np.r_[data["y"][used], ["empty"] * len(empty)]
    results: dict[str, list[list[float]]] = {}
    for name, setting in CHOICES.items():
        is_labelled = np.r_[is_first, np.zeros(len(empty), bool)]
        model = fvsvm.SVMClassifier(random_state=seed).fit(x[is_labelled], y[is_labelled])
        for _ in range(ROUNDS):
            rest = np.flatnonzero(~is_labelled)
            new = (
                rest[pick(model, x[rest], setting)] if setting else random.permutation(rest)[:BATCH]
            )
            is_labelled[new] = True
            model.fit(x[is_labelled], y[is_labelled])
            guesses = model.predict(data["x_test"])
            accuracy = recall_score(data["y_test"], guesses, labels=classes, average="macro")
            found = np.isin(model.classes_, classes).sum()
            results.setdefault(name, []).append([found, 100 * accuracy, (y[new] == "empty").sum()])
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--features", default="dinov2")
    parser.add_argument("--draws", type=int, default=5)
    args = parser.parse_args()
    train, test = (
        [p for p in sorted(args.photos.glob(f"{split}/*/*")) if p.parent.name != args.scenes.name]
        for split in ("train", "test")
    )
    encoder = fvsvm.ImageEncoder(args.features, random_state=0).fit(train)
    data = {"x": encoder.transform(train), "y": np.array([path.parent.name for path in train])}
    data |= {"x_test": encoder.transform(test), "y_test": np.array([p.parent.name for p in test])}
    most = np.geomspace(LARGEST, SMALLEST, len(np.unique(data["y"]))).round().sum()
    data["empty"] = encoder.transform(empty_frames(args.scenes, int(most)))
    draws = [one_draw(data, seed) for seed in range(args.draws)]
    for column, title in enumerate(["Classes found", "Accuracy by class", "Empty frames picked"]):
        print(f"{title}: the mean after each round, and then each draw after the last")
        for name in CHOICES:
            values = np.array([draw[name] for draw in draws])[..., column]
            means, last = (
                " ".join(f"{v:5.1f}" for v in e) for e in (values.mean(0), values[:, -1])
            )
            print(f"  {name:14}{means}   | {last}")


if __name__ == "__main__":
    main()
