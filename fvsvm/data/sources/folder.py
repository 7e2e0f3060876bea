"""``data=folder``: photos in one folder per class, with or without train/, val/ and test/ above.

The photos may lie in archives: one for all, one for each class, or shards.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from unicodedata import normalize

from fvsvm.data.archives import archive_stem, is_archive
from fvsvm.data.config import UNASSIGNED
from fvsvm.data.labels import Label, first_few
from fvsvm.data.manifest import SPLIT_NAMES, Manifest, Sample, split_in
from fvsvm.data.paths import (
    AnyPath,
    PathParts,
    archive_notes,
    archive_root,
    children,
    existing_folder,
    find_photos,
    skip_wrapper_folders,
    subfolders,
)
from fvsvm.data.sources.base import Source, detect_layouts, register
from fvsvm.data.tables.photos import names_photo
from fvsvm.data.tables.published import tables_in
from fvsvm.data.tables.readers import read_table
from fvsvm.data.tables.table import LABEL_WORDS, LIKELY, is_title, words
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.formats import CONFIG
from fvsvm.runtime.logging import log, progress_bar

_QUIET = 20  # so many archives need no progress bar
_DEPTH = 2  # as in a tar file of tar files

_STAND_INS = {"all", "images", "photos", "test", "unknown", "unlabeled", "unlabelled"}
_NO_CLASSES = {"images", "JPEGImages", "ILSVRC", "train2017", "train2014"}  # in other layouts
_PART_WORDS = {"batch", "chunk", "data", "fold", "part", "set", "shard"}
_PART_WORDS |= {"image", "images", "img", "imgs", "photos"}
_AGREEING = 0.9  # of a table's labels, since photos may have been moved to correct them
_LAYOUT = "put the {1} in one folder per class, such as {0}/cat/1{2} or {0}/train/cat/1{2}"


@dataclass
class FileListing:
    """The files below a folder, with those in further archives as if they were unpacked.

    ``found`` has the parts of each sample's name, sorted. Most are paths below the ``root``.
    """

    root: AnyPath
    found: list[PathParts]
    members: dict[str, AnyPath] = field(default_factory=dict)  # by name, those in further archives
    left_out: list[str] = field(default_factory=list)
    others: list[PathParts] = field(default_factory=list)  # the files that are no samples

    def place(self, name: str) -> AnyPath:
        return self.members.get(name) or self.root / name

    def samples(self, names: list[str], title: str = "") -> list[Sample]:
        if isinstance(self.root, Path) and not self.members:
            return Sample.below(self.root, names, title)
        return [Sample(title + name, self.place(name)) for name in names]


@register("folder")
@dataclass
class Folder(Source):
    """Photos that are labelled by their folders. With ``nested``, each subfolder is a class."""

    finds_photos = True
    root: str = ""
    nested: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", "the path of your photo folder")

    def read(self) -> Manifest:
        files = self._files()
        manifest = label_by_folder(files, nested=self.nested)
        layouts, classes = detect_layouts(files.root), manifest.classes
        are_splits = len(classes) > 1 and all(str(name).lower() in SPLIT_NAMES for name in classes)
        is_other = layouts and (len(classes) < 2 or _NO_CLASSES.intersection(classes))
        if are_splits or is_other or "webdataset" in layouts:
            cure = "" if layouts else " Sort the photos by class, or list them for data=list."
            raise FvsvmError(f"Not all of {first_few(classes)} in {files.root} are classes.{cure}")
        if pair := _split_pair(classes):
            raise FvsvmError(
                f"{' and '.join(pair)} in {files.root} seem to be splits: put their class folders "
                "directly in folders called train and test, or rename them if they are classes."
            )
        _require_no_other_labels(files.root, manifest)
        if layouts:
            log.warning(f"The folders give the labels, and not the files for data={layouts[0]}")
        above = 1 + bool(manifest.splits[0])
        names = (sample.name for sample in manifest.samples)
        if not self.nested and (deep := next((n for n in names if n.count("/") > above), None)):
            log.info(
                f"Subfolders count as part of their class, as with {deep}: add data.nested=true to "
                "make each a class"
            )
        return manifest

    def unlabelled(self) -> Manifest | None:
        """Return the photos as train, with empty labels, or None if there are class folders."""
        files = self._files()
        if not (found := files.found) or any(len(parts) > 1 for parts in found):
            return None
        if self.corrections:
            raise FvsvmError(f"{self.root} has no labels to correct: leave out data.corrections.")
        samples = files.samples([name for (name,) in found])
        return Manifest.of_single_labels(samples, [""] * len(found), ["train"] * len(found))

    def _files(self) -> FileListing:
        given = existing_folder(self.root, "the folder of your photos")
        files = list_photos(skip_wrapper_folders(given, _holds_classes))
        if self.path_filter:
            files.found = [
                parts for parts in files.found if self.path_filter.keeps("/".join(parts))
            ]
            self.path_filter.require_some(len(files.found))
        return files


def list_photos(root: AnyPath, depth: int = _DEPTH) -> FileListing:
    """List the photos below ``root``, and those in archives down to this ``depth``.

    Archives are opened where they stand in for photos, and passed over beside them.
    """
    others: list[PathParts] = []
    every = find_photos(root, with_archives=depth > 0, rest=others)
    files = FileListing(
        root, [parts for parts in every if not is_archive(parts[-1])], others=others
    )
    files.left_out += archive_notes(root)
    if len(files.found) == len(every):
        return files
    filled = {_split_folder_of(parts) for parts in files.found if len(parts) > 1}
    beside = defaultdict(list)
    for parts in every:
        if is_archive(parts[-1]):
            beside[_split_folder_of(parts) in filled, parts[:-1]].append(parts[-1])
    for (is_spare, folder), names in beside.items():
        if is_spare:
            log.info(f"Archives beside the photos are passed over, as {names[0]}")
            files.others += [(*folder, name) for name in names]
            continue
        are_shards = len({re.sub(r"\d+", "", name) for name in names if not split_in(name)}) < 2
        for name in progress_bar("Archives", "files", names) if len(names) > _QUIET else names:
            inner = list_photos(archive_root(root / "/".join((*folder, name))), depth - 1)
            _add_archive(files, inner, folder, archive_stem(name), are_shards)
    files.found = sorted(set(files.found))
    return files


def label_by_folder(
    files: FileListing, what: str = "photos", suffix: str = ".jpg", *, nested: bool = False
) -> Manifest:
    """Take each file's class, and any split, from the parts of its path below the root."""
    root, found = files.root, files.found
    has_splits = _has_split_folders(root, found)
    unlabelled = _unlabelled_tests(found) if has_splits else set()
    left_out = [
        f"The {what} in {root / name} have no classes, and are left out: fvsvm.predict labels them"
        for name in sorted(unlabelled)
    ]

    def place_of(parts: PathParts) -> tuple[str | None, str]:
        """Return its split, if it has one, and its class, which is empty if it has none."""
        split = SPLIT_NAMES.get(parts[0].lower()) if has_splits else UNASSIGNED
        return split, "/".join(parts[has_splits:-1][: None if nested else 1])

    names, labels, splits, strays = [], [], [], []
    for parts in found:
        split, label = place_of(parts)
        if parts[0] in unlabelled:
            continue
        if split is None or not label:
            strays.append("/".join(parts))
        else:
            names.append("/".join(parts))
            labels.append(label)
            splits.append(split)
    if not names:
        problem = f"has {what} but no class folders" if found else f"holds no {what}"
        raise FvsvmError(f"{root} {problem}: {_LAYOUT.format(root, what, suffix)}.")
    if strays:
        left_out.append(
            f"{what.title()} in no class folder are left out: {len(strays)}, as {strays[0]}"
        )
    # macOS codes an accent in two parts, and an archive may bring both forms together.
    composed = {label: normalize("NFC", label) for label in set(labels)}
    tops = [top for top in subfolders(root) if top.name.lower() in SPLIT_NAMES]
    places = [top for top in tops if top.name not in unlabelled] if has_splits else [root]
    folders = {each.name for place in places for each in subfolders(place)}
    filled = {parts[has_splits] for parts in found + files.others if parts[1:]}
    if empty := folders - filled:
        log.warning(f"Folders that hold no {what} are no classes: {first_few(sorted(empty))}")
    labels = [composed[label] for label in labels]
    manifest = Manifest.of_single_labels(files.samples(names), labels, splits)
    runs = {parts[0] for parts in files.others if parts[-1] == CONFIG and not has_splits}
    parents = {str(each) for label in composed for each in PurePosixPath(label).parents}
    lost = [
        ("/".join(parts), normalize("NFC", label))
        for parts in files.others
        for split, label in [place_of(parts)]
        if label and split in ("train", UNASSIGNED) and label not in parents
        if parts[0] not in runs
    ]
    left_out = files.left_out + left_out
    return replace(manifest, names_imply_labels=not nested, left_out=left_out, lost=lost)


