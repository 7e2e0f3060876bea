"""Product quantization, after Jégou, Douze and Schmid. faiss trains the centroids."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime.compute import to_device, uses_cpu_kernels
from fvsvm.runtime.devices import is_gpu_oom
from fvsvm.runtime.errors import FvsvmError, first_line
from fvsvm.runtime.logging import log, progress_bar
from fvsvm.runtime.threads import parallel_for, prefetch
from fvsvm.store.codecs.faiss_process import BITS, Trainer, faiss_trainer
from fvsvm.store.codecs.quantizer import DEFAULT_RATIO, Quantizer
from fvsvm.store.kernels.cpu import look_up, nearest
from fvsvm.store.shards import Layout, fill_shards
from fvsvm.store.vectors import VectorSet

Decoder = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], None]
# Rows and codes a row. Triton compiles one kernel for multiples of 16 codes, and one for the rest.
_CHECKED_SHAPES = (19, 144), (11, 135)
CENTROIDS = 1 << BITS
_COLUMNS = 512  # of a block, which is trained at a time
_BLOCKS_IN_A_SHARD = 16
_DISTANCES = 1 << 26  # held at a time on a GPU
_PARTS = 2048  # sub-vectors coded at a time there, so that a smaller batch takes less memory


class ProductQuantizer(Quantizer):
    """A codec that stores each of M sub-vectors, of G = ``group`` dimensions, as one byte.

    Sub-vector x_m has its own 256 centroids c_m:

        code_m = argmin_j ‖x_m − c_mj‖²
        x_m    ≈ c_m[code_m]
    """

    name = "pq"
    code_dtype = np.uint8
    centroids: Tensor  # (M, 256, G)
    _table: Tensor  # (M, G + 1, 256): -2c, and |c|² in the last row

    def __init__(self, centroids: Tensor) -> None:
        super().__init__()
        self.register_buffer("centroids", centroids.contiguous())
        table = torch.cat([-2 * centroids, centroids.square().sum(2, keepdim=True)], 2)
        self.register_buffer("_table", table.mT.contiguous(), persistent=False)
        self.group = centroids.shape[2]
        self.dimension = len(centroids) * self.group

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
    def fit(cls, vectors: VectorSet, seed: int, work: Path, ratio: int = DEFAULT_RATIO) -> Self:
        """Find each sub-vector's centroids by k-means on all of ``vectors``.

        Blocks of columns are independent, so each is a row of shards in the folder ``work``.
        ``fill_shards`` shares them among the ranks, and skips those that an interrupted fit saved.
        """
        cls.require_trainable(len(vectors), vectors.dimension, ratio)
        group, width = _group_of(ratio), min(_COLUMNS, vectors.dimension) * CENTROIDS

        def rows(blocks: np.ndarray) -> Iterable[np.ndarray]:
            trained = _train_blocks(vectors, blocks, train)
            padded = (np.resize(each, width) for each in trained)  # the last block may be narrower
            return progress_bar("Quantizer", "blocks", padded, len(blocks))

        layout = Layout(-(-vectors.dimension // _COLUMNS), width, np.float32, _BLOCKS_IN_A_SHARD)
        with faiss_trainer(group, seed) as train:
            values = np.concatenate(fill_shards(work, layout, rows).arrays).ravel()
        centroids = torch.tensor(values[: vectors.dimension * CENTROIDS])
        return cls(centroids.view(-1, CENTROIDS, group))

    def encode(self, vectors: Tensor) -> Tensor:
        if not vectors.sum().isfinite():
            raise FvsvmError("A vector holds NaN or infinity, so it cannot be quantized.")
        parts = vectors.contiguous().unflatten(1, (-1, self.group))
        codes = parts.new_empty(parts.shape[:2], dtype=torch.uint8)
        if uses_cpu_kernels(vectors):
            nearest(parts.numpy(), self._table.numpy(), tuple(range(self.group)), codes.numpy())
            return codes
        step = min(max(_DISTANCES // (CENTROIDS * len(vectors)), 1), _PARTS)
        pieces = parts.split(step, 1), self._table.split(step), codes.split(step, 1)
        for x, table, out in zip(*pieces, strict=True):
            distances = torch.baddbmm(table[:, -1:], x.transpose(0, 1), table[:, :-1])
            out.copy_(distances.argmin(2).T)
        return codes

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
            lambda own: look_up(*given, shift, parts[own], vectors, places), len(parts), out.numel()
        )

    def fingerprint(self) -> str:
        return hashlib.sha256(self.centroids.numpy(force=True).data).hexdigest()


def decode_centred(
    out: Tensor, places: Tensor, codes: Tensor, centroids: Tensor, centre: Tensor
) -> None:
    """Set ``out[places]`` to the centroids of ``codes``, less the ``centre``. Kernels match this.

    ``codes`` are (B, M), ``centroids`` (M, 256, G) and the ``centre`` (M · G,).
    """
    # On a GPU, `embedding`, `index_select` and a gather in two dimensions all launch a block of
    # threads for each centroid. This gather takes a thread for each value.
    picks = codes.long()[:, :, None, None].expand(-1, -1, 1, centroids.shape[2])
    vectors = centroids.expand(len(codes), -1, -1, -1).gather(2, picks).flatten(1)
    out.index_copy_(0, places, vectors - centre)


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


def _train_blocks(vectors: VectorSet, blocks: np.ndarray, train: Trainer) -> Iterator[np.ndarray]:
    """Yield the centroids of each of these blocks of columns, training one on each thread."""
    rows, threads = np.arange(len(vectors)), torch.get_num_threads()

    def read(some: np.ndarray) -> list[np.ndarray]:
        spans = (slice(start, start + _COLUMNS) for start in (some * _COLUMNS).tolist())
        return [vectors.read(rows, span).float().numpy() for span in spans]

    turns = np.split(blocks, range(threads, len(blocks), threads))
    for columns in prefetch(map(read, turns), 1):
        yield from train(columns)
