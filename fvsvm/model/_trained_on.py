"""A model's record of the samples that trained or tuned it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.data._fingerprints import COLUMNS, no_fingerprints

NO_FINGERPRINTS = no_fingerprints()


class TrainedOn(NamedTuple):
    """Sorted checksums of the samples' contents and of their groups' names, and fingerprints.

    ``kind`` says what was summed: ``files``, ``arrays``, ``vectors``, or several joined by ``+``.
    """

    kind: str
    samples: np.ndarray
    groups: np.ndarray
    fingerprints: np.ndarray = NO_FINGERPRINTS  # of images, from format 3

    @classmethod
    def of(
        cls,
        kind: str,
        samples: np.ndarray,
        groups: Sequence[int] | np.ndarray = (),
        fingerprints: np.ndarray = NO_FINGERPRINTS,
    ) -> Self:
        groups, fingerprints = np.array(groups, np.int64), np.unique(fingerprints, axis=0)
        return cls(kind, np.unique(samples), np.unique(groups), fingerprints)

    @classmethod
    def joined(cls, records: Sequence["TrainedOn | None"]) -> Self | None:
        """None unless they all tell, and in the same way."""
        known = [each for each in records if each is not None]
        if len(known) < len(records) or len({each.kind for each in known}) > 1:
            return None
        kinds, *columns = zip(*known, strict=True)
        return cls.of(kinds[0], *map(np.concatenate, columns))

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        arrays = {name: each.numpy() for name, each in tensors.items()}
        groups = arrays.pop("groups", np.empty(0, np.int64))
        fingerprints = arrays.pop("fingerprints", NO_FINGERPRINTS)
        if not arrays:
            return None
        ((kind, samples),) = arrays.items()
        forms = [(each.dtype, each.shape[1:]) for each in (samples, groups, fingerprints)]
        if forms != [(np.int64, shape) for shape in ((), (), (COLUMNS,))] or not samples.ndim:
            raise ValueError("its record of the training samples is not as it should be")
        return cls(kind, samples, groups, fingerprints)

    def tensors(self) -> dict[str, Tensor]:
        arrays = {self.kind: self.samples, "groups": self.groups, "fingerprints": self.fingerprints}
        return {name: torch.tensor(each) for name, each in arrays.items() if len(each)}
