"""The coders, which pool a set of descriptors into one vector: Fisher, VLAD, words and the mean."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fvsvm.nn.checks import flag
from fvsvm.nn.coder import POSTERIOR_THRESHOLD, TINY, Coder, GmmCoder
from fvsvm.nn.config import ASSIGNMENTS, GRADIENTS, some_of
from fvsvm.nn.dispatch import as_array, is_plain_cpu, matmul, widened
from fvsvm.nn.gaussians import Gaussians
from fvsvm.nn.gmm import GaussianMixture, prepare, state_of
from fvsvm.nn.kernels import uses_numba
from fvsvm.runtime.errors import require, require_one_of
from fvsvm.runtime.threads import parallel_for


class FisherVector(GmmCoder):
    """The improved Fisher vector of Perronnin, Sánchez and Mensink: (N, T, d) to (N, 2 K d).

    It is the normalised gradient of the descriptors' log-likelihood under a mixture. For each
    Gaussian (w, μ, σ), with the posteriors γ_t of a region's T descriptors x_t:

        G_w = Σ_t (γ_t − w) / (T √w)
        G_μ = Σ_t γ_t (x_t − μ) / σ / (T √w)
        G_σ = Σ_t γ_t ((x_t − μ)² / σ² − 1) / (T √(2w))

    The vector is laid out by region, then gradient, then Gaussian, then dimension.

    Parameters
    ----------
    gmm : GaussianMixture
        The mixture. It is shared, not copied, and its parameters are this module's too.
    power : float
        Each value z becomes sign(z) |z|^power. 1 changes nothing.
    regions : sequence of str
        The grids of a spatial pyramid, as rows x columns. The paper's are ``("1x1", "3x1")``.
    gradients : sequence of str
        Some of ``"weight"``, ``"mean"`` and ``"variance"``.
    intra : bool
        Whether each Gaussian's values in a region get unit length, after Arandjelović and
        Zisserman, so that a texture that fills a region does not drown the rest.
    l2 : bool
        Whether each region gets unit length, and then the whole vector.
    threshold : float
        Smaller posteriors are dropped, from which the CPU kernel has its speed.

    Attributes
    ----------
    dimension : int
        The length of a vector.

    Examples
    --------
    >>> import torch
    >>> from fvsvm import nn
    >>> descriptors = torch.randn(5, 200, 8)
    >>> fisher = nn.FisherVector(nn.GaussianMixture(4, 8).fit(descriptors))
    >>> fisher(descriptors).shape
    torch.Size([5, 64])
    """

    name = "fisher"
    keys = (*GmmCoder.keys, "gradients", "intra")

    def __init__(
        self,
        gmm: GaussianMixture,
        power: float = 0.5,
        *,
        regions: Sequence[str] = ("1x1",),
        gradients: Sequence[str] = ("mean", "variance"),
        intra: bool = False,
        l2: bool = True,
        threshold: float = POSTERIOR_THRESHOLD,
    ) -> None:
        _require_mixture(gmm)
        gradients = some_of("gradients", gradients, GRADIENTS)
        values = sum(1 if name == "weight" else gmm.dimension for name in gradients)
        super().__init__(gmm, values, regions, threshold, power=power, l2=l2)
        self.gradients, self.intra = gradients, flag("intra", intra)

    def pool(self, x: Tensor, zones: Tensor, totals: Tensor) -> Tensor:
        x, gaussians = prepare(self.gmm, x)
        sums = gaussians.statistics(x, zones, self.regions.zone_count, self.threshold)
        counts, moments = self.regions.sum_zones(sums.counts), self.regions.sum_zones(sums.moments)
        found = fisher_gradients(gaussians, counts, moments, totals)
        return torch.cat([found[name].flatten(2) for name in self.gradients], dim=2)

    def intra_normalise(self, values: Tensor) -> Tensor:
        return _unit_gaussians(self._by_gradient(values)) if self.intra else values

    def dot_products(self, x: Tensor, slopes: Tensor) -> Tensor:
        """Return the products (T, R), from gradients that are linear in 1, x and x²."""
        x, gaussians = prepare(self.gmm, x)
        given = dict(zip(self.gradients, self._by_gradient(slopes), strict=True))
        weights, means, variances = (each.double() for each in gaussians.tensors().values())
        root, none = weights.sqrt()[:, None], slopes.new_zeros(len(slopes), len(weights), 1)
        by_weight = given.get("weight", none)
        linear = given.get("mean", none) / (variances.sqrt() * root)
        square = given.get("variance", none) / (variances * root * math.sqrt(2))
        constant = (square * (means * means - variances) - linear * means).sum(2, keepdim=True)
        terms = torch.cat([constant + by_weight / root, linear - 2 * square * means, square], dim=2)
        x = x.double()
        posteriors = gaussians.posteriors(x, self.threshold)
        powers = torch.cat([x.new_ones(len(x), 1), x, x * x], dim=1)
        found = torch.stack([((posteriors @ each) * powers).sum(1) for each in terms], dim=1)
        return found - (by_weight * root).sum((1, 2))

    def code(self, x: Tensor, mask: Tensor, positions: Tensor) -> Tensor:
        if self.power in (0.5, 1) and is_plain_cpu(x, *state_of(self.gmm)) and uses_numba():
            return self._code_compiled(x, mask, positions)
        return super().code(x, mask, positions)

    def _code_compiled(self, x: Tensor, mask: Tensor, positions: Tensor) -> Tensor:
        """Take each sample to its vector by kernels, while its sums are in the CPU's cache."""
        from fvsvm.nn.kernels.fisher import Options, find_zones, fisher_vector

        (x, gaussians), regions = prepare(self.gmm, x), self.regions
        order = np.array([GRADIENTS.index(name) for name in self.gradients])
        options = Options(order, bool(self.power == 0.5), self.intra, self.l2)
        rows, masks, places = map(as_array, (x, mask, positions))
        cuts = [np.array(each, places.dtype) for each in (regions.y_cuts, regions.x_cuts)]
        members, constants = widened(regions.membership).numpy(), gaussians.constants
        shape = regions.zone_count, len(constants.weights), gaussians.mixture.slopes.shape[1]
        vectors = np.empty((len(x), len(members), self.width), rows.dtype)

        def run(own: slice) -> None:
            moments = x.new_empty(shape).numpy()  # which torch aligns to a cache line
            counts = np.empty(shape[:2], rows.dtype)
            for n in range(own.start, own.stop):
                zones, sizes = find_zones(places[n], masks[n], *cuts)
                counts[:] = moments[:] = 0
                gaussians.accumulate(rows[n], zones, self.threshold, counts, moments)
                fisher_vector(sizes, counts, moments, members, constants, options, vectors[n])

        parallel_for(run, len(x), rows.size * math.sqrt(shape[1]))
        return torch.from_numpy(vectors.reshape(len(x), self.dimension))

    def _by_gradient(self, values: Tensor) -> list[Tensor]:
        """Split (..., width) into (..., K, 1 or d) for each gradient."""
        count, local = self.gmm.components, self.gmm.dimension
        sizes = [count if name == "weight" else count * local for name in self.gradients]
        return [part.unflatten(-1, (count, -1)) for part in values.split(sizes, dim=-1)]


