"""A linear map under which SGD needs few passes. It folds into W, so no model shows it.

It shortens the directions in which the classes spread most, as shrunk LDA does. Before that it
may standardise the columns.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime import distributed
from fvsvm.runtime.compute import linear
from fvsvm.store.dataset import Dataset, Splits, places_in_class
from fvsvm.store.vectors import VectorSet
from fvsvm.training.moments import ROUNDING

KINDS = "whiten", "standardize"
RANK = 128  # directions that are shortened, at most
# The spread is measured on a quarter of the rows, within the last two of these numbers. Long
# vectors give fewer, down to the first.
_ROWS, _VALUES = (512, 3072, 8192), 1 << 26
_PER_CLASS = 8  # of those rows, at least, where there are too many classes to take them all
_POWER_STEPS = 2
_CHECKED = 4  # one in so many of those rows measures the directions that the others found
_OUTLYING = 16  # the top sixteenth of the directions does not count toward the typical variance
# Typical variances that are added to each. From a quarter to four, SGD's accuracy hardly moves. The
# closed form is chosen where the noise is nearly Gaussian, and then does best with little.
FLOOR, SHARP_FLOOR = 2.0, 0.01
_MISSED = 10  # times the variance of a sample, which then lacks a column's extreme values
_JUDGES = 500  # validation samples that are enough to choose between the two kinds
_EQUAL = 10  # columns whose variances lie within this factor gain nothing from standardising
_UNEQUAL = 100  # a mean variance of so many times the median marks long vectors as unscaled


class Preconditioner(NamedTuple):
    """The map x → z + ((z V) · (factors − 1)) Vᵀ, with z = x · scales.

    A rank holds its own ``columns`` of it, and of x and W.
    """

    scales: Tensor  # (D,)
    directions: Tensor  # V (D, k), orthonormal
    factors: Tensor  # (k,)

    def part(self, columns: slice, like: Tensor) -> "Preconditioner":
        """Return these columns of it, with the type and the device of ``like``."""
        parts = self.scales[columns], self.directions[columns], self.factors
        return Preconditioner(*(each.to(like).contiguous() for each in parts))

    def apply_(self, vectors: Tensor) -> Tensor:
        """Map vectors (B, D) in place."""
        return self._stretch_(vectors.mul_(self.scales), self.factors)

    def fold_(self, matrix: Tensor) -> Tensor:
        """Turn weights for the mapped vectors into those for the plain ones, in place."""
        return self._stretch_(matrix, self.factors).mul_(self.scales)

    def unfold_(self, matrix: Tensor) -> Tensor:
        """Undo ``fold_``."""
        return self._stretch_(matrix.div_(self.scales), 1 / self.factors)

    def _stretch_(self, rows: Tensor, factors: Tensor) -> Tensor:
        along = distributed.all_reduce(linear(rows, self.directions.T)).mul_(factors - 1)
        return rows.add_(linear(along, self.directions))


class Spectrum(NamedTuple):
    """How vectors spread along their main directions, once ``scales`` give them a variance of 1."""

    scales: Tensor  # (D,)
    directions: Tensor  # (D, k), orthonormal
    within: Tensor  # (k,): the variance about the classes' means along each
    between: Tensor  # (k,): that of those means
    rest: float  # `within` along any other direction
    others: float  # both variances, summed over all those others
    typical: float  # its mean over all directions but the top few
    variance: float  # of the vectors as they are

    def preconditioner(self, floor: float = FLOOR) -> Preconditioner:
        """Return the map that scales each direction by 1 / √(variance + floor).

        It keeps the mean of ‖x‖², the unit of η and λ.
        """
        floor *= self.typical
        factors = ((self.rest + floor) / (self.within + floor)).sqrt()
        kept = self.others + ((self.within + self.between) @ factors.square()).item()
        scales = self.scales * math.sqrt(self.variance / max(kept, 1e-12))
        return Preconditioner(scales, self.directions, factors.to(scales))


class WithinClassScatter(NamedTuple):
    """How a sample of a dataset lies about the means of its classes."""

    classes: np.ndarray  # those in the sample
    sizes: Tensor  # (C,)
    centre: Tensor  # (D,)
    means: Tensor  # (C, D), less the centre
    residuals: Tensor  # (n, D)

    @classmethod
    def of(cls, data: Dataset, most: int = _ROWS[-1]) -> "WithinClassScatter":
        """Measure it on at ``most`` so many rows."""
        strata, affordable = data.labels.strata(), _VALUES // data.vectors.dimension
        rows = _sample(strata, min(max(len(data) // 4, _ROWS[1]), max(affordable, _ROWS[0]), most))
        classes, numbers, sizes = np.unique(strata[rows], return_inverse=True, return_counts=True)
        x, own, counts = data.vectors.read(rows), torch.from_numpy(numbers), torch.from_numpy(sizes)
        first = x[0].clone()  # leaves a constant column at exactly 0, as a rounded mean would not
        shift = x.sub_(first).mean(0)
        x -= shift
        means = x.new_zeros(len(classes), x.shape[1]).index_add_(0, own, x) / counts[:, None]
        return cls(classes, counts.to(x), first + shift, means, x.sub_(means[own]))

    def variances(self) -> Tensor:
        """Return the variance (D,) of each column, over all classes."""
        blocks = self.residuals.split(256)
        total = sum((each.square().sum(0) for each in blocks), self.sizes @ self.means.square())
        return total / len(self.residuals)

    def spectrum(self, kind: str, overall: Tensor | None = None) -> Spectrum:
        """Find the directions for this kind of preconditioner.

        Their variances come from rows that had no part in finding them. So noise that is alike in
        all directions shows as such, however few the rows. The variances of the columns over all
        rows, ``overall``, show extreme values that the sample has missed.
        """
        variances = sampled = self.variances()
        if overall is not None:
            usual = sampled if kind == "standardize" else sampled.max()
            is_missed = (overall > _MISSED * usual) & (overall > ROUNDING * self.centre.square())
            variances = sampled.where(~is_missed, overall.to(sampled))
        scales, varies = torch.ones_like(variances), variances > torch.finfo(variances.dtype).tiny
        if not sampled.max() > 0:
            return Spectrum(
                scales, scales.new_zeros(len(scales), 0), scales[:0], scales[:0], 0, 1, 1, 1
            )
        if kind == "standardize":
            scales = variances.where(varies, variances[varies].median()).rsqrt()
        else:
            scales = (sampled.max() / variances).clamp(max=1).sqrt()  # 1, but for those values
        scales /= (variances * scales.square()).sum().sqrt()  # or the products below might overflow
        variance, is_checked = (
            variances.sum().item(),
            torch.arange(len(self.residuals)) % _CHECKED == 0,
        )
        directions = _principal(self.residuals[~is_checked].mul_(scales))
        checked = self.residuals[is_checked].mul_(scales)
        within = (checked @ directions).double().square().mean(0)
        (dimension, count), total = directions.shape, checked.square_().sum(1).mean().item()
        if total < 1e-10 or len(checked) < _CHECKED:  # rounding errors, or too few rows to tell
            return Spectrum(scales, directions[:, :0], within[:0], within[:0], 0, 1, 1, variance)
        means, shares = self.means * scales, self.sizes / len(self.residuals)
        between = (shares @ (means @ directions).square()).double()
        outlying = min(math.ceil(dimension / _OUTLYING), count // 4 + 1)
        typical = max(total - within[:outlying].sum().item(), 1e-6 * total) / dimension
        rest = others = 0.0
        if dimension > count:
            rest = max(total - within.sum().item(), 0)
            others = rest + max((shares @ means.square_().sum(1) - between.sum()).item(), 0)
            rest /= dimension - count
        return Spectrum(scales, directions, within, between, rest, others, typical, variance)

    def hits(self, preconditioner: Preconditioner, val: Dataset) -> np.ndarray:
        """Return whether each sample of ``val`` lies nearest to its own class's mean."""
        x = val.vectors.read(np.arange(len(val))).to(self.centre) - self.centre
        scales, directions, factors = preconditioner
        x, means = (each * scales for each in (x, self.means))
        x, means = (z + (z @ directions * (factors - 1)) @ directions.T for z in (x, means))
        nearest = torch.addmm(means.square().sum(1), x, means.T, alpha=-2).numpy().argmin(1)
        return self.classes[nearest] == val.labels.strata()


