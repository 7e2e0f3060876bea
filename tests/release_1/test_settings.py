"""Release 1's commands, keys, defaults and choices are all still there."""

import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import yaml

import fvsvm
from tests.conftest import run
from tests.release_1.record import FOLDER, OLD_BEST, SURFACE, changes, succeed

COMMANDS, GROUPS, RUNS = SURFACE["commands"], SURFACE["groups"], SURFACE["runs"]
DEFAULT_FEATURES = {
    data: preset for preset, names in SURFACE["default features"].items() for data in names.split()
}
# Each group's choices are all tried in one command, and these in the others.
SOME = {"data": ["folder", "vectors", "cifar10"], "features": ["fv_best"]}


def as_then(arguments):
    return [*arguments, *OLD_BEST] if "features=fv_best" in arguments else arguments


def settings(command, *arguments):
    return yaml.safe_load(succeed(command, *as_then(arguments), "--cfg", "job").out)


def choices_to_try():
    for command, known in COMMANDS.items():
        for group in known["groups"]:
            is_home = command == ("study" if group == "study" else "train")
            for choice in GROUPS[group] if is_home else SOME[group]:
                yield command, group, choice


def wanted_settings(command, **chosen):
    known = COMMANDS[command]
    choices = known["groups"] | chosen
    wanted = dict(known["keys"])
    if "features" in choices and "features" not in chosen:
        choices["features"] = DEFAULT_FEATURES[choices["data"]]
    for group, choice in choices.items():
        if choice != "nothing":
            wanted[group] = GROUPS[group][choice]
    return wanted


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_starts_as_a_module_and_keeps_its_keys_and_defaults(command):
    words = sys.executable, "-m", f"fvsvm.{command}", "--cfg", "job"
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert changes(wanted_settings(command), yaml.safe_load(done.stdout)) == []


@pytest.mark.parametrize(("command", "group", "choice"), list(choices_to_try()))
def test_a_choice_keeps_its_values_and_default_features(command, group, choice):
    found = settings(command, f"{group}={choice}")
    assert changes(wanted_settings(command, **{group: choice}), found) == []


def test_ready_made_vectors_get_no_features():
    assert not settings("train", "data=vectors")["features"]


def test_a_key_changes_one_value_of_a_choice_wherever_it_stands():
    keys = "features.gaussians=7", "data.options.split=letters", "data.root=sets"
    wanted = wanted_settings("train", data="emnist")
    wanted["features"] = wanted["features"] | {"gaussians": 7}
    wanted["data"] = wanted["data"] | {"root": "sets", "options": {"split": "letters"}}
    assert changes(wanted, settings("train", *keys, "data=emnist")) == []
    assert changes(wanted, settings("train", "data=emnist", *keys)) == []


def test_a_preset_replaces_the_default_features_wherever_it_stands():
    wanted = wanted_settings("train", data="cifar10", features="bov")
    assert changes(wanted, settings("train", "features=bov", "data=cifar10")) == []
    assert changes(wanted, settings("train", "data=cifar10", "features=bov")) == []


@pytest.mark.parametrize("command", ["train", "extract", "study"])
def test_help_lists_the_choices(command):
    text = re.sub(r",\s+", ",", succeed(command, "--help").out)
    for group in COMMANDS[command]["groups"]:
        lists = re.findall(rf"^ *{group}: (\S+)$", text, re.M)
        listed = {name for each in lists for name in each.split(",")}
        assert GROUPS[group].keys() - listed == set()


@pytest.mark.parametrize("choice", ["caltech101", "cifar10", "dtd", "emnist", "svhn"])
def test_a_public_set_is_looked_for_under_its_own_name(choice):
    Path("empty").mkdir()
    result = run("train", f"data={choice}", "data.root=empty", "cache_dir=cache")
    assert result.status == 1
    assert f"cannot open {GROUPS['data'][choice]['dataset']} " in result.err


@pytest.mark.parametrize(("arguments", "name"), RUNS["finished"].items())
def test_a_finished_run_is_still_recognised(arguments, name):
    """Any run's files stand in for this one's, since only its name is compared."""
    config = Path(shutil.copytree(FOLDER.parent / "format_1/run", "run"), "config.yaml")
    config.write_text(f"# run {name}\n" + config.read_text().partition("\n")[2])
    result = succeed("train", *as_then(arguments.split()), "output_dir=run", "cache_dir=cache")
    assert "already finished" in result.err


@pytest.mark.slow
def test_a_run_of_the_earlier_fv_best_keeps_its_recipe_and_a_new_one_does_not(photos):
    small = "features.pca_dim=2", "features.vocabulary_descriptors=3000", "features.scales=1"
    quick = "features.em_iterations=1", "sgd.eta=1", "loss.beta=1", "sgd.max_epochs=2"
    given = "data=folder", f"data.root={photos}", "cache_dir=cache", "features=fv_best"
    train = partial(succeed, "train", *given, *small, *quick)
    train(*OLD_BEST, "output_dir=old")
    assert "already finished" in train("output_dir=old").err
    own = "defaults: [train, {override features: fv_best}, _self_]\nfeatures: {gaussians: 8}"
    Path("own.yaml").write_text(own)
    other = run("train", "-cd", ".", "-cn", "own", *given, *small, *quick, "output_dir=old")
    assert "other settings" in other.err
    train("update=old", "output_dir=new")
    assert len(fvsvm.load("new").channels) == 2
    train("output_dir=old", "overwrite=true")
    assert len(fvsvm.load("old").channels) == 3


@pytest.mark.parametrize(("folder", "line"), RUNS["default folders"].items())
def test_a_command_keeps_its_default_folder(folder, line, tmp_path_factory):
    cache = tmp_path_factory.getbasetemp() / "digits-cache"
    succeed(*line.split(), f"cache_dir={cache}", "trainer.accelerator=cpu")
    assert [path.parent.as_posix() for path in Path().glob("*/*/metrics.json")] == [folder]
