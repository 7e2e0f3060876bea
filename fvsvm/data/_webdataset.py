"""WebDataset's shards as a table. Members that differ only in their extensions are one sample."""

import json
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from fvsvm._errors import FvsvmError
from fvsvm._labels import some
from fvsvm._progress import progress
from fvsvm.data._decoding import PHOTO_SUFFIXES
from fvsvm.data._places import Member, Place, entered
from fvsvm.data._table import Table, table_of
from fvsvm.data._walk import walk

_CLASSES = ("cls", "class", "label")
_TEXTS = (*_CLASSES, "labels", "txt")  # extensions, which become columns
_QUIET = 20  # so many shards need no progress bar


def read_shards(files: Sequence[Place]) -> Table:
    """A column for each kind of image and of text, and for each key of a sample's JSON."""
    records: list[dict[str, Any]] = []
    notes, damaged = [], []
    for file in progress("Shards", "files", files) if len(files) > _QUIET else files:
        top = file if isinstance(file, Member) and file.is_dir() else entered(file)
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
                f"No sample with the {key} {some(sorted(named - kept))} has an image in "
                f"{some(files)}: make the shards again, with their images or without them."
            )
    if lost := len(records) - len(whole) + len(damaged):
        example = f", as {damaged[0]}" if damaged else ""
        notes.append(f"Samples with a damaged or missing member are left out: {lost:,}{example}")
    table = table_of(files[0] if len(files) == 1 else files[0].parent, whole)
    table.notes += notes
    return table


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
