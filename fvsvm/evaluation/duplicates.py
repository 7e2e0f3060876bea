"""Find near-copies: samples that lie far closer to one another than their class explains.

Each sample is a short vector, its sketch, and distances are squared. ``copy_limits`` gives each
sample a limit, and ``find_copies`` finds the pairs within it. Such a pair is far closer than other
members of its class, and than an unrelated sample would come by chance. So neither a tight class
nor data of few dimensions passes for copies. The time grows as N log N.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from torch import Tensor

from fvsvm.store.dataset import sample_rows
from fvsvm.store.reader import block_slices
from fvsvm.store.vectors import VectorSet

# Sketches of vectors.
_SKETCH_WIDTH = 256  # of a sketch, whose distances are then right to about 9%
_SLABS, _SLAB = 16, 1024  # only so many runs of so many columns are read of a long vector
_SPREAD_ROWS = 96  # the rows from which the columns' spreads are estimated
_MAX_SPREAD = 10  # a column is scaled down to at most this many times the median spread
_BLOCK = 1024  # samples that are read at a time
_MIN_DISTANCE = 1e-5  # the least distance, where sketches have a length of about 1

# The search for neighbours.
_LEAF = 256  # the most samples that are compared all with all
_TREES = 4  # the random projection trees that split a larger class

# A sample's limit, from the distances to its k-th nearest classmates.
_RANKS = np.array([8, 32, _LEAF])  # those k, so that groups of copies of any size show
_FARTHEST = np.array([[0.6], [0.9]])  # k and 2k are capped at these shares of the class
_RATIO = 0.6  # a copy is within this share of the distance to the k-th classmate,
_CHANCE = 0.01  # and an unrelated sample comes as close with at most this probability
_SAFE_RATIO = 0.03  # this share of that distance is always close enough,
_SAFE_POWER = 0.4  # if distances grow more slowly than k to this power: in over five dimensions
_FALLOFF = 0.75  # embeddings of a subclass lie close together too, so large groups must be tighter

# Shares of the limit.
_ACROSS_CLASSES = (
    0.6  # for a pair from two classes, since plain images of any class lie close together
)
_BORROWED = 0.25  # of the median limit, for a class too small or too uniform to show its own
_CLOSE = 0.55  # within it, a pair counts even in a class with few near-copies
_SAME_PICTURE = 0.1  # within it, a pair is one picture twice, rather than two shots

_ABUNDANT = 1 / 3  # a class has many near-copies if this share of its samples has one


class Copies(NamedTuple):
    """Enough pairs of samples to connect each set of near-copies, the closest first."""

    pairs: np.ndarray = np.empty((0, 2), int)  # (P, 2)
    distances: np.ndarray = np.empty(0)  # (P,), as shares of the limit for a near-copy

    @classmethod
    def from_equal_keys(cls, keys: np.ndarray) -> "Copies":
        """Pair each sample with the first that has the same key (N,). A key of 0 matches none."""
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        (later,) = ((firsts[places] != np.arange(len(keys))) & (keys != 0)).nonzero()
        return cls(np.c_[firsts[places[later]], later], np.zeros(len(later)))

    def union(self, *others: "Copies") -> "Copies":
        """Merge lists of pairs, keeping the least distance of a pair that occurs twice."""
        pairs, distances = map(np.concatenate, zip(self, *others, strict=True))
        pairs = np.sort(pairs[order := np.argsort(distances, kind="stable")])
        firsts = np.sort(np.unique(pairs @ [1 << 32, 1], return_index=True)[1])
        return Copies(pairs[firsts], distances[order[firsts]])

    def is_close(self) -> np.ndarray:
        """Return whether each pair (P,) is too close for mere lookalikes."""
        return self.distances < _CLOSE

    def confirmed(self, classes: np.ndarray) -> "Copies":
        """Drop the pairs that are not close, except within a class that has many near-copies."""
        is_paired = np.bincount(self.pairs.ravel(), minlength=len(classes)) > 0
        first, second = self.pairs.T
        is_likely = has_many_copies(is_paired, classes)[first] & (classes[first] == classes[second])
        return Copies(*(each[self.is_close() | is_likely] for each in self))


def find_vector_copies(vectors: VectorSet, classes: np.ndarray) -> Copies:
    """Find the near-copies among vectors of these ``classes`` (N,)."""
    rows, some = np.arange(len(vectors)), sample_rows(len(vectors), _SPREAD_ROWS)
    sampled = _columns(vectors, some).double()
    spreads = (sampled - (centre := sampled.median(0).values)).abs().quantile(0.9, 0)
    # A column in other units, such as a price, must not drown the rest.
    scales = (_MAX_SPREAD * spreads[spreads > 0].median() / spreads).nan_to_num(1).clamp(max=1)
    usual = _count_sketch(sampled - centre, scales)
    # Features with few values, such as yes or no, make unrelated rows equal.
    entropy = -(usual[:, None] == usual).mean(1, dtype=torch.float64).log().mean(0).sum()
    if len(rows) * (-entropy).exp() > _CHANCE:
        return Copies()
    lengths = usual.norm(dim=1)
    scales /= lengths[lengths > 0].median()
    factors = np.random.default_rng(0).integers(1 << 62, size=usual.shape[1]) | 1
    sketches = torch.empty(len(rows), usual.shape[1], dtype=torch.float16)
    keys = np.empty(len(rows), np.int64)
    for cut in block_slices(len(rows), _BLOCK):
        block = _columns(vectors, rows[cut])
        block = _count_sketch(block.sub_(centre.to(block)), scales).float()
        keys[cut] = block.numpy().view(np.int32) @ factors + 1
        sketches[cut] = block.clamp_(-1e4, 1e4)
    limits = copy_limits(sketches, classes, falloff=_FALLOFF)
    return (
        Copies.from_equal_keys(keys)
        .union(find_copies(sketches, classes, limits))
        .confirmed(classes)
    )


def copy_limits(
    sketches: Tensor, classes: np.ndarray, *, falloff: float = 0, least: float = 0
) -> np.ndarray:
    """Return the distance (N,) under which another sample is each one's near-copy, or else NaN.

    With a ``falloff``, a copy must be closer the larger its group is. A limit is at ``least`` that
    share of the distance to the eighth nearest classmate.
    """
    random, sizeable = np.random.default_rng(0), [m for m in _by_class(classes) if len(m) > 2]
    # In a large class, the neighbours in a leaf show small groups, and random classmates long ones.
    near = [(rows, rows) for members in sizeable for rows in _leaves(sketches, members, 1, random)]
    far = [(m, random.choice(m, _LEAF // 4, replace=False)) for m in sizeable if len(m) > _LEAF]
    limits = np.fmax(_limits(sketches, near, falloff, least), _limits(sketches, far, falloff, 0))
    return np.fmax(limits, _BORROWED * np.nanmedian(limits)) if sizeable else limits


def find_copies(sketches: Tensor, classes: np.ndarray, limits: np.ndarray) -> Copies:
    """Find the pairs that lie within the ``limits`` (N,) of both: by class, and then among all.

    A large set is cut into the leaves of random projection trees, so the time grows as N log N.
    """
    random, found = np.random.default_rng(0), []
    parts = [(members, _TREES) for members in _by_class(classes)]
    for members, trees in (*parts, (np.arange(len(classes)), _TREES // 2)):
        for rows in _leaves(sketches, members[limits[members] > _MIN_DISTANCE], trees, random):
            distances, own = _distances(sketches, rows, rows), limits[rows]
            np.fill_diagonal(distances, np.inf)
            if not (has_copy := distances.min(1) < own).any():
                continue
            rows, own, distances = rows[has_copy], own[has_copy], distances[has_copy][:, has_copy]
            distances /= np.minimum(own[:, None], own)
            distances[classes[rows, None] != classes[rows]] /= _ACROSS_CLASSES
            if (is_pair := distances < 1).any():
                tree = minimum_spanning_tree(csr_array(np.where(is_pair, distances, 0))).tocoo()
                found.append(Copies(np.c_[rows[tree.row], rows[tree.col]], tree.data))
    return Copies().union(*found)


def join_groups(groups: np.ndarray, copies: Copies) -> np.ndarray | None:
    """Return groups (N,) that also hold near-copies together, or None if these do so already.

    One chance resemblance would join two given groups of any size, so those are joined only by the
    same picture twice. Nor are they if that joins most groups, as a title page in every folder
    does.
    """
    count = groups.max() + 1
    is_grouped = count < len(groups)
    joined = connect(groups, copies.pairs[copies.distances < (_SAME_PICTURE if is_grouped else 1)])
    largest = np.bincount(joined[np.unique(groups, return_index=True)[1]]).max()
    return None if largest == 1 or (is_grouped and largest > max(count / 2, 2)) else joined


def connect(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return new numbers (N,) for ``groups``, in which the two groups of each pair are one."""
    count = groups.max() + 1
    links = csr_array((np.ones(len(pairs)), tuple(groups[pairs].T)), (count, count))
    return connected_components(links, directed=False)[1][groups].astype(int)


