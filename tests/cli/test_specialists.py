"""Deep, many-banded and large images, and sets in archives, from training to prediction."""

import csv
import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import fvsvm
from fvsvm.features.presets import parse_preset
from fvsvm.model import tiles
from tests.conftest import TINY, run, run_training, stripes, train
from tests.data.sets import packed, write

SMALL = {"preset": "fv_small", "gaussians": 2, "pca_dim": 16, "vocabulary_descriptors": 3000}
QUICK = fvsvm.SVMClassifier(eta=1.0, max_epochs=4)


def table(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_the_range_is_saved_in_the_model(photos):
    for file in list(photos.glob("*/*.png")):
        values = 29_000 + np.asarray(Image.open(file).convert("L"), np.float32)
        tifffile.imwrite(file.with_suffix(".tif"), values)
        file.unlink()
    assert train(photos, "run", "cache")["test"]["top1"] > 0.8
    tifffile.imwrite("whole.tif", values)
    values[:2, :2], values[9, 9] = -9999, 1e6
    tifffile.imwrite("holed.tif", values, extratags=[(42113, "s", 0, "-9999", True)])
    whole, holed = fvsvm.load("run").transform(["whole.tif", "holed.tif"])
    assert whole @ holed > 0.9


def test_the_colour_descriptor_sees_every_band():
    random, labels = np.random.default_rng(0), np.arange(24) % 2
    images = random.normal(500, 50, (24, 32, 32, 5)).astype(np.uint16)
    images[labels == 1, ..., 4] += 100
    features = SMALL | {"descriptors": ["color"], "min_pixels": 0}
    fitted = fvsvm.ImageClassifier(features, QUICK, random_state=0).fit(images[:16], labels[:16])
    fitted.save("model.safetensors")
    model = fvsvm.load("model.safetensors")
    assert model.predict(images[16:]).tolist() == labels[16:].tolist()
    assert model.predict(images[17]).tolist() == [1]
    fitted.set_params(features__bands=[1, 2]).fit(images[:16], labels[:16])
    images[17, ..., 2:] = images[16, ..., 2:]
    images[17, ..., :2], first = images[16, ..., :2], fitted.decision_function(images[16:17])
    images[17, ..., 4] = 0
    np.testing.assert_array_equal(fitted.decision_function(images[17:18]), first)


def frame(number, place=None):
    """Noise, perhaps with a small patch of stripes."""
    pixels = np.random.default_rng(number).normal(128, 12, (200, 260)).astype(np.uint8)
    if place is not None:
        patch = np.asarray(stripes(0.8, number).convert("L"))[:24, :24]
        pixels[place[0] : place[0] + 24, place[1] : place[1] + 24] = patch
    return Image.fromarray(pixels)


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    base, random = tmp_path_factory.mktemp("tiled"), np.random.default_rng(0)
    for name in ("flawed", "sound"):
        (base / "frames" / name).mkdir(parents=True)
    for number in range(15):
        frame(number).save(base / f"frames/sound/{number}.png")
        frame(100 + number, random.integers(0, 170, 2)).save(base / f"frames/flawed/{number}.png")
    (base / "frames/sound/cut.png").write_bytes(b"\x89PNG")
    counted, pool = [], tiles.Pool
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiles, "Pool", lambda *given: counted.append(1) or pool(*given))
        metrics = train(base / "frames", base / "run", base / "cache", "features.tile=48")
    return base, metrics, len(counted)


def test_validation_weighs_the_poolings_after_one_pass_over_the_tiles(tiled):
    _, metrics, passes = tiled
    shares = {channel["name"]: channel["share"] for channel in metrics["channels"]}
    assert shares.keys() == {"sift spots", "sift max", "sift mean"}
    assert shares["sift mean"] < 0.3
    assert (metrics["test"]["top1"], len(metrics["skipped"]), passes) == (1, 1, 30)


@pytest.mark.parametrize(
    ("given", "gaussians"),
    [({"tile": 64}, 32), ({"tile": 64, "preset": "fv"}, 256), ({"tile": None}, 64)],
)
def test_tiles_take_the_small_preset_unless_one_is_named(given, gaussians):
    assert parse_preset(given).gaussians == gaussians
    words = [
        f"features.{key}={value or 'null'}".replace(".preset", "") for key, value in given.items()
    ]
    assert f"gaussians: {gaussians}\n" in run("train", "data=folder", *words, "--cfg", "job").out


