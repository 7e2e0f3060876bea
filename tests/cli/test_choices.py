"""Choosing within a group of settings, as in ``data=cifar10``."""

import re
from itertools import permutations
from pathlib import Path

import pytest
import yaml

from tests.conftest import run


def settings(*arguments):
    return yaml.safe_load(run("train", *arguments, "--cfg", "job").out)


def test_a_key_changes_one_value_of_a_choice_wherever_it_stands():
    wanted = settings("data=emnist")
    wanted["features"]["gaussians"] = 7
    wanted["data"]["options"]["split"] = "letters"
    keys = "features.gaussians=7", "data.options.split=letters"
    assert settings(*keys, "data=emnist") == settings("data=emnist", *keys) == wanted


def test_a_preset_replaces_the_default_features_wherever_it_stands():
    for arguments in permutations(["features=bov", "data=cifar10"]):
        assert settings(*arguments)["features"] == settings("features=bov")["features"]


@pytest.mark.parametrize("command", ["train", "extract", "study"])
def test_help_lists_the_choices(command):
    text = re.sub(r",\s+", ",", run(command, "--help").out)
    for group, choice in (("data", "cifar10"), ("features", "fv_small")):
        assert choice in ",".join(re.findall(rf"^ *{group}: (\S+)$", text, re.M)).split(",")


@pytest.mark.parametrize("choice", ["caltech101", "cifar10", "dtd", "emnist", "svhn"])
def test_a_public_set_is_looked_for_under_its_own_name(choice):
    Path("empty").mkdir()
    result = run("train", f"data={choice}", "data.root=empty", "cache_dir=cache")
    assert result.status == 1
    assert f"cannot open {choice} " in result.err.lower()
