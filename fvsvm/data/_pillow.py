"""Open a file with Pillow, under fvsvm's limit of pixels and not under the whole process's.

``Image.open`` refuses a phone's 200 megapixels unless ``Image.MAX_IMAGE_PIXELS`` is raised, which
would also lower the guard of the program that fvsvm runs in.
"""

import struct
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from PIL import Image
from PIL.ExifTags import Base
from PIL.TiffImagePlugin import MAX_SAMPLESPERPIXEL, TiffImageFile

_SEPARATE_PLANES = 2  # a kind of PlanarConfiguration


class _Tiff(TiffImageFile):
    def load_prepare(self) -> None:
        """Pillow checks its limit again, if it has to make the room for the pixels."""
        if self._im is None:
            size = self.tag_v2[Base.ImageWidth], self.tag_v2[Base.ImageLength]
            self.im = Image.new(self.mode, size, None).im
        super().load_prepare()

    def _setup(self) -> None:
        """Pillow logs an error before it refuses many bands, which tifffile then reads."""
        tags = self.tag_v2
        bands, extras = tags.get(Base.SamplesPerPixel, 1), tags.get(Base.ExtraSamples, ())
        if tags.get(Base.PlanarConfiguration) == _SEPARATE_PLANES and not any(extras):
            bands -= len(extras)  # it passes over those
        if bands > MAX_SAMPLESPERPIXEL:
            raise SyntaxError("too many bands")
        super()._setup()


def open_image(file: Path | BinaryIO, head: bytes, formats: Sequence[str]) -> Any:
    """As ``Image.open``, for a file that starts with ``head``. None if it is in no such format."""
    Image.preinit()
    for name in formats:
        if name not in Image.OPEN:
            Image.init()
        reader: Any
        reader, accepts = Image.OPEN[name]
        verdict = accepts(head) if accepts else True
        if verdict and not isinstance(verdict, str):  # a text says that its codec is missing
            if not isinstance(file, Path):
                file.seek(0)
            with suppress(SyntaxError, IndexError, TypeError, struct.error):
                return (_Tiff if name == "TIFF" else reader)(file)
    return None
