import csv
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import save_file

import fvsvm
from fvsvm.model import inference, io
from fvsvm.runtime.compute import uses_cpu_kernels
from fvsvm.svm.calibration import Calibration
from tests.conftest import run


@pytest.fixture
def model(trained):
    return fvsvm.load(trained.folder)


@pytest.fixture
def paths(trained):
    return sorted(trained.photos.glob("*/[01].png"))


def test_a_reloaded_model_gives_the_scores_it_gave_in_training(trained, device):
    with (trained.folder / "predictions.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] != "val"]
    labels, scores = fvsvm.load(trained.folder, device).predict_topk([r["path"] for r in rows], k=1)
    assert labels[:, 0].tolist() == [row["predicted"] for row in rows]
    tolerance = 1e-6 if uses_cpu_kernels(device) else 1e-4 if device.type == "cpu" else 1e-2
    np.testing.assert_allclose(scores[:, 0], [float(row["score"]) for row in rows], atol=tolerance)


def test_the_methods_agree_with_each_other_and_with_the_file(model, paths, trained):
    vectors, scores = model.transform(paths), model.decision_function(paths)
    with safe_open(trained.folder / "model.safetensors", "np") as file:
        weight, bias = file.get_tensor("channels.0.weight"), file.get_tensor("channels.0.bias")
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, rtol=1e-5)
    np.testing.assert_allclose(scores, vectors @ weight.T + bias, atol=1e-5)
    labels, best = model.predict_topk(paths, k=5)
    np.testing.assert_array_equal(best, -np.sort(-scores))
    np.testing.assert_array_equal(labels, np.array(model.classes)[np.argsort(-scores)])
    assert model.predict(paths).tolist() == [path.parent.name for path in paths]


def test_paths_images_and_arrays_give_the_same_scores(model, paths):
    expected = model.decision_function(paths)
    stack = np.stack([np.asarray(Image.open(path)) for path in paths])
    for twin in (map(str, paths), map(Image.open, paths), stack, stack / 255, torch.tensor(stack)):
        np.testing.assert_allclose(model.decision_function(twin), expected, atol=1e-3)
    np.testing.assert_allclose(model.decision_function(paths[0]), expected[:1], atol=1e-6)


def test_a_model_is_saved_as_it_was_read(model, trained):
    Path("folder").mkdir()
    for path in ("new/copy.safetensors", Path("folder")):
        model.save(path)
    expected = (trained.folder / "model.safetensors").read_bytes()
    assert Path("new/copy.safetensors").read_bytes() == expected
    assert Path("folder/model.safetensors").read_bytes() == expected


def test_a_model_moves_to_a_device_and_refuses_one_that_is_absent(model, paths, device):
    expected = model.decision_function(paths)
    assert model.to(device) is model
    assert model.channels[0].weight.device.type == device.type
    with pytest.raises(fvsvm.FvsvmError, match="GPU 99"):
        model.to("cuda:99")
    np.testing.assert_allclose(model.to("cpu").decision_function(paths), expected, atol=1e-6)


def test_no_images_give_no_rows(model):
    assert model.decision_function([]).shape == model.predict_topk([])[0].shape == (0, 3)
    assert model.predict([]).shape == (0,)


def test_flat_and_tiny_images_give_finite_scores(model):
    images = [np.zeros((50, 50), np.uint8), np.ones((1, 1, 3)), np.eye(2, 900)]
    assert np.isfinite(model.decision_function(images)).all()


def test_vectors_do_not_depend_on_the_thread_count(model, paths):
    found = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        found.append(model.transform(paths))
        assert torch.get_num_threads() == threads
    np.testing.assert_array_equal(*found)


def test_an_unreadable_image_is_named(model, paths):
    with pytest.raises(fvsvm.FvsvmError, match=r"absent\.jpg"):
        model.predict([*paths, "absent.jpg"])


@pytest.mark.slow
def test_loading_and_predicting_import_neither_lightning_nor_hydra(trained, paths):
    code = (
        "import sys, fvsvm; assert 'torch' not in sys.modules;"
        "print(fvsvm.load(sys.argv[1]).predict(sys.argv[2])[0],"
        "{'lightning', 'hydra', 'omegaconf', 'faiss'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", code, trained.folder, paths[0]])
    assert printed.split() == [b"across", b"set()"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: b"", "not an fvsvm model"),
        (lambda data: b"some text that is no model", "not an fvsvm model"),
        (lambda data: data[:-10], "cut short"),
        (lambda data: data[:-10] + bytes([data[-10] ^ 1]) + data[-9:], "damaged"),
        (lambda data: data.replace(b"across", b"acrost"), "damaged"),
        (lambda data: data.replace(b'format_version\\": 3', b'format_version\\": 9'), "upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(damage, message, trained):
    Path("bad").write_bytes(damage((trained.folder / "model.safetensors").read_bytes()))
    with pytest.raises(fvsvm.FvsvmError, match=message):
        fvsvm.load("bad")


def test_another_programs_safetensors_is_refused():
    save_file({"weight": torch.zeros(2)}, "other.safetensors")
    with pytest.raises(fvsvm.FvsvmError, match="not an fvsvm model"):
        fvsvm.load("other.safetensors")


def test_predict_keeps_no_more_scores_than_a_block(monkeypatch):
    monkeypatch.setattr(inference, "_VALUES", 1 << 17)
    weight, x = torch.randn(2000, 4), np.random.default_rng(0).normal(size=(5000, 4))
    channel = inference.Channel(None, weight, torch.zeros(2000))
    model = fvsvm.Model(list(range(2000)), [channel], Calibration(1.0), {})
    sizes, blocks = [], inference.score_block

    def watched(*given):
        sizes.append((block := blocks(*given)).size)
        return block

    monkeypatch.setattr(inference, "score_block", watched)
    assert list(model.predict(x)) == model.decision_function(x).argmax(1).tolist()
    assert max(sizes) <= 1 << 17


def test_a_lack_of_memory_is_not_blamed_on_the_file(trained, monkeypatch):
    def fail(*_):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    for owner, name in ((io, "_checksum"), (io, "_channel")):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, fail)
            assert "Out of memory" in run("predict", f"model={trained.folder}", "input=.").err
