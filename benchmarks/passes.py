"""A pass of sampled one-vs-rest against an unweighted one, on one thread.

python benchmarks/passes.py
"""

import torch
from sgd import ETA, make_vectors
from timing import compare

from fvsvm import SVMClassifier

SAMPLES, CLASSES, DIMENSION, BETA, PASSES = 10_000, 1000, 16_384, 16, 4


def main() -> None:
    x, y = make_vectors(SAMPLES, CLASSES, DIMENSION)
    torch.set_num_threads(1)

    def fit(beta: float | str, passes: int = PASSES) -> None:
        settings = {"eta": ETA, "max_epochs": passes, "early_stopping": False, "device": "cpu"}
        SVMClassifier(beta=beta, random_state=0, **settings).fit(x, y)

    fit(BETA, 1)  # compiles the kernels
    *times, ratio = compare(lambda: fit(BETA), lambda: fit("all"), rounds=2, items=SAMPLES * PASSES)
    for beta, milliseconds in zip((BETA, "all"), times, strict=True):
        print(f"β = {beta:<4} {1000 * milliseconds:,.0f} µs a sample")
    print(ratio)


if __name__ == "__main__":
    main()
