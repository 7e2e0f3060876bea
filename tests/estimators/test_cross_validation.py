"""``cross_validate``, the names of a frame's labels, and classes of one sample."""

import json
import logging
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sklearn
from packaging.version import Version
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline

import fvsvm
from tests.conftest import run
from tests.estimators.test_life_cycle import FEATURES, clusters, listed


def svm():
    return fvsvm.SVMClassifier(random_state=0)


def test_the_figures_and_the_suspects_are_those_of_the_command():
    x, y = clusters(200, noise=2)
    np.savez("set.npz", X=x, y=y)
    keys = "data=vectors", "data.root=set.npz", "data.folds=4", "cache_dir=cache", "output_dir=a"
    assert run("train", *keys).status == 0
    table = pd.read_csv("a/predictions.csv")
    result = fvsvm.cross_validate(svm(), x, y, folds=4)
    assert result.metrics["cv"] == json.loads(Path("a/metrics.json").read_text())["cv"]
    assert result.predictions["predicted"].tolist() == table["predicted"].tolist()
    assert len(result.suspects) == len(pd.read_csv("a/suspects.csv")) > 0


def test_a_wrong_label_of_a_photo_is_the_suspect(trained):
    (paths, labels), classifier = listed(trained.photos), fvsvm.ImageClassifier(FEATURES)
    labels[4] = "down"
    result = fvsvm.cross_validate(classifier.set_params(random_state=0), paths, labels, folds=3)
    first = result.suspects.iloc[0]
    assert (first.name, *first.iloc[:3]) == (4, str(paths[4]), "down", "across")
    assert result.predictions["label"].tolist() == labels
    assert not hasattr(classifier, "classes_")
    pickle.loads(pickle.dumps(result)).report("report.html")
    page = Path("report.html").read_text()
    assert "data:image/jpeg" in page
    assert f"{result.metrics['cv']['top1']:.1%}" in page


def test_groups_stay_in_one_fold_and_labels_keep_their_type():
    x, y = clusters(90, 3)
    days, groups = np.datetime64("2020-01-01") + y, np.arange(90) // 10
    result = fvsvm.cross_validate(svm(), x, days, groups, folds=3)
    assert (result.predictions.groupby(groups)["fold"].nunique() == 1).all()
    assert (result.predictions["label"] == days).all()
    assert (result.predictions["predicted"] == days).mean() == result.metrics["cv"]["top1"]


def test_nothing_is_learned_from_random_labels():
    random = np.random.default_rng(0)
    result = fvsvm.cross_validate(svm(), random.normal(size=(200, 300)), np.arange(200) % 2)
    assert result.metrics["cv"]["top1"] < 0.62


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"estimator": make_pipeline(svm())}, "estimator=Pipeline"),
        ({"folds": 1}, "folds=1"),
        ({"folds": 50}, "^folds=50 needs 50 samples"),
        ({"groups": [1, 2]}, r"groups has shape \(2,\)"),
        ({"groups": np.arange(40) % 4, "folds": 2}, "every class lies in one fold"),
    ],
)
def test_bad_input_is_named(change, message):
    x, y = clusters(40)
    with pytest.raises(fvsvm.FvsvmError, match=message):
        fvsvm.cross_validate(**{"estimator": svm(), "X": x, "y": y} | change)


def test_a_classs_only_sample_is_no_suspect_and_no_error():
    y = np.repeat(range(6), [20, 20, 20, 20, 1, 1])
    x = np.random.default_rng(0).normal(size=(82, 16)) * 0.3 + 4 * np.eye(16)[y]
    result = fvsvm.cross_validate(svm(), x, y)
    assert result.suspects.empty
    assert result.metrics["cv"]["top1_per_class"] == 1
    assert [*map(repr, result.predictions["predicted"].iloc[[79, 80]])] == [repr(y[79]), "None"]
    assert [each["kind"] for each in result.metrics["warnings"]] == ["untested_classes"]
    assert result.model.predict(x[-2:]).tolist() == [4, 5]


