"""Planted copies are found, and neighbours that are merely close are not."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.metrics import adjusted_rand_score

from fvsvm.evaluation import duplicates
from fvsvm.evaluation.duplicates import Copies, connect, find_vector_copies, join_groups
from fvsvm.store.vectors import VectorSet
from tests.problems import blobs, specimens


def groups_of(x, y):
    return connect(np.arange(len(y)), find_vector_copies(VectorSet.of(x), y).pairs)


@pytest.mark.parametrize(
    ("count", "shots", "dimension"),
    [(9, 3, 64), (90, 6, 32), (12, 150, 64), (30, 6, 20_000), (1500, 4, 64)],
)
def test_shots_of_one_specimen_are_found_in_groups_of_any_size(count, shots, dimension):
    x, y, groups = specimens(count, shots, dimension=dimension)
    assert adjusted_rand_score(groups, groups_of(1e9 + 50 * x, y)) > 0.99


@pytest.mark.parametrize(
    "problem",
    [
        *(
            lambda load=load: load(return_X_y=True)
            for load in (load_digits, load_wine, load_iris, load_breast_cancer)
        ),
        lambda: blobs(900, 3, 2, signal=1),
        lambda: blobs(900, 3, 8, signal=1),
        lambda: blobs(900, 180, 64, signal=10),  # tight classes of five are no groups
        lambda: blobs(900, 450, 64, signal=10),
        lambda: (np.sign(blobs(900, 3, 6)[0]), np.arange(900) % 3),  # rows are equal by chance
    ],
)
def test_close_neighbours_are_no_copies(problem):
    groups = groups_of(*problem())
    assert groups.max() + 1 >= 0.97 * len(groups)


def test_an_equal_row_is_found_in_any_class_and_in_a_class_of_one():
    x, y = blobs(3000, 3000, 64)
    x[2999] = x[5]
    assert find_vector_copies(VectorSet.of(x), y).pairs.tolist() == [[5, 2999]]


def test_the_comparisons_grow_nearly_in_proportion_to_the_samples(monkeypatch):
    counts, distances = [], duplicates._distances

    def counted(sketches, rows, others):
        counts[-1] += len(rows) * len(others)
        return distances(sketches, rows, others)

    monkeypatch.setattr(duplicates, "_distances", counted)
    for count in (4000, 32_000):
        counts.append(0)
        groups_of(*blobs(count, 2, 8))
    assert counts[1] <= 9 * counts[0]


@pytest.mark.parametrize(
    ("pairs", "distance", "wanted"),
    [
        ([(0, 2)], 0.01, [0, 0, 0, 0, 1, 1, 2, 2, 3, 3, 4, 4]),
        ([(0, 2)], 0.5, None),  # a mere resemblance
        ([(0, 1)], 0.01, None),  # which are together already
        ([(0, 2), (0, 4), (0, 6), (0, 8)], 0, None),  # one picture in nearly every group
    ],
)
def test_given_groups_are_joined_only_by_a_few_plain_copies(pairs, distance, wanted):
    joined = join_groups(np.arange(12) // 2, Copies(np.array(pairs), np.full(len(pairs), distance)))
    assert (None if joined is None else joined.tolist()) == wanted


@pytest.mark.parametrize("dimension", [128, 700])
@pytest.mark.parametrize(("rows", "columns"), [(0, slice(None)), (slice(None), 0)])
def test_a_huge_row_or_column_hides_no_copies(rows, columns, dimension):
    x, y, groups = specimens(100, 4, dimension=dimension)
    x[rows, columns] *= 1e6
    assert adjusted_rand_score(groups, groups_of(x, y)) > 0.98


def test_equal_sparse_rows_are_copies():
    groups, x = np.arange(400) // 4, np.zeros((100, 256))
    np.put_along_axis(x, np.random.default_rng(0).integers(256, size=(100, 3)), 1, 1)
    assert adjusted_rand_score(groups, groups_of(x[groups], groups % 3)) > 0.95
