"""``fvsvm.predict``: withholding labels, choosing among fewer classes, and what to label next."""

import csv
import io
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fvsvm
from fvsvm.model import labelling
from fvsvm.model.inference import Channel
from fvsvm.model.model import hierarchy_of
from fvsvm.svm.calibration import Calibration
from tests.conftest import run
from tests.problems import blobs, several_labels

FORMAT_2 = Path(__file__).parents[1] / "format_2"
NAMES = ["poodle", "beagle", "cat", "007", "van"]
TREE = "poodle,dog\nbeagle,dog\ndog,animal\ncat,animal\n007,car\nvan,car\nanimal,all\ncar,all\n"
LINKS = sorted(tuple(line.split(",")) for line in TREE.split())


def predict(model, samples, *arguments):
    if isinstance(samples, np.ndarray):
        np.save("new.npy", samples)
        samples = "new.npy"
    result = run("predict", f"model={model}", f"input={samples}", *arguments)
    assert result.status == 0, result.err
    return list(csv.DictReader(io.StringIO(result.out)))


def column(rows, name):
    return [row[name] for row in rows]


def with_probabilities(rows, *arguments):
    """The table of a model whose vectors are the logarithms of its probabilities."""
    channels = [Channel(None, torch.eye(5), torch.zeros(5))]
    fvsvm.Model(NAMES, channels, Calibration(1.0), {}, hierarchy=LINKS).save("m")
    return predict("m", np.log(rows), *arguments)


def test_the_log_counts_the_groups_and_the_empty_labels():
    sure, dog, unsure = [0.96, 0.01, 0.01, 0.01, 0.01], [0.5, 0.47, 0.01, 0.01, 0.01], [0.2] * 5
    channels = [Channel(None, torch.eye(5), torch.zeros(5))]
    links = [link for link in LINKS if link[1] != "all"]
    fvsvm.Model(NAMES, channels, Calibration(1.0), {}, hierarchy=links).save("m")
    np.save("new.npy", np.log([sure, dog, dog, unsure]))
    said = run("predict", "model=m", "input=new.npy", "min_probability=0.9").err
    assert "Answered with a group: 2\n" in said
    assert "Without a label, for a probability under 0.9: 1\n" in said


@pytest.fixture
def blob_model():
    x, y = blobs(1500, 5, 40, signal=1.5)
    fvsvm.SVMClassifier(random_state=0).fit(x[:600], np.take(NAMES, y[:600])).save("m")
    return x[600:]


def test_max_novelty_empties_the_labels_above_it(blob_model):
    rows = predict("m", blob_model, "top_k=2", "max_novelty=0.8")
    novelty = fvsvm.load("m").novelty(blob_model).repeat(2)
    np.testing.assert_allclose(np.array(column(rows, "novelty"), float), novelty, atol=1e-5)
    assert [not label for label in column(rows, "label")] == (novelty > 0.8).tolist()
    assert 0.1 < (novelty > 0.8).mean() < 0.3


def test_min_probability_lets_no_plainly_novel_sample_through(blob_model):
    samples = np.r_[20 * blob_model[:3], blob_model[:3]]
    rows = predict("m", samples, "top_k=1", "min_probability=0.5")
    assert min(map(float, column(rows, "probability"))) > 0.9
    assert column(rows, "label") == ["", "", "", *NAMES[:3]]
    for asked in ([], ["min_probability=0.5", "max_novelty=1"]):
        assert column(predict("m", samples, "top_k=1", *asked), "label") == NAMES[:3] * 2


