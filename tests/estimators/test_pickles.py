"""What a pickle holds, and what ``load_pickle`` opens. ``tests/test_formats.py`` has the rest.

The files in ``old_pickles`` were written by the release in their name, and never change.
"""

import copy
import json
import pickle
import pickletools
from pathlib import Path

import joblib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fvsvm
from fvsvm import FvsvmError, SVMClassifier
from tests.problems import blobs

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")

TESTS = Path(__file__).parents[1]
OLD = Path(__file__).with_name("old_pickles")
RELEASE_2 = TESTS / "format_2/pickles"
OUTPUTS = dict(np.load(RELEASE_2 / "outputs.npz"))
X, Y = OUTPUTS["x"], OUTPUTS["y"]


class Subclass(SVMClassifier):
    def __init__(self, rounds=2):
        super().__init__(max_epochs=rounds, random_state=0)
        self.rounds = rounds


def fitted(**settings):
    return SVMClassifier(max_epochs=2, random_state=0, **settings).fit(X, Y)


def named_in(thing):
    """The ``module.name`` of each class and function in its pickle."""
    operations = pickletools.genops(pickle.dumps(thing, protocol=3))
    return {text.replace(" ", ".") for code, text, _ in operations if code.name == "GLOBAL"}


def require_only_public_names(thing):
    own = {name for name in named_in(thing) if not name.startswith("numpy.")}
    assert set() != own <= {f"fvsvm.{name}" for name in fvsvm.__all__}


@pytest.mark.parametrize("settings", [{}, {"loss": "auto"}, {"class_weight": "balanced"}])
def test_a_pickled_classifier_names_only_public_classes_and_numpy(settings):
    require_only_public_names(svm := fitted(**settings))
    require_only_public_names(svm.partial_fit(X, Y))


def test_pickled_encoders_and_models_name_only_public_classes_and_numpy():
    images = np.random.default_rng(0).random((8, 40, 40))
    features = {"preset": "fv_small", "gaussians": 2, "pca_dim": 8, "em_iterations": 2}
    svm = SVMClassifier(max_epochs=2)
    require_only_public_names(fvsvm.ImageClassifier(features, svm).fit(images, [0, 1] * 4))
    require_only_public_names(fvsvm.ImageEncoder(features).fit(images))
    require_only_public_names(fvsvm.FisherVectorEncoder(gaussians=2).fit(images))


@pytest.mark.parametrize("path", sorted(RELEASE_2.glob("*.pickle")), ids=lambda path: path.stem)
def test_nothing_old_is_left_in_a_migrated_estimator(path):
    require_only_public_names(fvsvm.load_pickle(path))


@pytest.mark.parametrize("name", ["tiles", "bands", "tokens"])
def test_a_pickled_model_has_the_file_that_it_came_from(name):
    model = fvsvm.load(TESTS / f"format_2/{name}.safetensors")
    model.save("before")
    pickle.loads(pickle.dumps(model)).save("after")
    assert Path("after").read_bytes() == Path("before").read_bytes()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_goes_on_exactly_and_leaves_the_original_alone(duplicate):
    x, y = blobs(120)
    svm = SVMClassifier(max_epochs=2, random_state=0).fit(x[:60], y[:60])
    for rows in (slice(60, 90), slice(90, None)):
        before = svm.coef_.copy()
        twin = duplicate(svm).partial_fit(x[rows], y[rows])
        assert_array_equal(svm.coef_, before)
        svm.partial_fit(x[rows], y[rows])
        assert_array_equal(twin.predict_proba(x), svm.predict_proba(x))


def test_edited_weights_and_a_users_attributes_survive():
    svm = fitted()
    svm.coef_, svm.note = svm.coef_.round(1), "rounded"
    svm.intercept_[0] = 5
    twin = pickle.loads(pickle.dumps(svm))
    assert_allclose(twin.decision_function(X), X @ svm.coef_.T + svm.intercept_)
    assert twin.note == "rounded"


