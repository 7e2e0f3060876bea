"""Turn the rows of one table into the samples that it lists."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from fvsvm.data.images.boxes import FORMATS, Box
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Sample, Targets
from fvsvm.data.tables.columns import (
    box_columns,
    label_columns,
    label_columns_by_place,
    path_column,
    read_boxes,
    require_even,
    size_columns,
    split_column,
    splits_of,
    with_rectangles_apart,
)
from fvsvm.data.tables.labels import read_labels
from fvsvm.data.tables.locator import Locator
from fvsvm.data.tables.table import Table
from fvsvm.runtime.errors import FvsvmError, require, require_one_of
from fvsvm.runtime.logging import log

_ROLES = "path", "split", "group", "parent"
_SEPARATORS = {"auto": "[,;|]", "comma": ",", "semicolon": ";", "bar": r"\|", "space": r"\s"}


class ListEntry(NamedTuple):
    """One row of a table: a sample, with its targets, split and group."""

    image: Sample
    box: Box | None
    targets: Targets
    split: str | None  # unless the table has only one
    parent: str
    group: str | None
    table: Table
    line: int

    @property
    def place(self) -> str:
        return f"{self.table.unit.lower()} {self.line} of {self.table.file}"


@dataclass(kw_only=True)
class ColumnSettings:
    """The ``data.*`` settings that say what a table's columns hold."""

    path_column: Any = "auto"
    label_column: Any = "auto"
    split_column: Any = "auto"
    parent_column: Any = None
    group_column: Any = None
    several_labels: Any = "auto"
    label_separator: str = "auto"
    boxes: Any = "auto"
    box_format: str = "auto"

    def require_valid(self) -> None:
        valid = self.several_labels in ("auto", True, False)
        require(valid, "data.several_labels", self.several_labels, "auto, true or false")
        require_one_of("data.label_separator", self.label_separator, _SEPARATORS)
        require_one_of("data.box_format", self.box_format, ("auto", *FORMATS))
        is_four = isinstance(self.boxes, list) and len(self.boxes) in (1, 4)
        valid = is_four or self.boxes in ("auto", True, False)
        require(valid, "data.boxes", self.boxes, "auto, false, or four columns in [brackets]")
        for role in (*_ROLES, "label"):
            value = getattr(self, key := f"{role}_column")
            choices = value if role == "label" and isinstance(value, list) else [value]
            valid = bool(choices) and all(type(choice) in (int, str) for choice in choices)
            is_unset = value is None and role not in ("path", "label")
            require(valid or is_unset, f"data.{key}", value, "a title, or a position from 1")

    def entries_of(self, table: Table, locator: Locator) -> list[ListEntry]:
        """Return an entry for each row, and log which columns were taken for what."""
        table = with_rectangles_apart(table)
        taken = self._columns(table, locator)
        boxes, form = box_columns(table, self.boxes, self.box_format)
        has_boxes = bool(boxes) and self.boxes is not False
        if has_boxes:
            _drop_bare_images(table, boxes)
        sizes = size_columns(table, boxes) if boxes else []
        columns, labels = self._labels(table, taken, boxes + sizes)
        splits = splits_of(table, taken["split"]) if "split" in taken else []
        roles = {"path": [taken["path"]], "label": columns, "split": []}
        roles |= {role: [column] for role, column in taken.items()}
        _log_columns(table, roles | {"box": boxes} if has_boxes else roles)
        images, none = _images(table, taken["path"], locator), [None] * len(labels)
        places = read_boxes(table, boxes, form) if has_boxes else none
        own_splits = splits if len(set(splits)) > 1 else none
        entries = []
        for row, image, box, targets, split in zip(
            table.rows, images, places, labels, own_splits, strict=True
        ):
            cells = {role: row.cell(column) for role, column in taken.items()}
            if empty := [role for role, cell in cells.items() if not cell]:
                raise table.error(row, f"has no {empty[0]}: give it one, or remove the line")
            parent, group = cells.get("parent", ""), cells.get("group")
            entries.append(ListEntry(image, box, targets, split, parent, group, table, row.line))
        return entries

    def _columns(self, table: Table, locator: Locator) -> dict[str, int]:
        """By role, all but those of the labels and the boxes."""
        choices = {role: getattr(self, f"{role}_column") for role in _ROLES}
        taken = {
            role: table.column(choice, f"data.{role}_column")
            for role, choice in choices.items()
            if choice not in ("auto", None)
        }
        if "path" not in taken:
            taken["path"] = path_column(table, locator)
        free = sorted(set(table.columns) - {*taken.values(), *self._chosen_labels(table)})
        if self.split_column == "auto" and (found := split_column(table, free)) is not None:
            taken["split"] = found
        return taken

    def _chosen_labels(self, table: Table) -> list[int]:
        choices = self.label_column if isinstance(self.label_column, list) else [self.label_column]
        return [table.column(each, "data.label_column") for each in choices if each != "auto"]

    def _labels(
        self, table: Table, taken: dict[str, int], boxes: list[int]
    ) -> tuple[list[int], list[Targets]]:
        """Their columns, and each row's targets."""
        is_implied = self.several_labels == "auto" and self.label_separator != "auto"
        several = True if is_implied else self.several_labels
        free = sorted(set(table.columns) - {*taken.values(), *boxes, *table.images})
        if taken["path"] in (columns := self._chosen_labels(table)):
            raise FvsvmError(
                f"Column {taken['path'] + 1} of {table.file} holds the paths: choose another "
                "data.label_column. Positions count from 1."
            )
        if several is not True and (table.header or not columns):
            require_even(table)
        if table.header and not columns:
            columns = label_columns(table, free, several=several is True)
        columns = columns or label_columns_by_place(table, free, taken["path"], several is True)
        return columns, read_labels(table, columns, several, _SEPARATORS[self.label_separator])


def _images(table: Table, column: int, locator: Locator) -> list[Sample]:
    cells = table.values(column)
    if column in table.images:
        are_distinct = len(set(cells)) == len(cells)
        names = cells if are_distinct else [f"{r.line}/{r.cell(column)}" for r in table.rows]
        images = (table.images[column].get(row.line) for row in table.rows)
        return list(map(Sample, names, images))
    locator = locator.fitted([cell for cell in cells if cell], table.roots)
    found = {cell: Sample(locator.name(cell), locator.path(cell)) for cell in set(cells)}
    return [found[cell] for cell in cells]


def _drop_bare_images(table: Table, boxes: list[int]) -> None:
    """Drop the rows with no box, on which an export lists the images with no objects."""
    boxed = [row for row in table.rows if any(map(row.cell, boxes))]
    if not boxed:
        raise FvsvmError(f"{table.file} has no box on any row: add data.boxes=false.")
    if bare := len(table.rows) - len(boxed):
        table.notes.append(f"Rows of {table.file} with no box are left out: {bare:,}")
    table.rows = boxed


def _log_columns(table: Table, roles: dict[str, list[int]]) -> None:
    taken = (
        f"{role}: {first_few([*map(table.name, own)]) or 'none'}" for role, own in roles.items()
    )
    log.info(f"Columns of {table.file}: {'; '.join(taken)}")
