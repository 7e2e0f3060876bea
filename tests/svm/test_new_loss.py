"""A loss that is defined outside the package needs only its torch definition."""

from dataclasses import dataclass
from unittest.mock import patch

import pytest

from fvsvm import SVMClassifier
from fvsvm.svm.config import AutoSettings, JointSettings
from fvsvm.svm.losses import LOSSES, JointLoss, contenders, register_loss
from tests.problems import blobs


class AllRivals(JointLoss):
    default_eta = 0.01

    def rule(self, visits):
        truth = self._indicator(visits.labels[:, None], visits.dtype)

        def coefficients(scores):
            rivals = (self._triplets(scores, visits.labels) > 0).to(scores.dtype)
            return truth * rivals.sum(2, keepdim=True) - rivals

        return coefficients

    def value(self, scores, labels):
        return self._triplets(scores, labels).sum(2)


@pytest.fixture(autouse=True)
def _registered():
    with patch.dict(LOSSES):
        register_loss("all_rivals")(AllRivals)
        yield


def test_a_registered_loss_trains_through_the_estimator():
    x, y = blobs(signal=0.6)
    svm = SVMClassifier(loss="all_rivals", max_epochs=3, random_state=0)
    assert svm.fit(x[:200], y[:200], x[200:300], y[200:300]).score(x[300:], y[300:]) > 0.9


def test_auto_tries_a_registered_loss_where_it_suits_the_labels():
    assert "all_rivals" in contenders("auto", multilabel=False)
    assert "all_rivals" not in contenders("auto", multilabel=True)


def test_auto_leaves_a_new_setting_at_its_default():
    @dataclass
    class MarginSettings(JointSettings):
        margin: float = 2.0

    found = AutoSettings("auto", cost="flat").of("all_rivals", MarginSettings)
    assert found == MarginSettings("all_rivals", cost="flat", margin=2.0)
