"""Read YOLO's ``data.yaml``, and find each split's images as Ultralytics does."""

import os
from pathlib import Path
from typing import Any

import yaml

from fvsvm.data.config import SPLITS
from fvsvm.data.labels import repeated
from fvsvm.data.paths import AnyPath, is_file, sorted_glob
from fvsvm.data.sources.folder import list_photos
from fvsvm.data.tables.readers import read_lines
from fvsvm.runtime.errors import FvsvmError, first_line
from fvsvm.runtime.logging import log

_NULLS: tuple[object, ...] = ("", "~", "null", "Null", "NULL", [])


class YoloConfig:
    """The ``keys`` of a set's YAML ``file``, which may be absent, and the set's ``files``.

    Samples are named by their paths from ``files.root``.
    """

    def __init__(self, given: AnyPath) -> None:
        self.file, self.keys = _find_yaml(given)
        self._working = [Path()] if isinstance(given, Path) else []  # an archive stands alone
        self._base = self._find_base(given)
        stays = given.is_dir() and not _name(self._base, given).startswith("..")
        self.files = list_photos(given if stays else self._base)
        self._known = {"/".join(parts) for parts in self.files.found}
        self.missing: list[str] = []  # the paths that lead to no image, each with its file

    def splits(self) -> dict[str, str]:
        """Return the split of each image that the YAML file or a list such as train.txt names."""
        found: dict[str, str] = {}
        for split in SPLITS:  # the first counts, since some sets give one list for train and val
            entries, own_list = self._entries(split), self._base / f"{split}.txt"
            if not entries and is_file(own_list) and not self._labels_a_photo(own_list):
                entries = [own_list.name]
            for entry in entries:
                if not (names := self._images(entry)) and split == "train":
                    raise self.missing_error()
                found = dict.fromkeys(names, split) | found
        return found

    def missing_error(self) -> FvsvmError:
        """Return the refusal of the paths that lead to no image."""
        return FvsvmError(
            f"There is no image at {self.missing[0]}: check it, and write that path from "
            f"{self._base}, or from a list's own folder as in ./images/1.jpg."
        )

    def _entries(self, split: str) -> list[str]:
        given = self.keys.get(split, self.keys.get("validation", []) if split == "val" else [])
        return [str(e).replace("\\", "/") for e in (given if isinstance(given, list) else [given])]

    def _find_base(self, given: AnyPath) -> AnyPath:
        """Return the folder where the splits' paths start: ``path``, or else the YAML file's.

        Ultralytics starts a relative ``path`` from the working folder, or from one in its settings.
        """
        home, path = given if given.is_dir() else given.parent, str(self.keys.get("path", ""))
        bases = [start / path for start in (home, *self._working) if (start / path).is_dir()]
        if not (path and bases):
            if path:
                log.warning(f"{self.file} has the path {path}, which is not here: {home} is read")
            return home
        train = [*self._entries("train"), "."][0]
        bases += [home] * given.is_dir()
        places = {_name(place, home): b for b in bases[::-1] if (place := _resolve(b, train))}
        if len(places) > 1 and "train" in self.keys:
            raise FvsvmError(
                f"The training images of {self.file} may be {' or '.join(sorted(places))}: make "
                f"its path absolute, and set data.root={self.file}."
            )
        return places.popitem()[1] if len(places) == 1 else bases[0]

    def _labels_a_photo(self, file: AnyPath) -> bool:
        stem = _name(file, self.files.root).removesuffix("txt")
        return any(name.startswith(stem) for name in self._known)

    def _images(self, entry: str) -> list[str]:
        """Return the names of the images in a folder or a list, and note what is missing."""
        place = _resolve(self._base, entry) or self._base / entry
        if is_file(place):
            lines = filter(None, (line.strip().replace("\\", "/") for line in read_lines(place)))
            names = [name for line in lines if (name := self._listed(line, place))]
        else:
            prefix = f"{_name(place, self.files.root)}/".removeprefix("./")
            names = [name for name in self._known if name.startswith(prefix)]
            if not names and place.is_dir():  # it lies outside the root
                names = [prefix + "/".join(parts) for parts in list_photos(place).found]
        if not names:
            self.missing.append(f"{entry}, which {self.file or self._base} gives")
        return names

    def _listed(self, line: str, file: AnyPath) -> str | None:
        """Return the name of the image on a line of a list.

        As in Ultralytics, ``./`` is the list's folder. Other paths start where the set was used:
        in the working folder, in the set's, or above it, where Darknet and CVAT call it data.
        """
        places = [file.parent / line]
        if not line.startswith("./"):
            tops = "data/", f"{self._base.absolute().name}/"
            places += [start / line for start in (self._base, *self._working)]
            places += [self._base / line.removeprefix(top) for top in tops]
        names = sorted({_name(place, self.files.root) for place in set(places) if is_file(place)})
        if len(names) > 1:
            raise FvsvmError(
                f"{line} in {file} may be {' or '.join(names)}: write it from that list's folder, "
                "as in ./images/1.jpg."
            )
        if not names:
            self.missing.append(f"{line[:200]}, which {file} lists")
        return names[0] if names else None


