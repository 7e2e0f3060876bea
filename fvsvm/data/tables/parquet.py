"""Read parquet files as Hugging Face writes them. Their images are read a row group at a time."""

import json
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from fvsvm.data.archives import safe_name
from fvsvm.data.images.loading import LazyImage, as_unreadable
from fvsvm.data.manifest import Sample
from fvsvm.data.paths import AnyPath
from fvsvm.data.tables.table import WITHHELD, Table
from fvsvm.runtime.errors import FvsvmError, first_line
from fvsvm.runtime.limits import MAX_MEMBER_BYTES, MAX_ROW_GROUP_BYTES, MAX_SAMPLES, require_within

_KEPT_GROUPS, _KEPT_BYTES = 32, 1 << 30
_NESTED = '[["…"]]'  # in place of a nested value, which the parser of labels refuses as one
_REWRITE = "write it again with row_group_size=100"


def read_parquet(files: Sequence[AnyPath]) -> Table:
    """Read parquet files as one table, with Hugging Face's numbered labels as their names."""
    groups = _RowGroups()
    parts = [_records(file, groups) for file in files]
    records = [record for own, _ in parts for record in own]
    table = Table.of(files[0] if len(files) == 1 else files[0].parent, records, is_titled=True)
    table.has_class_names = any(has_names for _, has_names in parts)
    return table


def parquet_images(file: AnyPath) -> list[LazyImage | AnyPath]:
    """Return the images of a parquet file's one column of images, whatever their labels."""
    records, _ = _records(file, _RowGroups())
    titles = {k for each in records for k, v in each.items() if isinstance(v, _Cell | _Path)}
    if len(titles := titles & {"image"} or titles) > 1:
        raise FvsvmError(f"{file} has several columns of images: call one of them image.")
    images = (record[title] for title in titles for record in records)
    return [file.parent / each if isinstance(each, _Path) else each for each in images]


class _Path(str):
    """The path of an image whose row has no bytes."""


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


def _records(file: AnyPath, groups: "_RowGroups") -> tuple[list[dict[str, Any]], bool]:
    """Return each row's images and values by title, and whether the file names its classes."""
    if not isinstance(file, Path):
        raise FvsvmError(f"{file} cannot be read in place: take it out of its archive.")
    columns: dict[str, list[Any]] = {}
    with _opened(file) as parquet:
        from pyarrow import types

        require_within(parquet.metadata.num_rows, MAX_SAMPLES, file, "rows", "use a part of them")
        names = _class_names(parquet)
        for field in parquet.schema_arrow:
            title, kind = field.name, field.type
            parts = {each.name for each in kind} if types.is_struct(kind) else set()
            if types.is_binary(kind) or types.is_large_binary(kind) or "bytes" in parts:
                columns[title] = _images(file, parquet, title, parts, groups)
            elif not types.is_nested(getattr(kind, "value_type", kind)):
                columns[title] = [_named(v, names.get(title)) for v in _values(parquet, title)]
            else:  # it is not read, but it may hold the labels, so no other column passes for them
                columns[title] = [_NESTED] * parquet.metadata.num_rows
    rows = zip(*columns.values(), strict=True)
    return [dict(zip(columns, row, strict=True)) for row in rows], bool(names)


def _images(
    file: Path, parquet: Any, title: str, parts: set[str], groups: "_RowGroups"
) -> list["_Cell | _Path"]:
    """Return a column of images. A row without bytes has its path in their place."""
    about = [*map(parquet.metadata.row_group, range(parquet.num_row_groups))]
    largest = max((each.total_byte_size for each in about), default=0)
    require_within(largest, MAX_ROW_GROUP_BYTES, file, "bytes in a row group", _REWRITE)
    groups.fit(largest)
    places = [(group, row) for group, each in enumerate(about) for row in range(each.num_rows)]
    paths = _values(parquet, f"{title}.path") if "path" in parts else [None] * len(places)
    names = [safe_name(path or "") or str(number) for number, path in enumerate(paths)]
    if len(set(names)) < len(names):
        names = [f"{number}/{name}" for number, name in enumerate(names)]
    name, empty = f"{title}.bytes" if parts else title, set[tuple[int, int]]()
    index = [each.path for each in parquet.schema].index(name)
    for group, each in enumerate(about if any(paths) else ()):
        if (counts := each.column(index).statistics) and counts.null_count:
            is_null = parquet.read_row_group(group, [name]).flatten().column(0).is_null()
            empty.update((group, row) for row, null in enumerate(is_null.to_pylist()) if null)
    column = file, name, Sample("", file).stamp().hex()
    return [
        _Path(path) if path and place in empty else _Cell(groups, column, place, own)
        for place, path, own in zip(places, paths, names, strict=True)
    ]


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
        if isinstance(feature, dict) and isinstance(names := feature.get("names"), list):
            counts = Counter(names)
            found[title] = [f"{n} ({i})" if counts[n] > 1 else n for i, n in enumerate(names)]
    return found


def _named(value: Any, names: list[str] | None) -> Any:
    if names is None or value is None:
        return value
    if isinstance(value, list):
        return [_named(each, names) for each in value if each != -1]
    return WITHHELD if value == -1 else names[value] if value in range(len(names)) else value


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
        return f"{self._column[1:]} {self._place}"

    def is_unchanged(self) -> bool:
        file, _, stamp = self._column
        return Sample("", file).stamp().hex() == stamp

    def contents(self) -> bytes:
        (file, column, _), (group, row) = self._column, self._place
        with as_unreadable(self):
            if isinstance(values := self._groups.read(file, column, group), str):
                raise FvsvmError(values)
            if (encoded := values[row].as_py()) is None:
                raise FvsvmError("its row has no bytes")
            if len(encoded) > MAX_MEMBER_BYTES:
                raise FvsvmError(f"it is over the limit of {MAX_MEMBER_BYTES:,} bytes")
        return encoded
