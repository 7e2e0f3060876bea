"""Find the tables of a published set, and read a table in any of its formats.

Images inside parquet files are read a row group at a time. In WebDataset's shards, members that
differ only in their extensions are one sample.
"""

import json
import os
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from fvsvm.data.archives import is_archive, safe_name
from fvsvm.data.images.decoding import PHOTO_SUFFIXES
from fvsvm.data.images.loading import LazyImage, as_unreadable
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Sample, split_in
from fvsvm.data.paths import AnyPath, Member, archive_root, sorted_glob, walk
from fvsvm.data.tables.locator import Locator, names_photo
from fvsvm.data.tables.table import SURE, Row, Table, read_lines, read_table, table_of
from fvsvm.runtime.errors import FvsvmError, first_line
from fvsvm.runtime.limits import MAX_MEMBER_BYTES, MAX_ROW_GROUP_BYTES, MAX_SAMPLES, require_within
from fvsvm.runtime.logging import log, progress_bar

_KEPT_GROUPS, _KEPT_BYTES = 32, 1 << 30
_WITHHELD = object()  # in place of a label
_REWRITE = "write it again with row_group_size=100"

_CLASSES = ("cls", "class", "label")
_TEXTS = (*_CLASSES, "labels", "txt")  # extensions, which become columns
_QUIET = 20  # so many shards need no progress bar

# As Hugging Face, Roboflow and COCO call the lists that lie among the photos.
METADATA = re.compile(
    r"metadata\.(csv|jsonl|parquet)|_(classes|annotations)\.csv|_annotations\.coco\.json"
    r"|instances_\w+\.json"
)


def find_tables(root: AnyPath) -> dict[str, list[list[AnyPath]]]:
    """Return the files of each table below ``root``, by split. With no split named, it is train."""
    if root.is_file():
        return {"train": [[root]]}
    named = list(walk(root, lambda file, _: bool(METADATA.fullmatch(file.name))))
    shards = [] if named else list(walk(root, _is_shard))
    if not (named or shards) and len(lone := sorted_glob(root, "[!.]*.json")) == 1:
        return {"train": [lone]}  # as Label Studio's result.json
    if not (named or shards) and is_archive(root.name):
        return {"train": [[root]]}
    found: dict[str, list[AnyPath]] = defaultdict(list)
    for parts in named or [p for p in shards if p[-1].lower().endswith(".parquet")] or shards:
        found[split_in("/".join(parts)) or ""].append(root / "/".join(parts))
    if found.keys() > {""}:
        log.warning(f"Files that name no split are passed over: {first_few(found.pop(''))}")
    for files in found.values() if not named else ():
        _require_one_set(files)
    return {s or "train": [[f] for f in own] if named else [own] for s, own in found.items()}


def read_samples(files: Sequence[AnyPath], locator: Locator) -> Table:
    """Read a table in the format that its suffix names. Several ``files`` are its shards."""
    file = files[0]
    if is_archive(file.name):
        return read_shards(files)
    if file.suffix.lower() == ".parquet":
        return read_parquet(files)
    if file.suffix.lower() in (".json", ".jsonl", ".ndjson"):
        return _read_json(file)
    table = read_table(file, lambda cells: max(map(locator.grade, cells)))
    if table.separator == " ":
        table.rows = [_rejoin_path(row, locator) for row in table.rows]
    return table


def read_coco(file: AnyPath, contents: dict[str, Any]) -> Table:
    """Return COCO's objects as a table with a row for each box. Boxes of crowds are left out."""
    records = []
    try:
        images = {each["id"]: each for each in contents["images"]}
        names = {each["id"]: each["name"] for each in contents["categories"]}
        for each in contents["annotations"]:
            image = images[each["image_id"]]
            record = {"file_name": image["file_name"], "category": names[each["category_id"]]}
            if "bbox" in each:  # camera traps' files label whole images
                left, top, width, height = map(float, each["bbox"])
                record |= {"xmin": left, "ymin": top, "xmax": left + width, "ymax": top + height}
                record |= {"image_width": image.get("width"), "image_height": image.get("height")}
            records += [record] if each.get("iscrowd") in (None, 0, "0") else []
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FvsvmError(
            f"{file} is not a whole COCO file of objects ({cause}): export it again."
        ) from error
    if len(images) < len(contents["images"]) or len(names) < len(contents["categories"]):
        raise FvsvmError(f"{file} gives two images or two categories one id: export it again.")
    table = table_of(file, records)
    if crowds := len(contents["annotations"]) - len(records):
        table.notes.append(f"Boxes around a crowd in {file} are left out: {crowds:,}")
    part = file.stem.rpartition("_")[2]  # as train2017, in instances_train2017.json
    tops = file.parent, file.parent.parent
    table.roots = [top / name for top in tops for name in (part, f"images/{part}", "images", "")]
    return table


