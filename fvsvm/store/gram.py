"""A Gram matrix that an update can use again, for those of its vectors that are the same.

It is most of the time of a small set's fit.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.store.index import find, vector_checksums
from fvsvm.store.reader import Reader, block_slices
from fvsvm.store.vectors import VectorSet

_SHARE = 8  # a matrix is worth keeping up to this part of the size of its vectors
_ROWS = 256


class SavedGram(NamedTuple):
    """A Gram matrix, with a checksum of the vector behind each row."""

    checksums: Tensor  # (N,) of the vectors
    centre: Tensor  # (D,)
    kernel: Tensor  # (N, N), of the vectors less the centre

    @classmethod
    def of(cls, vectors: VectorSet, centre: Tensor | None, kernel: Tensor) -> "SavedGram":
        centre = kernel.new_zeros(vectors.dimension) if centre is None else centre
        return cls(torch.from_numpy(vector_checksums(vectors)), centre, kernel)

    def extended(self, vectors: VectorSet, centre: Tensor | None) -> "SavedGram":
        """Return the matrix of these vectors about this centre, computing only new rows."""
        centre = torch.zeros_like(self.centre) if centre is None else centre
        checksums = vector_checksums(vectors)
        places = find(checksums, self.checksums.numpy())
        if len(new := np.flatnonzero(places < 0)) > len(places) / 3:
            kernel = vectors.gram(centre.dtype, centre.device, centre)
            return SavedGram(torch.from_numpy(checksums), centre, kernel)
        # With x about the new centre, the known matrix is that of x + shift.
        shift, rows = centre - self.centre, np.arange(len(vectors))
        right = torch.cat([shift[None], *map(Tensor.clone, _centred(vectors, new, centre))])
        products = torch.cat([block @ right.T for block in _centred(vectors, rows, centre)])
        along = products[:, 0] + shift @ shift / 2
        kernel = self.kernel[places][:, places].sub_(along[:, None] + along)
        kernel[:, new], kernel[new] = products[:, 1:], products[:, 1:].T
        return SavedGram(torch.from_numpy(checksums), centre, kernel)


def is_worth_keeping(vectors: VectorSet, device: torch.device) -> bool:
    """Return whether to save these vectors' matrix. A GPU makes one faster than checksums."""
    return device.type == "cpu" and 4 * len(vectors) ** 2 <= vectors.nbytes / _SHARE


def _centred(vectors: VectorSet, rows: np.ndarray, centre: Tensor) -> Iterator[Tensor]:
    reader = Reader(vectors, centre.device)
    return reader.centred(rows, block_slices(len(rows), _ROWS), centre)