def test_a_tags_only_sample_is_no_suspect():
    x, y = clusters(120, noise=0.2)
    tags = pd.DataFrame(np.eye(4, dtype=int)[y], columns=list("abcd")).assign(rare=0)
    tags.loc[5, "rare"] = 1
    result = fvsvm.cross_validate(svm(), x, tags)
    assert 5 not in result.suspects.index
    assert result.predictions["label"][5] == "b; rare"
    assert result.metrics["cv"]["map"] == 1


def test_one_sample_a_class_gives_a_warning_on_the_probabilities(caplog):
    with caplog.at_level(logging.WARNING):
        svm().fit(*clusters(8))
        assert not caplog.text
        svm().fit(*clusters(8, 8))
    assert "the probabilities cannot be calibrated" in caplog.text


@pytest.fixture
def tagged():
    x = np.random.default_rng(0).normal(size=(200, 5))
    return x, pd.DataFrame((x[:, :3] > 0) * 1, columns=["cat", "dog", "bird"])


def test_the_names_of_a_frames_columns_are_the_classes(tagged, trained):
    x, tags = tagged
    for fitted in (svm().fit(x, tags), svm().partial_fit(x, tags)):
        fitted.save("m.safetensors")
        assert fitted.classes_.tolist() == fvsvm.load("m.safetensors").classes == list(tags)
    paths, labels = listed(trained.photos)
    classifier = fvsvm.ImageClassifier(FEATURES, random_state=0).fit(paths, pd.get_dummies(labels))
    assert classifier.model_.classes == ["across", "down", "slanted"]


def test_a_frames_columns_are_matched_by_name(tagged):
    x, tags = tagged
    turned = tags[["bird", "cat", "dog"]]
    fitted = svm().fit(x[:100], tags[:100], x[100:], turned[100:])
    assert fitted.score(x, turned) == fitted.score(x, tags.to_numpy()) > 0.95
    assert fitted.partial_fit(x, turned).score(x, tags) > 0.95
    with pytest.raises(fvsvm.FvsvmError, match=r"not the model's classes \(cat, cow\)"):
        fitted.score(x, tags.rename(columns={"cat": "cow"}))
    with pytest.raises(fvsvm.FvsvmError, match="two columns called dog"):
        svm().fit(x, tags.rename(columns={"cat": "dog"}))


@pytest.mark.skipif(Version(sklearn.__version__) < Version("1.9"), reason="it wants a class 1")
def test_scikit_learns_scorer_takes_named_tags(tagged):
    assert cross_val_score(svm(), *tagged, cv=2, scoring="average_precision").min() > 0.95


def test_columns_that_are_named_by_numbers_are_matched_by_name_too(tagged):
    x, tags = tagged
    for names in ([0, 1, 2], [2, 0, 1]):
        fitted = svm().fit(x, frame := tags.set_axis(names, axis=1))
        assert fitted.score(x, frame[[0, 1, 2]]) == fitted.score(x, frame[[1, 2, 0]]) > 0.95


def test_scikit_learn_does_not_take_the_images_for_metadata():
    with sklearn.config_context(enable_metadata_routing=True):
        routing = fvsvm.ImageClassifier().get_metadata_routing()
    methods = "fit", "score", "predict", "predict_proba", "decision_function"
    requests = {name: {*getattr(routing, name).requests} for name in methods}
    assert {name: own for name, own in requests.items() if own} == {
        "fit": {"groups", "sample_weight"},
        "score": {"sample_weight"},
    }
    assert not hasattr(fvsvm.ImageClassifier, "set_predict_request")


def test_its_model_knows_the_columns_and_what_minus_one_meant():
    x, y = clusters(60)
    frame = pd.DataFrame(x).add_prefix("column")
    tags = np.eye(y.max() + 1, dtype=int)[y]
    tags[0, 0] = -1
    model = fvsvm.cross_validate(svm(), frame, tags, folds=2).model
    assert model.origin["minus_one"] == "ignore"
    assert model.origin["feature_names"] == [*frame.columns]
