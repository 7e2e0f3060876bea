"""Is `nn.FisherVector` with no gradient as fast as the bare kernels, and what does torch cost?

    python benchmarks/fisher_layer.py

All sides code the same descriptors, of crops of scikit-learn's two sample photos, on one thread.
"""

import statistics
import time
from collections.abc import Callable

import numpy as np
import torch
from sklearn.datasets import load_sample_images

from fvsvm import nn
from fvsvm.nn.gaussians import Gaussians
from fvsvm.nn.gmm import mixture_tensors
from fvsvm.nn.kernels.fisher import Options, find_zones, fisher_vector
from fvsvm.nn.kernels.gmm import accumulate

ROUNDS = 15
# Gaussians, the size of a photo, the levels of its pyramid, and the photos in a call.
CASES = (
    (256, (274, 365), 5, 1),
    (256, (274, 365), 5, 8),
    (32, (173, 231), 3, 1),
    (32, (64, 64), 3, 64),
)


def bare_kernels(fisher: nn.FisherVector, x: torch.Tensor, positions: torch.Tensor) -> Callable:
    """Return a call of the kernels alone, for which all is laid out and allocated beforehand."""
    gaussians, regions = Gaussians(**mixture_tensors(fisher.gmm)), fisher.regions
    mixture, constants, members = gaussians.mixture, gaussians.constants, regions.membership.numpy()
    cuts = [np.float32(each) for each in (regions.y_cuts, regions.x_cuts)]
    rows, places, mask = x.numpy(), positions.numpy(), np.ones(len(positions), bool)
    moments = torch.empty(regions.zone_count, len(gaussians.weights), 2 * x.shape[2]).numpy()
    counts, options = np.empty_like(moments[..., 0]), Options(np.array([1, 2]), True, False, True)
    vectors = np.empty((len(x), len(members), fisher.width), np.float32)

    def run() -> np.ndarray:
        for descriptors, vector in zip(rows, vectors, strict=True):
            zones, sizes = find_zones(places, mask, *cuts)
            counts[:] = moments[:] = 0
            accumulate(descriptors, zones, mixture, fisher.threshold, counts, moments)
            fisher_vector(sizes, counts, moments, members, constants, options, vector)
        return vectors.reshape(len(x), -1)

    return run


def milliseconds(work: Callable) -> float:
    start = time.thread_time()
    work()
    return 1000 * (time.thread_time() - start)


def measure(gaussians: int, size: tuple[int, int], scales: int, count: int) -> None:
    wholes = torch.tensor(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 255
    corners = np.random.default_rng(0).integers(0, 150, (max(count, 8), 2))
    crops = [wholes[n % 2, :, y:, x:][:, : size[0], : size[1]] for n, (y, x) in enumerate(corners)]
    descriptors, positions = nn.DenseSIFT(scales=scales)(torch.stack(crops))
    x = nn.PCA(64, 128).fit(descriptors)(descriptors)
    gmm = nn.GaussianMixture(gaussians, 64).fit(x, iterations=10)
    fisher, x = nn.FisherVector(gmm, regions=["1x1", "3x1"]), x[:count]

    def module() -> torch.Tensor:
        return fisher(x, positions=positions)

    kernels = bare_kernels(fisher, x, positions)
    with torch.no_grad():
        assert np.array_equal(module(), kernels())
        pairs = [(milliseconds(kernels), milliseconds(module)) for _ in range(ROUNDS)]
    trained = min(milliseconds(lambda: module().sum().backward()) for _ in range(2))
    bare, own = (statistics.median(each) / count for each in zip(*pairs, strict=True))
    ratio = statistics.median(theirs / ours for theirs, ours in pairs)
    shape = f"{gaussians:9} {x.shape[1]:11,} {count:6}"
    print(f"{shape} {bare:8.2f} {own:7.2f} {ratio:6.2f} {trained / count:14.1f}")


def main() -> None:
    torch.set_num_threads(1)
    print("Gaussians descriptors photos  kernels  module  speed  with gradient   (ms a photo)")
    for case in CASES:
        measure(*case)


if __name__ == "__main__":
    main()