def has_many_copies(has_copy: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return whether each sample's class (N,) has more near-copies than lookalikes explain."""
    return (np.bincount(classes, has_copy) >= _ABUNDANT * np.bincount(classes))[classes]


def _limits(
    sketches: Tensor, blocks: list[tuple[np.ndarray, np.ndarray]], falloff: float, least: float
) -> np.ndarray:
    """Return the limits (N,), for ``blocks`` of rows and the classmates to measure them against.

    The distance to the k-th nearest grows as a power of k, which is high in data of few dimensions.
    That power tells how close the nearest of them comes by chance.
    """
    near, ranks, powers = np.full((3, len(sketches), len(_RANKS)), np.nan, np.float32)
    for members, others in blocks:
        last = len(others) - 1
        low, high = np.minimum([_RANKS, 2 * _RANKS], np.ceil(_FARTHEST * last)).astype(int)
        ranks[members] = low * len(members) / len(others)
        for rows in (members[cut] for cut in block_slices(len(members), _BLOCK)):
            distances = np.sort(_distances(sketches, rows, others))
            near[rows] = distances[:, low]
            if (high > low).all():
                powers[rows] = np.log(distances[:, high] / distances[:, low]) / np.log(high / low)
    if np.isnan(powers).all():
        return near[:, 0] * max(least, _CHANCE)
    power = np.nanmedian(powers, 0)
    ratios = np.maximum((_CHANCE / ranks) ** power, _SAFE_RATIO * (power[:2].min() < _SAFE_POWER))
    ratios[:, 0] = ratios[:, 0].clip(min=least)
    return (near * np.minimum(ratios, _RATIO * (_RANKS[0] / ranks).clip(max=1) ** falloff)).max(1)


def _columns(vectors: VectorSet, rows: np.ndarray) -> Tensor:
    """Read these rows, or of long vectors only some slabs."""
    if vectors.dimension <= _SLABS * _SLAB:
        return vectors.read(rows)
    starts = np.linspace(0, vectors.dimension - _SLAB, _SLABS).astype(int).tolist()
    return torch.cat([vectors.read(rows, slice(start, start + _SLAB)) for start in starts], 1)


def _count_sketch(x: Tensor, scales: Tensor) -> Tensor:
    """Return (N, 256) or narrower: the scaled columns get random signs, and are added in turn."""
    signs = torch.from_numpy(np.random.default_rng(0).choice([-1, 1], len(scales)))
    signed = (scales * signs).to(x)
    sketches = torch.zeros_like(x[:, :_SKETCH_WIDTH])
    for piece, own in zip(x.split(_SKETCH_WIDTH, 1), signed.split(_SKETCH_WIDTH), strict=True):
        sketches[:, : len(own)].addcmul_(piece, own)
    return sketches


def _by_class(classes: np.ndarray) -> list[np.ndarray]:
    """Return the rows of each class."""
    ends = np.unique(classes, return_counts=True)[1].cumsum()
    return np.split(np.argsort(classes, kind="stable"), ends[:-1])


def _take(sketches: Tensor, rows: np.ndarray) -> Tensor:
    return sketches.index_select(0, torch.from_numpy(rows)).float()


def _distances(sketches: Tensor, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return the squared distance from each of ``rows`` to each of ``others``."""
    y = _take(sketches, others)
    centre = y[:5].median(0).values  # which keeps rounding errors small, even beside a huge row
    y -= centre
    x = y if rows is others else _take(sketches, rows).sub_(centre)
    distances = torch.addmm(y.square().sum(1), x, y.T, alpha=-2)
    return distances.add_(x.square().sum(1, keepdim=True)).clamp_(min=_MIN_DISTANCE).numpy()


def _leaves(
    sketches: Tensor, rows: np.ndarray, trees: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield the leaves of random projection trees, which halve the rows until they are few."""
    if len(rows) <= _LEAF:
        yield from [rows] * (len(rows) > 1)
        return
    depth = math.ceil(math.log2(len(rows) / _LEAF))
    trees = min(trees, depth + 1)
    first, second = (_take(sketches, each) for each in random.choice(rows, (2, trees * depth)))
    blocks = (_take(sketches, rows[cut]) for cut in block_slices(len(rows), _BLOCK))
    places = torch.cat([block @ (first - second).T for block in blocks]).numpy()
    for levels in places.T.reshape(trees, depth, -1):
        parts = [np.arange(len(rows))]
        for level in levels:
            ordered = (part[level[part].argpartition(len(part) // 2)] for part in parts)
            parts = [half for part in ordered for half in np.split(part, [len(part) // 2])]
        yield from (rows[part] for part in parts)
