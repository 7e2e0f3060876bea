"""Scenarios with a GPU that is full, unusable or set to TF32. Only a pretend one can be made so."""

import contextlib
import itertools
import json
import logging
import sys
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

import fvsvm
from fvsvm.pipeline import plan
from fvsvm.runtime.compute import computing
from fvsvm.store.codecs import pq
from fvsvm.store.codecs.pq import ProductCodec
from fvsvm.store.dataset import Splits
from fvsvm.store.kernels import gpu as gpu_module
from fvsvm.store.vectors import VectorSet
from fvsvm.svm.config import AutoSettings
from fvsvm.svm.weights import Weights
from fvsvm.training.config import SgdSettings
from fvsvm.training.fit import fit
from fvsvm.training.trial import Trial
from tests.conftest import run, stripes
from tests.gpu import pretend
from tests.gpu.counts import many_classes
from tests.gpu.scenarios import _QUICK, _VECTORS, _easy_blobs, _images, _photo_data, _photo_run
from tests.problems import blobs, dataset

_SHORT = "smaller blocks are tried"


@contextlib.contextmanager
def _warnings():
    found, handler = [], logging.Handler(logging.WARNING)
    handler.emit = lambda record: found.append(record.getMessage())
    logging.getLogger("fvsvm").addHandler(handler)
    try:
        yield found
    finally:
        logging.getLogger("fvsvm").removeHandler(handler)


def _train(*arguments):
    return run("train", *_VECTORS, "cache_dir=cache", *arguments)


def auto_leaves_a_card_that_torch_cannot_drive_and_gpu_is_refused():
    x, y = _easy_blobs()
    np.savez("set.npz", x=x, y=y)
    with pretend.without_kernels(), _warnings() as warnings:
        auto, gpu = (_train(*_QUICK, f"trainer.accelerator={each}") for each in ("auto", "gpu"))
        assert fvsvm.SVMClassifier(eta=0.1, max_epochs=2).fit(x, y).score(x, y) > 0.8
        with pytest.raises(fvsvm.FvsvmError, match=r"no kernel image.*device='cpu'"):
            fvsvm.SVMClassifier(device="cuda").fit(x, y)
    assert (auto.status, "on cpu" in auto.err) == (0, True), auto.err
    assert warnings == 2 * [
        "GPU 0 cannot be used (CUDA error: no kernel image is available for execution), "
        "so the CPU does the work"
    ]
    assert (gpu.status, len(gpu.err.splitlines()), "no kernel image" in gpu.err) == (1, 1, True)


def a_kernel_that_is_wrong_fails_or_is_missing_gives_way_with_one_warning():
    random = torch.Generator().manual_seed(0)
    codec = ProductCodec(torch.randn(5, 256, 8, generator=random))
    codes = torch.randint(256, (9, 5), generator=random, dtype=torch.uint8)
    expected = codec.decode(codes)
    for cause, fault in {
        None: contextlib.nullcontext(),
        "wrong": patch.object(gpu_module, "decode_centred", lambda out, *_: out.zero_()),
        "no compiler": patch.object(
            gpu_module, "decode_centred", side_effect=RuntimeError("no compiler")
        ),
        "import of": patch.dict(sys.modules, {"fvsvm.store.kernels.gpu": None}),
    }.items():
        pq.decoder_for.cache_clear()
        with fault, _warnings() as warnings, pretend.traced() as calls:
            for _ in range(2):
                assert torch.equal(codec.cuda().decode(codes.cuda()).cpu(), expected)
        pq.decoder_for.cache_clear()
        assert [cause in warning for warning in warnings] == [True] * bool(cause), warnings
        assert any(call.name.startswith("triton") for call in calls) == (cause is None)


def _settings():
    backends = torch.backends
    leaves = backends.cuda.matmul, backends.cudnn.conv, backends.mkldnn.matmul, backends.mkldnn.conv
    found = [each.fp32_precision for each in (backends, *leaves)]
    with contextlib.suppress(RuntimeError):  # which it raises once the newer interface is in use
        found.append(torch.get_float32_matmul_precision())
    return found


@contextlib.contextmanager
def _callers_tf32(way):
    matmul = torch.backends.cuda.matmul
    if way in ("high", "medium"):
        torch.set_float32_matmul_precision(way)
    elif way == "allow_tf32":
        matmul.allow_tf32 = True
    else:
        {"matmul": matmul, "all": torch.backends}[way].fp32_precision = "tf32"
    try:
        ones, before = torch.ones(3, 3, device="cuda"), _settings()
        assert ((ones + 2**-12) @ ones)[0, 0] == 3, "TF32 is not in force."
        yield
        assert _settings() == before
        if way == "all":  # what was inherited still is
            torch.backends.fp32_precision = "ieee"
            assert set(_settings()[:5]) == {"ieee"}
    finally:
        torch.set_float32_matmul_precision("highest")
        for backend in (torch.backends, matmul, torch.backends.mkldnn.matmul):
            backend.fp32_precision = "none"


