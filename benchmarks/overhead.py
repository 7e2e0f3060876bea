"""The time of a pass's steps on a small problem, and of all else that the pass does.

    python benchmarks/overhead.py

One thread trains one candidate on 3,000 vectors, and validates it on 750 after each pass.
"""

import time

import numpy as np
import torch

from fvsvm import SVMClassifier
from fvsvm.svm._linear_svm import LinearSvm

PASSES = 200


def main() -> None:
    torch.set_num_threads(1)
    random, step, steps = np.random.default_rng(0), LinearSvm.step, []

    def timed(*arguments: torch.Tensor) -> None:
        start = time.perf_counter()
        step(*arguments)
        steps.append(time.perf_counter() - start)

    LinearSvm.step = timed
    for classes, dimension in ((10, 64), (100, 128), (100, 512)):
        y = np.arange(3750) % classes
        x = 0.2 * random.normal(size=(classes, dimension))[y] + random.normal(
            size=(3750, dimension)
        )
        x = x.astype(np.float32) / dimension**0.5
        svm = SVMClassifier(eta=0.1, beta="all", early_stopping=False, device="cpu")
        for passes in (2, PASSES):  # the first fit loads the kernels
            steps.clear()
            start = time.perf_counter()
            svm.set_params(max_epochs=passes).fit(x[:3000], y[:3000], x[3000:], y[3000:])
            whole = time.perf_counter() - start
        own, rest = (1000 * each / PASSES for each in (sum(steps), whole - sum(steps)))
        print(f"C = {classes}, D = {dimension}: steps {own:.1f} ms, all else {rest:.1f} ms")


if __name__ == "__main__":
    main()
