"""Groups, folds, suspects, and the warnings beside a figure."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fvsvm.pipeline import fitting
from fvsvm.training import fit as fit_module
from tests.conftest import TINY, run, run_training, stripes, train
from tests.problems import blobs, several_labels, specimens

QUICK = "loss=softmax", "sgd.eta=1", "sgd.max_epochs=20", "sgd.patience=3"


def on_vectors(*arguments, output="run", **arrays):
    if arrays:
        np.savez("set.npz", **arrays)
    data = "data=vectors", "data.root=set.npz", "cache_dir=cache", f"output_dir={output}"
    result = run("train", *data, *arguments)
    assert result.status == 0, result.err
    return json.loads(Path(output, "metrics.json").read_text()) | {
        "out": result.out,
        "err": result.err,
    }


def warnings(metrics):
    return {each["kind"]: each["message"] for each in metrics["warnings"]}


def table(name, folder="run"):
    with Path(folder, name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("folds", ["null", "3"])
def test_no_group_straddles_any_split_or_fold(folds, monkeypatch):
    x, y, groups = specimens(dimension=400)
    planned, plan = [], fit_module.plan_folds
    monkeypatch.setattr(
        fit_module, "plan_folds", lambda *a, **k: planned.append(plan(*a, **k)) or planned[-1]
    )
    metrics = on_vectors(
        "sgd.max_epochs=3", "loss.beta=2", f"data.folds={folds}", x=x, y=y, groups=groups
    )
    inner = [fold for each in planned for fold in each.splits]
    assert len(inner) >= 5
    assert not any(set(groups[fold.train.ids]) & set(groups[fold.val.ids]) for fold in inner)
    places = {(groups[int(r["path"])], r["split"], r.get("fold")) for r in table("predictions.csv")}
    assert len(places) == 60
    assert (metrics["cv" if folds == "3" else "test"]["top1"] < 0.6, warnings(metrics)) == (
        True,
        {},
    )


def test_groups_that_leave_no_test_get_a_warning():
    x, y = blobs(60, 3, 8, signal=1)
    assert list(warnings(on_vectors(*QUICK, x=x, y=y, groups=y))) == ["uncalibrated", "few_groups"]


def test_folds_score_every_sample_with_a_model_that_never_saw_it(monkeypatch):
    x, y = blobs(150, 3, 300, signal=0)
    seen, fit = [], fitting.fit
    monkeypatch.setattr(
        fitting, "fit", lambda s, *a, **k: seen.append(s.train.ids) or fit(s, *a, **k)
    )
    metrics, rows = on_vectors(*QUICK, "data.folds=3", x=x, y=y), table("predictions.csv")
    assert [(row["path"], row["split"]) for row in rows] == [(str(n), "cv") for n in range(150)]
    folds = np.array([int(row["fold"]) for row in rows])
    assert [ids.tolist() for ids in seen] == [np.flatnonzero(folds != n).tolist() for n in range(4)]
    right = np.mean([row["label"] == row["predicted"] for row in rows])
    assert metrics["cv"]["top1"] == pytest.approx(right)
    assert right < 0.5
    assert metrics["cv"].keys() >= {"top1", "top5", "top1_per_class", "calibration_error"}
    assert (metrics["test"], metrics["folds"]) == (None, {"count": 3, "shared": []})


def test_folds_encode_each_photo_once_and_leave_a_given_test_part_alone(photos):
    Path("set").mkdir()
    photos.rename("set/train")
    Path("set/test/down").mkdir(parents=True)
    stripes(np.pi / 2, 99).save("set/test/down/new.png")
    both = "features.descriptors=[sift,color]", "features.mirror=true"
    result = run_training("set", "run", "cache", "data.folds=2", "sgd.eta=1", "loss.beta=2", *both)
    bars = re.findall(r"Vectors \((\w+)\): +0%.*? 0/(\d+)", result.err)
    assert sorted(bars) == sorted([("train", "30"), ("mirrored", "30"), ("test", "1")])
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert (metrics["samples"]["cv"], metrics["samples"]["test"]) == (30, 1)
    assert metrics["channels"][0]["cv"]["top1"] > 0.9
    assert "share only the vocabulary" in result.out


def test_suspects_lead_with_flipped_labels_and_include_copies_that_disagree():
    x, y = blobs(400, 4, 64, signal=0.6)
    flipped = np.arange(0, 400, 21)
    y[flipped] = (y[flipped] + 1) % 4
    x[1] = x[2]
    splits = ["train"] * 399 + ["test"]
    metrics = on_vectors(*QUICK, "data.folds=4", x=x, y=y, splits=splits)
    rows = table("suspects.csv")
    assert list(rows[0]) == ["path", "label", "predicted", "probability"]
    paths = [int(row["path"]) for row in rows]
    assert len(set(paths[:21]) & {*flipped, 1}) >= 19
    assert 2 in paths
    assert metrics["near_copies"]["conflicts"] == [["1", "2"]]
    on_vectors(*QUICK, "overwrite=true")
    assert not Path("run/suspects.csv").exists()


def test_several_labels_lead_with_map_and_their_suspects_name_what_is_missing():
    x, marks = several_labels()
    row = np.flatnonzero((marks == [1, 0, 0, 0]).all(1))[0]
    x[row] *= 3
    marks[row] = 0, 1, 0, 0
    metrics = on_vectors(*QUICK, "data.folds=3", x=x, y=marks)
    assert metrics["out"].split()[:5] == ["samples", "mAP", "mAP", "11-pt", "macro-F1"]
    assert "class" not in metrics["out"].splitlines()[1]
    first = table("suspects.csv")[0]
    assert (int(first["path"]), first["label"], "0" in first["predicted"]) == (row, "1", True)


def test_classes_that_are_never_tested_or_never_trained_are_named():
    x, y = blobs(120, 6, 8, signal=2)
    is_test = ((y < 3) & (np.arange(120) < 30)) | (y == 5)
    metrics = on_vectors(*QUICK, x=x, y=y, splits=np.where(is_test, "test", "train"))
    assert warnings(metrics)["untested_classes"].startswith(
        "2 of the model's 5 classes have no test"
    )
    assert warnings(metrics)["untrained_classes"].endswith("count as errors: 5.")
    assert "top-5" not in metrics["out"]
    lone = on_vectors(
        *QUICK, "data.folds=2", output="cv", x=x, y=y, groups=np.where(y, np.arange(120), 0)
    )
    assert warnings(lone)["untested_classes"].endswith("0. A class needs samples in two folds.")
    assert {row["predicted"] for row in table("predictions.csv", "cv") if row["label"] == "0"} == {
        ""
    }
    assert "top-5" in lone["out"]


def test_skipped_files_and_heavy_shrinking_are_warnings(photos):
    for path in photos.glob("*/[0-6].png"):
        Image.open(path).resize((260, 240)).save(path)
    (photos / "down/torn.png").touch()
    stripes(0, 0).save(photos / "stray.png")
    metrics = train(photos, "run", "cache", "features.max_pixels=4096", "sgd.eta=1", "loss.beta=2")
    kinds, messages = zip(*(each.values() for each in metrics["warnings"]), strict=True)
    assert kinds == ("skipped", "skipped", "shrunk")
    assert ["torn.png" in messages[0], "stray.png" in messages[1], "1/15" in messages[2]] == [
        True
    ] * 3


@pytest.mark.parametrize(
    "settings", ["sgd.patience=9", "sgd.early_stopping=false data.val_fraction=0"]
)
def test_a_run_that_a_callback_stopped_is_finished_only_with_that_callback(settings):
    x, y = blobs(150, 3, 8, signal=0.5)
    common = "loss=mul", "sgd.eta=0.1", "sgd.max_epochs=6", *settings.split()
    stopper = "+callbacks.stop._target_=tests.runtime.several.Stopper"
    assert "stopped" in warnings(on_vectors(*common, stopper, x=x, y=y))
    assert "already finished" in on_vectors(*common, stopper)["err"]
    whole = on_vectors(*common)
    assert (whole["warnings"], "already finished" in whole["err"]) == ([], False)
    assert "already finished" in on_vectors(*common, stopper)["err"]
    assert not on_vectors(*common, "logger=csv", output="logged")["warnings"]


def test_groups_reach_an_extraction_and_the_run_on_it(trained):
    pattern = r"data.groups=/([0-9]{1,2})\.png$"
    features = [each for each in TINY if not each.startswith("sgd")]
    data = "data=folder", f"data.root={trained.photos}", pattern, "cache_dir=cache"
    assert run("extract", *data, *features, "output_dir=out").status == 0
    groups, paths, splits = (np.load(f"out/{name}.npy") for name in ("groups", "paths", "splits"))
    assert groups.tolist() == [Path(path).stem for path in paths]
    assert len(set(zip(groups, splits, strict=True))) == 10
    assert on_vectors(*QUICK, "data.root=out")["groups"] == {"train": 6, "val": 2, "test": 2}
    assert "leave out data.folds" in run("extract", *data, "data.folds=5").err


def test_warnings_of_one_class_or_sample_are_in_the_singular():
    x, y = blobs(60, 3, 8, signal=2)
    is_test, groups = (y < 2) & (np.arange(60) < 15), np.arange(60)
    groups[is_test.argmax()] = 59
    splits = np.where(is_test, "test", "train")
    found = warnings(on_vectors(*QUICK, x=x, y=y, splits=splits, groups=groups))
    assert found["untested_classes"].startswith(
        "1 of the model's 3 classes has no test sample, so the figures say nothing of it: 2."
    )
    assert found["shared_groups"].startswith(f"1 of the {is_test.sum()} test samples shares a")
