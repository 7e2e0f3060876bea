"""Load, warm start, score, report and export, in Python and across to the commands."""

import json
import logging
import pickle
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import fvsvm
from fvsvm.pipeline import vectors
from fvsvm.training import runner
from tests.conftest import ANGLES, run, stripes, write_photos

FEATURES = {
    "preset": "fv_small",
    "gaussians": 2,
    "pca_dim": 8,
    "vocabulary_descriptors": 2000,
    "em_iterations": 3,
}
RELEASE_2 = Path(__file__).parents[1] / "format_2"


def clusters(count, classes=4, seed=0, noise=1.0):
    """Vectors about the same centres, whatever the seed."""
    centres = np.random.default_rng(99).normal(size=(8, 20))
    y = np.arange(count) % classes
    x = centres[y] + noise * np.random.default_rng(seed).normal(size=(count, 20))
    return x.astype(np.float32), y


def listed(root):
    paths = sorted(root.glob("*/*"))
    return paths, [path.parent.name for path in paths]


def unseen(classes=ANGLES):
    pairs = [(stripes(angle, n), name) for name, angle in classes.items() for n in range(50, 55)]
    return [image for image, _ in pairs], [name for _, name in pairs]


@pytest.fixture
def searches(monkeypatch):
    """A list that gains an entry with each search."""
    found, search = [], runner.Runner.search
    monkeypatch.setattr(runner.Runner, "search", lambda *a: found.append(1) or search(*a))
    return found


@pytest.fixture
def encoded(monkeypatch):
    """The images that are encoded."""
    found, encode = [], vectors.encode_images

    def counting(encoders, images, *arguments, **options):
        found.extend(images)
        return encode(encoders, images, *arguments, **options)

    monkeypatch.setattr(vectors, "encode_images", counting)
    return found


@pytest.fixture(scope="module")
def fitted(trained):
    svm = fvsvm.SVMClassifier(max_epochs=20)
    return fvsvm.ImageClassifier(FEATURES, svm, random_state=0).fit(*listed(trained.photos))


@pytest.fixture
def classifier(fitted):
    return pickle.loads(pickle.dumps(fitted))


# Loading


def test_a_loaded_image_classifier_answers_as_the_saved_one(fitted):
    fitted.save("m.safetensors")
    loaded, (images, labels) = fvsvm.ImageClassifier.load("m.safetensors"), unseen()
    assert np.array_equal(loaded.predict_proba(images), fitted.predict_proba(images))
    assert loaded.classes_.tolist() == list(ANGLES)
    assert loaded.score(images, labels) == 1
    assert (loaded.svm.max_epochs, loaded.random_state) == (20, 0)


def test_a_loaded_run_keeps_its_features_when_it_is_fitted_anew(trained):
    loaded, (images, _) = fvsvm.ImageClassifier.load(trained.folder), unseen()
    again = clone(loaded).fit(*listed(trained.photos))
    assert np.array_equal(again.model_.transform(images), loaded.model_.transform(images))


@pytest.mark.parametrize("classes", [2, 4])
def test_a_loaded_svm_has_the_arguments_and_the_answers_of_the_saved_one(classes):
    x, y = clusters(120, classes)
    given = {"loss": "ovr", "beta": 2, "class_weight": {0: 2.0}, "dtype": "float32"}
    svm = fvsvm.SVMClassifier(**given, max_epochs=4, random_state=3).fit(x, y)
    svm.save("m.safetensors")
    loaded = fvsvm.SVMClassifier.load("m.safetensors")
    weights = {0: 2.0} | dict.fromkeys(range(1, classes), 1.0)
    assert loaded.get_params() == svm.get_params() | {"class_weight": weights}
    assert np.array_equal(loaded.predict_proba(x), svm.predict_proba(x))
    assert loaded.selected_ == svm.selected_
    assert np.array_equal(clone(loaded).fit(x, y).coef_, svm.coef_)