def a_callers_tf32_moves_no_vector_and_no_score():
    (images, _), model = _images(), fvsvm.load(_photo_run(), "cuda")
    sets = [blobs(60, 2, 6)[0] + number for number in range(4)]
    encoder = fvsvm.FisherVectorEncoder(gaussians=2, pca_dim=4, em_iterations=2, random_state=0)

    def results():
        coded = encoder.set_params(device="cuda").fit_transform(sets)
        return coded, model.transform(images[0]), model.decision_function(images[0])

    expected = results()
    for way in ("high", "medium", "allow_tf32", "matmul", "all"):
        with _callers_tf32(way):
            for found, wanted in zip(results(), expected, strict=True):
                assert_array_equal(found, wanted, way)


def a_callers_tf32_does_not_stop_lightning():
    x, y = _easy_blobs()
    np.savez("set.npz", x=x, y=y)
    for way in ("high", "matmul", "all"):
        with _callers_tf32(way), pretend.at_work():
            result = _train(*_QUICK, "loss=mul", "logger=csv", f"output_dir={way}")
        assert result.status == 0, result.err


def a_full_gpu_is_named_and_the_model_is_not_blamed():
    model, photo = fvsvm.load(_photo_run()), stripes(0.0, 0)
    reuse = f"features.from_model={_photo_run()}", "cache_dir=cache"
    with pretend.memory(1500):
        for arguments in (
            ("predict", f"model={_photo_run()}", f"input={_photo_data()[1].partition('=')[2]}"),
            ("extract", *_photo_data(), *reuse),
        ):
            result = run(*arguments, "trainer.accelerator=gpu")
            assert result.status == 1
            assert result.err.splitlines()[-1].startswith("Error: The GPU is out of memory")
        for caught in (fvsvm.FvsvmError, torch.OutOfMemoryError):
            with pytest.raises(caught, match="The GPU is out of memory"):
                fvsvm.load(_photo_run(), "cuda")
        with pytest.raises(fvsvm.FvsvmError, match="The GPU is out of memory"):
            model.to("cuda")
        assert model.predict(photo) == ["across"]  # it is whole, on the CPU
    model.to("cuda")
    with pretend.memory(10_000), pytest.raises(fvsvm.FvsvmError, match="GPU is out of memory"):
        model.predict(photo)


def images_go_in_smaller_batches_when_the_gpu_fills_up():
    model, images = fvsvm.load(_photo_run(), "cuda"), _images()[0]
    expected = model.transform(images)
    with pretend.memory(8 << 30, unseen=(8 << 30) - 3_000_000), _warnings() as warnings:
        assert_allclose(model.transform(images), expected, atol=1e-4)
    assert [_SHORT in warning for warning in warnings] == [True], warnings


def sgd_takes_the_same_steps_in_smaller_blocks_when_the_gpu_fills_up():
    x, y = blobs(900, 5, 200, signal=0.3)
    fixed = {"eta": 0.001, "max_epochs": 2, "dtype": "float64", "random_state": 0, "device": "cuda"}
    for more in ({"loss": "war"}, {"loss": "mul", "weight_decay": 0.1}, {"batch_size": 50}):
        svm = fvsvm.SVMClassifier(**fixed | more)
        expected = svm.fit(x[:600], y[:600], x[600:], y[600:]).coef_
        with pretend.memory(8 << 30, unseen=(8 << 30) - 1_000_000), _warnings() as warnings:
            found = svm.fit(x[:600], y[:600], x[600:], y[600:]).coef_
        assert [_SHORT in warning for warning in warnings] == [True]
        assert np.abs(expected).max() > 1e-3
        assert_allclose(found, expected, rtol=0, atol=1e-10)


def a_run_that_is_nearly_out_of_memory_ends_with_the_same_metrics():
    x, y = blobs(1500, 5, 200, signal=0.3)
    np.savez("set.npz", x=x, y=y)
    settings = "sgd.eta=0.001", "sgd.max_epochs=2", "sgd.dtype=float64", "loss=mul"
    assert _train(*settings, "output_dir=roomy").status == 0
    with pretend.memory(600_000):
        result = _train(*settings, "output_dir=full")
    assert (result.status, _SHORT in result.err) == (0, True), result.err
    roomy, full = (json.loads(Path(f, "metrics.json").read_text()) for f in ("roomy", "full"))
    for split in ("val", "test"):
        assert full[split] == pytest.approx(roomy[split])


def a_gram_matrix_is_summed_from_thinner_slabs_when_the_gpu_fills_up():
    x, y = blobs(100, 4, 6000, signal=0.05)
    svm = fvsvm.SVMClassifier(loss="mul", max_epochs=2, random_state=0, device="cuda")
    svm.set_params(precondition="none")
    with patch.object(VectorSet, "gram", autospec=True, side_effect=VectorSet.gram) as gram:
        expected = svm.fit(x[:50], y[:50], x[50:], y[50:]).coef_
        assert gram.call_count == 1
    with pretend.memory(8 << 30, unseen=(8 << 30) - 2_500_000):
        assert_allclose(svm.fit(x[:50], y[:50], x[50:], y[50:]).coef_, expected, atol=1e-10)


