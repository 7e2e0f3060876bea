"""Seeded property-based tests of the model file."""

import json
from pathlib import Path

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import fvsvm
from fvsvm.model.inference import Channel
from fvsvm.model.io import read_tensors, write_tensors
from fvsvm.model.model import Model
from fvsvm.svm.calibration import Calibration
from tests.strategies import damages, folder, seeded

FIXTURE = Path(__file__).parents[1] / "format_1"


@seeded
@given(
    classes=st.lists(st.text() | st.integers(), min_size=1, max_size=5, unique_by=str),
    dimension=st.integers(1, 9),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    damage=damages(),
)
def test_a_model_file_gives_back_its_model_or_is_refused(classes, dimension, dtype, damage):
    random = torch.Generator().manual_seed(dimension)
    values = torch.randn(len(classes), dimension + 1, dtype=dtype, generator=random)
    path, x = folder() / "model.safetensors", np.eye(dimension)
    channel = Channel(None, values[:, 1:], values[:, 0].clone())
    Model(classes, [channel], Calibration(2.0), {}).save(path)
    expected = (values[:, 1:].T + values[:, 0]).numpy()

    def check():
        model = fvsvm.load(path)
        assert (model.classes, model.calibration) == (classes, (2.0, 0.0, False))
        np.testing.assert_array_equal(model.decision_function(x), expected)

    check()
    path.write_bytes(damage(path.read_bytes()))
    try:
        check()  # padding and the spelling of an escape carry no meaning
    except fvsvm.FvsvmError as error:
        assert str(path) in str(error)  # noqa: PT017


def leaves(node, path=()):
    yield path
    inner = (
        node.items() if isinstance(node, dict) else enumerate(node) if type(node) is list else ()
    )
    for key, value in inner:
        yield from leaves(value, (*path, key))


HEADER, TENSORS = read_tensors(FIXTURE / "model.safetensors", "")
ODD = [None, True, -1, 0, 3, 10**12, 0.5, float("nan"), "", "os.system", "cnn", [], [[]], {}]


@settings(seeded, max_examples=300)
@given(
    change=st.tuples(st.sampled_from(list(leaves(HEADER))[1:]), st.sampled_from(ODD))
    | st.tuples(st.sampled_from(sorted(TENSORS)), st.integers(0, 6))
)
def test_a_forged_model_with_a_right_checksum_is_refused_or_works(change):
    (place, value), header, tensors = change, json.loads(json.dumps(HEADER)), dict(TENSORS)
    if isinstance(place, str):
        old = tensors[place]
        forms = old[1:], old[..., 1:], old[:0], old[None], old.long(), old.double(), old * torch.inf
        tensors[place] = forms[value].clone()
    else:
        node = header
        for key in place[:-1]:
            node = node[key]
        node[place[-1]] = value
    write_tensors(path := folder() / "model.safetensors", header, tensors)
    try:
        model = fvsvm.load(path)
    except fvsvm.FvsvmError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        chances = model.predict_proba(FIXTURE / "photo.png")
        assert chances.shape == (1, len(model.classes))
        assert np.isfinite(chances).all()
