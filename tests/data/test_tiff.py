"""Each form of TIFF gives the pixels of its plain twin, or is refused."""

from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tifffile
from imagecodecs import tiff_decode
from PIL import Image

from fvsvm import FvsvmError
from fvsvm.data.images.loading import read_pixels
from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.data.images.statistics import beyond_rgb, fit_normalization
from fvsvm.data.manifest import Sample
from tests.conftest import stripes

PHOTO = stripes(0.3, 0).crop((0, 0, 69, 50))  # whose rows fill no whole number of bytes
RGB, GREY, CMYK = (np.asarray(PHOTO.convert(mode)) for mode in ("RGB", "L", "CMYK"))
ALPHA = np.where(np.arange(69) < 30, 0, np.full_like(GREY, 255))
ON_WHITE = np.where(ALPHA[..., None], RGB, 255)
TABLE = np.random.default_rng(0).integers(0, 256, (3, 256), np.uint16)
STRICT = ImageNormalization(strict=True)


def read(image="a.tif", reading=STRICT):
    pixels = read_pixels(image, 10**6, reading)
    return (pixels * (1.0 if pixels.dtype == np.uint8 else 255)).squeeze()


def save(values, planar=False, **options):
    if planar and values.ndim == 3:
        values, options["planarconfig"] = np.moveaxis(values, 2, 0), "separate"
    tifffile.imwrite("a.tif", values, metadata=None, **options)


def deep(values):
    return values * np.uint16(257)


FORMS = {
    "grey": (GREY, {}, GREY),
    "white is zero": (255 - GREY, {"photometric": "miniswhite"}, GREY),
    "deep white is zero": (deep(255 - GREY), {"photometric": "miniswhite"}, GREY),
    "one bit": (GREY > 128, {"photometric": "minisblack"}, 255 * (GREY > 128)),
    "one bit, white is zero": (GREY > 128, {"photometric": "miniswhite"}, 255 * (GREY <= 128)),
    "grey and an extra": (np.dstack([GREY, ALPHA]), {"extrasamples": [0]}, GREY),
    "rgb": (RGB, {"photometric": "rgb"}, RGB),
    "deep rgb": (deep(RGB), {"photometric": "rgb"}, RGB),
    "alpha": (np.dstack([RGB, ALPHA]), {"photometric": "rgb", "extrasamples": [2]}, ON_WHITE),
    "premultiplied": (
        np.dstack([RGB & ALPHA[..., None], ALPHA]),
        {"photometric": "rgb", "extrasamples": [1]},
        ON_WHITE,
    ),
    "alpha and an extra": (
        np.dstack([RGB, ALPHA, GREY]),
        {"photometric": "rgb", "extrasamples": [2, 0]},
        ON_WHITE,
    ),
    "palette": (GREY, {"photometric": "palette", "colormap": TABLE * 257}, TABLE.T[GREY]),
    "palette of 8 bits": (GREY, {"photometric": "palette", "colormap": TABLE}, TABLE.T[GREY]),
    "cmyk": (CMYK, {"photometric": "separated"}, RGB),
    "deep cmyk": (deep(CMYK), {"photometric": "separated"}, RGB),
    "cmyk and alpha": (
        np.dstack([CMYK, ALPHA]),
        {"photometric": "separated", "extrasamples": [2]},
        ON_WHITE,
    ),
}


@pytest.mark.parametrize("layout", [{"rowsperstrip": 7}, {"tile": (32, 32), "byteorder": ">"}])
@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("form", FORMS)
def test_a_form_is_read_however_it_is_laid_out(form, planar, compression, layout):
    values, options, clean = FORMS[form]
    save(values, planar, compression=compression, **options, **layout)
    np.testing.assert_allclose(read(), clean, atol=1e-3)


@pytest.mark.parametrize("photometric", ["minisblack", "miniswhite"])
@pytest.mark.parametrize("bits", [2, 4])
def test_a_depth_below_a_byte_is_scaled_as_libtiff_does(bits, photometric):
    save(GREY >> (8 - bits), bitspersample=bits, photometric=photometric)
    np.testing.assert_array_equal(
        read(), tiff_decode(Path("a.tif").read_bytes(), asrgb=True)[..., 0]
    )


@pytest.mark.parametrize("compression", ["group3", "group4"])
def test_a_fax_is_read(compression):
    Image.fromarray(GREY > 128).save("a.tif", compression=compression)
    np.testing.assert_array_equal(read(), 255 * (GREY > 128))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("layout", [{}, {"tile": (32, 32)}, {"planar": True}])
