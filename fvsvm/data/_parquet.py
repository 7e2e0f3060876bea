"""Parquet files as a table. Images inside them are read a row group at a time."""

import json
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

from fvsvm._errors import FvsvmError, first_line
from fvsvm._limits import MAX_MEMBER_BYTES, MAX_ROW_GROUP_BYTES, MAX_SAMPLES, require_within
from fvsvm.data._archives import safe_name
from fvsvm.data._images import LazyImage, decoding
from fvsvm.data._manifest import Sample
from fvsvm.data._places import Place
from fvsvm.data._table import Table, table_of

_KEPT_GROUPS, _KEPT_BYTES = 32, 1 << 30
_WITHHELD = object()  # in place of a label
_REWRITE = "write it again with row_group_size=100"


def read_parquet(files: Sequence[Place]) -> Table:
    """Hugging Face's numbered labels get their names. A row that it marks with -1 has none."""
    groups, notes = _RowGroups(), []
    records = [record for file in files for record in _records(file, groups)]
    labelled = [record for record in records if _WITHHELD not in record.values()]
    if unlabelled := len(records) - len(labelled):
        notes.append(f"Rows of {files[0]} with the label -1 are left out: {unlabelled:,}")
    table = table_of(files[0] if len(files) == 1 else files[0].parent, labelled)
    table.notes += notes
    return table


def parquet_images(file: Place) -> list[LazyImage]:
    """Those of its one column of images, whatever their labels."""
    table = table_of(file, _records(file, _RowGroups()))
    named = [column for column in table.images if table.title(column) == "image"]
    if len(columns := named or list(table.images)) > 1:
        raise table.doubt("the images", columns, "call one of them image")
    return [image for column in columns for image in table.images[column].values()]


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


def _records(file: Place, groups: "_RowGroups") -> list[dict[str, Any]]:
    if not isinstance(file, Path):
        raise FvsvmError(f"{file} cannot be read in place: take it out of its archive.")
    with _opened(file) as parquet:
        columns = _columns(file, parquet, groups)
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _columns(file: Path, parquet: Any, groups: "_RowGroups") -> dict[str, list[Any]]:
    """Those of images, of plain values and of lists of them."""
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
    """By column. Classes that share a name, as two of ImageNet's do, get their numbers too."""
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
    """The last few that were read, for all shards and all threads."""

    def __init__(self) -> None:
        self._lock, self._largest = threading.Lock(), 0
        self._read: Callable[[Path, str, int], Any] = self._load

    def fit(self, size: int) -> None:
        if size > self._largest:
            kept = min(max(_KEPT_BYTES // size, 2), _KEPT_GROUPS)
            self._largest, self._read = size, lru_cache(maxsize=kept)(self._load)

    def read(self, file: Path, column: str, group: int) -> Any:
        """Its values, or why it has none, which is kept too."""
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
        """A row may have only the path of a file, in place of its bytes."""
        stamp = Sample("", self._beside).stamp().hex() if os.path.lexists(self._beside) else ""
        return f"{self._column[1:]} {self._place}{stamp}"

    def is_as_listed(self) -> bool:
        """Of a file beside it, that is not known."""
        file, _, stamp = self._column
        return Sample("", file).stamp().hex() == stamp and not os.path.lexists(self._beside)

    @property
    def _beside(self) -> Path:
        return self._column[0].parent / self._name

    def contents(self) -> bytes | Path:
        (file, column, _), (group, row) = self._column, self._place
        with decoding(self):
            if isinstance(values := self._groups.read(file, column, group), str):
                raise FvsvmError(values)
            encoded = values[row].as_py()
            if encoded is not None and len(encoded) > MAX_MEMBER_BYTES:
                raise FvsvmError(f"it is over the limit of {MAX_MEMBER_BYTES:,} bytes")
        return self._beside if encoded is None else encoded
