"""The sources that libraries provide: scikit-learn's digits, and torchvision's data sets."""

import dataclasses
import inspect
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fvsvm.data.config import UNASSIGNED
from fvsvm.data.manifest import Manifest, Sample
from fvsvm.data.paths import existing_folder
from fvsvm.data.sources.base import Source, register
from fvsvm.data.sources.torchvision_sets import IMAGENETTE_SIZES, SETS
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.files import user_path


@register("digits")
@dataclass
class Digits(Source):
    """The handwritten digits that ship in scikit-learn (E. Alpaydin and C. Kaynak, UCI).

    They are 1,797 images of 8×8 pixels, which the encoder enlarges as it does any small image.
    """

    def read(self) -> Manifest:
        from sklearn.datasets import load_digits

        digits = load_digits()
        images = (digits.images / 16).astype(np.float32)
        samples = [Sample(f"digits/{row}", image) for row, image in enumerate(images)]
        labels = [str(target) for target in digits.target]
        return Manifest.of_single_labels(samples, labels, [UNASSIGNED] * len(samples))


@register("torchvision", *map(str.lower, SETS))
@dataclass
class Torchvision(Source):
    """One of torchvision's classification sets, with its own splits."""

    dataset: str | None = None
    root: str = ""
    download: bool = False
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", "the folder in which torchvision keeps sets")
        typed = str(self.dataset).lower().replace("_", "").replace("-", "")
        name = next((name for name in SETS if name.lower() == typed), "")
        wanted = f"one of {', '.join(SETS)}; or data=imagenet or data=voc"
        require(bool(name), "data.dataset", self.dataset or "null", wanted)
        self.dataset = name
        self.options = {key: value for key, value in self.options.items() if value is not None}
        for key, value in self.options.items():
            wanted = " or ".join(SETS[name].options) or f"no options with {name}"
            require(key in SETS[name].options, f"data.options.{key}", value, wanted)

    def read(self) -> Manifest:
        name = str(self.dataset)
        root, options = self._locate()
        if not self.download:
            existing_folder(self.root, f"the folder that holds {name}, or add data.download=true")
        samples, labels, splits = [], [], []
        for split, arguments in SETS[name].splits.items():
            dataset = self._open(root, arguments | options)
            classes = _class_names(dataset)
            found = [
                (_sample(image, root, f"{name}/{split or 'all'}/{number}"), target)
                for number, (image, target) in enumerate(SETS[name].items(dataset))
                if target is not None  # withheld
            ]
            if found and isinstance(found[0][0].image, Path):  # some come in the disk's order
                found.sort(key=lambda pair: pair[0].name)
            samples += [sample for sample, _ in found]
            labels += [classes[target] if classes else str(target) for _, target in found]
            splits += [split] * len(found)
        if not samples:
            raise FvsvmError(
                f"The copy of {name} in {root} is empty: remove it and fetch it again."
            )
        manifest = Manifest.of_single_labels(samples, labels, self.published_splits(splits))
        return dataclasses.replace(manifest, names_imply_labels=False)

    def location(self) -> None:
        """Return None, since another source would read such a set without its labels or splits."""

    def _locate(self) -> tuple[Path, dict[str, Any]]:
        """Return torchvision's root and options, also if ``root`` is the set's own folder."""
        root, folder = user_path(self.root), Path(SETS[str(self.dataset)].folder)
        options, full = self.options, Path(os.path.normpath(root.absolute()))
        size = IMAGENETTE_SIZES.get(full.name)
        if self.dataset == "Imagenette" and size and (root / "train").is_dir():
            return full.parent, {"size": size} | options
        for depth, above in enumerate(full.parents[: len(folder.parts)], 1):
            is_inside = full.parts[-depth:] == folder.parts[:depth] and (above / folder).is_dir()
            if is_inside and not (root / folder).exists() and any((above / folder).iterdir()):
                return above, options
        return root, options

    def _open(self, root: Path, arguments: dict[str, Any]) -> Any:
        import torchvision

        kind = getattr(torchvision.datasets, str(self.dataset))
        takes = inspect.signature(kind).parameters
        can_download = "download" in takes or "kwargs" in takes
        if can_download:  # always stated, since one set downloads by default
            arguments["download"] = self.download
        if "loader" in takes:
            arguments["loader"] = Path
        try:
            return kind(str(root), **arguments)
        except Exception as error:  # each set fails in its own way
            cause = " ".join(str(error).split()).partition(" You can ")[0].rstrip(".")[:300]
            cure, folder = "check data.root", SETS[str(self.dataset)].folder
            cure += f", which must hold {folder}" if folder and not self.options else ""
            if can_download and self.download:
                cure = "check the network, or put the set's files there yourself"
            elif can_download:
                cure += ", or add data.download=true"
            if self.options:
                cure = f"check data.options.{min(self.options)}; {cure}"
            raise FvsvmError(
                f"torchvision cannot open {self.dataset} in {root} ({cause}): {cure}."
            ) from error


def _class_names(dataset: Any) -> list[str]:
    """Return a set's class names in order of their numbers, or [] if they are not distinct."""
    given = getattr(dataset, "classes", None) or getattr(dataset, "categories", [])
    if len(numbers := getattr(dataset, "class_to_idx", {})) == len(given):
        given = sorted(numbers, key=numbers.__getitem__)  # Places365 sorts `classes` by name
    names = [str(name[0] if isinstance(name, tuple) else name) for name in given]  # of synonyms
    return names if len(set(names)) == len(names) else []


def _sample(image: Any, root: Path, name: str) -> Sample:
    if isinstance(image, str | Path):
        return Sample(Path(image).relative_to(root).as_posix(), Path(image))
    return Sample(name, np.array(image))
