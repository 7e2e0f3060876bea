"""Planted copies are found, and neighbours that are merely close are not."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer, load_digits, load_wine
from sklearn.metrics import adjusted_rand_score

from fvsvm.evaluation._near_copies import find_copies, join_copies, sketch
from fvsvm.store._vector_set import VectorSet
from tests.problems import blobs, dataset, specimens


def across_a_split(x, y):
    data, is_held = dataset(x, y), np.random.default_rng(0).random(len(y)) < 0.2
    return find_copies(data.take(is_held), data.take(~is_held)), is_held


@pytest.mark.parametrize(
    ("count", "shots", "dimension"), [(90, 6, 32), (12, 150, 64), (30, 6, 20_000)]
)
def test_shots_of_one_specimen_are_found_in_groups_of_any_size(count, shots, dimension):
    x, y, groups = specimens(count, shots, dimension=dimension)
    (ids, partners), is_held = across_a_split(1000 + 50 * x, y)
    assert len(ids) > 0.95 * is_held.sum()
    assert (groups[ids] == groups[partners]).all()


@pytest.mark.parametrize(
    "problem",
    [
        *(lambda load=load: load(return_X_y=True) for load in (load_digits, load_wine)),
        lambda: load_breast_cancer(return_X_y=True),
        lambda: blobs(900, 3, 2, signal=1),
        lambda: blobs(900, 3, 8, signal=1),
        lambda: blobs(900, 180, 64, signal=10),  # tight classes of five are no groups
    ],
)
def test_close_neighbours_are_no_copies(problem):
    (ids, _), is_held = across_a_split(*problem())
    assert len(ids) <= 0.05 * is_held.sum()


def test_copies_are_found_where_a_class_varies_in_few_directions():
    random, groups = np.random.default_rng(0), np.repeat(np.arange(48), 3)
    y, x = groups % 6, 0.002 * random.normal(size=(144, 20))
    x[np.arange(144), y] += 1
    x[np.arange(144), 6 + y] += groups / 48  # each class is a line
    (ids, partners), is_held = across_a_split(x, y)
    assert len(ids) > 0.8 * is_held.sum()
    assert (groups[ids] == groups[partners]).all()


def test_samples_on_one_side_are_not_compared():
    x, y, groups = specimens()
    data, sides = dataset(x, y), groups.copy()
    sides[7] = -1
    ids, partners = find_copies(data, data, (sides, sides))
    assert sorted(ids) == [5, 6, 7, 8, 9]
    assert (partners[ids != 7] == 7).all()


def test_joining_copies_gives_the_specimens():
    x, y, groups = specimens()
    assert adjusted_rand_score(groups, join_copies(dataset(x, y))) == 1


@pytest.mark.parametrize("dimension", [700, 40_000])
def test_a_sketch_keeps_the_ratios_of_distances(dimension):
    x = np.random.default_rng(0).normal(size=(40, dimension)) * np.linspace(1, 9, 40)[:, None]
    found = sketch(VectorSet.of(x), np.arange(40)).numpy()
    ratios = np.square(np.diff(found, axis=0)).sum(1) / np.square(np.diff(x, axis=0)).sum(1)
    assert ratios.std() / ratios.mean() < 0.1
