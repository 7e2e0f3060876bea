"""The first few photos of a process are labelled with no kernel."""

import json

import numpy as np
import pytest
import torch

import fvsvm
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.model.inference import prediction_context
from fvsvm.nn import kernels
from tests.conftest import TINY, stripes
from tests.exporting.models import encoders, model_of
from tests.runtime.programs import FORMAT_1, FORMAT_2, output_of

FEW_PHOTOS = """
import contextlib, io, json, sys
import numpy as np
import fvsvm
from fvsvm.cli.app import run

first, second = sys.argv[1:]
with contextlib.redirect_stderr(io.StringIO()):  # where it asks for an update
    run("predict", [f"model={first}", f"input={first}/photo.png", "output=a.csv"])
fvsvm.load(f"{first}/../format_3/novelty.safetensors").novelty(np.zeros(12))
fvsvm.load(first).transform([f"{first}/photo.png"] * 3)
fvsvm.load(f"{first}/on_vectors.safetensors").predict(np.load(f"{first}/extraction/vectors.npy"))
for name in ("range", "bands", "tiles"):
    model = fvsvm.load(f"{second}/{name}.safetensors")
    model.predict_proba(f"{second}/{name}.tif"), model.explain(f"{second}/{name}.tif")
print(json.dumps([*sys.modules]))
"""
TRAINING = """
import contextlib, io, json, sys
from fvsvm.cli.app import run

with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
    run("train", ["data=folder", *sys.argv[1:]])
print(json.dumps([*sys.modules]))
"""
UNNEEDED = "faiss jinja2 lightning llvmlite matplotlib numba onnxruntime sklearn timm torchvision"


@pytest.fixture
def start_afresh(monkeypatch):
    return lambda pixels=10**9: monkeypatch.setattr(kernels, "_pixels_left", pixels)


@pytest.mark.slow
def test_nothing_is_compiled_and_little_is_imported():
    imported = set(json.loads(output_of(FEW_PHOTOS, FORMAT_1, FORMAT_2).splitlines()[-1]))
    assert "torch" in imported
    assert imported.isdisjoint(UNNEEDED.split())
    assert imported.isdisjoint(f"fvsvm.{name}" for name in ("pipeline", "store", "estimators"))


@pytest.mark.slow
def test_training_on_photos_imports_no_large_library_that_it_can_do_without(trained):
    imported = json.loads(output_of(TRAINING, f"data.root={trained.photos}", *TINY))
    assert "fvsvm.evaluation.report.page" in imported
    large = "kornia lightning matplotlib pandas scipy.stats sklearn torch._dynamo torchvision"
    assert set(imported).isdisjoint(large.split())


@pytest.mark.parametrize(
    ("file", "photo"),
    [
        (FORMAT_1, FORMAT_1 / "photo.png"),
        *(
            (FORMAT_2 / f"{n}.safetensors", FORMAT_2 / f"{n}.tif")
            for n in ("range", "bands", "tiles")
        ),
    ],
    ids=["sift", "range", "bands", "tiles"],
)
def test_both_paths_give_the_same_results(file, photo, start_afresh):
    model = fvsvm.load(file)

    def results():
        return model.transform(photo), model.decision_function(photo), model.explain(photo).heat

    compiled = results()
    start_afresh()
    for found, expected in zip(results(), compiled, strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4 * np.abs(expected).max())
    assert kernels._pixels_left > 0


def test_a_vector_depends_on_neither_its_batch_nor_the_threads(trained, start_afresh):
    model = fvsvm.load(trained.folder)
    images = [stripes(0.0, seed, size) for seed in range(5) for size in [(64, 72), (40, 90)]]
    start_afresh()
    alone = np.concatenate([model.transform(image) for image in images])
    torch.set_num_threads(2)
    np.testing.assert_allclose(model.transform(images), alone, atol=1e-5)


def test_a_servers_first_hundred_photos_get_the_kernels_however_small(start_afresh):
    model = model_of(encoders("fv_tiny", descriptors="sift"))
    start_afresh(2_000_000)
    with prediction_context(model.channels, [None] * 100):
        assert kernels.uses_numba()


@pytest.mark.parametrize(
    ("calls", "compiled"), [([1, 1, 1, 1, 1], [0, 0, 0, 1, 1]), ([3], [0]), ([4, 1], [1, 1])]
)
def test_a_long_job_and_a_server_get_the_kernels(calls, compiled, start_afresh, monkeypatch):
    model, used = fvsvm.load(FORMAT_1), []
    kernel = DenseSift.describe_compiled
    monkeypatch.setattr(DenseSift, "describe_compiled", lambda *a: used.append(kernel(*a)))
    start_afresh(3 * model.channels[0].input.max_pixels)
    torch.set_num_threads(2)
    for count, expected in zip(calls, compiled, strict=True):
        used.clear()
        model.predict([FORMAT_1 / "photo.png"] * count)
        assert bool(used) == expected