def fisher_gradients(
    gaussians: Gaussians, counts: Tensor, moments: Tensor, totals: Tensor
) -> dict[str, Tensor]:
    """Return G_w (..., K, 1), G_μ and G_σ (..., K, d), by their names in ``GRADIENTS``.

    These are the sums of ``FisherVector``, multiplied out. They need only ``counts`` S0 = Σγ
    (..., K), ``moments`` S1 = Σγx and S2 = Σγx² (..., K, 2d), and ``totals`` T (...):

        G_w = (S0 − T w) / (T √w)
        G_μ = (S1 − S0 μ) / (T σ √w)
        G_σ = ((S2 − 2 μ S1 + S0 μ²) / σ² − S0) / (T √(2w))
    """
    s0, (s1, s2) = counts[..., None], moments.chunk(2, dim=-1)
    totals, weights = totals[..., None, None].to(counts.dtype), gaussians.weights[:, None]
    scale = 1 / (totals.clamp(min=1) * weights.sqrt())
    centred = s1.addcmul(s0, -gaussians.means)  # `value=-1` crashes torch's compiled forward mode
    spread = s2.addcmul(-gaussians.means, s1 + centred) / gaussians.variances - s0
    return {
        "weight": (s0 - totals * weights) * scale,
        "mean": centred * gaussians.variances.rsqrt() * scale,
        "variance": spread * (scale / math.sqrt(2)),
    }


