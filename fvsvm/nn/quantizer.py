"""Product quantization, after Jégou, Douze and Schmid. faiss trains the centroids."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.nn.checks import (
    Fitted,
    require_finite,
    require_floats,
    require_same_device,
    require_shape,
    training_rows,
    whole_number,
)
from fvsvm.nn.dispatch import exact, has_values, is_plain_cpu, working_dtype
from fvsvm.nn.faiss_process import BITS, Trainer, faiss_trainer
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.threads import parallel_for, prefetch

CENTROIDS = 1 << BITS
COLUMNS = 512  # of a block, which is trained at a time
_DISTANCES = 1 << 26  # held at a time by torch
_PARTS = 2048  # sub-vectors that it codes at a time, so that a smaller batch takes less memory
_UNROLLED = 32  # the longest sub-vector that the CPU kernel takes


class ProductQuantizer(Fitted):
    """A quantizer that stores each of a vector's M sub-vectors as one byte.

    Sub-vector x_m has its own 256 centroids c_m:

        code_m = argmin_j ‖x_m − c_mj‖²
        x_m    ≈ c_m[code_m]

    Parameters
    ----------
    dimension : int
        The length D of a vector.
    group : int
        The length G of a sub-vector, which must divide D. 8 makes float32 32 times smaller.

    Attributes
    ----------
    centroids : Tensor
        (M, 256, G), as in faiss. It is a buffer, which ``decode`` gives a gradient if it asks.

    Examples
    --------
    >>> import torch
    >>> from fvsvm import nn
    >>> x = torch.randn(300, 16)
    >>> pq = nn.ProductQuantizer(16).fit(x)
    >>> pq.encode(x).shape, pq.decode(pq.encode(x)).shape
    (torch.Size([300, 2]), torch.Size([300, 16]))
    """

    centroids: Tensor

    def __init__(self, dimension: int, group: int = 8) -> None:
        super().__init__()
        self.dimension, self.group = (
            whole_number("dimension", dimension),
            whole_number("group", group),
        )
        require(not dimension % group, "group", group, f"a divisor of dimension={dimension}")
        shape = self.dimension // self.group, CENTROIDS, self.group
        self.register_buffer("centroids", torch.full(shape, torch.nan))

    def fit(self, x: Any, seed: int = 0) -> Self:
        """Find each sub-vector's centroids by k-means, and return the module.

        Parameters
        ----------
        x : Tensor or array
            Vectors (B, D), at least 256. The module follows them to a GPU and to float64, though
            faiss trains on the CPU and in float32.
        seed : int
            The seed of the start.
        """
        seed = whole_number("seed", seed, 0)
        rows = training_rows(self, x, self.dimension, least=CENTROIDS)
        width = max(COLUMNS // self.group, 1) * self.group
        spans = [slice(start, start + width) for start in range(0, self.dimension, width)]
        with faiss_trainer(self.group, seed) as train:
            values = np.concatenate([*train_blocks(lambda span: rows[:, span], spans, train)])
        self.load_state_dict({"centroids": torch.from_numpy(values).view(self.centroids.shape)})
        return self

    def encode(self, x: Tensor) -> Tensor:
        """Return the codes (..., M), as uint8.

        Parameters
        ----------
        x : Tensor
            Vectors (..., D).
        """
        require_floats("x", x, ("...", self.dimension))
        require_same_device("x", x, "the quantizer", self.centroids)
        self._require_fitted(self.centroids)
        require_finite("the vectors to quantize", x)
        dtype, count = working_dtype(x, self.centroids), len(self.centroids)
        parts = x.detach().to(dtype).reshape(x.shape[:-1].numel(), count, self.group)
        centroids = self.centroids.detach().to(dtype)
        has_kernel = dtype == torch.float32 and self.group <= _UNROLLED and is_plain_cpu(parts)
        codes = (_nearest_compiled if has_kernel else nearest)(parts, centroids)
        return codes.view(*x.shape[:-1], count)

    def decode(self, codes: Tensor) -> Tensor:
        """Return the vectors (..., D) that codes stand for.

        Parameters
        ----------
        codes : Tensor
            (..., M), whole numbers from 0 to 255.
        """
        require_shape("codes", codes, ("...", len(self.centroids)))
        require_same_device("codes", codes, "the quantizer", self.centroids)
        self._require_fitted(self.centroids)
        if codes.dtype != torch.uint8 and (
            codes.is_floating_point() or (has_values(codes) and (codes.long() >> BITS).any())
        ):
            raise FvsvmError("codes must be whole numbers from 0 to 255, as encode gives them.")
        vectors = look_up(codes.byte().reshape(-1, codes.shape[-1]), self.centroids)
        return vectors.view(*codes.shape[:-1], self.dimension)

    def forward(self, x: Tensor) -> Tensor:
        """Return ``decode(encode(x))``. That is a step function, so ``x`` gets no gradient.

        Parameters
        ----------
        x : Tensor
            Vectors (..., D).
        """
        return self.decode(self.encode(x))

    def extra_repr(self) -> str:
        return f"dimension={self.dimension}, group={self.group}"


def nearest(parts: Tensor, centroids: Tensor) -> Tensor:
    """Return the codes (B, M) of sub-vectors (B, M, G). This is the definition."""
    step, codes = min(max(_DISTANCES // (CENTROIDS * max(len(parts), 1)), 1), _PARTS), []
    with exact(parts.device):
        for x, own in zip(parts.split(step, 1), centroids.split(step), strict=True):
            # ‖c‖² − 2 x · c is the squared distance, less ‖x‖².
            distances = own.square().sum(2)[:, None].baddbmm(x.transpose(0, 1), own.mT, alpha=-2)
            codes.append(distances.argmin(2).T.to(torch.uint8))
    return torch.cat(codes, dim=1).contiguous()


def look_up(codes: Tensor, centroids: Tensor) -> Tensor:
    """Return the vectors (B, M · G) of ``codes`` (B, M). This is the definition."""
    if codes.is_cpu:
        rows = codes + CENTROIDS * torch.arange(len(centroids), device=codes.device)
        return torch.nn.functional.embedding(rows, centroids.flatten(0, 1)).flatten(1)
    # On a GPU, `embedding`, `index_select` and a gather in two dimensions all launch a block of
    # threads for each centroid. This gather takes a thread for each value.
    picks = codes.long()[:, :, None, None].expand(-1, -1, 1, centroids.shape[2])
    return centroids.expand(len(codes), -1, -1, -1).gather(2, picks).flatten(1)


def train_blocks(
    read: Callable[[slice], Tensor], spans: list[slice], train: Trainer
) -> Iterator[np.ndarray]:
    """Yield the centroids of each span of columns, training one on each thread.

    ``read`` gives the columns of a span (B, width), while the spans before it are trained.
    """
    threads = torch.get_num_threads()
    turns = (spans[start : start + threads] for start in range(0, len(spans), threads))
    blocks = ([read(span).float().contiguous().numpy(force=True) for span in t] for t in turns)
    for columns in prefetch(blocks):
        yield from train(columns)


def _nearest_compiled(parts: Tensor, centroids: Tensor) -> Tensor:
    from fvsvm.nn.kernels.quantizer import find_codes

    x, books = parts.contiguous().numpy(), centroids.contiguous().numpy()
    codes, axes = np.empty(x.shape[:2], np.uint8), tuple(range(x.shape[2]))
    parallel_for(
        lambda own: find_codes(x, books, axes, own.start, own.stop, codes), len(books), 32 * x.size
    )
    return torch.from_numpy(codes)
