"""Read WebDataset's shards, in which members that differ only in their extensions are a sample."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from fvsvm.data.images.decoding import PHOTO_SUFFIXES
from fvsvm.data.labels import first_few
from fvsvm.data.paths import AnyPath, Member, archive_root, is_shown
from fvsvm.data.tables.table import Table
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import progress_bar

_CLASSES = ("cls", "class", "label")
_TEXTS = (*_CLASSES, "labels", "txt")  # extensions, which become columns
_QUIET = 20  # so many shards need no progress bar


def read_shards(files: Sequence[AnyPath]) -> Table:
    """Read shards as one table, with a column for each extension and each key of the JSON."""
    records: list[dict[str, Any]] = []
    notes, damaged = [], []
    for file in progress_bar("Shards", "files", files) if len(files) > _QUIET else files:
        top = file if isinstance(file, Member) and file.is_dir() else archive_root(file)
        notes += top.archive.notes
        for members in _samples(top):
            try:
                records.append(_record(members))
            except (ValueError, RecursionError):
                damaged.append(members[0])
    width = max(map(len, records), default=0)
    with_image = (r for r in records if any(isinstance(each, Member) for each in r.values()))
    whole = [record for record in with_image if len(record) > 1 or width == 1]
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
    table = Table.of(files[0] if len(files) == 1 else files[0].parent, whole, is_titled=True)
    table.notes += notes
    return table


def _samples(top: Member) -> Iterator[list[Member]]:
    """Yield each sample's members. If names repeat, only neighbours join, as in WebDataset."""

    def key(name: str) -> list[str]:
        *folders, own = name.split("/")
        return [*folders, own.partition(".")[0]]

    members = [
        (name, Member(top.archive, inner))
        for name, inner in top.archive.members()
        if all(is_shown(part) and not re.fullmatch("__.*__", part) for part in name.split("/"))
    ]
    if len(dict(members)) == len(members):
        members.sort(key=lambda pair: pair[0].split("/"))
    for _, run in groupby(members, lambda pair: key(pair[0])):
        if len(own := dict(pairs := [*run])) < len(pairs):
            raise FvsvmError(
                f"{top} has two samples in a row with the key of {pairs[0][0]}: make the shards "
                "again, with a key for each sample."
            )
        yield [*own.values()]


def _record(members: list[Member]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for member in members:
        extension, suffix = member.name.partition(".")[2].lower(), member.suffix.lower()
        if suffix in PHOTO_SUFFIXES or suffix == ".npy":
            kind = extension.rpartition(".")[0] or "image"  # as mask, in 1.mask.png
            record[extension if isinstance(record.get(kind), Member) else kind] = member
        elif suffix == ".json":
            found = json.loads(member.read_text("utf-8-sig"))
            record = (found if isinstance(found, dict) else {extension: found}) | record
        elif suffix[1:] in _TEXTS:
            record[extension] = member.read_text("utf-8-sig").strip()
            if not record[extension] and extension == "cls":
                raise ValueError("it is empty")
    return record
