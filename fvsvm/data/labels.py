"""Hold the labels of N samples, with one class each or several, and check the classes' names.

A label matrix (N, C) holds targets: 1 for a label, 0 for none, and -1 for ignore.
"""

import dataclasses
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import numpy as np

from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

Label: TypeAlias = str | int | float | bool  # a class's name


@dataclass(frozen=True, eq=False)
class Labels:
    """The labels of N samples, with the names of their classes. ``values`` (N,) are class numbers.

    The classifier knows the first ``classes`` of the ``names``, and gets the others wrong.
    """

    multilabel: ClassVar[bool] = False
    values: np.ndarray
    names: Sequence[Label]
    classes: int
    costs: np.ndarray | None = None  # the hierarchy's, between all of the names

    @staticmethod
    def of(values: np.ndarray, names: Sequence[Label], costs: np.ndarray | None = None) -> "Labels":
        """Build labels from class numbers (N,), or from a label matrix (N, C)."""
        kind = Labels if values.ndim == 1 else MultiLabels
        return kind(values, names, len(names), costs)

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray | slice) -> Self:
        return dataclasses.replace(self, values=self.values[rows])

    def concat(self, *others: "Labels") -> Self:
        values = np.concatenate([self.values, *(each.values for each in others)])
        return dataclasses.replace(self, values=values)

    def renumbered(self, names: Sequence[Label], classes: int, costs: np.ndarray | None) -> Self:
        """Return these labels numbered by other ``names``, matched as text, so that "7" is 7."""
        numbers = {str(name): number for number, name in enumerate(names)}
        moved = np.array([numbers[str(name)] for name in self.names], int)
        return type(self)(self._moved(moved, classes), names, classes, costs)

    def sizes(self) -> np.ndarray:
        """Return the number of samples (C,) that have each class."""
        return np.bincount(self.positives()[1], minlength=self.classes)

    def is_labelled(self) -> np.ndarray:
        """Return whether each sample has a class at all (N,)."""
        return np.bincount(self.positives()[0], minlength=len(self)) > 0

    def names_of(self, row: int) -> list[Label]:
        """Return the names of one sample's classes."""
        return [self.names[self.values[row]]]

    def positives(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the sample's index and the class's index of every positive label."""
        return np.arange(len(self)), self.values

    def matrix(self, classes: slice) -> np.ndarray:
        """Return these columns of the label matrix: 1 for a label, 0 for none, -1 for ignore."""
        return (self.values[:, None] == np.arange(self.classes)[classes]).view(np.int8)

    def is_known(self) -> np.ndarray:
        """Return whether the classifier knows each sample's class, so could get it right (N,)."""
        return self.values < self.classes

    def strata(self) -> np.ndarray:
        """Return the class (N,) by which each sample is stratified in a split."""
        return self.values

    def signatures(self) -> np.ndarray:
        """Return a hash (N,) of each sample's labels, so that equal sets have equal numbers."""
        return self.values

    def counts(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Count each class's positives (C,) and negatives (C,), by ``weights`` whose mean is 1."""
        positives = np.bincount(self.values, weights, minlength=self.classes)
        return positives, len(self) - positives

    def _moved(self, numbers: np.ndarray, classes: int) -> np.ndarray:
        """Return the values with each class c renumbered to ``numbers[c]``."""
        return numbers[self.values]


class MultiLabels(Labels):
    """Any number of classes for each sample: ``values`` (N, C) is the label matrix.

    It has columns only for the classes that the classifier knows.
    """

    multilabel = True

    def names_of(self, row: int) -> list[Label]:
        return [self.names[column] for column in np.flatnonzero(self.values[row] > 0).tolist()]

    def positives(self) -> tuple[np.ndarray, np.ndarray]:
        rows, columns = (self.values > 0).nonzero()
        return rows, columns

    def matrix(self, classes: slice) -> np.ndarray:
        return self.values[:, classes]

    def is_known(self) -> np.ndarray:
        return np.ones(len(self), bool)

    def strata(self) -> np.ndarray:
        """Return each sample's rarest class, or C if it has none."""
        by_rarity = np.argsort(self.sizes(), kind="stable")
        has = self.values[:, by_rarity] > 0
        return np.where(has.any(1), by_rarity[has.argmax(1)], self.classes)

    def signatures(self) -> np.ndarray:
        rows, columns = self.positives()
        keys = np.random.default_rng(0).integers(1 << 32, size=self.classes)
        return np.bincount(rows, keys[columns], len(self))

    def counts(self, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        weights = np.ones(len(self)) if weights is None else weights
        positives = np.einsum("n,nc->c", weights, self.values > 0)
        return positives, np.einsum("n,nc->c", weights, self.values == 0)

    def _moved(self, numbers: np.ndarray, classes: int) -> np.ndarray:
        """Reorder the columns. A class that the data does not mention gets -1, for ignore."""
        values, is_kept = np.full((len(self), classes), -1, np.int8), numbers < classes
        values[:, numbers[is_kept]] = self.values[:, is_kept]
        return values


def as_label_matrix(matrix: np.ndarray, name: str) -> np.ndarray:
    """Return a user's label matrix as int8, and refuse values other than 1, 0 and -1.

    What its -1 means is left to ``binary_targets``.
    """
    valid = np.isin(matrix, (-1, 0, 1)) if matrix.dtype.kind in "biuf" else np.zeros(matrix.shape)
    if not valid.all():
        row, column = np.argwhere(valid == 0)[0]
        raise FvsvmError(
            f"Row {row} of {name} holds {matrix[row, column]}: a matrix of labels has a column for "
            "each class, with 1 for yes, 0 for no and -1 for ignore."
        )
    return np.ascontiguousarray(matrix, np.int8)


def meaning_of_minus_one(targets: np.ndarray) -> str | None:
    """Return what -1 means in a label matrix: "no" if it has no 0, else "ignore"; None if no -1."""
    if targets.ndim != 2 or targets.min(initial=0) == 0:
        return None
    return "no" if targets.all() else "ignore"


def binary_targets(targets: np.ndarray, minus_one: str | None = None) -> np.ndarray:
    """Return a label matrix with 0 for no, if it was written with +1 and -1.

    ``minus_one`` is what -1 means in other rows of the same data.
    """
    is_signed = minus_one != "ignore" and meaning_of_minus_one(targets) == "no"
    return targets.clip(0) if is_signed else targets


def union_of_names(*lists: Sequence[Label]) -> list[Label]:
    """Return the union of lists of class names, in order of appearance and matched as text."""
    named: dict[str, Label] = {}
    for names in lists:
        named |= {str(name): name for name in names if str(name) not in named}
    return list(named.values())


def names_as_array(names: Sequence[Label]) -> np.ndarray:
    """Return class names as an array, in which each keeps its type."""
    return np.array(names, object if len(set(map(type, names))) > 1 else None)


def first_few(names: Sequence[object]) -> str:
    """Join the first five names for a message, and count the rest."""
    return ", ".join(map(str, names[:5])) + (f" and {len(names) - 5} more" if names[5:] else "")


def counted(count: int, one: str, several: str) -> str:
    """Return a count with the words that agree with it, as in ``1 class`` and ``2 classes``."""
    return f"{count:,} {one if count == 1 else several}"


def repeated(names: Iterable[Label]) -> list[Label]:
    """Return the names that occur more than once, in the order of their first occurrence."""
    return [name for name, count in Counter(names).items() if count > 1]


def are_ids(classes: int, samples: int) -> bool:
    """Return True if nearly every sample has a class of its own. A few samples show nothing."""
    return samples >= 12 and classes > 0.9 * samples


def lookalikes(names: Iterable[str]) -> str | None:
    """Quote two names that differ only in case, spacing, a last period or an accent's coding.

    Return None if there are no such two.
    """
    seen: dict[str, str] = {}
    for name in sorted(set(names)):
        plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        if len(plain) > 1 and seen.setdefault(plain, name) != name:  # A and a may be two letters
            return f"{seen[plain]!a} and {name!a}"
    return None


def warn_of_lookalikes(names: Iterable[str], what: str = "classes") -> None:
    """Warn of two names that are probably one, typed in two ways."""
    if pair := lookalikes(names):
        log.warning("%s are two %s. If they are one, spell them alike", pair, what)
