"""``features=auto``."""

import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fvsvm
from fvsvm.features.presets import Candidates
from fvsvm.pipeline import select_features
from fvsvm.runtime.clock import OverBudgetError
from tests.conftest import run, run_training, train

SMALL = "features.scales=1", "features.stride=8", "sgd.eta=1", "loss.beta=1"


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    """Noise in two colours of one brightness, which SIFT cannot tell apart."""
    root, random = tmp_path_factory.mktemp("colours"), np.random.default_rng(0)
    for name, tint in (("red", (40, -20, 0)), ("green", (-40, 20, 0))):
        (root / name).mkdir()
        for number in range(20):
            pixels = random.normal(128, 20, (48, 48, 1)) + tint
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
                root / name / f"{number}.png"
            )
    return root


def auto(presets):
    return "features=auto", f"features.presets=[{presets}]", "features.max_pixels=4096", *SMALL


def test_it_keeps_the_best_preset_and_passes_over_a_missing_network(colours, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    metrics = train(colours, "run", "cache", *auto("fv_small,cnn,fv_best,fv"))
    compared = metrics["features"]["compared"]
    assert (metrics["features"]["chosen"], metrics["test"]["top1"]) == ("fv_best", 1)
    assert [each["value"] is None for each in compared] == [False, True, False, True]
    assert compared[0]["value"] < 0.8 < compared[2]["value"]
    assert ["timm" in compared[1]["note"], "no mistake" in compared[3]["note"]] == [True, True]
    assert metrics["features"]["samples"] == metrics["samples"]["val"]
    again = run_training(colours, "run", "cache", *auto("fv_small,cnn,fv_best,fv"))
    assert "already finished" in again.err
    (line,) = [line for line in again.out.splitlines() if "chosen" in line]
    assert line.split() == ["fv_best", "100.0%", f"{compared[2]['milliseconds']:.1f}", "chosen"]
    train(colours, "named", "cache", "features=fv_best", *auto("")[2:])
    files = [Path(folder, "model.safetensors").read_bytes() for folder in ("run", "named")]
    assert files[0] == files[1]


def test_the_comparison_sees_no_test_sample_and_keeps_to_the_budget(colours, monkeypatch):
    tried, train_model = [], select_features.train_model

    def short_of_time(manifest, settings, workspace, **options):
        tried.append((len(manifest.rows("test")), workspace.deadline.budget))
        if "color" in settings.features.descriptors:
            raise OverBudgetError("time_budget is too short")
        return train_model(manifest, settings, workspace, **options)

    monkeypatch.setattr(select_features, "train_model", short_of_time)
    metrics = train(colours, "run", "cache", *auto("fv_small,fv_best"), "time_budget=1000")
    tests, budgets = zip(*tried, strict=True)
    assert (tests, budgets[0] < 500 < budgets[1] < budgets[2] == 1000) == ((0, 0, 8), True)
    assert metrics["overrides"].startswith("features=fv_small ")
    (warning,) = metrics["warnings"]
    assert (warning["kind"], "fv_best" in warning["message"]) == ("cut_short", True)


def test_the_estimator_takes_it(colours):
    paths = sorted(colours.glob("*/*"))
    labels = [path.parent.name for path in paths]
    small = {"gaussians": 2, "scales": 1, "vocabulary_descriptors": 2000, "max_pixels": 4096}
    features = {"preset": "auto", "presets": ["fv_small", "fv_best"]} | small
    classifier = fvsvm.ImageClassifier(features, fvsvm.SVMClassifier(eta=1, beta=1, max_epochs=3))
    assert classifier.fit(paths[::2], labels[::2]).score(paths[1::2], labels[1::2]) > 0.85
    with pytest.raises(fvsvm.FvsvmError, match="name a preset"):
        fvsvm.ImageEncoder("auto").fit(paths)


def test_the_presets_suit_the_data_and_a_networks_keys_reach_only_networks():
    usual = Candidates.of({})
    assert list(usual.suited(100, is_bags=True)) == ["fv_bags", "fv", "bov"]
    few, many = (list(usual.suited(n, is_bags=False)) for n in (20, 10_000))
    assert few.index("cnn") < few.index("standard")
    assert many[:3] == ["fv_small", "standard", "fv_best"]
    found = Candidates.of({"network": "n", "gaussians": 3}).suited(100, is_bags=False)
    assert {name for name, each in found.items() if each.network} == {"cnn"}
    assert {each.gaussians for each in found.values()} == {3}


@pytest.mark.parametrize(
    ("command", "arguments", "cause"),
    [
        ("extract", [], "name a preset"),
        ("train", ["features.presets=[fv,nothing]"], "features.presets"),
        ("train", ["features.gaussians=0"], "features.gaussians=0"),
        ("train", ["features.from_model=run"], "leave out features.from_model"),
    ],
)
def test_what_cannot_be_compared_is_refused_in_one_line(command, arguments, cause):
    result = run(command, "features=auto", "cache_dir=cache", *arguments)
    assert (result.status, len(result.err.splitlines()), cause in result.err) == (1, 1, True)
