"""The sources that libraries provide: scikit-learn's digits, and torchvision's data sets."""

import dataclasses
import inspect
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from fvsvm.data.config import UNASSIGNED
from fvsvm.data.manifest import Manifest, Sample
from fvsvm.data.paths import existing_folder
from fvsvm.data.sources.base import Source, register
from fvsvm.data.sources.layouts import PublishedSource
from fvsvm.data.sources.torchvision_sets import SETS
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
class Torchvision(PublishedSource):
    """One of torchvision's classification sets, with its own splits."""

    dataset: str | None = None
    download: bool = False
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        super().__post_init__()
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
        name, root = str(self.dataset), user_path(self.root)
        if not self.download:  # some sets would make a folder that is misspelled
            existing_folder(self.root, f"the folder that holds {name}, or add data.download=true")
        samples, labels, splits = [], [], []
        for split, arguments in SETS[name].splits.items():
            dataset = self._open(root, arguments | self.options)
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
            cure = "check data.root, which is the folder above the set's own"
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
