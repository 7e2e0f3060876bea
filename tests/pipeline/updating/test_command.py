"""Which settings an update takes from its run, and what it refuses."""

import contextlib
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.conftest import TINY, run
from tests.pipeline.updating.runs import changes, on_vectors, results, save, update
from tests.problems import blobs

GIVEN = "loss=mul", "sgd.eta=0.1", "sgd.max_epochs=3", "seed=4", "data.test_fraction=0.3"
X, Y = blobs(200)


@pytest.fixture(scope="module")
def before_the_update(tmp_path_factory):
    with contextlib.chdir(folder := tmp_path_factory.mktemp("before")):
        on_vectors("old", X[:150], Y[:150], *GIVEN, "time_budget=500")
        save(X, Y)
    return folder


@pytest.fixture(autouse=True)
def _old(before_the_update, tmp_path):
    shutil.copytree(before_the_update, tmp_path, dirs_exist_ok=True)


def config_of(folder):
    return yaml.safe_load(Path(folder, "config.yaml").read_text())


@pytest.mark.parametrize("typed", [(), ("data=vectors", "data.root=set.npz", *GIVEN)])
def test_the_settings_are_the_runs_whether_typed_again_or_not(typed):
    update("old", "new", *typed)
    own = {"update": "old", "output_dir": "new", "time_budget": None}
    assert config_of("new") == config_of("old") | own


def test_a_config_of_ones_own_updates_too():
    assert changes(update("old", "new", "-cd", "old", "-cn", "config")) == {"new": 50}


def test_the_data_may_move_and_names_stay_text():
    Path("set.npz").rename("${a}, b.npz")
    Path("old").rename("2024_01, ${b}")
    assert changes(update("2024_01, ${b}", "new", "data.root=${a}, b.npz")) == {"new": 50}
    assert changes(update("new", "newer")) == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("loss=war", "where loss.name is mul"),
        ("sgd.eta=0.2", "where sgd.eta is 0.1"),
        ("seed=0", "where seed is 4"),
        ("compression=pq", "where compression.name is auto"),
        ("data.folds=3", "where data.folds is not set"),
        ("+sgd.typo=1", "sgd.typo"),
        ("output_dir=./old/ overwrite=true", "leaves old as it is"),
        ("update=nowhere data.root=set.npz", "nowhere holds no finished training run"),
        ("update=old/model.safetensors", "does not know where its samples are"),
        ("update=", "the folder of a training run"),
        ("data.root=other.npz", "None of the samples that trained old"),
        ("data.root=wide.npz", "61"),
    ],
)
def test_refusals(arguments, message):
    np.savez("other.npz", x=-X, y=Y)
    np.savez("wide.npz", x=np.c_[X, Y], y=Y)
    result = run("train", *["update=old"] * ("update=" not in arguments), *arguments.split())
    assert (result.status, message in result.err.splitlines()[-1]) == (1, True), result.err
    assert not Path("runs").exists()


def test_other_features_and_other_input_are_refused(trained):
    assert "where features." in run("train", f"update={trained.folder}", "features=fv").err
    assert changes(update(trained.folder, "new", *TINY, "cache_dir=cache")) == {}
    photos = "data=folder", f"data.root={trained.photos}"
    assert "trained on vectors" in run("train", "update=old", *photos).err


def test_a_fused_model_is_refused():
    given = "data=vectors", "data.root=set.npz", "cache_dir=cache"
    results("both", "models=[old,old]", *given, command="fuse")
    assert "update each of its runs" in run("train", "update=both").err


def test_a_run_is_finished_without_its_state_and_another_runs_state_is_not_read():
    on_vectors("other", X[100:], Y[100:], *GIVEN)
    Path("other/update.safetensors").rename("old/update.safetensors")
    assert (
        "already finished" in results("other", "data=vectors", "data.root=set.npz", *GIVEN)["said"]
    )
    save(X, Y)
    assert changes(update("old", "new")) == {"new": 50}


def test_a_damaged_state_is_named():
    shutil.copy("old/curves.json", "old/update.safetensors")
    assert "update.safetensors" in run("train", "update=old").err
