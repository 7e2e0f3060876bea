"""A model's record of the samples that trained or tuned it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor


class TrainedOn(NamedTuple):
    """Sorted checksums of the samples' contents, and of the names of their groups.

    ``kind`` says what was summed: ``files``, ``arrays``, ``vectors``, or several joined by ``+``.
    """

    kind: str
    samples: np.ndarray
    groups: np.ndarray

    @classmethod
    def of(cls, kind: str, samples: np.ndarray, groups: Sequence[int] | np.ndarray = ()) -> Self:
        return cls(kind, np.unique(samples), np.unique(np.array(groups, np.int64)))

    @classmethod
    def joined(cls, records: Sequence["TrainedOn | None"]) -> Self | None:
        """None unless they all tell, and in the same way."""
        known = [each for each in records if each is not None]
        if len(known) < len(records) or len({each.kind for each in known}) > 1:
            return None
        samples = np.concatenate([each.samples for each in known])
        return cls.of(known[0].kind, samples, np.concatenate([each.groups for each in known]))

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        arrays = {name: each.numpy() for name, each in tensors.items()}
        groups = arrays.pop("groups", np.empty(0, np.int64))
        if not arrays:
            return None
        ((kind, samples),) = arrays.items()
        if any(each.dtype != np.int64 or each.ndim != 1 for each in (samples, groups)):
            raise ValueError("its record of the training samples is not as it should be")
        return cls(kind, samples, groups)

    def tensors(self) -> dict[str, Tensor]:
        arrays = {self.kind: self.samples, "groups": self.groups}
        return {name: torch.tensor(each) for name, each in arrays.items() if len(each)}