def _split_folder_of(parts: PathParts) -> str:
    """Return the split whose folder holds this path, or "" for the root."""
    return SPLIT_NAMES.get(parts[0].lower(), "") if len(parts) > 1 else ""


def _add_archive(
    files: FileListing, inner: FileListing, folder: PathParts, stem: str, is_shard: bool
) -> None:
    """Add an archive's listing to ``files``, as a folder of the archive's own name.

    A shard that holds class folders adds no folder of its own.
    """
    every = inner.found or inner.others
    tops = {parts[0] if len(parts) > 1 else "" for parts in every}
    skipped = int(tops == {stem})
    is_flat = all(len(parts) == 1 + skipped for parts in every)
    has_splits = all(top.lower() in SPLIT_NAMES for top in tops)
    above: PathParts
    if has_splits:
        above, skipped = (), 0
    elif (split := split_in(stem)) and not folder:
        above = (stem if stem.lower() in SPLIT_NAMES else split,)
    else:
        above = (stem,) if is_flat or not is_shard else ()
    for parts in inner.found:
        name = "/".join(own := (*folder, *above, *parts[skipped:]))
        place = inner.place("/".join(parts))
        if files.members.setdefault(name, place) is not place:
            own = (*own[:-1], f"{stem}-{own[-1]}")  # shards may each count from 0
            files.members["/".join(own)] = place
        files.found.append(own)
    files.others += [(*folder, *above, *parts[skipped:]) for parts in inner.others]
    files.left_out += inner.left_out


