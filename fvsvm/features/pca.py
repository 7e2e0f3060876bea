"""Principal component analysis (PCA), which shortens and decorrelates the descriptors."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from fvsvm.features.kernels import uses_numba
from fvsvm.runtime.compute import uses_cpu_kernels
from fvsvm.runtime.threads import parallel_map

if TYPE_CHECKING:
    from fvsvm.features.kernels.panels import Panels

_CHUNK = 8192
_FLOOR = 1e-6  # of the largest variance, so that whitening does not magnify rounding


class Pca(nn.Module):
    """A projection of descriptors (..., D) on their leading ``axes`` (D, kept).

        y = (x − mean) @ axes

    Without ``axes`` it only centres. With ``scales`` it whitens, and returns y · scales at unit
    length.
    """

    mean: Tensor
    axes: Tensor | None
    scales: Tensor | None

    def __init__(
        self, mean: Tensor, axes: Tensor | None = None, scales: Tensor | None = None
    ) -> None:
        super().__init__()
        self.register_buffer("mean", mean)
        self.register_buffer("axes", axes)
        self.register_buffer("scales", scales)

    def forward(self, descriptors: Tensor, positions: Tensor | None = None) -> Tensor:
        """Return y, followed by any ``positions`` (..., 2), measured from the image's centre."""
        if self.axes is not None and uses_cpu_kernels(descriptors) and uses_numba():
            from fvsvm.features.kernels.panels import project

            tail = descriptors[..., :0] if positions is None else positions.to(descriptors)
            y = descriptors.new_empty(*tail.shape[:-1], self.axes.shape[1] + tail.shape[-1])
            x, places, out = (t.flatten(0, -2).contiguous().numpy() for t in (descriptors, tail, y))
            project(x, self._panels, self.scales is not None, places, out)
            return y
        y = descriptors - self.mean
        y = y if self.axes is None else y @ self.axes
        y = y if self.scales is None else normalize(y * self.scales, dim=-1)
        return y if positions is None else torch.cat([y, positions.to(y.dtype) - 0.5], dim=-1)

    @cached_property
    def _panels(self) -> "Panels":
        """The projection with its scales, laid out for the CPU kernel."""
        from fvsvm.features.kernels.panels import Panels

        assert self.axes is not None
        axes = self.axes if self.scales is None else self.axes * self.scales
        return Panels.of(axes.numpy(), -(self.mean @ axes).numpy(), 0)


def fit_pca(descriptors: Tensor, dimension: int | None, whiten: bool = False) -> Pca:
    """Return the PCA of descriptors (T, D), with up to ``dimension`` axes. None only centres.

    The axes are the eigenvectors of the covariance with the largest eigenvalues λ. ``whiten`` goes
    half of the way: its scales are (λ / λ_1)^(−1/4), where full whitening has −1/2.
    """
    if dimension is None:
        return Pca(descriptors.mean(0))

    def moments(chunk: Tensor) -> tuple[Tensor, Tensor]:
        chunk = chunk.double()
        return chunk.sum(0), chunk.T @ chunk

    def leading_axes(covariance: Tensor) -> Tensor:
        axes = torch.linalg.eigh(covariance).eigenvectors.flip(1)[:, :dimension]
        # An eigenvector's sign is arbitrary: fix it, so that devices and libraries agree.
        return axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()

    sums = products = torch.zeros((), dtype=torch.float64)
    for more_sums, more_products in parallel_map(moments, descriptors.split(_CHUNK)):
        sums, products = sums + more_sums, products + more_products
    mean = sums / len(descriptors)
    covariance = products / len(descriptors) - mean.outer(mean)
    (axes,) = parallel_map(leading_axes, [covariance])  # on one thread, to round the same way
    scales = None
    if whiten:
        variances = (axes * (covariance @ axes)).sum(0)
        scales = (variances / variances[0]).nan_to_num(1).clamp(_FLOOR, 1).pow(-0.25)
        scales = scales.to(descriptors.dtype)
    return Pca(mean.to(descriptors.dtype), axes.to(descriptors.dtype).contiguous(), scales)
