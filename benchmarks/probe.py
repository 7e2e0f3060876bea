"""How accurate and how fast is fvsvm on embeddings, beside other linear classifiers?

    python benchmarks/probe.py SET.npz [...] [--only NAME ...] [--at NAME=VALUE ...] [--log FILE]
    python benchmarks/probe.py --log FILE --figure docs/probe.svg

The peers are scikit-learn's and Cyanure, and `embed.py` makes the sets.

Everything runs on one thread. fvsvm gets the vectors as they are, and its time includes its search.
A peer gets them standardised. Its setting climbs in steps of √10 for as long as a fifth of the
training set gains, unless `--at` gives it. It is then fitted once to the whole, and that fit is
timed apart from the sweep. Cyanure (`pip install cyanure`) takes LogisticRegression's best C.
With `--centred`, the peers' columns are centred but not scaled.
"""

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from scipy.optimize import minimize
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression, RidgeClassifier
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from fvsvm import SVMClassifier

LOSSES = "ovr", "softmax", "auto"
LIBLINEAR_PAIRS = 2e6  # of a sample and a class, past which a fit of LinearSVC takes many minutes


class SquaredHingeByLbfgs:
    """LinearSVC's objective for all classes at once, to learn its accuracy on a large set."""

    def __init__(self, c: float) -> None:
        self.c = c

    def fit(self, x: np.ndarray, y: np.ndarray) -> None:
        signs = np.where(y[:, None] == np.arange(y.max() + 1), np.float32(1), np.float32(-1))
        x = np.c_[x, np.ones(len(x), x.dtype)]

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            w = flat.reshape(x.shape[1], -1)
            hinges = np.maximum(1 - signs * (x @ w.astype(x.dtype)), 0)
            loss = np.square(hinges).sum(dtype=float)
            return flat @ flat / 2 + self.c * loss, (
                w - 2 * self.c * x.T @ (signs * hinges)
            ).ravel()

        start, limits = np.zeros(x.shape[1] * signs.shape[1]), {"ftol": 1e-5, "maxcor": 5}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=limits)
        self.weights = found.x.reshape(x.shape[1], -1)

    def predict(self, x: np.ndarray) -> np.ndarray:
        return (x @ self.weights[:-1] + self.weights[-1]).argmax(1)


# Each peer from its setting, and the first setting from the samples a class.
PEERS: dict[str, tuple[Callable[[float], Any], Callable[[float], float]]] = {
    "LogisticRegression": (lambda c: LogisticRegression(C=c, max_iter=1000), lambda n: 1.5 / n),
    "LinearSVC": (lambda c: LinearSVC(C=c, random_state=0), lambda n: 0.15 / n),
    "LinearSVC by L-BFGS": (SquaredHingeByLbfgs, lambda n: 0.15 / n),
    "ridge": (lambda alpha: RidgeClassifier(alpha), lambda n: 1000),
    "LDA": (lambda odds: LinearDiscriminantAnalysis("lsqr", odds / (1 + odds)), lambda n: 0.1),
}
NAMES, MARKERS = [*LOSSES, *PEERS, "Cyanure"], "os*oDd^vX"
Row = dict[str, Any]


def measure(model: Any, x: Any, y: Any, x_test: Any, y_test: Any) -> Row:
    start = time.perf_counter()
    model.fit(x, y)
    seconds = time.perf_counter() - start
    return {"top1": 100 * balanced_accuracy_score(y_test, model.predict(x_test)), "fit": seconds}


def sweep(make: Callable[[float], Any], first: float, x: Any, y: Any) -> tuple[float, float]:
    """The best setting, and the seconds of the fits that found it."""
    x, x_val, y, y_val = train_test_split(x, y, test_size=0.2, stratify=y, random_state=0)
    found: dict[int, Row] = {}
    best = 0
    while untried := [step for step in (best, best + 1, best - 1) if step not in found]:
        found[untried[0]] = measure(make(first * 10 ** (untried[0] / 2)), x, y, x_val, y_val)
        print(f"  {first * 10 ** (untried[0] / 2):.2g}: {found[untried[0]]}", flush=True)
        best = max(found, key=lambda step: round(found[step]["top1"], 6))
    return first * 10 ** (best / 2), sum(each["fit"] for each in found.values())


