"""The bag of visual words of Csurka, Dance, Fan, Willamowski and Bray."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fvsvm.features.coders.base import GmmCoder
from fvsvm.features.gmm import POSTERIOR_THRESHOLD, Gmm


class BovCoder(GmmCoder):
    """A histogram of words: h_k = Σ_t q_tk / T, for each Gaussian k.

    q is the posterior, or with a ``hard`` assignment 1 for the likeliest Gaussian.
    """

    name = "bov"
    keys = (*GmmCoder.keys, "assignment")

    def __init__(
        self, gmm: Gmm, regions: Sequence[str], assignment: str = "soft", **options: Any
    ) -> None:
        super().__init__(gmm, len(gmm.weights), regions, **options)
        self.assignment = assignment

    def pool(self, x: Tensor, zones: Tensor, totals: Tensor) -> Tensor:
        zone_count, words = self.regions.zone_count, len(self.gmm.weights)
        if self.assignment == "soft":
            counts = self.gmm.statistics(x, zones, zone_count, POSTERIOR_THRESHOLD).counts
        else:
            bins = zones.clamp(min=0) * words + self.gmm.most_likely(x)
            counts = x.new_zeros(len(x), zone_count * words)
            counts.scatter_add_(1, bins, (zones >= 0).to(x.dtype))
        counts = self.regions.sum_zones(counts.view(len(x), zone_count, words))
        return counts / totals.clamp(min=1)[..., None]

    def dot_products(self, x: Tensor, slopes: Tensor) -> Tensor:
        if self.assignment == "soft":
            return self.gmm.posteriors(x) @ slopes.T
        return slopes.T[self.gmm.most_likely(x)]
