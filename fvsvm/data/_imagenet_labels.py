"""The files that label ImageNet's flat folders, and the two ways in which they number classes.

The development kit counts from 1, in an order of its own. Caffe, and most code since, counts the
sorted WordNet ids (wnids) from 0.
"""

import io
import re
from collections.abc import Callable
from pathlib import Path

from fvsvm._errors import FvsvmError
from fvsvm._labels import some
from fvsvm.data._places import Place
from fvsvm.data._table import SURE, Row, read_table

_WNID = re.compile(r"n\d{8}")
_KIT_MAPPINGS = ("meta.mat", "map_clsloc.txt")


def label_photos(
    photos: list[str], file: Place, mapping: Place | None, classes: list[str]
) -> list[str]:
    """The wnid of each of the sorted ``photos``. ``classes`` are the sorted training folders."""
    known = set(classes)

    def is_label(cell: str) -> bool:
        return cell.isdecimal() or cell in known or bool(_WNID.fullmatch(cell))

    if not (rows := _rows(file, is_label)):
        raise FvsvmError(f"{file} has no labels: write a photo's name and its wnid on each line.")
    is_bare = len(rows[0].cells) == 1
    for row in rows:
        if (len(row.cells) == 1) != is_bare or not is_label(row.cells[:2][-1]):
            form = "one wnid or number" if is_bare else "a photo's name, then its wnid or number"
            raise FvsvmError(f"Line {row.line} of {file} cannot be read: write {form}.")
    if is_bare and len(rows) != len(photos):
        raise FvsvmError(
            f"{file} has {len(rows):,} labels for {len(photos):,} photos: unpack all of the "
            "photos, or use a file that names each."
        )
    labels = [row.cells[-1] for row in rows] if is_bare else _by_name(photos, rows, file)
    if all(label in known or not label.isdecimal() for label in labels):
        return labels
    wnids = _numbering(file, mapping, classes, is_from_kit=is_bare and "0" not in labels)
    if unknown := sorted({label for label in labels if label not in wnids}):
        raise FvsvmError(
            f"{file} has numbers that fit none of {len(wnids):,} classes ({some(unknown)}): set "
            "data.mapping to the list of wnids that it counts, such as the kit's meta.mat."
        )
    return [wnids[label] for label in labels]


def _rows(file: Place, is_label: Callable[[str], object]) -> list[Row]:
    """With each cell's first word, since Kaggle's file has boxes after the wnid."""

    def first_words(cells: list[str]) -> list[str]:
        return [cell.split()[0] for cell in cells if cell]

    table = read_table(file, lambda cells: SURE * any(map(is_label, first_words(cells)[:2])))
    return [Row(line, first_words(cells)) for line, cells in table.rows]


def _by_name(photos: list[str], rows: list[Row], file: Place) -> list[str]:
    labels: dict[str, str] = {}
    for row in rows:
        if labels.setdefault(_stem(row.cells[0]), row.cells[1]) != row.cells[1]:
            raise FvsvmError(f"Line {row.line} of {file} gives a photo a second label: remove one.")
    stems = list(map(_stem, photos))
    if missing := sorted(labels.keys() - set(stems)):
        raise FvsvmError(
            f"{len(missing):,} of {len(labels):,} files listed in {file} are missing "
            f"({some(missing)}): unpack all of the photos, or remove their lines."
        )
    if unlabelled := [stem for stem in stems if stem not in labels]:
        raise FvsvmError(
            f"{len(unlabelled):,} photos have no label in {file} ({some(unlabelled)}): "
            "add their lines, or remove them."
        )
    return [labels[stem] for stem in stems]


def _stem(name: str) -> str:
    return Path(name.replace("\\", "/")).stem


def _numbering(
    file: Place, mapping: Place | None, classes: list[str], *, is_from_kit: bool
) -> dict[str, str]:
    if is_from_kit and not mapping:
        mapping = next((f for name in _KIT_MAPPINGS if (f := file.parent / name).is_file()), None)
    if mapping:
        wnids = _read_kit(mapping) if mapping.suffix.lower() == ".mat" else _read_mapping(mapping)
    else:
        wnids = {str(number): wnid for number, wnid in enumerate(classes)}
    if is_from_kit and (not wnids or "0" in wnids):
        raise FvsvmError(
            f"{file} counts classes from 1, in the development kit's order: "
            "set data.mapping to the kit's meta.mat or map_clsloc.txt."
        )
    return wnids


def _read_mapping(file: Place) -> dict[str, str]:
    """Lines with a wnid and a number, in either order, or else wnids that count from 0."""
    pairs = []
    for row in _rows(file, _WNID.fullmatch):
        if wnid := next(filter(_WNID.fullmatch, row.cells[:2]), None):
            pairs.append((next(filter(str.isdecimal, row.cells[:2]), None), wnid))
    if not pairs:
        raise FvsvmError(f"{file} has no wnids: write one, such as n01440764, on each line.")
    is_numbered = all(number for number, _ in pairs)
    return {str(number if is_numbered else n): wnid for n, (number, wnid) in enumerate(pairs)}


def _read_kit(file: Place) -> dict[str, str]:
    from scipy.io import loadmat

    try:
        synsets = loadmat(
            io.BytesIO(file.read_bytes()), squeeze_me=True, variable_names=["synsets"]
        )["synsets"]
        return {str(int(synset[0])): str(synset["WNID"]) for synset in synsets}
    except Exception as error:  # SciPy's reader raises many types on damaged files
        raise FvsvmError(
            f"{file} is damaged, or is not the development kit's meta.mat: unpack the kit again."
        ) from error
