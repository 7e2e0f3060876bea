"""What a job needs is told first, and what is too large is streamed."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import fvsvm
from fvsvm.pipeline import _plan, _scoring
from fvsvm.pipeline._budget import Job, training_needs
from fvsvm.store._compression import CompressionSettings
from fvsvm.training._settings import SgdSettings
from tests.conftest import run_training, train


def leave_free(monkeypatch, size):
    usage = shutil.disk_usage(".")._replace(free=size)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)


@pytest.mark.parametrize("lacking", ["memory", "disk"])
def test_a_job_that_cannot_fit_is_refused_before_any_work(lacking, trained, monkeypatch):
    if lacking == "memory":
        monkeypatch.setattr(_plan, "free_memory", lambda _: 10**6)
    else:
        leave_free(monkeypatch, 1000)
    result = run_training(trained.photos, "run", "cache")
    assert result.status == 1
    assert re.search(f"needs about .* of {lacking}.* is free", result.err.splitlines()[-1])
    assert not [*Path().rglob("*.*"), *Path().glob("run")]
    assert train(trained.photos, "run", "cache", "check_resources=false")["test"]["top1"] == 1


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
    job = Job(metrics["samples"], 3, [256], CompressionSettings(name), encodes=True)
    foretold = training_needs(job, SgdSettings(refit=refit), searches=True).cache
    written = sum(file.stat().st_size - 14 for file in Path("cache").rglob("*.bin"))
    assert written <= foretold <= 1.2 * written


def test_test_photos_that_are_dropped_get_the_same_scores(photos, monkeypatch):
    kept = train(photos, "kept", "cache")
    monkeypatch.setattr(_scoring, "fits_uncompressed", lambda *_: False)
    assert train(photos, "dropped", "other")["test"] == pytest.approx(kept["test"])
    assert len(list(Path("other").rglob("*.bin"))) == len(list(Path("cache").rglob("*.bin"))) - 1


@pytest.mark.parametrize("settings", ["compression=sq8", "loss=war sgd.weight_decay=auto"])
def test_a_model_from_any_device_opens_on_a_cpu(settings, trained, device, monkeypatch):
    where = f"trainer.accelerator={device.type}"
    assert train(trained.photos, "run", "cache", where, *settings.split())["test"]["top1"] == 1
    folder, files = Path("run").absolute(), sorted(trained.photos.glob("*/[01].png"))
    there = fvsvm.load(folder, device).decision_function(files)
    monkeypatch.undo()
    np.testing.assert_allclose(fvsvm.load(folder).decision_function(files), there, atol=0.01)


def test_several_labels_are_counted_in_the_memory():
    job = Job(
        {"train": 10**6, "val": 0, "test": 0}, 10**4, [64], CompressionSettings("none"), False
    )
    one, several = (
        training_needs(job._replace(multilabel=marks), SgdSettings(), searches=False).memory
        for marks in (False, True)
    )
    assert one < 10**9 < 10**10 < several
