"""The commands delete or replace only what fvsvm wrote, and nobody has edited."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from fvsvm.cli import job, predict
from fvsvm.pipeline.workspace import open_workspace
from fvsvm.runtime.files import digest
from fvsvm.store.cache import Cache
from tests.conftest import run
from tests.problems import blobs

FORMAT_1 = Path(__file__).parents[2] / "format_1"
QUICK = "data=vectors data.root=set.npz cache_dir=cache output_dir=run sgd.eta=1 sgd.max_epochs=2"
HEX = "0123456789abcdef" * 2


@pytest.fixture(autouse=True)
def _vectors(_isolated):
    np.savez("set.npz", **dict(zip("xy", blobs(90, 3, 8, signal=1), strict=True)))


def train(*arguments):
    return run("train", *QUICK.split(), "loss.beta=1", *arguments)


def label(*arguments):
    return run("predict", f"model={FORMAT_1}", f"input={FORMAT_1}/photo.png", *arguments)


def contents(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def edit(name):
    """Add a line to a file, or make one."""
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with Path(name).open("a") as file:
        file.write("# run by me\n")


@pytest.mark.parametrize("name", ["config.yaml", "metrics.json", "model.safetensors"])
@pytest.mark.parametrize("overwrite", [False, True])
def test_somebodys_folder_is_not_called_a_run_and_is_refused_before_any_work(name, overwrite):
    edit(f"run/{name}")
    result = train(f"overwrite={overwrite}")
    assert (result.status, name in result.err, "overwrite" in result.err) == (1, True, False)
    assert contents("run") == {name: b"# run by me\n"}
    assert not Path("cache").exists()


@pytest.mark.parametrize(
    ("name", "folds"),
    [
        ("predictions.csv", []),
        ("config.yaml", []),
        ("suspects.csv", []),  # which this run did not write
        ("suspects.csv", ["data.folds=2"]),
        pytest.param("predictions.csv", ["data.folds=2"], marks=pytest.mark.slow),
        pytest.param("config.yaml", ["data.folds=2"], marks=pytest.mark.slow),
    ],
)
def test_an_edited_or_added_file_survives_an_overwrite_and_a_redo(name, folds):
    assert train(*folds).status == 0
    edit(f"run/{name}")
    before = contents("run")
    assert "already finished" in train(*folds).err
    assert f"({name}): move them away" in train("overwrite=true").err
    Path("run/metrics.json").unlink()
    assert f"({name}): move them away" in train(*folds).err
    assert contents("run") | {"metrics.json": before["metrics.json"]} == before
    Path("run", name).rename("mine")
    assert (train("overwrite=true").status == 0) == (name != "config.yaml")


def test_a_copy_of_an_unedited_run_is_replaced_and_other_files_stay():
    train("data.folds=2", "output_dir=first")
    shutil.copytree("first", "run", copy_function=shutil.copyfile)
    edit("run/notes.txt")
    assert train("overwrite=true").status == 0
    assert contents("run").keys() == contents("first").keys() - {"suspects.csv"} | {"notes.txt"}


def test_a_link_in_a_run_is_not_replaced():
    train()
    Path("run/report.html").symlink_to(Path("run/report.html").rename("moved.html").absolute())
    assert train("overwrite=true").status == 1
    assert Path("run/report.html").is_symlink()


def test_an_edit_during_a_run_survives(monkeypatch):
    train()
    write = job.write_result
    monkeypatch.setattr(
        job, "write_result", lambda *a, **k: edit("run/predictions.csv") or write(*a, **k)
    )
    assert train("overwrite=true", "seed=1").status == 1
    assert Path("run/predictions.csv").read_text().endswith("by me\n")
    assert "already finished" in train().err


@pytest.mark.parametrize("moved", [0, 1, 3])
def test_a_run_that_is_interrupted_as_its_files_move_in_resumes(moved, monkeypatch):
    train()
    replace, moves = Path.replace, []

    def interrupted(source, target):
        if target.parent == Path("run") and len(moves) == moved:
            raise KeyboardInterrupt
        moves.extend([target] * (target.parent == Path("run")))
        return replace(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", interrupted)
        assert train("overwrite=true", "seed=1").status == 130
    assert train("seed=1").status == 0
    assert not list(Path("run").glob("*.bak"))


def test_the_files_of_a_run_without_checksums_are_backed_up():
    before = contents(shutil.copytree(FORMAT_1 / "run", "run"))
    assert "holds a run of an earlier release" in train().err
    assert train("overwrite=true").status == train("overwrite=true").status == 0
    backups = {name[:-4]: data for name, data in contents("run").items() if name.endswith(".bak")}
    assert backups == before


OUTPUTS = [("output=out/a.csv", "a.csv"), ("heat_maps=out", "photo.png.heat.png")]


@pytest.mark.parametrize(("setting", "name"), OUTPUTS)
def test_an_unedited_output_is_replaced_and_an_edited_one_survives(setting, name):
    assert [label(setting, f"top_k={k}").status for k in (1, 2)] == [0, 0]
    assert label(setting, "overwrite=true").status == 0
    assert list(contents("out")) == [name]
    for backup in (".bak", ".2.bak"):
        stat = Path("out", name).stat()
        edit(f"out/{name}")
        os.utime(f"out/{name}", ns=(stat.st_atime_ns, stat.st_mtime_ns))
        before = contents("out")
        refused = label(setting)
        assert (refused.status, "Labels" in refused.err, contents("out")) == (1, False, before)
        assert label(setting, "overwrite=true").status == 0
        assert contents("out")[name + backup] == before[name]


def test_a_table_that_appears_while_predict_works_survives(monkeypatch):
    write = predict.write_csv
    monkeypatch.setattr(predict, "write_csv", lambda *given: edit("a.csv") or write(*given))
    assert label("output=a.csv").status == 1
    assert Path("a.csv").read_text() == "# run by me\n"


def test_an_empty_file_is_replaced_but_not_a_link():
    Path("a.csv").touch()
    assert label("output=a.csv").status == 0
    Path("link.csv").symlink_to("a.csv")
    assert (label("output=link.csv").status, Path("link.csv").is_symlink()) == (1, True)


def cached(name):
    with open_workspace(torch.device("cpu"), Cache(Path("cache"), digest(name))) as workspace:
        workspace.fetch("results", name, lambda _: torch.zeros(9))
    return Path("cache/results", Cache.name_of(name))


@pytest.mark.parametrize("setting", ["clear=true", "cache_limit=0"])
def test_the_cache_removes_its_own_files_and_no_others(setting):
    for name in (f"jobs/{HEX}/log", f"results/{HEX}/result.pt", f"results/{HEX}.lock"):
        edit(f"cache/{name}")
    Path(f"cache/checkpoints/{HEX}/empty").mkdir(parents=True)
    torch.save(torch.ones(9), f"cache/checkpoints/{HEX}/model.pt")
    edit(f"cache/results/{Cache.name_of('shared')}/notes.txt")
    edit(f"cache/jobs/{digest('shared')}/notes.txt")
    before = contents("cache")
    cached("shared")
    shutil.copytree(cached("own"), "elsewhere")
    Path(f"cache/results/{HEX[::-1]}").symlink_to(Path("elsewhere").absolute())
    assert "live run" not in run("cache", "cache_dir=cache", setting).out
    assert contents("cache") == before
    assert Path(f"cache/checkpoints/{HEX}/empty").is_dir()
    assert Path("elsewhere/result.pt").exists()


def test_other_files_do_not_count_towards_the_limit():
    entry = cached("own")
    edit(large := f"cache/results/{HEX}/large.bin")
    os.truncate(large, 2_000_000)
    run("cache", "cache_dir=cache", "cache_limit=0.001")
    assert entry.exists()


def test_an_entry_that_no_job_has_noted_is_still_cleared():
    entry = cached("old")
    shutil.rmtree("cache/jobs")
    run("cache", "cache_dir=cache", "clear=true")
    assert not entry.exists()
