"""A model is exported only if the documented recipe reads its training images as fvsvm does."""

import numpy as np
import pytest
from imagecodecs import png_encode
from PIL import Image

import fvsvm
from fvsvm.exporting.model import require_exportable
from tests.exporting.models import SMALL, model_of, photo

RGB = photo(60, 70)


def with_alpha(alpha):
    return Image.fromarray(np.dstack([RGB, np.broadcast_to(np.uint8(alpha), RGB.shape[:2])]))


def saved_model(odd, **features):
    """Trained on forty plain photos and one odd one."""
    images = [photo(60, 70, seed) for seed in range(40)] + [odd]
    fitted = fvsvm.ImageEncoder({"preset": "fv_small"} | SMALL | features, 0, "cpu").fit(images)
    model_of(fitted._encoders).save("model.safetensors")
    return fvsvm.load("model.safetensors")


@pytest.mark.parametrize(
    ("image", "reason"),
    [
        (with_alpha(RGB[..., 0]), "transparency"),
        (with_alpha(RGB[..., 0]).convert("LA"), "transparency"),
        (Image.fromarray(RGB[..., 0] * np.uint16(257)), "more than 8 bits"),
    ],
)
def test_one_image_that_pillow_converts_otherwise_stops_the_export(image, reason):
    image.save("odd.png")
    with pytest.raises(fvsvm.FvsvmError, match=f"trained on images with {reason}"):
        require_exportable(saved_model("odd.png"), "it")


def test_an_image_in_memory_counts_too():
    with pytest.raises(fvsvm.FvsvmError, match="transparency"):
        require_exportable(saved_model(with_alpha(RGB[..., 0])), "it")


def test_a_later_slice_stops_the_export():
    with pytest.raises(fvsvm.FvsvmError, match="slice 2"):
        require_exportable(saved_model(RGB, slice=2), "it")


def test_opaque_alpha_and_16_full_bits_of_colour_do_not():
    with_alpha(255).save("opaque.png")
    for image in ("opaque.png", bytes(png_encode(RGB * np.uint16(257)))):
        require_exportable(saved_model(image), "it")
