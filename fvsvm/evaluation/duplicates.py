"""Find the samples that lie far closer to one another than their class explains.

Each sample is a short vector, its sketch, and distances are squared. docs/trust.md gives the rule.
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
from fvsvm.store.reader import cuts_of
from fvsvm.store.vectors import VectorSet

_WIDTH = 256  # of a vector's sketch, whose distances are then right to about 9%
_SLABS, _SLAB = 16, 1024  # of columns. No more of a long vector is read
_POLLED, _WIDEST = 96, 10  # rows that show the columns' spreads, and the most over the median one
_READ = 1024  # samples that are read at a time
_LEAF, _TREES = 256, 4  # the samples that are compared all with all, and the ways to part a class
_RANKS = np.array([8, 32, _LEAF])  # of classmates, so that groups of any size show
_FARTHEST = np.array([[0.6], [0.9]])  # the share of them that a rank, and twice that, may reach
_RATIO = 0.6  # a copy is within this share of the distance to the classmate at a rank,
_CHANCE = 0.01  # and an unrelated sample comes as close with at most this probability
_PLAIN_RATIO, _PLAIN_POWER = 0.03, 0.4  # that is always close enough, in over five dimensions
_ACROSS = 0.6  # of the limit, for two classes. Plain images of any class lie close together
_BORROWED = 0.25  # of the usual limit, for a class that is too small or too uniform to show its own
_CLOSE, _ABUNDANT = 0.55, 1 / 3  # of the limit, unless this share of the class has a near-copy
_PLAIN_COPY = 0.1  # of the limit: one picture twice, rather than two shots
_ROUNDING = 1e-5  # the least distance, where sketches have a length of about 1
# Embeddings of a subclass lie close together too, so in them a large group must be tighter.
_FALLOFF = 0.75


class Copies(NamedTuple):
    """Enough pairs of samples to connect each set of near-copies, the closest first."""

    pairs: np.ndarray = np.empty((0, 2), int)  # (P, 2)
    distances: np.ndarray = np.empty(0)  # (P,), as shares of the limit for a near-copy

    @classmethod
    def of_equal(cls, keys: np.ndarray) -> "Copies":
        """Pair each sample with the first that has the same key (N,). A key of 0 matches none."""
        _, firsts, places = np.unique(keys, return_index=True, return_inverse=True)
        (later,) = ((firsts[places] != np.arange(len(keys))) & (keys != 0)).nonzero()
        return cls(np.c_[firsts[places[later]], later], np.zeros(len(later)))

    def union(self, *others: "Copies") -> "Copies":
        pairs, distances = map(np.concatenate, zip(self, *others, strict=True))
        pairs = np.sort(pairs[order := np.argsort(distances, kind="stable")])
        firsts = np.sort(np.unique(pairs @ [1 << 32, 1], return_index=True)[1])
        return Copies(pairs[firsts], distances[order[firsts]])

    def is_close(self) -> np.ndarray:
        """Whether each pair (P,) is too close for mere lookalikes."""
        return self.distances < _CLOSE

    def confirmed(self, classes: np.ndarray) -> "Copies":
        """Drop the loose pairs, but for those within a class that has many."""
        is_paired = np.bincount(self.pairs.ravel(), minlength=len(classes)) > 0
        first, second = self.pairs.T
        is_likely = abound(is_paired, classes)[first] & (classes[first] == classes[second])
        return Copies(*(each[self.is_close() | is_likely] for each in self))


def abound(has_copy: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return whether, in each sample's class, more have a near-copy than lookalikes explain."""
    return (np.bincount(classes, has_copy) >= _ABUNDANT * np.bincount(classes))[classes]