def test_a_loaded_svm_goes_on_in_batches_with_its_own_loss():
    svm = fvsvm.SVMClassifier(random_state=0).fit(*clusters(400, noise=2))
    svm.save("m.safetensors")
    loaded = fvsvm.SVMClassifier.load("m.safetensors").partial_fit(*clusters(40, seed=1, noise=2))
    test = clusters(2000, seed=2, noise=2)
    assert loaded.selected_["loss"] == svm.selected_["loss"]
    assert loaded.score(*test) > svm.score(*test) - 0.02


def test_each_kind_of_model_names_the_estimator_that_loads_it(trained):
    fvsvm.SVMClassifier(random_state=0).fit(*clusters(40)).save("m.safetensors")
    with pytest.raises(fvsvm.FvsvmError, match=r"takes vectors: .* fvsvm.SVMClassifier.load"):
        fvsvm.ImageClassifier.load("m.safetensors")
    with pytest.raises(fvsvm.FvsvmError, match=r"takes photos: .* fvsvm.ImageClassifier.load"):
        fvsvm.SVMClassifier.load(trained.folder)


# Warm starts of images


def test_a_warm_start_encodes_only_what_is_new_and_learns_a_new_class(photos, searches, encoded):
    classifier = fvsvm.ImageClassifier(FEATURES, cache_dir="cache", random_state=0, warm_start=True)
    shutil.move(photos / "slanted", "slanted")
    before = classifier.fit(*listed(photos)).model_
    shutil.move("slanted", photos / "slanted")
    del searches[:], encoded[:]
    classifier.fit(*listed(photos))
    assert not searches
    assert {path.parent.name for path in encoded} == {"slanted"}
    assert classifier.classes_.tolist() == list(ANGLES)
    assert classifier.score(*unseen()) == 1
    assert before.classes == ["across", "down"]


@pytest.mark.parametrize("how", ["dropped", "weightless"])
def test_a_warm_start_after_a_removal_owes_nothing_to_the_earlier_weights(classifier, trained, how):
    paths, labels = listed(trained.photos)
    rest = {"images": paths[1:], "y": labels[1:]}
    if how == "weightless":
        rest = {"images": paths, "y": labels, "sample_weight": np.arange(30) > 0}
    spoiled = pickle.loads(pickle.dumps(classifier))
    spoiled.model_.channels[0].weight.neg_()
    for each in (classifier, spoiled):
        each.set_params(warm_start=True).fit(**rest)
    assert np.array_equal(*(c.model_.channels[0].weight for c in (classifier, spoiled)))


def test_a_warm_start_drops_a_class_that_is_gone(classifier, trained):
    paths, labels = listed(trained.photos)
    classifier.set_params(warm_start=True).fit(paths[:20], labels[:20])
    assert classifier.model_.classes == ["across", "down"]


def test_a_warm_start_on_the_new_photos_alone_is_refused_and_loses_nothing(classifier):
    model, (images, labels) = classifier.model_, unseen()
    with pytest.raises(fvsvm.FvsvmError, match="give the whole set as it is now"):
        classifier.set_params(warm_start=True).fit(images, labels)
    assert classifier.model_ is model


def test_a_warm_start_follows_changed_arguments(classifier, trained):
    data, (images, _) = listed(trained.photos), unseen()
    before = classifier.model_.transform(images)
    classifier.set_params(warm_start=True, svm__loss="mul").fit(*data)
    classifier.save("m.safetensors")
    assert fvsvm.ImageClassifier.load("m.safetensors").svm.loss == "mul"
    assert np.array_equal(classifier.model_.transform(images), before)
    classifier.set_params(features__gaussians=3).fit(*data)
    assert classifier.model_.transform(images).shape[1] == before.shape[1] * 3 / 2


def test_a_warm_start_keeps_the_quantizer_that_the_cache_has(photos, encoded):
    classifier = fvsvm.ImageClassifier(FEATURES, compression="sq8", cache_dir="c", random_state=0)
    classifier.set_params(warm_start=True).fit(*listed(photos))
    write_photos(photos, 1, first=10)
    del encoded[:]
    assert classifier.fit(*listed(photos)).score(*unseen()) == 1
    assert {path.name for path in encoded} == {"10.png"}


