"""A loss that is defined outside the package needs only its torch definition."""

from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest
from hydra.core.config_store import ConfigStore

from fvsvm import SVMClassifier
from fvsvm.svm.config import AutoSettings, JointSettings
from fvsvm.svm.losses import LOSSES, JointLoss, candidate_losses, register_loss
from tests.conftest import train
from tests.problems import blobs


class AllRivals(JointLoss):
    default_eta = 0.01

    def rule(self, visits):
        truth = self.one_hot(visits.labels[:, None], visits.dtype)

        def coefficients(scores):
            rivals = (self.triplet_hinges(scores, visits.labels) > 0).to(scores.dtype)
            return truth * rivals.sum(2, keepdim=True) - rivals

        return coefficients

    def value(self, scores, labels):
        return self.triplet_hinges(scores, labels).sum(2)


@pytest.fixture(autouse=True)
def _registered():
    with patch.dict(LOSSES), patch.dict(ConfigStore.instance().repo):
        register_loss("all_rivals")(AllRivals)
        yield


def test_a_registered_loss_trains_through_the_estimator():
    x, y = blobs(signal=0.6)
    svm = SVMClassifier(loss="all_rivals", max_epochs=3, random_state=0)
    assert svm.fit(x[:200], y[:200], x[200:300], y[200:300]).score(x[300:], y[300:]) > 0.9


def test_a_registered_loss_needs_no_config_file(trained):
    metrics = train(trained.photos, "run", trained.cache, "loss=all_rivals", "sgd.max_epochs=3")
    assert metrics["test"]["top1"] == 1
    assert "name: all_rivals" in Path("run/config.yaml").read_text()


def test_auto_tries_a_registered_loss_where_it_suits_the_labels():
    assert "all_rivals" in candidate_losses("auto", multilabel=False)
    assert "all_rivals" not in candidate_losses("auto", multilabel=True)


def test_auto_leaves_a_new_setting_at_its_default():
    @dataclass
    class MarginSettings(JointSettings):
        margin: float = 2.0

    found = AutoSettings("auto", cost="flat").of("all_rivals", MarginSettings)
    assert found == MarginSettings("all_rivals", cost="flat", margin=2.0)
