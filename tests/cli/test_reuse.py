"""Extraction, a reused vocabulary, and the fusion of saved models."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import fvsvm
from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.model import encoding
from fvsvm.pipeline import encoders
from tests.conftest import ANGLES, NO_SEARCH, TINY, run, stripes, train, write_photos
from tests.problems import blobs, several_labels

FEATURES = [each for each in TINY if not each.startswith("sgd")]


def results(command, output, *arguments):
    result = run(command, "cache_dir=cache", f"output_dir={output}", *arguments)
    assert result.status == 0, result.err
    return json.loads(Path(output, "metrics.json").read_text()) | {"notes": result.err}


def folder(photos):
    return "data=folder", f"data.root={photos}"


def test_extracted_vectors_open_in_numpy_and_train_the_same_model(trained):
    results("extract", "out", *folder(trained.photos), *FEATURES)
    vectors, labels, paths = (np.load(f"out/{n}.npy") for n in ("vectors", "labels", "paths"))
    model = fvsvm.load(trained.folder)
    np.testing.assert_allclose(vectors, model.transform(paths.tolist()), atol=1e-6)
    assert labels.tolist() == [Path(path).parent.name for path in paths]
    again = results("train", "run", "data=vectors", "data.root=out", "sgd.max_epochs=8")
    assert again["samples"] == trained.metrics["samples"]
    assert paths[0] in Path("run/predictions.csv").read_text()
    found = fvsvm.load("run").decision_function(vectors)
    np.testing.assert_allclose(found, model.decision_function(paths.tolist()), atol=1e-4)


def test_extraction_lists_what_it_skips_and_replaces_nothing(photos):
    (photos / "down/4.png").write_text("damaged")
    found = results("extract", "out", *folder(photos), *FEATURES)
    assert [Path(each["path"]).name for each in found["skipped"]] == ["4.png"]
    assert {len(np.load(f"out/{n}.npy")) for n in ("vectors", "labels", "paths", "splits")} == {29}
    other = run("extract", *folder(photos), *FEATURES, "seed=1", "output_dir=out")
    assert "overwrite=true" in other.err


def test_photos_without_classes_are_extracted(trained):
    results("extract", "out", *folder(trained.photos / "down"), *FEATURES)
    assert np.load("out/labels.npy").tolist() == [""] * len(np.load("out/vectors.npy")) == [""] * 10


def test_a_passing_read_error_is_neither_cached_nor_misaligns_the_channels(trained, monkeypatch):
    read, both = encoding.read_input, [*FEATURES, "features.descriptors=sift+color"]
    color = *FEATURES, "features.descriptors=color"

    def flaky(descriptor, path, mirror):
        if descriptor.name == "sift" and path.name == "3.png":
            return UnreadableImageError(path, "Input/output error")
        return read(descriptor, path, mirror)

    with monkeypatch.context() as patch:
        patch.setattr(encoding, "read_input", flaky)
        for command in ("extract", "train"):
            with monkeypatch.context() as sound:  # the cache has all of one channel
                sound.setattr(encoding, "read_input", read)
                run(command, *folder(trained.photos), *color, "cache_dir=cache")
            found = run(command, *folder(trained.photos), *both, "cache_dir=cache")
            assert "3.png could be read at one time and not at another" in found.err
    assert not results("extract", "out", *folder(trained.photos), *both)["skipped"]


def test_a_vocabulary_is_reused_from_a_run_or_an_extraction(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(encoders, "fit_vocabulary", lambda *_: pytest.fail("learned again"))
    others = write_photos(tmp_path / "others", 5, {"a": 0.4, "b": 1.2})
    results("extract", "out", *folder(others), f"features.from_model={trained.folder}")
    train(others, "run", "cache", "features.from_model=out", "features.gaussians=5")
    first, second = (fvsvm.load(path).transform(stripes(0, 0)) for path in (trained.folder, "run"))
    np.testing.assert_array_equal(first, second)


def test_a_changed_source_of_the_vocabulary_is_another_run(trained):
    train(trained.photos, "source", "cache", *NO_SEARCH)
    train(trained.photos, "run", "cache", "features.from_model=source", *NO_SEARCH)
    train(trained.photos, "source", "cache", "seed=1", "overwrite=true", *NO_SEARCH)
    with pytest.raises(AssertionError, match="overwrite=true"):
        train(trained.photos, "run", "cache", "features.from_model=source", *NO_SEARCH)


@pytest.mark.parametrize("shared", [False, True])
def test_models_that_each_lack_a_class_fuse_into_one_that_has_all(shared, trained, tmp_path):
    for name, classes in (("a", ["across", "down"]), ("b", ["slanted", "down"])):
        photos = write_photos(tmp_path / f"{name} photos", 10, {c: ANGLES[c] for c in classes}, 20)
        train(photos, name, "cache", *[f"features.from_model={trained.folder}"] * shared)
    found = results("fuse", "ab", "models=[a,b]", *folder(trained.photos))
    model = fvsvm.load("ab")
    assert model.classes == ["across", "down", "slanted"]
    assert found["test"]["top1"] == 1
    assert model.predict([stripes(angle, 77) for angle in ANGLES.values()]).tolist() == [*ANGLES]
    assert model.transform(stripes(0, 0)).shape == (1, 256 if shared else 512)
    assert (
        results("evaluate", "scored", "model=ab", *folder(trained.photos))["test"] == found["test"]
    )


@pytest.mark.parametrize(("x", "y"), [blobs(900, 4, 16, signal=0.8), several_labels(900)])
def test_a_model_of_noise_gets_little_weight(x, y):
    np.savez("good.npz", x=x[:450], y=y[:450])
    np.savez("noise.npz", x=x[:450], y=np.random.default_rng(0).permutation(y[:450]))
    for name in ("good", "noise"):
        alone = results("train", name, "data=vectors", f"data.root={name}.npz", "sgd.patience=3")
    np.savez("weigh.npz", x=x[450:], y=y[450:])
    found = results("fuse", "both", "models=[good,noise]", "data=vectors", "data.root=weigh.npz")
    key = "top1" if y.ndim == 1 else "map"
    assert found["test"][key] > 0.9 > alone["test"][key] + 0.3
    assert found["models"][0]["share"] > 0.6
    same = results("fuse", "same", "models=[good,noise]", "data=vectors", "data.root=good.npz")
    assert "helped to train good" in same["notes"]
    assert (same["val"], same["models"][0]["share"]) == (None, 0.5)


def test_fusion_refuses_what_cannot_be_joined(trained, tmp_path):
    np.savez("set.npz", *blobs(100)[:1], y=blobs(100)[1])
    results("train", "vectors", "data=vectors", "data.root=set.npz", "sgd.max_epochs=2")
    photos, model = folder(trained.photos), trained.folder
    assert "two or more" in run("fuse", f"models=[{model}]", *photos).err
    assert "trained on vectors" in run("fuse", f"models=[{model},vectors]", *photos).err
    assert "no features to reuse" in run("train", *photos, "features.from_model=vectors").err
    np.savez("wide.npz", x=np.eye(256), y=np.arange(256) % 2)
    vectors = "data=vectors", "data.root=wide.npz"
    assert "its own vectors" in run("fuse", f"models=[{model},vectors]", *vectors).err
    train(trained.photos, "läufe (1)", "cache", "seed=1")
    assert "split this data differently" in run("fuse", f"models=[{model}, läufe (1)]", *photos).err
    others = folder(write_photos(tmp_path / "others", 5, {"a": 0.4, "b": 1.2}))
    assert "no validation samples" in run("fuse", f"models=[{model},{model}]", *others).err


def test_under_one_vocabulary_only_new_and_changed_photos_are_encoded(trained, photos):
    given = *folder(photos), f"features.from_model={trained.folder}"
    (photos / "across/3.png").write_text("damaged")
    results("extract", "first", *given)
    stripes(0.3, 1).save(photos / "across/00.png")
    stripes(0.7, 1).save(photos / "down/5.png")
    for name, count in (("second", 3), ("third", 31)):
        notes = results("extract", name, *given, f"seed={count}")["notes"]
        assert sum(map(int, re.findall(r"Vectors \(\w+\): +0%.*? 0/(\d+)", notes))) == count
        exact = fvsvm.load(trained.folder).transform(np.load(f"{name}/paths.npy").tolist())
        np.testing.assert_allclose(np.load(f"{name}/vectors.npy"), exact, atol=1e-6)
        for shard in Path("cache/vectors").glob("*/*.bin"):  # a damaged one lends nothing
            shard.write_bytes(b"\1\2\3\4" + shard.read_bytes()[4:])
