"""Ranges, missing values, bands and alpha."""

import io
import sys
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import Image

from fvsvm import FvsvmError
from fvsvm.data.images.loading import read_pixels
from fvsvm.data.images.normalization import PLAIN, ImageNormalization
from fvsvm.data.images.statistics import fit_normalization, image_statistics
from fvsvm.data.manifest import Sample
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.model.image_warnings import image_warnings
from tests.conftest import stripes

RANDOM = np.random.default_rng(0)
RGB = np.asarray(stripes(0.3, 0))
FIVE = RANDOM.integers(0, 256, (40, 48, 5), np.uint8)


def samples(images):
    return [Sample("", Path(each) if isinstance(each, str) else each) for each in images]


def learn(*images, bands=(), nodata=None, any_bands=True):
    return fit_normalization(samples(images), bands, nodata, any_bands=any_bands)


def read(image, reading=PLAIN):
    pixels = read_pixels(image, 10**6, reading)
    return pixels / 255 if pixels.dtype == np.uint8 else pixels


def noise(low, high, dtype, count=8):
    return list(RANDOM.uniform(low, high, (count, 32, 32)).astype(dtype))


def test_one_bright_pixel_leaves_the_rest_as_it_is():
    images = noise(0, 200, np.uint16)
    hot = images[0].copy()
    hot[0, 0] = 300
    reading = learn(*images)
    np.testing.assert_allclose(read(hot, reading)[1:, :, 0], hot[1:] / 255, atol=1e-6)


@pytest.mark.parametrize(
    ("low", "high", "dtype"), [(29_000, 31_000, "u2"), (-1000, 400, "i2"), (0.001, 0.003, "f4")]
)
@pytest.mark.parametrize("fault", ["none", "hot pixels", "a fill value", "an odd image"])
def test_the_range_is_that_of_the_ordinary_values(low, high, dtype, fault):
    images, far = noise(low, high, dtype), high + 12 * (high - low)
    for number, image in enumerate(images):
        part = {"hot pixels": image[:1, :2], "a fill value": image[:9]}.get(fault, image[:0])
        part[:] = far
        image[:] = (
            RANDOM.uniform(low, far, image.shape)
            if (fault, number) == ("an odd image", 0)
            else image
        )
        tifffile.imwrite(f"{number}.tif", image)
    ((black, white),) = learn(*(f"{number}.tif" for number in range(8))).ranges
    assert black == pytest.approx(low, abs=(high - low) / 50)
    assert high - (high - low) / 50 < white <= (high if fault != "an odd image" else 2 * high - low)


def test_everyday_images_need_no_range():
    assert (
        learn(RGB, RGB / 255, RGB[..., 0], np.dstack([RGB, np.full(RGB.shape[:2], 255, "u1")]))
        == PLAIN
    )


def test_a_range_of_whole_numbers_leaves_bytes_and_floats_to_one_alone():
    reading = learn(*noise(29_000, 31_000, np.uint16))
    for image in (RGB, RGB / 255):
        np.testing.assert_allclose(read(image, reading), RGB / 255, atol=1e-6)
    assert read(np.full((9, 9), 30_000.0), reading) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("mark", [-9999, np.nan, -3.4e38])
@pytest.mark.parametrize("is_tagged", [True, False])
def test_missing_values_take_the_mean_of_the_rest(mark, is_tagged):
    (whole,) = noise(100, 900, np.float32, 1)
    holed = np.where(np.arange(32) < 20, whole, np.float32(mark))
    tifffile.imwrite("a.tif", holed, extratags=[(42113, "s", 0, str(mark), True)] * is_tagged)
    reading = learn("a.tif", nodata=None if is_tagged else -9999.0)
    pixels = read("a.tif", reading)
    np.testing.assert_allclose(pixels[:, :20], read(whole, reading)[:, :20])
    np.testing.assert_allclose(pixels[:, 20:], pixels[:, :20].mean(), atol=1e-6)
    assert np.ptp(pixels) > 0.99


def test_a_colour_png_of_16_bits_keeps_them_all():
    Path("a.png").write_bytes(png_encode(RGB.astype(np.uint16)))
    np.testing.assert_allclose(read("a.png", learn("a.png")), RGB / 255, atol=1e-6)


