import dataclasses

import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, precision_recall_curve, top_k_accuracy_score

from fvsvm.evaluation import average_precision
from fvsvm.evaluation.metrics import MetricAccumulator, calibration_error
from tests.problems import unencoded


def metrics(scores, labels, device="cpu", costs=None, weights=None, **options):
    data = unencoded(labels, np.shape(scores)[1], costs)
    card = MetricAccumulator(dataclasses.replace(data, weights=weights), **options)
    for block in torch.tensor(np.asarray(scores, float), device=device).split(128):
        card.add(block[:, None])
    return {name: values.item() for name, values in card.metrics().items()}


def test_accuracies_agree_with_scikit_learn(device):
    random = np.random.default_rng(0)
    labels = random.choice(12, 500, p=np.arange(1, 13) / 78)
    scores = random.normal(size=(500, 12)) + np.eye(12)[labels]
    balance = 1 / np.bincount(labels)[labels]
    assert metrics(scores, labels, device) == pytest.approx(
        {
            "top1": top_k_accuracy_score(labels, scores, k=1),
            "top5": top_k_accuracy_score(labels, scores, k=5),
            "top1_per_class": balanced_accuracy_score(labels, scores.argmax(1)),
            "top5_per_class": top_k_accuracy_score(labels, scores, k=5, sample_weight=balance),
        }
    )


def test_weighted_accuracies_agree_with_scikit_learn():
    random = np.random.default_rng(0)
    labels, weights = random.integers(8, size=300), random.random(300) / 1000
    scores = random.normal(size=(300, 8)) + np.eye(8)[labels]
    found = metrics(scores, labels, weights=weights)
    assert [found["top1"], found["top1_per_class"]] == pytest.approx(
        [
            top_k_accuracy_score(labels, scores, k=1, sample_weight=weights),
            balanced_accuracy_score(labels, scores.argmax(1), sample_weight=weights),
        ]
    )


def test_samples_that_get_no_scores_leave_the_card():
    card = MetricAccumulator(unencoded([0, 1, 1, 0]))
    card.add(torch.tensor([[[0.0, 1.0]]] * 2), np.array([1, 3]))
    assert (card.data.ids.tolist(), card.summary()["top1"]) == ([1, 3], 0.5)


def test_equal_scores_are_not_all_right():
    found = metrics(np.zeros((8, 8)), np.arange(8), with_map=True)
    assert (found["top1"], found["top5"], found["map"]) == (1 / 8, 5 / 8, 1 / 8)


def test_a_class_that_the_model_lacks_is_wrong_even_at_top_5():
    assert set(metrics([[0, 1]] * 2, [1, 2]).values()) == {0.5}


def test_average_precision_of_a_worked_example():
    # Hits at ranks 1, 4 and 5, once the ignored sample is gone. The second counts as 3/5, not 2/4.
    targets = np.array([[1, -1, 0, 0, 1, 1, 0]], np.int8).T
    found = metrics(-np.arange(7)[:, None], targets)
    assert found["map"] == pytest.approx((1 + 0.6 + 0.6) / 3)
    assert found["map_11_point"] == pytest.approx((4 * 1 + 7 * 0.6) / 11)


def test_average_precision_follows_scikit_learns_curve(device):
    random = np.random.default_rng(0)
    targets = random.choice(np.array([1, 0, -1], np.int8), (300, 5), p=[0.2, 0.7, 0.1])
    targets[:, 4] = 0  # a class with no positive is left out
    scores, forms = (random.normal(size=targets.shape) + targets).round(1), []
    for target, score in zip(targets.T[:4], scores.T[:4], strict=True):
        precision, recall, _ = precision_recall_curve(target[target >= 0], score[target >= 0])
        best = np.maximum.accumulate(precision[:-1])
        levels = [best[recall[:-1] >= level / 10].max() for level in range(11)]
        forms.append((-np.diff(recall) @ best, np.mean(levels)))
    found = metrics(scores, targets, device)
    assert [found["map"], found["map_11_point"]] == pytest.approx(np.mean(forms, 0))


def test_with_several_labels_any_of_them_is_right():
    targets = np.array([[1, 1, 0], [0, 1, -1], [1, 0, 0], [0, 0, 0]], np.int8)
    assert metrics([[0, 1, 2]] * 4, targets)["top1"] == pytest.approx(1 / 3)


def test_with_several_labels_no_class_is_credited_with_anothers_hit(device):
    targets = np.array(
        [[1, 1, 0, 0, 0, 0, 0], [1, 0, 0, 0, 0, 0, 1], [-1, 1, 0, 0, 0, 0, 0]], np.int8
    )
    found = metrics([-np.arange(7)] * 3, targets, device)
    assert found["top1"] == 1
    assert found["top1_per_class"] == pytest.approx((1 + 1 / 2 + 0) / 3)
    assert found["top5_per_class"] == pytest.approx((1 + 1 + 0) / 3)


def test_the_costs_take_the_best_of_five_guesses():
    groups = np.arange(8)[:, None] // [1, 2, 4]
    costs = (groups[:, None] != groups).sum(2).astype(np.uint8)
    found = metrics([-np.arange(8)] * 3, [2, 5, 7], costs=costs)  # guesses 0 to 4
    assert (found["flat_cost"], found["hierarchical_cost"]) == pytest.approx((2 / 3, 3 / 3))


def test_calibration_errors_cancel_within_a_range_but_not_across():
    confidence = np.array([0.9, 0.9, 0.3, 0.3, 1.0])
    found = calibration_error(confidence, np.array([1, 0, 1, 0, 1]))
    assert found == pytest.approx((0.8 + 0.4 + 0) / 5)


def test_class_weights_count_in_plain_accuracy_alone():
    card = MetricAccumulator(unencoded([0, 1, 1]))
    card.add(torch.tensor([[[1.0, 0.0]]] * 3))
    found = card.metrics((0.06, 0.01))
    assert (found["top1"].item(), found["top1_per_class"].item()) == (0.75, 0.5)


@pytest.mark.parametrize("several", [False, True])
def test_scores_that_wait_on_disk_give_the_same_precision(several, monkeypatch):
    random = np.random.default_rng(0)
    scores = torch.tensor(random.normal(size=(300, 2, 7)))
    labels = random.integers(-1, 2, (300, 7), np.int8) if several else random.integers(6, size=300)
    whole = MetricAccumulator(unencoded(labels, 7), with_map=True)
    whole.add(scores)
    expected = whole.metrics()
    monkeypatch.setattr(average_precision, "MEMORY_BYTES", 1000)
    monkeypatch.setattr(average_precision, "_VALUES", 3 * 600)
    card = MetricAccumulator(unencoded(labels, 7), with_map=True)
    for block in scores.split(37):
        card.add(block)
    assert card.table._file._rolled
    np.testing.assert_equal(card.metrics(), expected)
