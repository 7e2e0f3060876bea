"""The values of η, λ and β that ``auto`` stands for: where a search starts, and goes on to."""

import math
from collections.abc import Sequence
from itertools import groupby, product
from typing import Any, NamedTuple

from fvsvm.svm.config import Candidate
from fvsvm.svm.losses import ClassCounts
from fvsvm.svm.schedule import bottou_eta
from fvsvm.training.plan import SHORT, TrainingPlan

_FACTOR = math.sqrt(10)  # between neighbouring η, and neighbouring λ
_FIRST_STEPS: list[int | None] = [0, -1, 1]  # the middle of an axis leads
_BRIEF_STEPS: list[int | None] = [1, 2]  # a large set has few passes, and so needs long steps
_CHEAP_WORK = 2e6  # multiplications a pass, under which one more candidate beats one more round
# So small a step leaves every hinge active. That gives the class means, the best there is for
# very noisy vectors, and no path of better neighbours leads to it.
_CLASS_MEANS = -5
_CLASS_MEANS_WORK = 5e10  # multiplications a pass, past which a brief search leaves them out


class Point(NamedTuple):
    """A candidate, with η and λ as steps from the middle of their axes."""

    eta: int | None  # None: the given η, or else Bottou's
    decay: int | None  # None: the given λ, or 0 if it is `auto`
    loss_values: dict[str, float]  # β, if the loss has it
    loss: str | None = None  # its name, where several race


class Grid:
    """The candidates of one loss, on axes of η, λ and, if the loss has it, β.

    η is in units of 1 / ‖x‖² and λ in units of ‖x‖² / N, so the vectors' scale has no effect.
    """

    def __init__(self, plan: TrainingPlan, counts: ClassCounts) -> None:
        self._loss, self._sgd, self._norm = plan.loss_class, plan.sgd, plan.squared_norm
        self.counts, self._classes, self._samples = counts, len(counts.positives), counts.visits
        self._margin = 1.0 if counts.costs is None else counts.costs.max().item() / 2 + 0.5
        self._axes, self._is_brief = self._loss.axes(plan.loss, counts), plan.is_brief
        self._dimension = len(plan.moments.mean)
        self._etas = _BRIEF_STEPS if self._is_brief else _FIRST_STEPS
        self._middle_eta, self._is_quick = self._loss.default_eta, plan.is_quick
        self._class_means, self._is_isotropic = _CLASS_MEANS, plan.is_isotropic
        if self._is_quick:
            # The class means' η falls as 1 / N, so that a whole pass leaves every hinge active.
            self._class_means -= math.ceil(math.log(max(self._samples / 100, 1), _FACTOR))
            is_cheap = self._samples * self._classes * self._dimension < _CHEAP_WORK
            self._etas = _FIRST_STEPS if is_cheap else _FIRST_STEPS[:2]
            self._middle_eta *= self._loss.step_multiplier

    def start(self) -> list[Point]:
        """Return the points of the first round. The first is the best guess without validation."""
        firsts = (
            axis.quick if self._is_quick else [axis.brief] if self._is_brief else axis.first
            for axis in self._axes.values()
        )
        of_loss = [dict(zip(self._axes, values, strict=True)) for values in product(*firsts)]
        return self._usable(self._along_decay(of_loss) + self._along_eta(of_loss))

    def around(self, point: Point, etas: Sequence[int], *, widely: bool) -> list[Point]:
        """Return a point's neighbours on each axis, which extend the grid past its edge.

        η moves by the steps in ``etas``, and β and the like only if ``widely``.
        """
        if self.needs_own_round(point):
            return []  # its neighbours give the class means too
        moved, stride = [], 1 + self._is_brief
        if point.eta is not None:
            moved += [point._replace(eta=point.eta + step) for step in etas]
        if point.decay is not None:
            moved += [point._replace(decay=point.decay + step) for step in (-1, 1)]
        for name, axis in self._axes.items() if widely else ():
            place, last = axis.values.index(point.loss_values[name]), len(axis.values) - 1
            moved += [
                point._replace(loss_values=point.loss_values | {name: axis.values[n]})
                for n in (max(place - stride, 0), min(place + stride, last))
                if n != place
            ]
        return self._usable(moved)

    def needs_own_round(self, point: Point) -> bool:
        """Return True for a quick search's class means, which need a round of their own."""
        return self._is_isotropic and point.eta == self._class_means

    def candidate(self, point: Point, samples: int | None = None) -> Candidate:
        """Return a point's η, λ and β, for a training set of this many ``samples``."""
        sgd, samples = self._sgd, samples or self._samples
        decay = 0.0 if sgd.weight_decay == "auto" else sgd.weight_decay
        if point.decay is not None:
            middle = self._loss.default_decay(self._classes, **point.loss_values) / self._margin
            decay = _rounded(middle * _FACTOR**point.decay * self._norm / samples)
        eta, decaying = sgd.eta, sgd.schedule == "decaying"
        if point.eta is not None:  # a minibatch step is a mean, so each sample keeps its share
            middle = self._middle_eta * self._margin * min(sgd.batch_size, samples)
            eta = _rounded(middle * _FACTOR**point.eta / self._norm)
        elif eta == "auto":
            eta, decaying = _rounded(bottou_eta(decay, self._norm), 6), True
        values: dict[str, Any] = point.loss_values
        return Candidate(float(eta), float(decay), decaying=decaying, **values)

    def _along_decay(self, of_loss: list[dict[str, float]]) -> list[Point]:
        """Return the first points with λ > 0, whose steps by default decay from Bottou's η."""
        sgd = self._sgd
        if sgd.weight_decay == 0:
            return []
        etas: list[int | None] = [None]
        if sgd.eta == "auto" and sgd.schedule == "constant":
            etas = self._etas[:1] if self._is_brief else self._etas
        decays = _FIRST_STEPS if sgd.weight_decay == "auto" else [None]
        # Every other β keeps the round small. A winner's neighbours are tried later.
        return [Point(*each) for each in product(etas, decays, of_loss[::2])]

    def _along_eta(self, of_loss: list[dict[str, float]]) -> list[Point]:
        """Return the first points with a constant η, and with λ as it is given or else 0."""
        sgd = self._sgd
        # Without early stopping, a given λ asks for its optimum, which a fixed η never reaches.
        to_optimum = sgd.weight_decay not in (0, "auto") and not sgd.early_stopping
        if sgd.schedule == "decaying" or (sgd.schedule == "auto" and to_optimum):
            return []
        if sgd.eta != "auto":
            return [Point(None, None, values) for values in of_loss]
        points = [Point(eta, None, values) for eta, values in product(self._etas, of_loss)]
        if self._is_quick:  # the best guess, and one change on each axis
            points = [each for each in points if each.eta == 0 or each.loss_values == of_loss[0]]
        unweighted = {name: axis.first[0] for name, axis in self._axes.items()}
        means = Point(self._class_means, None, unweighted)
        return [*points, means] if self._tries_class_means() else points

    def _tries_class_means(self) -> bool:
        """Return whether the first round includes the tiny η that gives the class means.

        With them every hinge is active, so a pass takes a step for each sample and class.
        """
        if self._is_quick:
            return self._is_isotropic
        work = self._samples * self._classes * self._dimension
        return not self._is_brief or (self._dimension <= SHORT and work <= _CLASS_MEANS_WORK)

    def _usable(self, points: list[Point]) -> list[Point]:
        """Return the points without repeats, and with a smaller η or λ where ηλ would reach 1."""
        usable = []
        for point in points:
            while (found := self.candidate(point)).eta * found.weight_decay >= 1:
                axis = "decay" if point.eta is None else "eta"
                point = point._replace(**{axis: getattr(point, axis) - 1})
            if point not in usable:
                usable.append(point)
        return usable


