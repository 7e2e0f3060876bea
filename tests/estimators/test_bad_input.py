import numpy as np
import pytest

from fvsvm import FvsvmError, SVMClassifier
from tests.problems import blobs, several_labels

X, Y = blobs(100, 3, 20, signal=1)


def changed(array, row, value):
    array = array.astype(type(value))
    array[row] = value
    return array


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((changed(X, 17, np.nan), Y), "row 17 holds NaN"),
        ((changed(X, 3, -np.inf), Y), "row 3 holds infinity"),
        ((X, Y, changed(X, 5, np.nan), Y), "X_val, row 5"),
        ((X * 1e-20, Y), "scale them"),
        ((X, changed(Y, 8, np.nan)), "Row 8 of y"),
        ((X, changed(Y, 8, 0.5)), "row 8 of y"),
        ((X, Y[1:]), "100 rows and y has 99"),
        ((X, Y, X, Y[1:]), "y_val has 99"),
        ((X, Y, X[:, 1:], Y), "X_val has 19 features"),
        ((X, Y, X), "pass both"),
        ((X, Y, X, changed(Y, 4, 9)), "Row 4 of y_val has the label 9"),
        ((X, 0 * Y), "only one class"),
        ((X, np.c_[Y, Y]), "holds 2"),
    ],
)
def test_bad_data_is_named_and_loses_no_model(data, message):
    svm = SVMClassifier(max_epochs=1, eta=1, beta="all").fit(X[:, :10], Y)
    before = svm.decision_function(X[:, :10])
    with pytest.raises(FvsvmError, match=message):
        svm.fit(*data)
    np.testing.assert_array_equal(svm.decision_function(X[:, :10]), before)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"loss": "hinge"}, "ovr, mul"),
        ({"schedule": "decaying"}, "needs λ > 0"),
        ({"eta": 2, "weight_decay": 0.5}, "less than 1 / eta"),
        ({"eta": -1}, "^eta=-1"),
        ({"beta": 0}, "above 0"),
        ({"patience": 0}, "from 1"),
        ({"loss": "mul", "beta": "junk"}, "^beta=junk"),
        ({"cost": "junk"}, "^cost=junk"),
        ({"shuffle": "no"}, "True or False"),
        ({"class_weight": {"1": 2}}, "classes of y"),
        ({"class_weight": {7: None}}, "above 0"),
        ({"class_weight": np.ones(2)}, "each of 3 classes"),
        ({"class_weight": "equal"}, "balanced"),
        ({"center": True, "fit_intercept": False}, "fit_intercept"),
        ({"hierarchy": "absent.csv"}, "no hierarchy file"),
        ({"device": "tpu"}, "Unknown device"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(FvsvmError, match=message):
        SVMClassifier(**settings).fit(X, Y)


@pytest.mark.parametrize("loss", ["mul", "rnk", "war"])
def test_the_joint_losses_refuse_several_labels_by_name(loss):
    with pytest.raises(FvsvmError, match=f"loss={loss} needs one label"):
        SVMClassifier(loss=loss).fit(*several_labels())


@pytest.mark.parametrize("early_stopping", [True, False])
@pytest.mark.parametrize("loss", ["ovr", "mul", "rnk", "war"])
def test_divergence_is_an_error_and_not_a_model(loss, early_stopping):
    svm = SVMClassifier(loss=loss, eta=1e30, early_stopping=early_stopping, max_epochs=2)
    for train in (svm.fit, lambda *data: svm.partial_fit(*data, classes=[0, 1, 2])):
        with pytest.raises(FvsvmError, match="diverged: lower eta"):
            train((X * 1e10).astype(np.float32), Y)
    assert not hasattr(svm, "coef_")


def test_classes_of_one_sample_are_learned():
    y = changed(Y, 0, 3)
    assert SVMClassifier(random_state=0).fit(X, y).classes_.tolist() == [0, 1, 2, 3]
    assert SVMClassifier().fit(X[:3], ["a", "b", "c"]).predict(X[:3]).tolist() == ["a", "b", "c"]


@pytest.mark.parametrize("value", [0.0, 3.0])
def test_equal_vectors_give_even_chances(value):
    x = np.full((60, 4), value)
    chances = SVMClassifier(max_epochs=3, random_state=0).fit(x, Y[:60]).predict_proba(x)
    np.testing.assert_allclose(chances, 1 / 3, atol=0.1)
