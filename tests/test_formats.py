"""What a release wrote opens in every later one. The files in ``format_*`` never change."""

import csv
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from safetensors.numpy import load_file
from sklearn.base import clone

import fvsvm
from fvsvm.features.encoder import CODERS
from fvsvm.model.model import hierarchy_of
from tests.conftest import ANGLES, run, stripes

FORMAT_1 = Path(__file__).with_name("format_1")
FORMAT_2 = FORMAT_1.with_name("format_2")
FORMAT_3 = FORMAT_1.with_name("format_3")
EXTRACTION = "data=vectors", "data.root=extraction", "cache_dir=cache"
PHOTOS = sorted(FORMAT_2.glob("photos/*/*"))

# Pickles outlive scikit-learn's releases too.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def expected(name):
    return json.loads((FORMAT_1 / name).read_text())


def succeed(command, *arguments):
    result = run(command, *arguments, "cache_dir=cache")
    assert result.status == 0, result.err


def photos_in(folder, split):
    """The class and stem of each photo that a run's or an evaluation's table has in a split."""
    with Path(folder, "predictions.csv").open(encoding="utf-8") as file:
        paths = [Path(row["path"]) for row in csv.DictReader(file) if row["split"] == split]
    return {(path.parent.name, path.stem) for path in paths}


