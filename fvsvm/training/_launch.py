"""Start or find the other processes of a job, through Lightning Fabric."""

import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

import torch
from lightning.fabric import Fabric

from fvsvm import _ranks
from fvsvm._errors import FvsvmError
from fvsvm._progress import log
from fvsvm.training._lightning import quiet_lightning


@contextmanager
def launched(accelerator: str, devices: int | list[int], nodes: int) -> Iterator[torch.device]:
    """Yield this rank's device. Fabric picks NCCL or Gloo, and knows ``torchrun`` and SLURM.

    Without those it runs this command again for each further device. No module is wrapped in its
    strategy, which would overwrite every rank's columns with those of the first.
    """
    with quiet_lightning():
        try:
            fabric = Fabric(
                accelerator=accelerator, strategy="ddp", devices=devices, num_nodes=nodes
            )
            fabric.launch()
        except (ValueError, RuntimeError) as error:
            cause = " ".join(str(error).split()).rstrip(".")
            raise FvsvmError(
                f"The ranks did not start ({cause}): check trainer.devices and trainer.num_nodes."
            ) from error
    output = sys.stdout
    if not fabric.is_global_zero:  # the first rank speaks for all
        log.setLevel(logging.ERROR)
        output = io.StringIO()
    try:
        with _ranks.joined(), redirect_stdout(output):
            yield fabric.device
    finally:
        if fabric.device.type == "cpu" or not sys.exception():  # NCCL would wait for a dead rank
            # A Gloo thread that outlives the interpreter aborts the process.
            torch.distributed.destroy_process_group()
