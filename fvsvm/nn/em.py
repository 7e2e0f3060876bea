"""Fit a Gaussian mixture by expectation maximisation (EM), from a k-means start."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from fvsvm.nn.gaussians import Gaussians, Statistics, argmax_linear
from fvsvm.runtime.compute import uses_cpu_kernels
from fvsvm.runtime.devices import BlockSize, exact_products
from fvsvm.runtime.logging import progress_bar
from fvsvm.runtime.threads import parallel_map

VARIANCE_FLOOR = 0.01  # of each dimension's overall variance
_EM_CHUNK = 8192
_DEVICE_VALUES = 1 << 25  # log-densities at a time, on a GPU
_EM_THRESHOLD = 1e-5  # posteriors under this move no parameter measurably
_EMPTY = 0.5  # a Gaussian that explains less than this many descriptors is reseeded
_TOLERANCE = 1e-4  # EM stops at a smaller gain, in nats per descriptor and dimension
_KMEANS_SAMPLES_PER_CENTRE = 256
_KMEANS_ITERATIONS = 4
_SEEDING_SAMPLES_PER_CENTRE = 32
# All that the next iteration of EM depends on: the standardised "gmm" by its tensors, the mean
# log-likelihood before each iteration so far ("history"), and the generator's state ("random").
State = dict[str, Any]


def fit_gaussians(
    descriptors: Tensor,
    gaussians: int,
    *,
    iterations: int,
    seed: int,
    floor: float = VARIANCE_FLOOR,
    spread: bool = False,
    saved: State | None = None,
    save: Callable[[State], None] = lambda _: None,
) -> Gaussians:
    """Fit a GMM to descriptors (T, d) from a k-means start, in at most ``iterations`` of EM.

    ``floor`` and ``spread`` are as in ``ExpectationMaximisation``. ``save`` is given the state
    after each iteration, and a fit resumes from one that was ``saved``.
    """
    em = ExpectationMaximisation(descriptors, gaussians, floor)
    state = saved or em.start(seed, spread)
    with progress_bar("Gaussians", "iterations") as bar:
        bar.update(len(state["history"]))
        while len(state["history"]) < iterations and not em.has_converged(state):
            state = em.step(state)
            save(state)
            bar.update()
    return em.gmm(state)


class ExpectationMaximisation:
    """The steps of EM on descriptors (T, d), each from one ``State`` to the next.

    The E step sums the ``Statistics`` S0, S1 and S2. The M step sets, for each Gaussian,

        w = S0 / T        μ = S1 / S0        σ² = max(S2 / S0 − μ², floor)

    It runs on standardised values, since float32 cannot hold a small variance beside a large mean.
    """

    def __init__(self, descriptors: Tensor, gaussians: int, floor: float = VARIANCE_FLOOR) -> None:
        self._descriptors, self._gaussians, self._floor = descriptors, gaussians, floor
        self._mean, self._std = _mean_and_std(descriptors)
        self._block = BlockSize(_DEVICE_VALUES // gaussians)

    def start(self, seed: int, spread: bool = False) -> State:
        """Return the first state, whose Gaussians are the k-means clusters of a random sample.

        The first centres are random descriptors, or with ``spread`` those of k-means++. That finds
        clusters that lie apart. On dense SIFT it takes longer, for much the same likelihood.
        """
        random = torch.Generator().manual_seed(seed)
        picks = torch.randperm(len(self._descriptors), generator=random)
        sample = self._descriptors[picks[: self._gaussians * _KMEANS_SAMPLES_PER_CENTRE]]
        # Clusters are found in the descriptors' own geometry, which standardising would distort.
        sample, count = sample - self._mean, self._gaussians
        centres = _spread_centres(sample, count, random) if spread else sample[:count]
        for _ in range(_KMEANS_ITERATIONS):
            clusters = _clusters(sample, centres, self._std, self._block)
            centres = self._maximisation(clusters, random).means * self._std
        gmm = self._maximisation(clusters, random)
        return {"gmm": gmm.tensors(), "history": [], "random": random.get_state()}

    def step(self, state: State) -> State:
        """Return the state after one more E step and M step."""
        random = torch.Generator().set_state(state["random"])
        statistics = self._expectation(self._standardised_gmm(state))
        gmm = self._maximisation(statistics, random)
        mean = statistics.log_likelihood / len(self._descriptors) - self._std.double().log().sum()
        history = [*state["history"], mean.item()]
        return {"gmm": gmm.tensors(), "history": history, "random": random.get_state()}

    def has_converged(self, state: State) -> bool:
        """Return True if the log-likelihood last rose by less than the tolerance."""
        history, tolerance = state["history"], _TOLERANCE * self._descriptors.shape[1]
        return len(history) > 1 and history[-1] - history[-2] < tolerance

    def gmm(self, state: State) -> Gaussians:
        """Return a state's GMM in the descriptors' own units."""
        gmm = self._standardised_gmm(state)
        return Gaussians(
            gmm.weights, gmm.means * self._std + self._mean, gmm.variances * self._std**2
        )

    def _standardised_gmm(self, state: State) -> Gaussians:
        device = self._descriptors.device
        return Gaussians(**{name: tensor.to(device) for name, tensor in state["gmm"].items()})

    def _expectation(self, gmm: Gaussians) -> Statistics:
        def of_chunk(chunk: Tensor) -> Statistics:
            zones = torch.zeros(1, len(chunk), dtype=torch.int64, device=chunk.device)
            x = (chunk - self._mean).div_(self._std)
            return gmm.statistics(x[None], zones, 1, _EM_THRESHOLD)

        return _sum_over_chunks(of_chunk, self._descriptors, self._block)

    def _maximisation(self, statistics: Statistics, random: torch.Generator) -> Gaussians:
        """Return the GMM of the M step. An empty Gaussian is reseeded from another."""
        counts, dtype = statistics.counts.clone(), self._descriptors.dtype
        means, squares = (statistics.moments / counts.clamp(min=1e-30)[:, None]).chunk(2, dim=1)
        variances = (squares - means * means).clamp(min=self._floor)
        for empty in (counts < _EMPTY).nonzero()[:, 0].tolist():
            # Split the Gaussian with the most scatter, into halves so close that the likelihood
            # holds. One on the floor, as over many equal descriptors, would gain nothing by it.
            donor = (counts * ((variances - self._floor).sum(1) + 1e-9)).argmax()
            noise = torch.randn(means.shape[1], generator=random, dtype=means.dtype).to(
                means.device
            )
            shift = 0.05 * noise / noise.norm() * variances[donor].sqrt()
            counts[empty] = counts[donor] = counts[donor] / 2
            means[empty], variances[empty] = means[donor] + shift, variances[donor]
            means[donor] -= shift
        return Gaussians((counts / counts.sum()).to(dtype), means.to(dtype), variances.to(dtype))


def _spread_centres(sample: Tensor, count: int, random: torch.Generator) -> Tensor:
    """Pick centres from a shuffled sample by Arthur and Vassilvitskii's greedy k-means++.

    Each is the best of a few rows, drawn by their squared distance from the centres so far.
    """
    rows = sample[: max(count * _SEEDING_SAMPLES_PER_CENTRE, _EM_CHUNK)].cpu().double()
    squares = rows.square().sum(1)

    def distances(some: Tensor) -> Tensor:
        return (squares[some, None] + squares).addmm_(rows[some], rows.T, alpha=-2).clamp_(1e-300)

    picks, nearest = [0], distances(torch.tensor([0]))[0]
    for _ in range(count - 1):
        drawn = nearest.multinomial(2 + count.bit_length(), replacement=True, generator=random)
        outcomes = distances(drawn).minimum(nearest)
        best = outcomes.sum(1).argmin()
        picks.append(int(drawn[best]))
        nearest = outcomes[best]
    return sample[picks]


def _clusters(sample: Tensor, centres: Tensor, std: Tensor, block: BlockSize) -> Statistics:
    """Return the standardised statistics of the rows that are nearest to each centre."""

    def assign(chunk: Tensor) -> Statistics:
        nearest, x = argmax_linear(chunk, centres, -0.5 * centres.square().sum(1)), chunk / std
        powers = torch.cat([x, x * x, x.new_ones(len(x), 1)], dim=1)
        if uses_cpu_kernels(x):
            sums = x.new_zeros(len(centres), powers.shape[1]).index_add_(0, nearest, powers)
        else:  # a product with one-hot rows is deterministic on a GPU, where `index_add_` is not
            sums = x.new_zeros(len(x), len(centres)).scatter_(1, nearest[:, None], 1).T @ powers
        return Statistics(sums[None, None, :, -1], sums[None, None, :, :-1], x.new_zeros(1))

    return _sum_over_chunks(assign, sample, block)


def _mean_and_std(descriptors: Tensor) -> tuple[Tensor, Tensor]:
    """Return each dimension's mean and standard deviation, the latter kept above zero."""
    chunks, total = descriptors.split(_EM_CHUNK), len(descriptors)
    mean = torch.stack(list(parallel_map(lambda c: c.double().sum(0), chunks))).sum(0) / total
    squares = list(parallel_map(lambda c: (c - mean).square().sum(0), chunks))
    std = (torch.stack(squares).sum(0) / total).sqrt()
    # A constant dimension, such as a dead ReLU's, takes the others' scale. With a tiny variance, it
    # would drown them as soon as a descriptor differed in it.
    varies = std > 1e-12 * mean.abs()
    std = std.where(varies, std.where(varies, torch.nan).nanmedian().nan_to_num(0))
    # Rounding noise is not information.
    least = max(1e-5 * std.max().item(), 1e-6 * mean.abs().max().item())
    least = least if least > 1e-14 else 1e-6
    return mean.to(descriptors.dtype), std.clamp(min=least).to(descriptors.dtype)


def _sum_over_chunks(
    function: Callable[[Tensor], Statistics], descriptors: Tensor, block: BlockSize
) -> Statistics:
    """Add up, in float64 and in a fixed order, the statistics of each chunk, or a GPU's block."""

    def on_device(cut: slice) -> Statistics:
        with exact_products(descriptors.device):
            return function(descriptors[cut])

    if uses_cpu_kernels(descriptors):
        parts = parallel_map(function, descriptors.split(_EM_CHUNK))
    else:
        parts = block.map(on_device, len(descriptors))
    total = [part.double() for part in next(parts)]
    for statistics in parts:
        for running, part in zip(total, statistics, strict=True):
            running += part
    counts, moments, log_likelihood = total
    return Statistics(counts[0, 0], moments[0, 0], log_likelihood[0])