class VLAD(GmmCoder):
    """The vector of locally aggregated descriptors of Jégou et al.: (N, T, d) to (N, K d).

    For each Gaussian k it has the descriptors' mean residual, weighted by their assignments q:

        v_k = Σ_t q_tk (x_t − μ_k) / T

    The vector is laid out by region, then Gaussian, then dimension. But for the division by T,
    this is VLFeat's ``vl_vlad_encode``.

    Parameters
    ----------
    gmm : GaussianMixture
        The mixture. It is shared, not copied, and its parameters are this module's too.
    power, regions, intra, l2, threshold : optional
        As in ``FisherVector``.
    assignment : str
        q is the posterior if ``"soft"``, and if ``"hard"`` 1 for the likeliest Gaussian.

    Attributes
    ----------
    dimension : int
        The length of a vector.

    Examples
    --------
    >>> import torch
    >>> from fvsvm import nn
    >>> descriptors = torch.randn(5, 200, 8)
    >>> nn.VLAD(nn.GaussianMixture(4, 8).fit(descriptors))(descriptors).shape
    torch.Size([5, 32])
    """

    name = "vlad"
    keys = (*GmmCoder.keys, "assignment", "intra")

    def __init__(
        self,
        gmm: GaussianMixture,
        power: float = 0.5,
        *,
        regions: Sequence[str] = ("1x1",),
        assignment: str = "soft",
        intra: bool = False,
        l2: bool = True,
        threshold: float = POSTERIOR_THRESHOLD,
    ) -> None:
        _require_mixture(gmm)
        require_one_of("assignment", assignment, ASSIGNMENTS)
        super().__init__(gmm, gmm.dimension, regions, threshold, power=power, l2=l2)
        self.assignment, self.intra = assignment, flag("intra", intra)

    def pool(self, x: Tensor, zones: Tensor, totals: Tensor) -> Tensor:
        by_zone = self._soft_sums if self.assignment == "soft" else self._hard_sums
        sums = self.regions.sum_zones(by_zone(*prepare(self.gmm, x), zones))
        return sums.flatten(2) / totals.clamp(min=1)[..., None]

    def intra_normalise(self, values: Tensor) -> Tensor:
        if not self.intra:
            return values
        return _unit_gaussians([values.unflatten(2, (self.gmm.components, -1))])

    def dot_products(self, x: Tensor, slopes: Tensor) -> Tensor:
        x, gaussians = prepare(self.gmm, x)
        means, slopes = gaussians.means.double(), slopes.unflatten(1, gaussians.means.shape)
        if self.assignment == "soft":
            shares = gaussians.posteriors(x.double(), self.threshold)
        else:
            shares = _one_hot(gaussians.most_likely(x), len(means)).double()
        offsets = (slopes * means).sum(2)
        return torch.stack([((shares @ s) * x).sum(1) for s in slopes], dim=1) - shares @ offsets.T

    def _soft_sums(self, x: Tensor, gaussians: Gaussians, zones: Tensor) -> Tensor:
        """Return the residuals' sums (N, zones, K, d), weighted by the posteriors."""
        sums = gaussians.statistics(x, zones, self.regions.zone_count, self.threshold)
        firsts = sums.moments[..., : x.shape[2]]
        return firsts.addcmul(sums.counts[..., None], -gaussians.means)

    def _hard_sums(self, x: Tensor, gaussians: Gaussians, zones: Tensor) -> Tensor:
        """Return the sums (N, zones, K, d) of the residuals from each likeliest Gaussian."""
        words, count = gaussians.most_likely(x), self.gmm.components
        residuals = x - gaussians.means[words]
        if is_plain_cpu(residuals):
            residuals *= (zones >= 0)[..., None]
            sums = x.new_zeros(len(x), self.regions.zone_count * count, x.shape[2])
            bins = zones.clamp(min=0) * count + words
            for own, places, rows in zip(sums, bins, residuals, strict=True):
                own.index_add_(0, places, rows)
            return sums.unflatten(1, (-1, count))
        # A product with one-hot rows is deterministic on a GPU, where `index_add_` is not.
        shares, inside = _one_hot(words, count).to(x.dtype).mT, self.regions.one_hot(zones)
        by_zone = [matmul(shares, residuals * each[..., None]) for each in inside.unbind(1)]
        return torch.stack(by_zone, 1)


