"""The second process that compiles kernels during a first run."""

from types import SimpleNamespace

import psutil
import pytest
import torch
from numba.core import event

from fvsvm.cli import precompile
from fvsvm.nn.kernels.panels import project
from fvsvm.svm.kernels.hinge import split_mix
from tests.conftest import write_photos
from tests.runtime.programs import output_of

UNCACHED = SimpleNamespace(py_func=project.py_func, stats=SimpleNamespace(cache_path=None))
AFTER_THE_OTHER = """
import subprocess, sys
from numba.core import event
from fvsvm.cli import precompile
from tests.conftest import run

subprocess.run([sys.executable, "-c", precompile._PROGRAM], check=True)
with event.install_recorder("numba:compile") as compiled:
    done = run("train", "data=folder", "data.root=photos", "features=fv_small", "threads=1")
assert done.status == 0, done.err
print(*{each.data["dispatcher"].py_func.__module__ for _, each in compiled.buffer})
"""


def children():
    return set(psutil.Process().children())


@pytest.mark.parametrize(
    ("kernel", "threads", "memory", "count"),
    [
        pytest.param(project, 2, 8e9, 1, id="first run"),
        pytest.param(project, 1, 8e9, 0, id="one thread"),
        pytest.param(project, 2, 2e9, 0, id="little memory"),
        pytest.param(split_mix, 2, 8e9, 0, id="no features"),
        pytest.param(UNCACHED, 2, 8e9, 0, id="no cache"),
    ],
)
def test_one_process_starts_where_it_helps_and_ends_with_the_run(
    kernel, threads, memory, count, monkeypatch
):
    monkeypatch.setattr(precompile, "available_memory", lambda: memory)
    torch.set_num_threads(threads)
    before = children()
    with precompile.compiling_ahead():
        assert children() == before
        for _ in range(2):
            event.start_event("numba:compile", {"dispatcher": kernel})
        assert len(children() - before) == count
    assert children() == before


@pytest.mark.slow
def test_it_compiles_the_kernels_that_a_run_needs_after_its_descriptors(tmp_path):
    write_photos(tmp_path / "photos")
    compiled = set(output_of(AFTER_THE_OTHER, NUMBA_CACHE_DIR=tmp_path / "kernels").split())
    assert "fvsvm.nn.kernels.sift" in compiled
    later = "nn.kernels.gmm", "nn.kernels.fisher", "svm.kernels.smooth"
    assert compiled.isdisjoint(f"fvsvm.{name}" for name in later)
