"""Turn one table of photos into entries: a frame with a row's photo, box, targets and split."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from fvsvm.data.images.boxes import FORMATS
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import SPLIT_KEYWORDS, Sample, resolve_eval
from fvsvm.data.tables.boxes import box_columns, read_boxes, size_columns, with_boxes_only
from fvsvm.data.tables.exports import with_rectangles_apart
from fvsvm.data.tables.labels import NO, YES, LabelParser, LabelSettings, mark_of
from fvsvm.data.tables.photos import PhotoFinder
from fvsvm.data.tables.roles import Columns, Role, assign_roles, label_role, require_even
from fvsvm.data.tables.table import LABEL_WORDS, PATH_WORDS, Table, is_title, words
from fvsvm.runtime.errors import FvsvmError, require, require_one_of
from fvsvm.runtime.logging import log

if TYPE_CHECKING:
    from pandas import DataFrame

_SPLIT_WORDS = {"split", "set", "subset", "partition", "phase"}
_MOST_SPLITS = 6  # a column with more values than this holds classes, even if two are like splits
_PRESENCE_WORDS = {"confidence", "present", "presence"}
_WHICH_PATH = "choose one with data.path_column"
_WHICH_SPLIT = "choose one with data.split_column, or null for none"


@dataclass(kw_only=True)
class ColumnSettings(LabelSettings):
    """The ``data.*`` settings that say what a table's columns hold."""

    path_column: Any = "auto"
    label_column: Any = "auto"
    split_column: Any = "auto"
    parent_column: Any = None
    group_column: Any = None
    boxes: Any = "auto"
    box_format: str = "auto"

    def require_valid(self) -> None:
        require_one_of("data.box_format", self.box_format, ("auto", *FORMATS))
        is_four = isinstance(self.boxes, list) and len(self.boxes) in (1, 4)
        valid = is_four or self.boxes in ("auto", True, False)
        require(valid, "data.boxes", self.boxes, "auto, false, or four columns in [brackets]")
        for role in ("path", "label", "split", "parent", "group"):
            value = getattr(self, key := f"{role}_column")
            choices = value if role == "label" and isinstance(value, list) else [value]
            valid = bool(choices) and all(type(choice) in (int, str) for choice in choices)
            is_unset = value is None and role not in ("path", "label")
            require(valid or is_unset, f"data.{key}", value, "a title, or a position from 1")

    def entries_of(self, table: Table, finder: PhotoFinder, parser: LabelParser) -> "DataFrame":
        """Return an entry for each row, and log which columns were taken for what.

        ``listed`` is the path as the row has it, and ``split`` is None unless the rows differ.
        """
        from pandas import DataFrame

        table.require_rows()
        table = with_rectangles_apart(table)
        taken = self._columns(table, finder, parser.several is True)
        table = table.labelled([column for columns in taken.values() for column in columns])
        table.require_rows()
        if self.boxes is False:
            taken["box"] = []
        if taken["box"]:
            table = with_boxes_only(table, taken["box"])
        shown = {role: taken[role] for role in ("path", "label", "split")}
        shown |= {role: columns for role, columns in taken.items() if columns}
        named = (f"{k}: {first_few([*map(table.name, v)]) or 'none'}" for k, v in shown.items())
        log.info(f"Columns of {table.file}: {'; '.join(named)}")
        targets = parser.targets(table, taken["label"])
        for column in taken["presence"]:
            targets = parser.where_present(table, column, targets)
        splits = [split for column in taken["split"] for split in _splits(table, column)]
        entries: dict[str, Any] = {"group": None, "parent": None, "box": None}
        for role in ("path", "group", "parent"):
            for column in taken[role]:
                entries[role] = table.values(column)
                if not all(entries[role]):
                    raise table.error_at(column, "", f"has no {role}: give it one")
        if taken["box"]:
            entries["box"] = read_boxes(table, taken["box"], taken["size"], self.box_format)
        photos, missing = _photos(table, taken["path"][0], finder)
        entries |= {"listed": entries["path"], "photo": photos, "is_missing": missing}
        entries |= {"path": [photo.path for photo in photos], "targets": targets}
        entries |= {"split": splits if len(set(splits)) > 1 else None, "line": table.lines}
        return DataFrame(entries | {"place": [table.place] * len(table)}, dtype=object)

    def _columns(self, table: Table, finder: PhotoFinder, several: bool) -> Columns:
        def paths(*_: object) -> list[int]:
            grade, found = (1, [*table.images]) if table.images else finder.columns(table)
            if not grade:
                raise FvsvmError(
                    f"{table.file} names no photo in {finder.roots[0].absolute()}: write a path "
                    "and a label on each line, and set data.root to the folder of the photos."
                )
            return found

        def boxes(free: list[int], _: Columns) -> list[int]:
            if not (found := box_columns(table, free)) and self.boxes is True:
                raise table.doubt("boxes", table.columns, "name four in data.boxes=[…]")
            return found

        if not several and (table.header or self.label_column == "auto"):
            require_even(table)
        # An id may count the rows, and so fit photos that are named by numbers.
        titles = PATH_WORDS - {"id"} if finder.suffix or finder.grades_ids else PATH_WORDS
        split = partial(_split_columns, table)
        roles = [
            Role("path", paths, self.path_column, titles, _WHICH_PATH, finder.name),
            Role("split", split, self.split_column, cure=_WHICH_SPLIT, meaning=_split_of),
            Role("box", boxes, self.boxes if isinstance(self.boxes, list) else "auto"),
            Role("size", lambda free, taken: size_columns(table, free) if taken["box"] else []),
            Role("group", choice=self.group_column),
            Role("parent", choice=self.parent_column),
            label_role(table, several, self.label_column),
            Role("presence", partial(_presence, table, several)),
        ]
        taken = assign_roles(table, roles)
        if taken["path"][0] in taken["label"]:
            raise FvsvmError(
                f"Column {taken['path'][0] + 1} of {table.file} holds the paths: choose another "
                "data.label_column. Positions count from 1."
            )
        return taken