def _once_full(method, number):
    """Makes one call of a method of the weights find the GPU full."""
    real, calls = getattr(Weights, method), itertools.count()

    def failing(*arguments):
        if next(calls) == number:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return real(*arguments)

    return patch.object(Weights, method, autospec=True, side_effect=failing)


def _survives_a_full_step(svm, x, y):
    half = len(x) // 2
    svm.set_params(max_epochs=2, random_state=0, device="cuda")
    with _once_full("add", None) as usual:
        expected = svm.fit(x[:half], y[:half], x[half:], y[half:]).decision_function(x)
    assert svm.selected_["eta"] > 0
    for number in (1, usual.call_count - 1):
        with _once_full("add", number) as add:
            found = svm.fit(x[:half], y[:half], x[half:], y[half:]).decision_function(x)
        assert add.call_count == usual.call_count + 1 > 2
        assert_allclose(found, expected, rtol=0, atol=1e-10)


def a_step_that_runs_out_of_memory_at_its_end_is_not_taken_twice():
    x, y = blobs(100, 4, 6000, signal=0.05)
    for batch_size in (1, 8):
        svm = fvsvm.SVMClassifier(loss="mul", weight_decay=50.0, batch_size=batch_size)
        _survives_a_full_step(svm, x, y)


def a_default_step_is_not_taken_twice_nor_one_on_sampled_classes():
    _survives_a_full_step(fvsvm.SVMClassifier(loss="softmax"), *blobs(200, 4, 20, signal=0.5))
    with many_classes(), _once_full("put", None) as put:
        _survives_a_full_step(fvsvm.SVMClassifier(loss="softmax"), *blobs(400, 50, 20, signal=1))
    assert put.called


def _fits_alike_or_is_refused(x, y, half, sizes):
    """On GPUs of these sizes, which seem larger. Returns how each fit ended."""
    svm, ends = fvsvm.SVMClassifier(max_epochs=2, random_state=0, device="cuda"), []
    given = x[:half], y[:half], x[half:], y[half:]
    expected, selected = svm.fit(*given).coef_, svm.selected_
    for size in sizes:
        with pretend.memory(8 << 30, unseen=(8 << 30) - size), _warnings() as warnings:
            try:
                svm.fit(*given)
            except fvsvm.FvsvmError as error:
                ends.append(str(error).partition(":")[0])
                continue
        assert svm.selected_ == selected
        assert_allclose(svm.coef_, expected, rtol=0, atol=1e-9)
        ends.append("shrunk" if any(_SHORT in warning for warning in warnings) else "whole")
    return ends


def a_default_fit_on_a_gpu_that_fills_up_ends_alike_or_says_so():
    sizes = [int(4e6 / 1.5**n) for n in range(12)]
    for classes, setting in ((5, contextlib.nullcontext()), (60, many_classes())):
        with setting:
            ends = _fits_alike_or_is_refused(*blobs(600, classes, 100, signal=0.4), 360, sizes)
        assert [*dict.fromkeys(ends)] == ["whole", "shrunk", "The GPU is out of memory"], ends
        assert ends == sorted(ends, key=ends.index), ends


def a_fit_in_gram_space_leaves_no_vectors_on_the_gpu():
    x, y = blobs(100, 4, 6000, signal=0.05)
    settings = AutoSettings("auto"), SgdSettings(max_epochs=2)
    with pretend.memory(1 << 30), computing():
        fitted = fit(Splits(dataset(x, y)), *settings, seed=0, device=pretend.GPU)
        assert fitted.basis is not None
        assert (1 << 30) - torch.cuda.mem_get_info()[0] < x.nbytes / 10


def the_memory_that_a_default_run_asks_for_is_enough():
    x, y = blobs(5000, 4, 512, signal=0.1)
    np.savez("set.npz", x=x.astype(np.float32), y=y)
    with patch.object(plan, "_check", wraps=plan._check) as check:
        assert _train("sgd.max_epochs=1", "output_dir=roomy").status == 0
    asked = int(check.call_args.args[0].device) + 1
    assert asked < x.size * 4
    with pretend.memory(asked), pretend.at_work():
        result = _train("sgd.max_epochs=1", "output_dir=least")
    assert result.status == 0, result.err


def a_search_goes_on_after_a_kill():
    x, y = blobs(300, 5, 40, signal=0.4)
    np.savez("set.npz", x=x, y=y)
    settings = "loss=mul", "sgd.precondition=none", "sgd.max_epochs=3", "checkpoint_share=1"
    begin = Trial.begin_epoch

    def interrupted(trial):
        if trial.epoch == 1:
            raise KeyboardInterrupt
        begin(trial)

    with patch.object(Trial, "begin_epoch", interrupted):
        assert _train(*settings, "output_dir=same").status == 130
    result = _train(*settings, "output_dir=same")
    assert (result.status, "Going on after" in result.err) == (0, True), result.err
    assert _train(*settings, "output_dir=unbroken").status == 0
    same, unbroken = (Path(f, "model.safetensors").read_bytes() for f in ("same", "unbroken"))
    assert same == unbroken
