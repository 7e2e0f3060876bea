"""Full disks, damaged caches and unreadable photos."""

import errno
import resource
import shutil
import signal
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
import torch

from fvsvm import FvsvmError
from fvsvm.data.images.loading import UnreadableLimit
from fvsvm.model.io import write_tensors
from fvsvm.pipeline import vectors
from fvsvm.pipeline.workspace import open_workspace
from fvsvm.runtime.checkpoints import Checkpoints
from fvsvm.runtime.files import digest
from fvsvm.store.cache import Cache
from tests.conftest import run, run_training, train


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def model_bytes(folder):
    return Path(folder, "model.safetensors").read_bytes()


@contextmanager
def files_up_to(size):
    """The system fails a longer write, as it does on a full disk."""
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.getsignal(signal.SIGXFSZ)
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(
    "write",
    [
        lambda size: write_tensors(Path("kept/a.pt"), {}, {"x": torch.ones(size)}),
        lambda size: Checkpoints(Path("kept")).write("a", torch.ones(size)),
    ],
    ids=["model", "checkpoint"],
)
def test_a_write_that_finds_no_room_names_its_file_and_keeps_the_old_one(write):
    write(10)
    before = contents("kept")
    with files_up_to(50_000), pytest.raises(OSError, match=r"kept/a\.pt") as caught:
        write(10**5)
    assert (caught.value.errno, contents("kept")) == (errno.EFBIG, before)


def test_a_run_that_fills_the_disk_says_so_and_goes_on_later(trained):
    with files_up_to(100_000):
        result = run_training(trained.photos, "run", "cache")
    assert result.status == 1
    assert "free some space" in result.err.splitlines()[-1]
    train(trained.photos, "run", "cache")
    assert model_bytes("run") == model_bytes(trained.folder)


@pytest.mark.parametrize("key", ["output_dir", "cache_dir"])
def test_a_read_only_folder_is_refused_before_any_work(key, trained, monkeypatch):
    def read_only(*, dir, make=tempfile.TemporaryFile):  # permissions do not stop root
        if dir.name == key:
            raise OSError(errno.EROFS, "Read-only file system")
        return make(dir=dir)

    Path(key).mkdir()
    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    result = run_training(trained.photos, "output_dir/run", "cache_dir")
    assert (
        result.err
        == f"Error: Cannot write in {key} (Read-only file system): choose another {key}.\n"
    )
    assert [path.name for path in Path().rglob("*")] == [key]


def test_every_damaged_file_of_the_cache_is_made_again(trained):
    files = [
        p for p in shutil.copytree(trained.cache, Path("cache")).rglob("*.*") if p.stat().st_size
    ]
    assert {file.suffix for file in files} - {".table"} == {".pt", ".bin", ".index"}
    for file in files:
        data = bytearray(file.read_bytes())
        data[len(data) // 3] ^= 0x40
        file.write_bytes(data)
    assert "is damaged, and is made again" in run_training(trained.photos, "run", "cache").err
    assert model_bytes("run") == model_bytes(trained.folder)


def test_the_cache_is_measured_and_cleared_and_other_files_stay(trained):
    cache = shutil.copytree(trained.cache, Path("cache"))
    (cache / "vectors/mine").mkdir()
    (cache / "vectors/mine/notes.txt").write_text("mine")
    with next(cache.rglob("*.bin")).open("ab") as file:
        file.truncate(7_000_000)
    before = contents(cache)
    assert run("cache", "cache_dir=cache").out.splitlines()[-2].endswith(" 7 MB")
    assert contents(cache) == before
    assert "Cleared." in run("cache", "cache_dir=cache", "clear=true").out
    assert [path.name for path, data in contents(cache).items() if data] == ["notes.txt"]


def test_clearing_spares_what_a_live_job_has_made():
    opened = (open_workspace(torch.device("cpu"), Cache(Path("cache"), digest(n))) for n in "ab")
    with next(opened) as other:
        other.fetch("results", 1, lambda _: "old")
    with next(opened) as live, live.resumable("run", 0):
        live.fetch("results", 2, lambda _: "needed")
        assert Cache(Path("cache")).clear() == 2
        assert [live.fetch("results", n, lambda _: "new") for n in (1, 2)] == ["new", "needed"]
    assert Cache(Path("cache")).clear() == 0


def test_a_run_whose_model_is_damaged_is_not_finished(trained):
    model = shutil.copytree(trained.folder, Path("run")) / "model.safetensors"
    model.write_bytes(model.read_bytes()[:-9])
    assert "is damaged" in run_training(trained.photos, "run", trained.cache).err
    assert model_bytes("run") == model_bytes(trained.folder)


@pytest.mark.parametrize(
    ("samples", "share", "allowed"),
    [(30, 0.05, 10), (1000, 0.05, 50), (100, 0.29, 29), (99, 0, 10)],
)
def test_unreadable_files_must_pass_both_the_share_and_ten(samples, share, allowed):
    tolerance = UnreadableLimit(samples, share)
    for number in [*range(allowed)] * 2:
        tolerance.note(f"{number}.jpg", "empty file")
    with pytest.raises(FvsvmError, match=rf"{allowed + 1} of {samples:,} .*0\.jpg: empty file"):
        tolerance.note("last.jpg", "torn")


def test_too_many_unreadable_photos_stop_the_run_early_unless_allowed(photos, monkeypatch):
    for number in range(20):
        (photos / f"down/phone-{number}.jxl").write_bytes(b"\xff\x0a")
    with monkeypatch.context() as patch:
        patch.setattr(vectors, "encode_images", lambda *_, **__: pytest.fail("too late"))
        result = run_training(photos, "run", "cache")
    assert result.status == 1
    assert "JXL is not supported; convert it to JPEG" in result.err.splitlines()[-1]
    assert len(train(photos, "run", "cache", "max_unreadable=1")["skipped"]) == 20
    assert run_training(photos, "warm", "cache").status == 1