def test_a_subclass_keeps_its_name_and_its_arguments():
    twin = copy.deepcopy(Subclass(3).fit(X, Y))
    assert (type(twin), twin.get_params(), twin.max_epochs) == (Subclass, {"rounds": 3}, 3)


def test_an_argument_that_came_later_gets_its_default():
    state = SVMClassifier(loss="mul", batch_size=8).__getstate__()
    del state["arguments"]["batch_size"]
    (svm := SVMClassifier.__new__(SVMClassifier)).__setstate__(state)
    assert svm.get_params() == SVMClassifier(loss="mul").get_params()


@pytest.mark.parametrize("make", [SVMClassifier, lambda: fvsvm.load(TESTS / "format_1")])
def test_a_newer_pickle_is_refused(make):
    thing = make()
    state = thing.__getstate__() | {"format_version": 4}
    with pytest.raises(FvsvmError, match=r"pickle has format 4.*upgrade fvsvm"):
        thing.__setstate__(state)


def test_an_old_state_that_reaches_pickle_itself_names_the_cure():
    with pytest.raises(FvsvmError, match=r"fvsvm\.load_pickle"):
        Subclass().__setstate__({"rounds": 2})


def test_a_damaged_model_in_a_pickle_is_refused():
    saved = pickle.dumps(fvsvm.load(TESTS / "format_2/run"))
    with pytest.raises(FvsvmError, match="damaged"):
        pickle.loads(saved.replace(b"across", b"acrost"))


@pytest.mark.parametrize("compress", [0, "zlib", "gzip", "bz2", "xz"])
def test_joblibs_files_open_with_any_compression(compress):
    joblib.dump({"best": (svm := fitted())}, "saved", compress)
    assert_array_equal(fvsvm.load_pickle("saved")["best"].coef_, svm.coef_)


@pytest.mark.parametrize("cut", [0, 1, 700, -1])
@pytest.mark.parametrize("name", ["classifier.pickle", "pipeline.joblib"])
def test_a_file_that_is_cut_short_is_refused(name, cut):
    Path("cut").write_bytes((RELEASE_2 / name).read_bytes()[:cut])
    with pytest.raises(FvsvmError, match="cut is not a pickle, or is damaged"):
        fvsvm.load_pickle("cut")


@pytest.mark.parametrize(
    ("path", "message"),
    [("absent", "no file"), (TESTS / "format_1/model.safetensors", r"with fvsvm\.load\.")],
)
def test_what_is_no_pickle_is_refused(path, message):
    with pytest.raises(FvsvmError, match=message):
        fvsvm.load_pickle(path)


def test_a_model_of_release_1_keeps_its_scores():
    """It is ``format_1/run``, with two channels."""
    wanted = json.loads((TESTS / "format_1/run_scores.json").read_text())["scores"]
    model = fvsvm.load_pickle(OLD / "release_1_model.pickle")
    assert_allclose(model.decision_function(TESTS / "format_1/photo.png"), wanted, atol=1e-3)


def test_partial_fit_goes_on_from_release_1():
    """The list has a classifier after ``fit`` and ``partial_fit``, and what came next then."""
    svm, x, y, wanted = fvsvm.load_pickle(OLD / "release_1_partial_fit.pickle")
    assert_allclose(svm.partial_fit(x, y).decision_function(x), wanted, atol=1e-9)


def test_the_oldest_protocol_of_pickle_opens():
    svm = fvsvm.load_pickle(OLD / "release_2_protocol_0.pickle")
    assert_allclose(svm.predict_proba(X), OUTPUTS["classifier.probabilities"], atol=1e-6)


@pytest.mark.slow
def test_joblibs_workers_fit_and_return_a_classifier():
    svm = SVMClassifier(max_epochs=2, random_state=0)
    (found,) = joblib.Parallel(2)([joblib.delayed(svm.fit)(X, Y)])
    assert_allclose(found.partial_fit(X, Y).coef_, fitted().partial_fit(X, Y).coef_, atol=1e-9)