class _Loader(yaml.BaseLoader):
    """A loader that keeps all values as text, since a class may be called no or 007."""

    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """Refuse a key that is given twice, of which PyYAML would keep the last."""
        if twice := repeated(str(key.value) for key, _ in node.value):
            raise yaml.YAMLError(f"it gives {twice[0]} twice")
        return super().construct_mapping(node, deep)


def _find_yaml(given: AnyPath) -> tuple[AnyPath | None, dict[str, Any]]:
    """Return the set's YAML file with its keys: the given file, data.yaml, or the only other."""
    named = sorted_glob(given, "data.y*ml") if given.is_dir() else [given]
    found = _with_keys(named) or _with_keys(sorted_glob(given, "[!.]*.y*ml"))
    if any(keys != found[0][1] for _, keys in found):
        raise FvsvmError(
            f"{found[0][0]} and {found[-1][0].name} both describe a set: choose one, as with "
            f"data.root={found[0][0]}."
        )
    if named and not found:
        cure = "add them, or remove it" if given.is_dir() else "set data.root to the set's folder"
        raise FvsvmError(f"{named[0]} has no names and no train: {cure}.")
    return found[0] if found else (None, {})


def _with_keys(files: list[AnyPath]) -> list[tuple[AnyPath, dict[str, Any]]]:
    """Return those of the YAML files that describe a set, each with its keys."""
    return [(f, keys) for f in files if {"names", "train"} & (keys := _read_yaml(f)).keys()]


def _read_yaml(file: AnyPath) -> dict[str, Any]:
    try:
        keys = yaml.load("\n".join(read_lines(file)), _Loader)
    except yaml.YAMLError as error:
        line = f" on line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        cause = f"{getattr(error, 'problem', None) or first_line(error)}{line}"
        raise FvsvmError(f"{file} is not valid YAML ({cause}): mend it.") from error
    return {k: v for k, v in keys.items() if v not in _NULLS} if isinstance(keys, dict) else {}


def _resolve(base: AnyPath, entry: str) -> AnyPath | None:
    """Return a split's folder or list, if it exists. Roboflow writes one ``../`` too many."""
    places = base / entry, base / entry.removeprefix("../")
    return next((place for place in places if is_file(place) or place.is_dir()), None)


def _name(place: AnyPath, root: AnyPath) -> str:
    """Return the path from ``root`` to a place. Links are followed only if it leads outside."""
    name = os.path.relpath(str(place), str(root))
    if name.startswith(".."):
        name = os.path.relpath(os.path.realpath(str(place)), os.path.realpath(str(root)))
    return name.replace(os.sep, "/")
