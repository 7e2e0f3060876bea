"""``ImageClassifier`` and ``ImageEncoder``, on all that Python callers hold images in."""

import io
import json
import logging
import pickle
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from torchvision.datasets import ImageFolder
from torchvision.transforms import PILToTensor

import fvsvm
from fvsvm import FvsvmError, ImageClassifier, ImageEncoder, SVMClassifier
from fvsvm.pipeline import encoders, vectors
from fvsvm.store import shards
from fvsvm.training.trial import Trial
from tests.conftest import ANGLES, TINY, run, stripes, train

FEATURES = {
    "preset": "fv_small",
    "gaussians": 2,
    "pca_dim": 16,
    "vocabulary_descriptors": 3000,
    "em_iterations": 5,
}
NOTHING_HELD_OUT = "data.val_fraction=0", "data.test_fraction=0"
NEW, NEW_LABELS = [stripes(angle, 99) for angle in ANGLES.values()], list(ANGLES)


def quick(svm=None, **arguments):
    svm = SVMClassifier(**{"max_epochs": 3, "eta": 1.0, "beta": "all"} | (svm or {}))
    return ImageClassifier(**{"features": FEATURES, "svm": svm, "random_state": 0} | arguments)


@pytest.fixture(scope="module")
def paths(trained):
    return sorted(trained.photos.glob("*/*.png"))


@pytest.fixture(scope="module")
def y(paths):
    return [path.parent.name for path in paths]


@pytest.fixture(scope="module")
def fitted(paths, y):
    return quick().fit(paths, y)


def weights(classifier):
    return torch.cat([channel.weight for channel in classifier.model_.channels], dim=1)


class Indexed:
    """A set that only one thread may use at a time, as one that keeps a file open."""

    def __init__(self, items, load):
        self._items, self._load, self._busy = items, load, threading.Lock()

    def __len__(self):
        return len(self._items)

    def __getitem__(self, index):
        assert self._busy.acquire(blocking=False)
        try:
            time.sleep(0.001)
            return self._load(self._items[index])
        finally:
            self._busy.release()


class ByLabel(list):
    """As a shuffled pandas series, whose brackets do not go by position."""

    iloc = None

    def __getitem__(self, label):
        raise KeyError(label)


class NotAvailable:
    """As pandas' NA, whose comparisons give itself."""

    def __ne__(self, other):
        return self

    def __bool__(self):
        raise TypeError("boolean value of NA is ambiguous")


class Stream(io.RawIOBase):
    """A file that can be read only once."""

    def __init__(self, path):
        self.readinto = io.BytesIO(path.read_bytes()).readinto


def pixels(path):
    return np.asarray(Image.open(path))


