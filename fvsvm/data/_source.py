"""What every data source has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm._progress import log
from fvsvm.data._grouping import groups_from_paths, tell_groups, with_groups
from fvsvm.data._hierarchy import Tree
from fvsvm.data._layouts import other_source
from fvsvm.data._manifest import Manifest
from fvsvm.data._masks import without_masks
from fvsvm.data._selection import Selection
from fvsvm.data._settings import NO_GROUPS, DataSettings
from fvsvm.data._spelling import warn_of_lookalikes


@dataclass
class Source(DataSettings, ABC):
    """A source's fields are its ``data.*`` settings."""

    finds_photos: ClassVar[bool] = False  # whether it takes any that lie below its root
    name: str

    def __post_init__(self) -> None:
        super().__post_init__()
        # A source asks it early, if a file that is left out could otherwise stop the reading.
        self.selection = Selection(self.include, self.exclude)

    def tree(self) -> Tree | None:
        """The hierarchy of the classes, for ``read_costs``. Valid after ``read``."""
        return self.hierarchy or None

    def manifest(self) -> Manifest:
        """The samples, with the hierarchy."""
        listed = self.samples()
        return replace(listed, hierarchy=self.tree())

    def samples(self) -> Manifest:
        """What ``read`` lists and the patterns keep, with the groups. Say what was found."""
        try:
            listed = self.read()
        except FvsvmError as error:
            if advice := other_source(self.name, self.location()):
                raise FvsvmError(f"{error} {advice}") from error
            raise
        if self.selection:
            lost = [each for each in listed.lost if self.selection.keeps(each[0])]
            listed = self._selected(replace(listed, lost=lost))
        if self.finds_photos:
            listed = without_masks(listed)
        if self.groups and self.groups != NO_GROUPS:
            listed = with_groups(listed, groups_from_paths(listed, self.groups))
        for note in filter(None, [*listed.left_out, listed.masks]):
            log.warning(note)
        warn_of_lookalikes(map(str, listed.classes))
        self.tell(listed)
        if listed.groups is not None:
            tell_groups(listed)
        return listed

    def tell(self, listed: Manifest) -> None:
        """Say what was taken for the labels, if that was a choice."""

    def location(self) -> str | None:
        """The file or folder that it was pointed to, unless it has no need of the usual layout."""
        return getattr(self, "root", None)

    def published_splits(self, splits: list[str]) -> list[str]:
        """Where a benchmark withholds its test labels, results are given on its validation set."""
        if "test" in splits or "val" not in splits or not self.test_fraction:
            return splits
        log.info("There are no test labels, so the set's validation part serves as the test")
        return ["test" if split == "val" else split for split in splits]

    @abstractmethod
    def read(self) -> Manifest:
        """List the samples, with the splits that the source itself gives."""

    def _selected(self, listed: Manifest) -> Manifest:
        rows = np.flatnonzero([self.selection.keeps(sample.name) for sample in listed.samples])
        self.selection.require_some(len(rows))
        self.selection.tell(len(rows))
        return listed if len(rows) == len(listed.samples) else listed.only(rows)
