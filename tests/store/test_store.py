import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from fvsvm import FvsvmError
from fvsvm.pipeline.workspace import open_workspace
from fvsvm.store import shards
from fvsvm.store.cache import Cache
from fvsvm.store.codecs.base import Uncompressed
from fvsvm.store.codecs.pq import ProductCodec
from fvsvm.store.compression import QUANTIZERS, CompressionSettings
from fvsvm.store.shards import Layout, fill_shards
from fvsvm.store.vectors import VectorSet

D = 576  # more than one block of the quantizer's training
X = np.random.default_rng(0).normal(size=(700, D)).astype(np.float32)
PLAIN = Uncompressed(D)


@pytest.fixture(scope="module")
def quantizer(tmp_path_factory):
    return ProductCodec.from_vectors(
        VectorSet([(X[:600], PLAIN)], D), 0, tmp_path_factory.mktemp("pq")
    )


def faiss_twin(quantizer):
    import faiss

    twin = faiss.ProductQuantizer(D, D // 8, 8)
    faiss.copy_array_to_vector(quantizer.centroids.cpu().numpy().ravel(), twin.centroids)
    return twin


def encode(quantizer, x, device="cpu"):
    return quantizer.to(device).encode(torch.tensor(x, device=device)).numpy(force=True)


def test_sets_that_share_arrays_find_their_rows_in_their_union():
    first, second = (
        VectorSet.of(np.arange(a, b, dtype=float)[:, None]) for a, b in ((0, 5), (5, 9))
    )
    mixed = second.take(np.array([3, 0])).concat(first.take(np.array([4])))
    union = first.take(np.array([4, 1])).concat(mixed, second).distinct()
    assert (union.read(np.arange(len(union))).ravel().tolist(), len(union.parts)) == (
        [4, 1, 8, 5, 6, 7],
        2,
    )
    assert union.find(mixed).tolist() == [2, 3, 0]


def test_decoding_agrees_with_faiss(quantizer, device):
    codes = encode(quantizer, X, device)
    assert (codes.shape, codes.dtype) == ((700, D // 8), np.uint8)
    decoded = VectorSet([(codes, quantizer)], D).read(np.arange(700), device=device)
    np.testing.assert_array_equal(decoded.cpu(), faiss_twin(quantizer).decode(codes))


@pytest.mark.parametrize("group", [4, 8, 16])
def test_a_code_is_the_nearest_centroid(group, device, monkeypatch):
    monkeypatch.setattr("fvsvm.nn.quantizer._DISTANCES", 256 * 200 * 7)
    x = X[200:400]  # of which some are centroids, at a distance that may round below zero
    centroids, parts = (
        torch.tensor(a).view(len(a), -1, group).transpose(0, 1) for a in (X[:256], x)
    )
    codes = encode(ProductCodec(centroids.contiguous()), x, device)
    distances = torch.cdist(parts.double(), centroids.double())
    chosen = distances.gather(2, torch.tensor(codes).T[..., None].long())
    torch.testing.assert_close(chosen[..., 0], distances.amin(2), rtol=3e-5, atol=1e-5)


def test_training_by_column_blocks_is_as_good_as_faiss_alone(quantizer):
    twin = faiss_twin(quantizer)
    ours = np.square(twin.decode(twin.compute_codes(X[600:])) - X[600:]).mean()
    twin.cp.min_points_per_centroid = 1
    twin.train(X[:600])
    assert ours < 1.03 * np.square(twin.decode(twin.compute_codes(X[600:])) - X[600:]).mean()


@pytest.mark.slow
def test_faiss_and_torch_never_share_a_process(tmp_path):
    """Either's import fails where the other has been imported."""
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def keep_apart(event, given):\n"
        "    other = event == 'import' and {'faiss': 'torch', 'torch': 'faiss'}.get(given[0])\n"
        "    assert other not in sys.modules, 'two OpenMP runtimes'\n"
        "sys.addaudithook(keep_apart)\n"
    )
    np.savez("set.npz", x=X[:, :16], y=np.arange(700) % 2)
    settings = "data.root=set.npz", "compression=pq", "sgd.max_epochs=1", "time_budget=999"
    command = [sys.executable, "-m", "fvsvm.train", "data=vectors", *settings, "cache_dir=cache"]
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
    assert (done.returncode, "Quantizer" in done.stderr) == (0, True), done.stderr


def test_the_centroids_do_not_depend_on_the_threads(quantizer, tmp_path):
    torch.set_num_threads(3)
    found = ProductCodec.from_vectors(VectorSet([(X[:600], PLAIN)], D), 0, tmp_path)
    assert torch.equal(found.centroids, quantizer.centroids.cpu())


def test_a_faiss_that_fails_is_named(tmp_path, monkeypatch):
    (tmp_path / "faiss.py").write_text("raise ImportError('no such library')")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(FvsvmError, match=r"quantizer has ended \(ImportError: no such library\)"):
        ProductCodec.from_vectors(VectorSet.of(X), 0, tmp_path / "work")


def test_nan_is_not_quantized_silently(quantizer):
    with pytest.raises(FvsvmError, match="NaN"):
        encode(quantizer, X[:1] * np.float32("nan"))


@pytest.mark.parametrize(("count", "dimension"), [(255, 64), (1000, 60)])
def test_what_faiss_cannot_train_is_refused_with_the_cure(count, dimension):
    with pytest.raises(FvsvmError, match="compression=sq8 or none"):
        ProductCodec.require_trainable(count, dimension, ratio=32)


def test_auto_compresses_beyond_four_gigabytes():
    auto = CompressionSettings("auto")
    assert auto.resolve(7600, 131072, "fisher").name == "none"
    found = [auto.resolve(7700, 131072, coder).name for coder in ("fisher", "bov", None)]
    assert found == ["pq", "sq8", "none"]


@pytest.mark.parametrize("name", QUANTIZERS)
def test_a_quantizer_has_the_size_that_it_states_and_is_restored_from_its_tensors(name, tmp_path):
    settings, x = CompressionSettings(name, ratio=16), X[:, :16]
    codec = settings.fit(VectorSet.of(x), 0, tmp_path)
    codes = encode(codec, x)
    assert codes.nbytes == settings.bytes_per_value() * x.size
    np.testing.assert_array_equal(encode(settings.restore(codec.state_dict()), x), codes)


def test_shards_hold_rows_in_order_and_list_the_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 4 * X[0].nbytes)
    items = ["first", *X[:6], "torn", *X[6:10]]
    arrays, skipped = fill_shards(tmp_path, Layout(12, D, np.float32), lambda _: items)
    assert [len(array) for array in arrays] == [3, 3, 4]
    assert all(isinstance(array, np.memmap) for array in arrays)
    np.testing.assert_array_equal(np.concatenate(arrays), X[:10])
    assert skipped == {0: "first", 7: "torn"}


@pytest.fixture
def mixed(quantizer):
    """A set of plain and coded parts, and the matrix that it stands for."""
    codes = encode(quantizer, X[200:500])
    parts = [(X[:90], PLAIN), (X[90:200], PLAIN), (codes, quantizer), (X[500:], PLAIN)]
    matrix = np.concatenate([X[:200], faiss_twin(quantizer).decode(codes), X[500:]])
    return VectorSet(parts, D), matrix


def test_any_rows_and_columns_are_read_across_parts(mixed, device):
    vectors, matrix = mixed
    rows = np.random.default_rng(1).integers(700, size=200)
    found = vectors.read(rows, slice(64, 200), device)
    np.testing.assert_array_equal(found.cpu(), matrix[rows, 64:200])


def test_the_gram_matrix_is_summed_over_slabs(mixed, monkeypatch, device):
    monkeypatch.setattr("fvsvm.store.vectors._GRAM_VALUES", 700 * 128)
    vectors, matrix = mixed
    exact = matrix.astype(float)
    np.testing.assert_allclose(
        vectors.gram(torch.float64, device).cpu(), exact @ exact.T, atol=1e-9
    )


def test_the_cache_makes_an_entry_once_and_keeps_unfinished_work(tmp_path):
    made = []

    def fetch(inputs):
        def make(work):
            made.append(inputs)
            if not work.exists():
                work.mkdir()
                raise KeyboardInterrupt
            return torch.tensor(len(made))

        with open_workspace(torch.device("cpu"), Cache(tmp_path)) as workspace:
            return workspace.fetch("results", inputs, make).item()

    for inputs in "ab":
        with pytest.raises(KeyboardInterrupt):
            fetch(inputs)
    assert [fetch(inputs) for inputs in "abab"] == [3, 4, 3, 4]
    assert not list(tmp_path.rglob("work"))


def test_a_shard_is_sound_only_in_its_own_place(tmp_path):
    layout = Layout(4, D, np.float32, rows=2)
    fill_shards(tmp_path, layout, X.__getitem__)
    first, second = sorted(tmp_path.iterdir())
    second.write_bytes(first.read_bytes())
    np.testing.assert_array_equal(np.vstack(fill_shards(tmp_path, layout, X.__getitem__)[0]), X[:4])
