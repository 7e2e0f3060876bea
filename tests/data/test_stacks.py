"""Stacks and animations, and deep images under a model that has no range."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import Image

import fvsvm
from fvsvm import FvsvmError
from fvsvm.data.images.loading import read_pixels
from fvsvm.data.images.normalization import PLAIN, ImageNormalization
from tests.conftest import stripes

STACK = np.stack([np.asarray(stripes(angle, 0).convert("L")) for angle in range(5)])
FRAMES = [*map(Image.fromarray, STACK)]
STRICT = ImageNormalization(strict=True)
SMALL = {"preset": "fv_small", "gaussians": 2, "pca_dim": 8, "vocabulary_descriptors": 500}


def read(image, reading=STRICT):
    pixels = read_pixels(image, 10**6, reading)
    return pixels.mean(2) * (1 if pixels.dtype == np.uint8 else 255)


def by_pillow(kind):
    first, *rest = map(Image.fromarray, STACK)  # Pillow leaves an encoder's options on an image
    return lambda: first.save("a", kind, save_all=True, append_images=rest, lossless=True)


def by_tifffile(values=STACK, **options):
    return lambda: tifffile.imwrite("a", values, **options)


def page_by_page():
    with tifffile.TiffWriter("a") as file:
        for values in STACK:
            file.write(values)
            file.write(values[::4, ::4], subfiletype=1)


@pytest.mark.parametrize(
    "save",
    [
        *map(by_pillow, ["GIF", "PNG", "WEBP", "TIFF"]),
        by_tifffile(),
        by_tifffile(STACK * np.uint16(257), imagej=True, metadata={"axes": "ZYX"}),
        by_tifffile(imagej=True, metadata={"axes": "CYX"}),
        by_tifffile(ome=True, metadata={"axes": "TYX"}),
        by_tifffile(np.stack([STACK] * 3, 3), photometric="rgb"),
        page_by_page,
    ],
)
def test_a_stack_is_refused_unless_a_slice_is_picked(save):
    save()
    with Image.open("a") as opened:
        for image in ("a", Path("a").read_bytes(), opened):
            with pytest.raises(FvsvmError, match=r"stack of 5 .* features\.slice"):
                read(image)
            found = read(image, ImageNormalization(slice=4, strict=True))
            np.testing.assert_allclose(found, STACK[3], atol=1e-3)
    with pytest.raises(FvsvmError, match="only 5 slices"):
        read("a", ImageNormalization(slice=6))
    np.testing.assert_allclose(read("a", PLAIN), STACK[0], atol=1e-3)


def test_a_slice_has_all_its_bands():
    tifffile.imwrite(
        "a.tif", np.stack([STACK, 255 - STACK], 1), imagej=True, metadata={"axes": "ZCYX"}
    )
    found = read_pixels("a.tif", 10**6, ImageNormalization((1, 2), 2, slice=3, strict=True))
    np.testing.assert_array_equal(found, np.dstack([STACK[2], 255 - STACK[2]]))


@pytest.mark.parametrize("imagej", [False, True])
def test_a_stack_that_is_cut_short_is_no_single_image(imagej):
    tifffile.imwrite("a.tif", STACK, imagej=imagej)
    with pytest.raises(FvsvmError, match="stack of 5"):
        read(Path("a.tif").read_bytes()[: 2 * STACK[0].size])


def test_previews_and_pyramids_are_no_slices():
    FRAMES[0].save("small.tif", append_images=[FRAMES[0].reduce(2), FRAMES[0].reduce(4)])
    FRAMES[0].save("a.mpo", save_all=True, append_images=FRAMES[1:2], quality=100)
    with tifffile.TiffWriter("levels.tif", ome=True) as file:
        file.write(STACK[0], subifds=1)
        file.write(STACK[0, ::2, ::2], subfiletype=1)
    for name in ("small.tif", "a.mpo", "levels.tif"):
        for reading in (STRICT, ImageNormalization(slice=2, strict=True)):
            np.testing.assert_allclose(read(name, reading), STACK[0], atol=2)


def test_a_saved_model_takes_its_slice_or_refuses_the_stack():
    by_pillow("TIFF")()
    with pytest.raises(FvsvmError, match=r"Most training images are stacks.*features\.slice"):
        fvsvm.ImageEncoder(SMALL).fit(["a"] * 3)
    for name, keys in (("plain", {}), ("picking", {"slice": 3})):
        fitted = fvsvm.ImageClassifier(SMALL | keys, device="cpu").fit(FRAMES[:4], [0, 1] * 2)
        fitted.save(name)
    model = fvsvm.load("picking")
    np.testing.assert_array_equal(model.decision_function("a"), model.decision_function(FRAMES[2]))
    with pytest.raises(FvsvmError, match=r"features\.slice"):
        fvsvm.load("plain").predict("a")


@pytest.mark.parametrize("kind", ["png", "grey png", "ppm"])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_a_deep_image_is_read_at_its_depth_or_refused(kind, bits):
    grey = np.round(STACK[0] * ((2**bits - 1) / 255)).astype(np.uint16)
    values = grey if kind == "grey png" else np.dstack([grey] * 3)
    ppm = b"P6 72 64 65535\n" + values.astype(">u2").tobytes()
    file = ppm if kind == "ppm" else bytes(png_encode(values))
    if bits in (10, 14):
        with pytest.raises(FvsvmError, match="convert it to 8 bits"):
            read(file)
    else:
        np.testing.assert_allclose(read(file), STACK[0], atol=0.1)


def test_training_stops_if_most_images_are_blank():
    blank = Image.new("L", (64, 64))
    fvsvm.ImageEncoder(SMALL).fit(FRAMES * 4 + [blank] * 19)
    with pytest.raises(FvsvmError, match="come out blank"):
        fvsvm.ImageEncoder(SMALL).fit(FRAMES * 4 + [blank] * 21)