class Grids:
    """A ``Grid`` for each loss that ``loss=auto`` tries, or for the one loss that is given."""

    def __init__(self, plan: TrainingPlan, counts: ClassCounts) -> None:
        self.counts, names = counts, plan.candidate_losses(multilabel=counts.multilabel)
        methods = {name if len(names) > 1 else None: plan.for_loss(name) for name in names}
        self._grids = {
            name: Grid(each, each.with_own_costs(counts)) for name, each in methods.items()
        }

    def start(self) -> list[Point]:
        """Return the first points. All losses but the first enter with their best guess alone."""
        points: list[Point] = []
        for name, grid in self._grids.items():
            own = grid.start()[: 1 if points else None]
            points += [point._replace(loss=name) for point in own]
        return points

    def around(
        self, point: Point, etas: Sequence[int] = (-1, 1), *, widely: bool = True
    ) -> list[Point]:
        return self._grids[point.loss].around(point, etas, widely=widely)

    def next_round(self, waiting: list[Point]) -> list[Point]:
        """Return the first of these points, as far as they can train side by side."""
        rounds = groupby(
            waiting, lambda each: (each.loss, self._grids[each.loss].needs_own_round(each))
        )
        return list(next(rounds)[1])

    def candidate(self, point: Point, samples: int | None = None) -> Candidate:
        return self._grids[point.loss].candidate(point, samples)._replace(loss=point.loss)


def _rounded(value: float, digits: int = 3) -> float:
    """Return a number that is short to type, so that typing it repeats the run exactly."""
    return float(f"{value:.{digits}g}")