def test_a_run_goes_on_in_python(trained, photos, searches):
    classifier = fvsvm.ImageClassifier.load(trained.folder)
    write_photos(photos, 10, new := {"steep": 2.4})
    classifier.set_params(warm_start=True).fit(*listed(photos))
    assert not searches
    assert classifier.score(*unseen(ANGLES | new)) == 1


def test_a_model_of_python_goes_on_in_the_command(fitted, photos, searches):
    fitted.save("m.safetensors")
    write_photos(photos, 10, new := {"steep": 2.4})
    data = "data=folder", f"data.root={photos}", "cache_dir=cache"
    assert run("train", "update=m.safetensors", *data, "output_dir=b").status == 0
    metrics = json.loads(Path("b/metrics.json").read_text())
    assert (metrics["update"]["new"], metrics["update"]["new_classes"]) == (10, ["steep"])
    assert metrics["samples"] == {"train": 40, "val": 0, "test": 0}
    Path("m.safetensors").unlink()
    assert run("train", "update=b", "output_dir=c").status == 0
    assert not searches
    assert fvsvm.load("c").score(*unseen(ANGLES | new)) == 1


def test_the_command_never_tests_a_model_on_what_python_trained_it_on(fitted, photos):
    Path("saved").mkdir()
    fitted.save("saved")
    write_photos(photos, 5, first=10)
    data = "data=folder", f"data.root={photos}", "data.test_fraction=0.3", "cache_dir=cache"
    assert run("train", "update=saved", *data, "output_dir=b").status == 0
    rows = [line.split(",") for line in Path("b/predictions.csv").read_text().splitlines()]
    tested = [int(Path(path).stem) for path, split, *_ in rows if split == "test"]
    assert min(tested) >= 10


def test_the_command_says_what_a_lone_model_lacks(fitted, trained):
    fitted.save("m.safetensors")
    data = "data=folder", f"data.root={trained.photos}"
    assert "does not know where its samples are" in run("train", "update=m.safetensors").err
    assert "keeps the settings of" in run("train", "update=m.safetensors", *data, "loss=mul").err
    fvsvm.SVMClassifier(class_weight={0: 2}).fit(*clusters(40)).save("w.safetensors")
    assert "continue it in Python" in run("train", "update=w.safetensors", *data).err
    older = next(RELEASE_2.rglob("model.safetensors"))
    assert "keeps nothing of its training" in run("train", f"update={older}", *data).err


def test_a_fused_model_hands_on_its_encoders(trained, fitted):
    data = "data=folder", f"data.root={trained.photos}", "cache_dir=cache"
    models = f"models=[{trained.folder},{trained.folder}]"
    assert run("fuse", models, *data, "output_dir=f").status == 0
    loaded, (images, labels) = fvsvm.ImageClassifier.load("f"), unseen()
    before = loaded.model_.transform(images)
    shutil.rmtree("f")
    loaded.set_params(warm_start=True).fit(*listed(trained.photos))
    assert np.array_equal(loaded.model_.transform(images), before)
    assert loaded.score(images, labels) == 1


# Warm starts of vectors


def warm_svm(**arguments):
    return fvsvm.SVMClassifier(**{"loss": "softmax"} | arguments, random_state=0, warm_start=True)


def test_a_warm_start_with_nothing_new_keeps_the_weights(searches):
    x, y = clusters(600, noise=2)
    y[y == 3] = np.arange(150) % 10 == 0  # uneven classes, whose bias is shifted
    svm = warm_svm().fit(x, y)
    weight, bias, _ = svm.coef_, svm.intercept_, searches.clear()
    for _ in range(3):
        svm.fit(x, y)
    assert not searches
    assert svm.coef_ == pytest.approx(weight, abs=1e-5)
    assert svm.intercept_ == pytest.approx(bias, abs=0.05)


@pytest.mark.parametrize(
    "loss", ["auto", *(pytest.param(loss, marks=pytest.mark.slow) for loss in ("ovr", "war"))]
)
def test_a_warm_start_of_vectors_learns_a_new_class_as_a_fresh_fit_does(loss):
    (x, y), test = clusters(1500, 5, noise=2), clusters(4000, 5, seed=1, noise=2)
    svm = warm_svm(loss=loss).fit(x[y != 2], y[y != 2])
    svm.save("m.safetensors")
    svm = fvsvm.SVMClassifier.load("m.safetensors").set_params(warm_start=True).fit(x, y)
    assert svm.score(*test) > clone(svm).fit(x, y).score(*test) - 0.01


