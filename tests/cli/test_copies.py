"""No drawn split divides near-copies, a given one is scored without them, and models know them."""

import contextlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from safetensors.numpy import load_file

import fvsvm
from fvsvm.pipeline import duplicates
from fvsvm.training import fit
from tests.cli.test_trust import QUICK, on_vectors, table, warnings
from tests.conftest import TINY, run, train
from tests.problems import blobs, specimens

FIXED = "sgd.eta=1", "loss.beta=2"
FEATURES = {"preset": "fv_small", "gaussians": 2, "pca_dim": 16, "vocabulary_descriptors": 3000}
SHOTS = {
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.6),
    "smaller": lambda image: image.resize((48, 56)),
    "shifted": lambda image: image.transform(image.size, Image.AFFINE, (1, 0, 4, 0, 1, 3)),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.rotate(90),
}


def scene(number):
    """A picture that says nothing of any class."""
    coarse = np.random.default_rng(number).integers(256, size=(14, 14, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((80, 80), Image.Resampling.BICUBIC)


def write_scenes(root, numbers, shots=(Image.Image.copy,), suffix="png"):
    for number in numbers:
        (folder := Path(root, f"c{number % 3}")).mkdir(parents=True, exist_ok=True)
        for place, shoot in enumerate(shots):
            shoot(scene(number)).save(folder / f"{number}-{place}.{suffix}")


def scene_of(path):
    return int(Path(path).name.split("-")[0])


def evaluated(*arguments, output="scored"):
    result = run("evaluate", *arguments, "cache_dir=cache", f"output_dir={output}")
    assert result.status == 0, result.err
    return json.loads(Path(output, "metrics.json").read_text())


@pytest.fixture
def folds(monkeypatch):
    """The pairs of training and validation ids that any fit has used."""
    found, plan = [], fit.plan_folds

    def spy(*arguments, **options):
        planned = plan(*arguments, **options)
        found.extend((fold.train.ids, fold.val.ids) for fold in planned.splits)
        return planned

    monkeypatch.setattr(fit, "plan_folds", spy)
    return found


def assert_apart(folds, groups):
    assert folds
    assert not any(set(groups[train]) & set(groups[val]) for train, val in folds)


@pytest.mark.parametrize("setting", ["data.folds=null", "data.folds=3"])
def test_no_drawn_split_or_fold_divides_the_shots_of_a_scene(setting, folds):
    write_scenes("photos", range(24), [Image.Image.copy, *SHOTS.values()])
    metrics = train("photos", "run", "cache", setting, "sgd.eta=1")
    rows = table("predictions.csv")
    assert len({(scene_of(row["path"]), row["split"], row.get("fold")) for row in rows}) == 24
    assert_apart(folds, np.array([*map(scene_of, sorted(Path("photos").glob("*/*")))]))
    assert (metrics["warnings"], "new_samples" in metrics) == ([], False)


def test_a_few_copies_follow_their_originals_and_move_no_other_sample():
    x, y = blobs(400, 4, 64)
    on_vectors(*QUICK, output="plain", x=x, y=y)
    x[392:] = x[:8]
    on_vectors(*QUICK, x=x, y=y)
    before, after = (
        np.array([r["split"] for r in sorted(rows, key=lambda row: int(row["path"]))])
        for rows in (table("predictions.csv", name) for name in ("plain", "run"))
    )
    assert (before[392:] != before[:8]).any()
    assert after.tolist() == [*before[:392], *before[:8]]


def test_random_labels_score_near_chance_unless_nothing_is_grouped():
    x, y, _ = specimens(90, dimension=400)
    assert on_vectors(*QUICK, x=x, y=y)["test"]["top1"] < 0.6
    metrics = on_vectors(*QUICK, "data.groups=none", output="loose")
    assert metrics["test"]["top1"] > 0.95
    assert metrics["out"].splitlines()[2].startswith("test without copies")
    assert all(int(a) // 5 == int(b) // 5 for a, b in metrics["near_copies"]["leaks"])


def test_evaluate_and_fuse_find_the_splits_that_kept_copies_together():
    x, y, _ = specimens(90, dimension=400)
    metrics = on_vectors(*QUICK, "sgd.refit=false", x=x, y=y)
    data = "data=vectors", "data.root=set.npz"
    found = evaluated("model=run", *data)
    assert (found["test"], found["warnings"]) == (pytest.approx(metrics["test"]), [])
    assert run("fuse", "models=[run,run]", *data, "cache_dir=cache", "output_dir=f").status == 0
    splits = [{r["path"]: r["split"] for r in table("predictions.csv", n)} for n in ("f", "run")]
    assert splits[0].items() <= splits[1].items()
    assert {*splits[0].values()} == {"val", "test"}


def test_bags_that_are_near_copies_stay_together():
    random = np.random.default_rng(0)
    for number in range(30):
        bag = random.normal(size=(40, 16))
        (folder := Path("bags", f"c{number % 3}")).mkdir(parents=True, exist_ok=True)
        for shot in range(3):
            np.save(folder / f"{number}-{shot}.npy", random.normal(bag, 0.05))
    given = "data=bags", "data.root=bags", "features.gaussians=2", "output_dir=run"
    assert run("train", *given, *FIXED, "cache_dir=cache").status == 0
    assert len({(scene_of(row["path"]), row["split"]) for row in table("predictions.csv")}) == 30


def test_an_extraction_hands_its_near_copies_on_as_groups():
    write_scenes("photos", range(15), [Image.Image.copy, SHOTS["darker"]])
    given = "data=folder", "data.root=photos", "cache_dir=cache", "output_dir=out", *TINY[:5]
    assert run("extract", *given).status == 0
    groups, paths, splits = (np.load(f"out/{name}.npy") for name in ("groups", "paths", "splits"))
    assert [*map(scene_of, groups)] == [*map(scene_of, paths)]
    assert len({*zip(groups, splits, strict=True)}) == 15


def test_the_estimators_folds_keep_near_copies_together(folds):
    x, y, groups = specimens()
    fvsvm.SVMClassifier(max_epochs=2).fit(x, y)
    assert_apart(folds, groups)
    folds.clear()
    images = [shoot(scene(number)) for number in range(18) for shoot in SHOTS.values()]
    classifier = fvsvm.ImageClassifier(FEATURES, fvsvm.SVMClassifier(max_epochs=2))
    classifier.fit(images, np.arange(90) // 5 % 3)
    assert_apart(folds, np.arange(90) // 5)


@pytest.mark.parametrize(("signal", "flatter"), [(0, True), (3, False)])
def test_a_given_split_stays_and_its_figure_without_copies_leads_if_it_is_lower(signal, flatter):
    x, y = blobs(300, 3, 600, signal=signal)
    x[200:208], y[200:208] = x[:8], y[:8]
    parts = {"x_train": x[:200], "y_train": y[:200], "x_test": x[200:], "y_test": y[200:]}
    metrics = on_vectors(*QUICK, **parts)
    rows = [row for row in table("predictions.csv") if row["split"] == "test"]
    rest = np.mean([row["label"] == row["predicted"] for row in rows[8:]])
    assert (len(rows), metrics["new_samples"]) == (100, {"test_without_copies": 92})
    assert metrics["test_without_copies"]["top1"] == pytest.approx(rest)
    assert sorted(metrics["near_copies"]["leaks"]) == [
        [f"test/{n}", f"train/{n}"] for n in range(8)
    ]
    headings = Path("run/report.html").read_text("utf-8").split("<h2>")
    assert headings[1].startswith("Test, without copies") == flatter
    assert metrics["out"].splitlines()[2].startswith("test without copies") == flatter
    assert ("leak" in warnings(metrics)) == flatter
    again = evaluated("model=run", "data=vectors", "data.root=set.npz")
    assert again["test_without_copies"] == pytest.approx(metrics["test_without_copies"])


def test_given_splits_that_share_a_group_are_also_scored_without_it():
    x, y = blobs(90, 3, 8, signal=1)
    groups, splits = np.arange(90) // 6, ["train"] * 64 + ["test"] * 26
    metrics = on_vectors(*QUICK, x=x, y=y, groups=groups, splits=splits)
    assert warnings(metrics)["shared_groups"].startswith("2 of the 26 test samples share a group")
    assert metrics["new_samples"] == {"test_without_copies": 24}


@pytest.fixture(scope="module")
def run_on_scenes(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("scenes")):
        write_scenes("photos", range(45))
        train("photos", "run", "cache", *FIXED)
        return Path.cwd()


@pytest.mark.parametrize(
    ("suffix", "shoot"),
    [("bmp", Image.Image.copy), ("jpg", SHOTS["smaller"]), ("webp", ImageOps.grayscale)],
)
def test_a_model_knows_its_photos_after_they_are_saved_again(suffix, shoot, run_on_scenes):
    shutil.copytree(run_on_scenes, ".", dirs_exist_ok=True)
    tests = {scene_of(row["path"]) for row in table("predictions.csv") if row["split"] == "test"}
    write_scenes("again", range(60), [shoot], suffix)
    evaluated("model=run", "data=folder", "data.root=again")
    scored = {scene_of(row["path"]) for row in table("predictions.csv", "scored")}
    assert scored == tests | {*range(45, 60)}
    stored = load_file("run/model.safetensors")["trained_on.fingerprints"]
    assert stored.nbytes == 32 * (45 - len(tests))


@pytest.mark.slow
def test_under_a_fixed_camera_new_photos_are_not_taken_for_old_ones():
    def write(root, numbers, suffix):
        for number in numbers:
            noisy = np.random.default_rng(number).normal(scene(0), 3).clip(0, 255).astype(np.uint8)
            Path(root, f"c{number % 2}").mkdir(parents=True, exist_ok=True)
            Image.fromarray(noisy).save(f"{root}/c{number % 2}/{number}-0.{suffix}")

    write("photos", range(40), "png")
    assert train("photos", "run", "cache", *FIXED)["samples"]["test"] == 8
    write("again", range(60), "bmp")
    assert evaluated("model=run", "data=folder", "data.root=again")["samples"]["test"] == 8 + 20


@pytest.mark.slow
def test_an_update_knows_photos_that_are_renamed_and_saved_again():
    write_scenes("photos", range(45))
    train("photos", "run", "cache", *FIXED)
    shutil.rmtree("photos")
    write_scenes("photos", range(45), [SHOTS["smaller"], SHOTS["mirrored"]], "jpg")
    assert run("train", "update=run", "output_dir=new").status == 0
    old, new = (
        {(scene_of(row["path"]), row["split"]) for row in table("predictions.csv", name)}
        for name in ("run", "new")
    )
    assert old == new
    update = json.loads(Path("new/metrics.json").read_text())["update"]
    assert (update["changed"], update["new"], update["removed"]) == (45, 45, 0)


@pytest.mark.parametrize("compression", ["none", "sq8"])
def test_after_a_removal_the_model_does_not_depend_on_what_was_removed(compression):
    x, y = blobs(150, 3, 300)
    splits, models = np.repeat(["train", "val", "test"], [90, 30, 30]), []
    fixed = *FIXED, "sgd.max_epochs=5", "sgd.early_stopping=false", f"compression={compression}"
    for sign in (1, -1):
        x[0] *= sign
        on_vectors(*fixed, output=f"old{sign}", x=x, y=y, splits=splits)
        np.savez("set.npz", x=x[1:], y=y[1:], splits=splits[1:])
        assert run("train", f"update=old{sign}", f"output_dir=new{sign}").status == 0
        models += [Path(f"{age}{sign}/model.safetensors").read_bytes() for age in ("old", "new")]
    assert models[0] != models[2]
    assert models[1] == models[3]


def test_the_cache_spares_a_second_look_at_a_photo(monkeypatch):
    write_scenes("photos", range(15))
    train("photos", "run", "cache", *FIXED)
    looked, sketch = [], duplicates.sketch_images
    monkeypatch.setattr(
        duplicates, "sketch_images", lambda each: looked.extend(each) or sketch(each)
    )
    write_scenes("photos", [15])
    train(Path("photos").rename("moved"), "other", "cache", *FIXED)
    assert looked == [Path("moved/c0/15-0.png")]


def test_the_estimators_report_leads_without_the_images_that_fit_saw():
    svm = fvsvm.SVMClassifier(eta=1, beta=1, max_epochs=3)
    classifier = fvsvm.ImageClassifier(FEATURES, svm).fit([*map(scene, range(24))], [0, 1] * 12)
    images = [*(SHOTS["darker"](scene(n)) for n in range(6)), *map(scene, range(30, 34))]
    classifier.report(images, [*classifier.predict(images[:6]), 0, 1, 0, 1], "report.html")
    page = Path("report.html").read_text("utf-8")
    assert "trained on 6 of these 10 samples" in page
    assert "4 of the samples are new to the model" in page


def test_fuse_does_not_weigh_models_on_their_own_photos_saved_again():
    write_scenes("photos", range(30))
    train("photos", "run", "cache", *FIXED)
    write_scenes("again", range(30), [SHOTS["smaller"]], "jpg")
    given = "models=[run,run]", "data=folder", "data.root=again", "cache_dir=cache", "output_dir=f"
    assert "The weights stay equal" in run("fuse", *given).err
