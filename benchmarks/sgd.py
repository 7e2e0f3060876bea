"""How fast is a pass of SGD, beside scikit-learn's SGDClassifier?

    python benchmarks/sgd.py
    python benchmarks/sgd.py --samples 20000 --classes 1000 --dimension 768

Both make whole fits of unweighted one-vs-rest on one thread, from zero weights, with the same step
size and passes. fvsvm's side is `SVMClassifier.fit`, input checks and Lightning included. The
vectors have class structure.
"""

import argparse

import numpy as np
import torch
from sklearn.linear_model import SGDClassifier
from threadpoolctl import threadpool_limits
from timing import compare

from fvsvm import SVMClassifier

ETA = 0.1
HELD_OUT = 1000


def make_vectors(count: int, classes: int, dimension: int) -> tuple[np.ndarray, np.ndarray]:
    """Unit vectors that share a direction, as Fisher vectors do, and have one for their class."""
    random = np.random.default_rng(0)
    labels = random.permutation(count) % classes
    directions = random.standard_normal((classes + 1, dimension), np.float32)
    vectors = random.standard_normal((count, dimension), np.float32)
    vectors += (0.2 * directions[:-1] + 0.3 * directions[-1])[labels]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors, labels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {
        "samples": 8192,
        "classes": 100,
        "dimension": 32_768,
        "passes": 2,
        "rounds": 3,
    }.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    n, classes, dimension, passes, rounds = vars(parser.parse_args()).values()
    x, y = make_vectors(n + HELD_OUT, classes, dimension)
    threadpool_limits(1)
    torch.set_num_threads(1)
    models = {}

    def ours() -> None:
        svm = SVMClassifier(
            beta="all",
            eta=ETA,
            max_epochs=passes,
            early_stopping=False,
            random_state=0,
            device="cpu",
        ).fit(x[:n], y[:n])
        models["fvsvm"] = svm.coef_, svm.intercept_

    def peer() -> None:
        svm = SGDClassifier(
            penalty=None,
            learning_rate="constant",
            eta0=ETA,
            max_iter=passes,
            tol=None,
            fit_intercept=False,  # its bias takes full steps, which ruins a fit on unit vectors
            random_state=0,
        ).fit(x[:n], y[:n])
        models["sklearn"] = svm.coef_, svm.intercept_

    ours()  # compiles the kernels
    *times, ratio = compare(ours, peer, rounds=rounds, items=n * passes)
    for (name, (weight, bias)), milliseconds in zip(models.items(), times, strict=True):
        accuracy = np.mean((x[n:] @ weight.T + bias).argmax(1) == y[n:])
        print(f"{name:8} {1000 * milliseconds:,.0f} µs a sample, held-out accuracy {accuracy:.1%}")
    print(ratio)


if __name__ == "__main__":
    main()
