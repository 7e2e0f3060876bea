"""Start or find the other processes of a job, through Lightning Fabric."""

import io
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from datetime import timedelta

import torch
from lightning.fabric import Fabric
from lightning.fabric.plugins.environments import LightningEnvironment, SLURMEnvironment
from lightning.fabric.strategies import DDPStrategy

from fvsvm.runtime import distributed
from fvsvm.runtime.devices import device_fault, fall_back_to_cpu
from fvsvm.runtime.errors import FvsvmError, SharedError
from fvsvm.runtime.logging import quiet
from fvsvm.training.lightning import quiet_lightning

# How long a rank waits for the others to start: together with it, and by hand on each machine.
_TOGETHER, _BY_HAND = timedelta(seconds=90), timedelta(minutes=30)
_LAUNCHERS = {"srun": SLURMEnvironment, "none": LightningEnvironment}


@contextmanager
def launched(
    devices: Sequence[torch.device], nodes: int, launcher: str | None, *, is_auto: bool
) -> Iterator[torch.device]:
    """Start or join the ranks, and yield this one's device among the machine's ``devices``.

    With ``is_auto``, the CPU stands in for GPUs that fail.

    Fabric finds a ``launcher`` that is not named, such as ``torchrun``. With none, it runs this
    command again for each further device. No module is wrapped in its strategy, which would
    overwrite every rank's columns with those of the first. The ranks meet on the CPU, so that they
    can agree on what to do about a GPU that fails.
    """
    has_launcher = launcher == "srun" or torch.distributed.is_torchelastic_launched()
    patience = _TOGETHER if has_launcher or nodes == 1 else _BY_HAND
    with quiet_lightning():
        try:
            fabric = Fabric(
                accelerator="cpu",
                strategy=DDPStrategy(timeout=patience),
                devices=len(devices),
                num_nodes=nodes,
                plugins=_LAUNCHERS[launcher]() if launcher else None,
            )
            fabric.launch()
        except (ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise FvsvmError(
                f"The ranks did not start ({cause}): check trainer.devices and trainer.num_nodes."
            ) from error
    output, least = sys.stdout, logging.NOTSET
    if not fabric.is_global_zero:  # the first rank speaks for all
        output, least = io.StringIO(), logging.ERROR
    try:
        with quiet(least), distributed.process_group(), redirect_stdout(output):
            device = _agreed(devices[fabric.local_rank], is_auto=is_auto)
            if device.type == "cuda":
                distributed.join_gpus(device)
            yield device
    finally:
        # A Gloo thread that outlives the interpreter aborts the process.
        torch.distributed.destroy_process_group()


def _agreed(own: torch.device, *, is_auto: bool) -> torch.device:
    """Return this rank's GPU if every rank's works, and otherwise the CPU or an error."""
    if "cuda" not in distributed.all_gather(own.type):
        return own
    faults = distributed.all_gather(device_fault(own) if own.type == "cuda" else "there is no GPU")
    for rank, fault in enumerate(faults):
        if fault:
            try:
                return fall_back_to_cpu(f"On rank {rank}, {fault}", is_auto=is_auto)
            except FvsvmError as error:
                raise SharedError(*error.args) from None
    return own
