"""The plain loop over a trial's epochs. ``_lightning`` has the one that users watch."""

from collections.abc import Callable

from fvsvm.training._resuming import Saver, State
from fvsvm.training._trial import Trial


def run_round(trial: Trial, saver: Saver, beside: Callable[[], State] = dict) -> None:
    """Train the trial's present candidates to their end."""
    saver.begin_round()
    trial.run_epoch()
    while trial.epochs_left() > 0:
        saver.save_if_due(beside)
        trial.run_epoch()
    trial.finish()
    saver.save(beside())