def metrics_of(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


# Models, runs and extractions


@pytest.mark.parametrize(("path", "scores"), [(".", "scores.json"), ("run", "run_scores.json")])
def test_a_model_opens_with_its_scores(path, scores):
    model = fvsvm.load(FORMAT_1 / path)
    assert model.classes == expected(scores)["classes"]
    found = model.decision_function(FORMAT_1 / "photo.png")
    assert_allclose(found, expected(scores)["scores"], atol=1e-3)


@pytest.mark.parametrize("name", ["range", "bands", "tiles"])
def test_a_model_of_format_2_reads_its_image_as_it_did(name):
    wanted = json.loads((FORMAT_2 / "scores.json").read_text())[name]
    model = fvsvm.load(FORMAT_2 / f"{name}.safetensors")
    found = model.decision_function(FORMAT_2 / f"{name}.tif")
    assert_allclose(found, wanted, atol=1e-3)


def test_symmetric_descriptors_and_vlad_keep_their_scores():
    wanted = json.loads((FORMAT_2 / "symmetric_vlad.json").read_text())
    model = fvsvm.load(FORMAT_2 / "symmetric_vlad.safetensors")
    assert_allclose(model.decision_function(FORMAT_1 / "photo.png"), wanted, atol=1e-3)


def test_a_model_of_format_3_picks_its_slice_and_passes_over_a_blank_image():
    wanted = json.loads((FORMAT_3 / "scores.json").read_text())
    found = fvsvm.load(FORMAT_3 / "run").decision_function(
        [FORMAT_3 / "stack.tif", np.zeros((9, 9))]
    )
    assert_allclose(found, wanted, atol=1e-3)


def test_a_model_of_format_3_goes_on_from_its_weights():
    svm, data = (
        fvsvm.SVMClassifier.load(FORMAT_3 / "warm_start.safetensors"),
        np.load(FORMAT_3 / "warm_start.npz"),
    )
    assert (svm.loss, svm.max_epochs, svm.random_state) == ("softmax", 30, 4)
    before = svm.predict_proba(data["X"])
    svm.set_params(warm_start=True, random_state=0).fit(data["X"], data["y"])
    assert svm.predict_proba(data["X"]) == pytest.approx(before, abs=1e-5)


def test_a_model_of_format_3_keeps_its_novelty_and_its_hierarchy():
    model, data = fvsvm.load(FORMAT_3 / "novelty.safetensors"), np.load(FORMAT_3 / "novelty.npz")
    assert model.novelty(data["X"]) == pytest.approx(data["novelty"], abs=0.01)
    assert hierarchy_of(model) == [("0", "a"), ("1", "a"), ("2", "b"), ("3", "b")]


def test_a_run_of_format_3_knows_its_photos_when_they_are_saved_again():
    for path in (FORMAT_3 / "photos").glob("*/*"):
        (folder := Path("photos", path.parent.name)).mkdir(parents=True, exist_ok=True)
        Image.open(path).resize((60, 54)).save(folder / f"{path.stem}.jpg", quality=90)
    succeed("evaluate", f"model={FORMAT_3}/run", "data=folder", "data.root=photos", "output_dir=e")
    succeed("train", f"update={FORMAT_3}/run", "data.root=photos", "output_dir=u")
    assert photos_in(FORMAT_3 / "run", "test") == photos_in("e", "test") == photos_in("u", "test")
    assert metrics_of("u")["update"]["new"] == 0


@pytest.mark.parametrize(
    ("path", "scores"), [("run", "run_scores.json"), ("tokens.safetensors", "tokens_scores.json")]
)
def test_a_model_of_release_2_opens_with_its_scores(path, scores):
    """``tokens`` holds the first block of a tiny transformer with random weights."""
    model, wanted = fvsvm.load(FORMAT_2 / path), json.loads((FORMAT_2 / scores).read_text())
    assert model.classes == wanted["classes"]
    assert_allclose(model.decision_function(PHOTOS), wanted["scores"], atol=1e-3)
    assert_allclose(model.predict_proba(PHOTOS), wanted["probabilities"], atol=1e-3)


def test_a_run_of_release_2_is_evaluated_on_the_photos_that_it_held_out():
    old, data = FORMAT_2 / "run", ("data=folder", f"data.root={FORMAT_2}/photos")
    succeed("evaluate", f"model={old}", *data, "output_dir=scored")
    assert photos_in("scored", "test") == photos_in(old, "test") != set()
    assert metrics_of("scored")["test"] == pytest.approx(metrics_of(old)["test"], abs=1e-3)


def test_a_run_of_release_2_is_updated_and_no_photo_that_it_held_out_trains():
    old = FORMAT_2 / "run"
    shutil.copytree(FORMAT_2 / "photos", "moved")
    Path("moved/rising").mkdir()
    for name, angle, count in (("across", ANGLES["across"], 3), ("rising", 2.4, 10)):
        for number in range(10, 10 + count):
            stripes(angle, number, (40, 48)).convert("L").save(f"moved/{name}/{number}.png")
    succeed("train", f"update={old}", "data.root=moved", "output_dir=new")
    for split in ("val", "test"):
        assert set() != photos_in(old, split) < photos_in("new", split)
    held_out = photos_in(old, "val") | photos_in(old, "test")
    assert held_out.isdisjoint(photos_in("new", "train"))
    found = metrics_of("new")
    assert (found["update"]["new"], found["update"]["new_classes"]) == (13, ["rising"])
    assert fvsvm.load("new").classes == ["across", "down", "rising", "slanted"]
    assert found["test"]["top1"] > 0.8


def test_a_part_from_a_later_release_is_refused_by_its_name(monkeypatch):
    monkeypatch.delitem(CODERS, "vlad")
    with pytest.raises(fvsvm.FvsvmError, match="no coder called 'vlad': upgrade"):
        fvsvm.load(FORMAT_2 / "symmetric_vlad.safetensors")


def test_an_extraction_of_format_2_lends_its_way_to_read_images():
    Path("new").mkdir()
    shutil.copy(FORMAT_2 / "bands.tif", "new")
    given = "data=folder", "data.root=new", f"features.from_model={FORMAT_2}/extraction"
    assert run("extract", *given, "cache_dir=cache", "output_dir=v").status == 0
    wanted = np.load(FORMAT_2 / "extraction/vectors.npy")[:1]
    assert_allclose(np.load("v/vectors.npy"), wanted, atol=1e-3)


def test_a_model_of_vectors_scores_an_extraction():
    shutil.copytree(FORMAT_1 / "extraction", "extraction")
    model = FORMAT_1 / "on_vectors.safetensors"
    found = fvsvm.load(model).predict_proba(np.load("extraction/vectors.npy"))
    assert_allclose(found, expected("on_vectors.json")["probabilities"], atol=1e-5)
    assert run("evaluate", f"model={model}", *EXTRACTION, "output_dir=e").status == 0
    found = json.loads(Path("e/metrics.json").read_text())["test"]
    assert found == pytest.approx(expected("on_vectors.json")["test"], abs=1e-5)


def test_an_extraction_trains_whole_and_lends_its_vocabulary():
    shutil.copytree(FORMAT_1 / "extraction", "extraction")
    assert run("train", *EXTRACTION, "output_dir=run", "sgd.max_epochs=2").status == 0
    samples = json.loads(Path("run/metrics.json").read_text())["samples"]
    assert samples == expected("extraction/metrics.json")["samples"]
    Path("new").mkdir()
    shutil.copy(FORMAT_1 / "photo.png", "new")
    given = "data=folder", "data.root=new", "features.from_model=extraction", "cache_dir=cache"
    assert run("extract", *given, "output_dir=v").status == 0
    wanted = expected("on_vectors.json")["photo"]
    assert_allclose(np.load("v/vectors.npy"), wanted, atol=1e-3)


@pytest.mark.parametrize("version", [3, None])
def test_a_newer_or_unfinished_extraction_is_refused(version):
    metrics = Path(shutil.copytree(FORMAT_1 / "extraction", "extraction"), "metrics.json")
    metrics.write_text(json.dumps(json.loads(metrics.read_text()) | {"format_version": version}))
    if not version:
        metrics.unlink()
    result = run("train", *EXTRACTION)
    assert result.status == 1
    assert ("upgrade fvsvm" if version else "unfinished") in result.err


def test_a_newer_run_is_refused_and_left_as_it_is():
    metrics = Path(shutil.copytree(FORMAT_1 / "run", "run"), "metrics.json")
    metrics.write_text(text := json.dumps(json.loads(metrics.read_text()) | {"format_version": 3}))
    assert "upgrade fvsvm" in run("train", "output_dir=run", "cache_dir=cache").err
    assert metrics.read_text() == text


# Pickled estimators


PICKLES = FORMAT_2 / "pickles"
OUTPUTS = dict(np.load(PICKLES / "outputs.npz"))


def test_a_classifier_of_release_1_predicts_the_same():
    svm, known = (
        fvsvm.load_pickle(FORMAT_1 / "classifier.pickle"),
        np.load(FORMAT_1 / "unpickled.npz"),
    )
    assert isinstance(svm, fvsvm.SVMClassifier)
    assert_allclose(svm.decision_function(known["x"]), known["scores"], atol=1e-9)
    assert_allclose(svm.predict_proba(known["x"]), known["probabilities"], atol=1e-6)
    assert_array_equal(svm.predict(known["x"]), known["labels"])


def test_an_encoder_of_release_1_transforms_the_same():
    encoder, known = (
        fvsvm.load_pickle(FORMAT_1 / "encoder.pickle"),
        np.load(FORMAT_1 / "unpickled.npz"),
    )
    assert isinstance(encoder, fvsvm.FisherVectorEncoder)
    assert_allclose(encoder.transform(list(known["sets"])), known["vectors"], atol=1e-4)


@pytest.mark.parametrize(
    ("file", "samples", "tolerance"),
    [
        ("classifier.pickle", OUTPUTS["x"], 1e-6),
        ("partial_fit.pickle", OUTPUTS["x"], 1e-6),
        ("partial_fit_defaults.pickle", OUTPUTS["x"], 1e-6),
        ("multilabel.pickle", OUTPUTS["multilabel.x"], 1e-6),
        ("pipeline.joblib", OUTPUTS["x"], 1e-6),
        ("image_classifier.pickle", PHOTOS, 1e-3),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_classifier_of_release_2_predicts_the_same(file, samples, tolerance):
    classifier, name = fvsvm.load_pickle(PICKLES / file), Path(file).stem
    scores, probabilities = classifier.decision_function(samples), classifier.predict_proba(samples)
    assert_allclose(scores, OUTPUTS[f"{name}.scores"], atol=tolerance)
    assert_allclose(probabilities, OUTPUTS[f"{name}.probabilities"], atol=tolerance)
    assert_array_equal(classifier.predict(samples), OUTPUTS[f"{name}.labels"])


def test_a_classifier_of_release_2_keeps_its_attributes():
    svm = fvsvm.load_pickle(PICKLES / "classifier.pickle")
    assert (svm.classes_.tolist(), svm.n_features_in_) == (["a", "b", "c"], 8)
    assert_allclose(svm.coef_, OUTPUTS["classifier.coef"], atol=1e-6)
    assert_allclose(svm.intercept_, OUTPUTS["classifier.intercept"], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "samples"), [("classifier", OUTPUTS["x"]), ("image_classifier", PHOTOS)]
)
def test_a_classifier_of_release_2_is_saved_as_a_model(name, samples):
    fvsvm.load_pickle(PICKLES / f"{name}.pickle").save("model.safetensors")
    found = fvsvm.load("model.safetensors").predict_proba(samples)
    assert_allclose(found, OUTPUTS[f"{name}.probabilities"], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "samples"),
    [("image_encoder", PHOTOS), ("fisher_vector_encoder", list(OUTPUTS["bags"]))],
)
def test_an_encoder_of_release_2_transforms_the_same(name, samples):
    found = fvsvm.load_pickle(PICKLES / f"{name}.pickle").transform(samples)
    assert_allclose(found, OUTPUTS[f"{name}.vectors"], atol=1e-3)


@pytest.mark.parametrize("name", ["partial_fit", "partial_fit_defaults"])
def test_partial_fit_goes_on_from_a_pickle_of_release_2(name):
    """It was pickled after the first 45 rows."""
    svm, x, y = fvsvm.load_pickle(PICKLES / f"{name}.pickle"), OUTPUTS["x"], OUTPUTS["y"]
    svm.partial_fit(x[45:], y[45:])
    assert_allclose(svm.decision_function(x), OUTPUTS[f"{name}.continued"], atol=1e-6)


def test_an_unfitted_classifier_of_release_2_learns_the_same():
    svm, x = fvsvm.load_pickle(PICKLES / "unfitted.pickle"), OUTPUTS["x"]
    assert not hasattr(svm, "classes_")
    found = svm.fit(x, OUTPUTS["y"]).decision_function(x)
    assert_allclose(found, OUTPUTS["unfitted.scores"], atol=1e-6)


@pytest.mark.parametrize(
    ("path", "argument", "value"),
    [
        (FORMAT_1 / "classifier.pickle", "max_epochs", 2),
        (FORMAT_1 / "encoder.pickle", "gaussians", 2),
        (PICKLES / "classifier.pickle", "max_epochs", 4),
        (PICKLES / "unfitted.pickle", "loss", "mul"),
        (PICKLES / "pipeline.joblib", "svmclassifier__loss", "softmax"),
        (PICKLES / "image_classifier.pickle", "svm__max_epochs", 4),
        (PICKLES / "image_encoder.pickle", "random_state", 0),
        (PICKLES / "fisher_vector_encoder.pickle", "gaussians", 2),
    ],
)
def test_a_pickle_has_a_value_for_every_argument(path, argument, value):
    """An argument that came later needs one too, or the pickle cannot be printed or cloned."""
    assert clone(fvsvm.load_pickle(path)).get_params()[argument] == value


# From format 3, pickle itself opens them. These were fitted on the samples of release 2.

NEW_PICKLES = FORMAT_3 / "pickles"
NEW_OUTPUTS = dict(np.load(NEW_PICKLES / "outputs.npz"))


def unpickle(name):
    return pickle.loads((NEW_PICKLES / f"{name}.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "method", "samples"),
    [
        ("classifier", "predict_proba", OUTPUTS["x"]),
        ("partial_fit", "predict_proba", OUTPUTS["x"]),
        ("image_classifier", "predict_proba", PHOTOS[::10]),
        ("model", "predict_proba", PHOTOS[::10]),
        ("image_encoder", "transform", PHOTOS[::10]),
        ("fisher_vector_encoder", "transform", list(OUTPUTS["bags"])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_pickle_of_format_3_gives_the_same(name, method, samples):
    assert_allclose(getattr(unpickle(name), method)(samples), NEW_OUTPUTS[name], atol=1e-3)


@pytest.mark.parametrize("name", ["classifier", "partial_fit"])
def test_partial_fit_goes_on_from_a_pickle_of_format_3(name):
    svm, x, y = unpickle(name), OUTPUTS["x"], OUTPUTS["y"]
    svm.partial_fit(x[45:], y[45:])
    assert_allclose(svm.decision_function(x), NEW_OUTPUTS[f"{name}.continued"], atol=1e-6)


@pytest.mark.parametrize("path", [PICKLES, NEW_PICKLES])
def test_a_pickled_image_classifier_writes_its_report(path):
    classifier = fvsvm.load_pickle(path / "image_classifier.pickle")
    classifier.report(PHOTOS[::5], [photo.parent.name for photo in PHOTOS[::5]], "report.html")
    assert "slanted" in Path("report.html").read_text("utf-8")


# The weights that release 1 learned with explicit settings. The file holds the samples too.

WEIGHTS = dict(np.load(FORMAT_1 / "weights.npz"))
X, Y, X_VAL, Y_VAL = WEIGHTS["x"][:90], WEIGHTS["y"][:90], WEIGHTS["x"][90:], WEIGHTS["y"][90:]
STOPPING = {"early_stopping": True, "max_epochs": 12, "patience": 3}


def classifier(**settings):
    base = {"eta": 0.3, "beta": 2, "max_epochs": 3, "early_stopping": False, "random_state": 0}
    return fvsvm.SVMClassifier(**base | settings, device="cpu")


def in_two_parts(svm):
    return svm.partial_fit(X[:50], Y[:50], classes=np.unique(Y)).partial_fit(X[50:], Y[50:])


FITS = {
    "ovr": lambda: classifier().fit(X, Y),
    "ovr_unweighted": lambda: classifier(beta="all").fit(X, Y),
    "mul": lambda: classifier(loss="mul").fit(X, Y),
    "rnk": lambda: classifier(loss="rnk").fit(X, Y),
    "war": lambda: classifier(loss="war").fit(X, Y),
    "two_classes": lambda: classifier(beta=1).fit(X, Y == 0),
    "textbook": lambda: classifier(loss="mul", shuffle=False, fit_intercept=False).fit(X, Y),
    "replacement": lambda: classifier(replacement=True).fit(X, Y),
    "decaying": lambda: classifier(weight_decay=0.01, schedule="decaying").fit(X, Y),
    "constant_decay": lambda: classifier(weight_decay=0.01, schedule="constant").fit(X, Y),
    "minibatch": lambda: classifier(batch_size=8).fit(X, Y),
    "balanced": lambda: classifier(class_weight="balanced").fit(X, Y),
    "class_weights": lambda: classifier(loss="mul", class_weight={0: 0.5, 3: 3}).fit(X, Y),
    "several_labels": lambda: classifier().fit(X, WEIGHTS["marks"]),
    "few_long_vectors": lambda: classifier().fit(WEIGHTS["long"], Y[:20]),
    "validated": lambda: classifier().fit(X, Y, X_VAL, Y_VAL),
    "stopped_on_validation": lambda: classifier(**STOPPING).fit(X, Y, X_VAL, Y_VAL),
    "stopped_and_refitted": lambda: classifier(**STOPPING, refit=True).fit(X, Y, X_VAL, Y_VAL),
    "stopped_by_cross_validation": lambda: classifier(**STOPPING).fit(X, Y),
    "partial_fit": lambda: in_two_parts(classifier()),
    "partial_fit_after_fit": lambda: in_two_parts(classifier(loss="mul").fit(X_VAL, Y_VAL)),
}


def weights_of_the_command():
    """A row for each class, with its bias last, as SGD left them."""
    np.savez("set.npz", x=WEIGHTS["x"], y=WEIGHTS["y"])
    data = "data=vectors", "data.root=set.npz", "output_dir=run"
    steps = "sgd.eta=0.3", "loss.beta=2", "sgd.dtype=float64", "trainer.accelerator=cpu"
    succeed("train", *data, *steps, "sgd.max_epochs=12", "sgd.patience=3", "sgd.refit=true")
    bias = load_file("run/update.safetensors")["channels.0.bias"]
    return np.c_[fvsvm.load("run").channels[0].weight.numpy(), bias]


@pytest.mark.parametrize("name", FITS)
def test_the_classifier_learns_the_same_weights(name):
    svm = FITS[name]()
    shift = np.asarray(getattr(svm, "_shift", 0))  # for the classes' frequencies
    shift = shift if shift.ndim else 0
    assert_allclose(np.c_[svm.coef_, svm.intercept_ - shift], WEIGHTS[name], rtol=0, atol=1e-9)


@pytest.mark.parametrize(("name", "passes"), [("ovr", 3), ("partial_fit", 1)])
def test_the_classifier_counts_the_same_passes(name, passes):
    assert FITS[name]().n_iter_ == passes


def test_the_command_refits_the_same_weights():
    assert_allclose(weights_of_the_command(), WEIGHTS["command"], rtol=0, atol=1e-9)
