import numpy as np
import psutil
import pytest
import torch

from fvsvm.runtime import machine, threads

GB = 1 << 30


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
    memory = psutil.virtual_memory()._replace(total=64 * GB, available=60 * GB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    return tmp_path


@pytest.mark.parametrize(
    ("line", "folder", "file", "entry"),
    [
        ("0::/job/step", "job", "memory.max", "anon"),
        ("0::/elsewhere", "", "memory.max", "anon"),  # a container sees its own as the root
        ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "total_rss"),
    ],
)
def test_a_cgroup_or_one_above_it_limits_the_memory(line, folder, file, entry, cgroups):
    assert (machine.total_memory(), machine.available_memory()) == (64 * GB, 60 * GB)
    (cgroups / "membership").write_text(f"1:cpu:/\n{line}\n")
    (cgroups / folder / "step").mkdir(parents=True)
    (cgroups / folder / "step" / "memory.max").write_text("max\n")
    (cgroups / folder / file).write_text(f"{4 * GB}\n")
    (cgroups / folder / "memory.stat").write_text(f"file {2 * GB}\n{entry} {GB}\n")
    assert (machine.total_memory(), machine.available_memory()) == (4 * GB, 3 * GB)
    (cgroups / folder / "memory.stat").unlink()
    assert machine.available_memory() < machine.total_memory() == 4 * GB


@pytest.mark.usefixtures("cgroups")
def test_slurm_limits_the_memory_and_the_threads(monkeypatch):
    for key, value in {"MEM_PER_CPU": "2048", "CPUS_ON_NODE": "3", "CPUS_PER_TASK": "1"}.items():
        monkeypatch.setenv(f"SLURM_{key}", value)
    assert machine.total_memory() == 6 * GB
    torch.set_num_threads(2)
    with threads.limiting_own_threads():
        assert torch.get_num_threads() == 1
    assert torch.get_num_threads() == 2


@pytest.mark.parametrize("mode", ["r", "c"])
def test_unmapping_loses_nothing(mode):
    np.save("x.npy", np.arange(10**5))
    mapped = np.load("x.npy", mmap_mode=mode)
    if mode == "c":
        mapped[5] = -1
    machine.unmap(np.asarray(mapped)[3:])
    assert mapped[4:7].tolist() == [4, -1 if mode == "c" else 5, 6]
