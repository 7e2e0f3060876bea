"""The cache knows a photo by its contents, and keeps to its limit."""

import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow
import pytest
import torch
from pyarrow import parquet

import fvsvm
from fvsvm.model import encoding
from fvsvm.pipeline import encoders, hashing
from fvsvm.pipeline.workspace import open_workspace
from fvsvm.runtime.files import digest
from fvsvm.store.cache import Cache, size_of
from tests.conftest import run, stripes, train, write_photos
from tests.pipeline.updating.runs import changes, results, update


@pytest.fixture(autouse=True)
def _settled(monkeypatch):
    """The stamps of these new files count as an old file's would."""
    monkeypatch.setattr(hashing, "_SETTLED_SECONDS", 0)


def extracted(name, root, trained):
    given = "data=folder", f"data.root={root}", f"features.from_model={trained.folder}"
    return results(name, *given, "cache_dir=cache", command="extract")


def assert_exact(name, trained):
    exact = fvsvm.load(trained.folder).transform(np.load(f"{name}/paths.npy").tolist())
    np.testing.assert_allclose(np.load(f"{name}/vectors.npy"), exact, atol=1e-4)


def test_a_chmod_a_move_and_a_copy_cost_one_reading(photos, encoded, monkeypatch):
    first, read, of_file = train(photos, "first", "cache"), [], hashing._of_file
    monkeypatch.setattr(encoders, "fit_vocabulary", lambda *_: pytest.fail("learned again"))
    monkeypatch.setattr(hashing, "_of_file", lambda path: read.append(path) or of_file(path))
    encoded.clear()
    (photos / "down/1.png").chmod(0o400)
    assert train(photos, "second", "cache")["test"] == first["test"]
    assert len(read) == 1
    assert train(shutil.copytree(photos, "copy"), "third", "cache")["test"] == first["test"]
    assert (len(read), encoded) == (31, [])


def test_no_photo_gets_a_stale_vector(photos, trained):
    for name, angle in (("across", 0), ("down", 1)):  # of one size
        stripes(angle, 0).save(photos / name / "same.bmp")
    extracted("first", photos, trained)
    for old, new in (("across", "aside"), ("down", "across"), ("aside", "down")):
        (photos / old).rename(photos / new)
    before = (edited := photos / "down/same.bmp").stat()
    stripes(2, 0).save(edited)
    os.utime(edited, ns=(before.st_atime_ns, before.st_mtime_ns))
    extracted("second", photos, trained)
    assert_exact("second", trained)


def test_a_photo_that_changes_during_a_run_is_not_cached_as_it_was(photos, trained, monkeypatch):
    path, read = photos / "down/3.png", encoding.read_input
    original = path.read_bytes()

    def changing(descriptor, image, mirror):
        if image == path:
            stripes(2, 0).save(path)
        return read(descriptor, image, mirror)

    with monkeypatch.context() as patch:
        patch.setattr(encoding, "read_input", changing)
        (skipped,) = extracted("first", photos, trained)["skipped"]
    assert skipped["reason"] == "it changed during the run"
    path.write_bytes(original)
    assert not extracted("second", photos, trained)["skipped"]
    assert_exact("second", trained)


def test_an_archive_that_is_rewritten_during_a_run_leaves_no_stale_vector(trained, monkeypatch):
    def write(first):
        with tarfile.open("set.tar", "w") as archive:
            for number in range(4):
                stripes(0, number or first).save("one.bmp")
                archive.add("one.bmp", f"class {number % 2}/{number}.bmp")

    write(0)
    with tarfile.open("set.tar") as archive:
        archive.extractall("set", filter="data")
    read = encoding.read_input
    with monkeypatch.context() as patch:
        patch.setattr(encoding, "read_input", lambda *given: write(50) or read(*given))
        (skipped,) = extracted("first", "set.tar", trained)["skipped"]
    assert skipped["reason"] == "it changed during the run"
    extracted("out", "set", trained)
    assert_exact("out", trained)


def test_a_file_that_a_parquet_row_points_to_is_watched(photos):
    paths = sorted(photos.glob("*/*"))
    images = [{"bytes": None, "path": str(path.relative_to(photos))} for path in paths]
    kind = pyarrow.struct({"bytes": pyarrow.binary(), "path": pyarrow.string()})
    columns = {"image": pyarrow.array(images, kind), "label": [path.parent.name for path in paths]}
    parquet.write_table(pyarrow.table(columns), photos / "set.parquet")
    train(photos / "set.parquet", "old", "cache", "data=parquet")
    stripes(2, 0).save(paths[0])
    assert changes(update("old", "new")) == {"changed": 1}


def test_the_number_of_files_does_not_follow_that_of_the_photos(trained):
    counts = []
    for per_class in (10, 60):
        extracted(f"out{per_class}", write_photos(Path("set"), per_class), trained)
        counts.append(sum(path.is_file() for path in Path("cache").rglob("*")))
        shutil.rmtree("cache")
    assert counts[0] == counts[1]


def job(name, limit="auto"):
    return open_workspace(torch.device("cpu"), Cache(Path("cache"), digest(name), limit))


def is_cached(workspace, name):
    """An entry of a megabyte, which it makes if need be."""
    made = []
    workspace.fetch("results", name, lambda _: made.append(name) or torch.zeros(250_000))
    return not made


def test_what_was_least_recently_used_goes_first():
    for name in "abca":
        with job(name) as workspace:
            is_cached(workspace, name)
    with job("d", 0.0035) as workspace:
        is_cached(workspace, "d")
    with job("look") as look:
        assert [is_cached(look, name) for name in "acdb"] == [True, True, True, False]


def test_what_a_live_run_uses_stays_whatever_the_limit():
    with job("live") as live, live.resumable("run", 0):
        is_cached(live, "needed")
        with job("other", 0) as other:
            is_cached(other, "own")
        assert [is_cached(live, name) for name in ("needed", "own")] == [True, False]
    assert run("cache", "cache_dir=cache", "cache_limit=0").status == 0
    assert size_of(Path("cache")) == 0


def test_the_default_follows_the_disk_and_spares_the_last_run(monkeypatch):
    usage = shutil.disk_usage(".")
    for name, free in (("a", 1e12), ("b", 1e12), ("c", 0)):
        monkeypatch.setattr(shutil, "disk_usage", lambda _, free=free: usage._replace(free=free))
        with job(name) as workspace:
            is_cached(workspace, name)
    with job("look") as look:
        assert [is_cached(look, name) for name in "abc"] == [False, False, True]


def test_a_run_is_whole_under_a_limit_of_zero(trained):
    assert train(trained.photos, "run", "cache", "cache_limit=0")["test"] == trained.metrics["test"]
    assert size_of(Path("cache")) == 0


@pytest.mark.parametrize("value", ["-1", "20GB", "true", "null"])
def test_a_limit_that_is_no_size_is_refused(value):
    assert "number of gigabytes" in run("train", f"cache_limit={value}", "cache_dir=cache").err
