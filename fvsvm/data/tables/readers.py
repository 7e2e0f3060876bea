"""Read a file as a ``Table``, by its type: text, a workbook, JSON, parquet or WebDataset."""

import io
import json
import re
import zipfile
from collections.abc import Sequence, Set
from typing import Any
from xml.etree.ElementTree import Element, ParseError, iterparse

import numpy as np

from fvsvm.data.archives import is_archive
from fvsvm.data.arrays.files import FOREIGN, READERS
from fvsvm.data.images.decoding import PHOTO_SUFFIXES
from fvsvm.data.labels import first_few
from fvsvm.data.paths import AnyPath
from fvsvm.data.tables.exports import read_coco, read_label_studio
from fvsvm.data.tables.headers import is_known_title, with_header
from fvsvm.data.tables.parquet import read_parquet
from fvsvm.data.tables.table import SAMPLED, TITLE_WORDS, Grade, Table
from fvsvm.data.tables.webdataset import read_shards
from fvsvm.runtime.errors import FvsvmError, first_line
from fvsvm.runtime.limits import MAX_CELLS, MAX_TEXT_BYTES, require_within

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
JSON_LINES = (".jsonl", ".ndjson")
_SHEETS = re.compile(r"xl/worksheets/[^/]+\.xml|content\.xml")  # in .xlsx, and in .ods
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_PADDING = 4  # cells for each character, which bounds the memory if one line is far too long
_UNREAD = FOREIGN | {  # what each is called, by its suffix
    ".xml": "an XML file",
    ".numbers": "a workbook of Numbers",
    **dict.fromkeys((".yaml", ".yml"), "a YAML file"),
    **dict.fromkeys((".html", ".htm"), "a web page"),
    **dict.fromkeys((".pdf", ".doc", ".docx", ".odt", ".rtf", ".pages"), "a document"),
    **dict.fromkeys((".tfrecord", ".tfrecords", ".tfrec"), "a file of TensorFlow's records"),
    **dict.fromkeys((".db", ".sqlite", ".sqlite3", ".mdb", ".accdb"), "a database"),
    **dict.fromkeys((".rda", ".sav", ".dta", ".sas7bdat"), "a file of a statistics program"),
    **dict.fromkeys((".gz", ".bz2", ".xz", ".zst"), "a compressed file"),
    **dict.fromkeys(READERS, "a file of arrays"),
    **dict.fromkeys(PHOTO_SUFFIXES, "an image"),
}


def read_table(file: AnyPath, grade: Grade | None, titles: Set[str] = TITLE_WORDS) -> Table:
    """Read the data of a table, with its header. ``with_header`` explains the arguments."""
    return with_header(read_cells([file], grade, titles).labelled(), grade, titles)


def read_cells(
    files: Sequence[AnyPath], grade: Grade | None, titles: Set[str] = TITLE_WORDS
) -> Table:
    """Read all rows of a file, in the format that its suffix names. Several files are shards."""
    file, suffix = files[0], files[0].suffix.lower()
    if is_archive(file.name):
        return read_shards(files)
    if suffix == ".parquet":
        return read_parquet(files)
    if kind := _UNREAD.get(suffix):
        raise FvsvmError(f"{file} is {kind}, and no table that fvsvm reads: save it as CSV.")
    if suffix in WORKBOOKS:
        return _read_workbook(file, grade)
    if suffix in (".json", *JSON_LINES):
        return _read_json(file)
    return _read_delimited(file, grade, titles)


def _read_text(file: AnyPath) -> str:
    require_within(file.stat().st_size, MAX_TEXT_BYTES, file, "bytes", "check that it is the list")
    try:
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FvsvmError(f"Line {line} of {file} is not UTF-8 text: save it as UTF-8.") from error
    if "\0" in text:
        raise FvsvmError(f"{file} is not UTF-8 text: save it as UTF-8.")
    return text


def read_lines(file: AnyPath) -> list[str]:
    return _read_text(file).removesuffix("\n").split("\n")


