"""Workers that are forked after a model was used, as by gunicorn's --preload."""

import multiprocessing
import threading
from functools import partial

import numpy as np
import pytest
import torch

import fvsvm
from fvsvm.runtime import logging as logging_module
from tests.problems import blobs

PATIENCE = 60  # seconds, after which a worker has hung
pytestmark = pytest.mark.filterwarnings("ignore:.*is multi-threaded:DeprecationWarning")


def in_a_fork(work):
    """What it returns there, and torch's number of threads."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    worker = context.Process(target=lambda: writer.send((work(), torch.get_num_threads())))
    worker.start()
    writer.close()
    try:
        assert reader.poll(PATIENCE), "the worker hangs"
        return reader.recv()
    finally:
        worker.kill()
        worker.join()


def fit(x, y):
    settings = {"loss": "rnk", "eta": 0.01, "early_stopping": False, "max_epochs": 1}
    return fvsvm.SVMClassifier(**settings, random_state=0).fit(x, y)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["vectors", "photos", "fit"])
def test_a_worker_answers_as_its_parent_does(task, trained):
    torch.set_num_threads(2)
    x, y = np.random.default_rng(0).standard_normal((1000, 128), np.float32), np.arange(1000)
    paths = sorted(trained.photos.glob("*/*"))
    work = {
        "vectors": partial(fit(x, y).predict_proba, x),
        "photos": partial(fvsvm.load(trained.folder).decision_function, paths),
        "fit": lambda: fit(x, y).coef_,
    }[task]
    torch.ones(1 << 20).exp()  # the program's own work has started OpenMP's threads
    expected = work()
    found, threads = in_a_fork(work)
    np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(work(), expected)
    assert (threads, torch.get_num_threads()) == (2, 2)


def test_a_bar_of_another_thread_does_not_hold_up_a_worker():
    x, y = blobs(40, 2, 4, signal=1)
    expected, lock = fit(x, y).coef_, logging_module.ProgressBar.get_lock()
    holding, forked = threading.Event(), threading.Event()

    def hold():
        with lock:
            holding.set()
            forked.wait()

    threading.Thread(target=hold).start()
    holding.wait()
    try:
        np.testing.assert_array_equal(in_a_fork(lambda: fit(x, y).coef_)[0], expected)
    finally:
        forked.set()
