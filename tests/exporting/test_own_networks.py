"""The export of a model on a user's module or function."""

import numpy as np
import pytest

import fvsvm
from fvsvm.exporting.model import to_onnx
from tests.exporting.models import assert_agree, encoders, model_of, photo, session_of
from tests.networks import Net

pytestmark = pytest.mark.slow  # torch's exporter takes seconds for each


def with_hook(network):
    seen = {}
    network.register_forward_hook(lambda _, given, found: seen.update(found=found))
    return lambda images: (network(images), seen["found"])[1]


@pytest.mark.parametrize(
    ("network", "preset", "keys"),
    [
        (Net(), "cnn", {"input_size": 64}),
        (with_hook(Net("tokens")), "fv_cnn", {}),
        (Net("map"), "fv_cnn", {"regions": "1x1+2x2", "position": True}),
    ],
)
def test_each_kind_of_output_gives_its_scores(network, preset, keys):
    model = model_of(encoders(preset, network=network, **keys))
    session = session_of(model)
    for size in (3, 2), (150, 201), (20, 900):
        assert_agree(session, model, photo(*size))


def test_a_function_that_torch_cannot_export_is_refused_by_name():
    def through_numpy(images):
        return np.median(images.numpy(), (2, 3))

    with pytest.raises(fvsvm.FvsvmError, match="cannot export the network through_numpy"):
        to_onnx(model_of(encoders("cnn", network=through_numpy)))
