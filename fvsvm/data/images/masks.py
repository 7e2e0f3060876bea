"""Find the segmentation masks among a folder's photos, by their names and then by their pixels."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from fvsvm.data.images.boxes import FRAGMENT, Crop
from fvsvm.data.images.loading import UnreadableImageError, read_raster
from fvsvm.data.manifest import Manifest, Sample, images_of
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_PIXELS
from fvsvm.runtime.threads import parallel_map

_WORDS = "ma?sk|gt|ground_?truth|seg(?:mentation)?|label|ann(?:otation)?|trimap"
_WORD = re.compile(f"[^a-z]((?:{_WORDS})s?)(?![a-z])")
_ENDING = re.compile(r"[ _.-][a-z]+(?:[ _.-]?\d)?$", re.IGNORECASE)  # as in 1_lesion or 1_mask_2
_HUMP, _NUMBER = re.compile("(?<=[a-z])(?=[A-Z])"), re.compile(r"\d+")
_FEW_COLORS, _MOST_COLORS = 8, 256
_FLAT = 0.8  # the share of a mask's pixels that equal their neighbours, if it has soft edges
_PURE = 0.95  # the share that is nearly black or white, if JPEG has added its noise
_SAMPLED = 25  # files that stand for many
_SERIES = 6  # patterns of names, the most frequent, that are held against each other
_JPEG = (".jpg", ".jpeg")
_SIDE = 128  # pixels that are looked at, along each side


class _Appearance(NamedTuple):
    """What a grid of an image's pixels shows. A flat image has few colours, as a mask does."""

    shape: tuple[int, ...]
    colors: int
    is_grey: bool
    is_flat: bool


def without_masks(manifest: Manifest) -> Manifest:
    """Leave out the masks, and refuse files that may be either masks or photos."""
    owners = [_file_of(sample) for sample in manifest.samples]
    files = {each.name: each for each in owners}
    by_stem = defaultdict(list)
    for name in files:
        by_stem[_stem(name)].append(name)
    class_words = {word for name in manifest.classes for word in _mask_words(str(name))}
    named = {name: words for name in files if (words := _mask_words(name))}
    usual = [each for name, each in files.items() if name not in named] if named else []
    has_photos = bool(usual) and not _are_flat(usual)

    def twins_of(name: str) -> list[str]:
        """Return the files in its folder that it is named after. A JPEG file is the original."""
        stem = _stem(name)
        if (shorter := _ENDING.sub("", stem)) != stem and shorter in by_stem:
            return by_stem[shorter]
        return [] if name.lower().endswith(_JPEG) else [n for n in by_stem[stem] if n != name]

    def is_mask(name: str) -> bool:
        if (own := _appearance(files[name])) is None or not (twins := twins_of(name)):
            return bool(own and own.is_flat)
        is_named = len(named.get(name, ())) > len(named.get(twins[0], ()))
        if is_named and own.is_flat:
            return True
        if not (own.is_flat or (is_named and own.is_grey)):
            return False
        appearances = (_appearance(files[twin]) for twin in twins)
        alike = [each for each in appearances if each and each.shape == own.shape]
        if own.is_flat and not all(each.is_flat for each in alike):
            return True
        if any(is_named or own.colors <= _FEW_COLORS < each.colors for each in alike):
            pattern = f"*{name[len(_stem(twins[0])) :]}"
            raise _ambiguity_error(f"{name} may be the mask of {twins[0]}", pattern)
        return False

    for column, label in enumerate(manifest.classes if has_photos and class_words else ()):
        if _mask_words(str(label)):
            own = [owners[row] for row in manifest.label_matrix[:, [column]].nonzero()[0]]
            if all(each.name in named for each in own) and _are_flat(own):
                raise _ambiguity_error(f"The class {label} seems to hold masks", str(label))
    suspects = [
        name
        for name in files
        if twins_of(name)
        or (has_photos and any(word not in class_words for word in named.get(name, ())))
    ]
    verdicts = zip(suspects, parallel_map(is_mask, suspects), strict=True)
    if not (masks := {name for name, verdict in verdicts if verdict}):
        _refuse_flat_series(manifest)
        return manifest
    kept = manifest.only(np.flatnonzero([each.name not in masks for each in owners]))
    if gone := set(manifest.classes) - set(kept.classes):
        raise _ambiguity_error(f"The class {min(gone)} seems to hold masks", str(min(gone)))
    return replace(kept, masks=f"Masks are left out: {len(masks):,}, as {min(masks)}.")


