"""``python -m fvsvm.export``."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

import fvsvm
from fvsvm.exporting import descriptors
from fvsvm.exporting.model import require_exportable, to_onnx
from fvsvm.features.descriptors.base import GivenDescriptors
from fvsvm.features.encoder import Encoder
from fvsvm.model.inference import Channel
from fvsvm.model.model import fuse_models
from fvsvm.nn.pooling import MeanCoder
from fvsvm.svm.calibration import Calibration
from fvsvm.svm.fusion import Fusion
from tests.conftest import run
from tests.exporting.models import assert_agree, encoders, model_of, open_session, photo, types_in

TESTS = Path(__file__).parents[1]
FORMAT_1, FORMAT_2 = TESTS / "format_1", TESTS / "format_2"
ON_VECTORS = FORMAT_1 / "on_vectors.safetensors"


def export(model, *more, output="model.onnx"):
    return run("export", f"model={model}", f"output={output}", *more)


def exported(model):
    result = export(model)
    assert result.status == 0, result.err
    return open_session("model.onnx")


def classes_of(session):
    return json.loads(session.get_modelmeta().custom_metadata_map["classes"])


def files():
    return sorted(path.name for path in Path().iterdir())


def assert_refused(result, *words):
    assert result.status == 1
    (line,) = result.err.splitlines()
    assert all(word in line for word in words), line


@pytest.mark.parametrize(("path", "scores"), [(".", "scores.json"), ("run", "run_scores.json")])
def test_a_model_of_release_1_gives_its_recorded_scores(path, scores):
    session, wanted = exported(FORMAT_1 / path), json.loads((FORMAT_1 / scores).read_text())
    assert files() == ["model.onnx"]
    assert classes_of(session) == wanted["classes"]
    count = len(wanted["classes"])
    assert [(x.name, x.type, x.shape) for x in session.get_inputs() + session.get_outputs()] == [
        ("image", "tensor(uint8)", ["height", "width", 3]),
        ("scores", "tensor(float)", [count]),
        ("probabilities", "tensor(float)", [count]),
    ]
    image = np.asarray(Image.open(FORMAT_1 / "photo.png").convert("RGB"))
    found = session.run(["scores"], {"image": image})
    np.testing.assert_allclose(found, wanted["scores"], atol=1e-3)


def test_a_model_on_vectors_gives_its_recorded_probabilities():
    session, vectors = exported(ON_VECTORS), np.load(FORMAT_1 / "extraction/vectors.npy")
    found = [session.run(["probabilities"], {"vector": vector})[0] for vector in vectors]
    wanted = json.loads((FORMAT_1 / "on_vectors.json").read_text())["probabilities"]
    np.testing.assert_allclose(found, wanted, atol=1e-5)


def test_a_model_on_vectors_in_float32_holds_no_float64():
    assert onnx.TensorProto.DOUBLE not in types_in(to_onnx(fvsvm.load(ON_VECTORS)))


def test_a_model_in_float64_sees_digits_that_float32_lacks():
    weight = torch.eye(3, dtype=torch.float64)
    channel = Channel(None, weight, -1e9 * weight.sum(1))
    fvsvm.Model([0, 1, 2], [channel], Calibration(1.0), {}).save(".")
    session, digits = exported("."), np.array([0.25, -1.5, 3])
    assert classes_of(session) == [0, 1, 2]
    np.testing.assert_allclose(session.run(["scores"], {"vector": 1e9 + digits})[0], digits)


def test_a_fused_model_has_the_classes_of_both():
    models = [fvsvm.load(FORMAT_1), model_of(encoders(descriptors="color"))]
    count = sum(len(model.classes) for model in models)
    gains, shifts = torch.rand(2, 2, count, generator=torch.Generator().manual_seed(0))
    fuse_models(models, Fusion(torch.tensor([0.3, 0.7]), gains, shifts, Calibration(2.0))).save(".")
    session, fused = exported("."), fvsvm.load(".")
    assert classes_of(session) == fused.classes
    assert len(fused.classes) == count
    assert_agree(session, fused, photo(80, 90))


@pytest.mark.parametrize(
    ("name", "words"), [("tiles", "features.tile"), ("range", "values from"), ("bands", "bands")]
)
def test_a_model_of_other_than_whole_photos_is_refused_by_name(name, words):
    assert_refused(export(FORMAT_2 / f"{name}.safetensors"), words, "with fvsvm itself")
    assert not files()


def test_a_model_on_bags_is_refused_by_name():
    model_of([Encoder(GivenDescriptors(4), None, MeanCoder(4, ["1x1"]))]).save(".")
    assert_refused(export("."), "bags", "with fvsvm itself")


def test_a_model_that_sees_rounding_noise_is_refused_by_name():
    model_of(encoders(contrast_threshold=0)).save(".")
    assert_refused(export("."), "features.contrast_threshold", "with fvsvm itself")


def test_a_model_past_the_limit_of_a_file_is_refused():
    weight = torch.zeros(1, 1).expand(4100, 131_072)  # 2.15 GB that take no memory
    channel = fvsvm.load(ON_VECTORS).channels[0]._replace(weight=weight, bias=torch.zeros(4100))
    with pytest.raises(fvsvm.FvsvmError, match=r"2\.1 GB.*fewer dimensions"):
        require_exportable(fvsvm.Model(range(4100), [channel], Calibration(1), {}), "it")


def test_a_file_with_wrong_scores_is_not_kept_and_the_old_one_stays(monkeypatch):
    assert export(ON_VECTORS).status == 0
    before = Path("model.onnx").read_bytes()
    monkeypatch.setattr(descriptors, "CLIP", 0.1)  # of the graph alone
    assert_refused(export(FORMAT_1), "failed its check", "off the model's")
    assert files() == ["model.onnx"]
    assert Path("model.onnx").read_bytes() == before


def test_a_file_with_wrong_probabilities_is_not_kept(monkeypatch):
    model = fvsvm.load(ON_VECTORS)
    flatter = Calibration(model.calibration.slope / 100)
    wrong = to_onnx(fvsvm.Model(model.classes, model.channels, flatter, {}))
    monkeypatch.setattr("fvsvm.exporting.model.to_onnx", lambda _: wrong)
    assert_refused(export(ON_VECTORS), "failed its check", "probabilities")
    assert not files()


def test_only_an_earlier_export_is_replaced_without_asking():
    Path("model.onnx").write_text("mine")
    assert_refused(export(ON_VECTORS), "exists", "overwrite=true")
    assert Path("model.onnx").read_text() == "mine"
    assert export(ON_VECTORS, "overwrite=true").status == 0
    assert exported(FORMAT_1).get_inputs()[0].name == "image"
    assert files() == ["model.onnx", "model.onnx.bak"]
    assert Path("model.onnx.bak").read_text() == "mine"
    assert_refused(export(ON_VECTORS, "overwrite=true", output="."), "not a file")


def test_an_edited_export_is_not_replaced():
    assert export(ON_VECTORS).status == 0
    edited = onnx.load("model.onnx")
    edited.metadata_props.add(key="licence", value="mine")
    onnx.save(edited, "model.onnx")
    assert_refused(export(ON_VECTORS), "exists")
    assert onnx.load("model.onnx") == edited


def test_what_is_missing_is_named():
    assert_refused(run("export", f"model={ON_VECTORS}"), "output is required")
    assert_refused(export("absent"), "no model at absent")
    assert not files()


@pytest.mark.slow
def test_without_the_extra_the_command_names_it():
    script = (
        "import runpy, sys; sys.modules.update(onnx=None, onnxruntime=None); "
        "runpy.run_module('fvsvm.export', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, f"model={ON_VECTORS}", "output=model.onnx"]
    shown = subprocess.run(command, capture_output=True, text=True)
    assert shown.returncode == 1
    (line,) = shown.stderr.splitlines()
    assert "export extra, or run `pip install onnx onnxruntime`" in line
    assert not files()