def _split_of(cell: str) -> str | None:
    return SPLIT_KEYWORDS.get(cell.lower())


def _split_columns(table: Table, free: list[int], _: Columns) -> list[int]:
    """Return the columns that hold train, val and test. With two of those, any title will do."""
    found = []
    for column in (each for each in free if not is_title(table.title(each), LABEL_WORDS)):
        title, values = set(words(table.title(column))), table.distinct(column)
        splits = set(map(_split_of, values)) - {None}
        if (splits and title & _SPLIT_WORDS) or (len(splits) > 1 and len(values) <= _MOST_SPLITS):
            found.append(column)
        elif "split" in title:
            log.warning(
                f"{table.name(column)} in {table.file} is passed over: it has no train, val or test"
            )
    return found


def _splits(table: Table, column: int) -> list[str]:
    """Return each row's split, from its name or from the mark in a column such as ``is_valid``."""
    by_mark: dict[int | None, str] = {}
    if flagged := next(filter(None, map(_split_of, words(table.title(column)))), None):
        by_mark = {YES: flagged, NO: "test" if flagged == "train" else "train"}
    splits = {}
    for cell in table.distinct(column):
        if not (split := _split_of(cell) or by_mark.get(mark_of(cell))):
            cure = "use train, val or test, or set data.split_column=null to draw the splits"
            raise table.error_at(column, cell, f"has the split {cell[:40]!r}: {cure}")
        splits[cell] = split
    return resolve_eval([splits[cell] for cell in table.values(column)])


def _presence(table: Table, several: bool, free: list[int], taken: Columns) -> list[int]:
    """Return any column that says whether its row's label holds, as Open Images has one.

    With one label to a photo, a column of other numbers holds a model's guesses, and is not taken.
    """
    if len(taken["label"]) > 1:
        return []
    titled = [c for c in free if is_title(table.title(c), _PRESENCE_WORDS, {"is", "label"})]
    marks = {c: {v: mark_of(v) for v in table.distinct(c)} for c in (free if several else titled)}
    denying = [c for c in marks if any(m not in (YES, None) for v, m in marks[c].items() if v)]
    marked = [c for c in marks if None not in marks[c].values() and len({*marks[c].values()}) > 1]
    found = [c for c in titled if c in marked or (several and c in denying)]
    for column in marked if several and not (found or taken["box"]) else ():
        if not table.follows(column, taken["path"][0]):
            raise FvsvmError(
                f"{table.name(column)} in {table.file} may say whether each row's label holds: "
                "call it present if it does, and remove it if not."
            )
    return found[:1]


def _photos(table: Table, column: int, finder: PhotoFinder) -> tuple[list[Sample], list[bool]]:
    """Return each row's photo, which the table holds or names, and whether it is missing."""
    held, cells = table.images.get(column, {}), table.values(column)
    rows = [*zip(table.lines, cells, strict=True)]
    found, missing = finder.samples(dict.fromkeys(c for line, c in rows if line not in held))
    if held and len(set(cells)) < len(cells):  # each shard may name its images from 0
        rows = [(line, f"{line}/{cell}" if line in held else cell) for line, cell in rows]
    photos = [Sample(cell, held[line]) if line in held else found[cell] for line, cell in rows]
    return photos, [cell in missing and line not in held for line, cell in rows]
