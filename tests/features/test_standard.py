"""``features=standard``, the default for images."""

import numpy as np
import pytest
import yaml
from PIL import Image
from scipy.ndimage import gaussian_filter

import fvsvm
from fvsvm.features.presets import parse_preset
from tests.conftest import run, stripes

SMALL = {"gaussians": 2, "pca_dim": 8, "scales": 2, "vocabulary_descriptors": 2000}


def blobs(seed, size=64):
    """A texture that says nothing about any class."""
    small = np.random.default_rng(seed).integers(0, 256, (8, 8), np.uint8)
    return np.asarray(Image.fromarray(small).resize((size, size), Image.BICUBIC))


def encoders_for(images, **keys):
    svm = fvsvm.SVMClassifier(eta=1, max_epochs=1, early_stopping=False)
    classifier = fvsvm.ImageClassifier(SMALL | keys, svm, random_state=0)
    model = classifier.fit(images, np.arange(len(images)) % 2).model_
    return {each.encoder.name: each.encoder for each in model.channels}


def test_it_tells_classes_that_differ_only_in_colour():
    tints = np.array([(1, 0.3, 0.2), (0.2, 0.7, 0.2)])  # of the same brightness
    images = [(blobs(n)[..., None] * tints[n % 2]).astype(np.uint8) for n in range(40)]
    labels = np.arange(40) % 2
    classifier = fvsvm.ImageClassifier(SMALL, random_state=0).fit(images[:24], labels[:24])
    assert classifier.score(images[24:], labels[24:]) == 1


@pytest.mark.parametrize(
    "form",
    [
        lambda grey: grey,
        lambda grey: np.dstack([grey] * 3),
        lambda grey: np.dstack([grey, grey ^ 1, grey]),  # as a JPEG file rounds
        lambda grey: np.dstack([grey / 255] * 3),
        lambda grey: grey.astype(np.uint16) * 200,
    ],
)
def test_grey_images_get_no_colour_channel(form):
    assert [*encoders_for([form(blobs(n)) for n in range(4)])] == ["sift", "symmetric_sift"]


def test_one_coloured_spot_among_many_grey_images_keeps_the_colour_channel():
    images = [np.dstack([blobs(n, 32)] * 3) for n in range(60)]
    images[np.random.default_rng(0).permutation(60)[-1]][4:8, 4:8] = 255, 0, 0
    assert "symmetric_color" in encoders_for(images, min_pixels=0)


@pytest.mark.parametrize(
    "keys",
    [
        {"descriptors": ["symmetric_color"]},
        {"descriptors": ["sift", "color"]},
        {"channels": {"symmetric_color": {"bands": [1]}}},
    ],
)
def test_a_colour_channel_that_is_asked_for_stays_for_grey_images(keys):
    assert "color" in [*encoders_for([blobs(n) for n in range(4)], **keys)][-1]


def test_colour_takes_16_of_many_bands():
    images = [np.dstack([blobs(64 * n + band, 24) for band in range(64)]) for n in range(4)]
    found = encoders_for(images, min_pixels=0)
    assert found["symmetric_color"].descriptor.reading.bands == tuple(range(3, 65, 4))
    assert len(found["sift"].descriptor.reading.bands) == 64


@pytest.mark.parametrize(
    ("sides", "areas"),
    [((16, 32), (144**2, 144**2)), ((200, 250), (200**2, 250**2)), ((32, 400), (144**2, 100_000))],
)
def test_the_range_of_sizes_narrows_to_that_of_the_images(sides, areas):
    for encoder in encoders_for([blobs(n, side) for n, side in enumerate(2 * sides)]).values():
        spec = encoder.descriptor.spec()
        assert (spec["min_pixels"], spec["max_pixels"]) == areas


def test_crops_of_many_sizes_keep_the_scale_that_tells_their_textures():
    random, labels = np.random.default_rng(0), np.arange(60) % 2
    noise = [random.normal(size=(side, side)) for side in random.integers(150, 310, 60)]
    blurred = [gaussian_filter(each, (1.5, 2.1)[c]) for each, c in zip(noise, labels, strict=True)]
    images = [(0.5 + each / each.std() / 8).clip(0, 1) for each in blurred]
    classifier = fvsvm.ImageClassifier(SMALL, random_state=0).fit(images[:30], labels[:30])
    assert classifier.score(images[30:], labels[30:]) > 0.95


def test_without_adapt_the_settings_stand():
    found = encoders_for([blobs(n) for n in range(4)], adapt=False)
    assert [each.descriptor.max_pixels for each in found.values()] == [100_000] * 3


def test_each_descriptor_has_its_own_layout_unless_a_key_sets_one_for_all():
    def layouts(**keys):
        settings = parse_preset(keys)
        own = (settings.channel(name) for name in ("sift", "symmetric_sift"))
        return [(each.position, each.intra, each.regions) for each in own]

    assert layouts() == [(True, True, ["1x1", "2x2"]), (False, False, ["1x1", "3x1"])]
    assert layouts(position=False, intra=True, regions="1x1") == [(False, True, ["1x1"])] * 2
    assert [intra for _, intra, _ in layouts(coder="bov")] == [False, False]


@pytest.mark.parametrize(
    ("command", "source", "preset"),
    [
        ("train", "folder", "standard"),
        ("train", "cifar10", "standard"),
        ("extract", "image_arrays", "standard"),
        ("train", "bags", "fv_bags"),
        ("study", "folder", "fv"),
        ("study", "cifar10", "fv_small"),
    ],
)
def test_it_is_the_default_for_images_but_not_in_a_study(command, source, preset):
    def features(*chosen):
        return yaml.safe_load(run(command, f"data={source}", *chosen, "--cfg", "job").out)[
            "features"
        ]

    assert features() == features(f"features={preset}")


def test_it_is_the_default_of_the_estimators():
    vectors = fvsvm.ImageEncoder(random_state=0).fit_transform([stripes(0, 0)])
    assert vectors.shape == (1, 64 * (5 * (1 + 2 * 64) + 2 * 4 * (1 + 2 * 62)))
    assert fvsvm.ImageClassifier().features == "standard"
