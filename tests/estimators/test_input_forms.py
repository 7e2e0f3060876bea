"""pandas' tables, sparse and signed label matrices, and calls inside ``torch.autocast``."""

import pickle
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_array_equal, assert_equal
from scipy.sparse import csr_matrix

import fvsvm
from fvsvm import FisherVectorEncoder, FvsvmError, ImageClassifier, ImageEncoder, SVMClassifier
from tests.conftest import stripes
from tests.problems import blobs, several_labels

X, Y = blobs(60, 3, 4, signal=1)
TABLE = pd.DataFrame(X, columns=list("abcd"))


def quick(**settings):
    fixed = {"eta": 0.1, "beta": 1, "max_epochs": 2, "early_stopping": False, "random_state": 0}
    return SVMClassifier(**fixed | settings)


def test_the_names_of_columns_are_kept_and_checked():
    svm, swapped = quick().fit(TABLE, Y, TABLE, Y), TABLE[list("bacd")]
    assert svm.feature_names_in_.tolist() == list("abcd")
    for call in (
        lambda: svm.predict(swapped),
        lambda: svm.partial_fit(swapped, Y),
        lambda: svm.fit(TABLE, Y, swapped, Y),
    ):
        with pytest.raises(ValueError, match="same order"):
            call()
    assert not hasattr(svm.fit(X, Y), "feature_names_in_")


@pytest.mark.parametrize(
    "kind", ["Int64", "Float64", "boolean", "string", "category", "O", "M8[s]", "m8[s]"]
)
def test_a_missing_label_is_named_by_its_row(kind):
    y = pd.Series(Y % 2).astype(kind)
    assert len(quick().fit(X, y).classes_) == 2
    y[7] = pd.NA if kind == "O" else None
    with pytest.raises(FvsvmError, match="Row 7 of y is NaN"):
        quick().fit(X, y)


@pytest.mark.parametrize("kind", ["Int8", "boolean", "category", "O"])
def test_a_table_of_labels_is_read_unless_one_is_missing(kind):
    marks = np.eye(3, dtype=int)[Y]
    table = pd.DataFrame(marks).astype(kind)
    assert_array_equal(quick().fit(X, table).coef_, quick().fit(X, marks).coef_)
    table.iloc[7, 1] = pd.NA
    with pytest.raises(FvsvmError, match="Row 7 of y is NaN"):
        quick().fit(X, table)


@pytest.mark.parametrize("kind", ["Float64", "O"])
def test_a_missing_feature_is_named_by_its_row(kind):
    table = TABLE.astype(kind)
    quick().fit(table, Y).save("model.safetensors")
    model = fvsvm.load("model.safetensors")
    assert_array_equal(model.predict(table), model.predict(X))
    table.iloc[7, 1] = pd.NA
    for call in (model.predict, lambda x: quick().fit(x, Y), lambda x: quick().fit(x.values, Y)):
        with pytest.raises(FvsvmError, match="row 7 holds NaN"):
            call(table)


def test_a_sparse_label_matrix_is_its_dense_one():
    x, marks = several_labels(60)
    expected = quick().fit(x, marks)
    for sparse in (csr_matrix(marks), torch.tensor(marks).to_sparse()):
        svm = quick().fit(x, sparse, x, sparse)
        assert_array_equal(svm.coef_, expected.coef_)
        assert svm.score(x, sparse) == expected.score(x, marks)


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
def test_minus_one_keeps_the_meaning_that_it_had_in_training(first):
    x, marks = several_labels(60, 3)
    batch = np.array([[1, -1, 1], [1, -1, 1]])
    signed = np.where(marks > 0, 1, -1)
    for y, ignores in ((marks, True), (marks.clip(0), True), (signed, False)):
        svm = getattr(quick(beta="all", center=False, average=False, eta=1e-4), first)(x, y)
        before = svm.coef_.copy()
        svm.partial_fit(x[:2], batch)
        assert (svm.coef_ == before).all(1).tolist() == [False, ignores, False]
    assert quick().fit(x, marks).score(-x, signed) == 1  # nothing is a negative
    assert quick().fit(x, signed).score(-x, signed) < 0.5


def test_a_weight_for_a_class_that_is_absent_is_passed_over():
    found = quick(class_weight={0: 5, 7: 2}).fit(X, Y).coef_
    assert_array_equal(found, quick(class_weight={0: 5}).fit(X, Y).coef_)


def test_a_flat_cost_passes_over_the_hierarchy(tmp_path):
    (tree := tmp_path / "tree.txt").write_text("0,a\n1,a\n2,b\na,all\nb,all\n")
    plain, flat, costly = (
        quick(loss="mul", **each).fit(10 * X, Y).coef_
        for each in ({}, {"hierarchy": tree, "cost": "flat"}, {"hierarchy": tree})
    )
    assert_array_equal(flat, plain)
    assert not np.allclose(costly, plain)


def test_none_is_a_set_without_descriptors():
    sets = [*X.reshape(3, 20, 4), None, (None, None), (None, [])]
    vectors = FisherVectorEncoder(gaussians=2, pca_dim=2, em_iterations=2).fit_transform(sets)
    assert vectors.any(1).tolist() == [True] * 3 + [False] * 3


@contextmanager
def autocast(device):
    with torch.autocast(device.type, torch.bfloat16):
        yield
        assert (torch.ones(2, 2, device=device) @ torch.ones(2, 2, device=device)).itemsize == 2


def test_autocast_changes_no_result_on_vectors(device):
    def results():
        x, (z, marks) = X.astype(np.float32), several_labels(60)
        svm = quick(device=device, early_stopping=True).fit(x, Y).partial_fit(x, Y)
        stream = quick(device=device).partial_fit(z.astype(np.float32), marks)
        svm.save("model.safetensors")
        model = fvsvm.load("model.safetensors", device)
        encoder = FisherVectorEncoder(gaussians=2, pca_dim=2, random_state=0, device=device)
        on_x = svm.predict_proba, model.predict_proba, model.decision_function, model.predict_topk
        others = stream.predict_proba(z), encoder.fit_transform(x.reshape(3, 20, 4))
        return [method(x) for method in on_x], others

    expected = results()
    with autocast(device):
        assert_equal(results(), expected)


def test_autocast_changes_no_result_on_images(device):
    images, y = [stripes(n % 2, n, (40, 40)) for n in range(4)], [0, 1, 0, 1]
    features = {"preset": "fv_small", "gaussians": 2, "pca_dim": 4, "em_iterations": 1}
    features["vocabulary_descriptors"] = 500

    def results():
        classifier = ImageClassifier(features, quick(), device=device).fit(images, y)
        classifier.save("model.safetensors")
        vectors = ImageEncoder(features, 0, device).fit_transform(images)
        found = [vectors, classifier.predict_proba(images), classifier.score(images, y)]
        for model in (
            fvsvm.load("model.safetensors"),
            pickle.loads(pickle.dumps(classifier.model_)),
        ):
            found += [model.to(device).transform(images), model.explain(images[0]).parts]
        return found

    expected = results()
    with autocast(device):
        assert_equal(results(), expected)