class BovCoder(GmmCoder):
    """The bag of visual words of Csurka et al.: h_k = Σ_t q_tk / T, for each Gaussian k.

    q is the posterior, or with a ``hard`` assignment 1 for the likeliest Gaussian.
    """

    name = "bov"
    keys = (*GmmCoder.keys, "assignment")

    def __init__(
        self, gmm: GaussianMixture, regions: Sequence[str], assignment: str = "soft", **options: Any
    ) -> None:
        super().__init__(gmm, 1, regions, **options)
        self.assignment = assignment

    def pool(self, x: Tensor, zones: Tensor, totals: Tensor) -> Tensor:
        x, gaussians = prepare(self.gmm, x)
        zone_count, words = self.regions.zone_count, self.gmm.components
        if self.assignment == "soft":
            counts = gaussians.statistics(x, zones, zone_count, self.threshold).counts
        else:
            bins = zones.clamp(min=0) * words + gaussians.most_likely(x)
            counts = x.new_zeros(len(x), zone_count * words)
            counts.scatter_add_(1, bins, (zones >= 0).to(x.dtype))
        counts = self.regions.sum_zones(counts.view(len(x), zone_count, words))
        return counts / totals.clamp(min=1)[..., None]

    def dot_products(self, x: Tensor, slopes: Tensor) -> Tensor:
        x, gaussians = prepare(self.gmm, x)
        if self.assignment == "soft":
            return gaussians.posteriors(x.double(), self.threshold) @ slopes.T
        return slopes.T[gaussians.most_likely(x)]


class MeanCoder(Coder):
    """The coder that averages the descriptors, and so needs no vocabulary."""

    name = "mean"
    keys = (*Coder.keys, "width")

    def pool(self, x: Tensor, zones: Tensor, totals: Tensor) -> Tensor:
        sums = matmul(self.regions.one_hot(zones).to(x.dtype), x)
        return self.regions.sum_zones(sums) / totals.clamp(min=1)[..., None]

    def dot_products(self, x: Tensor, slopes: Tensor) -> Tensor:
        return x.double() @ slopes.T


def _unit_gaussians(parts: Sequence[Tensor]) -> Tensor:
    """Give each Gaussian's values in all ``parts`` (N, R, K, ...) unit length, and join them."""
    squares = torch.stack([part.square().sum(3, keepdim=True) for part in parts]).sum(0)
    lengths = squares.clamp(min=TINY**2).sqrt()
    return torch.cat([(part / lengths).where(squares != 0, 0).flatten(2) for part in parts], dim=2)


def _one_hot(words: Tensor, count: int) -> Tensor:
    return words[..., None] == torch.arange(count, device=words.device)


def _require_mixture(gmm: object) -> None:
    wanted = "an nn.GaussianMixture, which from_parameters makes of any other's arrays"
    kind = f"{type(gmm).__module__}.{type(gmm).__name__}"
    require(isinstance(gmm, GaussianMixture), "gmm", kind, wanted)