def _refuse_flat_series(manifest: Manifest) -> None:
    """Refuse flat files whose numbers are those of photos in their class, whatever their names."""
    series: dict[str, dict[object, Sample]] = defaultdict(dict)
    for sample, label in zip(manifest.samples, manifest.labels().strata().tolist(), strict=True):
        own = "" if manifest.multilabel else f"{manifest.classes[label]}/"
        name = sample.name.replace(own, "*/", bool(own))
        series[_NUMBER.sub("*", name)][label, *_NUMBER.findall(name)] = sample
    large = sorted(series.items(), key=lambda each: -len(each[1]))[:_SERIES]
    for (pattern, masks), (_, photos) in permutations(large, 2):
        if len(shared := [key for key in masks if key in photos]) > max(0.9 * len(masks), 2):
            mask, photo = (_appearance(each[shared[0]]) for each in (masks, photos))
            if not (mask and photo and mask.shape == photo.shape) or photo.is_flat:
                continue
            if mask.is_flat and _are_flat([*masks.values()]):
                first, second = masks[shared[0]].name, photos[shared[0]].name
                raise _ambiguity_error(f"{first} may be the mask of {second}", pattern)


def _file_of(sample: Sample) -> Sample:
    """Return the sample of the whole image, if this one is a box in it."""
    image = sample.image if FRAGMENT in sample.name else None  # which takes time to make
    return image.whole if isinstance(image, Crop) else sample


def _mask_words(name: str) -> list[str]:
    """Return the words of a name that stand for a mask, such as ``gt`` or ``seg``."""
    return _WORD.findall(f"/{_HUMP.sub('_', name).lower()}")


def _stem(name: str) -> str:
    return name[:end] if (end := name.rfind(".")) > name.rfind("/") else name


def _ambiguity_error(problem: str, pattern: str) -> FvsvmError:
    """Return the error for files that may be either masks or photos."""
    return FvsvmError(
        f"{problem}: leave such files out with 'data.exclude=[{pattern}]', or if they are photos, "
        "rename them or list them for data=list, in the file data.train."
    )


def _are_flat(samples: list[Sample]) -> bool:
    """Return True if nearly all of a random few of these samples look like masks."""
    drawn = np.random.default_rng(0).permutation(len(samples))[:_SAMPLED]
    appearances = [appearance for number in drawn if (appearance := _appearance(samples[number]))]
    return sum(each.is_flat for each in appearances) > 0.9 * len(appearances)


def _appearance(sample: Sample) -> _Appearance | None:
    """Describe an image's colours, or return None if it is unreadable."""
    try:
        values = read_raster(images_of([sample])[0], MAX_PIXELS, exact=False).values
    except UnreadableImageError:
        return None
    some = values[:: len(values) // _SIDE + 1, :: values.shape[1] // _SIDE + 1]
    codes = some @ 256.0 ** np.arange(some.shape[2]).clip(max=3)
    colors, is_even = len(np.unique(codes)), codes[1:] == codes[:-1]
    is_grey, is_pure = bool((some == some[..., :1]).all()), (some < 16) | (some >= 240)
    is_binary = is_grey and 240 <= some.max() <= 255 and is_pure.mean() > _PURE
    is_smooth = colors <= _MOST_COLORS and is_even.sum() > _FLAT * is_even.size
    is_flat = bool(colors <= _FEW_COLORS or is_binary or is_smooth)
    return _Appearance(values.shape[:2], colors, is_grey, is_flat)