def read_parquet(files: Sequence[AnyPath]) -> Table:
    """Read parquet files as one table, with Hugging Face's numbered labels as their names.

    A row with the label -1 has none, and is left out.
    """
    groups, notes = _RowGroups(), []
    records = [record for file in files for record in _records(file, groups)]
    labelled = [record for record in records if _WITHHELD not in record.values()]
    if unlabelled := len(records) - len(labelled):
        notes.append(f"Rows of {files[0]} with the label -1 are left out: {unlabelled:,}")
    table = table_of(files[0] if len(files) == 1 else files[0].parent, labelled)
    table.notes += notes
    return table


def parquet_images(file: AnyPath) -> list[LazyImage]:
    """Return the images of a parquet file's one column of images, whatever their labels."""
    table = table_of(file, _records(file, _RowGroups()))
    named = [column for column in table.images if table.title(column) == "image"]
    if len(columns := named or list(table.images)) > 1:
        raise table.doubt("the images", columns, "call one of them image")
    return [image for column in columns for image in table.images[column].values()]


def read_shards(files: Sequence[AnyPath]) -> Table:
    """Read WebDataset's shards as a table: a column for each kind of member and each JSON key."""
    records: list[dict[str, Any]] = []
    notes, damaged = [], []
    for file in progress_bar("Shards", "files", files) if len(files) > _QUIET else files:
        top = file if isinstance(file, Member) and file.is_dir() else archive_root(file)
        notes += top.archive.notes
        samples = defaultdict(list)
        for *folders, name in walk(top, lambda *_: True):
            samples[(*folders, name.partition(".")[0])].append(top / "/".join((*folders, name)))
        for members in samples.values():
            try:
                records.append(_record(members))
            except (ValueError, RecursionError):
                damaged.append(members[0])
    width = max(map(len, records), default=0)
    whole = [r for r in records if _has_image(r) and (len(r) > 1 or width == 1)]
    for key in _CLASSES:
        named, kept = ({str(r[key]) for r in each if key in r} for each in (records, whole))
        if whole and named > kept:
            raise FvsvmError(
                f"No sample with the {key} {first_few(sorted(named - kept))} has an image in "
                f"{first_few(files)}: make the shards again, with their images or without them."
            )
    if lost := len(records) - len(whole) + len(damaged):
        example = f", as {damaged[0]}" if damaged else ""
        notes.append(f"Samples with a damaged or missing member are left out: {lost:,}{example}")
    table = table_of(files[0] if len(files) == 1 else files[0].parent, whole)
    table.notes += notes
    return table


class _DamagedError(FvsvmError):
    pass


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    try:
        from pyarrow import ArrowException, parquet
    except ImportError as error:
        raise FvsvmError(
            f"{file} needs the pyarrow package: install fvsvm's parquet extra, or run "
            "`pip install pyarrow`."
        ) from error
    try:
        with parquet.ParquetFile(file, page_checksum_verification=True) as opened:
            yield opened
    except (ArrowException, OSError, UnicodeDecodeError) as error:
        raise _DamagedError(
            f"{file} is damaged, or is no parquet file ({first_line(error)}): fetch it again."
        ) from error


