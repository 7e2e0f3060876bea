"""Treat each bounding box of an image as a sample of its own."""

import hashlib
import math
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fvsvm.data.groups import with_groups
from fvsvm.data.images.loading import LazyImage, as_unreadable, read_raster
from fvsvm.data.images.pixels import Raster
from fvsvm.data.manifest import Manifest, Sample
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_PIXELS
from fvsvm.runtime.logging import log

FORMATS = ("xyxy", "xywh", "cxcywh")  # as torchvision calls them
FRAGMENT = "#xywh="  # in a box's name, between its image and its place
RELATIVE_LIMIT = 1.1  # of a box from 0 to 1, since tools let it overhang a little
_last = threading.local()  # an image's boxes follow each other, so a thread keeps its last one


class Box(NamedTuple):
    """A bounding box, by its corners."""

    left: float
    top: float
    right: float
    bottom: float
    is_relative: bool = False  # whether these run from 0 to 1, or are pixels
    size: tuple[float, float] | None = None  # the image's width and height, as the labels have it

    @classmethod
    def of(cls, numbers: Iterable[object], form: str = "xyxy", relative: bool = False) -> "Box":
        """Build a box from four finite numbers in one of ``FORMATS``, or raise ``ValueError``."""
        a, b, c, d = values = [float(str(each)) for each in numbers]
        if not all(map(math.isfinite, values)):
            raise ValueError("a number is not finite")
        if form == "cxcywh":
            a, b = a - c / 2, b - d / 2
        return cls(a, b, c, d, relative) if form == "xyxy" else cls(a, b, a + c, b + d, relative)

    def __str__(self) -> str:
        """Return the box as a media fragment, by which a browser shows a part of an image."""
        sides = self.left, self.top, self.right - self.left, self.bottom - self.top
        unit, scale = ("percent:", 100) if self.is_relative else ("", 1)
        return f"{FRAGMENT}{unit}{','.join(f'{scale * side:g}' for side in sides)}"


class Crop(LazyImage):
    """The part of an image inside a box, which is cut out when it is read."""

    __slots__ = ("box", "whole")

    def __init__(self, whole: Sample, box: Box) -> None:
        self.whole, self.box = whole, box

    def __str__(self) -> str:
        return f"{self.whole.path}{self.box}"

    def fingerprint(self) -> str:
        return f"{self.whole.stamp().hex()} {tuple(self.box)}"

    def contents(self) -> bytes:
        if getattr(_last, "summed", None) != self.whole.stamp():
            image = self.whole.image
            whole = image.contents() if isinstance(image, LazyImage) else image
            encoded = whole if isinstance(whole, bytes) else whole.read_bytes()  # type: ignore[union-attr]
            _last.checksum, _last.summed = hashlib.sha256(encoded).digest(), self.whole.stamp()
        return bytes(_last.checksum) + str(self.box).encode()

    def raster(self, max_pixels: int, exact: bool, slice_number: int | None = None) -> Raster:
        with as_unreadable(self):
            if getattr(_last, "key", None) != (key := (self.whole.stamp(), exact, slice_number)):
                assert self.whole.image is not None
                _last.raster = read_raster(self.whole.image, MAX_PIXELS, exact, slice_number)
                _last.key = key
            values = _last.raster.values
            return _last.raster._replace(values=self._cut(values).copy(), shrunk_from=0)

    def _cut(self, values: np.ndarray) -> np.ndarray:
        (height, width), box = values.shape[:2], self.box
        if box.size and not box.is_relative and box.size != (width, height):
            stated = "×".join(f"{side:g}" for side in box.size)
            raise FvsvmError(f"its box was drawn on {stated} pixels, and it has {width}×{height}")
        corners = np.array(box[:4]) * ([width, height] * 2 if box.is_relative else 1)
        inside = corners.clip(0, [width, height] * 2)
        if min(corners[2:] - corners[:2]) <= 0:
            raise FvsvmError("its box is empty")
        if np.prod(inside[2:] - inside[:2]) < np.prod(corners[2:] - corners[:2]) / 2:
            raise FvsvmError(f"most of its box lies outside its {width}×{height} pixels")
        left, top = np.minimum(inside[:2].round(), (width - 1, height - 1)).astype(int)
        right, bottom = np.maximum(inside[2:].round(), (left + 1, top + 1)).astype(int)
        return values[top:bottom, left:right]


def cropped(whole: Sample, box: Box) -> Sample:
    """Return the sample that is this box of an image."""
    return Sample(f"{whole.name}{box}", Crop(whole, box))


def manifest_of_boxes(rows: Sequence[tuple[Sample, Box, str, str]], root: object) -> Manifest:
    """Build a manifest from rows of (image, box, label, split). An image's boxes are a group."""
    if not rows:
        raise FvsvmError(f"{root} has no boxes: check data.root.")
    wholes, boxes, labels, splits = zip(*rows, strict=True)
    log.info(f"Each of {len(rows):,} boxes is a sample")
    manifest = Manifest.of_single_labels([*map(cropped, wholes, boxes)], labels, splits)
    return with_groups(replace(manifest, names_imply_labels=False), [each.name for each in wholes])
