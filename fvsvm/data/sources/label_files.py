"""What the sources share that keep a file of labels for each photo: YOLO's and VOC's."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from fvsvm.data.images.boxes import FRAGMENT
from fvsvm.data.manifest import Manifest, split_in
from fvsvm.data.paths import AnyPath
from fvsvm.data.sources.base import Source
from fvsvm.data.sources.folder import FileListing
from fvsvm.runtime.errors import FvsvmError, require


@dataclass
class LabelFiles(Source):
    """A source whose ``read`` notes each photo's file of labels in ``label_files``, by name."""

    finds_photos = True
    root: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", "the set's folder")
        self.label_files: dict[str, AnyPath] = {}

    def samples(self) -> Manifest:
        """Refuse two photos with one file of labels, once any masks are left out."""
        manifest, owners = super().samples(), dict[str, str]()
        for name in (sample.name.partition(FRAGMENT)[0] for sample in manifest.samples):
            file = self.label_files.get(name)
            if file and (owner := owners.setdefault(str(file), name)) != name:
                raise FvsvmError(
                    f"{owner} and {name} would both take the labels in {file}: rename one, or "
                    f"leave it out, as with 'data.exclude=[/{name}]'."
                )
        return manifest


def lost_labels(
    files: FileListing, suffix: str, read: Callable[[AnyPath], Iterable[str]]
) -> Iterator[tuple[str, str]]:
    """Yield the name and each class of the training label files whose photos are missing."""
    stems = {PurePosixPath(parts[-1]).stem for parts in files.found}
    for *folders, own in files.others:
        is_alone = own.endswith(suffix) and own.removesuffix(suffix) not in stems
        if is_alone and split_in("/".join(folders)) in (None, "train"):
            name = "/".join((*folders, own))
            with suppress(FvsvmError):  # it may be a list, or notes
                yield from [(name, label) for label in read(files.root / name)]
