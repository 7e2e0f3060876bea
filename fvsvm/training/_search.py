"""Race the grid, and then the winner's neighbours for as long as one of them wins."""

from fvsvm.training._grid import Grid, Point
from fvsvm.training._loop import run_round
from fvsvm.training._resuming import Saver, State
from fvsvm.training._settings import SEARCH_BYTES
from fvsvm.training._trial import Trial

_EXTENSIONS = 8  # at most


def search(grid: Grid, trial: Trial, saver: Saver) -> Point:
    """Return the winner. Point n has the trial's curve n, and those with no curve yet are next."""
    saved = saver.restore()
    points = [Point(*each) for each in saved["points"]] if saved else grid.start()
    extensions = saved.get("extensions", 0)

    def state() -> State:
        return {"points": list(map(tuple, points)), "extensions": extensions}

    while True:
        if trial.solvers:
            run_round(trial, saver, state)
        elif waiting := points[len(trial.race.curves) :]:
            trial.start([grid.candidate(point) for point in waiting[: _round_size(trial)]])
        else:
            winner = points[trial.race.curves.index(trial.winner())]
            untried = [point for point in grid.around(winner) if point not in points]
            if not untried or extensions == _EXTENSIONS:
                return winner
            points += untried
            extensions += 1


def _round_size(trial: Trial) -> int:
    """The candidates that fit in memory. Dropping one copies the rest, hence the spare set."""
    copies = len(trial.folds) * (1 + trial.method.averages) + 1
    classes = trial.folds[0].train.labels.classes
    return max(SEARCH_BYTES // (copies * classes * trial.space.row_bytes()), 1)
