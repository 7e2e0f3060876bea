"""Masks are left out, and photos that are only named like them stay."""

import io
import re

import numpy as np
import pytest
from PIL import Image

from fvsvm import FvsvmError
from tests.conftest import stripes
from tests.data.sets import packed, read, write

PHOTO = stripes(0.3, 0)
MASK = Image.fromarray(255 * np.tri(64, 72, dtype=np.uint8))
SOFT = Image.fromarray(
    np.clip(np.asarray(MASK) + np.eye(64, 72, 1) * np.arange(72), 0, 255).astype("u1")
)


def files(forms, classes=("cat", "dog")):
    found = {}
    for form, image in forms.items():
        image.save(file := io.BytesIO(), "JPEG" if form.endswith("jpg") else "PNG", quality=90)
        found |= {form.format(c=c, n=n): file.getvalue() for c in classes for n in range(3)}
    return found


def names(manifest):
    return {sample.name for sample in manifest.samples}


@pytest.mark.parametrize("mask", [MASK, SOFT, MASK.convert("P"), Image.new("L", MASK.size)])
@pytest.mark.parametrize(
    "form",
    [
        "{c}/{n}.png",
        "{c}/{n}_mask.png",
        "{c}/{n}_mask_1.png",
        "{c}/{n}-lesion.png",
        "{c}/masks/{n}.png",
        "{c}/gt_{n}.png",
        "{c}/SegmentationClass/{n}.png",
    ],
)
def test_masks_are_left_out(form, mask):
    photos = files({"{c}/{n}.jpg": PHOTO})
    write({"set.zip": packed(photos | files({form: mask}), ".zip")})
    manifest = read("folder", root="set.zip")
    assert names(manifest) == set(photos)
    assert "left out: 6" in manifest.masks


def test_a_photo_may_have_several_masks_and_they_may_be_jpeg_files():
    photos, bars = (
        files({"{c}/{n}.png": PHOTO}),
        Image.fromarray(np.uint8(np.indices((64, 72)).sum(0) // 9 % 2 * 255)),
    )
    write(
        photos | files({"{c}/{n}.bmp": MASK, "{c}/{n}.gif": MASK, "{c}/masks/{n}.jpg": bars}), "set"
    )
    assert names(read("folder", root="set")) == set(photos)


@pytest.mark.parametrize(
    ("forms", "classes"),
    [
        ({"{c}/{n}.jpg": PHOTO, "{c}/{n}.png": stripes(1, 1).convert("L")}, ("cat", "dog")),
        ({"{c}/{n}.jpg": PHOTO, "{c}/{n}_mask.png": stripes(1, 1)}, ("cat", "dog")),
        ({"{c}/{n}.jpg": PHOTO, "{c}/{n}.png": MASK.resize((30, 30), 0)}, ("cat", "dog")),
        ({"{c}/{c}_{n}.png": PHOTO}, ("cat", "mask", "labels")),
        ({"{c}/{n}.png": PHOTO, "mask/sign1{n}.png": MASK}, ("cat", "mask")),
        ({"{c}/{n}.png": MASK, "{c}/{n}_turned.png": MASK}, ("cat", "labels")),  # drawings
    ],
)
def test_photos_that_are_named_like_masks_stay(forms, classes):
    write(given := files(forms, classes), "set")
    manifest = read("folder", root="set")
    assert (names(manifest), manifest.masks) == (set(given), None)


@pytest.mark.parametrize(
    ("form", "image"), [("masks/{n}.png", MASK), ("{c}/{n}_mask.png", PHOTO.convert("L"))]
)
def test_a_doubt_is_refused_with_a_pattern_that_settles_it(form, image):
    write((photos := files({"{c}/{n}.jpg": PHOTO})) | files({form: image}), "set")
    with pytest.raises(FvsvmError, match="mask") as error:
        read("folder", root="set")
    pattern = re.search(r"data\.exclude=\[(.*)\]", str(error.value))[1]
    assert names(read("folder", root="set", exclude=[pattern])) == set(photos)


def test_a_list_keeps_the_files_that_it_names():
    given = files({"{c}/{n}.jpg": PHOTO, "{c}/{n}_mask.png": MASK})
    write(given | {"list.csv": "".join(f"{name},{name[:3]}\n" for name in given)})
    assert names(read("list", train="list.csv")) == set(given)


@pytest.mark.parametrize(
    ("source", "suffix", "text"),
    [("voc", "xml", "<a><object><name>eel</name></object></a>"), ("yolo", "txt", "0 .5 .5 .5 .5")],
)
def test_a_mask_does_not_borrow_the_labels_of_its_photo(source, suffix, text):
    labels = {f"{n}.{suffix}": text for n in range(3)}
    write(files({"{n}.jpg": PHOTO, "{n}.png": MASK}) | labels, "set")
    assert sorted(name[:5] for name in names(read(source, root="set"))) == [
        "0.jpg",
        "1.jpg",
        "2.jpg",
    ]


@pytest.mark.parametrize(
    ("photo", "mask"),
    [
        ("{c}/images/{n}.png", "{c}/targets/{n}.png"),
        ("{c}/img{n}.png", "{c}/m_img{n}.png"),
        ("{c}/{n}_training.png", "{c}/{n}_manual.png"),
        ("{c}/{n}.png", "{c}/{n}.jpg"),
    ],
)
def test_flat_files_that_are_numbered_like_the_photos_are_refused_with_a_cure(photo, mask):
    write((photos := files({photo: PHOTO})) | files({mask: MASK}), "set")
    with pytest.raises(FvsvmError, match="may be the mask of") as refusal:
        read("folder", root="set")
    pattern = re.search(r"exclude=\[(.*)\]", str(refusal.value))[1]
    assert names(read("folder", root="set", exclude=[pattern])) == set(photos)
