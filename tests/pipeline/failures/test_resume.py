"""Work that is cut short again and again still gives the unbroken result, and repeats little."""

import itertools
import os
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EarlyStopping

from fvsvm.nn import em
from fvsvm.pipeline import encoders, scoring
from fvsvm.pipeline import vectors as vectors_module
from fvsvm.runtime.checkpoints import NO_CHECKPOINTS, Checkpoints
from fvsvm.store import shards as shards_module
from fvsvm.store.codecs import pq
from fvsvm.store.dataset import Splits
from fvsvm.store.vectors import VectorSet
from fvsvm.svm.losses import loss_schemas
from fvsvm.training import loop
from fvsvm.training.config import Observers, SgdSettings
from fvsvm.training.fit import fit
from fvsvm.training.trial import Trial
from tests.conftest import NO_SEARCH, run_training, train
from tests.problems import blobs, dataset


class CutShortError(Exception):
    pass


class StopAtEpoch(Callback):
    """It goes by Lightning's own count of the epochs and the steps."""

    def on_train_epoch_end(self, trainer, module):
        assert trainer.global_step == (trainer.current_epoch + 1) * trainer.num_training_batches
        trainer.should_stop |= trainer.current_epoch == 6


class Fuse:
    """Counts the calls of a function, and fails each ``every``-th before it does any work."""

    def __init__(self, monkeypatch, owner, name, every=0):
        self.calls, self.every, attempts, function = (
            0,
            every,
            itertools.count(1),
            getattr(owner, name),
        )

        def counted(*arguments, **keywords):
            if self.every and next(attempts) % self.every == 0:
                raise CutShortError
            self.calls += 1
            return function(*arguments, **keywords)

        monkeypatch.setattr(owner, name, counted)


def until_done(work):
    for cuts in range(200):
        try:
            return work(), cuts
        except CutShortError:
            continue
    pytest.fail("it makes no progress")


def fitter(loss, dimension=40, val=60, callbacks=list, **settings):
    x, y = blobs(300, dimension=dimension, signal=2 / dimension**0.5)
    every = dataset(x, y)
    splits = (
        Splits(every.take(slice(val, None)), every.take(slice(val)), every)
        if val
        else Splits(every)
    )
    sgd = SgdSettings(**{"max_epochs": 9, "patience": 3, "min_epochs": 2} | settings)
    common = {"seed": 0, "device": torch.device("cpu"), "with_objective": True}

    def run(checkpoints):
        observers, chosen = callbacks and Observers(callbacks()), loss_schemas()[loss](loss)
        return fit(splits, chosen, sgd, observers=observers, checkpoints=checkpoints, **common)

    return run


def assert_same_fit(found, expected):
    assert torch.equal(found.weight, expected.weight)
    assert torch.equal(found.bias, expected.bias)
    assert (found.curves, found.calibration) == (expected.curves, expected.calibration)


@pytest.mark.parametrize(
    "problem",
    [
        {"loss": "auto"},
        {"loss": "ovr", "batch_size": 1},
        {"loss": "war", "dimension": 4100},  # in Gram space
        {"loss": "mul", "weight_decay": "auto"},
        {"loss": "rnk", "eta": 0.1, "max_epochs": 40},  # Lightning's early stopping
        {"loss": "rnk", "eta": 0.1, "max_epochs": 40, "callbacks": None},  # the plain loop
        {"loss": "mul", "eta": 0.1, "patience": 99, "callbacks": lambda: [StopAtEpoch()]},
        {"loss": "mul", "eta": 0.1, "val": 0, "batch_size": 8, "max_epochs": 4},  # in folds
        {
            "loss": "mul",
            "eta": 0.1,
            "patience": 99,
            "max_epochs": 99,
            "callbacks": lambda: [EarlyStopping("val/top1", patience=7, mode="max")],
        },
    ],
    ids=lambda problem: "-".join(problem),
)
def test_sgd_repeats_no_finished_pass(problem, monkeypatch, tmp_path):
    run, passes = fitter(**problem), Fuse(monkeypatch, Trial, "begin_epoch")
    expected, needed = run(NO_CHECKPOINTS), passes.calls
    passes.calls, passes.every = 0, 3
    found, cuts = until_done(lambda: run(Checkpoints(tmp_path, share=1)))
    assert_same_fit(found, expected)
    assert (passes.calls, cuts > 1) == (needed, True)


def test_saving_keeps_to_its_share_of_the_time(monkeypatch, tmp_path):
    ticks = itertools.count()
    clock = type("Clock", (), {"perf_counter": staticmethod(lambda: next(ticks) * 0.01)})
    monkeypatch.setattr(loop, "time", clock)  # a pass and a save each take one tick
    saves = Fuse(monkeypatch, Checkpoints, "write")
    fixed = {"eta": 0.1, "val": 0, "early_stopping": False, "max_epochs": 100}
    fitter("mul", **fixed)(Checkpoints(tmp_path, share=0.1))
    assert 8 <= saves.calls <= 12


