"""The improved Fisher vector of Perronnin, Sánchez and Mensink."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fvsvm.features.coders.base import GmmCoder
from fvsvm.features.config import GRADIENTS
from fvsvm.features.descriptors.base import Batch
from fvsvm.features.gmm import POSTERIOR_THRESHOLD, Gmm
from fvsvm.features.kernels import compiles
from fvsvm.runtime.compute import uses_cpu_kernels

if TYPE_CHECKING:
    from fvsvm.features.kernels.fisher import Constants


def fisher_gradients(
    gmm: Gmm, counts: Tensor, moments: Tensor, totals: Tensor
) -> dict[str, Tensor]:
    """From S0 (..., K), S1 and S2 (..., K, 2D) and T (...) to G_w (..., K, 1), G_μ and G_σ.

    G_w = (S0 − T w) / (T √w)
    G_μ = (S1 − S0 μ) / (T σ √w)
    G_σ = ((S2 − 2 μ S1 + S0 μ²) / σ² − S0) / (T √(2w))
    """
    s0, (s1, s2) = counts[..., None], moments.chunk(2, dim=-1)
    totals, weights = totals[..., None, None], gmm.weights[:, None]
    scale = 1 / (totals.clamp(min=1) * weights.sqrt())
    centred = s1.addcmul(s0, gmm.means, value=-1)
    spread = s2.addcmul(gmm.means, s1 + centred, value=-1).div_(gmm.variances).sub_(s0)
    return {
        "weight": (s0 - totals * weights) * scale,
        "mean": centred.mul_(gmm.variances.rsqrt()).mul_(scale),
        "variance": spread.mul_(scale / math.sqrt(2)),
    }


class FisherCoder(GmmCoder):
    """A region is laid out by gradient, then Gaussian, then dimension.

    With ``intra``, each Gaussian's values in a region get unit length, after Arandjelović and
    Zisserman, so that a texture that fills a region does not drown the rest.
    """

    name = "fisher"
    keys = (*GmmCoder.keys, "gradients", "intra")

    def __init__(
        self,
        gmm: Gmm,
        regions: Sequence[str],
        gradients: Sequence[str] = ("mean", "variance"),
        intra: bool = False,
        **options: Any,
    ) -> None:
        if not set(gradients) <= set(GRADIENTS):
            raise ValueError("an unknown gradient")
        width = sum(len(gmm.weights) if g == "weight" else gmm.means.numel() for g in gradients)
        super().__init__(gmm, width, regions, **options)
        self.gradients, self.intra = list(gradients), intra

    def forward(self, batch: Batch) -> Tensor:
        """On a CPU, kernels take each sample to its vector while its sums are in the cache."""
        x = batch.descriptors
        if not (uses_cpu_kernels(x) and self.power in (0.5, 1) and compiles()):
            return super().forward(batch)
        from fvsvm.features.kernels.fisher import Options, finish, locate
        from fvsvm.features.kernels.gmm import accumulate

        regions, mixture = self.regions, self.gmm.mixture
        order = np.array([GRADIENTS.index(name) for name in self.gradients])
        options = Options(order, self.power == 0.5, bool(self.intra), bool(self.l2))
        cuts, members = (regions.y_cuts.numpy(), regions.x_cuts.numpy()), regions.membership.numpy()
        shape = regions.tile_count, len(self.gmm.weights), mixture.slopes.shape[1]
        arrays = [each.contiguous().numpy() for each in batch]
        moments = x.new_empty(shape).numpy()  # which torch aligns to a cache line
        counts = np.empty(shape[:2], moments.dtype)
        vectors = np.empty((len(x), len(members), self.width), moments.dtype)
        for descriptors, positions, real, vector in zip(*arrays, vectors, strict=True):
            tiles, sizes = locate(positions, real, *cuts)
            counts[:] = moments[:] = 0
            accumulate(descriptors, tiles, mixture, POSTERIOR_THRESHOLD, counts, moments)
            finish(sizes, counts, moments, members, self._constants, options, vector)
        return torch.from_numpy(vectors.reshape(len(x), -1))

    @cached_property
    def _constants(self) -> "Constants":
        from fvsvm.features.kernels.fisher import Constants

        return Constants.of(*(each.numpy() for each in self.gmm.state_dict().values()))

    def pool(self, x: Tensor, tiles: Tensor, totals: Tensor) -> Tensor:
        sums = self.gmm.statistics(x, tiles, self.regions.tile_count, POSTERIOR_THRESHOLD)
        counts, moments = map(self.regions.add_up, sums[:2])
        found = fisher_gradients(self.gmm, counts, moments, totals)
        return torch.cat([found[name].flatten(2) for name in self.gradients], dim=2)

    def balance(self, values: Tensor) -> Tensor:
        if not self.intra:
            return values
        parts = self._by_gradient(values)
        lengths = torch.stack([part.square().sum(3, keepdim=True) for part in parts]).sum(0).sqrt()
        return torch.cat([(part / lengths.clamp(min=1e-12)).flatten(2) for part in parts], dim=2)

    def products(self, x: Tensor, slopes: Tensor) -> Tensor:
        """Under each Gaussian, a descriptor's gradients are linear in 1, x and x²."""
        given = dict(zip(self.gradients, self._by_gradient(slopes), strict=True))
        weights, means, variances = (each.double() for each in self.gmm.state_dict().values())
        root, none = weights.sqrt()[:, None], slopes.new_zeros(len(slopes), len(weights), 1)
        by_weight = given.get("weight", none)
        linear = given.get("mean", none) / (variances.sqrt() * root)
        square = given.get("variance", none) / (variances * root * math.sqrt(2))
        constant = (square * (means * means - variances) - linear * means).sum(2, keepdim=True)
        terms = torch.cat([constant + by_weight / root, linear - 2 * square * means, square], dim=2)
        posteriors, x = self.gmm.posteriors(x), x.double()
        powers = torch.cat([x.new_ones(len(x), 1), x, x * x], dim=1)
        found = torch.stack([((posteriors @ each) * powers).sum(1) for each in terms], dim=1)
        return found - (by_weight * root).sum((1, 2))

    def _by_gradient(self, values: Tensor) -> list[Tensor]:
        """From (..., width) to (..., K, 1 or D) for each gradient."""
        count, local = self.gmm.means.shape
        sizes = [count if name == "weight" else count * local for name in self.gradients]
        return [part.unflatten(-1, (count, -1)) for part in values.split(sizes, dim=-1)]
