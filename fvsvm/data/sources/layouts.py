"""What the sources of published layouts share: a root, and perhaps a file of labels a photo."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from fvsvm.data.images.boxes import FRAGMENT
from fvsvm.data.manifest import Manifest, split_in
from fvsvm.data.paths import AnyPath, existing_folder, skip_wrapper_folders
from fvsvm.data.sources.base import Source
from fvsvm.data.sources.folder import FileListing
from fvsvm.runtime.errors import FvsvmError, require

_ROOT = "the folder that holds the set"


@dataclass
class PublishedSource(Source):
    """A source that reads a set as it is published, from below its ``root``."""

    root: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.root), "data.root", "''", _ROOT)

    def folder(self, is_top: Callable[[AnyPath], bool] = bool) -> AnyPath:
        """Return the root, or in an archive the first folder down for which ``is_top`` holds."""
        return skip_wrapper_folders(existing_folder(self.root, _ROOT), is_top)

    def kept(self, names: Iterable[str]) -> list[str]:
        """Filter photos before their labels are read, so that one left out stops nothing."""
        found = [*filter(self.path_filter.keeps, names)]
        self.path_filter.require_some(len(found))
        return found


@dataclass
class LabelFiles(PublishedSource):
    """A source whose ``read`` notes each photo's file of labels in ``label_files``, by name."""

    finds_photos = True

    def __post_init__(self) -> None:
        super().__post_init__()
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
