"""What a job needs is told first, and what is too large is streamed."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import fvsvm
from fvsvm.pipeline import plan, scoring
from fvsvm.pipeline.config import Settings
from fvsvm.store.compression import CompressionSettings
from fvsvm.svm.config import OneVsRestSettings
from fvsvm.training.config import SgdSettings
from tests.conftest import NO_SEARCH, run_training, train

OVR = OneVsRestSettings("ovr")
PLAIN = Settings(OVR, SgdSettings(), 0, compression=CompressionSettings("none"))


def needs_of(samples, classes, dimension, settings=PLAIN, *, encodes=False, multilabel=False):
    manifest = SimpleNamespace(
        rows=lambda split: range(samples.get(split, 0)), fold_count=0, multilabel=multilabel
    )
    features = SimpleNamespace(vocabulary_bytes=int) if encodes else None
    shape = plan.RunPlan(features, settings.compression, classes, [dimension])
    return plan.training_needs(manifest, settings, shape, torch.device("cpu"))


def leave_free(monkeypatch, size):
    usage = shutil.disk_usage(".")._replace(free=size)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)


@pytest.mark.parametrize("lacking", ["memory", "disk"])
def test_a_job_that_cannot_fit_is_refused_before_any_work(lacking, trained, monkeypatch):
    if lacking == "memory":
        monkeypatch.setattr(plan, "free_memory", lambda _: 10**6)
    else:
        leave_free(monkeypatch, 1000)
    result = run_training(trained.photos, "run", "cache")
    assert result.status == 1
    assert re.search(f"needs about .* of {lacking}.* is free", result.err.splitlines()[-1])
    assert not [*Path().rglob("*.*"), *Path().glob("run")]
    unchecked = train(trained.photos, "run", "cache", "check_resources=false", *NO_SEARCH)
    assert unchecked["test"]["top1"] == 1


def test_what_is_cached_needs_no_more_disk(trained, monkeypatch):
    train(trained.photos, "run", "cache")
    leave_free(monkeypatch, 20_000)  # the vectors take 30 × 1,024 bytes
    assert run_training(trained.photos, "cold", "other", "checkpoint_share=0").status == 1
    assert (
        run_training(trained.photos, "warm", "cache", "loss=mul", "checkpoint_share=0").status == 0
    )


@pytest.mark.parametrize(("name", "refit"), [("none", True), ("sq8", True), ("sq8", False)])
def test_the_disk_that_is_foretold_covers_the_shards(name, refit, trained):
    metrics = train(trained.photos, "run", "cache", f"compression={name}", f"sgd.refit={refit}")
    settings = Settings(OVR, SgdSettings(refit=refit), 0, compression=CompressionSettings(name))
    foretold = needs_of(metrics["samples"], 3, 256, settings, encodes=True).cache
    written = sum(file.stat().st_size - 14 for file in Path("cache").rglob("*.bin"))
    sample = 5 * 256 * metrics["samples"]["train"] * (name != "none")  # there with its codes
    assert written <= foretold <= 1.2 * max(written, sample)


def test_test_photos_that_are_dropped_get_the_same_scores(photos, monkeypatch):
    kept = train(photos, "kept", "cache")
    monkeypatch.setattr(scoring, "fits_uncompressed", lambda *_: False)
    assert train(photos, "dropped", "other")["test"] == pytest.approx(kept["test"])
    sizes = [sum(p.stat().st_size for p in Path(c).rglob("*.bin")) for c in ("cache", "other")]
    assert sizes[0] - sizes[1] == pytest.approx(6 * 1024, abs=100)  # with a shard's checksum


@pytest.mark.parametrize("settings", ["compression=sq8", "loss=war sgd.weight_decay=auto"])
def test_a_model_from_any_device_opens_on_a_cpu(settings, trained, device, monkeypatch):
    where = f"trainer.accelerator={device.type}"
    assert train(trained.photos, "run", "cache", where, *settings.split())["test"]["top1"] == 1
    folder, files = Path("run").absolute(), sorted(trained.photos.glob("*/[01].png"))
    there = fvsvm.load(folder, device).decision_function(files)
    monkeypatch.undo()
    np.testing.assert_allclose(fvsvm.load(folder).decision_function(files), there, atol=0.01)


def test_several_labels_are_counted_in_the_memory():
    shape = {"train": 10**6, "val": 10**5}, 10**4, 64
    one, several = (needs_of(*shape, multilabel=m).memory for m in (False, True))
    assert one < 2e9 < 1e10 < several


def test_the_gram_matrix_is_counted_where_there_is_one():
    few, more = (needs_of({"train": n, "val": 2000}, 10, 16_384) for n in (6000, 7000))
    assert min(few.device, few.checkpoints) > 4 * 8000**2 > more.checkpoints