def test_ycbcr_is_converted_and_turned(layout, orientation):
    tags = [(274, "H", 1, orientation)]
    save(RGB, photometric="rgb", extratags=tags)
    upright = read()
    values = np.asarray(PHOTO.convert("YCbCr"))
    save(values, photometric="ycbcr", subsampling=(1, 1), extratags=tags, **layout)
    np.testing.assert_allclose(read(), upright, atol=4)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [*product(["L", "RGB", "YCbCr", "CMYK"], ["jpeg", "tiff_lzw"]), ("LAB", "tiff_lzw")],
)
def test_what_pillow_writes_is_read_as_pillow_reads_it(mode, compression):
    PHOTO.convert(mode).save("a.tif", compression=compression)
    with Image.open("a.tif") as image:
        np.testing.assert_array_equal(read(), image.convert("L" if mode == "L" else "RGB"))


def test_lab_in_jpeg_is_not_taken_for_ycbcr():
    PHOTO.convert("LAB").save("a.tif", compression="jpeg")
    by_libtiff = tiff_decode(Path("a.tif").read_bytes(), asrgb=True)
    np.testing.assert_array_equal(read(), by_libtiff[..., :3])


def test_inks_that_are_not_cmyk_are_refused():
    save(CMYK, photometric="separated", extratags=[(332, "H", 1, 2)])
    with pytest.raises(FvsvmError, match="not plain CMYK"):
        read()


@pytest.mark.parametrize("subfiletype", [0, 1])
@pytest.mark.parametrize("values", [RGB, GREY, deep(GREY)], ids=["rgb", "grey", "deep"])
def test_a_thumbnail_may_come_first(values, subfiletype):
    with tifffile.TiffWriter("a.tif") as file:
        file.write(RGB[::8, ::8], subfiletype=subfiletype)
        file.write(values)
    with Image.open("a.tif") as opened:
        for image in ("a.tif", Path("a.tif").read_bytes(), opened):
            np.testing.assert_allclose(read(image), RGB if values is RGB else GREY, atol=1e-3)


def test_a_thumbnail_does_not_stand_for_the_raw_data_below_it():
    with tifffile.TiffWriter("a.tif") as file:
        file.write(RGB[::8, ::8], subfiletype=1, subifds=1)
        file.write(deep(GREY), photometric="cfa")
    with pytest.raises(FvsvmError, match="camera raw"):
        read()


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits", "jpeg"])
@pytest.mark.parametrize("options", [{"photometric": "rgb"}, {"photometric": "ycbcr"}])
def test_a_file_that_is_cut_short_is_refused(options, compression):
    save(RGB, compression=compression, rowsperstrip=7, subsampling=(1, 1), **options)
    whole = Path("a.tif").read_bytes()
    for length in (8, len(whole) // 2, len(whole) - 40):
        with pytest.raises(FvsvmError, match="Cannot read"):
            read(whole[:length])


@pytest.mark.parametrize("any_bands", [False, True])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_channels_are_bands_to_every_descriptor_whatever_their_colour_table(scale, any_bands):
    table = {"colormap": TABLE * 257} if scale == 1 else {}
    channels = np.moveaxis(RGB, 2, 0) * scale
    tifffile.imwrite("a.tif", channels, imagej=True, metadata={"axes": "CYX"}, **table)
    reading = fit_normalization([Sample("", Path("a.tif"))], (), None, any_bands=any_bands)
    np.testing.assert_allclose(read(reading=reading), RGB, atol=1e-3)


def test_the_first_channel_stands_for_all_only_under_an_old_model():
    tifffile.imwrite("a.tif", np.moveaxis(deep(RGB), 2, 0), imagej=True, metadata={"axes": "CYX"})
    keys = {"ranges": ((0, 65535),), "integers": True}
    np.testing.assert_allclose(read(reading=ImageNormalization(**keys)), RGB[..., 0], atol=1e-3)
    with pytest.raises(FvsvmError, match="3 bands, and the model takes grey or RGB"):
        read(reading=ImageNormalization(**keys, strict=True))


@pytest.mark.parametrize(
    ("form", "lost"),
    [
        *((form, "") for form in ("rgb", "one bit", "cmyk", "palette")),
        ("palette of 8 bits", "a rare form of TIFF"),
        ("alpha", "transparency"),
        ("deep white is zero", "more than 8 bits"),
    ],
)
def test_a_model_knows_what_pillow_would_lose(form, lost):
    save(FORMS[form][0], **FORMS[form][1])
    assert beyond_rgb([Sample("a.tif", Path("a.tif"))]) == lost


def test_many_bands_are_not_shown_to_pillow_which_would_log_an_error(caplog):
    save(np.dstack([deep(RGB)] * 3), photometric="minisblack", planarconfig="contig")
    assert (beyond_rgb([Sample("a.tif", Path("a.tif"))]), caplog.messages) == ("", [])