FORMS = {
    "text": lambda paths: list(map(str, paths)),
    "an array of text": lambda paths: np.array(list(map(str, paths))),
    "a generator": lambda paths: (path for path in paths),
    "a series": ByLabel,
    "PIL": lambda paths: list(map(Image.open, paths)),
    "arrays": lambda paths: list(map(pixels, paths)),
    "a stack": lambda paths: np.stack(list(map(pixels, paths))),
    "a tensor": lambda paths: torch.tensor(np.stack(list(map(pixels, paths)))),
    "bytes": lambda paths: list(map(Path.read_bytes, paths)),
    "files": lambda paths: [io.BytesIO(path.read_bytes()) for path in paths],
    "streams": lambda paths: list(map(Stream, paths)),
    "a set of PIL": lambda paths: Indexed(paths, Image.open),
    "a set of paths": lambda paths: Indexed(paths, str),
    "a set of files": lambda paths: Indexed(paths, lambda path: io.BytesIO(path.read_bytes())),
    "torchvision": lambda paths: ImageFolder(paths[0].parents[1]),
    "channels first": lambda paths: ImageFolder(paths[0].parents[1], PILToTensor()),
    "a column": lambda paths: np.array(paths)[:, None],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_images_gives_the_same_model(form, paths, y, fitted):
    torch.set_num_threads(2)
    found = quick().fit(FORMS[form](paths), y)
    torch.testing.assert_close(weights(found), weights(fitted), rtol=0, atol=1e-6)
    assert found.predict(FORMS[form](paths)).tolist() == y


@pytest.mark.parametrize(
    ("keys", "arguments", "svm"),
    [
        ([], {}, {}),
        (["loss=war", "compression=sq8"], {"compression": "sq8"}, {"loss": "war"}),
        (
            ["features.descriptors=[sift,color]", "features.channels.color.gaussians=3"],
            {
                "features": FEATURES
                | {"descriptors": ["sift", "color"], "channels": {"color": {"gaussians": 3}}}
            },
            {},
        ),
        (["features.mirror=true"], {"features": FEATURES | {"mirror": True}}, {}),
    ],
)
def test_it_gives_the_model_of_the_command(keys, arguments, svm, trained, paths, y):
    train(trained.photos, "run", "cache", *NOTHING_HELD_OUT, "seed=3", *keys)
    given = {"features": FEATURES, "svm": SVMClassifier(max_epochs=8, **svm)} | arguments
    found, expected = ImageClassifier(**given, random_state=3).fit(paths, y), fvsvm.load("run")
    assert (found.model_.classes, found.model_.calibration) == (
        expected.classes,
        expected.calibration,
    )
    for ours, theirs in zip(found.model_.channels, expected.channels, strict=True):
        assert torch.equal(ours.weight, theirs.weight)
        assert torch.equal(ours.bias, theirs.bias)


def test_the_encoder_gives_the_vectors_of_the_command(trained, paths):
    data = "data=folder", f"data.root={trained.photos}", *NOTHING_HELD_OUT
    assert run("extract", *data, *TINY[:5], "output_dir=out", "cache_dir=cache").status == 0
    encoder = ImageEncoder(FEATURES, random_state=0)
    np.testing.assert_array_equal(encoder.fit_transform(iter(paths)), np.load("out/vectors.npy"))
    assert len(encoder.get_feature_names_out()) == 256


def test_a_saved_classifier_opens_in_python_and_in_every_command(fitted, trained):
    fitted.save("model.safetensors")
    found = fvsvm.load("model.safetensors").predict_proba(NEW)
    np.testing.assert_array_equal(found, fitted.predict_proba(NEW))
    data = "data=folder", f"data.root={trained.photos}", "cache_dir=cache"
    assert "down" in run("predict", "model=model.safetensors", f"input={trained.photos}/down").out
    assert run("evaluate", "model=model.safetensors", *data, "output_dir=e").status == 0
    assert json.loads(Path("e/metrics.json").read_text())["test"]["top1"] == 1
    assert run("fuse", f"models=[model.safetensors,{trained.folder}]", *data).status == 0
    assert run("extract", *data, "features.from_model=model.safetensors").status == 0


def test_they_work_in_scikit_learns_tools(paths, y):
    grid = {"svm__loss": ["mul", "rnk"], "svm__max_epochs": [2], "svm__eta": [0.5]}
    search = GridSearchCV(ImageClassifier(FEATURES, random_state=0), grid, cv=2).fit(paths, y)
    assert (search.best_score_, search.best_estimator_.svm.loss) == (1, "mul")
    chances = cross_val_predict(make_pipeline(quick()), paths, y, cv=2, method="predict_proba")
    assert np.array(sorted(ANGLES))[chances.argmax(1)].tolist() == y
    pipeline = make_pipeline(ImageEncoder(FEATURES, random_state=0), quick().svm)
    grid = {"imageencoder__features__gaussians": np.array([3])}
    stack = np.stack(list(map(pixels, paths)))
    best = GridSearchCV(pipeline, grid, cv=2).fit(stack, y).best_estimator_
    assert (best.score(NEW, NEW_LABELS), best[0].transform(NEW).shape) == (1, (3, 384))
    changed = ImageClassifier("bov").set_params(features__gaussians=4)
    assert changed.features == {"preset": "bov", "gaussians": 4}


def test_a_clone_is_unfitted_and_a_pickle_is_whole(fitted, paths):
    encoder = ImageEncoder(FEATURES, random_state=0).fit(paths)
    for estimator, method in ((fitted, "decision_function"), (encoder, "transform")):
        copy = pickle.loads(pickle.dumps(estimator))
        np.testing.assert_array_equal(getattr(copy, method)(NEW), getattr(estimator, method)(NEW))
        assert clone(estimator).features == FEATURES
        with pytest.raises(NotFittedError):
            getattr(clone(estimator), method)(NEW)


@pytest.mark.parametrize("fails", [False, True])
def test_they_are_silent_and_leave_no_file(fails, paths, y, capfd, caplog, recwarn, monkeypatch):
    caplog.set_level(logging.INFO)
    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    monkeypatch.setenv("XDG_CACHE_HOME", str(Path.cwd()))
    state = torch.get_rng_state()
    if fails:  # once the vectors are on disk
        monkeypatch.setattr(Trial, "start", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            quick().fit(paths, y)
    else:
        quick(compression="sq8").fit(paths, y).predict(paths)
        ImageEncoder(FEATURES).fit_transform(paths)
    assert (*capfd.readouterr(), caplog.text, recwarn.list) == ("", "", "", [])
    assert not list(Path().iterdir())
    assert torch.equal(state, torch.get_rng_state())


def test_verbose_shows_the_stages(paths, y, capfd):
    quick(verbose=True).fit(paths, y)
    assert "Vectors (train)" in capfd.readouterr().err


def test_vectors_wait_on_disk_and_not_in_memory(paths, y, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_ROWS", 8)
    arrays, start = [], Trial.start

    def watched(trial, candidates):
        arrays.extend(array for array, _ in trial.space.vectors.parts)
        start(trial, candidates)

    monkeypatch.setattr(Trial, "start", watched)
    quick().fit(paths, y)
    assert {(type(array), len(array)) for array in arrays} == {(np.memmap, 8), (np.memmap, 6)}


@pytest.mark.parametrize("form", ["text", "PIL", "a stack", "bytes", "a set of paths"])
def test_a_cache_serves_the_same_images_and_no_others(form, paths, y, monkeypatch):
    first = quick(cache_dir="cache").fit(FORMS[form](paths), y)
    moved = paths[10:] + paths[:10]
    other = quick(cache_dir="cache").fit(FORMS[form](moved), y)
    assert other.predict(NEW).tolist() == ["slanted", "across", "down"]
    for module, name in ((encoders, "fit_vocabulary"), (vectors, "encode_images")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("not from the cache"))
    assert torch.equal(weights(quick(cache_dir="cache").fit(FORMS[form](paths), y)), weights(first))


@pytest.mark.parametrize(
    "names", [[7, -1, 3], [2.0, 0.0, 1.0], ["a", 1, 2.5], [True, False, False]]
)
def test_labels_come_back_as_they_went_in(names, paths):
    y = [names[number // 10] for number in range(30)]
    classifier = quick().fit(paths, y)
    assert classifier.predict(NEW).tolist() == names
    assert classifier.classes_[classifier.predict_proba(NEW).argmax(1)].tolist() == names
    if len(set(names)) == 2:
        assert (classifier.decision_function(NEW) > 0).tolist() == names


def test_several_labels_keep_a_column_that_no_image_has(paths):
    columns = np.array([[1, 1, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    classifier = quick().fit(paths, columns.repeat(10, axis=0))
    np.testing.assert_array_equal(classifier.predict(NEW), columns)
    assert classifier.score(NEW, columns) == 1
    classifier.report(NEW, columns, "report.html")
    assert "mAP" in Path("report.html").read_text("utf-8")


def test_no_group_straddles_a_fold(paths, y, monkeypatch):
    folds, start = [], Trial.start
    monkeypatch.setattr(
        Trial, "start", lambda trial, c: folds.extend(trial.folds) or start(trial, c)
    )
    groups = np.array([f"specimen {number // 2}" for number in range(30)])
    quick().fit(paths, y, groups=groups)
    held_out = [fold for fold in folds if fold.val]
    assert len(held_out) == 5
    assert not any(np.isin(groups[f.val.ids], groups[f.train.ids]).any() for f in held_out)


def test_weights_decide_between_labels_that_disagree(paths, y):
    other = y[10:] + y[:10]
    for pair, expected in (((1, 0.01), y), ((0.01, 1), other)):
        found = quick().fit(paths * 2, y + other, np.tile(range(30), 2), np.repeat(pair, 30))
        assert found.predict(paths).tolist() == expected
        assert found.predict_proba(paths).max(1).mean() > 0.8  # so calibration heeds them too


def test_no_weight_leaves_an_image_out_and_equal_weights_change_nothing(paths, y, fitted):
    found = quick().fit([*paths, "absent.jpg"], [*y, "lone"], sample_weight=[2] * 30 + [0])
    assert torch.equal(weights(found), weights(fitted))


def test_a_cache_serves_a_second_fit_without_a_seed(paths, y, monkeypatch):
    first = quick(cache_dir="cache", random_state=None).fit(paths, y)
    monkeypatch.delattr(encoders, "fit_vocabulary")
    assert torch.equal(weights(clone(first).fit(paths, y)), weights(first))


def test_the_report_shows_the_errors_with_their_pictures(fitted):
    fitted.report([*NEW, NEW[0]], [*NEW_LABELS, "down"], "out/report.html")
    page = Path("out/report.html").read_text("utf-8")
    assert all(text in page for text in ("75.0%", "images[3]", "data:image/jpeg", "Trained for"))
    assert not any(text in page for text in ("Repeat this run", "predictions.csv"))
    with pytest.raises(FvsvmError, match="knows none"):
        fitted.report(NEW, [0, 1, 2], "out/report.html")
    assert Path("out/report.html").read_text("utf-8") == page


def closed():
    with io.BytesIO() as file:
        return file


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ("absent.jpg", "absent.jpg"),
        (b"no image", r"images\[30\].*not an image"),
        (io.BytesIO(b""), r"images\[30\].*empty file"),
        (io.StringIO("text"), r"images\[30\].*'rb'"),
        (closed(), r"images\[30\].*closed"),
        (
            np.zeros((40, 40, 5), np.uint8),
            r"images\[30\].*5 bands, and the model takes grey or RGB",
        ),
        (np.full((40, 40), 9.0), r"images\[30\].*no known white"),
        ({"image": None, "label": 0}, r"images\[30\].*pass the column"),
        (None, r"images\[30\].*NoneType is no image"),
    ],
)
def test_an_unreadable_image_is_named_and_the_last_fit_stays(bad, message, paths, y, fitted):
    classifier, images, labels = pickle.loads(pickle.dumps(fitted)), [*paths, bad], [*y, "down"]
    for call in (
        lambda: classifier.fit(images, labels),
        lambda: classifier.predict(images),
        lambda: classifier.report(images, labels, "report.html"),
        lambda: ImageEncoder(FEATURES).fit_transform(images),
    ):
        with pytest.raises(FvsvmError, match=message):
            call()
    assert torch.equal(weights(classifier), weights(fitted))
    assert not list(Path().iterdir())


@pytest.mark.parametrize("channels", [2, 5, 7, 13])
def test_an_image_of_other_channels_is_never_read_as_many_thin_ones(channels, fitted):
    image, encoder = np.zeros((200, 200, channels), np.uint8), ImageEncoder(FEATURES)
    for call in (
        fitted.predict,
        fitted.model_.predict,
        encoder.fit,
        lambda x: quick().fit(x, [0, 1] * 100),
    ):
        with pytest.raises(FvsvmError, match=f"one image with {channels} channels"):
            call(image)
    assert len(fitted.predict(np.zeros((200, 8, 8), np.uint8))) == 200


@pytest.mark.parametrize(
    ("arguments", "more", "message"),
    [
        ({"features": "fv_tiniest"}, {}, "features=fv_tiniest .* fv_small"),
        ({"features": {"preset": "../train"}}, {}, r"\.\./train is not possible"),
        ({"features": None}, {}, "the name of a preset"),
        ({"features": {"gausians": 2}}, {}, "features.gausians: did you mean gaussians"),
        ({"features": {"whiten": "no"}}, {}, "whiten=no .* true or false"),
        ({"features": {"contrast_threshold": "low"}}, {}, "a number"),
        ({"compression": "zip"}, {}, "compression=zip"),
        ({"compression": "pq"}, {}, "256 training samples"),
        ({"svm": {"loss": "hinge"}}, {}, "loss=hinge"),
        ({"device": "tpu"}, {}, "Unknown device"),
        ({"cache_dir": "/dev/null/cache"}, {}, "another cache_dir"),
        ({}, {"y": ["a", "b"]}, "images has 30 rows and y has 2"),
        ({}, {"y": ["a"] * 30}, "only one class"),
        ({}, {"y": [1, "1"] * 15}, "both written 1"),
        ({"features": {"gaussians": "3"}}, {}, "gaussians='3'"),
        ({"random_state": -1}, {}, "random_state=-1"),
        ({}, {"images": []}, "no images"),
        ({}, {"images": {f"{n}.jpg" for n in range(30)}}, "no order"),
        ({}, {"images": np.zeros((30, 784))}, "30 flattened ones"),
        ({}, {"images": np.full((30, 2), "a.jpg")}, "2 columns"),
        ({}, {"images": Indexed(range(30), lambda _: 1 / 0)}, r"images\[\d+\]: ZeroDivisionError"),
        ({}, {"y": [np.nan, *np.array(["a", "b"] * 15)[1:]]}, "Row 0 of y is NaN"),
        ({}, {"y": ["a", "b"] * 14 + ["a", NotAvailable()]}, "Row 29 of y is NaN"),
        ({}, {"y": [["a"], ["a", "b"]] * 15}, "MultiLabelBinarizer"),
        ({}, {"y": iter("ab" * 15)}, "pass a list of labels"),
        ({}, {"groups": ["a"] * 29 + [np.nan]}, "Row 29 of groups"),
        ({}, {"groups": [1, 2]}, r"30 images, and groups has shape \(2,\)"),
        ({}, {"groups": [1.0] * 29 + [np.nan]}, "Row 29 of groups"),
        ({}, {"sample_weight": [1] * 29}, "sample_weight has shape"),
        ({}, {"sample_weight": [1] * 29 + [-1]}, "finite numbers from 0"),
        ({}, {"sample_weight": [1] * 10 + [0] * 20}, "only one class"),
    ],
)
def test_bad_arguments_are_named(arguments, more, message, y):
    given = {"images": ["absent.jpg"] * 30, "y": y} | more
    with pytest.raises(FvsvmError, match=message):
        quick(**arguments).fit(**given)
