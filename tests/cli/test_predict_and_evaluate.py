import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fvsvm
from tests.conftest import run, train, write_photos
from tests.problems import blobs, several_labels


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def predict(trained, *arguments):
    return run("predict", f"model={trained.folder}", "trainer.accelerator=cpu", *arguments)


def evaluate(model, photos, *arguments, output="scored"):
    data = ["data=folder", f"data.root={photos}", "cache_dir=cache", "trainer.accelerator=cpu"]
    return run("evaluate", f"model={model}", f"output_dir={output}", *data, *arguments)


def scored_rows(folder="scored"):
    return [r for r in table(Path(folder, "predictions.csv").read_text()) if r["split"] == "test"]


def test_predict_writes_the_best_classes_or_the_error_of_each_photo(trained, photos):
    (photos / "broken.jpg").touch()
    assert predict(trained, f"input={photos}", "output=out/labels.csv", "top_k=2").status == 0
    rows = table(Path("out/labels.csv").read_text())
    assert list(rows[0]) == ["path", "rank", "label", "score", "probability", "error", "novelty"]
    assert [(Path(r["path"]).name, r["error"]) for r in rows if not r["rank"]] == [
        ("broken.jpg", "empty file")
    ]
    rows = [row for row in rows if row["rank"]]
    assert [row["rank"] for row in rows] == ["1", "2"] * 30
    labels, scores = fvsvm.load(trained.folder).predict_topk([r["path"] for r in rows[::2]], k=2)
    assert [row["label"] for row in rows] == labels.ravel().tolist()
    np.testing.assert_allclose([float(row["score"]) for row in rows], scores.ravel(), atol=1e-6)


def test_predict_prints_when_it_has_no_output(trained):
    rows = table(predict(trained, f"input={trained.photos / 'down/0.png'}").out)
    assert (len(rows), rows[0]["label"]) == (3, "down")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["input=x"], "model is required"),
        (["model=absent", "input=x"], "no model at absent"),
        (["model={run}/metrics.json", "input=x"], "not an fvsvm model"),
        (["model={run}", "input=absent"], "does not exist"),
        (["model={run}", "input=."], "holds no photos"),
        (["model={run}", "input=x", "top_k=0"], "from 1"),
    ],
)
def test_predict_refuses_bad_input_in_one_line(arguments, cause, trained):
    result = run("predict", *(argument.format(run=trained.folder) for argument in arguments))
    assert (result.status, len(result.err.splitlines())) == (1, 1)
    assert cause in result.err


def test_evaluate_finds_the_test_part_that_training_held_out(photos):
    metrics = train(photos, "run", "cache", "seed=7", "data.test_fraction=0.3")
    assert evaluate("run", photos).status == 0
    assert json.loads(Path("scored/metrics.json").read_text())["test"] == metrics["test"]
    assert scored_rows() == scored_rows("run")


def test_evaluate_scores_a_test_folder_or_else_all_of_a_new_folder(trained, tmp_path):
    write_photos(tmp_path / "new/train", 1)
    write_photos(tmp_path / "new/test", 4, first=30)
    for output, root, arguments, count in [
        ("a", "new", [], 12),
        ("b", "new/test", [], 12),
        ("c", "new", ["split=all"], 15),
        ("d", "new/test", ["split=test", "data.test_fraction=0.5"], 6),
    ]:
        assert evaluate(trained.folder, root, *arguments, output=output).status == 0
        assert len(scored_rows(output)) == count


def test_evaluate_matches_classes_by_name(trained, photos):
    shutil.rmtree(photos / "across")
    (photos / "down").rename(photos / "a new class")
    assert "a new class" in evaluate(trained.folder, photos).err
    assert json.loads(Path("scored/metrics.json").read_text())["test"]["top1"] == 0.5
    shutil.rmtree(photos / "slanted")
    assert "knows none" in evaluate(trained.folder, photos, output="other").err


