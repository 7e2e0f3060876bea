"""What a block of SGD asks of a GPU, as the pretend one counts it."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

from fvsvm.runtime.compute import computing
from fvsvm.store import reader
from fvsvm.store.codecs.pq import ProductCodec
from fvsvm.store.codecs.sq8 import ScalarQuantizer
from fvsvm.store.dataset import Splits
from fvsvm.store.vectors import VectorSet
from fvsvm.svm import engines
from fvsvm.svm.config import Candidate
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.svm.losses import LOSSES, loss_schemas
from fvsvm.training import plan as planning
from fvsvm.training import solver as solving
from fvsvm.training.config import SgdSettings
from fvsvm.training.fit import fit
from fvsvm.training.moments import Moments
from fvsvm.training.plan import Shape, make_plan
from fvsvm.training.solver import Solver
from fvsvm.training.spaces import Space
from tests.gpu import pretend
from tests.problems import blobs, dataset, several_labels

BLOCK, BLOCKS, DIMENSION = 64, 12, 128


def _stored(x, codec):
    if codec == "none":
        return VectorSet.of(x)
    centroids = torch.tensor(x[:256]).view(256, -1, 8).transpose(0, 1)
    own = (
        ProductCodec(centroids) if codec == "pq" else ScalarQuantizer.from_vectors(VectorSet.of(x))
    )
    return VectorSet([(own.encode(torch.tensor(x)).numpy(), own)], x.shape[1])


@contextmanager
def many_classes():
    """Makes over 30 classes many. A step then scores 20, or twice its batch."""
    with (
        patch.object(planning, "MANY_CLASSES", 30),
        patch.multiple(solving, MANY_CLASSES=30, SAMPLED_CLASSES=20),
    ):
        yield


def default_blocks(loss="auto", problem="short", codec="none", space="resident"):
    """What a fit with no settings selects, and the calls in each block of each of its passes."""
    x, y = {
        "short": lambda: blobs(400, 10, 32, signal=0.5),
        "long": lambda: blobs(400, 10, 96, signal=0.5),
        "gram": lambda: blobs(90, 3, 96, signal=0.5),
        "several": several_labels,
        "many": lambda: blobs(400, 50, 32, signal=1),
    }[problem]()
    data = dataset(x, y).with_vectors(_stored(x.astype(np.float32), codec))
    is_held_out, step, blocks = np.arange(len(x)) < max(len(x) // 6, 50), Solver.step, []

    def counted(solver, block):
        with pretend.traced() as calls:
            step(solver, block)
        if solver.svm.candidates[0].eta:
            blocks.append(calls)

    with (
        computing(),
        many_classes() if problem == "many" else nullcontext(),
        patch.object(planning, "SHORT", 64),
        patch.object(Solver, "step", counted),
        patch.object(reader, "_RESIDENT_SHARE", 0.5 * (space == "resident")),
        patch.object(reader, "WINDOW_BYTES", data.vectors.nbytes // 3),
    ):
        splits = Splits(data.take(~is_held_out), data.take(is_held_out), data)
        settings = loss_schemas()[loss](loss), SgdSettings(max_epochs=2)
        fitted = fit(splits, *settings, seed=0, device=pretend.GPU)
    assert (fitted.basis is not None) == (problem == "gram")
    return fitted.selected, blocks


def settled_blocks(loss, decay=0.0, codec="none", space="resident", batch_size=1, eta=None):
    """For each block of a second pass: its waits, its rounds, and its calls in and around those."""
    x, y = blobs(BLOCK * BLOCKS, 10, DIMENSION, signal=0.3)
    x = (x / np.sqrt(DIMENSION)).astype(np.float32)
    data, kind = dataset(x, y).with_vectors(_stored(x, codec)), LOSSES[loss]
    sgd = SgdSettings(
        weight_decay=decay, batch_size=batch_size, start="zero", precondition="none", average=True
    )
    plan = make_plan(Shape.of(data), kind.Settings(loss), sgd)
    plan = replace(plan, moments=Moments.of(data.vectors))
    candidate = Candidate(eta or kind.default_eta, decay, 4.0, decaying=bool(decay))
    settle, rounds, found = engines.settle, [], []

    def counting(one_round, *arguments, **options):
        def counted(steps):
            before = len(calls)
            steps = one_round(steps)
            rounds.append(len(calls) - before)
            return steps

        return settle(counted, *arguments, **options)

    with (
        computing(),
        patch.object(engines, "settle", counting),
        patch.object(LinearSvm, "block_size", lambda _: BLOCK),
        patch.object(reader, "_RESIDENT_SHARE", 0.5 * (space == "resident")),
    ):
        with patch.object(Space, "rows_at_a_time", lambda _: BLOCK):
            own = Space(data.vectors, torch.float32, pretend.GPU, plan.centre)
            solver = Solver(plan, own, data, [candidate])
        for epoch in range(2):
            solver.begin_epoch(epoch)
            for block in solver.blocks:
                rounds.clear()
                with pretend.traced() as calls:
                    solver.step(block)
                waits, names = sum(call.waits for call in calls), [call.name for call in calls]
                found.append((waits, list(rounds), len(calls) - sum(rounds), names))
    return found[BLOCKS + 1 : -1]  # the ends of a pass open its windows, and take a snapshot
