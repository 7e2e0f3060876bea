"""The graph, under ONNX Runtime, gives what fvsvm gives."""

import numpy as np
import onnx
import pytest
import torch

from fvsvm.cli import catalog
from fvsvm.exporting.model import require_exportable, to_onnx
from fvsvm.features.presets import parse_preset
from fvsvm.svm.calibration import Calibration
from tests.exporting.models import assert_agree, encoders, model_of, photo, session_of

PRESETS = [name for name in catalog.choices("features") if name != "auto"]


@pytest.fixture(scope="module")
def both():
    """SIFT and colour, with every step that a preset has."""
    sizes = {"max_pixels": 12_000, "min_pixels": 2_000, "pca_dim": 16}
    return encoders("fv_best", descriptors="sift+color", **sizes)


@pytest.mark.parametrize("preset", [p for p in PRESETS if not parse_preset(p).network])
def test_each_preset_gives_its_scores(preset):
    model = model_of(encoders(preset))
    session = session_of(model)
    for size in (45, 61), (520, 230):
        assert_agree(session, model, photo(*size))


def test_an_image_may_have_any_size(both):
    model = model_of(both)
    session = session_of(model)
    for size in (1, 1), (2, 3), (1, 700), (700, 1):  # enlarged, they have flat areas
        assert_agree(session, model, photo(*size), tolerance=0.02)
    sizes = [(23, 25), (24, 24), (3, 40_000), (1500, 2001)]
    for size in sizes + np.random.default_rng(0).integers(5, 200, (40, 2)).tolist():
        assert_agree(session, model, photo(*size))


@pytest.mark.parametrize("value", [0, 255])
def test_a_blank_image_gives_its_scores(both, value):
    model = model_of(both[:1])
    assert_agree(session_of(model), model, np.full((150, 130, 3), value, np.uint8))


@pytest.mark.parametrize("shape", [(0, 9, 3), (9, 0, 3), (40, 40), (40, 40, 4), (3, 40, 40)])
@pytest.mark.parametrize("channel", [0, 1])
def test_what_is_no_image_gets_no_scores(both, channel, shape):
    session = session_of(model_of([both[channel]]))
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        session.run(None, {"image": np.zeros(shape, np.uint8)})


@pytest.mark.parametrize(
    "features",
    [
        {"cell_size": 5, "stride": 3, "descriptors": "sift+color"},
        {"cell_size": 4, "stride": 8, "window": "kornia", "descriptors": "sift+color"},
        {"cell_size": 3, "stride": 2, "window": "kornia", "contrast_threshold": 0.004},
        {"max_height": 40, "min_pixels": 0, "regions": "8x8+3x2"},  # some regions are empty
        {"gradients": "weight+variance", "intra": True, "power": 0.3, "pca_dim": None},
        {"gradients": "mean", "power": 1, "l2": False},
        {"coder": "bov", "assignment": "hard"},
        {"coder": "vlad", "intra": True, "regions": "8x8", "min_pixels": 0},
        {"assignment": "hard", "coder": "vlad", "power": 1, "l2": False},
        {"coder": "mean", "descriptors": "color"},
        {"bands": [2], "descriptors": "sift+color"},
        {"bands": [3, 1], "descriptors": "sift+color", "nodata": 7},
        {"nodata": 7},
        {"descriptors": "symmetric_sift+symmetric_color", "regions": "2x3", "bands": [3, 1]},
    ],
    ids=lambda features: "-".join(features),
)
def test_each_setting_reaches_the_graph(features):
    model = model_of(encoders(**features))
    require_exportable(model, "it")
    session = session_of(model)
    for size in (31, 50), (97, 80):
        image = photo(*size)
        image[::3, ::4], image[1::3, ::4, 0] = 7, 7  # gaps, and pixels that are none
        assert_agree(session, model, image)


def test_several_labels_in_float64(both):
    model = model_of(both, Calibration(2.0, -0.5, multilabel=True), torch.float64)
    assert_agree(session_of(model), model, photo(50, 60))


def test_the_graph_is_standard_onnx(both):
    proto = to_onnx(model_of(both))
    onnx.checker.check_model(proto, full_check=True)
    assert [(each.domain, each.version) for each in proto.opset_import] == [("", 18)]
