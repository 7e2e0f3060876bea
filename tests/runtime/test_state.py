"""A program that calls fvsvm finds its settings as it left them."""

import io
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import fvsvm
from fvsvm.runtime import threads as pools
from tests.conftest import stripes
from tests.problems import blobs
from tests.runtime.programs import FORMAT_1, output_of
from tests.runtime.state import changed_since, shared_state

FIRST_USE = """
import sys, threading
import numba, numpy as np, sklearn.base  # what their own imports set is theirs to answer for
from tests.runtime.state import changed_since, shared_state

before = shared_state()
import fvsvm

model = fvsvm.load(sys.argv[1])
model.explain(sys.argv[2])
model.save("copy.safetensors")
fvsvm.ImageClassifier, fvsvm.ImageEncoder, fvsvm.FisherVectorEncoder
svm = fvsvm.SVMClassifier(eta=0.1, beta=1, early_stopping=False, max_epochs=1, random_state=0)
svm.fit(np.eye(4), [0, 1, 0, 1])
print(changed_since(before), [each.name for each in threading.enumerate()])
"""


@pytest.mark.slow
def test_the_first_use_changes_nothing():
    assert output_of(FIRST_USE, FORMAT_1, FORMAT_1 / "photo.png") == "[] ['MainThread']\n"


def test_eight_threads_predict_at_once_and_change_nothing(trained):
    model, paths = fvsvm.load(trained.folder), sorted(trained.photos.glob("*/*"))
    torch.set_num_threads(3)
    expected, before = model.decision_function(paths), shared_state()

    def predict(_):
        return model.decision_function(paths), torch.get_num_threads()

    with ThreadPoolExecutor(8) as pool:
        for scores, threads in pool.map(predict, range(16)):
            np.testing.assert_array_equal(scores, expected)
            assert threads == 3
    assert changed_since(before) == []


def test_threads_fit_at_once_as_each_would_alone(monkeypatch):
    monkeypatch.setattr(pools, "cores", lambda: 2)
    torch.set_num_threads(3)
    x, y = blobs(200, 3, 8, signal=1)

    def fit(seed):
        settings = {"eta": 0.1, "beta": 1, "max_epochs": 3, "verbose": seed % 2 == 1}
        return fvsvm.SVMClassifier(**settings, random_state=seed).fit(x, y).coef_

    expected, before = [*map(fit, range(8))], shared_state()
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal([*pool.map(fit, range(8))], expected)
    assert changed_since(before) == []


def test_a_thread_that_starts_during_the_work_gets_the_programs_own_count():
    def of_worker_and_of_new_thread(_):
        with ThreadPoolExecutor(1) as pool:
            return torch.get_num_threads(), pool.submit(torch.get_num_threads).result()

    torch.set_num_threads(3)
    assert set(pools.parallel_map(of_worker_and_of_new_thread, range(6))) == {(1, 3)}


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_network_is_built_without_torchs_global_generator(name):
    save_file(timm.create_model(name).state_dict(), "net.safetensors")
    features = {"preset": "cnn", "network": name, "weights": "net.safetensors"}
    images, before = [stripes(0.0, 0), stripes(1.5, 0)], shared_state()
    classifier = fvsvm.ImageClassifier(features, fvsvm.SVMClassifier(eta=1, beta=1), random_state=0)
    classifier.fit(images * 2, [0, 1] * 2).save("model.safetensors")
    fvsvm.load("model.safetensors").predict(images)
    assert changed_since(before) == []


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP"])
def test_a_photo_over_the_programs_limit_for_pillow_is_read(kind, trained, monkeypatch):
    stripes(0.0, 0).save(file := io.BytesIO(), kind)
    model = fvsvm.load(trained.folder)
    expected = model.decision_function(file)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_array_equal(model.decision_function(file), expected)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(file)