def test_small_updates_keep_the_calibration_until_a_tenth_of_the_samples_is_new():
    (x, y), test = clusters(1200, noise=3), clusters(8000, seed=1, noise=3)
    svm, slopes = warm_svm(), []
    for count in (1000, 1040, 1080, 1120):
        svm.fit(x[:count], y[:count]).save("m.safetensors")
        slopes.append(fvsvm.load("m.safetensors").calibration.slope)
        assert svm.predict_proba(test[0]).max(1).mean() == pytest.approx(svm.score(*test), abs=0.04)
    assert slopes[0] == slopes[1] == slopes[2] != slopes[3]


@pytest.mark.parametrize("earlier_rare", [0, 12])
def test_a_new_rare_class_is_given_as_often_as_after_a_fresh_fit(earlier_rare):
    x, y = clusters(2500, 5, noise=2)
    is_kept = np.arange(2500) // 5 < np.array([500, 500, 500, earlier_rare, 12])[y]
    (x, y), (test, labels) = (x[is_kept], y[is_kept]), clusters(5000, 5, seed=1, noise=2)
    steps = {"eta": 1.5, "batch_size": 64, "start": "prior", "min_epochs": 8, "max_epochs": 8}
    svm = warm_svm(**steps).fit(x[y < 4], y[y < 4]).fit(x, y)
    found, fresh = (
        c.score(test[labels == 4], labels[labels == 4]) for c in (svm, clone(svm).fit(x, y))
    )
    assert found == pytest.approx(fresh, abs=0.1)


def test_a_small_update_keeps_the_fusion_of_several_channels(photos):
    features = FEATURES | {"preset": "standard"}
    classifier = fvsvm.ImageClassifier(features, random_state=0, warm_start=True)
    images, _ = unseen()
    before = classifier.fit(*listed(photos)).decision_function(images)
    shares = [channel.share for channel in classifier.model_.channels]
    assert classifier.fit(*listed(photos)).decision_function(images) == pytest.approx(
        before, abs=1e-4
    )
    write_photos(photos, 1, {"down": ANGLES["down"]}, first=10)
    assert [c.share for c in classifier.fit(*listed(photos)).model_.channels] == shares
    assert len(shares) == 3


def test_a_warm_start_follows_the_names_of_tags_and_learns_a_new_one():
    x = np.random.default_rng(0).normal(size=(1500, 5))
    tags = pd.DataFrame(x[:, :3] > [0, 0.5, 1], columns=["cat", "dog", "bird"])
    svm = warm_svm().fit(x[:480], tags[["dog", "cat"]][:480])
    for names in (["dog", "cat"], ["cat", "dog"], ["cat", "dog", "bird"]):
        svm.fit(x[:500], tags[names][:500])
        assert (svm.predict(x[500:]) == tags[names][500:]).mean().min() > 0.95


def test_a_warm_start_of_vectors_learns_corrected_labels():
    x, y = clusters(600)
    svm = warm_svm().fit(x, np.where(y < 2, 1 - y, y))
    assert svm.fit(x, y).score(*clusters(1000, seed=1)) > 0.97


def test_a_warm_start_of_vectors_owes_nothing_to_a_label_that_was_corrected():
    x, y = clusters(300, noise=2)
    svm, spoiled = (warm_svm().fit(x, np.r_[y[1], y[1:]]) for _ in range(2))
    spoiled.coef_ *= -1
    assert y[0] != y[1]
    assert np.array_equal(svm.fit(x, y).coef_, spoiled.fit(x, y).coef_)


def test_a_warm_start_of_vectors_forgets_removed_rows():
    x, y = clusters(300, noise=2)
    svm, spoiled = warm_svm().fit(x, y), warm_svm().fit(x, y)
    spoiled.coef_ *= -1
    assert np.array_equal(svm.fit(x[1:], y[1:]).coef_, spoiled.fit(x[1:], y[1:]).coef_)


