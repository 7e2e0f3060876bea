"""The bag of visual words of Csurka, Dance, Fan, Willamowski and Bray."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from fvsvm.features.coders.base import GmmCoder
from fvsvm.features.gmm import POSTERIOR_THRESHOLD, Gmm


class BovCoder(GmmCoder):
    """Each word's share of a region's descriptors: by posterior, or by the likeliest word."""

    name = "bov"
    keys = (*GmmCoder.keys, "assignment")

    def __init__(
        self, gmm: Gmm, regions: Sequence[str], assignment: str = "soft", **options: Any
    ) -> None:
        super().__init__(gmm, len(gmm.weights), regions, **options)
        self.assignment = assignment

    def pool(self, x: Tensor, tiles: Tensor, totals: Tensor) -> Tensor:
        tile_count, words = self.regions.tile_count, len(self.gmm.weights)
        if self.assignment == "soft":
            counts = self.gmm.statistics(x, tiles, tile_count, POSTERIOR_THRESHOLD).counts
        else:
            bins = tiles.clamp(min=0) * words + self.gmm.likeliest(x)
            counts = x.new_zeros(len(x), tile_count * words)
            counts.scatter_add_(1, bins, (tiles >= 0).to(x.dtype))
        counts = self.regions.add_up(counts.view(len(x), tile_count, words))
        return counts / totals.clamp(min=1)[..., None]

    def products(self, x: Tensor, slopes: Tensor) -> Tensor:
        if self.assignment == "soft":
            return self.gmm.posteriors(x) @ slopes.T
        return slopes.T[self.gmm.likeliest(x)]
