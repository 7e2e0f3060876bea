"""Configs compose, and bad input gets one line before any long work."""

import dataclasses
import functools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import fvsvm
from fvsvm.cli import catalog
from fvsvm.cli.arguments import for_hydra
from fvsvm.cli.config import EvaluateCommand, TrainCommand
from fvsvm.cli.predict import PredictCommand
from fvsvm.cli.schema import build
from fvsvm.data.sources.registry import SOURCES
from fvsvm.data.sources.torchvision_sets import SETS
from fvsvm.features.config import FeatureSettings
from fvsvm.features.presets import parse_features
from fvsvm.runtime.files import CONF, digest
from fvsvm.store.compression import CompressionSettings
from fvsvm.svm.config import OneVsRestSettings
from fvsvm.svm.losses import loss_schemas
from fvsvm.training.config import SgdSettings
from tests.conftest import Result, run, run_training

GROUPS = catalog.groups_of("train")  # tests/studies has the studies
# One loop makes the configs of torchvision's sets, so a small set and a large one stand for all.
ALIKE = {name.lower() for name in SETS} - {"cifar10", "dtd"}
CHOICES = [f"{g}={name}" for g in GROUPS for name in catalog.choices(g) if name not in ALIKE]


@functools.cache
def composed(name, *overrides):
    """Shared between tests, which must not change it."""
    catalog.register()
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return compose(name, list(overrides))


def recipe(*overrides):
    root = ["data.root=x"] * any(each.startswith("data=") for each in overrides)
    return build(TrainCommand, composed("train", *overrides, *root)).settings()


@pytest.mark.parametrize("choice", CHOICES)
def test_every_config_composes_into_valid_settings(choice):
    has_root = choice.startswith("data=") and choice != "data=digits"
    needed = {"data=list": ["data.train=x"], "data=torchvision": ["data.dataset=DTD"]}
    root = ["data.root=x", *needed.get(choice, [])] if has_root else []
    command = build(TrainCommand, composed("train", choice, *root))
    assert command.source().name == (choice[5:] if root else "digits")
    assert digest(command.result_settings())  # which JSON can therefore hold
    assert (command.settings().features is None) == (choice in ("data=vectors", "features=auto"))


def test_every_source_has_a_config():
    assert sorted(SOURCES) == catalog.choices("data")


def test_the_other_commands_compose():
    assert build(PredictCommand, composed("predict", "model=m", "input=i")).top_k == 5
    assert build(EvaluateCommand, composed("evaluate", "model=m")).source().name == "digits"


def test_titles_and_lists_of_paths_arrive_as_typed():
    typed = "data=list", "data.label_column=Größe (cm)", "data.path_column=2", "models=[a,b [1]]"
    config = composed("fuse", *map(for_hydra, typed))
    assert (config.data.label_column, config.data.path_column) == ("Größe (cm)", 2)
    assert config.models == ["a", "b [1]"]


def test_the_papers_preset_has_its_dimension():
    assert recipe("features=fv").features.dimension(128) == 131_072


@pytest.mark.parametrize("choice", [c for c in CHOICES if c.startswith(("data", "loss", "comp"))])
def test_a_yaml_file_has_the_keys_and_defaults_of_its_dataclass(choice):
    group, name = choice.split("=")
    schemas = {"data": SOURCES, "loss": loss_schemas()}
    schema = schemas[group][name] if group in schemas else CompressionSettings
    written = OmegaConf.to_container(composed("train", choice)[group])
    defaults = {
        each.name: each.default_factory() if callable(each.default_factory) else each.default
        for each in dataclasses.fields(schema)
    }
    assert written.keys() == defaults.keys() or (group, written) == ("compression", {"name": name})
    for key in written.keys() - {"name", "dataset", "options"}:
        assert written[key] in (defaults[key], "???"), key


def test_the_commands_and_the_estimator_have_the_defaults_of_the_dataclasses():
    assert recipe("features=fv").features == FeatureSettings()
    assert recipe().sgd == SgdSettings()
    arguments, keys = fvsvm.SVMClassifier().get_params(), dataclasses.asdict(SgdSettings())
    assert {key for key in keys if arguments[key] != keys[key]} == {
        "dtype",
        "refit",
    }  # as documented


@pytest.mark.parametrize("preset", catalog.choices("features"))
def test_python_reads_a_preset_as_the_command_does(preset):
    expected = build(TrainCommand, composed("train", f"features={preset}")).wanted_features
    assert repr(parse_features(preset)) == repr(expected)  # 1 is not 1.0 in a hash


@pytest.mark.parametrize(
    ("key", "wanted"),
    [("position", "true or false"), ("intra", "true or false"), ("nodata", "a number")],
)
def test_a_key_that_may_be_null_names_its_type(key, wanted):
    with pytest.raises(fvsvm.FvsvmError, match=f"features.{key}=maybe .*: use {wanted}"):
        build(FeatureSettings, {key: "maybe"}, "features")