def test_an_older_model_keeps_its_answers_and_is_asked_for_an_update():
    given = f"model={FORMAT_2}/run", f"input={FORMAT_2}/photos", "top_k=1"
    result = run("predict", *given, "min_probability=0.3")
    rows = list(csv.DictReader(io.StringIO(result.out)))
    labels = fvsvm.load(FORMAT_2 / "run").predict(column(rows, "path"))
    assert (column(rows, "label"), {*column(rows, "novelty")}) == (labels.tolist(), {""})
    assert "update=" in result.err
    assert len(predict(FORMAT_2 / "run", FORMAT_2 / "photos", "top_k=1", "to_label=4")) == 4
    refused = run("predict", *given, "max_novelty=0.9")
    assert (refused.status, refused.out, "update=" in refused.err) == (1, "", True)
    with pytest.raises(fvsvm.FvsvmError, match="update="):
        fvsvm.load(FORMAT_2 / "run").novelty(rows[0]["path"])

    root = f"data.root={FORMAT_2}/photos"
    assert run("train", f"update={FORMAT_2}/run", root, "output_dir=new").status == 0
    rows = predict("new", FORMAT_2 / "photos", "top_k=1", "max_novelty=0.3")
    assert {(float(r["novelty"]) > 0.3, bool(r["label"])) for r in rows} == {(0, 1), (1, 0)}


def test_classes_restricts_the_choice_and_its_probabilities():
    rows = with_probabilities([[0.5, 0.1, 0.05, 0.3, 0.05]], "classes=[beagle, 007,beagle]")
    assert column(rows, "label") == ["007", "beagle"]
    assert column(rows, "probability") == ["0.75", "0.25"]


def test_with_several_labels_classes_changes_no_probability():
    x, marks = several_labels()
    fvsvm.SVMClassifier(random_state=0).fit(x, marks).save("m")
    wanted = [(r["label"], r["probability"]) for r in predict("m", x[:1]) if r["label"] in "13"]
    assert [(r["label"], r["probability"]) for r in predict("m", x[:1], "classes=[1,3]")] == wanted


def test_a_heat_map_explains_the_best_of_the_chosen_classes(trained):
    photo = trained.photos / "down/0.png"
    predict(trained.folder, photo, "classes=[slanted]", "heat_maps=a")
    predict(trained.folder, photo, "heat_map_class=slanted", "heat_maps=b")
    assert Path("a/0.png.heat.png").read_bytes() == Path("b/0.png.heat.png").read_bytes()


def test_the_answer_is_the_lowest_ancestor_that_is_sure_enough():
    chances = [
        [0.92, 0.02, 0.02, 0.02, 0.02],
        [0.5, 0.44, 0.02, 0.02, 0.02],
        [0.3, 0.26, 0.4, 0.02, 0.02],
        [0.02, 0.02, 0.02, 0.5, 0.44],
        [0.4, 0.1, 0.1, 0.2, 0.2],  # only the root is, which says nothing
    ]
    rows = with_probabilities(chances, "min_probability=0.9", "top_k=2")
    assert column(rows[::2], "label") == ["poodle", "dog", "animal", "car", ""]
    assert column(rows[::2], "probability") == ["0.92", "0.94", "0.96", "0.94", "0.4"]
    assert column(rows[1::2], "label") == [""] * 5
    among = with_probabilities(chances[4:], "min_probability=0.7", "classes=[poodle,beagle,van]")
    assert (among[0]["label"], among[0]["probability"]) == ("dog", "0.714286")


def test_every_way_of_training_keeps_the_hierarchy():
    x, y = blobs(200, 5, 10, signal=1)
    np.savez("set.npz", X=x, y=(y := np.take(NAMES, y)))
    Path("tree.txt").write_text(TREE + "tulip,plant\nplant,all\n")
    data, short = ("data=vectors", "data.root=set.npz"), "sgd.max_epochs=2"
    assert run("train", *data, short, "data.hierarchy=tree.txt", "output_dir=a").status == 0
    assert run("train", "update=a", "output_dir=b").status == 0
    assert run("train", "update=a", "data.hierarchy=null", "output_dir=flat").status == 0
    assert run("train", *data, short, "loss=mul", "output_dir=plain").status == 0
    assert run("fuse", "models=[plain,a]", *data, "output_dir=fused").status == 0
    fvsvm.SVMClassifier(hierarchy="tree.txt", max_epochs=2).fit(x, y).save("fitted")
    fvsvm.SVMClassifier(hierarchy="tree.txt").partial_fit(x, y, NAMES).save("partial")
    Path("tree.txt").unlink()
    fvsvm.SVMClassifier.load("fitted").set_params(warm_start=True).fit(x, y).save("warm")
    assert run("train", "update=fitted", *data, "output_dir=c").status == 0
    for name in ("a", "b", "c", "fused", "fitted", "partial", "warm"):
        assert hierarchy_of(fvsvm.load(name)) == LINKS, name
    assert not hierarchy_of(fvsvm.load("flat"))


