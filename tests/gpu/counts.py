"""What a block of SGD asks of a GPU, as the pretend one counts it."""

from unittest.mock import patch

import numpy as np
import torch

from fvsvm.runtime.compute import computing
from fvsvm.store import reader
from fvsvm.store.codecs.pq import ProductQuantizer
from fvsvm.store.codecs.sq8 import ScalarQuantizer
from fvsvm.store.vectors import VectorSet
from fvsvm.svm import engines
from fvsvm.svm.config import Candidate
from fvsvm.svm.linear_svm import LinearSvm
from fvsvm.svm.losses import LOSSES
from fvsvm.training.config import SgdSettings
from fvsvm.training.moments import Moments
from fvsvm.training.plan import TrainingPlan
from fvsvm.training.solver import Solver
from fvsvm.training.spaces import GramSpace, Space
from tests.gpu import pretend
from tests.problems import blobs, dataset

BLOCK, BLOCKS, DIMENSION = 64, 12, 128


def _stored(x, codec):
    if codec == "none":
        return VectorSet.of(x)
    centroids = torch.tensor(x[:256]).view(256, -1, 8).transpose(0, 1)
    own = ProductQuantizer(centroids) if codec == "pq" else ScalarQuantizer.fit(VectorSet.of(x))
    return VectorSet([(own.encode(torch.tensor(x)).numpy(), own)], DIMENSION)


def settled_blocks(loss, decay=0.0, codec="none", space="resident", batch_size=1, eta=None):
    """For each block of a second pass: its waits, its rounds, and its calls in and around those."""
    x, y = blobs(BLOCK * BLOCKS, 10, DIMENSION, signal=0.3)
    x = (x / np.sqrt(DIMENSION)).astype(np.float32)
    data, kind = dataset(x, y).with_vectors(_stored(x, codec)), LOSSES[loss]
    sgd = SgdSettings(weight_decay=decay, precondition="none", average=True)
    plan = TrainingPlan(kind.Settings(loss), sgd, Moments.of(data.vectors), 0, batch_size)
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
        where = GramSpace if space == "gram" else Space
        with patch.object(where, "rows_at_a_time", lambda _: BLOCK):
            own = Space(data.vectors, torch.float32, pretend.GPU, plan.centre)
            own = GramSpace(own, own.gram()) if where is GramSpace else own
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
