"""Files, PIL images and arrays give the same upright pixels."""

import io
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import fvsvm
from fvsvm import FvsvmError
from fvsvm.data.images import pixels as pixels_module
from fvsvm.data.images.loading import UnreadableImageError, as_image_list, read_pixels
from tests.conftest import stripes

PHOTO = stripes(0.3, 0)
RGB, GREY = np.asarray(PHOTO), np.asarray(PHOTO.convert("L"))
# How each orientation stores an upright image, by where the EXIF standard puts row and column 0.
STORED = [
    *(RGB, RGB[:, ::-1], RGB[::-1, ::-1], RGB[::-1]),
    *(each.swapaxes(0, 1) for each in (RGB, RGB[:, ::-1], RGB[::-1, ::-1], RGB[::-1])),
]


def read(image):
    pixels = read_pixels(image, 100_000)
    return pixels / 255 if pixels.dtype == np.uint8 else pixels


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp", "a.jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied(orientation, name):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"quality": 100, "subsampling": 0} if name == "a.jpg" else {"lossless": True}
    Image.fromarray(STORED[orientation - 1]).save(name, exif=exif, **options)
    for image in (name, Image.open(name)):
        np.testing.assert_allclose(read(image), RGB / 255, atol=0.02 * (name == "a.jpg"))


def test_a_photo_is_turned_though_its_other_tags_cannot_be_written_again():
    entries = [(0x0112, 3, 1, struct.pack("<HH", 6, 0)), (0x011A, 2, 4, b"odd\0")]  # a text as dpi
    tags = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(entries)) + tags + bytes(4)
    Image.fromarray(STORED[5]).save("a.png", exif=exif)
    opened = Image.open("a.png")
    for image in ("a.png", opened):
        np.testing.assert_array_equal(read(image), RGB / 255)
    np.testing.assert_array_equal(opened, STORED[5])


def test_damaged_exif_does_not_cost_the_photo():
    PHOTO.save("a.png", exif=b"Exif\0\0no tags at all")
    np.testing.assert_array_equal(read("a.png"), RGB / 255)


@pytest.mark.parametrize(
    "name", ["a.WebP", "a.avif", "a.TIFF", "a.bmp", "a.gif", "a.ppm", "a.jfif", "a.jp2"]
)
def test_a_format_is_told_by_its_contents(name):
    grey = Image.fromarray(GREY)
    grey.save(name, **({"quality": 100} if name in ("a.avif", "a.jfif") else {"lossless": True}))
    for path in (name, "wrong.png", "wrong.heic"):
        Path(path).write_bytes(Path(name).read_bytes())
        np.testing.assert_allclose(read(path).mean(2), GREY / 255, atol=0.02)


@pytest.mark.parametrize("mode", ["1", "L", "P", "CMYK", "LA"])
def test_a_mode_gives_the_vector_of_its_rgb_twin(mode, trained):
    PHOTO.convert(mode).save("a.tif")
    found, twin = fvsvm.load(trained.folder).transform(
        ["a.tif", PHOTO.convert(mode).convert("RGB")]
    )
    assert found @ twin > 0.999


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize("white", [255, 4095, 65535])
def test_deep_grey_is_scaled_not_clipped(name, white):
    values = np.rint(GREY / 255 * white).astype(np.uint16)
    Image.fromarray(values).save(name)
    for image in (name, values):
        np.testing.assert_allclose(read(image)[..., 0], GREY / 255, atol=2e-4)


@pytest.mark.parametrize("clean", [GREY, RGB], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("kind", "white"), [("f4", 1), ("f4", 255), ("f8", 1), ("u2", 4095), ("u2", 65535)]
)
def test_deep_tiff_is_scaled_not_clipped(clean, kind, white):
    tifffile.imwrite("a.tif", (clean / 255 * white).astype(kind), photometric=clean.ndim - 1)
    np.testing.assert_allclose(read("a.tif").squeeze(), clean / 255, atol=4e-3)


