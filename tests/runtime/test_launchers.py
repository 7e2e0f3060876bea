"""Who starts the ranks under SLURM, and how a broken job ends. The variables are SLURM 22.05's."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from fvsvm.cli.devices import _launcher
from fvsvm.runtime.errors import FvsvmError
from tests.conftest import run
from tests.problems import blobs
from tests.processes import Job, free_port, start_ranks
from tests.runtime.test_ranks import finish, start

pytestmark = pytest.mark.slow

BATCH = {"JOB_ID": 7, "NTASKS": 2, "NTASKS_PER_NODE": 2, "PROCID": 0, "LOCALID": 0, "NODEID": 0}
STEP = BATCH | {"STEP_ID": 0}
TRAIN = "data=vectors data.root=set.npz loss=mul sgd.eta=0.1 sgd.max_epochs=2 cache_dir=cache"
TWO = [*TRAIN.split(), "trainer.accelerator=cpu", "trainer.devices=2"]


def slurm(variables):
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


@pytest.fixture
def _vectors():
    np.savez("set.npz", **dict(zip("xy", blobs(), strict=True)))


@pytest.fixture
def inside(monkeypatch):
    def set_variables(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.mark.parametrize(
    ("variables", "launcher"),
    [
        pytest.param({}, None, id="no job"),
        pytest.param(BATCH, "none", id="sbatch"),
        pytest.param(BATCH | {"NTASKS": 1}, "none", id="sbatch with one task"),
        pytest.param(STEP | {"NTASKS": 1}, "none", id="srun with one task"),
        pytest.param(STEP | {"PTY_PORT": 1, "TASK_PID": 1}, "none", id="an interactive shell"),
        pytest.param(STEP | {"PTY_PORT": 1, "TASK_PID": "own"}, "srun", id="srun in that shell"),
        pytest.param(STEP, "srun", id="srun"),
    ],
)
def test_only_the_tasks_of_srun_wait_for_it_to_start_the_others(variables, launcher, inside):
    inside({k: v.replace("own", str(os.getpid())) for k, v in slurm(variables).items()})
    assert _launcher(2, 1) == launcher


def test_tasks_that_are_not_the_ranks_are_refused(inside):
    inside(slurm(STEP))
    with pytest.raises(FvsvmError, match="2 tasks for 4 ranks"):
        _launcher(4, 1)


@pytest.mark.usefixtures("_vectors")
def test_tasks_that_run_alone_say_so(inside):
    inside(slurm(STEP))
    result = run("train", *TWO[:-1])
    assert (result.status, "2 tasks runs alone" in result.err) == (0, True)


@pytest.mark.usefixtures("_vectors")
def test_a_batch_script_without_srun_is_refused_several_machines(inside):
    inside(slurm(BATCH) | {"MASTER_ADDR": "127.0.0.1"})
    result = run("train", *TWO, "trainer.num_nodes=2")
    assert (result.status, "with torchrun or srun" in result.err) == (1, True)


@pytest.mark.usefixtures("_vectors")
def test_a_batch_script_without_srun_starts_its_ranks_and_lightning_is_silent(tmp_path):
    (srun := tmp_path / "srun").touch(0o755)  # Lightning warns of one that it finds
    path = f"{srun.parent}{os.pathsep}{os.environ['PATH']}"
    status, out, err = finish(start("fvsvm.train", *TWO, "logger=csv", PATH=path, **slurm(BATCH)))
    assert (status, "on 2 cpu ranks" in err, out.count("model.safetensors")) == (0, True, 1), err
    assert "lightning" not in err.lower()
    assert "Warning" not in err


@pytest.mark.usefixtures("_vectors")
def test_a_rank_that_waits_for_the_others_obeys_sigterm():
    port = free_port()
    job = Job("fvsvm.train", *TWO, MASTER_ADDR="127.0.0.1", MASTER_PORT=port, **slurm(STEP))
    process = psutil.Process(job.pid)
    job.wait_until(lambda: any(each.laddr.port == port for each in process.net_connections()))
    job.signal(signal.SIGTERM)
    status, _, err = job.finish()
    assert (status, err.count("Interrupted"), "did not start" in err) == (143, 1, False)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_rank_that_works_alone_ends_when_another_dies_or_falls_silent(number):
    survivor, victim = start_ranks(2, "tests.runtime.test_launchers")
    survivor.wait_until(lambda: Path("0").exists() and Path("1").exists())
    victim.signal(number)
    status, _, err = survivor.finish()
    if number == signal.SIGSTOP:
        victim.signal(signal.SIGKILL)
    assert (status, err.count("lost touch"), "Traceback" in err) == (1, 1, False)


if __name__ == "__main__":
    from fvsvm.cli.devices import TrainerSettings
    from fvsvm.runtime import distributed

    distributed.SILENCE = 6
    with TrainerSettings("cpu", 2).ranks():
        Path(os.environ["LOCAL_RANK"]).touch()
        time.sleep(3600)
