"""A mixture's Gaussians as plain tensors, and the sums over descriptors that EM and coders need."""

import math
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.nn.dispatch import is_plain_cpu, matmul, widest_dtype
from fvsvm.nn.kernels import uses_numba
from fvsvm.runtime.compute import linear

if TYPE_CHECKING:
    from fvsvm.nn.kernels.fisher import Constants
    from fvsvm.nn.kernels.gmm import Mixture

_ARGMAX_CHUNK = 512  # descriptors whose log-densities stay in the CPU's second-level cache
_DENSE_CHUNK = 8192  # descriptors at a time in the torch definition, on a CPU


class Statistics(NamedTuple):
    """Sums over descriptors, weighted by their posteriors γ, for each zone of an image.

    Zones are the pieces that the regions cut an image into: see ``Regions``. EM has just one.
    """

    counts: Tensor  # (..., zones, K): S0 = Σγ
    moments: Tensor  # (..., zones, K, 2d): S1 = Σγx, then S2 = Σγx²
    log_likelihood: Tensor  # (...)


class Gaussians:
    """The ``weights`` (K,), ``means`` and ``variances`` (K, d) of a mixture, which never change.

    ``prepare`` in gmm.py gives those of the moment, and EM makes new ones at each step.
    """

    def __init__(self, weights: Tensor, means: Tensor, variances: Tensor) -> None:
        self.weights, self.means, self.variances = weights, means, variances
        # log(w N(x)) is linear in (x, x²), so one matrix product gives it for all Gaussians.
        w, mu, var = (t.to(widest_dtype(means.device)) for t in (weights, means, variances))
        slopes = torch.cat([mu / var, -0.5 / var], dim=1)
        offsets = w.log() - 0.5 * ((2 * math.pi * var).log() + mu * mu / var).sum(1)
        self.slopes, self.offsets = slopes.to(means.dtype), offsets.to(means.dtype)

    def tensors(self) -> dict[str, Tensor]:
        """Return the constructor's arguments."""
        return {"weights": self.weights, "means": self.means, "variances": self.variances}

    def log_joint(self, powers: Tensor) -> Tensor:
        """Return log(w N(x)) (..., K), from the ``powers_of`` x, and in their precision."""
        return matmul(powers, self.slopes.to(powers.dtype).T) + self.offsets

    def posteriors(self, x: Tensor, threshold: float) -> Tensor:
        """Return γ (..., K) of descriptors (..., d), with 0 for those under the ``threshold``."""
        return _drop_small(self.log_joint(powers_of(x)).softmax(-1), threshold)

    def most_likely(self, x: Tensor) -> Tensor:
        """Return the Gaussian (...) with the highest posterior for each descriptor (..., d)."""
        powers = powers_of(x.detach()).flatten(0, -2)
        return argmax_linear(powers, self.slopes.detach(), self.offsets.detach()).view(x.shape[:-1])

    def statistics(self, x: Tensor, zones: Tensor, zone_count: int, threshold: float) -> Statistics:
        """Return the statistics of ``x`` (N, T, d) by their ``zones`` (N, T), with -1 for padding.

        Posteriors under ``threshold`` are dropped.
        """
        if not is_plain_cpu(x, self.slopes, self.offsets):
            return self.dense_statistics(x, zones, zone_count, threshold)
        run = self._sparse_statistics if uses_numba() else self._chunked_statistics
        return run(x, zones, zone_count, threshold)

    def dense_statistics(
        self, x: Tensor, zones: Tensor, zone_count: int, threshold: float
    ) -> Statistics:
        """Compute ``statistics`` in torch, on any device. This is their definition."""
        powers = powers_of(x)
        log_joint = self.log_joint(powers)
        posteriors = _drop_small(log_joint.softmax(2), threshold)
        counts, moments = [], []
        for zone in range(zone_count):
            inside = posteriors * (zones == zone)[..., None]
            counts.append(inside.sum(1))
            moments.append(matmul(inside.mT, powers))
        each = log_joint.detach().logsumexp(2) * (zones >= 0)
        log_likelihood = each.sum(1, dtype=widest_dtype(x.device))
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
        counts = x.new_zeros(len(x), zone_count, len(self.weights))
        moments = x.new_zeros(*counts.shape, self.mixture.slopes.shape[1])
        arrays = (each.contiguous().numpy() for each in (x.detach(), zones, counts, moments))
        log_likelihood = [
            self.accumulate(descriptors, places, threshold, *sums)
            for descriptors, places, *sums in zip(*arrays, strict=True)
        ]
        moments = moments[..., : self.slopes.shape[1]].contiguous()
        return Statistics(counts, moments, torch.tensor(log_likelihood, dtype=torch.float64))

    def accumulate(
        self,
        x: np.ndarray,
        zones: np.ndarray,
        threshold: float,
        counts: np.ndarray,
        moments: np.ndarray,
    ) -> float:
        """Add one sample's descriptors (T, d) to its sums by the kernel. Return log p of all."""
        from fvsvm.nn.kernels.gmm import accumulate

        found = accumulate(x, zones, self.mixture, threshold, counts, moments)
        if not math.isfinite(found) and not np.isfinite(x[zones >= 0]).all():
            counts[:] = moments[:] = np.nan  # as in torch. The kernel skips such a descriptor
        return found

    @cached_property
    def mixture(self) -> "Mixture":
        """The tensors, laid out for the kernel of the statistics."""
        from fvsvm.nn.kernels.gmm import Mixture

        squares = (self.weights[:, None] * (self.means.double().square() + self.variances)).sum(0)
        return Mixture.of(*(t.numpy(force=True) for t in (self.slopes, self.offsets, squares)))

    @cached_property
    def constants(self) -> "Constants":
        """The tensors, laid out for the kernel of the Fisher vector."""
        from fvsvm.nn.kernels.fisher import Constants

        return Constants.of(*(each.numpy(force=True) for each in self.tensors().values()))


def powers_of(x: Tensor) -> Tensor:
    """Return (x, x²), of shape (..., 2d)."""
    return torch.cat([x, x * x], dim=-1)


def argmax_linear(x: Tensor, slopes: Tensor, offsets: Tensor) -> Tensor:
    """Return argmax_k (slopes_k · x + offsets_k), of shape (T,), for ``x`` (T, d)."""
    if not is_plain_cpu(x):
        return torch.nn.functional.linear(x, slopes, offsets).argmax(1)
    # NumPy's search is vectorised, and torch's on a CPU is not.
    best = [linear(chunk, slopes, offsets).numpy().argmax(1) for chunk in x.split(_ARGMAX_CHUNK)]
    return torch.from_numpy(np.concatenate(best))


def _drop_small(posteriors: Tensor, threshold: float) -> Tensor:
    return posteriors * (posteriors >= threshold)
