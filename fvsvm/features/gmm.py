"""MERGED: Train a GMM by expectation-maximisation from a k-means start, a chunk at a time.

A mixture of Gaussians with diagonal covariances, and its sufficient statistics.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import count, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fvsvm.features.kernels import compiles
from fvsvm.runtime.compute import linear, parallel_map, uses_cpu_kernels
from fvsvm.runtime.devices import BlockSize, exact_products
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import progress_bar

if TYPE_CHECKING:
    from fvsvm.features.kernels.gmm import Mixture

POSTERIOR_THRESHOLD = 1e-4  # the coders drop posteriors under this
_CHUNK = 512  # descriptors whose log-densities stay in the CPU's second-level cache
_DENSE_CHUNK = 8192


class Statistics(NamedTuple):
    """Sums over descriptors, weighted by the posteriors γ, for each tile of an image."""

    counts: Tensor  # (..., tiles, K): S0 = Σγ
    moments: Tensor  # (..., tiles, K, 2D): S1 = Σγx, then S2 = Σγx²
    log_likelihood: Tensor  # (...)


def highest(x: Tensor, slopes: Tensor, offsets: Tensor) -> Tensor:
    """Which of K linear functions is the highest (T,), for each of ``x`` (T, D)."""
    if not uses_cpu_kernels(x):
        return linear(x, slopes, offsets).argmax(1)
    # NumPy's search is vectorised, and torch's on a CPU is not.
    best = [linear(chunk, slopes, offsets).numpy().argmax(1) for chunk in x.split(_CHUNK)]
    return torch.from_numpy(np.concatenate(best))


class Gmm(nn.Module):
    """``weights`` (K,), ``means`` (K, D) and ``variances`` (K, D), fixed once built."""

    weights: Tensor
    means: Tensor
    variances: Tensor
    slopes: Tensor  # (K, 2D)
    offsets: Tensor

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

    def likeliest(self, x: Tensor) -> Tensor:
        """The Gaussian (...) with the highest posterior for each descriptor (..., D)."""
        powers = torch.cat([x, x * x], dim=-1).flatten(0, -2)
        return highest(powers, self.slopes, self.offsets).view(x.shape[:-1])

    def posteriors(self, x: Tensor) -> Tensor:
        """γ (T, K) of descriptors (T, D) in float64, without those that the coders drop."""
        powers = torch.cat([x, x * x], dim=1).double()
        found = torch.addmm(self.offsets.double(), powers, self.slopes.double().T).softmax(1)
        return found * (found >= POSTERIOR_THRESHOLD)

    def statistics(self, x: Tensor, tiles: Tensor, tile_count: int, threshold: float) -> Statistics:
        """Sum descriptors ``x`` (N, T, D) by their ``tiles`` (N, T), where -1 marks padding.

        Posteriors under ``threshold`` are dropped.
        """
        if not uses_cpu_kernels(x):
            return self.dense_statistics(x, tiles, tile_count, threshold)
        run = self._sparse_statistics if compiles() else self._chunked_statistics
        return run(x, tiles, tile_count, threshold)

    def dense_statistics(
        self, x: Tensor, tiles: Tensor, tile_count: int, threshold: float
    ) -> Statistics:
        """The definition of ``statistics``, on any device."""
        powers = torch.cat([x, x * x], dim=2)
        log_joint = powers @ self.slopes.T + self.offsets
        posteriors = log_joint.softmax(2)
        posteriors = posteriors * (posteriors >= threshold)
        counts, moments = [], []
        for tile in range(tile_count):
            inside = posteriors * (tiles == tile)[..., None]
            counts.append(inside.sum(1))
            moments.append(inside.mT @ powers)
        log_likelihood = (log_joint.logsumexp(2) * (tiles >= 0)).sum(1, dtype=torch.float64)
        return Statistics(torch.stack(counts, 1), torch.stack(moments, 1), log_likelihood)

    def _chunked_statistics(
        self, x: Tensor, tiles: Tensor, tile_count: int, threshold: float
    ) -> Statistics:
        """The definition on a part of one sample at a time, so that no batch changes its sums."""

        def of_sample(own: Tensor, places: Tensor) -> list[Tensor]:
            own, places = own[None, places >= 0], places[None, places >= 0]
            chunks = zip(own.split(_DENSE_CHUNK, 1), places.split(_DENSE_CHUNK, 1), strict=True)
            sums = [self.dense_statistics(*chunk, tile_count, threshold) for chunk in chunks]
            return [torch.stack(each).sum(0) for each in zip(*sums, strict=True)]

        return Statistics(*map(torch.cat, zip(*map(of_sample, x, tiles), strict=True)))

    def _sparse_statistics(
        self, x: Tensor, tiles: Tensor, tile_count: int, threshold: float
    ) -> Statistics:
        from fvsvm.features.kernels.gmm import accumulate

        counts = x.new_zeros(len(x), tile_count, len(self.weights))
        moments = x.new_zeros(*counts.shape, self.mixture.slopes.shape[1])
        arrays = x.contiguous(), tiles.contiguous(), counts, moments
        log_likelihood = [
            accumulate(descriptors, places, self.mixture, threshold, *sums)
            for descriptors, places, *sums in zip(*(a.numpy() for a in arrays), strict=True)
        ]
        moments = moments[..., : self.slopes.shape[1]].contiguous()
        return Statistics(counts, moments, torch.tensor(log_likelihood, dtype=torch.float64))

    @cached_property
    def mixture(self) -> "Mixture":
        """As the kernels take it."""
        from fvsvm.features.kernels.gmm import Mixture

        squares = (self.weights[:, None] * (self.means.double().square() + self.variances)).sum(0)
        return Mixture.of(self.slopes.numpy(), self.offsets.numpy(), squares.numpy())


VARIANCE_FLOOR = 0.01  # of each dimension's overall variance
_EM_CHUNK = 8192
_DEVICE_VALUES = 1 << 25  # log-densities at a time, on a GPU
_THRESHOLD = 1e-5  # posteriors under this move no parameter measurably
_EMPTY = 0.5  # a Gaussian that explains less than this many descriptors is reseeded
_TOLERANCE = 1e-4  # EM stops at a smaller gain, in nats per descriptor and dimension
_KMEANS_SAMPLES_PER_CENTRE = 256
_KMEANS_ITERATIONS = 10

State = dict[str, Any]  # all that the next iteration depends on


def require_enough(descriptors: int, gaussians: int) -> None:
    if descriptors < gaussians:
        raise FvsvmError(
            f"{descriptors} descriptors are too few for {gaussians} Gaussians: "
            "add samples, or lower features.gaussians."
        )


def fit_gmm(
    descriptors: Tensor,
    gaussians: int,
    *,
    iterations: int,
    seed: int,
    saved: State | None = None,
    save: Callable[[State], None] | None = None,
) -> Gmm:
    """Fit ``gaussians`` to descriptors (T, D), in at most ``iterations`` of EM."""
    require_enough(len(descriptors), gaussians)
    previous, steps = -float("inf"), em_steps(descriptors, gaussians, seed, saved, save)
    with progress_bar("Gaussians", "iterations") as bar:
        for gmm, log_likelihood in islice(steps, iterations):  # noqa: B007
            bar.update()
            if log_likelihood - previous < _TOLERANCE * descriptors.shape[1]:
                break
            previous = log_likelihood
    return gmm


def em_steps(
    descriptors: Tensor,
    gaussians: int,
    seed: int,
    saved: State | None = None,
    save: Callable[[State], None] | None = None,
) -> Iterator[tuple[Gmm, float]]:
    """Yield, without end, each iteration's GMM and the mean log-likelihood that it started from.

    EM runs on standardised values, since float32 cannot hold a small variance beside a large mean.
    ``save`` gets each state. The iterations up to a ``saved`` one all come with its GMM.
    """
    random = torch.Generator().manual_seed(seed)
    centre, spread = _standardisation(descriptors)
    dtype, block = descriptors.dtype, BlockSize(_DEVICE_VALUES // gaussians)

    def standardise(chunk: Tensor) -> Tensor:
        return (chunk - centre).div_(spread)

    def expectation(gmm: Gmm) -> Statistics:
        def one(chunk: Tensor) -> Statistics:
            tiles = torch.zeros(1, len(chunk), dtype=torch.int64, device=chunk.device)
            return gmm.statistics(standardise(chunk)[None], tiles, 1, _THRESHOLD)

        return _sum_over_chunks(one, descriptors, block)

    if saved:
        gmm, history = Gmm(**saved["gmm"]).to(descriptors.device), saved["history"]
        random.set_state(saved["random"])
    else:
        picks, history = torch.randperm(len(descriptors), generator=random), []
        sample = descriptors[picks[: gaussians * _KMEANS_SAMPLES_PER_CENTRE]]
        # Clusters are found in the descriptors' own geometry, which standardising would distort.
        clusters = _kmeans(sample - centre, spread, gaussians, random, block)
        gmm = _maximisation(clusters, dtype, random)
    for step in count():
        if step == len(history):
            statistics = expectation(gmm)
            gmm = _maximisation(statistics, dtype, random)
            mean = statistics.log_likelihood / len(descriptors) - spread.double().log().sum()
            history.append(mean.item())
            if save:
                save({"gmm": gmm.state_dict(), "history": history, "random": random.get_state()})
        yield (
            Gmm(gmm.weights, gmm.means * spread + centre, gmm.variances * spread**2),
            history[step],
        )


def _standardisation(descriptors: Tensor) -> tuple[Tensor, Tensor]:
    chunks, total = descriptors.split(_EM_CHUNK), len(descriptors)
    centre = torch.stack(list(parallel_map(lambda c: c.double().sum(0), chunks))).sum(0) / total
    squares = list(parallel_map(lambda c: (c - centre).square().sum(0), chunks))
    spread = (torch.stack(squares).sum(0) / total).sqrt()
    # A constant dimension has no spread to divide by, and its rounding noise is not information.
    least = max(1e-5 * spread.max().item(), 1e-6 * centre.abs().max().item())
    least = least if least > 1e-14 else 1e-6
    return centre.to(descriptors.dtype), spread.clamp(min=least).to(descriptors.dtype)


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


def _kmeans(
    sample: Tensor, spread: Tensor, clusters: int, random: torch.Generator, block: BlockSize
) -> Statistics:
    """Run Lloyd's algorithm on a shuffled sample. Return the clusters' standardised statistics."""
    centres = sample[:clusters]

    def assign(chunk: Tensor) -> Statistics:
        nearest, x = highest(chunk, centres, -0.5 * centres.square().sum(1)), chunk / spread
        powers = torch.cat([x, x * x, x.new_ones(len(x), 1)], dim=1)
        if uses_cpu_kernels(x):
            sums = x.new_zeros(clusters, powers.shape[1]).index_add_(0, nearest, powers)
        else:  # a product with one-hot rows is deterministic on a GPU, where `index_add_` is not
            sums = x.new_zeros(len(x), clusters).scatter_(1, nearest[:, None], 1).T @ powers
        return Statistics(sums[None, None, :, -1], sums[None, None, :, :-1], x.new_zeros(1))

    for _ in range(_KMEANS_ITERATIONS):
        statistics = _sum_over_chunks(assign, sample, block)
        centres = _maximisation(statistics, sample.dtype, random).means * spread
    return statistics


def _maximisation(statistics: Statistics, dtype: torch.dtype, random: torch.Generator) -> Gmm:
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
