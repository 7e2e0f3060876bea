"""Run several training commands in one set of ranks, which saves starting them each time."""

import shlex
import sys

from lightning.pytorch import Callback

from fvsvm.cli import app
from fvsvm.cli.devices import TrainerSettings


class Stopper(Callback):
    def on_train_batch_end(self, trainer, *_):
        trainer.should_stop |= trainer.current_epoch == 1


if __name__ == "__main__":
    with TrainerSettings("cpu", int(sys.argv[1])).ranks():
        for line in sys.argv[2:]:
            app.run("train", shlex.split(line))
