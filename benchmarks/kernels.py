"""How near do the kernels of a minibatch come to the machine's limit, and what does a pass cost?

    python benchmarks/kernels.py [--classes C] [--dimension D] [--threads N]

It times one batch of softmax on random vectors. The limit is the pace of torch's product of float32
on operands that fit the cache. An instruction on 16-bit integers has twice its multiplications.
"""

import argparse
import time
from collections.abc import Callable
from functools import partial

import torch

from fvsvm.runtime.compute import linear
from fvsvm.runtime.threads import limit_threads
from fvsvm.svm.batches import CodeBatch, Codebook, IntegerBatch, Panels, QuantizedBatch, rounded

BATCH, GROUP, PIECE, SIDE = 2048, 8, 64, 768


def seconds(work: Callable[[], object], rounds: int = 3) -> float:
    times = []
    for _ in range(rounds + 1):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int, default=200)
    parser.add_argument("--dimension", type=int, default=16384)
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    limit_threads(options.threads)
    classes, dimension, parts = options.classes, options.dimension, options.dimension // GROUP

    square = torch.randn(SIDE, SIDE)
    limit = classes * dimension * seconds(partial(linear, square, square), 20) / SIDE**3
    print(f"a sample's scores at float32's limit: {1e6 * limit:.1f} µs")
    centroids = torch.randn(parts, 256, GROUP) / dimension**0.5
    codes = torch.randint(256, (BATCH, parts), dtype=torch.uint8)
    pieces = [centroids[range(parts), each.long()].flatten(1) for each in codes.split(PIECE)]
    book = Codebook.of(centroids, torch.zeros(dimension))
    assert book is not None
    batches: dict[str, QuantizedBatch] = {
        "floats": IntegerBatch(BATCH, dimension).fill(pieces),
        "codes": CodeBatch(codes, book),
    }
    weight, bias, lots = torch.randn(classes, dimension), torch.zeros(classes), torch.rand(BATCH)
    for name, batch in batches.items():
        scoring = seconds(lambda own=batch: own.scores(Panels.of(weight), bias)) / BATCH
        steps = -batch.scores(Panels.of(weight), bias).softmax(1)
        count = rounded(steps, lots).count_nonzero() / BATCH
        stepping = seconds(partial(batch.step, weight, steps, bias, lots)) / BATCH
        print(
            f"{name:6}  scores {1e6 * scoring:.1f} µs, {limit / scoring:.1f} times as fast; "
            f"{count:.0f} steps {1e6 * stepping:.1f} µs"
        )


if __name__ == "__main__":
    main()
