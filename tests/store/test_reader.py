"""Stores that are too large for memory, with the limits made small."""

import numpy as np
import pytest
import torch

from fvsvm import SVMClassifier
from fvsvm.store import reader
from fvsvm.store.codecs.base import Uncompressed
from fvsvm.store.codecs.sq8 import ScalarQuantizer
from fvsvm.store.reader import Reader, block_slices, disk_order
from fvsvm.store.vectors import VectorSet
from tests.problems import blobs

N, D = 8000, 16
X = np.random.default_rng(0).normal(size=(N, D)).astype(np.float32)
ROW = X[0].nbytes


@pytest.fixture
def large(monkeypatch):
    """Windows of 800 rows, in runs of 4."""
    monkeypatch.setattr(reader, "LARGE_BYTES", 1000)
    monkeypatch.setattr(reader, "_CACHED_SHARE", 0)
    monkeypatch.setattr(reader, "WINDOW_BYTES", 800 * ROW)
    monkeypatch.setattr(reader, "_RUN_BYTES", (4 * ROW, 4 * ROW))
    monkeypatch.setattr("fvsvm.store.vectors._PIECE_BYTES", 90 * ROW)


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("memory", [0, 10**9])
def test_windows_give_what_a_plain_read_gives(memory, device, monkeypatch):
    monkeypatch.setattr(reader, "free_memory", lambda _: memory)
    plain, codec = Uncompressed(D), ScalarQuantizer.from_vectors(VectorSet.of(X))
    codes = codec.encode(torch.tensor(X)).numpy()
    parts = [
        (X[:900], plain),
        (codes[900:3000], codec),
        (X[3000:5000], plain),
        (codes[5000:], codec),
    ]
    vectors = VectorSet(parts, D).take(np.arange(N)[::-1])
    rows = np.random.default_rng(1).integers(N, size=5000)
    expected = vectors.read(rows, slice(4, 11))
    blocks = Reader(vectors, device, slice(4, 11), keep=True).blocks(rows, block_slices(5000, 70))
    torch.testing.assert_close(torch.cat(list(blocks)).cpu(), expected)


@pytest.mark.usefixtures("large")
def test_no_more_than_a_window_is_read_ahead(monkeypatch):
    sizes, gather = [], VectorSet.gather

    def counted(self, rows, *rest):
        sizes.append(len(rows))
        return gather(self, rows, *rest)

    monkeypatch.setattr(VectorSet, "gather", counted)
    blocks = Reader(VectorSet.of(X), torch.device("cpu")).blocks(np.arange(N), block_slices(N, 100))
    next(blocks)
    assert sum(sizes) <= 1600
    assert len(list(blocks)) == 79
    assert sizes == [800] * 10


@pytest.mark.usefixtures("large")
def test_a_window_reads_whole_runs_and_mixes_classes_that_came_sorted():
    shuffled, orders = np.random.default_rng(2).permutation(N), []
    for epoch in range(2):
        rows = shuffled[disk_order(VectorSet.of(X), shuffled, 20, [0, epoch])]
        np.testing.assert_array_equal(np.sort(rows), np.arange(N))
        for window in rows.reshape(10, 800):
            assert len(np.unique(window // 4)) == 200
            np.testing.assert_array_equal(np.bincount(window // 400), 40)
            assert (np.diff(window // 400) == 0).mean() < 0.1
        orders.append(set(rows[:800]))
    assert len(orders[0] & orders[1]) < 200


def test_a_small_store_keeps_the_plain_shuffle():
    assert disk_order(VectorSet.of(X), np.arange(N), 20, [0]) is None


def test_training_on_sorted_classes_loses_nothing_by_windows(request):
    x, y = blobs(N + 4000, classes=20, dimension=D, signal=0.8)
    x, order = x.astype(np.float32), np.argsort(y[:N], kind="stable")
    settings = {"beta": "all", "eta": 0.1, "max_epochs": 3, "early_stopping": False}

    def trained():
        return SVMClassifier(**settings, random_state=0).fit(x[order], y[order])

    plain = trained()
    request.getfixturevalue("large")
    windowed = trained()
    assert not np.array_equal(plain.coef_, windowed.coef_)
    assert windowed.score(x[N:], y[N:]) > plain.score(x[N:], y[N:]) - 0.02 > 0.5
