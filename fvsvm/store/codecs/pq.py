"""The codec of product quantization, which trains and decodes a block of columns at a time."""

import hashlib
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.nn.faiss_process import faiss_trainer
from fvsvm.nn.quantizer import CENTROIDS, COLUMNS, ProductQuantizer, look_up, train_blocks
from fvsvm.runtime.compute import to_device, uses_cpu_kernels
from fvsvm.runtime.devices import is_gpu_oom
from fvsvm.runtime.errors import FvsvmError, first_line
from fvsvm.runtime.logging import log, progress_bar
from fvsvm.runtime.threads import parallel_for
from fvsvm.store.codecs.quantizer import DEFAULT_RATIO, Quantizer
from fvsvm.store.kernels.cpu import decode_rows
from fvsvm.store.shards import Layout, fill_shards
from fvsvm.store.vectors import VectorSet

Decoder = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], None]
# Rows and codes a row. Triton compiles one kernel for multiples of 16 codes, and one for the rest.
_CHECKED_SHAPES = (19, 144), (11, 135)
_BLOCKS_IN_A_SHARD = 16


class ProductCodec(ProductQuantizer, Quantizer):
    """An ``nn.ProductQuantizer`` for vectors that do not fit in memory."""

    name = "pq"
    code_dtype = np.uint8

    def __init__(self, centroids: Tensor) -> None:
        with torch.device("meta"):  # or a second codebook would be allocated
            super().__init__(len(centroids) * centroids.shape[2], centroids.shape[2])
        self.centroids, self._is_fitted = centroids.contiguous(), True

    @staticmethod
    def bytes_per_value(ratio: int) -> float:
        return 1 / _group_of(ratio)

    @staticmethod
    def require_trainable(count: int, dimension: int, ratio: int) -> None:
        if dimension % (group := _group_of(ratio)):
            raise FvsvmError(
                f"Product quantization needs a dimension that {group} divides, not {dimension}: "
                "use compression=sq8 or none or, for photos and bags, make features.gaussians "
                f"a multiple of {group}."
            )
        if count < CENTROIDS:
            raise FvsvmError(
                f"Product quantization needs {CENTROIDS} training samples, and there are {count}: "
                "use compression=sq8 or none."
            )

    @classmethod
    def from_vectors(
        cls, vectors: VectorSet, seed: int, work: Path, ratio: int = DEFAULT_RATIO
    ) -> Self:
        """Find each sub-vector's centroids by k-means on all of ``vectors``.

        Blocks of columns are independent, so each is a row of shards in the folder ``work``.
        ``fill_shards`` shares them among the ranks, and skips those that an interrupted fit saved.
        """
        cls.require_trainable(len(vectors), vectors.dimension, ratio)
        group, width = _group_of(ratio), min(COLUMNS, vectors.dimension) * CENTROIDS

        def rows(blocks: np.ndarray) -> Iterable[np.ndarray]:
            spans = [slice(start, start + COLUMNS) for start in (blocks * COLUMNS).tolist()]
            trained = train_blocks(partial(vectors.read, np.arange(len(vectors))), spans, train)
            padded = (np.resize(each, width) for each in trained)  # the last block may be narrower
            return progress_bar("Quantizer", "blocks", padded, len(blocks))

        layout = Layout(-(-vectors.dimension // COLUMNS), width, np.float32, _BLOCKS_IN_A_SHARD)
        with faiss_trainer(group, seed) as train:
            values = np.concatenate(fill_shards(work, layout, rows).arrays).ravel()
        centroids = torch.tensor(values[: vectors.dimension * CENTROIDS])
        return cls(centroids.view(-1, CENTROIDS, group))

    def decode(self, codes: Tensor, first: int = 0) -> Tensor:
        out = self.centroids.new_empty(len(codes), codes.shape[1] * self.group)
        self.decode_into(out, np.arange(len(codes)), codes, first, out.new_zeros(out.shape[1]))
        return out

    def decode_into(
        self, out: Tensor, places: np.ndarray, codes: Tensor, first: int, centre: Tensor
    ) -> None:
        if not out.numel():  # a rank may have no columns
            return
        if not uses_cpu_kernels(out) or self.centroids.dtype != torch.float32:
            rows = to_device(torch.from_numpy(places), out.device)
            decoder = decoder_for(out.device, out.dtype, self.group)
            return decoder(out, rows, codes, self.centroids[first : first + codes.shape[1]], centre)
        if out.dtype != torch.float32:
            return super().decode_into(out, places, codes, first, centre)
        given = codes.numpy(), self.centroids[first:].numpy(), tuple(range(self.group))
        parts, shift, vectors = np.arange(codes.shape[1]), centre.numpy(), out.numpy()
        parallel_for(
            lambda own: decode_rows(*given, shift, parts[own], vectors, places),
            len(parts),
            out.numel(),
        )

    def fingerprint(self) -> str:
        return hashlib.sha256(self.centroids.numpy(force=True).data).hexdigest()


def decode_centred(
    out: Tensor, places: Tensor, codes: Tensor, centroids: Tensor, centre: Tensor
) -> None:
    """Set ``out[places]`` to the centroids of ``codes``, less the ``centre``. Kernels match this.

    ``codes`` are (B, M), ``centroids`` (M, 256, G) and the ``centre`` (M · G,).
    """
    out.index_copy_(0, places, look_up(codes, centroids) - centre)


@cache
def decoder_for(device: torch.device, dtype: torch.dtype, group: int) -> Decoder:
    """Return the Triton kernel if it matches ``decode_centred`` on this GPU, or else the latter."""
    if device.type != "cuda":
        return decode_centred
    try:
        from fvsvm.store.kernels.gpu import decode_centred as kernel

        if all(agrees(kernel, device, dtype, (*shape, group)) for shape in _CHECKED_SHAPES):
            return kernel
        fault = "its results are wrong"
    except Exception as error:  # Triton may lack a C compiler or the card, or be missing itself
        if is_gpu_oom(error):
            raise
        fault = first_line(error)
    log.warning(f"The Triton kernel for decoding cannot be used ({fault}): torch does it, slower")
    return decode_centred


def agrees(
    decoder: Decoder, device: torch.device, dtype: torch.dtype, shape: tuple[int, int, int]
) -> bool:
    """Return True if ``decoder`` gives the definition's bits, and leaves other rows alone."""
    (rows, parts, group), random = shape, torch.Generator().manual_seed(0)
    given = (
        torch.randn(rows + 3, parts * group, generator=random, dtype=dtype),
        torch.randperm(rows + 3, generator=random)[:rows],
        torch.randint(256, (rows, parts), generator=random, dtype=torch.uint8),
        torch.randn(parts, 256, group, generator=random, dtype=torch.float32),
        torch.randn(parts * group, generator=random, dtype=dtype),
    )
    found, *rest = (each.to(device, copy=True) for each in given)
    decoder(found, *rest)
    decode_centred(*given)
    return torch.equal(found.cpu(), given[0])


def _group_of(ratio: int) -> int:
    """Return G, for one byte to stand for ``ratio`` bytes of float32."""
    return ratio // 4