FIRST = np.moveaxis(FIVE, 2, 0)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (FIVE, {"photometric": "minisblack", "planarconfig": "contig"}),
        (FIRST, {"photometric": "minisblack", "planarconfig": "separate"}),
        (FIVE.astype("u2"), {"photometric": "rgb", "planarconfig": "contig", "compression": "lzw"}),
        (FIVE, {}),
        (FIRST, {}),
        (FIRST[None], {"imagej": True, "metadata": {"axes": "ZCYX"}}),
        (FIRST, {"ome": True, "metadata": {"axes": "CYX"}}),
    ],
)
def test_the_bands_of_a_tiff_file(values, options):
    tifffile.imwrite("a.tif", values, **options)
    np.testing.assert_allclose(read("a.tif", learn("a.tif")), FIVE / 255, atol=1e-6)
    picked = read("a.tif", learn("a.tif", bands=[5, 1]))
    np.testing.assert_allclose(picked, FIVE[..., [4, 0]] / 255, atol=1e-6)


def test_the_bands_of_an_array_and_of_its_file():
    np.save("last.npy", FIVE)
    np.save("first.npy", FIRST)
    for image in (FIVE, "last.npy", "first.npy"):
        np.testing.assert_array_equal(read(image, learn(image)), FIVE / 255)
    with pytest.raises(FvsvmError, match="5 bands, and the model takes grey or RGB"):
        read(FIVE)
    with pytest.raises(FvsvmError, match="4 bands, and the model takes images of 5"):
        read(FIVE[..., :4], learn(FIVE, bands=[1]))
    with pytest.raises(FvsvmError, match="band 6, and the images have 5"):
        learn(FIVE, bands=[6])


def test_each_band_has_its_own_range():
    image = np.dstack([*noise(0, 1, "f4", 1), *noise(-50, 3000, "f4", 1)])
    assert np.ptp(read(image, learn(image)), axis=(0, 1)) == pytest.approx(1, abs=0.01)


def test_a_fourth_band_is_alpha_only_where_a_file_says_so():
    four = np.dstack([RGB, 0 * RGB[..., 0]])
    np.testing.assert_array_equal(read(four, learn(four)), four / 255)
    with pytest.raises(FvsvmError, match="no alpha"):
        read(four)
    four = FIVE[..., :4]
    tifffile.imwrite("band.tif", four, photometric="rgb", extrasamples=[0])
    tifffile.imwrite("alpha.tif", four, photometric="rgb", extrasamples=[2])
    np.testing.assert_array_equal(read("band.tif", learn("band.tif")), four / 255)
    assert learn("alpha.tif") == learn("band.tif", any_bands=False) == PLAIN
    np.testing.assert_array_equal(read("band.tif"), four[..., :3] / 255)
    np.testing.assert_array_equal(
        read("alpha.tif", learn("alpha.tif", bands=[4])), four[..., 3:] / 255
    )


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("mode", ["RGBA", "LA", "deep"])
def test_what_is_drawn_in_alpha_alone_stays_visible(mode, ink):
    strokes = 255 * (RGB[..., 0] > 150).astype(np.uint8)
    values = np.dstack([np.full_like(RGB, ink), strokes])
    if mode == "deep":
        tifffile.imwrite("a.png", values * np.uint16(257), photometric="rgb", extrasamples=[2])
    else:
        Image.fromarray(values).convert(mode).save("a.png")
    np.testing.assert_allclose(read("a.png")[..., 0], strokes / 255 if ink else 1 - strokes / 255)


def test_an_image_that_is_clear_all_over_shows_its_colours():
    Image.fromarray(np.dstack([RGB, 0 * RGB[..., 0]])).save("a.png")
    np.testing.assert_array_equal(read("a.png"), RGB / 255)


def test_heic_is_read_upright_or_asks_for_its_extra(monkeypatch):
    exif, file = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    stored = pillow_heif.from_pillow(Image.fromarray(np.rot90(RGB)))
    stored.save(file, quality=-1, chroma=444, exif=exif.tobytes())
    Path("a.HEIC").write_bytes(file.getvalue())
    np.testing.assert_allclose(read("a.HEIC"), RGB / 255, atol=0.02)
    assert "HEIF" not in Image.OPEN
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(FvsvmError, match="heic extra"):
        read("a.HEIC")


def test_a_sample_is_read_once_for_its_statistics():
    Image.fromarray(RGB).save("a.png")
    listed = samples(["a.png"])
    first = image_statistics(listed, PLAIN)
    Path("a.png").unlink()
    assert image_statistics(listed, PLAIN) == first != image_statistics(samples(["a.png"]), PLAIN)


