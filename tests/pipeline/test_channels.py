"""Several channels share one pass over the photos, and each gets what it would get alone."""

import io
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import fvsvm
from fvsvm.data.inputs import ImageInput
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.model.encoding import encode_images
from fvsvm.pipeline import vectors
from tests.conftest import NO_SEARCH, run, stripes, train, write_photos

NAMES = ["sift", "symmetric_sift", "color", "symmetric_color"]
CHANNELS = f"features.descriptors=[{','.join(NAMES)}]"
SMALL = {"preset": "fv_small", "gaussians": 2, "pca_dim": 8, "vocabulary_descriptors": 2000}


@pytest.fixture
def reads(monkeypatch):
    """How often each photo is decoded for a descriptor."""
    counts, read = Counter(), ImageInput.read
    monkeypatch.setattr(ImageInput, "read", lambda i, x: counts.update([str(x)]) or read(i, x))
    return counts


def test_each_channel_has_the_vector_that_it_has_alone(device):
    images = [stripes(0.3 * n, n, (64, 60 + n % 2)) for n in range(6)]
    channels = {"symmetric_color": {"stride": 6}}  # which then shares nothing with `color`

    def encoded(names):
        own = {name: channels[name] for name in names if name in channels}
        features = SMALL | {"descriptors": names, "channels": own, "position": True}
        return fvsvm.ImageEncoder(features, 0, device).fit_transform(images)

    np.testing.assert_array_equal(encoded(NAMES), np.hstack([encoded([n]) for n in NAMES]))


def test_plain_and_symmetric_sift_are_described_once(monkeypatch):
    image, calls, describe = stripes(0.3, 0), [], DenseSift.describe_compiled
    features = SMALL | {"descriptors": ["sift", "symmetric_sift"], "scales": 2}
    encoder = fvsvm.ImageEncoder(features, 0, "cpu").fit([image])
    monkeypatch.setattr(DenseSift, "describe_compiled", lambda *a: calls.append(describe(*a)))
    encoder.transform([image])
    assert len(calls) == 2


def test_a_run_decodes_a_photo_once_for_the_vocabularies_and_once_for_the_vectors(trained, reads):
    metrics = train(trained.photos, "run", "cache", CHANNELS, *NO_SEARCH)
    counts = metrics["samples"]
    assert Counter(reads.values()) == {2: counts["train"], 1: counts["val"] + counts["test"]}


def test_a_changed_channel_is_the_only_one_that_is_encoded_again(trained, monkeypatch):
    train(trained.photos, "first", "cache", CHANNELS, *NO_SEARCH)
    seen = set()

    def noting(encoders, *arguments, **options):
        seen.update(each.name for each in encoders)
        return encode_images(encoders, *arguments, **options)

    monkeypatch.setattr(vectors, "encode_images", noting)
    changed = CHANNELS, "features.channels.color.power=1", *NO_SEARCH
    train(trained.photos, "second", "cache", *changed)
    assert seen == {"color"}
    train(trained.photos, "fresh", "other", *changed)
    models = (Path(name, "model.safetensors").read_bytes() for name in ("second", "fresh"))
    assert len({*models}) == 1


def test_each_channel_is_stored_as_the_codes_that_it_has_alone(trained):
    def weights(name, *settings):
        train(trained.photos, name, f"{name}-cache", "compression=sq8", *settings)
        return [each.weight / each.weight.norm() for each in fvsvm.load(name).channels]

    _, both = weights(
        "both", "features.descriptors=[sift,color]", "features.channels.sift.pca_dim=8"
    )
    (alone,) = weights("alone", "features.descriptors=[color]")
    np.testing.assert_allclose(both, alone, atol=1e-6)


def test_a_broken_photo_drops_out_of_every_channel(tmp_path):
    photos = write_photos(tmp_path / "photos")
    whole = io.BytesIO()
    stripes(0, 99).save(whole, "png")
    (photos / "across" / "cut.png").write_bytes(whole.getvalue()[:200])
    metrics = train(photos, "run", "cache", CHANNELS, *NO_SEARCH)
    assert [Path(each["path"]).name for each in metrics["skipped"]] == ["cut.png"]


def test_a_model_that_has_one_channel_twice_is_evaluated(trained):
    data = "data=folder", f"data.root={trained.photos}", "cache_dir=cache"
    train(trained.photos, "other", trained.cache, "loss=ovr")
    fused = run("fuse", f"models=[{trained.folder},other]", *data, "output_dir=fused")
    assert fused.status == 0, fused.err
    assert run("evaluate", "model=fused", *data, "output_dir=scored").status == 0
