"""The ``data.*`` settings that every source has, and the names of the splits."""

import re
from dataclasses import dataclass, field
from typing import Any

from fvsvm.runtime.errors import FvsvmError, require, require_between

SPLITS = ("train", "val", "test")
UNASSIGNED = ""
LIST_FORMATS = ("coco", "parquet", "webdataset")  # other names for `data=list`
BY_FOLDER, NO_GROUPS = "folder", "none"  # the values of `data.groups` that are no pattern
MAX_SLICE = 1 << 20  # the largest number of a slice in a stack of images


@dataclass(kw_only=True)
class DataSettings:
    """The ``data.*`` settings that all sources share, such as splits, groups and filters."""

    # The share of the non-test samples drawn for validation, up to 50,000. With 0, cross-validation
    # chooses the settings.
    val_fraction: float = 0.2
    # The share drawn for the test, unless the source has that split.
    test_fraction: float = 0.2
    # A table with a class or group and its parent on each line.
    hierarchy: str | None = None
    # Which samples stay in one split: `folder` for those of a subfolder, or a regular expression
    # that captures the group, as in `(patient\d+)`. Near-copies stay together too, unless it is
    # `none`.
    groups: str | None = None
    # Score every sample by cross-validation with 2 to 100 folds. Only for `train`.
    folds: int | None = None
    # Keep only the samples whose path, name or folder matches one of these shell patterns.
    include: Any = field(default_factory=list)
    # Leave out those that match, as in `[*_old.png,drafts]`.
    exclude: Any = field(default_factory=list)
    # A table of `path,label` rows that replace the source's labels.
    corrections: str | None = None

    def __post_init__(self) -> None:
        for key in ("val_fraction", "test_fraction"):
            value = getattr(self, key)
            require(0 <= value < 1, f"data.{key}", value, "a fraction from 0 to below 1")
        for key in ("include", "exclude"):
            value = getattr(self, key) or []
            patterns = value if isinstance(value, list) else [value]
            valid = all(type(each) in (str, int) and str(each).strip("/.") for each in patterns)
            require(valid, f"data.{key}", value, "patterns in [brackets], as in [*.png,old]")
            setattr(self, key, list(map(str, patterns)))
        if self.folds is not None:
            require_between("data.folds", self.folds, 2, 100)
        if self.groups not in (None, BY_FOLDER, NO_GROUPS):
            _require_pattern(str(self.groups))


def _require_pattern(pattern: str) -> None:
    try:
        brackets = re.compile(pattern).groups
    except re.error as error:
        raise FvsvmError(f"data.groups={pattern} is no regular expression: {error}.") from error
    wanted = (
        r"folder, or a pattern with brackets around the group, as in 'data.groups=(patient\d+)'. "
        "A column of a list is data.group_column"
    )
    require(brackets > 0, "data.groups", pattern, wanted)
