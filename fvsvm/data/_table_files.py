"""A list of samples in any of its formats, and those that a published set holds."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fvsvm._errors import FvsvmError
from fvsvm._labels import some
from fvsvm._progress import log
from fvsvm.data._archives import is_archive
from fvsvm.data._coco import read_coco
from fvsvm.data._locator import Locator, names_photo
from fvsvm.data._manifest import split_in
from fvsvm.data._parquet import read_parquet
from fvsvm.data._places import Place, matching
from fvsvm.data._table import SURE, Row, Table, read_lines, read_table, table_of
from fvsvm.data._walk import walk
from fvsvm.data._webdataset import read_shards

# As Hugging Face, Roboflow and COCO call the lists that lie among the photos.
METADATA = re.compile(
    r"metadata\.(csv|jsonl|parquet)|_(classes|annotations)\.csv|_annotations\.coco\.json"
    r"|instances_\w+\.json"
)


def find_tables(root: Place) -> dict[str, list[list[Place]]]:
    """By split, the files of each table. Those that name no split are for training."""
    if root.is_file():
        return {"train": [[root]]}
    named = list(walk(root, lambda file, _: bool(METADATA.fullmatch(file.name))))
    shards = [] if named else list(walk(root, _is_shard))
    if not (named or shards) and len(lone := matching(root, "[!.]*.json")) == 1:
        return {"train": [lone]}  # as Label Studio's result.json
    if not (named or shards) and is_archive(root.name):
        return {"train": [[root]]}
    found: dict[str, list[Place]] = defaultdict(list)
    for parts in named or [p for p in shards if p[-1].lower().endswith(".parquet")] or shards:
        found[split_in("/".join(parts)) or ""].append(root / "/".join(parts))
    if found.keys() > {""}:
        log.warning(f"Files that name no split are passed over: {some(found.pop(''))}")
    for files in found.values() if not named else ():
        _require_one_set(files)
    return {s or "train": [[f] for f in own] if named else [own] for s, own in found.items()}


def read_samples(files: Sequence[Place], locator: Locator) -> Table:
    """Several ``files`` are the shards of one table."""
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


def _is_shard(file: Place | os.DirEntry[str], suffix: str) -> bool:
    return suffix == ".parquet" or is_archive(file.name)


def _require_one_set(files: list[Place]) -> None:
    """A repository may hold the same samples in several forms."""
    kinds = {re.sub(r"-[0-9a-f]{16}|\d+", "", file.name): file for file in files}
    folders = {str(file.parent): file for file in files}
    if len(odd := folders if len(folders) > 1 else kinds) > 1:
        raise FvsvmError(
            f"{some([*odd.values()])} are no shards of one table: set data.root to a folder that "
            "holds only one for each split, or name a file with data.train."
        )


def _read_json(file: Place) -> Table:
    """COCO's file, a list of objects, or an object on each line."""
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
    """Where spaces separate, a path that comes first may have some of its own."""
    end = next((n for n, cell in enumerate(row.cells, 1) if names_photo(cell)), 0)
    if end > 1 and locator.grade(path := " ".join(row.cells[:end])) == SURE:
        return Row(row.line, [path, *row.cells[end:]])
    return row
