"""A classifier on a user's network: its cache, its file, its pickle and its report."""

import copy
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import joblib
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from torch import nn

import fvsvm
from fvsvm.features.encoder import fingerprint_of, network_of
from fvsvm.model.inference import encoders_of
from tests.conftest import run, stripes
from tests.networks import (
    IMAGES,
    LABELS,
    Net,
    classifier,
    encoder,
    name_in_cache,
    names_in_cache,
    train_further,
)

LIMIT = 2.0


def fitted(network, cache_dir=None, **keys):
    features = {"network": network, "input_size": 64} | keys
    return classifier(features, cache_dir=cache_dir).fit(IMAGES, LABELS)


def entries():
    return {path.name for path in Path("cache/vectors").iterdir()}


def test_the_cache_serves_the_same_network_and_not_one_that_has_learned():
    network = Net()
    fitted(network, "cache")
    first = entries()
    fitted(Net().eval().requires_grad_(False), "cache")
    assert entries() == first
    train_further(network)
    scores = fitted(network, "cache").decision_function(IMAGES)
    assert entries() > first
    assert np.array_equal(scores, fitted(network).decision_function(IMAGES))


def clipped_at(limit):
    network = Net()
    return lambda images: network(images).clamp(max=limit)


def clipping_class(is_high):
    """Return a network whose class has one name, and either of two methods."""

    class Clipped(Net):
        forward = (
            (lambda self, x: Net.forward(self, x).clamp(max=3))
            if is_high
            else (lambda self, x: Net.forward(self, x).clamp(max=2))
        )

    return Clipped()


def with_unused_weight(value):
    network = Net()
    network.spare = nn.Parameter(torch.tensor(value))
    return network


def with_hook(limit):
    network = Net()
    network.register_forward_hook(lambda _, given, found: found.clamp(max=limit))
    return network


def pooled(images):
    return images.mean((2, 3))


# Where a limit of 2 or 3 differs, no image that fvsvm tries would show it.
PAIRS = {
    "weights": lambda n: Net(seed=n),
    "a weight that no trial reaches": lambda n: with_unused_weight(1.0 + n),
    "code": clipping_class,
    "an attribute": lambda n: nn.Sequential(Net(), nn.Hardtanh(max_val=2 + n)),
    "preprocessing": lambda n: Net(gain=1.0 + n),
    "a hook": lambda n: with_hook(2 + n),
    "two lambdas": lambda n: [lambda x: pooled(x).clamp(max=2), lambda x: pooled(x).clamp(max=3)][
        n
    ],
    "a captured value": lambda n: clipped_at(2 + n),
    "a captured array": lambda n: clipped_at(np.float32(2 + n)),
    "captured weights": lambda n: with_unused_weight(1.0 + n).embed,
}


@pytest.mark.parametrize("difference", PAIRS)
def test_the_cache_tells_networks_apart_by(difference):
    first, again, other = (name_in_cache(PAIRS[difference](n)) for n in (0, 0, 1))
    assert first == again != other


def test_the_cache_notices_what_changes_under_one_function(monkeypatch):
    network, state = Net(), threading.local()  # which can be neither read nor copied
    state.gain = 1

    def embed(images):
        return state.gain * network(images).clamp(max=LIMIT)

    names = [name_in_cache(embed)]
    train_further(network)
    names.append(name_in_cache(embed))
    monkeypatch.setitem(globals(), "LIMIT", 3.0)
    names.append(name_in_cache(embed))
    state.gain = 2
    assert len({*names, name_in_cache(embed)}) == 4


@pytest.mark.slow
def test_a_new_process_finds_the_same_network_in_the_cache():
    """It has other addresses, threads, orders of sets and numbers of hooks."""
    Net().register_forward_hook(print)
    script = "from tests.networks import *; torch.set_num_threads(3); print(names_in_cache())"
    own, root = os.environ | {"PYTHONHASHSEED": "1"}, Path(__file__).parents[2]
    shown = subprocess.check_output([sys.executable, "-c", script], env=own, cwd=root, text=True)
    assert shown.strip() == str(names_in_cache())


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "model.safetensors"
    (model := fitted(Net("map"), coder="fisher", gaussians=2)).save(path)
    return path, model


