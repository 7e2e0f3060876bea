"""The presets, the switches and the codecs, through whole runs."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fvsvm
from fvsvm.features.config import FeatureSettings
from fvsvm.pipeline import encoders, scoring
from fvsvm.training import trial
from tests.conftest import ANGLES, NO_SEARCH, run, run_training, stripes, train, write_photos

SMALL = "features.max_pixels=4096", "features.min_pixels=0"


def rows_of(folder, split):
    with Path(folder, "predictions.csv").open() as file:
        return [row for row in csv.DictReader(file) if row["split"] == split]


def assert_reloads(folder):
    rows = rows_of(folder, "test")
    found = fvsvm.load(folder).decision_function([row["path"] for row in rows]).max(1)
    np.testing.assert_allclose(found, [float(row["score"]) for row in rows], atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "dimension"),
    [
        ("features=bov features.gaussians=16 compression=sq8", 64),
        ("features=bov features.gaussians=16 features.assignment=hard", 64),
        ("features=vlad", 128),
        ("features=fv_vlfeat", 360),
        ("features.whiten=true features.intra=true", 256),
        ("features=fv_texture features.position=true features.gradients=weight+mean", 38),
        ("features.power=1 features.l2=false features.pca_dim=null", 2048),
    ],
)
def test_each_representation_learns_and_is_saved_whole(settings, dimension, trained):
    metrics = train(trained.photos, "run", "cache", *SMALL, *settings.split())
    assert metrics["test"]["top1"] == 1
    assert fvsvm.load("run").transform(stripes(0, 0)).shape == (1, dimension)
    assert_reloads("run")


def tinted(root):
    """Two shapes by two tints of equal brightness, so that each channel knows half."""
    for shape in ("across", "down"):
        for tint, shift in (("red", [30, -15, 0]), ("green", [-30, 15, 0])):
            (root / f"{shape} {tint}").mkdir(parents=True)
            for number in range(20):
                pixels = np.asarray(stripes(ANGLES[shape], number + 99 * (tint == "red"))) + shift
                image = Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
                image.save(root / f"{shape} {tint}" / f"{number}.png")
    return root


@pytest.mark.parametrize(
    "more", [[], pytest.param(["data.val_fraction=0"], marks=pytest.mark.slow)]
)
def test_colour_is_fused_with_sift(more, tmp_path, monkeypatch):
    photos, settings = tinted(tmp_path / "photos"), ["features=fv_color", *SMALL, *more]
    (photos / "down red" / "3.png").write_text("damaged")
    metrics = train(photos, "run", "cache", *settings)
    sift, color = metrics["channels"]
    assert metrics["test"]["top1"] == 1 > sift["test"]["top1"] + 0.2
    assert color["share"] == pytest.approx(1 - sift["share"])
    assert color["share"] > 0.5
    assert_reloads("run")
    monkeypatch.setattr(scoring, "fits_uncompressed", lambda *_: False)
    streamed = train(photos, "streamed", "cache", *settings)
    assert streamed["channels"] == metrics["channels"]


def test_grey_photos_in_the_colour_channel(photos):
    for path in photos.glob("*/*.png"):
        Image.open(path).convert("L").save(path)
    metrics = train(photos, "run", "cache", "features=fv_color", *SMALL, *NO_SEARCH)
    assert metrics["test"]["top1"] == 1
    assert np.isfinite(fvsvm.load("run").predict_proba(stripes(0, 0))).all()


def test_mirrored_copies_teach_the_other_slant(tmp_path):
    photos = write_photos(tmp_path / "photos/train", classes={"up": np.pi / 2, "slant": np.pi / 3})
    write_photos(
        tmp_path / "photos/test", classes={"up": np.pi / 2, "slant": np.pi * 2 / 3}, first=50
    )
    margins = []
    for mirror in ("false", "true"):
        metrics = train(photos.parent, mirror, "cache", f"features.mirror={mirror}")
        scores = fvsvm.load(mirror).decision_function(photos.parent.glob("test/slant/*"))
        margins.append((scores[:, 0] - scores[:, 1]).mean())
    assert metrics["test"]["top1"] > 0.9
    assert metrics["samples"]["train"] + metrics["samples"]["val"] == 20
    assert margins[1] > margins[0] + 0.5


def test_a_held_out_photos_mirror_is_never_trained_on(trained, monkeypatch):
    folds, start = [], trial.Trial.start
    monkeypatch.setattr(trial.Trial, "start", lambda t, c: folds.extend(t.folds) or start(t, c))
    train(trained.photos, "run", "cache", "features.mirror=true")
    assert len(folds) > 5
    for fold in folds:
        assert sorted(fold.train.mirrored().ids) == sorted(fold.train.originals().ids)
        if fold.val:
            assert len(fold.val.originals()) == len(fold.val)
            assert not np.isin(fold.val.ids, fold.train.ids).any()
    assert (len(folds[-1].train), len(folds[-1].train.originals())) == (48, 24)  # the refit


def test_each_channel_has_its_own_pca_gaussians_and_regions(trained):
    own = "pca_dim=8", "gaussians=3", "regions=[2x1]"
    settings = [f"features.channels.color.{each}" for each in own]
    metrics = train(trained.photos, "run", "cache", "features.descriptors=[sift,color]", *settings)
    sift, color = fvsvm.load("run").channels
    assert (sift.weight.shape, color.weight.shape) == ((3, 2 * 16 * 2 * 4), (3, 2 * 8 * 3 * 2))
    assert metrics["test"]["top1"] == 1
    assert " ".join(settings[:2]) in Path("run/report.html").read_text("utf-8")
    assert_reloads("run")
    shared = run_training(trained.photos, "run", "cache", "features.descriptors=[sift,color]")
    assert "holds a run with other settings" in shared.err


def test_channels_may_differ_in_their_coder_and_patches(trained):
    settings = [f"features.channels.color.{each}" for each in ("coder=mean", "stride=8")]
    both = "features.descriptors=[sift,color]"
    train(trained.photos, "run", "cache", both, *settings, *NO_SEARCH)
    model = fvsvm.load("run")
    assert [channel.weight.shape[1] for channel in model.channels] == [256, 4 * 96]
    alone = fvsvm.load(trained.folder).transform(stripes(0, 0))
    np.testing.assert_array_equal(model.transform(stripes(0, 0))[:, :256], alone)


def test_the_coders_switches_share_a_vocabulary(trained, monkeypatch):
    monkeypatch.setattr(encoders, "fit_vocabulary", lambda *_: pytest.fail("learned again"))
    train(trained.photos, "run", trained.cache, "features.power=1", "features.regions=2x2")
    assert_reloads("run")


@pytest.mark.slow
def test_more_compression_is_smaller_and_coarser():
    random = np.random.default_rng(0)
    np.savez("set.npz", x=random.normal(size=(600, 32)), y=np.arange(600) % 2)
    found = []
    for choice in ("none", "sq8", *(f"pq compression.ratio={r}" for r in (16, 32, 64))):
        data = "data=vectors data.root=set.npz cache_dir=cache output_dir=run overwrite=true"
        result = run("train", *f"{data} sgd.max_epochs=2 compression={choice}".split())
        found.append(json.loads(Path("run/metrics.json").read_text())["storage"])
    assert [each["bytes_per_vector"] for each in found[1:]] == [32, 8, 4, 2]
    assert [each["ratio"] for each in found[1:]] == [4, 16, 32, 64]
    none, sq8, *pq = (each["distortion"] for each in found)
    assert none == 0 < sq8 < 1e-3 < pq[0] < pq[1] < pq[2] < 1
    # No 8 bits describe 8 new Gaussian values better than 2^-2, though they do the training ones.
    assert pq[1] > 0.25
    assert "1/64 of the size" in result.out


@pytest.mark.parametrize(
    ("settings", "cure"),
    [
        ("compression=pq", "needs 256 training samples"),
        ("compression=pq features.pca_dim=3 features.regions=1x1", "a multiple of 8"),
        ("compression=pq compression.ratio=8", "16, 32 or 64"),
        ("features.channels.sift.whiten=maybe", "true or false"),
        ("features.from_model=absent", "no model at absent"),
        (
            "features.gaussians=16384 features.regions=8x8 features.vocabulary_descriptors=99999",
            "exceed",
        ),
    ],
)
def test_bad_settings_name_the_cure_before_any_work(settings, cure, trained):
    result = run_training(trained.photos, "run", "cache", *settings.split())
    assert (result.status, len(result.err.splitlines())) == (1, 1)
    assert cure in result.err


@pytest.mark.parametrize(
    ("values", "cure"),
    [
        ({"gradients": ["mean", "skew"]}, "weight, mean, variance"),
        ({"descriptors": ["hog"]}, "sift, color, cnn"),
        ({"network": "resnet18"}, "features=cnn"),
        ({"power": 2}, "up to 1"),
        ({"channels": {"color": {"gaussians": 2}}}, "add it to features.descriptors"),
        ({"channels": {"sift": {"gausians": 2}}}, "did you mean gaussians?"),
        ({"channels": {"sift": {"gaussians": 0}}}, "features.channels.sift.gaussians=0 is not"),
        ({"channels": {"sift": {"mirror": True}}}, "use features.mirror"),
        ({"channels": {"sift": {"network": "resnet18"}}}, "for the cnn channel"),
        ({"channels": {"sift": 2}}, "a channel's own keys"),
    ],
)
def test_bad_features_name_the_cure(values, cure):
    with pytest.raises(fvsvm.FvsvmError, match=re.escape(cure)):
        FeatureSettings(**values)


def test_bags_train_and_predict(trained):
    random = np.random.default_rng(0)
    for name, spread in (("calm", 1), ("wild", 2)):
        Path("bags", name).mkdir(parents=True)
        for number in range(20):
            np.save(f"bags/{name}/{number}.npy", spread * random.normal(size=(20 + number, 3)))
    np.save("bags/calm/empty.npy", np.empty((0, 3)))
    data = "data=bags", "data.root=bags", "cache_dir=cache"
    assert run("train", *data, "features.gaussians=2", "output_dir=run").status == 0
    model = fvsvm.load("run")
    bags = [3 * random.normal(size=(50, 3)), "bags/calm/3.npy"]
    assert model.predict(bags).tolist() == ["wild", "calm"]
    assert not model.transform(np.empty((0, 3))).any()
    assert len(run("predict", "model=run", "input=bags", "top_k=1").out.splitlines()) == 42
    assert run("evaluate", "model=run", *data).status == 0
    assert "takes photos" in run("evaluate", f"model={trained.folder}", *data).err
    assert "too few for 5000 Gaussians" in run("train", *data, "features.gaussians=5000").err
    assert "flips images" in run("train", *data, "features.mirror=true").err