def _read_delimited(file: AnyPath, grade: Grade | None, titles: Set[str]) -> Table:
    """Split a file's text into cells. Quotes may hold the separator, and span lines."""
    import pandas as pd

    text = _read_text(file)
    separator = _separator(text.split("\n", SAMPLED)[:SAMPLED], grade, titles)
    # pandas must be told the width of ragged rows, and does not say on which line a row starts.
    quoted = rf'(?<![^{separator}\n]) *"[^"]*(?:""[^"]*)*"'
    if separator == " ":  # where a long comment would widen every row
        text = re.sub(r"(?m)^#( +\S+){50,} *$", "#", text.replace("\t", " "))
    lines = (re.sub(quoted, "_", text) if '"' in text else text).split("\n")
    width = max(1, *(len(line.split(separator.strip(" ") or None)) for line in lines))
    limit = max(MAX_CELLS, _PADDING * len(text))
    require_within(width * len(lines), limit, file, "cells once filled", "shorten its longest line")
    del lines
    try:
        frame = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=separator,
            names=range(width + (separator == " ")),  # a last space opens one more cell
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        found = re.search(r"starting at row (\d+)", str(error))
        place = f"Line {int(found[1]) + 1}" if found else "A line"
        raise FvsvmError(f"{place} of {file} opens a quote: close it on that line.") from error
    table = Table.of(file, frame, is_titled=False)
    table.separator = separator
    if len(frame) < text.removesuffix("\n").count("\n") + 1:
        breaks = np.array(["".join(cells).count("\n") for cells in frame.to_numpy()], int)
        table.frame.index += (breaks.cumsum() - breaks)[table.frame.index - 1]
        for row in table.rows() if grade else ():  # an open quote takes in the rows below it
            inside = (line for cell in row.cells for line in cell.split("\n")[1:])
            if grade and any(grade(c) for line in inside for c in _cells(line, separator)):
                raise table.error(row.line, "opens a quote: close it on that line")
    return table


def _separator(lines: list[str], grade: Grade | None, titles: Set[str]) -> str:
    """Return the separator that sets the most keys apart, or else titles, or parts most lines."""

    def merit(separator: str) -> tuple[int, ...]:
        rows = [_cells(line, separator)[:SAMPLED] for line in lines]
        grades = [max(map(grade, cells), default=0) if grade else 0 for cells in rows]
        parted = [(g, cells) for g, cells in zip(grades, rows, strict=True) if cells[1:]]
        is_titled = any(is_known_title(c, titles) for _, cells in parted[:5] for c in cells)
        count = sum(separator in line for line in lines)
        others = (0, 0) if separator == " " else (is_titled, count)  # spaces also part words
        return sum(g for g, _ in parted), sum(grades), *others

    found = max("\t;,| " if grade else "\t;,", key=merit)
    return " " if grade and not any(merit(found)) else found


def _cells(line: str, separator: str) -> list[str]:
    return [cell.strip(' "') for cell in re.findall(rf'(?:"[^"]*"|[^{separator}])+', line)]