def connect(groups: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return new numbers (N,) for ``groups``, in which the two groups of each pair are one."""
    count = groups.max() + 1
    links = csr_array((np.ones(len(pairs)), tuple(groups[pairs].T)), (count, count))
    return connected_components(links, directed=False)[1][groups].astype(int)


def join_groups(groups: np.ndarray, copies: Copies) -> np.ndarray | None:
    """Return groups (N,) that also hold near-copies together, or None if these do so already.

    One chance resemblance would join two given groups of any size, so between those only plain
    copies count. Nor do they if they join most groups, as a title page in every folder does.
    """
    count = groups.max() + 1
    is_grouped = count < len(groups)
    joined = connect(groups, copies.pairs[copies.distances < (_PLAIN_COPY if is_grouped else 1)])
    largest = np.bincount(joined[np.unique(groups, return_index=True)[1]]).max()
    return None if largest == 1 or (is_grouped and largest > max(count / 2, 2)) else joined


def find_vector_copies(vectors: VectorSet, classes: np.ndarray) -> Copies:
    """Find the near-copies among vectors of these ``classes`` (N,)."""
    rows, some = np.arange(len(vectors)), sample_rows(len(vectors), _POLLED)
    polled = _columns(vectors, some).double()
    spreads = (polled - (centre := polled.median(0).values)).abs().quantile(0.9, 0)
    # A column in other units, such as a price, must not drown the rest.
    scales = (_WIDEST * spreads[spreads > 0].median() / spreads).nan_to_num(1).clamp(max=1)
    usual = _count_sketch(polled - centre, scales)
    # Features with few values, such as marks of yes and no, make unrelated rows equal.
    entropy = -(usual[:, None] == usual).mean(1, dtype=torch.float64).log().mean(0).sum()
    if len(rows) * (-entropy).exp() > _CHANCE:
        return Copies()
    lengths = usual.norm(dim=1)
    scales /= lengths[lengths > 0].median()
    factors = np.random.default_rng(0).integers(1 << 62, size=usual.shape[1]) | 1
    sketches = torch.empty(len(rows), usual.shape[1], dtype=torch.float16)
    keys = np.empty(len(rows), np.int64)
    for cut in cuts_of(len(rows), _READ):
        block = _columns(vectors, rows[cut])
        block = _count_sketch(block.sub_(centre.to(block)), scales).float()
        keys[cut] = block.numpy().view(np.int32) @ factors + 1
        sketches[cut] = block.clamp_(-1e4, 1e4)
    limits = copy_limits(sketches, classes, falloff=_FALLOFF)
    return Copies.of_equal(keys).union(find_copies(sketches, classes, limits)).confirmed(classes)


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


def _limits(
    sketches: Tensor, blocks: list[tuple[np.ndarray, np.ndarray]], falloff: float, least: float
) -> np.ndarray:
    """Each block has some rows, and the classmates that they are measured against.

    The distance to the k-th nearest grows as a power of k, which is high in data of few dimensions.
    That power tells how close the nearest of them comes by chance.
    """
    near, ranks, powers = np.full((3, len(sketches), len(_RANKS)), np.nan, np.float32)
    for members, others in blocks:
        last = len(others) - 1
        low, high = np.minimum([_RANKS, 2 * _RANKS], np.ceil(_FARTHEST * last)).astype(int)
        ranks[members] = low * len(members) / len(others)
        for rows in (members[cut] for cut in cuts_of(len(members), _READ)):
            distances = np.sort(_distances(sketches, rows, others))
            near[rows] = distances[:, low]
            if (high > low).all():
                powers[rows] = np.log(distances[:, high] / distances[:, low]) / np.log(high / low)
    if np.isnan(powers).all():
        return near[:, 0] * max(least, _CHANCE)
    power = np.nanmedian(powers, 0)
    ratios = np.maximum((_CHANCE / ranks) ** power, _PLAIN_RATIO * (power[:2].min() < _PLAIN_POWER))
    ratios[:, 0] = ratios[:, 0].clip(min=least)
    return (near * np.minimum(ratios, _RATIO * (_RANKS[0] / ranks).clip(max=1) ** falloff)).max(1)


def find_copies(sketches: Tensor, classes: np.ndarray, limits: np.ndarray) -> Copies:
    """Find the pairs that lie within the ``limits`` (N,) of both: by class, and then among all.

    A large set is cut into the leaves of random projection trees, so the time grows as N log N.
    """
    random, found = np.random.default_rng(0), []
    parts = [(members, _TREES) for members in _by_class(classes)]
    for members, trees in (*parts, (np.arange(len(classes)), _TREES // 2)):
        for rows in _leaves(sketches, members[limits[members] > _ROUNDING], trees, random):
            distances, own = _distances(sketches, rows, rows), limits[rows]
            np.fill_diagonal(distances, np.inf)
            if not (has_copy := distances.min(1) < own).any():
                continue
            rows, own, distances = rows[has_copy], own[has_copy], distances[has_copy][:, has_copy]
            distances /= np.minimum(own[:, None], own)
            distances[classes[rows, None] != classes[rows]] /= _ACROSS
            tree = minimum_spanning_tree(csr_array(np.where(distances < 1, distances, 0))).tocoo()
            found.append(Copies(np.c_[rows[tree.row], rows[tree.col]], tree.data))
    return Copies().union(*found)


def _columns(vectors: VectorSet, rows: np.ndarray) -> Tensor:
    """Read these rows, or of long vectors only some slabs."""
    if vectors.dimension <= _SLABS * _SLAB:
        return vectors.read(rows)
    starts = np.linspace(0, vectors.dimension - _SLAB, _SLABS).astype(int).tolist()
    return torch.cat([vectors.read(rows, slice(start, start + _SLAB)) for start in starts], 1)


def _count_sketch(x: Tensor, scales: Tensor) -> Tensor:
    """Return (N, 256) or narrower: the scaled columns get random signs, and are added in turn."""
    signed = (scales * torch.from_numpy(np.random.default_rng(0).choice([-1, 1], len(scales)))).to(
        x
    )
    sketches = torch.zeros_like(x[:, :_WIDTH])
    for piece, own in zip(x.split(_WIDTH, 1), signed.split(_WIDTH), strict=True):
        sketches[:, : len(own)].addcmul_(piece, own)
    return sketches


def _by_class(classes: np.ndarray) -> list[np.ndarray]:
    ends = np.unique(classes, return_counts=True)[1].cumsum()
    return np.split(np.argsort(classes, kind="stable"), ends[:-1])


def _take(sketches: Tensor, rows: np.ndarray) -> Tensor:
    return sketches.index_select(0, torch.from_numpy(rows)).float()


def _distances(sketches: Tensor, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    y = _take(sketches, others)
    centre = y[:5].median(0).values  # which keeps rounding errors small, even beside a huge row
    y -= centre
    x = y if rows is others else _take(sketches, rows).sub_(centre)
    distances = torch.addmm(y.square().sum(1), x, y.T, alpha=-2)
    return distances.add_(x.square().sum(1, keepdim=True)).clamp_(min=_ROUNDING).numpy()


def _leaves(
    sketches: Tensor, rows: np.ndarray, trees: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """Halve the rows along random directions until the parts are small, in so many ways."""
    if len(rows) <= _LEAF:
        yield from [rows] * (len(rows) > 1)
        return
    depth = math.ceil(math.log2(len(rows) / _LEAF))
    trees = min(trees, depth + 1)
    first, second = (_take(sketches, each) for each in random.choice(rows, (2, trees * depth)))
    blocks = (_take(sketches, rows[cut]) for cut in cuts_of(len(rows), _READ))
    places = torch.cat([block @ (first - second).T for block in blocks]).numpy()
    for levels in places.T.reshape(trees, depth, -1):
        parts = [np.arange(len(rows))]
        for level in levels:
            ordered = (part[level[part].argpartition(len(part) // 2)] for part in parts)
            parts = [half for part in ordered for half in np.split(part, [len(part) // 2])]
        yield from (rows[part] for part in parts)
