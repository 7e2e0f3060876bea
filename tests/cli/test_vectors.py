"""The commands on ready-made vectors."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest

import fvsvm
from fvsvm.svm import linear_svm
from fvsvm.training import spaces
from tests.conftest import run
from tests.problems import blobs, several_labels

X, Y = blobs(900, 8, 32, signal=0.5)
DATA = ["data=vectors", "data.root=set.npz", "cache_dir=cache", "trainer.accelerator=cpu"]


@pytest.fixture(autouse=True)
def _vectors(_isolated):
    np.savez("set.npz", x=X.astype(np.float32), y=Y)


def results(command, output, *arguments):
    more = ["sgd.patience=3"] * (command == "train")
    result = run(command, *DATA, f"output_dir={output}", *more, *arguments)
    assert result.status == 0, result.err
    return json.loads(Path(output, "metrics.json").read_text()) | {"printed": result.out}


@pytest.mark.parametrize("settings", [[], ["loss=war", "sgd.weight_decay=auto"]])
def test_the_saved_overrides_give_the_same_model_with_no_search(settings):
    found = results("train", "found", *settings)
    assert len(json.loads(Path("found/curves.json").read_text())["search"]) > 2
    overrides = found["overrides"].split()
    assert "sgd." not in found["printed"]
    again = results("train", "again", *settings[:1], *overrides)
    assert not json.loads(Path("again/curves.json").read_text())["search"]
    assert again["selected"] == {k: v for k, v in found["selected"].items() if k != "loss"}
    first, second = (fvsvm.load(name).predict_proba(X) for name in ("found", "again"))
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_with_no_refit_the_overrides_give_the_very_same_weights(monkeypatch):
    monkeypatch.setattr(linear_svm, "_SMALL_BATCH", 0)  # as on a large set, which rounds its steps
    monkeypatch.setattr(spaces, "_KERNEL_VALUES", 0)
    found = results("train", "found", "sgd.refit=false", "loss=softmax")
    results("train", "again", "sgd.refit=false", "loss=softmax", *found["overrides"].split())
    first, second = (fvsvm.load(name).decision_function(X) for name in ("found", "again"))
    np.testing.assert_array_equal(first, second)


def test_train_evaluate_and_predict_agree():
    trained = results("train", "run")
    assert trained["test"]["top1"] > 0.75
    assert results("evaluate", "scored", "model=run")["test"] == trained["test"]
    printed = run("predict", "model=run", "input=set.npz", "top_k=1").out
    rows, model = list(csv.DictReader(io.StringIO(printed))), fvsvm.load("run")
    assert [int(row["label"]) for row in rows] == model.predict(X).tolist()
    chances = [float(row["probability"]) for row in rows]
    np.testing.assert_allclose(chances, model.predict_proba(X).max(1), atol=1e-4)


def test_changed_vectors_are_another_run():
    results("train", "run", "compression=pq")
    np.savez("set.npz", x=-X, y=Y)
    assert "overwrite=true" in run("train", *DATA, "output_dir=run", "sgd.patience=3").err
    assert results("train", "run", "compression=pq", "overwrite=true")["test"]["top1"] > 0.7


def test_a_hierarchy_adds_its_cost_and_is_checked_first():
    np.savez("set.npz", x=blobs(900, 8, 32)[0], y=Y)  # so noisy that five guesses miss
    Path("tree.txt").write_text("".join(f"{c},group {c // 4}\n" for c in range(8)))
    found = results("train", "run", "loss=mul", "data.hierarchy=tree.txt")
    assert 0 < found["test"]["flat_cost"] <= found["test"]["hierarchical_cost"]
    assert "hier. cost" in found["printed"]
    Path("tree.txt").write_text("0,a\n")
    refused = run("train", *DATA, "data.hierarchy=tree.txt")
    assert (refused.status, len(refused.err.splitlines())) == (1, 1)
    assert "missing from the hierarchy" in refused.err


def test_several_labels_are_scored_by_map_and_refused_by_the_joint_losses():
    np.savez("set.npz", *several_labels()[:1], labels=several_labels()[1])
    found = results("train", "run")
    assert 0.95 < found["test"]["map"] != found["test"]["map_11_point"] > 0.9
    assert results("evaluate", "scored", "model=run")["test"] == found["test"]
    np.savez("one.npz", x=several_labels()[0], y=np.arange(400) % 4)
    assert (
        "calibration_error"
        not in results("evaluate", "one", "model=run", "data.root=one.npz")["test"]
    )
    tree = "model=run", "data.hierarchy=set.npz"
    assert "hierarchy needs one label" in run("evaluate", *DATA, *tree).err
    assert "loss=rnk needs one label" in run("train", *DATA, "loss=rnk").err


def test_a_model_refuses_the_wrong_kind_of_input(trained):
    results("train", "run")
    np.save("short.npy", X[:, 1:])
    assert "31 dimensions where 32" in run("predict", "model=run", "input=short.npy").err
    photos = "data=folder", f"data.root={trained.photos}"
    assert "trained on vectors" in run("evaluate", "model=run", *photos).err
    with pytest.raises(fvsvm.FvsvmError, match="trained on vectors"):
        fvsvm.load("run").predict(["photo.jpg"])


def test_the_default_names_its_loss_and_the_closed_form_and_its_overrides_repeat_it():
    x, y = blobs(300, 4, 12, signal=0.8)
    np.savez("set.npz", x=x * 10.0 ** np.arange(12), y=y)
    common = "data=vectors", "data.root=set.npz", "cache_dir=cache"
    assert run("train", *common, "loss=auto", "output_dir=race").status == 0
    metrics = json.loads(Path("race/metrics.json").read_text())
    assert metrics["overrides"].startswith(f"loss={metrics['selected']['loss']} ")
    assert "none: the closed form" in Path("race/report.html").read_text("utf-8")
    assert run("train", *common, *metrics["overrides"].split(), "output_dir=again").status == 0
    race, again = (fvsvm.load(each).channels[0].weight.numpy() for each in ("race", "again"))
    np.testing.assert_allclose(again, race, rtol=1e-3)


def test_a_decay_of_0_for_a_ranking_loss_is_another_run():
    x, y = blobs(40, 2, 60)
    np.savez("set.npz", x=x, y=y)
    common = "data=vectors", "data.root=set.npz", "loss=war", "sgd.max_epochs=1", "output_dir=run"
    assert run("train", *common, "cache_dir=cache").status == 0
    assert "other settings" in run("train", *common, "sgd.weight_decay=0").err
