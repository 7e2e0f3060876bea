"""The validation accuracy of a grid of β and η, with no candidate dropped, on a large set.

    python benchmarks/grid.py PHOTOS

All candidates share one Gram matrix, so the set's size squared must fit in memory.
"""

import argparse
import math
from pathlib import Path

import torch
from photo_vectors import photo_vectors

from fvsvm._forecast import Forecast, Stage
from fvsvm._labels import Labels
from fvsvm.store._dataset import Dataset, Splits
from fvsvm.svm._settings import Candidate, OneVsRestSettings
from fvsvm.training._method import Method
from fvsvm.training._moments import Moments
from fvsvm.training._pacer import Pacer
from fvsvm.training._settings import SgdSettings
from fvsvm.training._spaces import GramSpace
from fvsvm.training._trial import Trial

BETAS = 16, 64, 256, math.inf
ETAS = 0.1, 0.316, 1.0  # for vectors of unit length
PASSES = 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parts = photo_vectors(parser.parse_args().photos, "fv_small", "train val")
    names = range(parts[0].y.max() + 1)
    train, val = (Dataset.of(x, Labels.of(y, names)) for x, y in parts)
    vectors = train.concat(val).vectors
    method = Method(
        OneVsRestSettings("ovr"), SgdSettings(weight_decay=0), Moments.of(vectors), 0, 1
    )
    space = GramSpace(vectors, torch.float32, torch.device("cpu"), method.centre)
    for beta in BETAS:
        trial = Trial(Pacer("Grid", Stage(Forecast())), method, space, [Splits(train, val)], PASSES)
        trial.race.retire = lambda _: None
        trial.start([Candidate(eta / method.squared_norm, beta=beta) for eta in ETAS])
        for _ in range(PASSES):
            trial.run_epoch()
        cells = (f"η {c.candidate.eta:.3g}: {max(c.values):.1%}" for c in trial.race.curves)
        print(f"β {beta:<4}", *cells, sep="   ", flush=True)


if __name__ == "__main__":
    main()