def _records(file: AnyPath, groups: "_RowGroups") -> list[dict[str, Any]]:
    if not isinstance(file, Path):
        raise FvsvmError(f"{file} cannot be read in place: take it out of its archive.")
    with _opened(file) as parquet:
        columns = _columns(file, parquet, groups)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _columns(file: Path, parquet: Any, groups: "_RowGroups") -> dict[str, list[Any]]:
    """Return the columns of images, of plain values and of lists of them, by title."""
    from pyarrow import types

    def is_bytes(kind: Any) -> bool:
        return types.is_binary(kind) or types.is_large_binary(kind)

    about = parquet.metadata
    require_within(about.num_rows, MAX_SAMPLES, file, "rows", "use a part of them")
    sizes = [about.row_group(number) for number in range(about.num_row_groups)]
    largest = max((each.total_byte_size for each in sizes), default=0)
    require_within(largest, MAX_ROW_GROUP_BYTES, file, "bytes in a row group", _REWRITE)
    groups.fit(largest)
    places = [(group, row) for group, each in enumerate(sizes) for row in range(each.num_rows)]
    names, stamp = _class_names(parquet), Sample("", file).stamp().hex()
    columns: dict[str, list[Any]] = {}
    for field in parquet.schema_arrow:
        title, kind = field.name, field.type
        parts = {each.name for each in kind} if types.is_struct(kind) else set()
        if is_bytes(kind) or "bytes" in parts:
            paths = _values(parquet, f"{title}.path") if "path" in parts else [None] * len(places)
            own = [safe_name(path or "") or str(number) for number, path in enumerate(paths)]
            if len(set(own)) < len(own):
                own = [f"{number}/{name}" for number, name in enumerate(own)]
            column = file, f"{title}.bytes" if parts else title, stamp
            columns[title] = [
                _Cell(groups, column, *each) for each in zip(places, own, strict=True)
            ]
        elif not types.is_nested(kind) or not types.is_nested(getattr(kind, "value_type", kind)):
            columns[title] = [_named(v, names.get(title)) for v in _values(parquet, title)]
    return columns


def _values(parquet: Any, column: str) -> list[Any]:
    return parquet.read([column], use_threads=False).flatten().column(0).to_pylist()


def _class_names(parquet: Any) -> dict[str, list[str]]:
    """Return Hugging Face's class names, by column.

    Classes that share a name, as two of ImageNet's do, get their numbers too.
    """
    about = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    found = {}
    for title, feature in about.get("info", {}).get("features", {}).items():
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        if isinstance(names := feature.get("names"), list):
            counts = Counter(names)
            found[title] = [f"{n} ({i})" if counts[n] > 1 else n for i, n in enumerate(names)]
    return found


def _named(value: Any, names: list[str] | None) -> Any:
    if names is None or value is None:
        return value
    if isinstance(value, list):
        return [_named(each, names) for each in value if each != -1]
    return _WITHHELD if value == -1 else names[value] if value in range(len(names)) else value


