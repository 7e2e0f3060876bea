"""Vectors of 16 bits are widened a block at a time."""

import tracemalloc

import h5py
import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal
from safetensors.torch import save_file
from torch.utils._python_dispatch import TorchDispatchMode

import fvsvm
from fvsvm.data.inputs import VectorInput
from fvsvm.model import inference
from fvsvm.store.vectors import VectorSet
from tests.problems import blobs

FIXED = {"eta": 0.01, "beta": 1, "max_epochs": 1, "early_stopping": False, "random_state": 0}


@pytest.mark.parametrize("kind", [np.float16, bfloat16])
def test_every_finite_value_is_widened_exactly(kind):
    values = np.arange(1 << 16, dtype=np.uint16).view(kind)
    values = values[np.isfinite(values.astype(np.float32))].reshape(-1, 64)
    rows, out, centre = np.arange(len(values))[::-1], torch.empty(len(values), 61), torch.zeros(61)
    vectors = VectorSet.of(values[:9], values[9:])
    vectors.read_into(out, rows, slice(3, None), centre)
    assert_array_equal(out, values[rows, 3:].astype(np.float32))
    assert_array_equal(vectors.read(rows, slice(3, None)), out)


def test_bfloat16_gives_the_model_of_its_float32(device):
    x, y = blobs(60, 3, 8)
    tensor = torch.tensor(x, device=device).bfloat16()
    wide = tensor.float().numpy(force=True)
    expected = fvsvm.SVMClassifier(**FIXED, device=device).fit(wide, y).predict_proba(wide)
    for half in (tensor, tensor.T.contiguous().T, wide.astype(bfloat16)):
        svm = fvsvm.SVMClassifier(**FIXED, device=device).fit(half, y)
        np.testing.assert_allclose(svm.predict_proba(half), expected, rtol=1e-6)


class Largest(TorchDispatchMode):
    """The most bytes of a new tensor, or of all of NumPy's arrays at a time."""

    def __enter__(self):
        self.bytes = 0
        tracemalloc.start()
        return super().__enter__()

    def __exit__(self, *error):
        self.bytes = max(self.bytes, tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        return super().__exit__(*error)

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        result = function(*arguments, **keywords or {})
        is_new = not any(each.alias_info for each in function._schema.returns)
        if is_new and isinstance(result, torch.Tensor):
            self.bytes = max(self.bytes, result.nbytes)
        return result


@pytest.fixture(scope="module")
def large():
    """24 MB in half precision."""
    return torch.rand(12_000, 1000, generator=torch.Generator().manual_seed(0)).half()


@pytest.mark.parametrize("kind", [torch.float16, torch.bfloat16])
def test_the_estimator_and_the_model_copy_no_whole_matrix(kind, large):
    x, y = large.to(kind), np.arange(len(large)) % 2

    def work(x, y):
        svm = fvsvm.SVMClassifier(**FIXED, device="cpu").fit(x, y, sample_weight=np.arange(len(y)))
        svm.partial_fit(x, y).save("model.safetensors")
        return svm.predict(x), fvsvm.load("model.safetensors").predict(x)

    with Largest():  # compiling takes memory too, as do the imports of its first use
        work(x[:2000], y[:2000])
    with Largest() as largest:
        work(x, y)
    assert largest.bytes < x.nbytes


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.safetensors", "x.pt", "x.h5", "chunked.h5"])
def test_no_file_is_copied_whole(name, large, tmp_path):
    if name.endswith(".h5"):
        with h5py.File(name, "w") as file:
            file.create_dataset("x", data=large.numpy(), chunks=name != "x.h5" or None)
    elif ".np" in name:
        (np.save if name == "x.npy" else np.savez)(name, large.numpy())
    else:
        (torch.save if name == "x.pt" else save_file)({"x": large.bfloat16()}, name)
    channel = inference.Channel(None, torch.eye(1, 1000), torch.zeros(1))
    with Largest() as largest:
        _, samples = VectorInput(1000).find(tmp_path / name)
        scores = [row.item() for row in inference.score_samples([channel], samples)]
    assert largest.bytes < large.nbytes / 2
    np.testing.assert_allclose(scores, large[:, 0].float(), atol=1 / 256)
