"""The Gaussian mixture model (GMM) of the descriptors."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from fvsvm.nn.checks import (
    as_tensor,
    is_number,
    require_finite,
    require_floats,
    require_same_device,
    training_rows,
    whole_number,
)
from fvsvm.nn.dispatch import Memo, exact, is_plain_cpu, widened, working_dtype
from fvsvm.nn.em import VARIANCE_FLOOR, fit_gaussians
from fvsvm.nn.gaussians import Gaussians, powers_of
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError, require

_REACH = 15.0  # the largest log-factor, so that no step can round a weight or a variance to zero
_FAR = 4.0  # standard deviations, beyond which a mixture's centre is taken off the descriptors


class GaussianMixture(nn.Module):
    """A mixture of K Gaussians with diagonal covariances, fitted by EM or trained by gradient.

        p(x)   = Σ_k w_k N(x; μ_k, σ_k²)
        γ_k(x) = w_k N(x; μ_k, σ_k²) / p(x)

    It starts with equal weights, unit variances and fixed draws from N(0, 1) as its means.

    An optimiser moves the means, and the logarithms of factors on the fitted weights and
    variances. So no finite step makes those two invalid, and weight decay pulls them towards
    their fit. ``requires_grad_(False)`` freezes it.

    Parameters
    ----------
    components : int
        The number K of Gaussians.
    dimension : int
        The length d of a descriptor.

    Attributes
    ----------
    weights : Tensor
        w (K,), which are positive and sum to 1. Computed on each access, so writing does nothing.
    means : Parameter
        μ (K, d).
    variances : Tensor
        σ² (K, d), which are positive. Computed like the weights.

    Examples
    --------
    >>> import torch
    >>> from fvsvm import nn
    >>> x = torch.randn(1000, 8)
    >>> gmm = nn.GaussianMixture(4, 8).fit(x)
    >>> gmm(x).shape, gmm.posteriors(x).shape
    (torch.Size([1000]), torch.Size([1000, 4]))
    """

    base_weights: Tensor
    base_variances: Tensor

    def __init__(self, components: int, dimension: int) -> None:
        super().__init__()
        self.components = whole_number("components", components)
        self.dimension = whole_number("dimension", dimension)
        shape = self.components, self.dimension
        means = torch.randn(shape, generator=torch.Generator().manual_seed(0), device="cpu")
        self.means = nn.Parameter(torch.empty(shape).copy_(means))
        self.log_weight_factors = nn.Parameter(torch.zeros(self.components))
        self.log_variance_factors = nn.Parameter(torch.zeros(shape))
        self.register_buffer("base_weights", torch.full(shape[:1], 1 / self.components))
        self.register_buffer("base_variances", torch.ones(shape))
        self._memo: Memo[tuple[Tensor | None, Gaussians]] = Memo()

    @classmethod
    def from_parameters(cls, weights: Any, means: Any, variances: Any) -> Self:
        """Build the mixture that has exactly these values, with the means' device and dtype.

        Parameters
        ----------
        weights : Tensor or array
            (K,), positive, with a sum of 1.
        means, variances : Tensor or array
            (K, d). The variances are positive.
        """
        given = {"weights": weights, "means": means, "variances": variances}
        weights, means, variances = (as_tensor(*each) for each in given.items())
        require_floats("means", means, ("K", "d"))
        require_floats("weights", weights, means.shape[:1])
        require_floats("variances", variances, means.shape)
        for name, values in zip(given, (weights, means, variances), strict=True):
            require_finite(name, values)
        if not ((weights > 0).all() and abs(weights.sum() - 1) < 0.01):
            raise FvsvmError("weights must be positive and sum to 1.")
        if not (variances > 0).all():
            raise FvsvmError("variances must be positive.")
        return cls(*means.shape).to(means)._assign(weights, means, variances)

    @property
    def weights(self) -> Tensor:
        base = self.base_weights.to(working_dtype(self.means))
        logs = self.log_weight_factors.to(base.dtype)
        scaled = base * (logs - logs.detach().max()).clamp(min=-2 * _REACH).exp()
        return scaled * (base.sum() / scaled.sum())  # with factors of 1, the base to the last bit

    @property
    def variances(self) -> Tensor:
        logs = self.log_variance_factors.to(working_dtype(self.means))
        return self.base_variances * logs.clamp(-_REACH, _REACH).exp()

    @computing()
    def fit(
        self, x: Any, iterations: int = 30, seed: int = 0, floor: float = VARIANCE_FLOOR
    ) -> Self:
        """Fit the mixture afresh by EM, from a k-means++ start, and return it.

        Parameters
        ----------
        x : Tensor or array
            Descriptors (T, d) or (N, T, d), at least K of them. The module follows them to a GPU
            and to float64.
        iterations : int
            The most iterations. EM stops sooner once the likelihood no longer rises.
        seed : int
            The seed of the start.
        floor : float
            The least variance, as a share of that of all descriptors in the same dimension. It
            keeps a narrow Gaussian from drowning a Fisher vector. Lower it for clusters far apart.
        """
        iterations, seed = whole_number("iterations", iterations), whole_number("seed", seed, 0)
        require(is_number(floor) and 1e-6 <= floor <= 1, "floor", repr(floor), "from 1e-6 to 1")
        rows = training_rows(self, x, self.dimension, least=self.components)
        found = fit_gaussians(
            rows, self.components, iterations=iterations, seed=seed, floor=floor, spread=True
        )
        return self._assign(**found.tensors())

    def forward(self, x: Tensor) -> Tensor:
        """Return each descriptor's log-likelihood log p(x).

        Parameters
        ----------
        x : Tensor
            Descriptors (..., d). The result is (...).
        """
        return self._log_joint(x).logsumexp(-1)

    def posteriors(self, x: Tensor) -> Tensor:
        """Return each descriptor's posteriors γ, which sum to 1.

        Parameters
        ----------
        x : Tensor
            Descriptors (..., d). The result is (..., K).
        """
        return self._log_joint(x).softmax(-1)

    def extra_repr(self) -> str:
        return f"components={self.components}, dimension={self.dimension}"

    def _log_joint(self, x: Tensor) -> Tensor:
        require_floats("x", x, ("...", self.dimension))
        require_same_device("x", x, "the mixture", self.means)
        with exact(x.device):
            x, gaussians = prepare(self, x)
            return gaussians.log_joint(powers_of(x))

    @torch.no_grad()
    def _assign(self, weights: Tensor, means: Tensor, variances: Tensor) -> Self:
        """Set the values in place, so that an optimiser keeps its hold on the parameters."""
        self.base_weights.copy_(weights)
        self.means.copy_(means)
        self.base_variances.copy_(variances)
        self.log_weight_factors.zero_()
        self.log_variance_factors.zero_()
        return self


def mixture_tensors(gmm: GaussianMixture, prefix: str = "") -> dict[str, Tensor]:
    """Return the arguments of ``from_parameters``, which are what a model's file holds."""
    return {prefix + n: getattr(gmm, n).detach() for n in ("weights", "means", "variances")}