class _RowGroups:
    """A cache of the last few parquet row groups that were read, for all shards and threads."""

    def __init__(self) -> None:
        self._lock, self._largest = threading.Lock(), 0
        self._read: Callable[[Path, str, int], Any] = self._load

    def fit(self, size: int) -> None:
        if size > self._largest:
            kept = min(max(_KEPT_BYTES // size, 2), _KEPT_GROUPS)
            self._largest, self._read = size, lru_cache(maxsize=kept)(self._load)

    def read(self, file: Path, column: str, group: int) -> Any:
        """Return a row group's column, or the reason why it is damaged, which is cached too."""
        with self._lock:
            return self._read(file, column, group)

    @staticmethod
    def _load(file: Path, column: str, group: int) -> Any:
        try:
            with _opened(file) as parquet:
                return (
                    parquet.read_row_group(group, [column], use_threads=False).flatten().column(0)
                )
        except _DamagedError as error:
            return f"its row group is damaged ({first_line(error.__cause__ or error)})"


class _Cell(LazyImage):
    """An image in a cell of a parquet file."""

    __slots__ = ("_column", "_groups", "_name", "_place")

    def __init__(
        self, groups: _RowGroups, column: tuple[Path, str, str], place: tuple[int, int], name: str
    ) -> None:
        """``column`` is the file, the column's name and the file's stamp."""
        self._groups, self._column, self._place, self._name = groups, column, place, name

    def __str__(self) -> str:
        return f"{self._column[0]}/{self._name}"

    def title(self) -> str:
        return self._name

    def fingerprint(self) -> str:
        """Include any file beside it, since a row may have only a path in place of the bytes."""
        stamp = Sample("", self._beside).stamp().hex() if os.path.lexists(self._beside) else ""
        return f"{self._column[1:]} {self._place}{stamp}"

    def is_unchanged(self) -> bool:
        """Return False also if its image may be a file beside it, whose changes are unknown."""
        file, _, stamp = self._column
        return Sample("", file).stamp().hex() == stamp and not os.path.lexists(self._beside)

    @property
    def _beside(self) -> Path:
        return self._column[0].parent / self._name

    def contents(self) -> bytes | Path:
        (file, column, _), (group, row) = self._column, self._place
        with as_unreadable(self):
            if isinstance(values := self._groups.read(file, column, group), str):
                raise FvsvmError(values)
            encoded = values[row].as_py()
            if encoded is not None and len(encoded) > MAX_MEMBER_BYTES:
                raise FvsvmError(f"it is over the limit of {MAX_MEMBER_BYTES:,} bytes")
        return self._beside if encoded is None else encoded


def _record(members: list[Member]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for member in members:
        extension, suffix = member.name.partition(".")[2].lower(), member.suffix.lower()
        if suffix in PHOTO_SUFFIXES or suffix == ".npy":
            kind = extension.rpartition(".")[0] or "image"  # as mask, in 1.mask.png
            record[extension if kind in record else kind] = member
        elif suffix == ".json":
            found = json.loads(member.read_text("utf-8-sig"))
            record = (found if isinstance(found, dict) else {extension: found}) | record
        elif suffix[1:] in _TEXTS:
            record[extension] = member.read_text("utf-8-sig").strip()
            if not record[extension] and extension == "cls":
                raise ValueError("it is empty")
    return record


def _has_image(record: dict[str, Any]) -> bool:
    return any(isinstance(value, Member) for value in record.values())


def _is_shard(file: AnyPath | os.DirEntry[str], suffix: str) -> bool:
    return suffix == ".parquet" or is_archive(file.name)


def _require_one_set(files: list[AnyPath]) -> None:
    """Refuse files that are no shards of one table: a repository may hold several forms."""
    kinds = {re.sub(r"-[0-9a-f]{16}|\d+", "", file.name): file for file in files}
    folders = {str(file.parent): file for file in files}
    if len(odd := folders if len(folders) > 1 else kinds) > 1:
        raise FvsvmError(
            f"{first_few([*odd.values()])} are no shards of one table: set data.root to a "
            "folder that holds only one for each split, or name a file with data.train."
        )


def _read_json(file: AnyPath) -> Table:
    """Read COCO's file, a list of objects, or an object on each line."""
    lines = read_lines(file)
    is_lines = file.suffix.lower() != ".json"
    records: Any = []
    for number, text in enumerate(lines if is_lines else ["\n".join(lines)]):
        try:
            records += [json.loads(text)] if text.strip() else []
        except json.JSONDecodeError as error:
            line = number + error.lineno
            raise FvsvmError(f"Line {line} of {file} is no JSON ({error.msg}): mend it.") from error
        except (RecursionError, ValueError) as error:
            raise FvsvmError(
                f"{file} has a value that is too deep or too long: mend it."
            ) from error
    records = records if is_lines or not records else records[0]
    if isinstance(records, dict) and "annotations" in records:
        return read_coco(file, records)
    if not isinstance(records, list) or not all(isinstance(each, dict) for each in records):
        raise FvsvmError(
            f"{file} is neither COCO's file nor a list of objects with a path and a label each."
        )
    return table_of(file, records)


def _rejoin_path(row: Row, locator: Locator) -> Row:
    """Join a row's first cells again, if the spaces of a path were taken for separators."""
    end = next((n for n, cell in enumerate(row.cells, 1) if names_photo(cell)), 0)
    if end > 1 and locator.grade(path := " ".join(row.cells[:end])) == SURE:
        return Row(row.line, [path, *row.cells[end:]])
    return row
