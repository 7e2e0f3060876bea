"""Whole fits on small sets of few dimensions, beside scikit-learn's, on one thread.

    python benchmarks/small_sets.py

Digits and wine are scored on ten stratified splits that each hold out a quarter. fvsvm gets them as
they are, and the peers standardised. The time is the median, once the kernels are loaded.
"""

import time
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from sklearn.datasets import load_digits, load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from fvsvm import SVMClassifier


def problems() -> Iterator[tuple[str, list[list[np.ndarray]]]]:
    for name, load in (("digits", load_digits), ("wine", load_wine)):
        x, y = load(return_X_y=True)
        yield name, [train_test_split(x, y, stratify=y, random_state=n) for n in range(10)]
    random, y = np.random.default_rng(0), np.arange(15_000) % 1000
    x = random.standard_normal((1000, 32), np.float32)[y]
    x += 0.8 * random.standard_normal(x.shape, np.float32)
    yield "1,000 classes", [[x[:10_000], x[10_000:], y[:10_000], y[10_000:]]]


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    threadpool_limits(1)
    losses = "ovr", "softmax", "squared_hinge", "auto"
    models: dict[str, Any] = {
        n: SVMClassifier(loss=n, random_state=0, device="cpu") for n in losses
    }
    for peer in (LinearSVC(), LinearSVC(loss="hinge"), LogisticRegression()):
        models[str(peer)] = make_pipeline(StandardScaler(), peer)
    for title, splits in problems():
        x, _, y, _ = splits[0]
        SVMClassifier(loss="auto", max_epochs=1).fit(x[y < 200], y[y < 200])  # loads the kernels
        for name, model in models.items():
            scores, seconds = [], []
            for x, x_test, y, y_test in splits:
                start = time.perf_counter()
                model.fit(x, y)
                seconds.append(time.perf_counter() - start)
                scores.append(100 * model.score(x_test, y_test))
            accuracy = f"{np.mean(scores):.1f}% ({min(scores):.1f} to {max(scores):.1f})"
            print(f"{title}, {name}: {accuracy} in {np.median(seconds):.2f} s", flush=True)


if __name__ == "__main__":
    main()
