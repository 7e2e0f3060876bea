"""An H100's times, calculated without one from the calls that the pretend GPU counts.

    python benchmarks/gpu_estimate.py EXTRACTION    # a folder from fvsvm.extract

The extraction's real vectors give the rounds that a block runs. One block of each shape is then
traced at two small dimensions, and each call's bytes and multiplications are extended to the real
one. The host queues the calls one after another, and stops where it must wait. Its own work on a
pass, such as the shuffle, is timed here at full size.
"""

import argparse
import dataclasses
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from synthetic import repeated, write_store

from fvsvm._compute import computing
from fvsvm._labels import Labels
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.store import _vector_set
from fvsvm.store._dataset import Dataset
from fvsvm.svm import _engines
from fvsvm.svm._settings import DEVICE_BLOCK, OneVsRestSettings
from fvsvm.svm._weights import DenseWeights
from fvsvm.training._grid import Grids
from fvsvm.training._method import Method
from fvsvm.training._moments import Moments
from fvsvm.training._settings import SgdSettings
from fvsvm.training._solver import Solver
from fvsvm.training._spaces import DenseSpace

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.gpu import pretend

DIMENSION, TRACED, SNAPSHOT_BLOCKS = 131_072, (64, 128), 16
# The passes of a run on Tiny ImageNet with `fv`: how many, of how many candidates and samples. The
# refit visits its new samples twice.
TINY_PASSES = (3, 2, 80_000), (6, 1, 80_000), (3, 1, 120_000)
TINY_SCORED = 9 * 5000 + 5000 + 20_000  # for the search, the calibration and the validation figure


class Card(NamedTuple):
    """Rates are for a second, and the rest are seconds."""

    tf32: float = 400e12  # operations
    float32: float = 50e12
    memory: float = 3e12  # bytes
    bus: float = 25e9
    queueing: float = 10e-6  # of a call, on the host
    least: float = 3e-6  # of a call, on the device

    def slower(self, share: float) -> "Card":
        return Card(*(share * rate for rate in self[:4]), *(each / share for each in self[4:]))

    def seconds(self, calls: list[pretend.Call]) -> float:
        """Of a block that follows one like it."""
        host = device = 0.0
        ends = []
        for _ in range(2):
            for call in calls:
                computing = 2 * call.multiplications / (self.tf32 if call.is_tf32 else self.float32)
                host += self.queueing
                device = max(device, host) + max(computing, call.values / self.memory, self.least)
                host = device if call.waits else host
            ends.append(device)
        return ends[1] - ends[0]


def solver_of(data: Dataset, candidates: int, space: type[DenseSpace] = DenseSpace) -> Solver:
    """With the first candidates of a large set's search."""
    sgd = SgdSettings(weight_decay=0, precondition="none", average=True)
    moments = Moments.of(data.sample(64).vectors)._replace(samples=len(data))
    method = Method(OneVsRestSettings("ovr"), sgd, moments, 0, 1, is_brief=True)
    grid = Grids(method, method.task(data))
    with patch.object(DenseSpace, "rows_at_a_time", lambda _: DEVICE_BLOCK):
        own = space(data.vectors, torch.float32, pretend.GPU, method.centre)
        return Solver(method, own, data, [*map(grid.candidate, grid.start()[:candidates])])


def real_rounds(folder: Path) -> int:
    """The mean that a block runs in the second of two passes."""
    names, y = np.unique(np.load(folder / "labels.npy"), return_inverse=True)
    data = Dataset.of(np.load(folder / "vectors.npy", "r"), Labels.of(y, names.tolist()))
    solver, found = solver_of(data, 2), []
    for epoch in range(2):
        solver.begin_epoch(epoch)
        for block in solver.blocks:
            with pretend.traced() as calls:
                solver.step(block)
            found.append((sum(c.name == "aten::addmm" for c in calls), sum(c.waits for c in calls)))
    rounds, waits = zip(*found[len(solver.blocks) :], strict=True)
    print(f"Rounds of each block in the second pass: {rounds}\nWaits: {waits}")
    return round(statistics.mean(rounds))


def traced(classes: int, candidates: int, rounds: int) -> dict[str, list[pretend.Call]]:
    """The calls of a block's steps, of a snapshot, and of a block's validation."""
    settle, found = _engines.settle, []
    likely = round((rounds - 2) / 1.5)

    def fixed(one_round: Callable, start: torch.Tensor, _: int, **options: bool) -> object:
        def settled(steps: torch.Tensor) -> torch.Tensor:
            one_round(steps)
            return steps

        return settle(settled, start, likely, **options)

    for dimension in TRACED:
        with tempfile.TemporaryDirectory() as scratch, patch.object(_engines, "settle", fixed):
            data = write_store(Path(scratch), 2 * DEVICE_BLOCK, classes, dimension)
            solver = solver_of(data, candidates)
            solver.begin_epoch(0)
            solver.step(solver.blocks[0])
            with pretend.traced() as steps:
                solver.step(solver.blocks[1]._replace(ends_with_snapshot=False))
            with pretend.traced() as snapshot:
                solver.svm.snapshot()
            val = data.sample(DEVICE_BLOCK)
            with pretend.traced() as validation:
                for _, scores in solver.space.scores(solver.svm.result, val):
                    Scorecard(val).add(scores)
        found.append({"steps": steps, "snapshot": snapshot, "validation": validation})
    calls = {k: [*map(extended, found[0][k], found[1][k])] for k in found[0]}
    return calls | {"steps": [each for call in calls["steps"] for each in launches(call)]}