def _read_workbook(file: AnyPath, grade: Grade | None) -> Table:
    """Read the one sheet that has keys or titles, or else the one that is not empty."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    require_within(file.stat().st_size, MAX_TEXT_BYTES, file, "bytes", "save it as parquet")
    merges = file.suffix.lower() != ".ods"  # of which calamine does not read them
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(contents := file.read_bytes()))
        names = (each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet)
        opened = (book.get_sheet_by_name(name, load_merged_cells=merges) for name in names)
        sheets = {s.name: Table.of(file, _sheet_rows(s, merges), is_titled=False) for s in opened}
        _require_readable_cells(file, io.BytesIO(contents))
    except (CalamineError, zipfile.BadZipFile, ParseError) as error:
        raise FvsvmError(
            f"{file} is damaged, or is no workbook ({first_line(error)}): save it again."
        ) from error
    heads = {name: set(table.frame[:SAMPLED].to_numpy().flat) for name, table in sheets.items()}
    known = {c for c in set().union(*heads.values()) if is_known_title(c) or (grade and grade(c))}
    grades = {name: min(len(head & known), 2) if head else -1 for name, head in heads.items()}
    best = max(grades.values(), default=-1)
    if len(found := [name for name in sheets if grades[name] == best >= 0]) > 1:
        raise FvsvmError(
            f"{file} has several sheets that may be meant ({first_few(found)}): save each as a "
            "file of its own."
        )
    return sheets[found[0]] if found else Table.of(file, [], is_titled=False)


def _require_readable_cells(file: AnyPath, contents: io.BytesIO) -> None:
    """Refuse the cells that calamine gives as empty, though a user sees a value in them."""
    if file.suffix.lower() == ".xls":
        return
    with zipfile.ZipFile(contents) as book:
        for sheet in filter(_SHEETS.fullmatch, book.namelist()):
            for _, cell in iterparse(book.open(sheet)):
                if not cell.tag.endswith(("}c", "}table-cell")):
                    continue
                if _is_unsaved_formula(cell):
                    cure = "open it in a spreadsheet program, and save it again"
                    raise FvsvmError(f"{file} has a formula with no saved value: {cure}.")
                if cell.get(f"{_ODS}number-rows-spanned", "1") != "1":
                    cure = "fill each of its rows, or save the file as .xlsx"
                    raise FvsvmError(f"{file} has a cell that is merged over rows: {cure}.")
                cell.clear()


def _is_unsaved_formula(cell: Element) -> bool:
    """Return True for a formula with no result. An empty text is a result."""
    if cell.get(f"{_ODS}formula"):
        return not len(cell) and not any(key.endswith("value-type") for key in cell.attrib)
    if cell.find("{*}f") is None:
        return False
    return (value := cell.findtext("{*}v")) is None or not (value or cell.get("t") == "str")


def _sheet_rows(sheet: Any, has_merges: bool) -> list[list[Any]]:
    """Return a sheet's cells as a user sees them. A cell that spans rows counts in each.

    pandas' own reader would give errors, and the rest of a merged cell, as empty ones.
    """
    from python_calamine import CellError

    def shown(value: Any) -> Any:
        if isinstance(value, CellError):
            return value.value
        return int(value) if isinstance(value, float) and value.is_integer() else value

    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[*map(shown, row)] for row in cells]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _read_json(file: AnyPath) -> Table:
    """Read a tool's export, a list of rows, an object of columns, or one of rows by their keys."""
    if file.suffix.lower() in JSON_LINES:
        lines = enumerate(read_lines(file))
        found: Any = [_parse_json(file, line, n) for n, line in lines if line.strip()]
    else:
        found = _parse_json(file, _read_text(file).rstrip() or "[]")
    if isinstance(found, dict) and "annotations" in found:
        return read_coco(file, found)
    if isinstance(found, dict) and [*map(type, found.values())] == [list]:
        (found,) = found.values()
    if isinstance(found, dict):
        kinds, are_titles = set(map(type, found.values())), any(map(is_known_title, found))
        if kinds == {list} and are_titles:
            columns = {title: dict(enumerate(values)) for title, values in found.items()}
            return Table.of(file, columns, is_titled=True)
        if kinds == {dict} and are_titles:  # as pandas writes it, with its index as the keys
            index = {key: key for values in found.values() for key in values}
            return Table.of(file, {"": index} | found, is_titled=True)
        if kinds == {dict}:
            return Table.of(file, [{"id": k} | v for k, v in found.items()], is_titled=True)
        table = Table.of(file, [*found.items()], is_titled=False)
    elif not isinstance(found, list):
        raise FvsvmError(f"{file} is no table: write a list of objects, with a row in each.")
    elif found and all(isinstance(each, dict) for each in found):
        if all({"data", "annotations"} <= each.keys() for each in found):
            return read_label_studio(file, found)
        return Table.of(file, found, is_titled=True)
    elif all(isinstance(each, list) for each in found):
        return Table.of(file, found, is_titled=False)
    else:
        table = Table.of(file, [[each] for each in found], is_titled=False)
    table.header = []
    return table


def _parse_json(file: AnyPath, text: str, lines_above: int = 0) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for key, value in pairs:
            if found.setdefault(key, value) is not value:
                raise FvsvmError(f"{file} has the key {key[:60]!r} twice: remove one.")
        return found

    try:
        return json.loads(text, object_pairs_hook=unique)
    except FvsvmError:
        raise
    except json.JSONDecodeError as error:
        line = lines_above + error.lineno
        raise FvsvmError(f"Line {line} of {file} is no JSON ({error.msg}): mend it.") from error
    except (RecursionError, ValueError) as error:
        raise FvsvmError(f"{file} has a value that is too deep or too long: mend it.") from error