def cyanure(c: float, samples: int) -> Any:
    from cyanure.estimators import Classifier

    return Classifier("multiclass-logistic", lambda_1=1 / (c * samples), verbose=False, n_threads=1)


def compare(
    path: Path, names: list[str], settings: dict[str, float], *, scale: bool
) -> Iterator[Row]:
    with np.load(path) as file:
        x, x_test = file["x_train"], file["x_test"]
        classes, y = np.unique(file["y_train"], return_inverse=True)
        y_test = np.searchsorted(classes, file["y_test"])
    scaler = StandardScaler(with_std=scale).fit(x)
    scaled = scaler.transform(x), y, scaler.transform(x_test), y_test
    for name in names:
        if name == "LinearSVC" and len(y) * len(classes) > LIBLINEAR_PAIRS:
            continue
        if name in LOSSES:
            svm = SVMClassifier(loss=name, random_state=0, device="cpu")
            row = measure(svm, x, y, x_test, y_test) | {"setting": svm.selected_}
        elif name in PEERS:
            (make, first), row = PEERS[name], {}
            if name not in settings:
                settings[name], row["sweep"] = sweep(
                    make, first(len(y) / len(classes)), *scaled[:2]
                )
            row |= measure(make(settings[name]), *scaled) | {"setting": settings[name]}
        else:
            row = measure(cyanure(settings["LogisticRegression"], len(y)), *scaled)
        yield {"set": path.stem, "name": name} | row


def draw(rows: list[Row], path: Path) -> None:
    """A panel for each set. A line leads from a peer's one fit to that fit with its sweep."""
    sets = list(dict.fromkeys(row["set"] for row in rows))
    figure = Figure(figsize=(9, 3.2 * -(-len(sets) // 2) + 0.5), layout="constrained")
    lines = {}
    for number, title in enumerate(sets):
        axes = figure.add_subplot(-(-len(sets) // 2), 2, number + 1, xscale="log", title=title)
        axes.set(xlabel="Seconds on one thread", ylabel="Test top-1 (%)")
        for name, row in {row["name"]: row for row in rows if row["set"] == title}.items():
            times = [row["fit"], row["fit"] + row.get("sweep", 0)]
            style = {"c": "C0"} if name in LOSSES else {"c": "0.4", "mfc": "white", "lw": 0.8}
            marker = MARKERS[NAMES.index(name)]
            (lines[name],) = axes.plot(
                times, [row["top1"]] * 2, marker=marker, markevery=[0], **style
            )
        axes.margins(0.1)
    names = sorted(lines, key=NAMES.index)
    labels = [f"fvsvm {name}" if name in LOSSES else name for name in names]
    figure.legend([lines[name] for name in names], labels, loc="outside lower center", ncols=3)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, nargs="*")
    parser.add_argument("--only", nargs="+", default=NAMES)
    parser.add_argument("--at", nargs="+", default=[])
    parser.add_argument("--centred", action="store_true")
    parser.add_argument("--log", type=Path, default=Path("probe.jsonl"))
    parser.add_argument("--figure", type=Path)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    random = np.random.default_rng(0)
    for dimension, classes in ((8, 2), (256, 40)) if args.sets else ():  # loads the kernels
        x = random.standard_normal((400, dimension), np.float32)
        SVMClassifier(loss="auto", max_epochs=2).fit(x, np.arange(400) % classes)
    for path in args.sets:
        settings = {name: float(value) for name, value in (each.split("=") for each in args.at)}
        for row in compare(path, args.only, settings, scale=not args.centred):
            print(json.dumps(row), flush=True)
            with args.log.open("a") as log:
                log.write(json.dumps(row) + "\n")
    if args.figure:
        draw([json.loads(line) for line in args.log.read_text().splitlines()], args.figure)


if __name__ == "__main__":
    main()
