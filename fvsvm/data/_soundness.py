"""Labels that cannot be meant, and would give a figure that says nothing."""

from fvsvm._errors import FvsvmError
from fvsvm._labels import are_ids, some
from fvsvm.data._manifest import Manifest


def require_meant(manifest: Manifest) -> None:
    """For training, once the splits are drawn."""
    count, classes = len(manifest.samples), manifest.classes
    is_gallery = (
        bool(manifest.draw and not manifest.draw["test_fraction"]) and not manifest.fold_count
    )
    if are_ids(len(classes), count) and not (manifest.multilabel or is_gallery):
        raise FvsvmError(
            f"The {count:,} samples have {len(classes):,} classes ({some(classes)}), so the labels "
            "seem to be ids: check where they come from, such as data.label_column or data.root. "
            "If they are meant, add data.test_fraction=0."
        )
    trained = manifest.classes_in(manifest.rows("train"))
    for split in ("val", "test") if trained else ():
        own = manifest.classes_in(manifest.rows(split))
        if own and set(own).isdisjoint(trained):
            raise FvsvmError(
                f"No class of the {split} samples ({some(own)}) is among those of the training "
                f"samples ({some(trained)}): label both alike, or leave the {split} samples out."
            )