def test_a_saved_model_holds_no_network_and_is_loaded_with_it(saved):
    path, model = saved
    own = [name for name in load_file(path) if ".descriptor." in name]
    assert own == ["channels.0.encoder.descriptor.probe"]
    torch.set_num_threads(3)
    loaded = fvsvm.load(path, features=Net("map"))
    wanted = model.predict_proba(IMAGES)
    np.testing.assert_allclose(loaded.predict_proba(IMAGES), wanted, atol=1e-5)


def test_the_images_that_a_network_is_known_by_never_change():
    """Or a saved model would refuse its own network."""
    probe = encoder(lambda images: images)._encoders[0].descriptor.probe
    wanted = [[0.5198, 0.4799, 0.4628], [0.4071, 0.1146, 0.2088], [0.5516, 0.9404, 0.905]]
    np.testing.assert_allclose(probe, wanted, atol=1e-4)


def test_the_same_network_may_round_differently(saved):
    network = Net("map")
    loaded = fvsvm.load(saved[0], features=lambda images: network(images) * (1 + 1e-5))
    assert loaded.predict(IMAGES).tolist() == LABELS


def test_without_its_network_a_model_says_how_to_load_it(saved):
    stripes(0, 0).save("photo.png")
    with pytest.raises(fvsvm.FvsvmError, match=r"\(Net\).*fvsvm\.load\(path, features=network\)"):
        fvsvm.load(saved[0])
    result = run("predict", f"model={saved[0]}", "input=photo.png")
    assert result.status
    assert "fvsvm.load(path, features=network)" in result.err


@pytest.mark.parametrize(
    "other", [Net("map", seed=1), Net("map", gain=1.001), Net("tokens"), Net(), pooled]
)
def test_another_network_is_refused(saved, other):
    with pytest.raises(fvsvm.FvsvmError, match="is not the network that the model was trained on"):
        fvsvm.load(saved[0], features=other)


def test_features_that_are_no_network_or_not_needed_are_refused(saved, trained):
    for path, features, cure in (
        (saved[0], "cnn", "the module or function"),
        (saved[0], Net, "an instance"),
        (trained.folder, Net(), "needs no network"),
    ):
        with pytest.raises(fvsvm.FvsvmError, match=f"features=.*{cure}"):
            fvsvm.load(path, features=features)


def test_a_saved_vocabulary_is_reused_with_its_network(saved):
    path, model = saved
    found = encoder(Net("map"), from_model=path).transform(IMAGES)
    assert np.array_equal(found, model.model_.transform(IMAGES))
    with pytest.raises(fvsvm.FvsvmError, match="holds no code"):
        fvsvm.ImageEncoder({"from_model": path}).fit(IMAGES)


def by_joblib(item):
    joblib.dump(item, "item.joblib")
    return joblib.load("item.joblib", mmap_mode="r")


def by_pickle(item):
    data = pickle.dumps(item)
    assert b"fvsvm.features" not in data
    return pickle.loads(data)


def doubled(_, given, found):
    return 2 * found


@pytest.mark.parametrize("copied", [by_pickle, by_joblib, copy.deepcopy])
def test_a_copy_has_the_network_as_it_was_when_fitted(copied):
    network = Net()
    network.register_forward_hook(doubled)
    model, transformer = fitted(network), encoder(network)
    wanted = model.predict_proba(IMAGES), transformer.transform(IMAGES)
    train_further(network)
    for each in (model, model.model_):
        assert np.array_equal(copied(each).predict_proba(IMAGES), wanted[0])
    assert np.array_equal(copied(transformer).transform(IMAGES), wanted[1])
    original = transformer._encoders[0]
    assert fingerprint_of(copied(transformer)._encoders[0]) == fingerprint_of(original)


def test_a_lambda_is_deep_copied_and_a_models_network_serves_as_features():
    model = fitted(clipped_at(2)).model_
    assert np.array_equal(copy.deepcopy(model).transform(IMAGES), model.transform(IMAGES))
    (own,) = encoders_of(model.channels)
    again = fitted(network_of([own])).model_.channels[0].encoder
    assert fingerprint_of(again) == fingerprint_of(copy.deepcopy(own)) == fingerprint_of(own)