def test_a_deep_tiff_is_turned_too():
    tags = [(0x0112, "H", 1, 6)]
    tifffile.imwrite("a.tif", np.float32(STORED[5] / 255), photometric="rgb", extratags=tags)
    np.testing.assert_allclose(read("a.tif"), RGB / 255, atol=1e-6)


@pytest.mark.parametrize("mode", ["L", "RGBA", "I;16"])
def test_an_uncompressed_tiff_on_its_side_is_turned(mode):
    stored = Image.fromarray(STORED[5]).convert("L")
    stored.convert(mode).save("a.tif", tiffinfo={0x0112: 6})
    for image in ("a.tif", Image.open("a.tif")):
        np.testing.assert_allclose(read(image)[..., 0], GREY / 255, atol=1e-6)


FULL = np.full((*GREY.shape, 1), 255)


@pytest.mark.parametrize(
    ("values", "kind", "options", "clean"),
    [
        (RGB, "u2", {"photometric": "rgb"}, RGB),
        (RGB * 16.059, "u2", {"photometric": "rgb", "compression": "lzw"}, RGB),
        (RGB.transpose(2, 0, 1) * 257.0, "u2", {"photometric": "rgb", "planarconfig": 2}, RGB),
        (GREY / 255, "f4", {"byteorder": ">", "compression": "zlib"}, GREY),
        (GREY * 257.0, "u4", {}, GREY),
        ((255 - GREY) * 257.0, "u2", {"photometric": "miniswhite"}, GREY),
        (np.dstack([RGB, FULL]) * 16.059, "u2", {"extrasamples": [2]}, RGB),
        (np.dstack([RGB, FULL / 3]) / 255, "f4", {"extrasamples": [0]}, RGB),
        (np.dstack([RGB, FULL]) / 510, "f4", {"extrasamples": [1]}, RGB / 2 + 127.5),
    ],
)
def test_the_rarer_forms_of_tiff(values, kind, options, clean):
    colour = {"photometric": "rgb"} if "extrasamples" in options else {}
    tifffile.imwrite("a.tif", values.astype(kind), **colour | options)
    np.testing.assert_allclose(read("a.tif").squeeze(), clean / 255, atol=1e-3)


def test_floats_of_another_range_are_scaled_to_fit():
    Image.fromarray(np.float32([[-1, 0, 3, np.nan, -3.4e38]])).save("a.tif")
    np.testing.assert_allclose(read("a.tif").ravel(), [0, 0.25, 1, 0.25, 0.25])


