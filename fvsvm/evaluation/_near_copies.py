"""Samples whose vectors lie far closer to another's than their class explains.

docs/trust.md gives the rule. Distances are squared, and taken between sketches of the vectors.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from fvsvm.store._dataset import Dataset, sample_rows
from fvsvm.store._reader import cuts_of
from fvsvm.store._vector_set import VectorSet

CHECKED = 1000  # held-out samples of a large set, and a third as many as of a small one
_WIDTH = 512  # of a sketch, whose distances are then right to about 6%
_SLABS, _SLAB = 16, 1024  # of columns. No more of a long vector is read
_ALIGNED = 64  # a slab starts on a multiple of this, which cuts no codec's group in two
_KEPT_SKETCHES = 1 << 17  # more are made again when they are needed
_BLOCK, _READ = 4096, 256  # samples that are compared, and decoded, at a time
_RANKS = 8, 32, 128, 512  # of the classmates that a copy is held against, for groups of any size
# A copy is within this share of a classmate's distance. Plain images of any class lie close
# together, so one with other labels must be closer still.
_RATIO, _RATIO_ACROSS = 0.6, 0.35
_CHANCE = 0.01  # that an unrelated sample comes as close
# A sample so close is a copy whatever the growth, in data of at least so many dimensions.
_PLAIN_RATIO, _PLAIN_DIMENSIONS = 0.01, 3
_EQUAL = 1e-5  # of the mean squared length: a distance that only rounding makes
_JOIN_RANK, _JOIN_RATIO = 16, 0.5  # once copies are known to abound


class Copies(NamedTuple):
    """Pairs of ids, the closest first."""

    ids: np.ndarray
    partners: np.ndarray


NO_COPIES = Copies(np.empty(0, int), np.empty(0, int))


def sketched(data: Dataset) -> Dataset:
    """With short vectors in memory, unless they are short already or too many."""
    if data.vectors.dimension <= _WIDTH or len(data) > _KEPT_SKETCHES:
        return data
    return data.with_vectors(VectorSet.of(sketch(data.vectors, np.arange(len(data))).numpy()))


def find_copies(
    queries: Dataset, pool: Dataset, sides: tuple[np.ndarray, np.ndarray] | None = None
) -> Copies:
    """The ``queries`` that have a near-copy in the ``pool``, each with its nearest.

    ``sides`` has a number for each sample of the two. Samples on the same side are not compared.
    """
    if not (len(queries) and len(pool)):
        return NO_COPIES
    x, space = sketch(queries.vectors, np.arange(len(queries))), _Space(pool)
    least, nearest = torch.full((len(x),), torch.inf), torch.zeros(len(x), dtype=torch.long)
    rows = np.arange(len(pool))
    for cut in cuts_of(len(pool), _BLOCK):
        distances = space.distances(x, rows[cut])
        if sides:
            own, others = sides
            distances[torch.from_numpy(own[:, None] == others[cut])] = torch.inf
        found, places = distances.min(1)
        nearest = torch.where(found < least, places + cut.start, nearest)
        least = torch.minimum(found, least)
    is_alike = queries.labels.signatures() == pool.labels.take(nearest.numpy()).signatures()
    ratios = np.where(is_alike, _RATIO, _RATIO_ACROSS)
    limits = _limits(space.classmates(x, nearest.numpy()), ratios, space.dimensions)
    (hits,) = (least.numpy() < limits).nonzero()
    hits = hits[np.argsort(least.numpy()[hits], kind="stable")]
    return Copies(queries.ids[hits], pool.ids[nearest.numpy()[hits]])


def join_copies(data: Dataset, *, loosely: bool = True) -> np.ndarray:
    """Groups (N,) in which near-copies stay together, as do the groups that the data has."""
    from scipy.sparse.csgraph import connected_components

    rows = np.arange(len(data))
    x, space = sketch(data.vectors, rows), _Space(data)
    classmates = space.classmates(x, rows)
    loose = [loosely * _JOIN_RATIO * each[min(_JOIN_RANK, len(each) // 2)] for each in classmates]
    reach = torch.from_numpy(np.maximum(_limits(classmates, _RATIO, space.dimensions), loose))
    groups = np.unique(data.groups, return_inverse=True)[1]
    for cut in cuts_of(len(data), _READ):
        is_near = space.between(x[cut], x) < torch.minimum(reach[cut, None], reach)
        first, second = is_near.nonzero().numpy().T
        ends = groups[first + cut.start], groups[second]
        links = csr_array((np.ones(len(first)), ends), shape=(len(data), len(data)))
        groups = connected_components(links, directed=False)[1][groups]
    return np.unique(groups, return_inverse=True)[1]


class _Space:
    """Distances to the samples of a ``pool``, in units of their mean squared length."""

    def __init__(self, pool: Dataset) -> None:
        self._vectors, self._classes = pool.vectors, pool.labels.strata()
        some = sketch(pool.vectors, sample_rows(len(pool), _READ)).double()
        self._centre = some.mean(0).float()  # which keeps rounding errors small
        self._scale = (some - self._centre).square().sum(1).mean().sqrt().item() or 1.0
        some = (some - self._centre) / self._scale
        # The participation ratio: among how many directions the variance is shared.
        self.dimensions = len(some) ** 2 / ((some @ some.T).square().sum().item() or np.inf)

    def between(self, first: Tensor, second: Tensor) -> Tensor:
        first, second = ((each - self._centre) / self._scale for each in (first, second))
        distances = torch.addmm(second.square().sum(1), first, second.T, alpha=-2)
        return distances.add_(first.square().sum(1, keepdim=True)).clamp_(min=_EQUAL / 2)

    def distances(self, x: Tensor, rows: np.ndarray) -> Tensor:
        return self.between(x, sketch(self._vectors, rows))

    def classmates(self, x: Tensor, partners: np.ndarray) -> list[np.ndarray]:
        """For each of ``x``, its sorted distances to some of the class of its row in the pool."""
        found = [np.empty(0)] * len(x)
        for asking, members in self._by_class(self._classes[partners]):
            members = members[sample_rows(len(members), 2 * _RANKS[-1] + 1)]
            distances = np.sort(self.distances(x[asking], members).numpy())
            for number, each in zip(asking.tolist(), distances, strict=True):
                found[number] = each
        return found

    def _by_class(self, wanted: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each class among the ``wanted``, its places there and its rows of the pool."""
        order = np.argsort(self._classes, kind="stable")
        starts = np.r_[0, np.bincount(self._classes).cumsum()]
        for each in np.unique(wanted).tolist():
            yield np.flatnonzero(wanted == each), order[starts[each] : starts[each + 1]]