def _require_no_other_labels(root: AnyPath, manifest: Manifest) -> None:
    """Refuse folders that only share out the photos, whose labels a table beside them gives."""
    forms = {re.sub(r"\d+", "", str(name)) for name in manifest.classes}
    are_parts = len(forms) == 1 and not _PART_WORDS.isdisjoint(words(min(forms)))
    tables = tables_in(root)
    if are_parts:  # which is worth a wider search
        places = root, *(each for each in subfolders(root) if each.name not in manifest.classes)
        tables = [file for place in places for file in tables_in(place, ".txt", ".parquet")]
    if not tables:
        return
    stems = [_stem(sample.name) for sample in manifest.samples]
    counts = Counter(stems)
    pairs = zip(stems, manifest.labels().values.tolist(), strict=True)
    folders = {stem: folder for stem, folder in pairs if counts[stem] == 1}
    for file in tables:
        try:
            table = read_table(file, lambda cell: LIKELY * (_stem(cell) in folders))
        except FvsvmError:
            continue  # it is no table of the photos
        placed = ([folders.get(_stem(cell)) for cell in table.values(c)] for c in table.columns)
        own = max(placed, key=lambda each: len(each) - each.count(None), default=[])
        if 2 * own.count(None) >= len(own):
            continue  # nor is this
        agreeing = [c for c in table.columns if _agree(own, table.values(c))]
        titled = [c for c in table.columns if is_title(table.title(c), LABEL_WORDS - {"y"})]
        is_doubtful = not agreeing and (titled or len(forms) == 1 < len(manifest.classes))
        if is_doubtful or (are_parts and not {*titled} & {*agreeing}):
            raise FvsvmError(
                f"{file} lists the photos, and its labels are not their folders "
                f"({first_few(manifest.classes)}): move it away if the folders are the classes, or "
                f"else unpack any archives and use data=list data.train={file} data.root={root}."
            )


def _stem(path: str) -> str:
    name = path.replace("\\", "/").rpartition("/")[2]
    return name.rpartition(".")[0] if names_photo(name) else name


def _agree(folders: list[int | None], labels: list[str]) -> bool:
    """Return True if the labels, which are no ids, nearly all follow the folders or part them."""
    pairs = Counter(pair for pair in zip(folders, labels, strict=True) if pair[0] is not None)
    distinct = {label for _, label in pairs}
    if len(distinct) < 2 or len(distinct) > 0.9 * pairs.total():
        return len(distinct) == len({folder for folder, _ in pairs}) == len(pairs)
    commonest = ({pair[side]: n for pair, n in pairs.most_common()[::-1]} for side in (0, 1))
    return any(sum(each.values()) >= _AGREEING * pairs.total() for each in commonest)


def _split_pair(classes: list[Label]) -> list[str]:
    """Return two classes that differ only in a split's name, as seg_train and seg_test do."""
    by_rest: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for name in map(str, classes):
        if split := split_in(name):
            pieces = re.split("([a-z]+)", name.lower())
            by_rest[tuple(each for each in pieces if each not in SPLIT_NAMES)][split] = name
    pairs = (own for own in by_rest.values() if "train" in own and len(own) > 1)
    return [*next(pairs, {}).values()][:2]


def _holds_classes(folder: AnyPath) -> bool:
    """Return True if a folder holds classes or splits, and False if it may be a mere wrapper."""
    names = [
        each.name.lower() for each in children(folder) if each.is_dir() or is_archive(each.name)
    ]
    return len(names) != 1 or names[0] in SPLIT_NAMES


def _unlabelled_tests(found: list[tuple[str, ...]]) -> set[str]:
    """Return the test folders with no subfolders, or with one that only stands in for classes."""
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


def _has_split_folders(root: AnyPath, found: list[tuple[str, ...]]) -> bool:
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
