import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from fvsvm.svm.fusion import learn_fusion
from tests.problems import labels_of

RANDOM = np.random.default_rng(0)
FIRST, SECOND = torch.tensor(RANDOM.normal(size=(2, 5000, 6)))
LOGITS = (3 * FIRST + SECOND).numpy()
LABELS = RANDOM.multinomial(1, softmax(LOGITS, 1)).argmax(1)
MARKS = (RANDOM.random(LOGITS.shape) < expit(LOGITS - 1)).astype(np.int8)
ALL = torch.ones(2, 6, dtype=torch.bool)


@pytest.mark.parametrize("labels", [LABELS, MARKS])
def test_the_weights_that_made_the_labels_are_found_whatever_a_members_scale(labels):
    scores = [FIRST, 100 * SECOND]
    fusion = learn_fusion(scores, [1, 0.01], ALL, labels_of(labels, len(ALL[0])))
    np.testing.assert_allclose(fusion.shares, [0.75, 0.25], atol=0.02)
    expected = softmax(LOGITS, 1) if labels.ndim == 1 else expit(LOGITS - 1)
    found = fusion.calibration.probabilities(fusion.apply(scores))
    np.testing.assert_allclose(found, expected, atol=0.05)


def test_a_class_that_one_member_lacks_is_neither_favoured_nor_lost():
    known = ALL.clone()
    known[1, 0] = False
    truth = torch.tensor(LOGITS)
    scores = [truth, (truth - 20) * known[1]]
    predicted = (
        (fusion := learn_fusion(scores, [1, 1], known, labels_of(LABELS, len(known[0]))))
        .apply(scores)
        .argmax(1)
    )
    assert (predicted == 0).double().mean() == pytest.approx(1 / 6, abs=0.02)
    assert fusion.gains[1, 0] == fusion.shifts[1, 0] == 0


def test_classes_that_validation_lacks_are_not_pushed_down():
    known = ALL.clone()
    known[0, 4:] = known[1, :2] = False
    scores, seen = [torch.tensor(LOGITS) * each for each in known], LABELS < 4
    fusion = learn_fusion(
        [each[seen] for each in scores], [1, 1], known, labels_of(LABELS[seen], len(known[0]))
    )
    assert (fusion.apply(scores).argmax(1) >= 4).double().mean() == pytest.approx(1 / 3, abs=0.02)


def test_training_scores_give_equal_weights():
    fusion = learn_fusion(
        [FIRST, SECOND], [1, 1], ALL, labels_of(LABELS, len(ALL[0])), held_out=False
    )
    assert fusion.shares.tolist() == [0.5, 0.5]
