"""Release 1's names, arguments and members are all still there, and its pickles open."""

import inspect
import operator
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import fvsvm
from tests.conftest import stripes
from tests.problems import blobs
from tests.release_1.record import FOLDER, SURFACE, changes

PYTHON = SURFACE["python"]
MODEL = FOLDER.parent / "format_1"
# Pickles outlive scikit-learn's releases too.
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def arguments_of(function):
    """The names that may be given by position, in order, and the default of each argument."""
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    by_position = [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    defaults = {p.name: "required" if p.default is p.empty else p.default for p in named}
    return by_position, {k: list(v) if type(v) is tuple else v for k, v in defaults.items()}


def test_the_names_are_exported():
    assert set(PYTHON["names"]) - set(fvsvm.__all__) == set()
    assert [getattr(fvsvm, name).__name__ for name in PYTHON["names"]] == PYTHON["names"]
    assert issubclass(fvsvm.FvsvmError, ValueError)


@pytest.mark.parametrize("name", PYTHON["arguments"])
def test_a_call_keeps_its_arguments(name):
    known = PYTHON["arguments"][name]
    positional, keywords = known.get("positional", {}), known.get("keywords", {})
    by_position, defaults = arguments_of(operator.attrgetter(name)(fvsvm))
    assert by_position[: len(positional)] == list(positional)
    assert changes(positional | keywords, defaults) == []
    added = defaults.keys() - positional.keys() - keywords.keys()
    assert [each for each in added if defaults[each] == "required"] == []


@pytest.mark.parametrize("name", ["SVMClassifier", "FisherVectorEncoder"])
def test_an_estimator_reports_its_arguments_to_scikit_learn(name):
    known = PYTHON["arguments"][name]["keywords"]
    assert known.keys() - getattr(fvsvm, name)().get_params().keys() == set()


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
def test_a_fitted_classifier_keeps_its_members(method):
    x, y = blobs(30, 3, 4)
    svm = fvsvm.SVMClassifier(eta=0.1, beta=2, max_epochs=1, early_stopping=False, device="cpu")
    getattr(svm, method)(x, y, **({"classes": [0, 1, 2]} if method == "partial_fit" else {}))
    assert svm.classes_.tolist() == [0, 1, 2]
    assert (svm.coef_.shape, svm.intercept_.shape) == ((3, 4), (3,))
    assert (svm.n_features_in_, svm.n_iter_) == (4, 1)
    assert changes(PYTHON["selected_"][method], svm.selected_) == []


def test_two_classes_share_one_row():
    x, y = blobs(30, 2, 4)
    svm = fvsvm.SVMClassifier(eta=0.1, beta=1, max_epochs=1, early_stopping=False).fit(x, y)
    assert (svm.coef_.shape, svm.intercept_.shape) == ((1, 4), (1,))
    assert (svm.decision_function(x).shape, svm.predict_proba(x).shape) == ((30,), (30, 2))


def test_a_fitted_encoder_keeps_its_members():
    sets = list(blobs(200, 2, 5)[0].reshape(10, 20, 5))
    encoder = fvsvm.FisherVectorEncoder(gaussians=2, pca_dim=3, em_iterations=2, device="cpu")
    vectors = encoder.fit_transform(sets)
    assert (vectors.shape, vectors.dtype, encoder.n_features_in_) == ((10, 12), np.float32, 5)
    assert encoder.get_feature_names_out()[11] == "fishervectorencoder11"


def test_a_model_and_its_explanation_keep_their_members():
    model = fvsvm.load(MODEL)
    assert isinstance(model, fvsvm.Model)
    assert isinstance(model.classes, list)
    why = model.explain(stripes(0.0, 0))
    members = why.label, why.score, why.bias, why.parts, why.boxes, why.heat, why.picture
    assert all(why[place] is member for place, member in enumerate(members))
    assert why.label in model.classes
    assert why.score == pytest.approx(why.bias + why.parts.sum(), abs=1e-3)
    assert (why.parts.ndim, why.boxes.shape, why.heat.ndim) == (1, (len(why.parts), 4), 2)
    assert isinstance(why.picture, Image.Image)


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def test_a_pickled_classifier_predicts_the_same():
    svm, known = unpickled("classifier"), np.load(FOLDER / "unpickled.npz")
    assert isinstance(svm, fvsvm.SVMClassifier)
    assert_allclose(svm.decision_function(known["x"]), known["scores"], atol=1e-9)
    assert_allclose(svm.predict_proba(known["x"]), known["probabilities"], atol=1e-6)
    assert_array_equal(svm.predict(known["x"]), known["labels"])


def test_a_pickled_encoder_transforms_the_same():
    encoder, known = unpickled("encoder"), np.load(FOLDER / "unpickled.npz")
    assert isinstance(encoder, fvsvm.FisherVectorEncoder)
    assert_allclose(encoder.transform(list(known["sets"])), known["vectors"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "given"), [("classifier", "max_epochs"), ("encoder", "gaussians")]
)
def test_a_pickle_has_a_value_for_every_argument(name, given):
    """An argument that came later needs one too, or the pickle cannot be printed or cloned."""
    assert unpickled(name).get_params()[given] == 2
