"""Which source reads a file or a folder, for a user who has named another one."""

from contextlib import suppress
from itertools import islice

from fvsvm._errors import FvsvmError
from fvsvm.data._array_files import READERS
from fvsvm.data._decoding import PHOTO_SUFFIXES
from fvsvm.data._places import Member, Place, entered, locate
from fvsvm.data._settings import LIST_FORMATS
from fvsvm.data._walk import Parts, unwrapped, walk

_LOOKED_AT = 500  # files
_BY_SUFFIX = {".parquet": "parquet", ".json": "coco", ".yaml": "yolo"}
_BY_SUFFIX |= dict.fromkeys((".csv", ".tsv", ".txt", ".jsonl"), "list")
# Any one of these marks a layout. The earlier ones are the more particular.
_MARKS = {
    "voc": ("ImageSets/Main", "VOC*/ImageSets/Main", "VOCdevkit", "[Aa]nnotations/*.xml"),
    "cub": ("image_class_labels.txt",),
    "imagenet": ("val/val_annotations.txt", "LOC_val_solution.csv", "ILSVRC*"),
    "coco": (
        "*/instances_*.json",
        "instances_*.json",
        "*.coco.json",
        "*/*.coco.json",
        "result.json",
    ),
    "yolo": ("data.yaml", "obj.names", "*/labels/*.txt", "labels/*/*.txt", "labels/*.txt"),
    "list": ("metadata.[cjp]*", "*/metadata.[cjp]*", "_[ca]*s.csv", "*/_[ca]*s.csv"),
    "parquet": ("*.parquet", "*/*.parquet"),
}


def other_source(name: str, location: str | None) -> str:
    """A sentence that names the source for this place, or nothing if that may be this one."""
    with suppress(FvsvmError, OSError):
        found = _sources(place := locate(location)) if location else []
        if found and _family(name) not in map(_family, found):
            key = "train" if found[0] == "list" and place.is_file() else "root"
            return f"Another source reads this layout: use data={found[0]} data.{key}={location}."
    return ""


def marked_layouts(folder: Place) -> list[str]:
    """The sources whose own files it has."""
    top = unwrapped(folder, lambda each: bool(_marked(each)))
    found = _marked(top)
    with suppress(FvsvmError):
        shard = top if isinstance(top, Member) else None
        if first := next((p for p in _first_files(top) if p[-1].endswith(".tar")), None):
            shard = entered(top / "/".join(first))
        is_tar = shard is not None and shard.archive.path.suffix != ".zip"
        members = _first_files(shard) if shard and is_tar else []
        if sum(len(p) == 1 and p[0].endswith((".cls", ".json")) for p in members) > 1:
            found.append("webdataset")
    return found


def _sources(place: Place) -> list[str]:
    if not place.is_dir():
        suffix = place.suffix.lower()
        known = ["vectors", "bags"] if suffix in READERS else [_BY_SUFFIX.get(suffix, "")]
        return list(filter(None, known)) if place.exists() else []
    files, found = _first_files(place), marked_layouts(place)
    names = ["/".join(parts).lower() for parts in files]
    photos = tuple(PHOTO_SUFFIXES)
    folders = {name.rpartition("/")[0] for name in names if name.endswith(photos)} - {"", "images"}
    if not found and (folders or any(name.endswith(".tar") for name in names)):
        found.append("folder")
    if arrays := [name for name in names if name.endswith(tuple(READERS))]:
        is_by_class = len(arrays) > 9 and all("/" in name for name in arrays)
        found += ["bags", "vectors"] if is_by_class else ["vectors", "bags"]
    return found


def _marked(folder: Place) -> list[str]:
    def has(pattern: str) -> bool:
        return any(True for _ in folder.glob(pattern))

    return [source for source, patterns in _MARKS.items() if any(map(has, patterns))]


def _first_files(folder: Place) -> list[Parts]:
    return list(islice(walk(folder, lambda *_: True), _LOOKED_AT))


def _family(source: str) -> str:
    return "list" if source in LIST_FORMATS else source