def launches(call: pretend.Call) -> list[pretend.Call]:
    """A round's ``addmm`` first copies the scores, which are a third of what it touches."""
    copy = pretend.Call("aten::copy_", False, call.values * 2 // 3)
    return [copy, call] if call.name == "aten::addmm" else [call]


def extended(small: pretend.Call, large: pretend.Call) -> pretend.Call:
    assert small.name == large.name
    times = (DIMENSION - TRACED[0]) // (TRACED[1] - TRACED[0])
    sizes = {k: (getattr(small, k), getattr(large, k)) for k in ("values", "multiplications")}
    return small._replace(**{key: a + times * (b - a) for key, (a, b) in sizes.items()})


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def reading_seconds(data: Dataset) -> float:
    """The host's, for a sample's codes. Like torch, it uses its pinned memory again."""
    pinned = torch.zeros(len(data), DIMENSION // 8, dtype=torch.uint8)
    window = np.arange(len(data)), slice(None), torch.device("meta")
    with patch.object(_vector_set, "empty_for", lambda _, shape, __: pinned[: shape[0]]):
        times = [timed(lambda: data.vectors.gather(*window)) for _ in range(5)]
    return statistics.median(times) / len(data)


class Weightless(DenseSpace):
    """For timing the host's work on a pass."""

    _keeps = False

    def zero_weights(self, rows: int) -> DenseWeights:
        return DenseWeights(rows, 1, self.dtype, self.device)


def planning(part: Dataset, samples: int, classes: int) -> float:
    data = repeated(part, samples)
    labels = Labels.of(np.arange(samples) * classes // samples, range(classes))
    solver = solver_of(dataclasses.replace(data, labels=labels), 1, Weightless)
    solver.begin_epoch(0)
    return timed(lambda: (solver.begin_epoch(1), solver._read_from(0)))


def pass_seconds(card: Card, calls: dict[str, list[pretend.Call]], samples: int) -> float:
    block = card.seconds(calls["steps"]) + card.seconds(calls["snapshot"]) / SNAPSHOT_BLOCKS
    return samples / DEVICE_BLOCK * block


@computing()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extraction", type=Path, nargs="?")
    parser.add_argument("--rounds", type=int, help="in place of an extraction")
    options = parser.parse_args()
    pretend.install()
    rounds = options.rounds or real_rounds(options.extraction)
    cards = Card(), Card().slower(0.7)
    with tempfile.TemporaryDirectory() as scratch:
        part = write_store(Path(scratch), 32_768, 200, DIMENSION)
        reading = reading_seconds(part)
        measuring = timed(lambda: Moments.of(part.vectors))
        shapes = {"ILSVRC": (1_200_000, 1000), "ImageNet10K": (4_500_000, 10_184)}
        plans = {name: planning(part, *shape) for name, shape in shapes.items()}
        plans["Tiny"] = planning(part, 100_000, 200)
    print(f"The host reads {DIMENSION / 8 / reading / 1e9:.1f} GB of codes a second")

    for name, (samples, classes) in shapes.items():
        calls, stored = traced(classes, 1, rounds), samples * DIMENSION / 8
        streams = stored > 30e9  # of a card's 80 GB
        on_device = (pass_seconds(c, calls, samples) + streams * stored / c.bus for c in cards)
        totals = [plans[name] + max(each, streams * samples * reading) for each in on_device]
        steps = calls["steps"]
        print(
            f"{name}: {totals[0]:.1f} s a pass, and {totals[1]:.1f} s at 70% of the rates. "
            f"The host plans for {plans[name]:.1f} s. A block has {len(steps)} calls, "
            f"{2 * sum(c.multiplications for c in steps) / 1e12:.2f} TFLOP and "
            f"{sum(c.values for c in steps) / 1e9:.1f} GB, and takes "
            f"{1e3 * cards[0].seconds(steps):.1f} ms"
        )

    side_by_side = {count: traced(200, count, rounds) for count in (1, 2)}
    importing = timed(lambda: subprocess.check_call([sys.executable, "-c", "import lightning"]))
    planned = sum(passes for passes, _, _ in TINY_PASSES) * plans["Tiny"]
    host = importing + measuring + 100_000 * reading + planned
    totals = [
        host
        + sum(passes * pass_seconds(c, side_by_side[m], n) for passes, m, n in TINY_PASSES)
        + TINY_SCORED / DEVICE_BLOCK * c.seconds(side_by_side[2]["validation"])
        for c in cards
    ]
    print(
        f"Tiny ImageNet's training: {totals[0]:.1f} s, and {totals[1]:.1f} s at 70% of the rates, "
        f"of which the host takes {host:.1f} s"
    )


if __name__ == "__main__":
    main()
