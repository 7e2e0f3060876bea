"""Describe an image for several channels at once, which then share what they have in common."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
from torch import Tensor

from fvsvm.features.descriptors.base import Batch, Descriptor, Staged
from fvsvm.features.descriptors.patches import DensePatches

# One sample's descriptors (T, D) and their positions (T, 2), for each member of a group.
Described = list[tuple[Tensor, Tensor]]


class DescriptorGroup:
    """Descriptors that take the same pixels, so that an image is decoded once for all of them.

    Plain and symmetric ones of equal settings are also described once. Each still gets exactly
    what it would get alone. Results come as a list, with an item for each of the ``members``.
    """

    def __init__(self, members: Sequence[Descriptor]) -> None:
        self.members, self.first = list(members), members[0]
        keys = [(each.plain_name or each.name, each.spec()) for each in members]
        self._owners = [keys.index(key) for key in keys]
        self._distinct = {number: members[number] for number in self._owners}

    def describe_samples(self, samples: Sequence[np.ndarray]) -> list[Batch]:
        """Return each member's ``describe_samples``."""
        found = {n: each.describe_samples(samples) for n, each in self._distinct.items()}
        return [found[number] for number in self._owners]

    def stage(self, sample: np.ndarray) -> Staged:
        """Prepare a sample on the CPU for ``describe_batch``."""
        return [array for each in self._distinct.values() for array in each.stage(sample)]

    def describe_batch(self, staged: Sequence[Staged]) -> list[Batch]:
        """Return each member's ``describe_batch``. Of several members, each staged one array."""
        found = {
            number: each.describe_batch([own[at :: len(self._distinct)] for own in staged])
            for at, (number, each) in enumerate(self._distinct.items())
        }
        return [found[number] for number in self._owners]


def group_descriptors(descriptors: Sequence[Descriptor]) -> list[DescriptorGroup]:
    """Group the neighbours that describe the patches of a whole image, and read it alike."""

    def key(each: Descriptor) -> object:
        if not isinstance(each, DensePatches) or each.reading.tile:
            return object()
        return each.max_pixels, each.reading, each.device

    return [DescriptorGroup([*members]) for _, members in groupby(descriptors, key)]