def test_transparency_lies_over_white():
    rgba = np.array([[[0, 0, 0, 0], [10, 20, 30, 255], [0, 0, 0, 51]]], np.uint8)
    Image.fromarray(rgba).save("a.png")
    for image in ("a.png", rgba, rgba / 255, rgba.astype(np.uint16) * 257):
        expected = [[[255] * 3, [10, 20, 30], [204] * 3]]
        np.testing.assert_allclose(read(image) * 255, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("depth", "colour", "row", "clear"),
    [
        (4, 0, "50", "0005"),
        (8, 0, "0500", "0005"),
        (16, 0, "80000000", "8000"),
        (16, 2, "8000" * 3 + "0000" * 3, "8000" * 3),
    ],
)
def test_a_transparent_value_is_white_at_any_depth(depth, colour, row, clear):
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", 2, 1, depth, colour, 0, 0, 0),
        b"tRNS" + bytes.fromhex(clear),
        b"IDAT" + zlib.compress(bytes.fromhex(f"00{row}")),
        b"IEND",
    )
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    Path("a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    assert read("a.png").mean(2).tolist() == [[1, 0]]


@pytest.mark.parametrize("name", ["a.gif", "a.tif", "a.png", "a.webp"])
def test_the_first_frame_is_read(name):
    first, second = Image.fromarray(GREY), Image.fromarray(255 - GREY)
    first.save(name, save_all=True, append_images=[second], lossless=True)
    np.testing.assert_allclose(read(name).mean(2), GREY / 255, atol=1e-6)


@pytest.mark.parametrize("twin", [PHOTO, RGB / 255, RGB.astype(np.uint16) * 257, torch.tensor(RGB)])
def test_images_and_arrays_give_the_same_pixels(twin):
    np.testing.assert_allclose(read(twin), RGB / 255, atol=1e-6)


def test_a_large_photo_comes_at_a_reduced_size(monkeypatch):
    monkeypatch.setattr(pixels_module, "_LARGE", 10**7)
    for name, shape in (("a.jpg", (750, 1000, 3)), ("a.bmp", (600, 800, 3))):
        PHOTO.resize((4000, 3000), Image.Resampling.NEAREST).save(name)
        assert read(name).shape == shape


@pytest.mark.filterwarnings("ignore:Image size")
def test_a_phones_200_megapixels_are_within_the_limit():
    Image.new("L", (16320, 12240), 51).save("a.jpg")
    assert read("a.jpg").mean() == pytest.approx(0.2)


@pytest.mark.parametrize(
    "array", [RGB * 1.0, RGB.astype(int), RGB.T, RGB[:0], RGB * np.nan, np.array([["a"]])]
)
def test_an_ambiguous_array_is_refused(array):
    with pytest.raises(FvsvmError, match="use "):
        read(array)


def test_one_image_is_told_from_a_stack():
    lengths = [len(as_image_list(x)) for x in ("a.png", PHOTO, RGB, GREY, np.stack([GREY] * 5))]
    assert lengths == [1, 1, 1, 1, 5]
    with pytest.raises(FvsvmError, match="channels last"):
        as_image_list(RGB.T)


def test_an_unreadable_file_has_a_reason(tmp_path):
    PHOTO.save("whole.jpg")
    PHOTO.save("script.png", "EPS")
    PHOTO.save("thumbnail.NEF", "TIFF")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:1000])
    (tmp_path / "phone.jpg").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    (tmp_path / "empty.jpg").touch()
    reasons = {
        "cut.jpg": "truncated",
        "empty.jpg": "empty file",
        "script.png": "not an image",
        "absent.jpg": "No such file",
        "phone.jpg": "File size too small",
        "thumbnail.NEF": "camera raw is not supported; convert it",
    }
    for name, reason in reasons.items():
        with pytest.raises(UnreadableImageError, match=reason):
            read(name)
    with pytest.raises(UnreadableImageError, match="truncated"):
        read(Image.open("cut.jpg"))


@pytest.mark.parametrize(
    ("suffix", "dtype"), [("jpg", np.uint8), ("png", np.uint16), ("tif", np.float32)]
)
def test_a_files_bytes_give_the_pixels_of_the_file(suffix, dtype):
    values = (np.random.default_rng(0).random((300, 400)) * 200).astype(dtype)
    Image.fromarray(values).save(path := Path(f"a.{suffix}"))
    expected = read_pixels(path, 2000)
    assert (len(expected) < 300) == (suffix == "jpg")  # decoded at a reduced size
    for encoded in (path.read_bytes(), bytearray(path.read_bytes())):
        np.testing.assert_array_equal(read_pixels(encoded, 2000), expected)


def test_the_bytes_of_camera_raw_are_not_read_as_their_thumbnail():
    tifffile.imwrite("a.tif", RGB, subfiletype=1)
    with pytest.raises(UnreadableImageError, match="camera raw"):
        read_pixels(Path("a.tif").read_bytes(), 2000)


def test_an_open_file_is_read_whole_and_left_where_it_stood():
    PHOTO.save(file := io.BytesIO(), "PNG")
    end = file.tell()
    (image,) = as_image_list(file)
    np.testing.assert_array_equal(read_pixels(image, 10**6), np.asarray(PHOTO))
    assert file.tell() == end
