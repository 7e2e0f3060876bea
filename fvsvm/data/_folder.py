"""Photos in one folder per class, with or without train/, val/ and test/ above them."""

from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from unicodedata import normalize

from fvsvm._errors import FvsvmError, require
from fvsvm._files import user_path
from fvsvm._labels import some
from fvsvm._progress import log
from fvsvm.data._manifest import SPLIT_NAMES, Manifest, Sample
from fvsvm.data._settings import UNASSIGNED
from fvsvm.data._source import Source
from fvsvm.data._text import warn_of_lookalikes
from fvsvm.data._walk import find_photos, subfolders

_STAND_INS = {"all", "images", "photos", "test", "unknown", "unlabeled", "unlabelled"}
_LAYOUT = "put the {1} in one folder per class, such as {0}/cat/1{2} or {0}/train/cat/1{2}"


@dataclass
class Folder(Source):
    root: str = ""
    nested: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", "the path of your photo folder")

    def read(self) -> Manifest:
        root = existing_folder(self.root, "the folder of your photos")
        manifest = label_by_folder(root, find_photos(root), nested=self.nested)
        above = 1 + bool(manifest.splits[0])
        names = (sample.name for sample in manifest.samples)
        if not self.nested and (deep := next((n for n in names if n.count("/") > above), None)):
            log.info(
                f"Subfolders count as part of their class, as with {deep}: add data.nested=true to "
                "make each a class"
            )
        return manifest

    def unlabelled(self) -> Manifest | None:
        """The photos, if there are no class folders. Their labels are empty, and all are train."""
        root = existing_folder(self.root, "the folder of your photos")
        found = find_photos(root)
        if not found or any(len(parts) > 1 for parts in found):
            return None
        samples = Sample.below(root, (name for (name,) in found))
        return Manifest.of_single_labels(samples, [""] * len(found), ["train"] * len(found))


def existing_folder(location: str, wanted: str) -> Path:
    root = user_path(location)
    if not root.is_dir():
        problem = "is not a folder" if root.exists() else "does not exist"
        raise FvsvmError(f"{root} {problem}: set data.root to {wanted}.")
    return root


def label_by_folder(
    root: Path,
    found: list[tuple[str, ...]],
    what: str = "photos",
    suffix: str = ".jpg",
    *,
    nested: bool = False,
) -> Manifest:
    """Take each file's class, and any split, from the parts of its path below ``root``."""
    has_splits = _has_split_folders(root, found)
    unlabelled = _unlabelled_tests(found) if has_splits else set()
    left_out = [
        f"The {what} in {root / name} have no classes, and are left out: fvsvm.predict labels them"
        for name in sorted(unlabelled)
    ]
    names, labels, splits, strays = [], [], [], []
    for parts in found:
        split = SPLIT_NAMES.get(parts[0].lower()) if has_splits else UNASSIGNED
        inner = parts[1:] if has_splits else parts
        if parts[0] in unlabelled:
            continue
        if split is None or len(inner) < 2:
            strays.append("/".join(parts))
        else:
            names.append("/".join(parts))
            labels.append("/".join(inner[:-1]) if nested else inner[0])
            splits.append(split)
    if not names:
        problem = f"has {what} but no class folders" if found else f"holds no {what}"
        raise FvsvmError(f"{root} {problem}: {_LAYOUT.format(root, what, suffix)}.")
    if strays:
        left_out.append(
            f"{what.title()} in no class folder are left out: {len(strays)}, as {strays[0]}"
        )
    for note in left_out:
        log.warning(note)
    # macOS codes an accent in two parts, and an archive may bring both forms together.
    composed = {label: normalize("NFC", label) for label in set(labels)}
    tops = [top for top in subfolders(root) if top.name.lower() in SPLIT_NAMES]
    places = [top for top in tops if top.name not in unlabelled] if has_splits else [root]
    filled = {label.partition("/")[0] for label in composed}
    if empty := {each.name for place in places for each in subfolders(place)} - filled:
        log.warning(f"Folders that hold no {what} are no classes: {some(sorted(empty))}")
    warn_of_lookalikes(composed.values())
    labels = [composed[label] for label in labels]
    manifest = Manifest.of_single_labels(Sample.below(root, names), labels, splits)
    return replace(manifest, names_tell_labels=not nested, left_out=left_out)


def _unlabelled_tests(found: list[tuple[str, ...]]) -> set[str]:
    """Test folders with no subfolders, or with one that only stands in for the classes."""
    inside: dict[str, set[str]] = defaultdict(set)
    for parts in found:
        if len(parts) > 1:
            inside[parts[0]].update(parts[1:-1][:1])
    tests = {top for top in inside if SPLIT_NAMES.get(top.lower()) == "test"}
    known = set().union(*(inside[top] for top in inside.keys() - tests))
    return {
        top
        for top in tests
        if all(name.lower() in _STAND_INS and name not in known for name in inside[top])
    }


def _has_split_folders(root: Path, found: list[tuple[str, ...]]) -> bool:
    """Tell a folder of splits from one with a class that happens to be called "train"."""
    tops = {parts[0] for parts in found if len(parts) > 1}
    named = {top for top in tops if top.lower() in SPLIT_NAMES}
    if not any(len(parts) > 2 and parts[0] in named for parts in found):
        return False
    if len(named) == 1 and tops != named:
        split, other = min(named), min(tops - named)
        raise FvsvmError(
            f"{root / split} may be a split, or a class beside {other}: "
            f"set data.root={root / split} if it is a split, or rename it if it is a class."
        )
    return True
