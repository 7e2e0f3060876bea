"""The plain loop over a trial's epochs, and the checkpoints from which it can go on.

``lightning.py`` has the loop that users can watch.
"""

import time
from collections.abc import Callable
from typing import Any

from fvsvm.runtime import distributed
from fvsvm.runtime.checkpoints import Checkpoints
from fvsvm.runtime.logging import log
from fvsvm.training.trial import Trial

_GUESSED_RATE = 300e6  # bytes a second, until a save has been timed

State = dict[str, Any]


class Checkpointer:
    """Saves a trial between its epochs, and restores it.

    Each rank saves its own columns, and drops its last state only when all have a newer one.
    """

    def __init__(self, checkpoints: Checkpoints, trial: Trial) -> None:
        self._checkpoints, self._trial, self._prefix = checkpoints, trial, f"{distributed.rank()}-"
        self._serial, self._since = 0, time.perf_counter()
        self._cost = 1 / _GUESSED_RATE  # seconds, of saving a byte

    def restore(self) -> State:
        """Bring the trial to the newest state that is sound on every rank, and remove the others.

        Return what was saved beside it, or nothing if there is no such state.
        """
        checkpoints, prefix, beside = self._checkpoints, self._prefix, {}
        own = {int(name.removeprefix(prefix)) for name in checkpoints.names(prefix)}
        for serial in sorted(own.intersection(*distributed.all_gather(own)), reverse=True):
            found = checkpoints.read(f"{prefix}{serial}")
            if all(distributed.all_gather(found is not None)):
                self._trial.restore(found["trial"])
                self._serial, beside = serial, found["beside"]
                break
            log.warning("A checkpoint is damaged, so its passes are made again")
        with distributed.failing_together():
            for serial in own - {self._serial}:
                checkpoints.remove(f"{prefix}{serial}")
        return beside

    def begin_round(self) -> None:
        """Restart the clock, since building the solvers is not work that a save protects."""
        self._since = time.perf_counter()

    def save_if_due(self, beside: Callable[[], State] = dict) -> None:
        """Save the trial and the state ``beside`` it, if saving keeps to its share of the time."""
        if self._checkpoints.folder is None:
            return
        svms, share = [solver.svm for solver in self._trial.solvers], self._checkpoints.share
        size = sum(tensor.nbytes for svm in svms for tensor in svm.state_dict().values())
        cost = 0.002 + size * self._cost
        if distributed.broadcast((time.perf_counter() - self._since) * share >= cost * (1 - share)):
            before = time.perf_counter()
            self.save(beside())
            self._since = time.perf_counter()
            self._cost = (self._since - before) / size

    def save(self, beside: State | None = None) -> None:
        """Save the trial now, and remove its last state."""
        if self._checkpoints.folder is None:
            return
        state = {"trial": self._trial.state(), "beside": beside or {}}
        with distributed.failing_together():
            self._checkpoints.write(f"{self._prefix}{self._serial + 1}", state)
        self._checkpoints.remove(f"{self._prefix}{self._serial}")
        self._serial += 1


def run_round(trial: Trial, checkpointer: Checkpointer) -> None:
    """Train the trial's present candidates to their end."""
    checkpointer.begin_round()
    trial.run_epoch()
    while trial.epochs_left() > 0:
        checkpointer.save_if_due()
        trial.run_epoch()
    trial.finish()
    checkpointer.save()
