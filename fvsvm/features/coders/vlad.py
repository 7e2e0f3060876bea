"""The vector of locally aggregated descriptors (VLAD) of Jégou, Douze, Schmid and Pérez."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fvsvm.features.coders.base import GmmCoder
from fvsvm.features.gmm import POSTERIOR_THRESHOLD, Gmm
from fvsvm.runtime.compute import uses_cpu_kernels


class VladCoder(GmmCoder):
    """VLAD: for each Gaussian k, the weighted mean of the descriptors' residuals from its mean.

        v_k = Σ_t q_tk (x_t − μ_k) / T

    The vector is laid out by Gaussian, and then by dimension.

    q is the posterior, or with a ``hard`` assignment 1 for the likeliest Gaussian. With ``intra``,
    each v_k gets unit length. But for the division by T, this is VLFeat's ``vl_vlad_encode``.
    """

    name = "vlad"
    keys = (*GmmCoder.keys, "assignment", "intra")

    def __init__(
        self,
        gmm: Gmm,
        regions: Sequence[str],
        assignment: str = "soft",
        intra: bool = False,
        **options: Any,
    ) -> None:
        if assignment not in ("soft", "hard"):
            raise ValueError("an unknown assignment")
        super().__init__(gmm, gmm.means.numel(), regions, **options)
        self.assignment, self.intra = assignment, intra

    def pool(self, x: Tensor, zones: Tensor, totals: Tensor) -> Tensor:
        by_tile = self._soft_sums if self.assignment == "soft" else self._hard_sums
        return self.regions.sum_zones(by_tile(x, zones)).flatten(2) / totals.clamp(min=1)[..., None]

    def intra_normalise(self, values: Tensor) -> Tensor:
        if not self.intra:
            return values
        return normalize(values.unflatten(2, self.gmm.means.shape), dim=3).flatten(2)

    def dot_products(self, x: Tensor, slopes: Tensor) -> Tensor:
        means, slopes = self.gmm.means.double(), slopes.unflatten(1, self.gmm.means.shape)
        if self.assignment == "soft":
            shares = self.gmm.posteriors(x)
        else:
            shares = _one_hot(self.gmm.most_likely(x), len(means)).double()
        offsets = (slopes * means).sum(2)
        return torch.stack([((shares @ s) * x).sum(1) for s in slopes], dim=1) - shares @ offsets.T

    def _soft_sums(self, x: Tensor, zones: Tensor) -> Tensor:
        """Return the residuals' sums (N, zones, K, D), weighted by the posteriors."""
        sums = self.gmm.statistics(x, zones, self.regions.zone_count, POSTERIOR_THRESHOLD)
        firsts = sums.moments[..., : x.shape[2]]
        return firsts.addcmul(sums.counts[..., None], self.gmm.means, value=-1)

    def _hard_sums(self, x: Tensor, zones: Tensor) -> Tensor:
        """Return the sums (N, zones, K, D) of the residuals from each likeliest Gaussian."""
        words, count = self.gmm.most_likely(x), len(self.gmm.weights)
        residuals = x - self.gmm.means[words]
        if uses_cpu_kernels(x):
            residuals *= (zones >= 0)[..., None]
            sums = x.new_zeros(len(x), self.regions.zone_count * count, x.shape[2])
            bins = zones.clamp(min=0) * count + words
            for own, places, rows in zip(sums, bins, residuals, strict=True):
                own.index_add_(0, places, rows)
            return sums.unflatten(1, (-1, count))
        # A product with one-hot rows is deterministic on a GPU, where `index_add_` is not.
        shares, inside = _one_hot(words, count).to(x.dtype).mT, self.regions.one_hot(zones)
        return torch.stack([shares @ (residuals * each[..., None]) for each in inside.unbind(1)], 1)


def _one_hot(words: Tensor, count: int) -> Tensor:
    return words[..., None] == torch.arange(count, device=words.device)