def test_predict_and_the_heat_map_say_where(tiled):
    frame(999, (150, 20)).save("new.png")
    done = run("predict", f"model={tiled[0]}/run", "input=new.png", "heat_maps=maps", "top_k=1")
    (row,) = table(done.out)
    left, top, right, bottom = (int(row[key]) for key in ("xmin", "ymin", "xmax", "ymax"))
    assert row["label"] == "flawed"
    assert (left < 32 < right, top < 162 < bottom, right - left) == (True, True, 48)
    assert Path("maps/new.png.heat.png").is_file()
    model = fvsvm.load(tiled[0] / "run")
    why = model.explain("new.png")
    assert float(row["score"]) == pytest.approx(model.decision_function("new.png").max(), abs=1e-5)
    assert why.parts.sum() + why.bias == pytest.approx(float(row["score"]), abs=1e-4)
    y, x = np.unravel_index(why.heat.argmax(), why.heat.shape)
    assert np.hypot(y * 200 / len(why.heat) - 162, x * 200 / len(why.heat) - 32) < 48


def test_one_pooling_gives_its_own_columns_of_all(tiled):
    given = "data=folder", f"data.root={tiled[0]}/frames", f"cache_dir={tiled[0]}/cache", *TINY[:5]
    done = run("extract", *given, "features.tile=48", "features.pooling=mean", "output_dir=v")
    assert done.status == 0, done.err
    every = fvsvm.load(tiled[0] / "run").transform(np.load("v/paths.npy")[:2])
    np.testing.assert_allclose(np.load("v/vectors.npy")[:2], every[:, -64:], atol=1e-6)


def test_an_archive_gives_its_folders_run_and_its_damage_is_listed(trained):
    files = {f"{p.parent.name}/{p.name}": p.read_bytes() for p in trained.photos.glob("*/*")}
    write({"set.tar": packed(files), "new.zip": packed(files | {"down/cut.png": b"1"}, ".zip")})
    train("set.tar", "run", "cache")
    (own,), (folders,) = (fvsvm.load(each).channels for each in ("run", trained.folder))
    assert own.weight.equal(folders.weight)
    done = run("predict", "model=run", "input=new.zip", "top_k=1", "heat_maps=maps")
    errors = {row["path"]: row["error"] for row in table(done.out) if row["error"]}
    assert errors == {"new.zip/down/cut.png": "not an image in a supported format"}
    assert len([*Path("maps").glob("*/*.png.heat.png")]) == 30
    assert not list(Path("cache").rglob("*.png"))


def test_boxes_train_in_their_images_groups(photos):
    files = sorted(photos.glob("*/*"))
    lines = (f"{f},{f.parent.name},0,{y},36,{y + 32}\n" for f in files for y in (0, 32))
    Path("boxes.csv").write_text("path,label,xmin,ymin,xmax,ymax\n" + "".join(lines))
    done = run("train", "data=list", "data.train=boxes.csv", *TINY, "cache_dir=c", "output_dir=run")
    assert done.status == 0, done.err
    splits = {}
    for row in table(Path("run/predictions.csv").read_text()):
        splits.setdefault(row["path"].partition("#xywh=")[0], []).append(row["split"])
    assert {(len(each), len(set(each))) for each in splits.values()} == {(2, 1)}


def test_masks_are_left_out_with_a_warning(photos):
    for file in list(photos.glob("*/*.png")):
        for suffix in (".bmp", ".gif"):
            Image.new("L", (72, 64)).save(file.with_suffix(suffix))
    metrics = train(photos, "run", "cache", "sgd.eta=1")
    assert sum(metrics["samples"].values()) == 30
    assert [each["kind"] for each in metrics["warnings"]] == ["masks"]
    metrics = train(photos, "clean", "cache", "data.exclude=[*.bmp,*.gif]", "sgd.eta=1")
    assert (sum(metrics["samples"].values()), metrics["warnings"]) == (30, [])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([f"{n}/a.png" for n in range(20)], "seem to be ids"),
        (["train/a/1.png", "train/b/1.png", "test/c/1.png"], "No class of the test"),
        (["train/a/1.png", "train/b/1.png", "val/images/1.png"], "No class of the val"),
        (["train/1.png", "test/1.png"], "Not all of test, train"),
    ],
)
def test_labels_that_cannot_be_meant_stop_the_run(names, message):
    write(dict.fromkeys(names, b""), "set")
    assert message in run_training("set", "run", "cache").err


@pytest.mark.parametrize("name", ["a${oc.env:HOME}", "b${", r"c\${x}"])
def test_a_path_is_taken_as_typed(name):
    np.savez(f"{name}.npz", x=np.eye(10).repeat(2, 0), y=np.arange(20) % 2)
    given = "data=vectors", f"data.root={name}.npz", "cache_dir=c", "sgd.eta=1", "sgd.max_epochs=1"
    done = run("train", *given, f"output_dir={name}-${{seed}}-${{hydra:job.name}}")
    assert done.status == 0, done.err
    (folder,) = Path().glob("*/metrics.json")
    assert folder.parent.name.startswith(f"{name}-0-")
    assert "${hydra" not in folder.parent.name
    assert "already finished" in run("train", *given, f"output_dir={folder.parent}").err
