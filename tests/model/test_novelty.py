"""Novelty is a calibrated share, and every way of making a model gives it."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch

import fvsvm
from fvsvm.evaluation.unknown_classes import shares_caught, trial_rows
from fvsvm.model.model import novelty_of, with_parts
from fvsvm.model.novelty import PLAINLY_NOVEL
from tests.conftest import run, stripes, train, write_photos
from tests.problems import blobs, several_labels

NOISE = list(np.random.default_rng(0).integers(256, size=(5, 64, 72, 3), dtype=np.uint8))


def half_known(count=6000, classes=20, dimension=300, signal=0.6):
    """Training vectors and labels, new vectors of those classes, and vectors of others."""
    x, y = blobs(count, classes, dimension, signal)
    is_known, is_early = y < classes // 2, np.arange(count) < count // 3
    return x[is_known & is_early], y[is_known & is_early], x[is_known & ~is_early], x[~is_known]


def on_vectors(x, y, output, *arguments):
    np.savez(f"{output}.npz", X=x, y=y)
    result = run(
        "train", "data=vectors", f"data.root={output}.npz", f"output_dir={output}", *arguments
    )
    assert result.status == 0, result.err
    return fvsvm.load(output)


def assert_calibrated(novelty):
    assert 0.015 < (novelty > 0.95).mean() < 0.09
    assert (novelty > 0.99).mean() < 0.03
    assert 0.3 < (novelty > 0.5).mean() < 0.65


def test_known_samples_spread_evenly_and_other_classes_come_last():
    x, y, known, others = half_known()
    svm = fvsvm.SVMClassifier(random_state=0).fit(x, y)
    assert_calibrated(svm.novelty(known))
    assert (svm.novelty(others) > 0.95).mean() > 0.9


@pytest.mark.parametrize("offset", [0, 1e9])
def test_a_far_sample_is_novel_however_sure_its_label(offset):
    random = np.random.default_rng(0)
    y = np.arange(3000) % 2
    x = random.normal(size=(3000, 2)) + [[4, 0]] * y[:, None] + offset
    svm = fvsvm.SVMClassifier(random_state=0).fit(x[:600], y[:600])
    far = np.array([[30, 0], [-30, 0], [4, 30], [1e17, 0]]) + offset
    assert svm.predict_proba(far[:2]).max(1).min() > 0.99
    assert svm.novelty(far).tolist() == [1] * 4
    assert_calibrated(svm.novelty(x[600:]))


@pytest.mark.parametrize(("classes", "dimension", "size"), [(100, 64, 5), (300, 128, 3)])
def test_small_classes_do_not_make_known_samples_novel(classes, dimension, size):
    x, y = blobs(classes * size + 1000, classes, dimension, signal=1)
    svm = fvsvm.SVMClassifier(random_state=0).fit(x[:-1000], y[:-1000])
    assert (svm.novelty(x[-1000:]) > 0.95).mean() < 0.09


def test_a_mixture_of_two_unlike_classes_is_novel_however_high_its_best_score():
    x, y = blobs(1000, 10, 100, signal=1)
    svm = fvsvm.SVMClassifier(random_state=0).fit(x, y)
    mixed = x[y == 0].mean(0) + x[y == 1].mean(0)
    assert svm.decision_function([mixed]).max() > np.quantile(svm.decision_function(x).max(1), 0.1)
    assert svm.novelty([mixed]) > 0.95


def test_two_uneven_classes_keep_their_scale_in_an_estimator():
    x, y = blobs(6000, 8, 40, signal=1)
    svm = fvsvm.SVMClassifier(start="means", eta=0, random_state=0).fit(x[:1500], y[:1500] > 0)
    assert_calibrated(svm.novelty(x[1500:]))


def test_noise_and_a_blank_frame_are_plainly_novel(trained):
    model = fvsvm.load(trained.folder)
    assert model.novelty(NOISE).min() > PLAINLY_NOVEL
    assert model.novelty(np.zeros((9, 9))).tolist() == [1]
    assert np.median(model.novelty([stripes(0.0, seed) for seed in range(50, 70)])) < 0.9
    assert model.novelty([]).shape == (0,)
    assert fvsvm.ImageClassifier.load(trained.folder).novelty(NOISE).min() > PLAINLY_NOVEL


@pytest.mark.parametrize(
    "settings", [["compression=pq"], ["data.folds=2"], ["data.val_fraction=0"]]
)
def test_the_scale_holds_under_other_settings(settings):
    x, y, known, _ = half_known(9000, dimension=512)
    assert_calibrated(on_vectors(x, y, "run", "data.test_fraction=0", *settings).novelty(known))


def test_with_nothing_held_out_the_training_scores_do_not_set_the_scale():
    x, y, known, _ = half_known(signal=0.1)
    svm = fvsvm.SVMClassifier(loss="softmax", eta=1, early_stopping=False, max_epochs=20).fit(x, y)
    assert not novelty_of(svm._model()).uses_scores
    assert_calibrated(svm.novelty(known))
    assert svm.novelty(3 * known[:5]).min() == 1


def test_a_sample_with_none_of_several_labels_is_not_novel_for_that():
    x, marks = several_labels(3000)
    novelty = fvsvm.SVMClassifier(random_state=0).fit(x[:800], marks[:800]).novelty(x[800:])
    assert_calibrated(novelty)
    assert (novelty[(marks[800:] == 0).all(1)] > 0.95).mean() < 0.05


@pytest.mark.parametrize("classes", [2, 3, 6])
def test_a_sample_with_many_labels_is_not_novel_for_that(classes):
    random = np.random.default_rng(0)
    marks = random.random((6000, classes)) < 0.15
    marks[np.arange(6000), random.integers(classes, size=6000)] = True
    x = marks @ random.normal(size=(classes, 60)) + random.normal(size=(6000, 60))
    svm = fvsvm.SVMClassifier(random_state=0).fit(x[:600], marks[:600].astype(int))
    assert (svm.novelty(x[600:][marks[600:].sum(1) > 1]) > PLAINLY_NOVEL).mean() < 0.04
    assert (svm.novelty(random.normal(size=(100, 60))) > 0.95).mean() > 0.8  # with none of them


@pytest.mark.parametrize(("classes", "size"), [(2, 3), (2, 5), (3, 5)])
def test_a_tiny_set_finds_few_known_samples_plainly_novel(classes, size):
    shares = []
    for seed in range(5):
        x, y = blobs(classes * size + 200, classes, 60, signal=1, seed=seed)
        svm = fvsvm.SVMClassifier(random_state=0).fit(x[:-200], y[:-200])
        shares.append((svm.novelty(x[-200:]) > 0.99).mean())
        assert svm.novelty(x[-5:] + 2).min() == 1
    assert np.mean(shares) < 0.05


def test_partial_fit_knows_all_its_batches_however_often_they_come():
    x, y, known, _ = half_known()
    svm = fvsvm.SVMClassifier(random_state=0)
    for rows in np.array_split(y.argsort(), 5) * 3:
        svm = pickle.loads(pickle.dumps(svm.partial_fit(x[rows], y[rows], classes=range(10))))
    assert_calibrated(svm.novelty(known))
    assert svm.novelty(known[:5] + 1).min() == 1


def test_partial_fit_after_fit_makes_no_known_sample_novel():
    x, y = blobs(4000, 10, 300, 0.15)
    svm = fvsvm.SVMClassifier(random_state=0).fit(x[:1000], y[:1000])
    for rows in np.split(np.arange(1000, 3000), 20):
        svm.partial_fit(x[rows], y[rows])
    assert_calibrated(svm.novelty(x[3000:]))
    assert svm.novelty(x[:5] + 1).min() == 1
    svm.save("model.safetensors")
    assert fvsvm.load("model.safetensors").novelty(x[-5:]) == pytest.approx(svm.novelty(x[-5:]))


def test_a_warm_start_learns_that_a_new_class_is_familiar():
    x, y, known, _ = half_known(classes=40)
    strange = blobs(250, 1, 300, signal=0, seed=1)[0] + (np.arange(300) < 2)  # an odd profile
    svm = fvsvm.SVMClassifier(random_state=0, warm_start=True).fit(x, y)
    assert svm.novelty(strange).min() > 0.95
    svm.fit(np.r_[x, strange[:50]], np.r_[y, [99] * 50])
    assert novelty_of(svm._model()).uses_scores
    assert (svm.novelty(strange[50:]) > 0.95).mean() < 0.25
    assert (svm.novelty(known) > 0.95).mean() < 0.09


@pytest.mark.parametrize("refit", [False, True])
def test_a_fused_model_has_a_scale_of_its_own(refit):
    x, y, known, others = half_known(9000)
    for loss in ("ovr", "mul"):
        on_vectors(x, y, loss, f"loss={loss}", f"sgd.refit={refit}", "sgd.max_epochs=8")
    assert (
        run("fuse", "models=[ovr,mul]", "data=vectors", "data.root=ovr.npz", "output_dir=f").status
        == 0
    )
    assert_calibrated((model := fvsvm.load("f")).novelty(known))
    assert novelty_of(model).uses_scores != refit
    assert refit or (model.novelty(others) > 0.95).mean() > 0.9


def test_files_and_pickles_keep_it():
    x, y, known, _ = half_known(1200)
    svm = fvsvm.SVMClassifier(random_state=0).fit(x, y)
    svm.save("m")
    for each in (fvsvm.load("m"), fvsvm.SVMClassifier.load("m"), pickle.loads(pickle.dumps(svm))):
        np.testing.assert_array_equal(each.novelty(known), svm.novelty(known))


@pytest.mark.parametrize("change", [{"mean": torch.zeros(3)}, {"reference": torch.empty(0)}])
def test_a_measure_that_does_not_fit_its_model_is_refused(change, trained):
    model = fvsvm.load(trained.folder)
    with_parts(model, novelty=novelty_of(model)._replace(**change)).save("m")
    with pytest.raises(fvsvm.FvsvmError, match="not a whole fvsvm model"):
        fvsvm.load("m")


@pytest.mark.parametrize("signal", [0.15, 0.3, 0.5])
def test_the_estimate_is_near_the_share_that_is_caught(signal):
    x, y, _, others = half_known(3600, classes=40, signal=signal)
    model = on_vectors(x, y, "run", "data.test_fraction=0")
    estimates = dict(json.loads(Path("run/metrics.json").read_text())["novelty"]["caught"])
    assert estimates[0.95] == pytest.approx((model.novelty(others) > 0.95).mean(), abs=0.25)
    assert [*estimates.values()] == sorted(estimates.values(), reverse=True)


@pytest.mark.slow
@pytest.mark.parametrize(("dimension", "signal"), [(12, 3), (100, 0.6)])
def test_the_estimate_holds_for_many_classes_and_outlasts_a_warm_start(dimension, signal):
    x, y = blobs(12_000, 600, dimension, signal)
    svm = fvsvm.SVMClassifier(random_state=0, warm_start=True).fit(x[y < 500], y[y < 500])
    estimate = novelty_of(svm._model()).caught[2, 1].item()
    assert estimate == pytest.approx((svm.novelty(x[y >= 500]) > 0.95).mean(), abs=0.15)
    assert novelty_of(svm.fit(x[y < 500], y[y < 500])._model()).caught[2, 1] == pytest.approx(
        estimate
    )


def test_the_trial_takes_some_classes_whole_and_keeps_groups_together():
    rows = trial_rows(labels := np.arange(50_000) % 1000)
    assert np.unique(labels[rows], return_counts=True)[1].tolist() == [20] * 32
    x = np.random.default_rng(0).normal(size=(150, 200)).repeat(4, 0)  # copies, with no signal
    groups = np.arange(600) // 4
    assert dict(shares_caught(x @ x.T, groups % 10, groups))[0.95] < 0.2
    assert dict(shares_caught(x @ x.T, groups % 10, np.arange(600)))[0.95] > 0.8


@pytest.mark.parametrize("classes", [2, 5])
@pytest.mark.parametrize("dimension", [1, 30, 700])
def test_the_export_of_vectors_gives_it(classes, dimension):
    onnxruntime = pytest.importorskip("onnxruntime")
    x, y = blobs(300, classes, dimension, signal=1)
    x = x.astype(np.float32)
    svm = fvsvm.SVMClassifier(random_state=0).fit(x[:200], y[:200])
    svm.export("m.onnx")
    session, samples = onnxruntime.InferenceSession("m.onnx"), np.r_[x[200:], 1.3 * x[200:]]
    found = [session.run(["novelty"], {"vector": each})[0] for each in samples]
    assert np.ptp(found) > 0.5
    np.testing.assert_allclose(found, svm.novelty(samples), atol=0.011)
    for broken in (np.nan, 1e30):
        assert session.run(["novelty"], {"vector": x[0] * np.float32(broken)})[0] == 1


def test_the_export_of_several_labels_gives_it():
    onnxruntime = pytest.importorskip("onnxruntime")
    x, y = blobs(300, 3, 20, signal=1)
    svm = fvsvm.SVMClassifier(random_state=0).fit(x[:200], np.eye(3, dtype=int)[y[:200]])
    svm.export("m.onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    found = [session.run(["novelty"], {"vector": each})[0] for each in x[200:]]
    assert novelty_of(svm._model()).uses_scores
    np.testing.assert_allclose(found, svm.novelty(x[200:]), atol=0.011)


def test_the_export_of_several_channels_gives_it():
    onnxruntime = pytest.importorskip("onnxruntime")
    train(write_photos(Path("photos"), 30), "run", "cache", "features.descriptors=[sift,color]")
    assert "novelty: float32 ()" in run("export", "model=run", "output=m.onnx").out
    images = [np.asarray(stripes(angle, 99)) for angle in np.linspace(0, 3, 20)]
    images += [NOISE[0], np.zeros((9, 9, 3), np.uint8)]
    session = onnxruntime.InferenceSession("m.onnx")
    found = [session.run(["novelty"], {"image": each})[0] for each in images]
    assert np.ptp(found) > 0.5
    np.testing.assert_allclose(found, fvsvm.load("run").novelty(images), atol=0.03)
