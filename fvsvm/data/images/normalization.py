"""The settings by which a model turns an image's stored values into pixels."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from fvsvm.data.config import MAX_SLICE
from fvsvm.data.labels import first_few
from fvsvm.runtime.limits import MAX_BANDS, MAX_TILE


@dataclass(frozen=True)
class ImageNormalization:
    """The bands, slice and range of values that a model reads. The default suits plain photos."""

    bands: tuple[int, ...] = ()  # counted from 1; none for the grey or RGB picture
    band_count: int = 0  # that an image must have, if bands are picked
    # The values of black and white in 16-bit and float images: one pair, or one for each band.
    # With none, each image is scaled by its own values.
    ranges: tuple[tuple[float, float], ...] = ()
    integers: bool = False  # whether the ranges come from whole numbers
    nodata: float | None = None
    tile: int | None = None  # the side of the tiles, if the image is not seen as one
    slice: int | None = None  # the one that is taken from a stack, counted from 1
    # Whether an image is refused where its slice or its depth would have to be guessed.
    strict: bool = False
    # What some training images have that Pillow's `convert("RGB")` loses, such as "transparency".
    beyond_rgb: str = ""
    skips_blanks: bool = False  # whether a blank image is unreadable, since no class is like it

    def __str__(self) -> str:
        bands = f"the bands {first_few(self.bands)} of {self.band_count}" if self.bands else ""
        ranges = first_few([f"{low:g} to {high:g}" for low, high in self.ranges])
        gaps = "" if self.nodata is None else f"{self.nodata:g} for no data"
        picked = f"slice {self.slice} of each stack" if self.slice else ""
        parts = bands, ranges and f"values from {ranges}", gaps, picked
        return ", and ".join(filter(None, parts))

    @classmethod
    def restore(cls, spec: Mapping[str, Any]) -> Self:
        """Rebuild it from a saved ``spec``, or raise ``ValueError`` if that is unsound."""
        ranges = tuple((float(low), float(high)) for low, high in spec.get("ranges", ()))
        found = cls(**{**spec, "bands": tuple(spec.get("bands", ())), "ranges": ranges})
        counts = [(band, found.band_count + 1) for band in found.bands]
        counts += [(len(found.bands) or 1, MAX_BANDS), (found.tile or 1, MAX_TILE)]
        counts += [] if found.slice is None else [(found.slice, MAX_SLICE)]
        is_sound = (
            all(type(count) is int and 1 <= count <= most for count, most in counts)
            and len(ranges) in (0, 1, len(found.bands))
            and all(0 < high - low < math.inf for low, high in ranges)
            and isinstance(found.nodata, float | None)
            and isinstance(found.beyond_rgb, str)
        )
        if not is_sound:
            raise ValueError("its way to read images is not as it should be")
        return found

    def spec(self) -> dict[str, Any]:
        """Return the fields that differ from the default, to save with a model."""
        return {key: value for key, value in asdict(self).items() if value != getattr(PLAIN, key)}

    @property
    def is_exact(self) -> bool:
        """Return True if it needs all of a file's bands, at their full depth."""
        return bool(self.bands or self.ranges)


PLAIN = ImageNormalization()
