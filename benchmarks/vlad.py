"""The VLAD coder against VLFeat's `vl_vlad_encode`, on one thread.

    python benchmarks/vlad.py [PHOTOS]

Both code each photo's SIFT descriptors, after PCA to 64, with the same 256 Gaussians. VLFeat
computes its own posteriors, which is part of its time. For a soft assignment, those under fvsvm's
threshold are dropped, as VLFeat's Fisher coder drops small ones; the last column keeps them.
"""

import argparse
from itertools import product
from pathlib import Path

import numpy as np
import torch
from encoding import read_photos
from threadpoolctl import threadpool_limits
from timing import compare
from torch import Tensor
from vlfeat import VLAD_COMPONENTS, VLAD_ROOT, VLFeat, Vocabulary

from fvsvm.features._descriptor import Batch
from fvsvm.features._em import fit_gmm
from fvsvm.features._gmm import POSTERIOR_THRESHOLD
from fvsvm.features._pca import fit_pca
from fvsvm.features._sift import DenseSift
from fvsvm.features._vlad import VladCoder

COUNT = 5


def report(coder: VladCoder, sets: list[Tensor], peer: VLFeat, vocabulary: Vocabulary) -> None:
    flags = VLAD_ROOT * (coder.power == 0.5) | VLAD_COMPONENTS * coder.intra
    words = np.eye(len(vocabulary.weights), dtype=np.float32)

    def ours() -> np.ndarray:
        return np.concatenate([coder(Batch.of([x], [torch.zeros(len(x), 2)])) for x in sets])

    def theirs(threshold: float = POSTERIOR_THRESHOLD) -> np.ndarray:
        vectors = []
        for x in sets:
            shares = peer.posteriors(x.numpy(), vocabulary)
            if coder.assignment == "hard":
                shares = words[shares.argmax(1)]
            else:
                shares *= shares >= threshold
            vectors.append(peer.vlad(x.numpy(), vocabulary.means, shares, flags))
        return np.stack(vectors)

    cosine, with_all = ((ours() * each).sum(1, np.float64).min() for each in (theirs(), theirs(0)))
    mine, other, _ = compare(ours, theirs, rounds=3, items=len(sets))
    cells = coder.assignment, coder.power, coder.intra, f"{mine:.1f}", f"{other:.1f}"
    print(
        "|",
        *(f"{c} |" for c in (*cells, f"{other / mine:.1f}", f"{cosine:.5f}", f"{with_all:.5f}")),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?")
    folder, peer, sift = parser.parse_args().photos, VLFeat(), DenseSift()
    threadpool_limits(1)
    torch.set_num_threads(1)
    sets = [sift(pixels)[0] for pixels in read_photos(folder)]
    sample = torch.cat([each[::13] for each in sets])
    pca = fit_pca(sample, 64)
    gmm = fit_gmm(pca(sample), 256, iterations=10, seed=0)
    parts = pca.mean, pca.axes, gmm.weights, gmm.means, gmm.variances
    vocabulary = Vocabulary(*(each.contiguous().numpy() for each in parts))
    timed = [pca(each) for each in sets[:COUNT]]
    print(
        "| Assignment | Power | Intra | fvsvm, ms | VLFeat, ms | Ratio | Least cosine | With all |"
    )
    for assignment, (power, intra) in product(
        ("soft", "hard"), ((1, False), (0.5, False), (0.5, True))
    ):
        report(VladCoder(gmm, ["1x1"], assignment, intra, power=power), timed, peer, vocabulary)


if __name__ == "__main__":
    main()
