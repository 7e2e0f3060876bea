"""A large offset, a huge row and a blank image are handled, or refused by name."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import fvsvm
from tests.cli.test_copies import FEATURES, FIXED
from tests.cli.test_trust import on_vectors, table
from tests.conftest import run, stripes, train
from tests.problems import blobs

BLANKS = [
    *(np.full((70, 90, 3), colour, np.uint8) for colour in (0, 255, (200, 30, 30))),
    np.random.default_rng(0).integers(3, size=(64, 64, 3), dtype=np.uint8),  # a sensor's noise
]


def problem(dimension):
    x, y = blobs(500, 4, dimension, signal=4 / dimension**0.5)
    return 8 * x, y


def accuracy(x, y):
    return fvsvm.SVMClassifier(random_state=0).fit(x[:300], y[:300]).score(x[300:], y[300:])


@cache
def accuracy_without_an_offset(dimension):
    return accuracy(*problem(dimension))


@cache
def weights_without_row_3():
    x, y = problem(5000)
    return fvsvm.SVMClassifier(random_state=0).fit(np.delete(x, 3, 0), np.delete(y, 3)).coef_


@pytest.mark.parametrize("dimension", [20, 5000])
@pytest.mark.parametrize(
    "move",
    [
        lambda x: x + 1e9,
        lambda x: np.float32(x + 1e6),
        lambda x: np.int64(10 * x) + 10**10,
        lambda x: (x + 1e8).tolist(),
    ],
)
def test_an_offset_costs_the_estimator_nothing(move, dimension):
    x, y = problem(dimension)
    assert accuracy(move(x), y) > accuracy_without_an_offset(dimension) - 0.03


def test_a_command_trains_on_an_offset_or_names_the_column_that_it_cannot_hold():
    x, y = problem(20)
    assert on_vectors(x=x + 1e5, y=y)["test"]["top1"] > 0.95
    x[:, 7] += 1e9
    np.savez("far.npz", x=x, y=y)
    result = run("train", "data=vectors", "data.root=far.npz", "cache_dir=cache")
    assert (result.status, "column 7 lies near 1e+09" in result.err) == (1, True)
    with pytest.raises(fvsvm.FvsvmError, match="column 7"):
        fvsvm.FisherVectorEncoder(gaussians=2, pca_dim=None).fit([x, x])


@pytest.mark.parametrize(("factor", "columns"), [(1e3, slice(None)), (1e12, slice(None)), (1e8, 2)])
def test_a_huge_row_is_named_and_changes_nothing(factor, columns, caplog):
    x, y = problem(5000)
    x[3, columns] *= factor
    assert (fvsvm.SVMClassifier(random_state=0).fit(x, y).coef_ == weights_without_row_3()).all()
    assert "In X, row 3 is over 30 times as far" in caplog.text


def test_a_run_lists_its_huge_rows():
    x, y = problem(20)
    x[[3, 310]] *= 1e6
    metrics = on_vectors(x=x, y=y, splits=np.repeat(["train", "val", "test"], [300, 100, 100]))
    assert sorted(each["path"] for each in metrics["skipped"]) == ["3", "310"]
    assert metrics["test"]["top1"] > 0.95
    assert metrics["test"]["calibration_error"] < 0.1


def test_a_class_whose_rows_are_all_far_off_is_learned():
    x, y = problem(20)
    y[::25], x[::25] = 4, x[::25] + 100
    assert (fvsvm.SVMClassifier(random_state=0).fit(x, y).predict(x[::25]) == 4).all()


def test_a_blank_image_gets_no_label_from_python_the_command_or_the_export(trained, caplog):
    model = fvsvm.load(trained.folder)
    np.testing.assert_allclose(model.predict_proba(BLANKS), 1 / 3)
    assert caplog.text.count("is blank") == len(BLANKS)
    assert model.predict_proba([BLANKS[0], stripes(0, 99)])[1].max() > 0.5
    Image.fromarray(BLANKS[0]).save("black.png")
    listed = run("predict", f"model={trained.folder}", "input=black.png").out
    assert listed.splitlines()[1:] == ["black.png,,,,,it is blank,1"]
    assert run("export", f"model={trained.folder}", "output=model.onnx").status == 0
    session = onnxruntime.InferenceSession("model.onnx")
    for blank in BLANKS:
        np.testing.assert_allclose(session.run(None, {"image": blank})[1], 1 / 3, rtol=1e-6)


def test_a_stray_blank_image_does_not_train(photos, caplog):
    Image.fromarray(BLANKS[0]).save(photos / "down/black.png")
    metrics = train(photos, "run", "cache", *FIXED)
    assert metrics["skipped"] == [{"path": str(photos / "down/black.png"), "reason": "it is blank"}]
    assert [row["error"] for row in table("predictions.csv") if row["error"]] == ["it is blank"]
    paths = sorted(photos.glob("*/*"))
    classifier = fvsvm.ImageClassifier(FEATURES).fit(paths, [path.parent.name for path in paths])
    assert "black.png is left out" in caplog.text
    np.testing.assert_allclose(classifier.predict_proba(BLANKS), 1 / 3)


def test_a_class_of_blank_images_is_learned(photos):
    (photos / "empty").mkdir()
    for level in range(10):
        Image.new("L", (64, 64), 20 * level).save(photos / f"empty/{level}.png")
    train(photos, "run", "cache", *FIXED)
    assert not json.loads(Path("run/metrics.json").read_text())["skipped"]
    assert fvsvm.load("run").predict(BLANKS[:3]).tolist() == ["empty"] * 3