@pytest.mark.parametrize("dimension", [40, 4100])
def test_a_damaged_checkpoint_is_made_again(dimension, monkeypatch, tmp_path):
    run = fitter("mul", dimension)
    expected, passes = run(NO_CHECKPOINTS), Fuse(monkeypatch, Trial, "begin_epoch", 4)
    with pytest.raises(CutShortError):
        run(Checkpoints(tmp_path))
    files = list(tmp_path.rglob("*.pt"))
    assert len(files) == (3 if dimension == 4100 else 2)  # the plan, the search, a Gram matrix
    for file in files:
        data = bytearray(file.read_bytes())
        data[len(data) // 2 : len(data) // 2 + 64] = bytes(range(64))
        file.write_bytes(data)
    passes.every = 0
    assert_same_fit(run(Checkpoints(tmp_path)), expected)


def test_a_checkpoint_is_never_executed(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    Checkpoints(tmp_path).write("state", Trap())
    assert Checkpoints(tmp_path).read("state") is None
    assert not (tmp_path / "executed").exists()


def model_bytes(folder):
    return Path(folder, "model.safetensors").read_bytes()


def test_the_vocabulary_goes_on_from_its_last_iteration(trained, monkeypatch):
    draws = Fuse(monkeypatch, encoders, "draw_descriptors")
    # Five of the M steps are for k-means.
    steps = Fuse(monkeypatch, em.ExpectationMaximisation, "_maximisation", every=8)
    _, cuts = until_done(lambda: train(trained.photos, "run", "cache"))
    assert model_bytes("run") == model_bytes(trained.folder)
    assert (cuts, draws.calls) == (1, 1)
    assert steps.calls <= 5 + 5
    assert not [*Path("cache").rglob("work"), *Path("cache/checkpoints").iterdir()]


def test_encoding_goes_on_from_its_last_shard(trained, monkeypatch):
    monkeypatch.setattr(shards_module, "SHARD_ROWS", 4)
    shards = Fuse(monkeypatch, shards_module, "writing_with_crc", every=5)
    _, cuts = until_done(lambda: train(trained.photos, "run", "cache"))
    assert model_bytes("run") == model_bytes(trained.folder)
    assert (cuts, shards.calls) == (2, 5 + 2 + 2)


def test_channels_go_on_from_different_shards(trained, monkeypatch):
    monkeypatch.setattr(shards_module, "SHARD_ROWS", 4)
    channels = "features.descriptors=[sift,symmetric_sift,color]", *NO_SEARCH
    train(trained.photos, "unbroken", "cache", *channels)
    Fuse(monkeypatch, shards_module, "writing_with_crc", every=8)
    _, cuts = until_done(lambda: train(trained.photos, "run", "other", *channels))
    assert cuts > 2
    assert model_bytes("run") == model_bytes("unbroken")


def test_the_quantizer_goes_on_from_its_last_shard(monkeypatch, tmp_path):
    monkeypatch.setattr(pq, "COLUMNS", 16)
    monkeypatch.setattr(pq, "_BLOCKS_IN_A_SHARD", 1)
    vectors = VectorSet.of(blobs(300, dimension=56)[0])
    expected = pq.ProductCodec.from_vectors(vectors, 0, tmp_path / "unbroken")
    shards = Fuse(monkeypatch, shards_module, "writing_with_crc", every=2)
    found, cuts = until_done(lambda: pq.ProductCodec.from_vectors(vectors, 0, tmp_path / "cut"))
    assert torch.equal(found.centroids, expected.centroids)
    assert (cuts, shards.calls) == (3, 4)


def test_photos_that_are_scored_and_dropped_are_not_read_again(trained, monkeypatch):
    monkeypatch.setattr(scoring, "fits_uncompressed", lambda *_: False)
    monkeypatch.setattr(scoring, "_PIECE", 2)
    pieces = Fuse(monkeypatch, scoring, "_streamed", every=3)
    metrics, cuts = until_done(lambda: train(trained.photos, "run", trained.cache))
    assert metrics["test"] == pytest.approx(trained.metrics["test"])
    assert (cuts, pieces.calls) == (1, 3)


def test_a_run_that_is_cut_between_its_files_is_finished_by_the_same_command(trained, monkeypatch):
    replace = Path.replace

    def cut(source, target):
        if Path(target).name == "model.safetensors":
            raise KeyboardInterrupt
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", cut)
        result = run_training(trained.photos, "run", trained.cache)
    assert (result.status, "same command" in result.err) == (130, True)
    assert not Path("run/metrics.json").exists()
    monkeypatch.setattr(vectors_module, "encode_images", None)
    passes = Fuse(monkeypatch, Trial, "begin_epoch")
    train(trained.photos, "run", trained.cache)
    assert (model_bytes("run"), passes.calls) == (model_bytes(trained.folder), 0)