def test_evaluate_never_writes_over_a_training_run(trained):
    shutil.copytree(trained.folder, "run")
    assert evaluate("run", trained.photos, "overwrite=true", output="run").status == 1
    assert json.loads(Path("run/metrics.json").read_text()) == trained.metrics


def outcome(folder="scored"):
    metrics = json.loads(Path(folder, "metrics.json").read_text())
    names = {Path(row["path"]).name + row["label"] for row in scored_rows(folder)}
    return names, [each["kind"] for each in metrics["warnings"]]


def test_evaluate_knows_training_photos_after_a_move_a_renaming_and_an_addition(trained, photos):
    held_out, _ = outcome(trained.folder)
    first = table((trained.folder / "predictions.csv").read_text())[0]
    assert first["split"] == "train"
    Path(photos, first["label"], Path(first["path"]).name).rename(photos / "down/renamed.png")
    write_photos(photos, 1, {"down": np.pi / 2}, first=50)
    assert evaluate(trained.folder, photos).status == 0
    assert outcome() == (held_out | {"50.pngdown"}, ["left_out"])
    everything = evaluate(trained.folder, photos, "split=all", output="all")
    assert "trained on 24 of these 31 samples" in everything.out
    assert outcome("all")[1] == ["trained_on"]


def test_evaluate_warns_of_a_new_photo_from_a_trained_group(photos):
    groups = r"data.groups=/(\d)"
    train(photos, "run", "cache", groups, "sgd.eta=1", "loss.beta=1")
    assert evaluate("run", photos, output="plain").status == 0
    assert outcome("plain")[0] == outcome("run")[0]
    trained_group = min(set(range(1, 10)) - {int(name[0]) for name in outcome("run")[0]})
    write_photos(photos, 1, first=10 * trained_group)
    assert "3 of the 9 test samples share a group" in evaluate("run", photos, groups).out


def test_a_model_without_a_record_of_its_samples_says_that_it_cannot_tell(trained):
    old = Path(__file__).parents[1] / "format_1"
    for name in fvsvm.load(old).classes:
        write_photos(Path("new"), 1, {name: 0.0})
    assert "cannot tell" in evaluate(old, "new").out
    assert outcome()[1] == ["unknown_training"]


def test_a_saved_estimator_knows_its_rows_in_any_order_and_precision():
    x, y = blobs(60, 2, 8, signal=1)
    svm = fvsvm.SVMClassifier(eta=0.1, beta=1, max_epochs=2).fit(x[:40], y[:40])
    np.savez("set.npz", x=x[::-1].astype(np.float32), y=y[::-1])
    for name in ("fitted", "continued"):
        svm.save(f"{name}.safetensors")
        data = "data=vectors", "data.root=set.npz", "cache_dir=cache", f"output_dir={name}"
        assert run("evaluate", f"model={name}.safetensors", *data).status == 0
        svm.partial_fit(x, y)
    assert [row["path"] for row in scored_rows("fitted")] == list(map(str, range(20)))
    assert outcome("continued")[1] == ["unknown_training"]


@pytest.mark.parametrize(("x", "y"), [blobs(80, 3, 8, signal=0.6), several_labels(80)])
def test_predict_withholds_improbable_labels_and_can_lead_with_the_least_certain(x, y):
    svm = fvsvm.SVMClassifier(eta=0.1, beta=1, max_epochs=5, random_state=0).fit(x, y)
    svm.save("model.safetensors")
    np.save("x.npy", x)
    settings = "top_k=1", "min_probability=0.7", "least_certain_first=true"
    rows = table(run("predict", "model=model.safetensors", "input=x.npy", *settings).out)
    chances, order = svm.predict_proba(x), [int(row["path"]) for row in rows]
    certainty = chances.max(1) if y.ndim == 1 else np.abs(chances - 0.5).min(1)
    assert order == np.argsort(certainty).tolist()
    is_empty = [row["label"] == "" for row in rows]
    assert is_empty == (chances.max(1)[order] < 0.7).tolist()
    assert 0 < sum(is_empty) < 80
