"""From a sample's scores to the answers that a user asked for, or to none where it is in doubt."""

import difflib
from collections.abc import Iterable, Sequence
from typing import NamedTuple
from unicodedata import normalize

import numpy as np
import torch

from fvsvm.data.hierarchy import nodes_of
from fvsvm.data.labels import Label, first_few
from fvsvm.data.manifest import Links
from fvsvm.model.inference import best_classes
from fvsvm.runtime.errors import FvsvmError
from fvsvm.svm.calibration import Calibration


class Answer(NamedTuple):
    """One of a sample's best classes, or a group that stands in for it."""

    column: int  # of that class among the model's
    label: Label | None  # None if it is withheld
    probability: float


class Question:
    """A choice among the ``allowed`` classes of a model, or among all of them.

    A label under ``min_probability`` is withheld. In place of the best one comes its lowest
    ancestor in the ``hierarchy`` that is sure enough, unless that holds every choice.
    """

    def __init__(
        self,
        classes: Sequence[Label],
        calibration: Calibration,
        hierarchy: Links,
        allowed: Iterable[Label] | None = None,
        min_probability: float = 0,
    ) -> None:
        self._columns = np.arange(len(classes))
        if allowed is not None:
            self._columns = np.unique(columns_named(allowed, classes))
        self._names = [classes[column] for column in self._columns.tolist()]
        self._calibration, self._least = calibration, min_probability
        self._ancestors: list[list[tuple[str, np.ndarray]]] = [[] for _ in self._names]
        taken = {normalize("NFC", str(name)) for name in classes}
        for name, _, members in (
            nodes_of(hierarchy, self._names) if hierarchy and min_probability else ()
        ):
            if 1 < len(members) < len(self._names):
                is_namesake = name not in taken and name.strip() in taken  # as ids often are
                group = name.strip() + " (group)" * is_namesake, np.array(members)
                for member in members:
                    self._ancestors[member].append(group)

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        """Return the probabilities (B, K) of the K choices, from all the scores (B, C)."""
        return self._calibration.probabilities(torch.from_numpy(scores[:, self._columns])).numpy()

    def certainty(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each best probability (B,). With several labels, the most doubtful one counts."""
        if self._calibration.multilabel:
            return np.maximum(probabilities, 1 - probabilities).min(1)
        return probabilities.max(1)

    def best(self, scores: np.ndarray) -> int:
        """Return the column of the best choice, from one sample's scores (C,)."""
        return int(self._columns[scores[self._columns].argmax()])

    def answers(
        self, scores: np.ndarray, probabilities: np.ndarray, count: int, *, withhold: bool = False
    ) -> list[Answer]:
        """Return the best ``count`` answers for one sample's scores (C,) and probabilities (K,)."""
        found = []
        for rank, choice in enumerate(best_classes(scores[None, self._columns], count)[0]):
            label, chance = self._names[choice], probabilities[choice]
            answer = Answer(self._columns[choice], label, chance)
            if withhold or chance < self._least:
                answer = answer._replace(label=None)
                if rank == 0 and not withhold:
                    answer = self._sure_group(choice, probabilities) or answer
            found.append(answer)
        return found

    def _sure_group(self, choice: int, probabilities: np.ndarray) -> Answer | None:
        """Return a choice's lowest ancestor whose classes together are probable enough, if any."""
        for name, members in self._ancestors[choice]:
            if (total := probabilities[members].sum()) >= self._least:
                return Answer(self._columns[choice], name, total)
        return None


def columns_named(labels: Iterable[Label], classes: Sequence[Label]) -> list[int]:
    """Return the column of each label, which is written as its class is. Refuse any other."""
    columns = {normalize("NFC", str(name)): column for column, name in enumerate(classes)}
    columns |= {str(name): column for column, name in enumerate(classes)}
    found = []
    for label in map(str, labels):
        if (column := columns.get(label, columns.get(normalize("NFC", label)))) is None:
            close = difflib.get_close_matches(label, columns) or classes
            raise FvsvmError(f"The model has no class {label}: use one such as {first_few(close)}.")
        found.append(column)
    return found
