"""One rank of a job on pretend GPUs, with Gloo in the place of NCCL."""

import contextlib
import os
import sys

import torch

from fvsvm.cli import app
from fvsvm.cli.devices import TrainerSettings
from tests.gpu import pretend

if __name__ == "__main__":
    accelerator, broken_rank, *arguments = sys.argv[1:]
    pretend.install()
    new_group = torch.distributed.new_group
    torch.distributed.new_group = lambda backend, **options: new_group(backend="gloo", **options)
    TrainerSettings._devices = lambda _: ([pretend.GPU] * 2, 1)  # each has a `cuda:0` of its own
    is_broken = broken_rank == os.environ["LOCAL_RANK"]
    with pretend.without_kernels() if is_broken else contextlib.nullcontext():
        app.run("train", [*arguments, f"trainer.accelerator={accelerator}"])
