import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from fvsvm.svm.calibration import calibrate
from tests.problems import labels_of

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.normal(size=(6000, 8))


@pytest.mark.parametrize("scale", [1, 1e-4])
def test_the_slope_that_made_the_labels_is_found(scale):
    labels = RANDOM.multinomial(1, softmax(2.5 * SCORES, 1)).argmax(1)
    found = calibrate(torch.tensor(scale * SCORES), labels_of(labels), held_out=True)
    assert found.slope * scale == pytest.approx(2.5, rel=0.05)


def test_several_labels_share_a_sigmoid_and_ignored_marks_do_not_count():
    targets = (RANDOM.random(SCORES.shape) < expit(2 * SCORES - 1)).astype(np.int8)
    targets[SCORES > 1.5] = -1
    found = calibrate(torch.tensor(SCORES), labels_of(targets), held_out=True)
    assert found == (pytest.approx(2, rel=0.05), pytest.approx(-1, rel=0.05), True)


def test_flawless_scores_of_n_samples_vouch_for_n_plus_1_in_n_plus_2():
    scores = torch.eye(8)
    found = calibrate(scores, labels_of(np.arange(8)), held_out=True).probabilities(scores)
    np.testing.assert_allclose(found.diagonal(), 0.9, atol=1e-3)


@pytest.mark.parametrize("scores", [-np.eye(8), np.zeros((8, 8))])
def test_useless_scores_keep_their_order(scores):
    assert (
        0 < calibrate(torch.tensor(scores), labels_of(np.arange(8)), held_out=True).slope < np.inf
    )