def assert_refused(result, *words):
    assert (result.status, result.out) == (1, "")
    assert len(result.err.splitlines()) == 1, result.err
    assert all(word in result.err for word in words), result.err
    assert not Path("run").exists()
    assert not any(path.is_file() for path in Path().glob("cache/**/*"))


@pytest.mark.parametrize(
    ("argument", "cure"),
    [
        ("sgd.etaa=1", "did you mean sgd.eta?"),
        ("eta=1", "did you mean sgd.eta?"),
        ("los=mul", "did you mean loss?"),
        ("+sgd.etaa=1", "no setting sgd.etaa"),
        ("+typo=1", "no setting typo"),
        ("loss=hinge", "mul, ovr, rnk, softmax"),
        ("loss", "key=value"),
        ("loss=ovr,mul", "--multirun"),
        ("sgd.eta=0", "auto, or a number"),
        ("data.hierarchy=absent", "no hierarchy file"),
        ("sgd.batch_size=1.5", "whole number"),
        ("sgd.max_epochs=null", "whole number"),
        ("sgd=3", "sgd.<key>=<value>"),
        ("features.pca_dim=0", "from 1"),
        ("features.regions=[0x1]", "[1x1,3x1]"),
        ("data.val_fraction=1", "below 1"),
        ("compression=pq", "compression=sq8 or none"),
        ("seed=-1", "from 0"),
        ("threads=0", "from 1"),
        ("trainer.accelerator=tpu", "auto, cpu, gpu"),
        ("trainer.devices=0", "a count for each machine"),
        ("trainer.num_nodes=2", "torchrun or srun"),
        ("callbacks.a.b=1", "+callbacks.a.b"),
        ("+callbacks.a._target_=lightning.Absent", "callbacks.a"),
        ("data.root=absent", "does not exist"),
        ("output_dir=/dev/null/run", "another output_dir"),
        ("cache_dir=/dev/null/cache", "another cache_dir"),
    ],
)
def test_a_bad_setting_names_its_cure(argument, cure, trained):
    assert_refused(run_training(trained.photos, "run", "cache", *argument.split()), cure)


@pytest.mark.parametrize(
    ("schema", "values", "cure"),
    [
        (OneVsRestSettings, {"name": "ovr", "beta": -1}, "above 0"),
        (SgdSettings, {"eta": float("nan")}, "auto, or a number"),
        (SgdSettings, {"eta": "fast"}, "auto, or a number"),
        (SgdSettings, {"weight_decay": -1}, "auto, 0"),
        (SgdSettings, {"schedule": "decaying"}, "needs λ > 0"),
        (SgdSettings, {"class_weight": 2}, "balanced"),
        (SgdSettings, {"batch_size": 0}, "from 1"),
        (SgdSettings, {"dtype": "half"}, "float32, float64"),
        (SgdSettings, {"metric": "f1"}, "top1"),
        (FeatureSettings, {"pca_dim": None, "whiten": True}, "features.whiten=false"),
        (FeatureSettings, {"gradients": "weight", "intra": True}, "means or variances"),
        (FeatureSettings, {"max_pixels": 9}, "from 576"),
    ],
)
def test_a_class_of_settings_names_the_cure_of_a_bad_value(schema, values, cure):
    with pytest.raises(fvsvm.FvsvmError, match=re.escape(cure)):
        schema(**values)


def test_a_key_of_another_choice_names_that_choice():
    assert_refused(run("train", "data.root=photos"), "add data=", "data=folder")
    assert_refused(run("train", "loss=mul", "loss.beta=2"), "loss=ovr")
    assert_refused(run("train", "data=folder"), "data.root is required")


def test_a_gpu_that_is_not_there(trained, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    result = run_training(trained.photos, "run", "cache", "trainer.accelerator=gpu")
    assert_refused(result, "GPU", "trainer.accelerator=cpu")


def test_folders_that_hold_too_little(trained):
    Path("photos/empty").mkdir(parents=True)
    assert_refused(run_training("photos", "run", "cache"), "no photos", "one folder per class")
    Path("photos/empty").rmdir()
    shutil.copytree(trained.photos / "down", "photos/down")
    assert_refused(run_training("photos", "run", "cache"), "only one class", "two or more")
    assert_refused(run_training("photos/down", "run", "cache"), "no class folders")


@pytest.mark.slow
@pytest.mark.parametrize(
    "command", ["train", "predict", "evaluate", "extract", "fuse", "export", "study", "cache"]
)
def test_the_modules_run_as_commands(command):
    start = [sys.executable, "-m", f"fvsvm.{command}"]
    timed = [sys.executable, "-X", "importtime", *start[1:], "--help"]
    shown = subprocess.run(timed, capture_output=True, text=True, check=True)
    assert f"python -m fvsvm.{command}" in shown.stdout
    assert re.search(r"\| +hydra$", shown.stderr, re.M)
    assert not re.search(r"\| +(torch|numpy)$", shown.stderr, re.M)  # which take seconds
    failed = subprocess.run([*start, "typo=1"], capture_output=True, text=True)
    assert_refused(Result(failed.returncode, failed.stdout, failed.stderr), "typo")
    assert not list(Path().iterdir())
