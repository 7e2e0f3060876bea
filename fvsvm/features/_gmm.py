"""A mixture of Gaussians with diagonal covariances, and its sufficient statistics."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fvsvm._compute import linear, uses_cpu_kernels
from fvsvm.features._quick_start import compiles

if TYPE_CHECKING:
    from fvsvm.features._gmm_kernels import Mixture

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
        from fvsvm.features._gmm_kernels import accumulate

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
        from fvsvm.features._gmm_kernels import Mixture

        squares = (self.weights[:, None] * (self.means.double().square() + self.variances)).sum(0)
        return Mixture.of(self.slopes.numpy(), self.offsets.numpy(), squares.numpy())
