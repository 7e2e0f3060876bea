"""What every data source has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

from fvsvm._progress import log
from fvsvm.data._grouping import groups_from_paths, tell_groups, with_groups
from fvsvm.data._hierarchy import Tree
from fvsvm.data._manifest import Manifest
from fvsvm.data._settings import NO_GROUPS, DataSettings


@dataclass
class Source(DataSettings, ABC):
    """A source's fields are its ``data.*`` settings."""

    name: str

    def tree(self) -> Tree | None:
        """The hierarchy of the classes, for ``read_costs``. Valid after ``read``."""
        return self.hierarchy or None

    def manifest(self) -> Manifest:
        """The samples, with the hierarchy."""
        listed = self.samples()
        return replace(listed, hierarchy=self.tree())

    def samples(self) -> Manifest:
        """What ``read`` lists, with the groups."""
        listed = self.read()
        if self.groups and self.groups != NO_GROUPS:
            listed = with_groups(listed, groups_from_paths(listed, self.groups))
        if listed.groups is not None:
            tell_groups(listed)
        return listed

    def published_splits(self, splits: list[str]) -> list[str]:
        """Where a benchmark withholds its test labels, results are given on its validation set."""
        if "test" in splits or "val" not in splits or not self.test_fraction:
            return splits
        log.info("There are no test labels, so the set's validation part serves as the test")
        return ["test" if split == "val" else split for split in splits]

    @abstractmethod
    def read(self) -> Manifest:
        """List the samples, with the splits that the source itself gives."""
