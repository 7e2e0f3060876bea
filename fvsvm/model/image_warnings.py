"""Warn of images in which the features cannot see what matters: blank, stacked or huge ones."""

from collections.abc import Iterator, Sequence

from fvsvm.data.images.statistics import image_statistics
from fvsvm.data.inputs import ImageInput
from fvsvm.data.manifest import Sample
from fvsvm.features.descriptors.base import Descriptor
from fvsvm.model.batching import input_kind
from fvsvm.runtime.logging import log

_SHRUNK = 10  # times the pixels that the features look at


def warn_of_images(descriptors: Sequence[Descriptor], samples: Sequence[Sample]) -> None:
    """Log the ``image_warnings``."""
    for _, message in image_warnings(descriptors, samples):
        log.warning(message)


def image_warnings(
    descriptors: Sequence[Descriptor], samples: Sequence[Sample]
) -> Iterator[tuple[str, str]]:
    """Yield a kind and a message for each way in which the features miss what the images show."""
    inputs = [each for each in map(input_kind, descriptors) if isinstance(each, ImageInput)]
    if not inputs:
        return
    closest = max(inputs, key=lambda each: each.max_pixels)
    pixels, is_blank, is_sliced = image_statistics(samples, closest.reading)
    if is_blank:
        yield (
            "blank",
            "Most images come out blank, in one flat colour. Check the files, and for deep images "
            "features.bands and features.nodata.",
        )
    if is_sliced:
        yield (
            "sliced",
            "Some images are stacks, and this model sees only the first slice of each. If the "
            "others matter, train again with features.slice, or save each stack as one image.",
        )
    if pixels > _SHRUNK * closest.max_pixels:
        yield (
            "shrunk",
            f"A typical image has {pixels / 1e6:.1f} million pixels, and is shrunk to "
            f"1/{pixels / closest.max_pixels:,.0f} of them, so the model cannot see fine detail. "
            "If that matters, train with features.tile=256, or raise features.max_pixels.",
        )
