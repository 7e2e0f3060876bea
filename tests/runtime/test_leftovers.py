"""What is left of a file whose writer was ended."""

import os
import platform
import signal
from pathlib import Path

import numpy as np
import pytest

import fvsvm
from fvsvm.runtime.files import replacing
from tests.conftest import run
from tests.processes import Job
from tests.runtime.programs import FORMAT_1

MODEL = FORMAT_1 / "on_vectors.safetensors"


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def start_a_long_table():
    vectors = np.load(FORMAT_1 / "extraction/vectors.npy")
    np.save("few.npy", vectors)
    np.lib.format.open_memmap("many.npy", "w+", np.int8, (10**6, vectors.shape[1]))
    job = Job("fvsvm.predict", f"model={MODEL}", "input=many.npy", "output=out/a.csv")
    job.wait_until(lambda: any(Path("out").glob(".*/a.csv")))
    return job


def write_a_short_table(name):
    assert run("predict", f"model={MODEL}", "input=few.npy", f"output=out/{name}").status == 0


def leave_behind(path):
    """As a writer that is killed would."""
    if not (writer := os.fork()):
        with replacing(path) as temporary:
            temporary.write_text("half")
            os._exit(0)
    os.waitpid(writer, 0)


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP])
def test_a_signal_leaves_nothing_and_promises_no_resuming(number):
    (job := start_a_long_table()).signal(number)
    status, _, err = job.finish()
    assert (status, names("out")) == (128 + number, [])
    assert err.endswith("Interrupted. Run the same command to start again.\n")


@pytest.mark.slow
def test_the_next_run_removes_a_killed_ones_table_and_spares_a_live_ones():
    job = start_a_long_table()
    write_a_short_table("b.csv")
    assert any(Path("out").glob(".*/a.csv"))
    job.signal(signal.SIGKILL)
    assert job.finish()[0] == -signal.SIGKILL
    write_a_short_table("c.csv")
    assert names("out") == ["b.csv", "c.csv"]


def test_of_another_machines_files_only_the_one_that_is_written_again_goes(monkeypatch):
    """Its writer may be alive, behind a lock that does not reach this machine."""
    with monkeypatch.context() as patch:
        patch.setattr(platform, "node", lambda: "another")
        leave_behind(Path("out/a.safetensors"))
    fvsvm.load(MODEL).save("out/b.safetensors")
    assert any(Path("out").glob(".*/a.safetensors"))
    fvsvm.load(MODEL).save("out/a.safetensors")
    assert names("out") == ["a.safetensors", "b.safetensors"]


def test_half_a_heat_map_goes_too():
    leave_behind(Path("maps/photo.png.heat.png"))
    given = f"model={FORMAT_1}", f"input={FORMAT_1}/photo.png", "heat_maps=maps"
    assert run("predict", *given).status == 0
    assert names("maps") == ["photo.png.heat.png"]
