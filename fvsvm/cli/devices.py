"""The ``trainer.*`` settings: which devices a command runs on, and who starts its ranks."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from fvsvm.runtime.devices import find_device, named_device
from fvsvm.runtime.errors import FvsvmError, require, require_between, require_one_of
from fvsvm.runtime.logging import log


@dataclass
class TrainerSettings:
    """The devices of a command, under the names that Lightning's ``Trainer`` gives them."""

    accelerator: str = "auto"
    devices: Any = "auto"
    num_nodes: int = 1

    def __post_init__(self) -> None:
        require_one_of("trainer.accelerator", self.accelerator, ("auto", "cpu", "gpu", "cuda"))
        require_between("trainer.num_nodes", self.num_nodes, 1, 1 << 16)
        given = self.devices
        if isinstance(given, list):
            are_numbers = all(type(n) is int and n >= 0 for n in given)
            valid = are_numbers and 0 < len(set(given)) == len(given)
        else:
            valid = given in ("auto", -1) or (type(given) is int and 0 < given <= 1024)
        wanted = "auto, a count for each machine, -1 for all GPUs, or GPUs' numbers as in [0,2]"
        require(valid, "trainer.devices", given, wanted)

    def device(self) -> torch.device:
        """Return the one device of a command that cannot share its work. Refuse several."""
        devices, nodes = self._devices()
        wanted = "1, since only train, extract and evaluate share their work"
        require(len(devices) == 1, "trainer.devices", len(devices), wanted)
        require(nodes == 1, "trainer.num_nodes", nodes, wanted)
        return self._checked(devices[0])

    @contextmanager
    def ranks(self) -> Iterator[torch.device]:
        """Join the job's other processes, if it has any, and yield this one's device."""
        devices, nodes = self._devices()
        if len(devices) * nodes == 1:
            if self.devices == "auto" and (tasks := _srun_tasks(nodes)) > 1:
                log.warning(
                    f"Each of srun's {tasks} tasks runs alone: trainer.devices and "
                    "trainer.num_nodes would make them the ranks of one run"
                )
            yield self._checked(devices[0])
            return
        if HydraConfig.initialized() and HydraConfig.get().mode == RunMode.MULTIRUN:
            raise FvsvmError("--multirun takes one device: give each run its own command.")
        launcher = _launcher(len(devices), nodes)
        from fvsvm.training.launch import launched  # Lightning takes seconds to import

        with launched(devices, nodes, launcher, is_auto=self._accelerator() == "auto") as device:
            yield device

    def _accelerator(self) -> str:
        """Return ``auto``, ``cpu`` or ``cuda``. GPUs' numbers, or -1, ask for a GPU too."""
        names_gpus = isinstance(self.devices, list) or self.devices == -1
        is_asked = self.accelerator == "gpu" or (self.accelerator == "auto" and names_gpus)
        return "cuda" if is_asked else self.accelerator

    def _checked(self, device: torch.device) -> torch.device:
        """Return the device if it works. Under ``auto``, the CPU stands in for a faulty GPU."""
        return find_device("auto" if self._accelerator() == "auto" else device)

    def _devices(self) -> tuple[list[torch.device], int]:
        """Return this machine's devices and the number of machines, or those of ``torchrun``."""
        given, nodes = self.devices, self.num_nodes
        if torch.distributed.is_available() and torch.distributed.is_torchelastic_launched():
            local = int(os.environ["LOCAL_WORLD_SIZE"])
            given = local if given == "auto" else given
            nodes = int(os.environ["WORLD_SIZE"]) // local if nodes == 1 else nodes
        if (first := named_device(self._accelerator())).type == "cpu":
            require(given != -1, "trainer.devices", given, "a count, on a CPU")
            count = len(given) if isinstance(given, list) else given
            return [first] * (1 if count == "auto" else count), nodes
        if not isinstance(given, list):
            given = range({"auto": 1, -1: torch.cuda.device_count()}.get(given, given))
        return [named_device(f"cuda:{number}") for number in given], nodes


def _launcher(devices: int, nodes: int) -> str | None:
    """Return ``srun``, or ``none`` in a SLURM job without it, or None for Lightning to choose."""
    if torch.distributed.is_torchelastic_launched():
        return None
    if (tasks := _srun_tasks(nodes)) > 1:
        if tasks != devices * nodes:
            raise FvsvmError(
                f"srun has started {tasks} tasks for {devices * nodes} ranks: make "
                "--ntasks-per-node equal to trainer.devices, and --nodes to trainer.num_nodes."
            )
        return "srun"
    # A batch script may well set the address, but it runs on one machine only.
    needed = {"MASTER_ADDR", "NODE_RANK"} if _is_in_slurm_job() else {"MASTER_ADDR"}
    if nodes > 1 and not needed <= os.environ.keys():
        raise FvsvmError(
            f"trainer.num_nodes={nodes} needs a launcher on each machine: start the command "
            "with torchrun or srun."
        )
    return "none" if _is_in_slurm_job() else None


def _is_in_slurm_job() -> bool:
    return bool({"SLURM_JOB_ID", "SLURM_NTASKS"} & os.environ.keys())


def _srun_tasks(nodes: int) -> int:
    """Return how many processes ``srun`` has started, this one included.

    A batch script and an interactive shell have ``SLURM_NTASKS`` too, but nobody starts the others.
    """
    variables = os.environ
    if "SLURM_PTY_PORT" in variables and variables.get("SLURM_TASK_PID") != str(os.getpid()):
        return 1  # the task is a shell, in which this command was typed
    if "SLURM_STEP_ID" not in variables and ("SLURM_JOB_ID" in variables or nodes == 1):
        return 1  # no step of the job runs this, and no launcher stands in for SLURM
    return int(variables.get("SLURM_NTASKS", 1))
