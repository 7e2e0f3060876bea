"""Principal component analysis (PCA), which shortens and decorrelates the descriptors."""

from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.nn.checks import (
    Fitted,
    flag,
    require_floats,
    require_same_device,
    training_rows,
    whole_number,
)
from fvsvm.nn.dispatch import Memo, as_array, exact, is_plain_cpu, matmul, widened
from fvsvm.nn.kernels import uses_numba
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import require
from fvsvm.runtime.threads import parallel_for, parallel_map

if TYPE_CHECKING:
    from fvsvm.nn.kernels.panels import Panels

_CHUNK = 8192
_FLOOR = 1e-6  # of the largest variance, so that whitening does not magnify rounding
_TINY = 1e-12  # the least length to divide by, as in torch's `normalize`


class PCA(Fitted):
    """A projection of descriptors on their leading axes: y = (x − mean) @ axes.

    The axes are the eigenvectors of the covariance with the largest eigenvalues λ. They are
    buffers, so a gradient passes through to the descriptors and leaves them alone.

    Parameters
    ----------
    components : int or None
        The dimensions to keep. None only centres.
    dimension : int
        The length d of a descriptor.
    whiten : bool
        Whether to whiten half of the way, by (λ / λ_1)^(−1/4), and give y unit length.

    Attributes
    ----------
    mean, axes, scales : Tensor or None
        (d,), (d, components) and, if it whitens, (components,).

    Examples
    --------
    >>> import torch
    >>> from fvsvm import nn
    >>> x = torch.randn(1000, 128)
    >>> nn.PCA(64, 128).fit(x)(x).shape
    torch.Size([1000, 64])
    """

    mean: Tensor
    axes: Tensor | None
    scales: Tensor | None

    def __init__(self, components: int | None, dimension: int, whiten: bool = False) -> None:
        super().__init__()
        self.dimension = whole_number("dimension", dimension)
        self.components = None if components is None else whole_number("components", components)
        kept, whiten = self.components or 0, flag("whiten", whiten)
        require(kept <= self.dimension, "components", kept, f"at most dimension={dimension}")
        require(kept > 0 or not whiten, "components", None, "a number, or it with whiten=False")
        self.register_buffer("mean", torch.full((self.dimension,), torch.nan))
        self.register_buffer("axes", torch.zeros(self.dimension, kept) if kept else None)
        self.register_buffer("scales", torch.ones(kept) if whiten else None)
        self._memo: Memo[Panels] = Memo()

    @computing()
    def fit(self, x: Any) -> Self:
        """Find the mean and the axes, and return the module.

        Parameters
        ----------
        x : Tensor or array
            Descriptors (T, d) or (N, T, d). The module follows them to a GPU and to float64.
        """
        rows = training_rows(self, x, self.dimension, least=1)
        if self.components is None:
            self.load_state_dict({"mean": rows.mean(0)})
        else:
            found = _principal_axes(rows, self.components)
            self.load_state_dict({name: found[name] for name in self.state_dict()})
        self._is_fitted = True
        return self

    def forward(self, x: Tensor, positions: Tensor | None = None) -> Tensor:
        """Return the projected descriptors (..., components).

        Parameters
        ----------
        x : Tensor
            Descriptors (..., d).
        positions : Tensor, optional
            Their y and x from 0 to 1, as (..., 2) or (T, 2). They are appended as two more
            dimensions, measured from the image's centre.
        """
        require_floats("x", x, ("...", self.dimension))
        require_same_device("x", x, "the PCA", self.mean)
        self._require_fitted(self.mean)
        if positions is not None:
            require_floats("positions", positions, (*x.shape[:-1], 2), (*x.shape[-2:-1], 2))
            positions = positions.to(x.device).expand(*x.shape[:-1], 2)
        return self.project(widened(x, self.mean), positions)

    def project(self, x: Tensor, positions: Tensor | None) -> Tensor:
        """Do ``forward`` without its checks. Any ``positions`` are (..., 2)."""
        own = [each for each in (self.mean, self.axes, self.scales) if each is not None]
        given = [x] if positions is None else [x, positions]
        if self.components and is_plain_cpu(*given, *own) and uses_numba():
            return self._project_compiled(x, positions, own)
        y = x - self.mean
        with exact(x.device):
            y = y if self.axes is None else matmul(y, self.axes.to(y.dtype))
        if self.scales is not None:
            y = y * self.scales
            lengths = y.norm(dim=-1, keepdim=True)
            y = (y / lengths.clamp(min=_TINY)).where(lengths != 0, 0)
        return y if positions is None else torch.cat([y, positions.to(y.dtype) - 0.5], dim=-1)

    def extra_repr(self) -> str:
        whiten = self.scales is not None
        return f"components={self.components}, dimension={self.dimension}, whiten={whiten}"

    def _project_compiled(self, x: Tensor, positions: Tensor | None, own: list[Tensor]) -> Tensor:
        """Project by the CPU kernel. ``own`` has the mean, the axes and any scales."""
        from fvsvm.nn.kernels.panels import Panels, project

        def lay_out() -> Panels:
            mean, axes, *scales = (each.detach().to(x.dtype) for each in own)
            axes = axes * scales[0] if scales else axes
            with exact(x.device):
                return Panels.of(axes.numpy(), -(mean @ axes).numpy(), 0)

        panels, is_unit = self._memo.get(x.dtype, own, lay_out), len(own) == 3
        rows = as_array(x).reshape(-1, self.dimension)
        tail = rows[:, :0] if positions is None else as_array(widened(positions)).reshape(-1, 2)
        tail = np.ascontiguousarray(tail, rows.dtype)
        y = x.new_empty(*x.shape[:-1], width := own[1].shape[1] + tail.shape[1])
        out = y.numpy().reshape(-1, width)
        parallel_for(
            lambda cut: project(rows[cut], panels, is_unit, tail[cut], out[cut]),
            len(out),
            rows.size,
        )
        return y


def restore_pca(mean: Tensor, axes: Tensor | None = None, scales: Tensor | None = None) -> PCA:
    """Build the PCA that has this state dict, which is what a model's file holds."""
    pca = PCA(None if axes is None else axes.shape[-1], len(mean), scales is not None).to(mean)
    given = {"mean": mean, "axes": axes, "scales": scales}
    pca.load_state_dict({name: each for name, each in given.items() if each is not None})
    pca._is_fitted = True
    return pca


def _principal_axes(rows: Tensor, components: int) -> dict[str, Tensor]:
    """Return the mean, the axes and the scales of ``rows`` (T, d), in float64."""

    def moments(chunk: Tensor) -> tuple[Tensor, Tensor]:
        chunk = chunk.double()
        return chunk.sum(0), chunk.T @ chunk

    def leading_axes(covariance: Tensor) -> Tensor:
        axes = torch.linalg.eigh(covariance).eigenvectors.flip(1)[:, :components]
        # An eigenvector's sign is arbitrary: fix it, so that devices and libraries agree.
        return axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()

    sums = products = torch.zeros((), dtype=torch.float64)
    for more_sums, more_products in parallel_map(moments, rows.split(_CHUNK)):
        sums, products = sums + more_sums, products + more_products
    mean = sums / len(rows)
    covariance = products / len(rows) - mean.outer(mean)
    (axes,) = parallel_map(leading_axes, [covariance])  # on one thread, to round the same way
    variances = (axes * (covariance @ axes)).sum(0)
    scales = (variances / variances[0]).nan_to_num(1).clamp(_FLOOR, 1).pow(-0.25)
    return {"mean": mean, "axes": axes, "scales": scales}