def state_of(gmm: GaussianMixture) -> tuple[Tensor, ...]:
    """Return all the tensors on which the mixture depends."""
    trained = gmm.means, gmm.log_weight_factors, gmm.log_variance_factors
    return *trained, gmm.base_weights, gmm.base_variances


def prepare(gmm: GaussianMixture, x: Tensor) -> tuple[Tensor, Gaussians]:
    """Return descriptors (..., d) and the mixture's Gaussians, in one dtype and about one origin.

    Sums of x² lose a small variance beside a large mean. So in the dimensions where the mixture
    lies far from zero, its centre is taken off both. No result depends on that origin.
    """
    own = state_of(gmm)
    x, is_plain = widened(x, own[0]), is_plain_cpu(x, *own)

    def derive() -> "tuple[Tensor | None, Gaussians]":  # torch 2.9 cannot compile a union
        weights, means, variances = (t.to(x) for t in (gmm.weights, gmm.means, gmm.variances))
        centre = (weights[:, None] * means).sum(0)
        spread = (weights[:, None] * ((means - centre).square() + variances)).sum(0)
        origin = centre.where(centre.square() > _FAR**2 * spread, 0).detach()
        is_zero = is_plain and not origin.any()
        return None if is_zero else origin, Gaussians(weights, means - origin, variances)

    origin, gaussians = gmm._memo.get(x.dtype, own, derive) if is_plain else derive()
    return x if origin is None else x - origin, gaussians
