"""The search: train the grid's first points, then the winner's neighbours while one wins."""

from fvsvm.training.grid import Grids, Point
from fvsvm.training.loop import Checkpointer, State, run_round
from fvsvm.training.plan import SHORT
from fvsvm.training.pruning import SOON
from fvsvm.training.spaces import GramSpace
from fvsvm.training.trial import Trial

_EXTENSIONS = 8  # at most
_IMBALANCE = 3
_LATE = 12  # epochs of a winner, past which the three times as many of a smaller η cost too much


def search(grid: Grids, trial: Trial, checkpointer: Checkpointer) -> Point:
    """Return the winning point. Point n has the trial's curve n, and those with none are next."""
    size = _round_size(trial)
    saved = checkpointer.restore(size)
    points = [Point(*each) for each in saved["points"]] if saved else grid.start()
    extensions = saved.get("extensions", 0)
    size = min(saved.get("size", size), size)  # a roomier machine makes the same rounds

    def state() -> State:
        return {"points": list(map(tuple, points)), "extensions": extensions, "size": size}

    while True:
        if trial.solvers:
            run_round(trial, checkpointer, state)
        elif (waiting := points[len(trial.pruner.curves) :]) and not trial.is_cut:
            alike = grid.next_round(waiting)
            trial.start([grid.candidate(point) for point in alike[:size]])
        else:
            winner = points[trial.pruner.curves.index(trial.winner())]
            untried = [
                point for point in _around(grid, winner, points, trial) if point not in points
            ]
            if not untried or extensions == _EXTENSIONS or trial.is_cut:
                return winner
            points += untried
            extensions += 1


def _around(grid: Grids, winner: Point, tried: list[Point], trial: Trial) -> list[Point]:
    """Return the neighbours to try. A brief search takes only those that are likely to pay."""
    if trial.plan.is_quick:
        is_at_once, is_soon = (trial.pruner.settled_early(trial.winner(), n) for n in (1, 2 * SOON))
        etas = [-1] if is_at_once else [] if is_soon else [1]
        sizes = grid.counts.positives  # where they are unequal, β also balances the classes
        return grid.around(winner, etas, widely=bool(sizes.max() > _IMBALANCE * sizes.min()))
    if not trial.plan.is_brief:
        return grid.around(winner)
    is_short, curve = trial.space.vectors.dimension <= SHORT, trial.winner()
    slower = trial.pruner.settled_early(curve, SOON) or (is_short and curve.best_epoch <= _LATE)
    # β stays once other values have lost to the first one.
    is_open = winner.loss_values != tried[0].loss_values or len(tried) == len(grid.start())
    is_cheap = is_short or isinstance(trial.space, GramSpace)
    return grid.around(winner, [-1, 1] if slower else [1], widely=is_open and is_cheap)


def _round_size(trial: Trial) -> int:
    """Return how many candidates fit in memory. Dropping one copies the rest, hence a spare set."""
    copies = len(trial.folds) * (1 + trial.plan.averages) + 1
    classes = trial.folds[0].train.labels.classes
    return max(int(trial.space.search_bytes() // (copies * classes * trial.space.row_bytes())), 1)
