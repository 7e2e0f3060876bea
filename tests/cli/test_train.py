import csv
import json
import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

import fvsvm
from fvsvm.pipeline import channels, encoders, scoring, vectors
from tests.conftest import ANGLES, NO_SEARCH, run_training, stripes, train, write_photos


def predictions(folder):
    with Path(folder, "predictions.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def model_bytes(folder):
    return contents(folder)["model.safetensors"]


def shard_sizes(cache):
    return {path.stat().st_size - 14 for path in Path(cache).rglob("*.bin")}  # less their ends


def forbid_reading_photos(monkeypatch):
    for module, name in ((encoders, "fit_vocabulary"), (vectors, "encode_images")):
        monkeypatch.setattr(module, name, lambda *_, **__: pytest.fail("not from the cache"))


def test_the_run_folder(trained):
    names = {"model.safetensors", "config.yaml", "metrics.json", "predictions.csv"}
    assert contents(trained.folder).keys() == {
        *names,
        "curves.json",
        "report.html",
        "update.safetensors",
    }
    perfect = dict.fromkeys(["top1", "top5", "top1_per_class", "top5_per_class"], 1.0)
    assert all(trained.metrics[split].items() >= perfect.items() for split in ("val", "test"))
    assert trained.metrics["selected"].keys() >= {"eta", "beta", "weight_decay", "epochs"}
    assert trained.metrics["seconds"].keys() >= {"vocabulary", "vectors", "sgd", "total"}
    assert OmegaConf.load(trained.folder / "config.yaml").features.gaussians == 2
    rows = predictions(trained.folder)
    assert Counter(row["split"] for row in rows) == {"train": 18, "val": 6, "test": 6}
    assert all(Path(row["path"]).parent.name == row["label"] for row in rows)


@pytest.mark.parametrize(
    "setting", ["loss=mul", "loss=rnk", "loss=war", "loss.beta=all", "sgd.batch_size=4"]
)
def test_another_loss_goes_straight_to_sgd(setting, trained, monkeypatch):
    forbid_reading_photos(monkeypatch)
    assert train(trained.photos, "run", trained.cache, setting)["test"]["top1"] == 1


def test_the_same_seed_gives_the_same_file_from_a_cold_cache(trained, photos):
    train(photos, "same", "cache")
    train(photos, "other", "cache", "seed=1")
    assert model_bytes("same") == model_bytes(trained.folder) != model_bytes("other")


def test_a_run_on_each_device(trained, device):
    metrics = train(trained.photos, "run", "cache", f"trainer.accelerator={device.type}")
    assert metrics["test"]["top1"] == 1
    assert fvsvm.load("run", "cpu").predict(stripes(ANGLES["down"], 99)).tolist() == ["down"]


@pytest.mark.parametrize(
    "split", ["train", *(pytest.param(name, marks=pytest.mark.slow) for name in ("val", "test"))]
)
def test_a_photo_changed_in_place_is_encoded_again(split, photos):
    for path in list(photos.glob("*/*.png")):  # BMP files are all of one size
        stripes(ANGLES[path.parent.name], int(path.stem)).save(path, "BMP")
    train(photos, "before", "cache", *NO_SEARCH)
    changed = next(Path(row["path"]) for row in predictions("before") if row["split"] == split)
    stat = changed.stat()
    stripes(1.2, 77).save(changed, "BMP")
    os.utime(changed, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    train(photos, "warm", "cache", *NO_SEARCH)
    train(photos, "cold", "empty cache", *NO_SEARCH)
    assert predictions("warm") == predictions("cold") != predictions("before")


def test_added_removed_and_moved_photos_get_no_stale_result(photos):
    train(photos, "before", "cache", *NO_SEARCH)
    (photos / "down/3.png").unlink()
    (photos / "down/4.png").rename(photos / "across/moved.png")
    write_photos(photos, per_class=1, first=50)
    train(photos, "warm", "cache", *NO_SEARCH)
    train(photos, "cold", "empty cache", *NO_SEARCH)
    assert model_bytes("warm") == model_bytes("cold") != model_bytes("before")


def test_repeating_a_run_prints_its_results_and_changes_nothing(trained, monkeypatch):
    forbid_reading_photos(monkeypatch)
    before = contents(trained.folder)
    result = run_training(trained.photos, trained.folder, "another cache", "threads=1")
    assert result.status == 0
    assert "100.0%" in result.out
    assert contents(trained.folder) == before


def test_another_run_replaces_a_finished_one_only_when_told_to(trained):
    before = contents(shutil.copytree(trained.folder, "run"))
    refused = run_training(trained.photos, "run", trained.cache, "loss=mul")
    assert refused.status == 1
    assert "overwrite=true" in refused.err
    assert contents("run") == before
    train(trained.photos, "run", trained.cache, "loss=mul", "overwrite=true")
    assert model_bytes("run") != before["model.safetensors"]


def test_a_failure_while_overwriting_loses_nothing(trained, monkeypatch):
    def full_disk(*_):
        raise OSError(28, "No space left on device")

    before = contents(shutil.copytree(trained.folder, "run"))
    monkeypatch.setattr("fvsvm.pipeline.reporting.write_csv", full_disk)
    result = run_training(trained.photos, "run", trained.cache, "loss=mul", "overwrite=true")
    assert (result.status, "No space left" in result.err) == (1, True)
    assert contents("run") == before


def test_unreadable_photos_are_skipped_counted_and_listed(photos):
    broken = [photos / "across" / f"{number}.png" for number in range(1, 5)]
    for path in broken:
        path.write_text("not a photo")
    for output in ("cold", "warm"):
        result = run_training(photos, output, "cache", *NO_SEARCH)
        assert "Skipped   4 " in result.out
        metrics = json.loads(Path(output, "metrics.json").read_text())
        assert {each["path"] for each in metrics["skipped"]} == set(map(str, broken))
        rows = predictions(output)
        assert {row["path"] for row in rows if row["error"]} == set(map(str, broken))
        assert all(row["predicted"] == row["label"] for row in rows if not row["error"])
    assert fvsvm.load("warm").classes == sorted(ANGLES)


def test_a_class_absent_from_training_counts_as_errors(tmp_path):
    write_photos(
        tmp_path / "photos/train", 6, {"down": ANGLES["down"], "slanted": ANGLES["slanted"]}
    )
    write_photos(tmp_path / "photos/val", 2, first=10)
    write_photos(tmp_path / "photos/test", 2, first=20)
    metrics = train("photos", "run", "cache")
    assert metrics["val"]["top5"] == metrics["test"]["top1"] == pytest.approx(2 / 3)


def test_with_nothing_held_out_all_photos_are_trained_on(photos):
    metrics = train(photos, "run", "cache", "data.val_fraction=0", "data.test_fraction=0")
    assert (metrics["val"], metrics["test"], metrics["selected"]["epochs"]) == (None, None, 8)
    assert metrics["samples"]["train"] == 30


@pytest.mark.slow
def test_quantized_training_is_scored_on_exact_vectors(tmp_path, monkeypatch):
    photos = write_photos(tmp_path / "photos", per_class=135)
    assert train(photos, "run", "cache", "compression=pq")["test"]["top1"] == 1
    sizes = shard_sizes("cache")
    # Codes, held-out vectors, and those of the 256 for novelty that are not held out.
    assert sizes == {258 * 32, 66 * 32, 66 * 1024, 81 * 1024, 209 * 1024}
    rows = [row for row in predictions("run") if row["split"] == "test"]
    scores = fvsvm.load("run").decision_function([row["path"] for row in rows]).max(1)
    np.testing.assert_allclose(scores, [float(row["score"]) for row in rows], atol=1e-5)

    # Held-out photos that are too many to keep: validation uses codes, and the test set streams.
    for module in (channels, scoring):
        monkeypatch.setattr(module, "fits_uncompressed", lambda *_: False)
    metrics = train(photos, "large", "large cache", "compression=pq")
    assert metrics["val"]["top1"] == metrics["test"]["top1"] == 1
    # The exact vectors are those that measure the distortion, and those for novelty.
    assert shard_sizes("large cache") == {258 * 32, 66 * 32, 66 * 1024, 256 * 1024}


def test_users_add_callbacks_and_loggers(trained):
    checkpoint = "+callbacks.save._target_=lightning.pytorch.callbacks.ModelCheckpoint"
    options = [checkpoint, "+callbacks.save.monitor=val/top1", "+callbacks.save.mode=max"]
    train(trained.photos, "run", trained.cache, "logger=csv", *options)
    with next(Path("run/logs").rglob("metrics.csv")).open() as file:
        assert len([row for row in csv.DictReader(file) if row["val/top1"]]) == 8
    saved = torch.load(next(Path("run").rglob("*.ckpt")), weights_only=True)
    assert saved["state_dict"]["svms.0.weights.bias"].any()


@pytest.mark.parametrize("name", ["my photos, (new) [a=b] é ~", "2024_01", "~it's \\"])
def test_paths_work_as_the_shell_delivers_them(name, photos):
    photos.rename(name)
    assert train(name, f"{name}-run", f"{name}-cache", *NO_SEARCH)["samples"]["train"] == 18


def test_names_do_not_open_as_formulas(photos):
    (photos / "down").rename(photos / "=1+1")
    (photos / "across").rename(photos / "-1")
    train(photos, "run", "cache", *NO_SEARCH)
    assert {row["label"] for row in predictions("run")} == {"'=1+1", "-1", "slanted"}
    assert fvsvm.load("run").classes == ["-1", "=1+1", "slanted"]


def test_a_multirun_gives_each_run_a_folder(trained):
    sweep = ["loss=ovr,mul", "--multirun"]
    assert run_training(trained.photos, "null", trained.cache, *sweep).status == 0
    assert sorted(path.name[:10] for path in Path("runs").iterdir()) == ["folder-mul", "folder-ovr"]


def test_coding_the_stored_vectors_has_a_progress_bar(trained):
    result = run_training(trained.photos, "run", "cache", "compression=sq8", *NO_SEARCH)
    assert "Codes: 100%" in result.err
