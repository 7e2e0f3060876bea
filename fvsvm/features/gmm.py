"""The Gaussian mixture model (GMM) of the descriptors: its statistics, and its fit by EM."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fvsvm.features.kernels import uses_numba
from fvsvm.runtime.compute import linear, uses_cpu_kernels
from fvsvm.runtime.devices import BlockSize, exact_products
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import progress_bar
from fvsvm.runtime.threads import parallel_map

if TYPE_CHECKING:
    from fvsvm.features.kernels.gmm import Mixture

POSTERIOR_THRESHOLD = 1e-4  # the coders drop posteriors under this
_ARGMAX_CHUNK = 512  # descriptors whose log-densities stay in the CPU's second-level cache
_DENSE_CHUNK = 8192  # descriptors at a time in the torch definition, on a CPU

# For EM
VARIANCE_FLOOR = 0.01  # of each dimension's overall variance
_EM_CHUNK = 8192
_DEVICE_VALUES = 1 << 25  # log-densities at a time, on a GPU
_EM_THRESHOLD = 1e-5  # posteriors under this move no parameter measurably
_EMPTY = 0.5  # a Gaussian that explains less than this many descriptors is reseeded
_TOLERANCE = 1e-4  # EM stops at a smaller gain, in nats per descriptor and dimension
_KMEANS_SAMPLES_PER_CENTRE = 256
_KMEANS_ITERATIONS = 4
# All that the next iteration of EM depends on: the standardised "gmm" as a state dict, the mean
# log-likelihood before each iteration so far ("history"), and the generator's state ("random").
State = dict[str, Any]


class Statistics(NamedTuple):
    """Sums over descriptors, weighted by their posteriors γ, for each zone of an image.

    Zones are the pieces that the regions cut an image into: see ``Regions``. EM has just one.
    """

    counts: Tensor  # (..., zones, K): S0 = Σγ
    moments: Tensor  # (..., zones, K, 2D): S1 = Σγx, then S2 = Σγx²
    log_likelihood: Tensor  # (...)


class Gmm(nn.Module):
    """A mixture of K Gaussians with diagonal covariances, which is fixed once it is built.

        p(x)   = Σ_k w_k N(x; μ_k, σ_k²)
        γ_k(x) = w_k N(x; μ_k, σ_k²) / p(x)

    w are the ``weights`` (K,), μ the ``means`` (K, D), σ² the ``variances`` (K, D), and γ is the
    posterior.
    """

    weights: Tensor
    means: Tensor
    variances: Tensor
    slopes: Tensor  # (K, 2D)
    offsets: Tensor  # (K,)

    def __init__(self, weights: Tensor, means: Tensor, variances: Tensor) -> None:
        super().__init__()
        self.register_buffer("weights", weights)
        self.register_buffer("means", means)
        self.register_buffer("variances", variances)
        # log(w N(x)) is linear in (x, x²), so one matrix product gives it for all Gaussians.
        w, mu, var = weights.double(), means.double(), variances.double()
        slopes = torch.cat([mu / var, -0.5 / var], dim=1)
        offsets = w.log() - 0.5 * ((2 * math.pi * var).log() + mu * mu / var).sum(1)
        self.register_buffer("slopes", slopes.to(means.dtype), persistent=False)
        self.register_buffer("offsets", offsets.to(means.dtype), persistent=False)

    def most_likely(self, x: Tensor) -> Tensor:
        """Return the Gaussian (...) with the highest posterior for each descriptor (..., D)."""
        powers = torch.cat([x, x * x], dim=-1).flatten(0, -2)
        return argmax_linear(powers, self.slopes, self.offsets).view(x.shape[:-1])

    def posteriors(self, x: Tensor) -> Tensor:
        """Return γ (T, K) of descriptors (T, D) in float64, with 0 for those that coders drop."""
        powers = torch.cat([x, x * x], dim=1).double()
        found = torch.addmm(self.offsets.double(), powers, self.slopes.double().T).softmax(1)
        return found * (found >= POSTERIOR_THRESHOLD)

    def statistics(self, x: Tensor, zones: Tensor, zone_count: int, threshold: float) -> Statistics:
        """Return the statistics of ``x`` (N, T, D) by their ``zones`` (N, T), with -1 for padding.

        Posteriors under ``threshold`` are dropped.
        """
        if not uses_cpu_kernels(x):
            return self.dense_statistics(x, zones, zone_count, threshold)
        run = self._sparse_statistics if uses_numba() else self._chunked_statistics
        return run(x, zones, zone_count, threshold)

    def dense_statistics(
        self, x: Tensor, zones: Tensor, zone_count: int, threshold: float
    ) -> Statistics:
        """Compute ``statistics`` in torch, on any device. This is their definition."""
        powers = torch.cat([x, x * x], dim=2)
        log_joint = powers @ self.slopes.T + self.offsets
        posteriors = log_joint.softmax(2)
        posteriors = posteriors * (posteriors >= threshold)
        counts, moments = [], []
        for zone in range(zone_count):
            inside = posteriors * (zones == zone)[..., None]
            counts.append(inside.sum(1))
            moments.append(inside.mT @ powers)
        log_likelihood = (log_joint.logsumexp(2) * (zones >= 0)).sum(1, dtype=torch.float64)
        return Statistics(torch.stack(counts, 1), torch.stack(moments, 1), log_likelihood)

    def _chunked_statistics(
        self, x: Tensor, zones: Tensor, zone_count: int, threshold: float
    ) -> Statistics:
        """Run the definition on a chunk of one sample at a time, so no batch changes its sums."""

        def of_sample(own: Tensor, places: Tensor) -> list[Tensor]:
            own, places = own[None, places >= 0], places[None, places >= 0]
            chunks = zip(own.split(_DENSE_CHUNK, 1), places.split(_DENSE_CHUNK, 1), strict=True)
            sums = [self.dense_statistics(*chunk, zone_count, threshold) for chunk in chunks]
            return [torch.stack(each).sum(0) for each in zip(*sums, strict=True)]

        return Statistics(*map(torch.cat, zip(*map(of_sample, x, zones), strict=True)))

    def _sparse_statistics(
        self, x: Tensor, zones: Tensor, zone_count: int, threshold: float
    ) -> Statistics:
        """Compute ``statistics`` with the CPU kernel, which skips the unlikely Gaussians."""
        from fvsvm.features.kernels.gmm import accumulate

        counts = x.new_zeros(len(x), zone_count, len(self.weights))
        moments = x.new_zeros(*counts.shape, self.mixture.slopes.shape[1])
        arrays = x.contiguous(), zones.contiguous(), counts, moments
        log_likelihood = [
            accumulate(descriptors, places, self.mixture, threshold, *sums)
            for descriptors, places, *sums in zip(*(a.numpy() for a in arrays), strict=True)
        ]
        moments = moments[..., : self.slopes.shape[1]].contiguous()
        return Statistics(counts, moments, torch.tensor(log_likelihood, dtype=torch.float64))

    @cached_property
    def mixture(self) -> "Mixture":
        """The parameters, laid out for the CPU kernels."""
        from fvsvm.features.kernels.gmm import Mixture

        squares = (self.weights[:, None] * (self.means.double().square() + self.variances)).sum(0)
        return Mixture.of(self.slopes.numpy(), self.offsets.numpy(), squares.numpy())


def fit_gmm(
    descriptors: Tensor,
    gaussians: int,
    *,
    iterations: int,
    seed: int,
    saved: State | None = None,
    save: Callable[[State], None] = lambda _: None,
) -> Gmm:
    """Fit a GMM to descriptors (T, D) from a k-means start, in at most ``iterations`` of EM.

    ``save`` is given the state after each iteration, and a fit resumes from one that was ``saved``.
    """
    require_enough(len(descriptors), gaussians)
    em = ExpectationMaximisation(descriptors, gaussians)
    state = saved or em.start(seed)
    with progress_bar("Gaussians", "iterations") as bar:
        bar.update(len(state["history"]))
        while len(state["history"]) < iterations and not em.has_converged(state):
            state = em.step(state)
            save(state)
            bar.update()
    return em.gmm(state)


class ExpectationMaximisation:
    """The steps of EM on descriptors (T, D), each from one ``State`` to the next.

    The E step sums the ``Statistics`` S0, S1 and S2. The M step sets, for each Gaussian,

        w = S0 / T        μ = S1 / S0        σ² = max(S2 / S0 − μ², VARIANCE_FLOOR)

    It runs on standardised values, since float32 cannot hold a small variance beside a large mean.
    """

    def __init__(self, descriptors: Tensor, gaussians: int) -> None:
        self._descriptors, self._gaussians = descriptors, gaussians
        self._mean, self._std = _mean_and_std(descriptors)
        self._block = BlockSize(_DEVICE_VALUES // gaussians)

    def start(self, seed: int) -> State:
        """Return the first state, whose Gaussians are the k-means clusters of a random sample."""
        random = torch.Generator().manual_seed(seed)
        picks = torch.randperm(len(self._descriptors), generator=random)
        sample = self._descriptors[picks[: self._gaussians * _KMEANS_SAMPLES_PER_CENTRE]]
        # Clusters are found in the descriptors' own geometry, which standardising would distort.
        clusters = _kmeans(sample - self._mean, self._std, self._gaussians, random, self._block)
        gmm = _maximisation(clusters, sample.dtype, random)
        return {"gmm": gmm.state_dict(), "history": [], "random": random.get_state()}

    def step(self, state: State) -> State:
        """Return the state after one more E step and M step."""
        random = torch.Generator().set_state(state["random"])
        statistics = self._expectation(self._standardised_gmm(state))
        gmm = _maximisation(statistics, self._descriptors.dtype, random)
        mean = statistics.log_likelihood / len(self._descriptors) - self._std.double().log().sum()
        history = [*state["history"], mean.item()]
        return {"gmm": gmm.state_dict(), "history": history, "random": random.get_state()}

    def has_converged(self, state: State) -> bool:
        """Return True if the log-likelihood last rose by less than the tolerance."""
        history, tolerance = state["history"], _TOLERANCE * self._descriptors.shape[1]
        return len(history) > 1 and history[-1] - history[-2] < tolerance

    def gmm(self, state: State) -> Gmm:
        """Return a state's GMM in the descriptors' own units."""
        gmm = self._standardised_gmm(state)
        return Gmm(gmm.weights, gmm.means * self._std + self._mean, gmm.variances * self._std**2)

    def _standardised_gmm(self, state: State) -> Gmm:
        device = self._descriptors.device
        return Gmm(**{name: tensor.to(device) for name, tensor in state["gmm"].items()})

    def _expectation(self, gmm: Gmm) -> Statistics:
        def of_chunk(chunk: Tensor) -> Statistics:
            zones = torch.zeros(1, len(chunk), dtype=torch.int64, device=chunk.device)
            x = (chunk - self._mean).div_(self._std)
            return gmm.statistics(x[None], zones, 1, _EM_THRESHOLD)

        return _sum_over_chunks(of_chunk, self._descriptors, self._block)


def require_enough(descriptors: int, gaussians: int) -> None:
    """Refuse to fit more Gaussians than there are descriptors."""
    if descriptors < gaussians:
        raise FvsvmError(
            f"{descriptors} descriptors are too few for {gaussians} Gaussians: "
            "add samples, or lower features.gaussians."
        )


def argmax_linear(x: Tensor, slopes: Tensor, offsets: Tensor) -> Tensor:
    """Return argmax_k (slopes_k · x + offsets_k), of shape (T,), for ``x`` (T, D)."""
    if not uses_cpu_kernels(x):
        return linear(x, slopes, offsets).argmax(1)
    # NumPy's search is vectorised, and torch's on a CPU is not.
    best = [linear(chunk, slopes, offsets).numpy().argmax(1) for chunk in x.split(_ARGMAX_CHUNK)]
    return torch.from_numpy(np.concatenate(best))


def _maximisation(statistics: Statistics, dtype: torch.dtype, random: torch.Generator) -> Gmm:
    """Return the GMM of the M step. An empty Gaussian is reseeded from another."""
    counts = statistics.counts.clone()
    means, squares = (statistics.moments / counts.clamp(min=1e-30)[:, None]).chunk(2, dim=1)
    variances = (squares - means * means).clamp(min=VARIANCE_FLOOR)
    for empty in (counts < _EMPTY).nonzero()[:, 0].tolist():
        # Split the Gaussian with the most scatter, into halves so close that the likelihood holds.
        # One that sits on the floor, as over many equal descriptors, would gain nothing by it.
        donor = (counts * ((variances - VARIANCE_FLOOR).sum(1) + 1e-9)).argmax()
        noise = torch.randn(means.shape[1], generator=random, dtype=means.dtype).to(means.device)
        shift = 0.05 * noise / noise.norm() * variances[donor].sqrt()
        counts[empty] = counts[donor] = counts[donor] / 2
        means[empty], variances[empty] = means[donor] + shift, variances[donor]
        means[donor] -= shift
    return Gmm((counts / counts.sum()).to(dtype), means.to(dtype), variances.to(dtype))


def _kmeans(
    sample: Tensor, std: Tensor, clusters: int, random: torch.Generator, block: BlockSize
) -> Statistics:
    """Run Lloyd's algorithm on a shuffled sample. Return the clusters' standardised statistics."""
    centres = sample[:clusters]

    def assign(chunk: Tensor) -> Statistics:
        nearest, x = argmax_linear(chunk, centres, -0.5 * centres.square().sum(1)), chunk / std
        powers = torch.cat([x, x * x, x.new_ones(len(x), 1)], dim=1)
        if uses_cpu_kernels(x):
            sums = x.new_zeros(clusters, powers.shape[1]).index_add_(0, nearest, powers)
        else:  # a product with one-hot rows is deterministic on a GPU, where `index_add_` is not
            sums = x.new_zeros(len(x), clusters).scatter_(1, nearest[:, None], 1).T @ powers
        return Statistics(sums[None, None, :, -1], sums[None, None, :, :-1], x.new_zeros(1))

    for _ in range(_KMEANS_ITERATIONS):
        statistics = _sum_over_chunks(assign, sample, block)
        centres = _maximisation(statistics, sample.dtype, random).means * std
    return statistics


def _mean_and_std(descriptors: Tensor) -> tuple[Tensor, Tensor]:
    """Return each dimension's mean and standard deviation, the latter kept above zero."""
    chunks, total = descriptors.split(_EM_CHUNK), len(descriptors)
    mean = torch.stack(list(parallel_map(lambda c: c.double().sum(0), chunks))).sum(0) / total
    squares = list(parallel_map(lambda c: (c - mean).square().sum(0), chunks))
    std = (torch.stack(squares).sum(0) / total).sqrt()
    # A constant dimension has no spread to divide by, and its rounding noise is not information.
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
