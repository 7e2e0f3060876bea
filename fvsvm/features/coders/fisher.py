"""The improved Fisher vector of Perronnin, Sánchez and Mensink."""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from fvsvm.features.coders.base import TINY, GmmCoder
from fvsvm.features.config import GRADIENTS
from fvsvm.features.descriptors.base import Batch
from fvsvm.features.gmm import POSTERIOR_THRESHOLD, Gmm
from fvsvm.features.kernels import uses_numba
from fvsvm.runtime.compute import uses_cpu_kernels

if TYPE_CHECKING:
    from fvsvm.features.kernels.fisher import Constants


class FisherCoder(GmmCoder):
    """The Fisher vector: the normalised gradient of the descriptors' log-likelihood under a GMM.

    For each Gaussian (w, μ, σ), with the posteriors γ_t of a region's T descriptors x_t:

        G_w = Σ_t (γ_t − w) / (T √w)
        G_μ = Σ_t γ_t (x_t − μ) / σ / (T √w)
        G_σ = Σ_t γ_t ((x_t − μ)² / σ² − 1) / (T √(2w))

    ``pool`` computes the chosen ``gradients``, laid out by gradient, then Gaussian, then dimension.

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
        """Return the vectors as ``Coder.forward`` defines them, on a CPU by kernels."""
        if uses_cpu_kernels(batch.descriptors) and self.power in (0.5, 1) and uses_numba():
            return self._forward_compiled(batch)
        return super().forward(batch)

    def pool(self, x: Tensor, zones: Tensor, totals: Tensor) -> Tensor:
        sums = self.gmm.statistics(x, zones, self.regions.zone_count, POSTERIOR_THRESHOLD)
        counts, moments = map(self.regions.sum_zones, sums[:2])
        found = fisher_gradients(self.gmm, counts, moments, totals)
        return torch.cat([found[name].flatten(2) for name in self.gradients], dim=2)

    def intra_normalise(self, values: Tensor) -> Tensor:
        if not self.intra:
            return values
        parts = self._by_gradient(values)
        lengths = torch.stack([part.square().sum(3, keepdim=True) for part in parts]).sum(0).sqrt()
        return torch.cat([(part / lengths.clamp(min=TINY)).flatten(2) for part in parts], dim=2)

    def dot_products(self, x: Tensor, slopes: Tensor) -> Tensor:
        """Return the products (T, R), from gradients that are linear in 1, x and x²."""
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

    def _forward_compiled(self, batch: Batch) -> Tensor:
        """Take each sample to its vector by kernels, while its sums are in the CPU's cache."""
        from fvsvm.features.kernels.fisher import Options, find_zones, fisher_vector
        from fvsvm.features.kernels.gmm import accumulate

        x, regions, mixture = batch.descriptors, self.regions, self.gmm.mixture
        order = np.array([GRADIENTS.index(name) for name in self.gradients])
        options = Options(order, self.power == 0.5, bool(self.intra), bool(self.l2))
        cuts, members = (regions.y_cuts.numpy(), regions.x_cuts.numpy()), regions.membership.numpy()
        shape = regions.zone_count, len(self.gmm.weights), mixture.slopes.shape[1]
        arrays = [each.contiguous().numpy() for each in batch]
        moments = x.new_empty(shape).numpy()  # which torch aligns to a cache line
        counts = np.empty(shape[:2], moments.dtype)
        vectors = np.empty((len(x), len(members), self.width), moments.dtype)
        for descriptors, positions, mask, vector in zip(*arrays, vectors, strict=True):
            zones, sizes = find_zones(positions, mask, *cuts)
            counts[:] = moments[:] = 0
            accumulate(descriptors, zones, mixture, POSTERIOR_THRESHOLD, counts, moments)
            fisher_vector(sizes, counts, moments, members, self._constants, options, vector)
        return torch.from_numpy(vectors.reshape(len(x), -1))

    @cached_property
    def _constants(self) -> "Constants":
        """The GMM, laid out for the CPU kernel."""
        from fvsvm.features.kernels.fisher import Constants

        return Constants.of(*(each.numpy() for each in self.gmm.state_dict().values()))

    def _by_gradient(self, values: Tensor) -> list[Tensor]:
        """Split (..., width) into (..., K, 1 or D) for each gradient."""
        count, local = self.gmm.means.shape
        sizes = [count if name == "weight" else count * local for name in self.gradients]
        return [part.unflatten(-1, (count, -1)) for part in values.split(sizes, dim=-1)]


def fisher_gradients(
    gmm: Gmm, counts: Tensor, moments: Tensor, totals: Tensor
) -> dict[str, Tensor]:
    """Return G_w (..., K, 1), G_μ and G_σ (..., K, D), by their names in ``GRADIENTS``.

    These are the sums of ``FisherCoder``, multiplied out. They need only ``counts`` S0 = Σγ
    (..., K), ``moments`` S1 = Σγx and S2 = Σγx² (..., K, 2D), and ``totals`` T (...):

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
