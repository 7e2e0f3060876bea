"""The mean and the norm of the training vectors, and the rows that lie far off.

The norm is the unit of η and λ. An outlier would set it, and the centre, for all the others.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime.errors import FvsvmError
from fvsvm.store.dataset import Dataset, sample_rows
from fvsvm.store.reader import block_slices
from fvsvm.store.vectors import VectorSet

_VALUES = 1 << 26  # measured at most, in no fewer than
_ROWS = 1024
_BLOCK_VALUES = 1 << 19
ROUNDING = 1e-28  # of a squared mean: a variance that float64 cannot tell from none
_NORMS = 1e-12, 1e12  # beyond these, products of vectors and steps leave float32's range
FAR = 30  # times the distance from the median within which most rows lie
TOO_FAR = f"over {FAR} times as far from the median as most rows, so it does not train"
_MOST, _MEDIAN_ROWS, _OUTLIER_BLOCK_VALUES = 0.9, 65, 1 << 18


class Moments(NamedTuple):
    """The number, the mean and the variance of some vectors."""

    samples: int
    mean: Tensor  # (D,), in float64
    variance: float  # the mean of ‖x − mean‖²
    variances: Tensor  # (D,): its part in each column

    @classmethod
    def of(cls, vectors: VectorSet) -> "Moments":
        """Measure them on a sample of the rows."""
        rows = sample_rows(len(vectors), max(_VALUES // vectors.dimension, _ROWS))
        zeros = torch.zeros(vectors.dimension, dtype=torch.float64)
        total = cls(0, zeros, 0.0, zeros)
        for block in np.array_split(
            rows, min(-(-len(rows) * vectors.dimension // _BLOCK_VALUES), len(rows))
        ):
            x = vectors.read(block).double()
            mean = x.mean(0)
            variance = x.sub_(mean).norm().item() ** 2 / len(x)
            total = total.join(cls(len(x), mean, variance, x.square_().mean(0)))
        return total._replace(samples=len(vectors))

    def join(self, other: "Moments") -> "Moments":
        """Return the moments of both sets together."""
        samples, gap = self.samples + other.samples, other.mean - self.mean
        share = other.samples / samples
        variance = (1 - share) * (self.variance + share * gap.square().sum().item())
        variances = (1 - share) * (self.variances + share * gap.square()) + share * other.variances
        return Moments(
            samples, self.mean + share * gap, variance + share * other.variance, variances
        )

    def squared_norm(self, *, centred: bool) -> float:
        """Return the mean of ‖x‖² over the vectors that SGD sees."""
        whole = self.variance + self.mean.square().sum().item()
        if whole and not _NORMS[0] <= whole**0.5 <= _NORMS[1]:
            raise FvsvmError(
                f"The vectors have a length of about {whole**0.5:.0e}: "
                f"scale them to between {_NORMS[0]:g} and {_NORMS[1]:g}."
            )
        return (self.variance if centred and self._varies() else whole) or 1.0

    def _varies(self) -> bool:
        """Return whether the vectors differ by more than rounding noise."""
        return bool((self.variances > ROUNDING * self.mean.square()).any())


def find_outliers(data: Dataset) -> np.ndarray:
    """Return which rows (N,) are outliers. Where a class has many such rows, they are meant."""
    vectors, rows = data.vectors, np.arange(len(data))
    centre = vectors.read(sample_rows(len(rows), _MEDIAN_ROWS)).median(0).values
    distances = np.empty(len(rows))
    for cut in block_slices(len(rows), max(_OUTLIER_BLOCK_VALUES // vectors.dimension, 1)):
        distances[cut] = torch.linalg.vector_norm(vectors.read(rows[cut]) - centre, dim=1).numpy()
    usual, strata = np.quantile(distances, _MOST, method="lower"), data.labels.strata()
    is_far = distances > (FAR * usual or np.inf)
    return is_far & (3 * np.bincount(strata, is_far) <= np.bincount(strata))[strata]
