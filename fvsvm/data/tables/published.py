"""Find the tables that a published set brings, and take their splits as `datasets` does."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile

from fvsvm.data.archives import archive_stem, is_archive
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import SPLIT_KEYWORDS, resolve_eval, split_in
from fvsvm.data.paths import AnyPath, children, walk
from fvsvm.data.tables.readers import JSON_LINES, WORKBOOKS
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log

# As Hugging Face, Roboflow and COCO call the lists that lie among the photos.
METADATA = re.compile(
    r"metadata\.(csv|jsonl|parquet)|_(classes|annotations)\.csv|_annotations\.coco\.json"
    r"|instances_\w+\.json"
)


def find_tables(root: AnyPath) -> dict[str, list[list[AnyPath]]]:
    """Return the files of each table below ``root``, by split, or under "" if none is named."""
    if root.is_file():
        return {"": [[root]]}
    named = list(walk(root, lambda file, _: bool(METADATA.fullmatch(file.name))))
    shards = [] if named else _shards(root)
    if not (named or shards):
        if len(lone := tables_in(root)) == 1:  # as Label Studio's result.json
            return {"": [lone]}
        if is_archive(root.name):
            return {"": [[root]]}
        raise FvsvmError(
            f"{root} holds no metadata file, parquet file or shard: set data.train to a list of "
            "paths and labels."
        )
    found: dict[str, list[AnyPath]] = defaultdict(list)
    paths = [*map("/".join, named or shards)]
    for path, split in zip(paths, resolve_eval([*map(_split_of_table, paths)]), strict=True):
        found[split].append(root / path)
    if found.keys() > {""}:
        log.warning(f"Files that name no split are passed over: {first_few(found.pop(''))}")
    for files in found.values() if not named else ():
        _require_one_set(files)
    return {split: [[f] for f in own] if named else [own] for split, own in found.items()}


def tables_in(folder: AnyPath, *further: str) -> list[AnyPath]:
    """Return the files of a folder whose type is that of a table, or one of these ``further``."""
    suffixes = (".csv", ".tsv", ".json", *JSON_LINES, *WORKBOOKS, *further)
    return [each for each in children(folder) if each.suffix.lower() in suffixes and each.is_file()]


def splits_by_path(names: Sequence[str], file: AnyPath) -> list[str] | None:
    """Return each photo's split, from its outermost folder that not all share, or its name."""
    paths = [name.split("/") for name in names]
    by_part = {part: split_in(part, SPLIT_KEYWORDS) for part in set().union(*paths)}
    shared = len([*takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))])
    splits = [next(filter(None, map(by_part.get, parts[shared:-1])), None) for parts in paths]
    if not any(splits):
        splits = [next(filter(None, map(by_part.get, parts[::-1])), None) for parts in paths]
    elif not all(splits) and {"val", "test", "eval"}.intersection(splits):
        raise FvsvmError(
            f"Some photos of {file} lie in a split's folder, and {names[splits.index(None)]} "
            f"does not: move it into one, or set data.split_column=null if those are no splits."
        )
    return resolve_eval([*map(str, splits)]) if all(splits) else None


def _split_of_table(path: str) -> str:
    folders, _, name = path.rpartition("/")
    split = split_in(name, SPLIT_KEYWORDS) if re.search(r"-\d{5}-of-", name) else None
    return split or split_in(folders, SPLIT_KEYWORDS) or split_in(name, SPLIT_KEYWORDS) or ""


def _shards(root: AnyPath) -> list[tuple[str, ...]]:
    """Return the parquet files, or else the archives, beside each of which img2dataset puts one."""

    def is_shard(file: AnyPath | os.DirEntry[str], suffix: str) -> bool:
        return suffix == ".parquet" or is_archive(file.name)

    found = list(walk(root, is_shard))
    archives = [parts for parts in found if is_archive(parts[-1])]
    sidecars = {(*parts[:-1], f"{archive_stem(parts[-1])}.parquet") for parts in archives}
    return sorted(set(found) - set(archives) - sidecars) or archives


def _require_one_set(files: list[AnyPath]) -> None:
    """Refuse files that are no shards of one table: a repository may hold several forms."""
    kinds = {re.sub(r"-[0-9a-f]{16}|\d+", "", file.name): file for file in files}
    folders = {str(file.parent): file for file in files}
    if len(odd := folders if len(folders) > 1 else kinds) > 1:
        raise FvsvmError(
            f"{first_few([*odd.values()])} are no shards of one table: set data.root to a "
            "folder that holds only one for each split, or name a file with data.train."
        )