def are_unscaled(vectors: VectorSet) -> bool:
    """Return whether a few columns drown the others, by a look at a few rows."""
    x = vectors.read(np.unique(np.linspace(0, len(vectors) - 1, 64).astype(int)))
    variances = (x - x[0]).var(0, correction=0)
    variances = variances[(x != x[0]).float().mean(0) > 0.5]  # those of rare counts say little
    return bool(len(variances) and variances.mean() > _UNEQUAL * variances.median())


def better_kind(train: Dataset, folds: Sequence[Splits]) -> str:
    """Choose between whitening and standardising, by the nearest class mean on validation data.

    Standardising saves columns of unlike units, but blows up a network's rarely active ones.
    """
    variances = WithinClassScatter.of(train, _ROWS[0]).variances()
    variances = variances[variances > 0]
    if not len(variances) or variances.max() <= _EQUAL * variances.min():
        return "whiten"
    gains: list[int] = []  # from standardising, for each sample
    for fold in folds:
        if fold.val is not None and len(gains) < _JUDGES:
            spread = WithinClassScatter.of(fold.train, _ROWS[1])
            val = fold.val.take(np.isin(fold.val.labels.strata(), spread.classes))
            if val := val.sample(2 * _JUDGES):
                without, within = (
                    spread.hits(spread.spectrum(k).preconditioner(), val) for k in KINDS
                )
                gains += (within.astype(int) - without).tolist()
    if abs(sum(gains)) > math.sqrt(np.count_nonzero(gains)):  # a standard error
        return "standardize" if sum(gains) > 0 else "whiten"
    return "standardize" if variances.mean() > _EQUAL * variances.median() else "whiten"


def _sample(strata: np.ndarray, count: int) -> np.ndarray:
    """Return about ``count`` rows, from as many classes as can each give a few."""
    if len(strata) <= count:
        return np.arange(len(strata))
    places = places_in_class(strata, 0)
    turns = np.random.default_rng(0).permutation(strata.max() + 1)[strata]
    return np.sort(np.lexsort((turns, places // _PER_CLASS))[:count])


def _principal(rows: Tensor) -> Tensor:
    """Return the top directions (D, k) of the rows, by subspace iteration."""
    dimension = rows.shape[1]
    basis = torch.eye(dimension, min(dimension, RANK), dtype=rows.dtype)
    if dimension > RANK:
        # Random sums of the rows, which are the same vectors in Gram space.
        random = torch.Generator().manual_seed(0)
        along = torch.randn(len(rows), min(RANK, len(rows)), generator=random, dtype=rows.dtype)
        basis = torch.linalg.qr(rows.T @ along).Q
        for _ in range(_POWER_STEPS - 1):
            basis = torch.linalg.qr(rows.T @ (rows @ basis)).Q
    along = (rows @ basis).double()
    return basis @ torch.linalg.eigh(along.T @ along).eigenvectors.flip(1).to(basis)
