"""Whether the features can see what is in a set's images."""

from collections.abc import Iterator, Sequence

from fvsvm._progress import log
from fvsvm.data._inputs import ImageInput
from fvsvm.data._manifest import Sample
from fvsvm.data._polling import look_at
from fvsvm.features._descriptor import Descriptor
from fvsvm.model._batching import input_of

_SHRUNK = 10  # times the pixels that the features look at


def warn_of_images(descriptors: Sequence[Descriptor], samples: Sequence[Sample]) -> None:
    for _, message in image_warnings(descriptors, samples):
        log.warning(message)


def image_warnings(
    descriptors: Sequence[Descriptor], samples: Sequence[Sample]
) -> Iterator[tuple[str, str]]:
    """Each one's kind and message, from some samples as the closest look sees them."""
    inputs = [each for each in map(input_of, descriptors) if isinstance(each, ImageInput)]
    if not inputs:
        return
    closest = max(inputs, key=lambda each: each.max_pixels)
    pixels, is_blank, is_sliced = look_at(samples, closest.reading)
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