def test_a_mislabelled_copy_that_is_removed_leaves_no_trace(photos):
    (x, y), (paths, labels) = clusters(300, noise=2), listed(photos)
    images = fvsvm.ImageClassifier(FEATURES, random_state=0, warm_start=True)
    for subject, more, rest in (
        (warm_svm(), (np.r_[x, x[:4]], np.r_[y, y[:4][::-1]]), (x, y)),
        (images, ([*paths, paths[0]], [*labels, "down"]), (paths, labels)),
    ):
        spoiled = pickle.loads(pickle.dumps(subject.fit(*more)))
        weight = spoiled.model_.channels[0].weight if subject is images else spoiled.coef_
        weight *= -1
        found = [each.fit(*rest).decision_function(rest[0]) for each in (subject, spoiled)]
        assert np.array_equal(*found)


def test_a_warm_start_calibrates_again_once_the_validation_rows_are_gone():
    (x, y), val = clusters(300, noise=2), clusters(100, seed=1, noise=2)
    svm = warm_svm().fit(x, y, *val)
    assert not np.allclose(svm.predict_proba(x), svm.fit(x, y).predict_proba(x))


@pytest.mark.parametrize("cause", ["hierarchy", "deadline"])
def test_a_warm_start_searches_again_if_the_earlier_search_does_not_hold(cause):
    Path("tree.txt").write_text("0 a\n1 a\n2 b\n3 b\na root\nb root\n")
    x, y = clusters(300, noise=2)
    budget = 1e-6 if cause == "deadline" else None
    svm = warm_svm(loss="mul", max_epochs=4, time_budget=budget).fit(x, y)
    svm.set_params(time_budget=None, hierarchy="tree.txt" if cause == "hierarchy" else None)
    assert np.array_equal(svm.fit(x, y).coef_, clone(svm).fit(x, y).coef_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_an_old_pickle_follows_changed_features(trained):
    old = fvsvm.load_pickle(RELEASE_2 / "pickles/image_classifier.pickle")
    old.set_params(warm_start=True, features=FEATURES | {"gaussians": 3})
    assert old.fit(*listed(trained.photos)).model_.channels[0].dimension == 4 * 2 * 3 * 8


def test_a_loaded_svm_knows_its_columns_and_what_minus_one_meant():
    x = pd.DataFrame(clusters(200)[0][:, :3], columns=list("abc"))
    signs = np.where(x > 0, 1, -1)
    fvsvm.SVMClassifier(random_state=0).fit(x, signs).save("m.safetensors")
    one, other = (fvsvm.SVMClassifier.load("m.safetensors") for _ in range(2))
    assert np.array_equal(one.partial_fit(x, signs).coef_, other.partial_fit(x, signs > 0).coef_)
    with pytest.raises(ValueError, match="same order"):
        one.predict(x[list("cba")])


@pytest.mark.parametrize("refit", [False, True])
def test_rows_that_trained_the_earlier_weights_do_not_flatter_the_calibration(refit):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(400, 300)), random.integers(2, size=400)
    svm = warm_svm(refit=refit, min_epochs=30).fit(x, y)
    svm.fit(x[:300], y[:300], x[300:], y[300:])
    assert svm.predict_proba(random.normal(size=(500, 300))).max(1).mean() < 0.65


def test_a_warm_start_refuses_other_vectors_and_another_form_of_labels():
    x, y = clusters(60)
    svm = warm_svm().fit(x, y)
    with pytest.raises(fvsvm.FvsvmError, match="None of the samples"):
        svm.fit(x + 1, y)
    with pytest.raises(fvsvm.FvsvmError, match="keep its form"):
        svm.fit(x, np.eye(4)[y])
    with pytest.raises(ValueError, match="expecting 20 features"):
        svm.fit(x[:, :5], y)


