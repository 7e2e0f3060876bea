"""A manifest's samples as the report shows them."""

import base64
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL.Image import Resampling

from fvsvm._compute import parallel_map
from fvsvm._labels import Label
from fvsvm._reading import PLAIN, Reading
from fvsvm.data._images import ImageLike, UnreadableImageError, read_pixels
from fvsvm.data._inputs import ImageInput, Input
from fvsvm.data._manifest import Manifest, images_of
from fvsvm.data._pixels import to_pillow

_LOSSLESS_PIXELS = 32 * 32  # a JPEG of so few would be larger than a PNG


@dataclass
class ManifestPhotos:
    manifest: Manifest
    shorten: Callable[[str], str]  # a path
    reading: Reading = PLAIN

    def path(self, sample: int) -> str:
        return self.shorten(self.manifest.samples[sample].path)

    def labels(self, sample: int) -> list[Label]:
        return self.manifest.labels(np.array([sample])).names_of(0)

    def thumbnails(self, samples: Sequence[int], side: int) -> Iterator[str | None]:
        if Input.of(self.manifest) != ImageInput():
            return iter(())
        images = images_of(self.manifest.samples[each] for each in samples)
        return parallel_map(lambda image: _thumbnail(image, side, self.reading), images)


def _thumbnail(image: ImageLike, side: int, reading: Reading) -> str | None:
    try:
        picture = to_pillow(read_pixels(image, side**2, reading))
    except UnreadableImageError:  # it has gone since it was encoded
        return None
    picture.thumbnail((side, side), Resampling.LANCZOS)
    kind = "png" if picture.width * picture.height <= _LOSSLESS_PIXELS else "jpeg"
    picture.save(file := io.BytesIO(), kind, quality=75, optimize=True)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
