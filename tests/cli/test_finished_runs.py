"""A folder holds a command's run if its data and the settings that decide the result agree."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from fvsvm.cli import config, job
from fvsvm.training.config import SgdSettings
from tests.conftest import TINY, run, run_training
from tests.problems import blobs

QUICK = "data=vectors data.root=set.npz cache_dir=cache sgd.eta=1 sgd.max_epochs=2 loss.beta=1"
TESTS = Path(__file__).parents[1]


@pytest.fixture(autouse=True)
def _vectors(_isolated):
    np.savez("set.npz", **dict(zip("xy", blobs(90, 3, 8, signal=1), strict=True)))


def train(*arguments):
    return run("train", *QUICK.split(), *arguments)


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def add_a_key(monkeypatch, value):
    """Act as a later release, whose ``sgd.momentum`` has the default 0 and is set to ``value``."""

    @dataclass
    class Later(SgdSettings):
        momentum: float = 0.0

    monkeypatch.setattr(config, "SgdSettings", Later)
    return f"+sgd.momentum={value}"


def test_a_new_key_leaves_a_run_finished_while_it_has_its_default(monkeypatch):
    assert train("output_dir=run").status == 0
    before = contents("run")
    assert "already finished" in train("output_dir=run", add_a_key(monkeypatch, 0)).err
    assert "other settings" in train("output_dir=run", add_a_key(monkeypatch, 0.9)).err
    assert "other settings" in train("output_dir=run", "sgd.refit=false").err
    np.savez("set.npz", **dict(zip("xy", blobs(60, 3, 8, signal=1), strict=True)))
    assert "other settings or data" in train("output_dir=run").err
    assert contents("run") == before


def test_a_run_with_a_key_that_this_release_lacks_is_another_run(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(job, "literal", lambda saved: saved | {"retired": True})
        patch.setattr(config.RunCommand, "result_settings", lambda _: {"retired": True})
        assert train("output_dir=run").status == 0
    assert "other settings" in train("output_dir=run").err


def test_editing_the_saved_config_does_not_make_it_another_runs():
    train("output_dir=run")
    saved = Path("run/config.yaml")
    saved.write_text(saved.read_text().replace("refit: true", "refit: false"))
    assert "other settings" in train("output_dir=run", "sgd.refit=false").err


def test_the_default_folder_follows_the_result_and_not_how_it_is_made():
    train()
    operational = "threads=1", "cache_dir=other", "checkpoint_share=1", "max_unreadable=1"
    respelled = f"data.root={Path('set.npz').absolute()}", "sgd.min_delta=0"
    assert "already finished" in train(*operational, *respelled).err
    for setting in ("seed=1", "data.groups=none", "sgd.refit=false"):
        assert train(setting).status == 0
    assert len(list(Path("runs").iterdir())) == 4


def test_a_saved_config_repeats_its_run():
    train("output_dir=run")
    assert "already finished" in run("train", "-cd", "run", "-cn", "config").err


@pytest.mark.parametrize("release", ["format_1", "format_2"])
def test_an_earlier_releases_command_is_refused_in_its_folder_and_runs_in_another(release, trained):
    before = contents(shutil.copytree(TESTS / release / "run", "run"))
    command = "-cd", "run", "-cn", "config", f"data.root={trained.photos}", "sgd.max_epochs=1"
    refused = run("train", *command)
    assert refused.status == 1
    assert all(word in refused.err for word in ("earlier release", "output_dir", "overwrite=true"))
    assert run("train", *command, "output_dir=new").status == 0
    assert contents("run") == before


def test_an_update_refuses_a_preset_that_is_not_its_runs(trained):
    sizes = [each for each in TINY if each.startswith("features.")]
    given = f"update={trained.folder}", "features=fv_best", *sizes, "cache_dir=cache"
    result = run("train", *given, "output_dir=new")
    assert (result.status, "or the choice that sets it" in result.err) == (1, True), result.err


def test_a_finished_run_loses_the_lock_that_a_late_kill_left(trained):
    shutil.copytree(trained.folder, "run")
    Path("run/.fvsvm-lock").touch()
    assert "already finished" in run_training(trained.photos, "run", "cache").err
    assert not Path("run/.fvsvm-lock").exists()


def test_two_spellings_of_the_same_features_are_one_run(trained):
    again = run_training(trained.photos, trained.folder, "cache", "features.descriptors=sift")
    assert "already finished" in again.err
