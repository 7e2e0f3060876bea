"""Signals, limits and rivals, on real processes."""

import os
import resource
import signal
import struct
import sys
import zipfile
import zlib
from pathlib import Path

import numpy as np
import psutil
import pytest
from safetensors.numpy import load

from tests.conftest import TINY, run
from tests.problems import blobs
from tests.processes import Job, start_ranks

pytestmark = pytest.mark.slow

LONG = "loss=mul sgd.eta=0.1 sgd.early_stopping=false sgd.max_epochs=60 checkpoint_share=1"


@pytest.fixture
def command():
    np.savez("set.npz", **dict(zip("xy", blobs(), strict=True)))
    where = "trainer.accelerator=cpu", "cache_dir=cache", "threads=1"
    return ["fvsvm.train", "data=vectors", "data.root=set.npz", *LONG.split(), *where]


def has_saved(rank=0):
    names = (name for _, _, names in os.walk("cache") for name in names)
    return any(n.startswith(f"{rank}-") and int(n[2:-3]) > 2 for n in names if n.endswith(".pt"))


def model_bytes(folder):
    return Path(folder, "model.safetensors").read_bytes()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_the_same_command_goes_on_after_a_signal(number, command):
    job = Job(*command, "output_dir=run")
    job.wait_until(has_saved)
    job.signal(number)
    status, _, err = job.finish()
    if number == signal.SIGKILL:
        assert status == -number
    else:
        assert (status, "Traceback" in err) == (128 + number, False)
        assert err.endswith("Run the same command to go on from where it stood.\n")
    resumed, unbroken = (run("train", *command[1:], f"output_dir={o}") for o in ("run", "whole"))
    assert "Going on after pass" in resumed.err
    assert "Going on" not in unbroken.err
    assert model_bytes("run") == model_bytes("whole")
    assert sorted(os.listdir("run")) == sorted(os.listdir("whole"))  # noqa: PTH208


@pytest.mark.parametrize("victim", [0, 1])
def test_a_dead_rank_ends_the_job_and_the_same_command_goes_on(victim, command):
    command += ["trainer.devices=2", "sgd.dtype=float64"]
    ranks = start_ranks(2, *command, "output_dir=run")
    ranks[0].wait_until(lambda: has_saved(victim))
    ranks[victim].signal(signal.SIGKILL)
    ends = [rank.finish() for rank in ranks]
    status, _, err = ends[1 - victim]
    assert (status, "lost touch" in err, "Traceback" in err) == (1, True, False)
    assert not Path("run/metrics.json").exists()
    ends = [rank.finish() for rank in start_ranks(2, *command, "output_dir=run")]
    assert [status for status, _, _ in ends] == [0, 0], ends
    assert "Going on after pass" in ends[0][2]
    run("train", *command[1:-2], "sgd.dtype=float64", "output_dir=whole")
    found, expected = (load(model_bytes(o))["channels.0.weight"] for o in ("run", "whole"))
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


def test_a_second_run_is_refused_a_folder_that_is_in_use(command):
    job = Job(*command, "output_dir=run")
    job.wait_until(has_saved)
    job.signal(signal.SIGSTOP)
    rival = run("train", *command[1:], "output_dir=run", "seed=1", "overwrite=true")
    cleared = run("cache", "cache_dir=cache", "clear=true")
    job.signal(signal.SIGCONT)
    assert (rival.status, "Another run is at work in run" in rival.err) == (1, True)
    assert "that a live run uses" in cleared.out
    assert job.finish()[0] == 0
    assert "seed: 0" in Path("run/config.yaml").read_text()


def test_two_runs_fill_one_cache_at_once(trained):
    data = "data=folder", f"data.root={trained.photos}", "cache_dir=cache", *TINY
    jobs = [Job("fvsvm.train", *data, f"output_dir={name}") for name in "ab"]
    ends = [job.finish() for job in jobs]
    assert [status for status, _, _ in ends] == [0, 0], ends
    assert model_bytes("a") == model_bytes("b") == model_bytes(trained.folder)
    assert sum("Vectors (train)" in err for _, _, err in ends) == 1


def npy_header(shape):
    text = f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}".ljust(117) + "\n"
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(text)) + text.encode()


def png_header(side):
    def chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    head = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + head + chunk(b"IDAT" + zlib.compress(bytes(99))) + chunk(b"IEND")


def sparse(path, head, size):
    with Path(path).open("wb") as file:
        file.write(head)
        file.truncate(len(head) + size)


def refuse_under_caps(model):
    """Runs in a process of its own. Reading what any of these files claims would break a cap."""
    room = psutil.Process().memory_info().vms + (3 << 30)
    resource.setrlimit(resource.RLIMIT_AS, (room, room))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    Path("claims.npy").write_bytes(npy_header((10**9, 10**3)))
    Path("hollow.npy").write_bytes(npy_header((10**15, 0)))
    sparse("wide.npy", npy_header((2, 10**8)), 8 * 10**8)
    sparse("long.npy", npy_header((3 * 10**8, 1)), 12 * 10**8)
    with zipfile.ZipFile("claims.npz", "w") as archive:
        archive.writestr("x.npy", npy_header((10**6, 10**4)))
    with zipfile.ZipFile("bomb.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", npy_header((10**8, 10**4)))
        archive.filelist[0].file_size = 4 * 10**12
    np.savez("classes.npz", x=np.ones((10**6 + 1, 1), np.int8), y=np.arange(10**6 + 1))
    sparse("list.csv", b"", 3 << 30)
    Path("header.safetensors").write_bytes(struct.pack("<Q", 1 << 40) + b"{}")
    sparse("huge.safetensors", b"", 100 << 30)
    Path("bomb.png").write_bytes(png_header(60_000))

    def vectors(name):
        return "train", "data=vectors", f"data.root={name}", "cache_dir=cache"

    for arguments, reason in [
        (vectors("claims.npy"), "is damaged"),
        (vectors("hollow.npy"), "empty rows, and the limit"),
        (vectors("wide.npy"), "dimensions, and the limit"),
        (vectors("long.npy"), "rows, and the limit"),
        (vectors("claims.npz"), "is damaged"),
        (vectors("bomb.npz"), "into memory, and the limit"),
        (vectors("classes.npz"), "classes, and the limit"),
        (("train", "data=list", "data.train=list.csv"), "bytes, and the limit"),
        (("train", "features.max_pixels=16000000", "features.stride=1"), "descriptors an image"),
        (("predict", "model=header.safetensors", "input=."), "not an fvsvm model"),
        (("predict", "model=huge.safetensors", "input=."), "into memory, and the limit"),
        (("predict", f"model={model}", "input=bomb.png"), "over the limit of 268,435,456 pixels"),
    ]:
        result = run(*arguments)
        assert reason in result.out + result.err, (arguments, result)


def test_inputs_past_a_limit_are_refused_under_caps_on_memory_and_time(trained):
    status, _, err = Job("tests.pipeline.failures.test_processes", trained.folder).finish()
    assert status == 0, err


if __name__ == "__main__":
    refuse_under_caps(sys.argv[1])
