"""Explicit settings still give release 1's weights. ``weights.npz`` holds the samples too."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from safetensors.numpy import load_file

import fvsvm
from tests.release_1.record import FOLDER, succeed

KNOWN = dict(np.load(FOLDER / "weights.npz"))
X, Y, X_VAL, Y_VAL = KNOWN["x"][:90], KNOWN["y"][:90], KNOWN["x"][90:], KNOWN["y"][90:]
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
    "several_labels": lambda: classifier().fit(X, KNOWN["marks"]),
    "few_long_vectors": lambda: classifier().fit(KNOWN["long"], Y[:20]),
    "validated": lambda: classifier().fit(X, Y, X_VAL, Y_VAL),
    "stopped_on_validation": lambda: classifier(**STOPPING).fit(X, Y, X_VAL, Y_VAL),
    "stopped_and_refitted": lambda: classifier(**STOPPING, refit=True).fit(X, Y, X_VAL, Y_VAL),
    "stopped_by_cross_validation": lambda: classifier(**STOPPING).fit(X, Y),
    "partial_fit": lambda: in_two_parts(classifier()),
    "partial_fit_after_fit": lambda: in_two_parts(classifier(loss="mul").fit(X_VAL, Y_VAL)),
}


def weights_of_the_command():
    """A row for each class, with its bias last, as SGD left them."""
    np.savez("set.npz", x=KNOWN["x"], y=KNOWN["y"])
    data = "data=vectors", "data.root=set.npz", "output_dir=run", "cache_dir=cache"
    steps = "sgd.eta=0.3", "loss.beta=2", "sgd.dtype=float64", "trainer.accelerator=cpu"
    succeed("train", *data, *steps, "sgd.max_epochs=12", "sgd.patience=3", "sgd.refit=true")
    bias = load_file("run/update.safetensors")["channels.0.bias"]
    return np.c_[fvsvm.load("run").channels[0].weight.numpy(), bias]


@pytest.mark.parametrize("name", FITS)
def test_the_classifier_learns_the_same_weights(name):
    svm = FITS[name]()
    shift = np.asarray(svm._shift) if np.ndim(svm._shift) else 0  # for the classes' frequencies
    assert_allclose(np.c_[svm.coef_, svm.intercept_ - shift], KNOWN[name], rtol=0, atol=1e-9)


def test_the_command_refits_the_same_weights():
    assert_allclose(weights_of_the_command(), KNOWN["command"], rtol=0, atol=1e-9)