def _limits(
    classmates: list[np.ndarray], ratios: np.ndarray | float, dimensions: float
) -> np.ndarray:
    """The distance under which each query's partner is a copy.

    If distances grow by a factor g from the k-th classmate to the 2k-th, they shrink by as much
    with each halving of k. So in few dimensions, where g is large, a copy must be far closer.
    """
    limits, sizes = np.full(len(classmates), _EQUAL), np.array([*map(len, classmates)])
    for rank in _RANKS:
        ranks = np.minimum(rank, (sizes - 1) // 2)
        pairs = zip(classmates, ranks.tolist(), strict=True)
        near, far = np.array([(each[k], each[2 * k]) for each, k in pairs]).T
        if (ranks > 1).any():
            growth = np.median((far / near)[ranks > 1])
            by_chance = growth ** np.log2(_CHANCE / np.maximum(ranks, 1))
            if rank == _RANKS[0] and dimensions >= _PLAIN_DIMENSIONS:
                by_chance = np.maximum(by_chance, _PLAIN_RATIO)
            limits = np.maximum(limits, (ranks > 0) * near * np.minimum(by_chance, ratios))
    return limits


def sketch(vectors: VectorSet, rows: np.ndarray) -> Tensor:
    """Count sketches (N, 512): the columns get random signs, and are added up in turn."""
    dimension = vectors.dimension
    if dimension <= _WIDTH:
        return vectors.read(rows).float()
    spans = [slice(0, dimension)]
    if dimension > _SLABS * _SLAB:
        starts = np.linspace(0, dimension - _SLAB, _SLABS) // _ALIGNED * _ALIGNED
        spans = [slice(start, start + _SLAB) for start in starts.astype(int).tolist()]
    signs = torch.from_numpy(
        np.random.default_rng(0).choice(np.array([-1, 1], np.float32), _SLABS * _SLAB)
    )
    sketches = torch.zeros(len(rows), _WIDTH)
    for cut in cuts_of(len(rows), _READ):
        pieces = (p for span in spans for p in vectors.read(rows[cut], span).split(_WIDTH, 1))
        for piece, own in zip(pieces, signs.split(_WIDTH), strict=False):
            sketches[cut, : piece.shape[1]].addcmul_(piece.float(), own[: piece.shape[1]])
    return sketches
