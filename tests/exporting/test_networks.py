"""The presets with a network, on tiny random ones."""

from pathlib import Path

import numpy as np
import onnx
import pytest
import timm
import torch
from safetensors.torch import save_file

import fvsvm
from fvsvm.exporting.model import to_onnx
from fvsvm.exporting.network import _network_sizes
from tests.exporting.models import (
    assert_agree,
    encoders,
    function_of,
    model_of,
    open_session,
    photo,
    types_in,
)

pytestmark = pytest.mark.slow  # torch's exporter takes seconds for each


def model_with(network, preset, **features):
    torch.manual_seed(0)
    save_file(timm.create_model(network).state_dict(), "net.safetensors")
    return model_of(encoders(preset, network=network, weights="net.safetensors", **features))


@pytest.mark.parametrize(
    ("network", "preset", "features"),
    [
        ("test_resnet", "cnn", {"bands": [2]}),
        ("test_resnet", "fv_cnn", {"pca_dim": 8, "position": True, "regions": "1x1+2x2"}),
        ("test_vit", "cnn", {"input_size": 64}),
        ("test_vit", "dinov2", {"input_size": 64, "layer": 1}),
        ("test_vit", "cnn", {"tokens": "class+patches+max", "layer": 1, "scales": 2}),
    ],
)
def test_each_preset_gives_its_scores(network, preset, features):
    model = model_with(network, preset, **features)
    proto = to_onnx(model)
    assert onnx.TensorProto.DOUBLE not in types_in(proto)
    written = proto.SerializeToString()
    assert str(Path(timm.__file__).parent).encode() not in written
    session = open_session(written)
    for size in (3, 2), (150, 201), (700, 300), (20, 900):
        assert_agree(session, model, photo(*size))


def test_sizes_round_to_the_stride_as_in_python():
    features = model_with("test_resnet", "cnn", scales=5).channels[0].encoder.descriptor
    run = function_of(lambda g, image: [_network_sizes(g, features, image)])
    for size in (2 ** np.random.default_rng(0).uniform(0, 13, (1000, 2))).astype(int):
        image = np.empty((*size, 0), np.uint8)
        assert list(map(tuple, run(image)[0].tolist())) == features._level_sizes(image), size


@pytest.mark.parametrize("bicubic", [True, False])
def test_the_graph_resizes_as_the_model_does(bicubic, monkeypatch):
    """The pixels stand for the network's map, since a random network hardly notices the filter."""
    model = model_with("test_resnet", "cnn", input_size=32)
    descriptor = model.channels[0].encoder.descriptor
    descriptor.bicubic, width = bicubic, descriptor.dimension
    monkeypatch.setattr(
        descriptor, "feature_maps", lambda images: images.reshape(1, 1, 1, -1)[..., :width]
    )
    session = open_session(to_onnx(model).SerializeToString())
    for size in (3, 2), (20, 25), (32, 50), (150, 201), (20, 900):
        assert_agree(session, model, photo(*size), tolerance=1e-4)


def test_a_network_that_torch_cannot_export_is_refused_by_name():
    model = model_with("test_resnet", "cnn")
    stem = model.channels[0].encoder.descriptor.network.conv1
    stem.register_forward_hook(lambda _, given, found: found if found.sum() > 0 else -found)
    with pytest.raises(fvsvm.FvsvmError, match=r"test_resnet.*another features\.network"):
        to_onnx(model)
