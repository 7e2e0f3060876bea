"""Vectors with their labels, groups and weights: what training and the metrics work on."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fvsvm.data.labels import Labels
from fvsvm.store.vectors import VectorSet


@dataclass(frozen=True, eq=False)
class Dataset:
    """N vectors, with each one's labels, id, group and weight.

    The mirrored copy of a sample is a later row, with the same id and group.
    """

    vectors: VectorSet  # of no dimensions, until the samples are encoded
    labels: Labels
    ids: np.ndarray  # (N,): each sample's number in its source, such as its row of the manifest
    groups: np.ndarray  # (N,): samples with the same number stay on one side of every fold
    weights: np.ndarray | None = None  # (N,): how much each sample counts, unless all count alike

    @classmethod
    def of(cls, vectors: np.ndarray, labels: Labels, first_id: int = 0) -> "Dataset":
        """Return the dataset of a matrix, which is not copied. Each sample is its own group."""
        ids = np.arange(len(vectors)) + first_id
        return cls(VectorSet.of(vectors), labels, ids, ids)

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: np.ndarray | slice) -> "Dataset":
        """Return the dataset of these ``rows``, without copying their vectors."""
        weights = None if self.weights is None else self.weights[rows]
        labels, ids, groups = self.labels.take(rows), self.ids[rows], self.groups[rows]
        return Dataset(self.vectors.take(rows), labels, ids, groups, weights)

    def concat(self, *others: "Dataset") -> "Dataset":
        """Join datasets. A sample with no weight gets the mean of those that have one."""
        sets, weights = (self, *others), None
        if given := [each.weights for each in sets if each.weights is not None and len(each)]:
            mean = np.concatenate(given).mean()
            filled = [np.full(len(s), mean) if s.weights is None else s.weights for s in sets]
            weights = np.concatenate(filled)
        return Dataset(
            self.vectors.concat(*(each.vectors for each in others)),
            self.labels.concat(*(each.labels for each in others)),
            np.concatenate([each.ids for each in sets]),
            np.concatenate([each.groups for each in sets]),
            weights,
        )

    def with_vectors(self, vectors: VectorSet) -> "Dataset":
        return dataclasses.replace(self, vectors=vectors)

    def with_labels(self, labels: Labels) -> "Dataset":
        return dataclasses.replace(self, labels=labels)

    def known(self) -> "Dataset":
        """Return the dataset without the samples of classes that training lacks."""
        return self.take(self.labels.is_known())

    def originals(self) -> "Dataset":
        """Return the dataset without the mirrored copies."""
        is_copy = self._is_copy()
        return self.take(~is_copy) if is_copy.any() else self

    def mirrored(self) -> "Dataset":
        """Return only the mirrored copies."""
        return self.take(self._is_copy())

    def sample(self, count: int) -> "Dataset":
        """Return at most ``count`` random rows, and the same ones in every run."""
        return self.take(sample_rows(len(self), count))

    def is_grouped(self) -> bool:
        """Return True if any group has several samples."""
        return len(np.unique(self.groups)) < len(np.unique(self.ids))

    def weights_shift_classes(self) -> bool:
        """Return True if the weights move a twentieth of their sum between classes."""
        if self.weights is None:
            return False
        excess = self.weights / self.weights.sum() - 1 / len(self)
        return bool(np.bincount(self.labels.strata(), excess).clip(min=0).sum() >= 0.05)

    def _is_copy(self) -> np.ndarray:
        is_copy = np.ones(len(self), bool)
        is_copy[np.unique(self.ids, return_index=True)[1]] = False
        return is_copy


class Splits(NamedTuple):
    """The datasets of one fit."""

    train: Dataset
    val: Dataset | None = None  # chooses the settings and the epochs; without it, folds do
    refit: Dataset | None = None  # all that the final weights are trained on, if more than `train`
    test: Dataset | None = None

    @property
    def final(self) -> Dataset:
        """What the final weights are trained on."""
        return self.refit or self.train

    def fitted_vectors(self) -> VectorSet:
        """Return all the vectors that a fit reads, each once."""
        others = [each.vectors for each in (self.val, self.refit) if each is not None]
        return self.train.vectors.concat(*others).distinct()


def sample_rows(total: int, count: int) -> np.ndarray:
    """Return at most ``count`` of ``total`` rows, in order, and the same ones in every run."""
    return np.sort(np.random.default_rng(0).permutation(total)[:count])


def stratified_sample(
    strata: np.ndarray, seed: int | Sequence[int], *, fraction: float = 1, most: float = math.inf
) -> np.ndarray:
    """Return a mask (N,) of a ``fraction`` of each class, rounded up, and ``most`` rows at most."""
    quotas = np.ceil((np.bincount(strata) * fraction).round(9)).clip(1, most)
    return places_in_class(strata, seed) < quotas[strata]


def places_in_class(strata: np.ndarray, seed: int | Sequence[int]) -> np.ndarray:
    """Return each row's rank (N,) in a random order of its class."""
    counts = np.bincount(strata)
    ranked = np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))
    places = np.empty(len(strata), int)
    places[ranked] = np.arange(len(strata)) - (counts.cumsum() - counts)[strata[ranked]]
    return places