def test_scikit_learn_clones_shows_and_searches_it():
    network = Net("map")
    model = classifier(network).set_params(features__input_size=64, features__gaussians=2)
    assert clone(model).features["network"] is network
    assert clone(model).features is not model.features
    assert "Net(" in repr(model)
    search = GridSearchCV(model, {"features__coder": ["mean", "vlad"]}, cv=2, error_score="raise")
    assert search.fit(IMAGES, LABELS).best_score_ == 1


def test_a_warm_start_keeps_the_network_and_learns_a_new_class():
    model = fitted(Net("map"), coder="vlad", gaussians=2)
    before = model.model_.transform(IMAGES)
    more = [stripes(0.75, number, (64, 64)) for number in range(6)]
    model.set_params(warm_start=True).fit(IMAGES + more, LABELS + ["slanted"] * 6)
    assert model.classes_.tolist() == ["across", "down", "slanted"]
    assert np.array_equal(model.model_.transform(IMAGES), before)


def test_a_loaded_classifier_goes_on_with_its_network():
    model = fitted(network := Net("map"), coder="vlad", gaussians=2)
    model.save("m.safetensors")
    with pytest.raises(fvsvm.FvsvmError, match="holds no code"):
        fvsvm.ImageClassifier.load("m.safetensors")
    loaded = fvsvm.ImageClassifier.load("m.safetensors", features=network)
    for each in (clone(loaded), loaded.set_params(warm_start=True)):
        found = each.fit(IMAGES[1:], LABELS[1:]).model_.transform(IMAGES)
        assert np.array_equal(found, model.model_.transform(IMAGES))


def test_a_warm_start_takes_the_network_as_it_has_been_trained_since():
    model = fitted(network := Net())
    train_further(network)
    model.set_params(warm_start=True).fit(IMAGES, LABELS)
    assert np.array_equal(model.model_.transform(IMAGES), fitted(network).model_.transform(IMAGES))


def test_auto_tries_it_in_place_of_timms():
    model = classifier({"network": Net(), "preset": "auto", "presets": ["cnn"]})
    channels = model.set_params(svm__early_stopping=True).fit(IMAGES, LABELS).model_.channels
    assert repr(network_of(encoders_of(channels))) == "<a frozen copy of Net>"


def test_a_map_gives_heat_maps_and_tokens_give_none(saved):
    why = saved[1].model_.explain(IMAGES[0])
    assert why.bias + why.parts.sum() == pytest.approx(why.score, abs=1e-3)
    assert why.boxes[9].tolist() == [1 / 8, 1 / 8, 2 / 8, 2 / 8]
    with pytest.raises(fvsvm.FvsvmError, match="returns a map"):
        fitted(Net("tokens")).model_.explain(IMAGES[0])


@pytest.mark.parametrize(("output", "pooling"), [("map", "auto"), ("embedding", "max")])
def test_tiles_are_pooled_explained_and_loaded(output, pooling):
    fitted(Net(output), tile=32, input_size=32, pooling=pooling).save("model.safetensors")
    model = fvsvm.load("model.safetensors", features=Net(output))
    assert model.predict(IMAGES).tolist() == LABELS
    assert (np.diff(model.explain(IMAGES[0]).boxes[:, ::2]) == 0.5).all()


@pytest.mark.slow
def test_it_is_compressed_fused_with_sift_and_reported():
    sift = {"coder": "fisher", "gaussians": 2, "pca_dim": 8, "vocabulary_descriptors": 2000}
    features = {"network": Net(), "descriptors": ["sift", "cnn"], "channels": {"sift": sift}}
    model = classifier(features, compression="sq8").fit(IMAGES, LABELS)
    new = [stripes(1.5 * (number % 2), number, (64, 64)) for number in range(20, 32)]
    assert model.score(new, LABELS) > 0.9
    model.report(new, LABELS, "report.html")
    assert "across" in Path("report.html").read_text("utf-8")


def test_its_report_names_no_command_since_none_can_open_it():
    new = [stripes(1.5 * (number % 2), number, (64, 64)) for number in range(20, 32)]
    fitted(Net()).report(new, LABELS, "report.html")
    page = Path("report.html").read_text("utf-8")
    assert "classifier.predict_proba(samples)" in page
    assert "fvsvm.predict" not in page