def test_vectors_go_from_python_to_the_command_and_back(searches):
    x, y = clusters(500, 5)
    warm_svm().fit(x[y < 3], y[y < 3]).save("m.safetensors")
    np.savez("set.npz", X=x[y < 4], y=y[y < 4])
    searches.clear()
    data = "data=vectors", "data.root=set.npz", "cache_dir=cache", "output_dir=b"
    assert run("train", "update=m.safetensors", *data).status == 0
    assert json.loads(Path("b/metrics.json").read_text())["update"]["new"] == 100
    svm = fvsvm.SVMClassifier.load("b").set_params(warm_start=True).fit(x, y)
    assert not searches
    assert svm.score(*clusters(500, 5, seed=1)) > 0.97


# Scores, reports and exports


def test_a_model_takes_a_number_for_the_class_that_is_written_alike():
    x, y = clusters(80, noise=0.1)
    fvsvm.SVMClassifier(random_state=0).fit(x, y.astype(str)).save("m.safetensors")
    model, wrong = fvsvm.load("m.safetensors"), np.r_[9, y[1:]]
    assert model.score(x, wrong) == 79 / 80
    assert model.score(x, wrong, sample_weight=np.r_[79, np.ones(79)]) == pytest.approx(0.5)
    with pytest.raises(fvsvm.FvsvmError, match="knows none of the classes"):
        model.score(x, y + 10)


@pytest.mark.parametrize("kind", ["svm", "model of vectors", "model of images", "model of bags"])
def test_a_report_has_the_score_and_knows_the_training_samples(kind, fitted, trained, caplog):
    if kind == "model of images":
        subject, (x, y), (old, old_y) = fitted.model_, unseen(), listed(trained.photos)
    else:
        (x, y), (old, old_y) = clusters(15, 3, seed=1, noise=0.1), clusters(60, 3, noise=0.1)
        subject = fvsvm.SVMClassifier(random_state=0).fit(old, old_y)
    if kind == "model of vectors":
        subject.save("m.safetensors")
        subject = fvsvm.load("m.safetensors")
    if kind == "model of bags":
        x, old = x.reshape(-1, 10, 2), old.reshape(-1, 10, 2)
        np.savez("bags.npz", descriptors=old, labels=old_y)
        keys = "data=bags", "data.root=bags.npz", "features.gaussians=8", "data.test_fraction=0"
        assert run("train", *keys, "cache_dir=cache", "output_dir=a").status == 0
        subject = fvsvm.load("a")
    y = [y[-1], *y[1:]]
    subject.report(x, y, "new.html")
    assert subject.score(x, y) == 14 / 15
    assert "93.3%" in Path("new.html").read_text()
    with caplog.at_level(logging.WARNING):
        subject.report(old, old_y, "old.html")
    assert f"trained on {len(old)} of these {len(old)}" in caplog.text


@pytest.mark.parametrize("kind", ["svm", "images"])
def test_an_export_gives_the_probabilities_and_spares_other_files(kind, fitted):
    onnxruntime = pytest.importorskip("onnxruntime")
    subject, name, sample = fitted, "image", np.asarray(stripes(0.4, 0))
    if kind == "svm":
        x, y = clusters(60, 2)
        subject, name, sample = fvsvm.SVMClassifier(random_state=0).fit(x, y), "vector", x[0]
    subject.export("m.onnx")
    (found,) = onnxruntime.InferenceSession("m.onnx").run(["probabilities"], {name: sample})
    assert found == pytest.approx(subject.predict_proba([sample])[0], abs=0.01)
    subject.save("m.safetensors")
    with pytest.raises(fvsvm.FvsvmError, match="may hold somebody's work"):
        subject.export("m.safetensors")
    with pytest.raises(fvsvm.FvsvmError, match="a new file or of a page"):
        subject.report([sample], subject.classes_[:1], "m.safetensors")


def test_a_path_that_is_no_name_is_refused():
    x, y = clusters(60)
    classifier = fvsvm.SVMClassifier(random_state=0).fit(x, y)
    for call in (classifier.save, classifier.export, classifier.load, fvsvm.load):
        with pytest.raises(fvsvm.FvsvmError, match="path=NoneType"):
            call(None)
    with pytest.raises(fvsvm.FvsvmError, match="path=NoneType"):
        classifier.report(x, y, None)
