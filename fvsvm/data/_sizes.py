"""How large a source's images are."""

from contextlib import suppress
from statistics import median_low

import numpy as np

from fvsvm.data._images import UnreadableImageError, count_pixels
from fvsvm.data._manifest import Manifest, images_of

_POLLED = 25


def usual_pixels(manifest: Manifest) -> int:
    """The median over some of the images that are in use, or 0 if there are none."""
    if manifest.matrices or manifest.bag_dimension:
        return 0
    rows, counts = manifest.used_rows(), []
    for image in images_of(manifest.take(np.random.default_rng(0).permutation(rows)[:_POLLED])):
        with suppress(UnreadableImageError):
            counts.append(count_pixels(image))
    return median_low(counts or [0])