def test_a_group_of_a_table_is_never_taken_for_a_class():
    x, y = blobs(400, 2, 10, signal=2)
    np.savez("set.npz", X=x, y=np.take(["a", "b", "c", "d"], y * 2 + np.arange(400) // 200))
    Path("tree.csv").write_text("class,group,note\na,left,x\nb,left,x\nc,a,x\nd,a,x\n")
    run("train", "data=vectors", "data.root=set.npz", "data.hierarchy=tree.csv", "output_dir=r")
    centres = np.array([x[y == each].mean(0) for each in (0, 1)])
    rows = predict("r", centres, "top_k=1", "min_probability=0.8")
    assert column(rows, "label") == ["left", "a (group)"]


@pytest.mark.parametrize("dimension", [50, 5000])
@pytest.mark.parametrize("pool", [8192, 40])
def test_to_label_shows_each_new_class_and_one_empty_frame(dimension, pool, monkeypatch):
    monkeypatch.setattr(labelling, "_POOL", pool)
    x, y = blobs(320, 8, dimension, signal=3)
    is_known = (np.arange(320) < 160) & (y < 4)
    (svm := fvsvm.SVMClassifier(random_state=0).fit(x[is_known], y[is_known])).save("m")
    tie = np.linalg.pinv(svm.coef_, 1e-3) @ -svm.intercept_  # where no class is ahead
    empty = tie + np.random.default_rng(1).normal(0, 0.01, (160, dimension))
    samples, truth = np.r_[empty, x[160:]], np.r_[[-1] * 160, y[160:]]

    def picked(*arguments):
        return truth[[*map(int, column(predict("m", samples, "top_k=1", *arguments), "path"))]]

    assert picked("least_certain_first=true")[:8].tolist() == [-1] * 8
    assert len(found := picked("to_label=8")) == 8
    assert sorted(found[:5]) == [-1, 4, 5, 6, 7]
    assert (found == -1).sum() == 1


def test_to_label_gives_each_readable_photo_at_most_once(trained):
    shutil.copytree(trained.photos / "down", "new")
    shutil.copy("new/0.png", "new/copy.png")
    Path("new/broken.jpg").touch()
    Image.new("RGB", (9, 9)).save("new/blank.png")
    result = run("predict", f"model={trained.folder}", "input=new", "output=o.csv", "to_label=50")
    rows = list(csv.DictReader(io.StringIO(Path("o.csv").read_text())))
    assert (len(rows), len({*column(rows, "path")}), {*column(rows, "error")}) == (33, 11, {""})
    assert Path(rows[-1]["path"]).name in ("0.png", "copy.png")
    assert "Picked 11 of 13 photos" in result.out


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["classes=[dwn]"], "no class dwn: use one such as down"),
        (["classes=[]"], "some of the model's"),
        (["max_novelty=95"], "from 0 to 1"),
        (["to_label=0"], "from 1"),
        (["to_label=5", "least_certain_first=true"], "either it or least_certain_first"),
    ],
)
def test_a_question_that_cannot_be_meant_is_refused(arguments, cause, trained):
    result = run("predict", f"model={trained.folder}", f"input={trained.photos}", *arguments)
    assert (result.status, result.out, len(result.err.splitlines())) == (1, "", 1)
    assert cause in result.err


def test_to_label_draws_heat_maps_of_its_picks_alone(trained):
    rows = predict(trained.folder, trained.photos / "down", "top_k=1", "to_label=2", "heat_maps=a")
    picks = [*map(Path, column(rows, "path"))]
    assert {each.name for each in Path("a").iterdir()} == {f"{p.name}.heat.png" for p in picks}
    predict(trained.folder, picks[1], "heat_maps=b")
    own, alone = (np.asarray(Image.open(f"{f}/{picks[1].name}.heat.png"), int) for f in "ab")
    np.testing.assert_allclose(own, alone, atol=2)