def test_statistics_give_the_size_and_whether_most_are_blank():
    Image.new("L", (3000, 2000), 9).save("a.jpg")
    assert image_statistics(samples(["a.jpg", "a.jpg", RGB]), PLAIN) == (6_000_000, True, False)
    assert image_statistics(samples(["a.jpg", RGB, RGB]), PLAIN) == (64 * 72, False, False)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("shape", "options", "is_sliced"),
    [
        ((5, 40, 48), {"imagej": True, "metadata": {"axes": "ZYX"}}, True),
        ((5, 2, 40, 48), {"ome": True, "metadata": {"axes": "TCYX"}}, True),
        ((5, 40, 48, 3), {"photometric": "rgb"}, True),
        ((5, 40, 48), {"metadata": None}, True),  # bare pages
        ((5, 40, 48), {"imagej": True, "metadata": {"axes": "CYX"}}, False),
        ((5, 40, 48), {}, False),  # an array of bands
        ((40, 48, 5), {}, False),
        ((40, 48), {}, False),
    ],
)
def test_a_look_tells_whether_slices_go_unread(shape, options, is_sliced, dtype):
    tifffile.imwrite("a.tif", RANDOM.integers(0, 256, shape, dtype), **options)
    reading = PLAIN if is_sliced else learn("a.tif", "a.tif")
    assert image_statistics(samples(["a.tif"]), reading).is_sliced == is_sliced


def test_a_thumbnail_is_no_slice():
    Image.fromarray(RGB).save("a.tif", append_images=[Image.fromarray(RGB[::4, ::4])])
    assert not image_statistics(samples(["a.tif"]), PLAIN).is_sliced


def test_a_model_that_takes_the_first_slice_unasked_warns_of_any_stack():
    tifffile.imwrite("a.tif", np.moveaxis(FIVE, 2, 0), imagej=True, metadata={"axes": "ZYX"})
    for images, kinds in ((["a.tif", RGB, RGB], ["sliced"]), ([RGB], [])):
        assert [kind for kind, _ in image_warnings([DenseSift()], samples(images))] == kinds


@pytest.mark.parametrize(
    "spec", [{"bands": [0]}, {"bands": [7], "band_count": 3}, {"ranges": [[1, 1]]}, {"tile": 0.5}]
)
def test_a_saved_reading_is_checked(spec):
    with pytest.raises(ValueError, match="not as it should be"):
        ImageNormalization.restore(spec)


@pytest.mark.parametrize("suffix", ["tif", "npy"])
@pytest.mark.parametrize("shape", [(32, 32, 13), (48, 64, 20), (48, 64, 13), (16, 16, 200)])
@pytest.mark.parametrize("axis", [0, 2])
def test_a_saved_array_may_have_its_bands_first_or_last(suffix, shape, axis):
    values = RANDOM.integers(0, 256, shape, np.uint8)
    save = np.save if suffix == "npy" else tifffile.imwrite
    save(file := f"a.{suffix}", np.moveaxis(values, 2, axis))
    np.testing.assert_array_equal(read(file, learn(file)), values / 255)


def test_an_array_file_whose_bands_may_be_at_either_end_is_refused():
    np.save("a.npy", np.zeros((48, 64, 200), np.uint8))
    with pytest.raises(FvsvmError, match="does not tell where its bands are"):
        read("a.npy")


def test_a_stack_with_an_axis_of_one_keeps_its_bands_and_nothing_is_logged(caplog):
    tifffile.imwrite("a.tif", np.moveaxis(FIVE, 2, 0)[None])
    np.testing.assert_array_equal(read("a.tif", learn("a.tif")), FIVE / 255)
    tifffile.imwrite("b.tif", np.dstack([FIVE] * 3), planarconfig="contig")
    assert (learn("b.tif").band_count, caplog.messages) == (15, [])


def test_a_gap_in_8_bits_is_filled_only_by_a_model_that_knows_of_it():
    values = np.full((8, 8, 3), 100, np.uint8)
    values[0], values[1, 0] = 255, (255, 0, 0)
    tifffile.imwrite("a.tif", values, extratags=[(42113, "s", 0, "255", True)])
    assert learn("a.tif") == learn(values, nodata=255.0) == ImageNormalization(nodata=255)
    np.testing.assert_allclose(
        255 * read("a.tif", learn("a.tif"))[:2, 0], [[103, 98, 98], [255, 0, 0]]
    )
    np.testing.assert_array_equal(read("a.tif"), values / 255)


def test_a_rare_bright_image_keeps_its_detail():
    (bright,) = noise(2000, 4000, np.uint16, 1)
    reading = learn(bright, *noise(0, 200, np.uint16, 40))
    assert reading.ranges == ((0, 255),)
    np.testing.assert_allclose(read(bright, reading)[..., 0], bright / 255, rtol=1e-6)
