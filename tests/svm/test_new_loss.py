"""A loss that is defined outside the package needs only its torch definition."""

from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
from hydra.core.config_store import ConfigStore

from fvsvm import FvsvmError, SVMClassifier
from fvsvm.estimators.arguments import training_settings
from fvsvm.svm.config import LossSettings
from fvsvm.svm.losses import LOSSES, Loss, SquaredHinge, register_loss
from tests.conftest import run, train
from tests.problems import blobs

X, Y = blobs(signal=0.6)
FIXED = {"beta": "all", "max_epochs": 3, "early_stopping": False, "random_state": 0}


@dataclass
class MarginSettings(LossSettings):
    margin: float = 1.0


class Hinge(Loss):
    Settings = MarginSettings
    default_eta = 0.01

    def signs(self, labels, dtype):
        positive, negative = self.label_masks(labels)
        return positive.to(dtype) - negative.to(dtype)

    def rule(self, visits):
        signs = self.signs(visits.labels, visits.dtype)
        return lambda scores: signs * (signs * scores < self.settings.margin)

    def value(self, scores, labels):
        margins = self.signs(labels, scores.dtype) * scores
        return (self.settings.margin - margins).clamp(min=0).sum(2)


@pytest.fixture(autouse=True)
def _registered():
    with patch.dict(LOSSES), patch.dict(ConfigStore.instance().repo):
        register_loss("hinge")(Hinge)
        yield


def test_it_gets_its_settings_from_the_estimator():
    """Twice the margin and twice the step give twice the weights."""
    narrow = SVMClassifier(loss="hinge", eta=0.01, **FIXED).fit(X, Y)
    wide = SVMClassifier(loss={"name": "hinge", "margin": 2}, eta=0.02, **FIXED).fit(X, Y)
    assert narrow.score(X, Y) > 0.9
    np.testing.assert_allclose(wide.coef_, 2 * narrow.coef_, atol=1e-6)


@pytest.mark.parametrize("loss", [{"name": "hinge", "marjin": 2}, {"margin": 2}])
def test_keys_that_it_lacks_are_refused(loss):
    with pytest.raises(FvsvmError, match="loss="):
        SVMClassifier(loss=loss).fit(X, Y)


def test_it_needs_no_config_file(trained):
    given = "loss=hinge", "loss.margin=2", "sgd.max_epochs=3"
    assert train(trained.photos, "run", trained.cache, *given)["test"]["top1"] == 1
    assert "margin: 2" in Path("run/config.yaml").read_text()
    assert run("train", "update=run", "output_dir=new").status == 0
    assert "hinge, mul" in run("train", "loss=hinje").err


def test_it_trains_in_minibatches_with_a_searched_step():
    svm = SVMClassifier(loss="hinge", max_epochs=8, random_state=0).fit(X, Y)
    assert svm.selected_["batch_size"] > 1
    assert svm.score(X, Y) > 0.9


def test_a_setting_called_beta_is_its_own_and_must_be_in_a_dataclass():
    class Own(LossSettings):
        beta: float = 0.5

    tilted = type("Tilted", (Hinge,), {"Settings": Own})
    with pytest.raises(TypeError, match="@dataclass"):
        register_loss("tilted")(tilted)
    dataclass(Own)
    register_loss("tilted")(tilted)
    loss, _ = training_settings(SVMClassifier(loss="tilted"), np.arange(3), multilabel=False)
    assert loss == Own("tilted", 0.5)


def test_a_subclass_with_another_rule_does_not_run_its_parents_kernel():
    @register_loss("idle")
    class Idle(SquaredHinge):
        def rule(self, visits):
            return lambda scores: 0 * scores

    assert not SVMClassifier(loss="idle", eta=0.01, **FIXED).fit(X, Y).coef_.any()
