"""The candidates that ``auto`` stands for: where a search starts, and where it can go on."""

import math
from itertools import product
from typing import NamedTuple

from fvsvm.svm._schedule import bottou_eta
from fvsvm.svm._settings import Candidate
from fvsvm.svm._task import Task
from fvsvm.training._solver import Method

_FACTOR = math.sqrt(10)  # between neighbouring η, and neighbouring λ
# So small a step leaves every hinge active. That gives the class means, the best there is for
# very noisy vectors, and no path of better neighbours leads to it.
_CLASS_MEANS = -5


class Point(NamedTuple):
    """A candidate, with η and λ as steps from the middle of their axes."""

    eta: int | None  # None: the given η, or else Bottou's
    decay: int | None  # None: the given λ, or 0 if it is `auto`
    own: dict[str, float]  # a value on each of the loss's own axes, such as β


class Grid:
    """η is in units of 1 / ‖x‖² and λ in units of ‖x‖² / N, so the vectors' scale has no effect."""

    def __init__(self, method: Method, task: Task) -> None:
        self._loss, self._sgd, self._norm = method.loss_class, method.sgd, method.squared_norm
        self._classes, self._samples = len(task.positives), task.visits
        self._margin = 1.0 if task.costs is None else task.costs.max().item() / 2 + 0.5
        self._axes = self._loss.axes(method.loss, task)

    def start(self) -> list[Point]:
        """The first round. Its first point is the best guess without validation."""
        sgd, points = self._sgd, []
        firsts = product(*(axis.first for axis in self._axes.values()))
        owns = [dict(zip(self._axes, values, strict=True)) for values in firsts]
        etas: list[int | None] = [0, -1, 1] if sgd.eta == "auto" else [None]
        decays: list[int | None] = [0, -1, 1] if sgd.weight_decay == "auto" else [None]
        if sgd.weight_decay != 0:  # the axis of λ
            every_other = owns[::2]
            with_decay = product(
                etas if sgd.schedule == "constant" else [None], decays, every_other
            )
            points += [Point(*each) for each in with_decay]
        # Without early stopping, a given λ asks for its optimum, which a fixed η never reaches.
        to_optimum = sgd.weight_decay not in (0, "auto") and not sgd.early_stopping
        if sgd.schedule == "constant" or (sgd.schedule == "auto" and not to_optimum):  # that of η
            points += [Point(eta, None, own) for eta, own in product(etas, owns)]
            if sgd.eta == "auto":
                points.append(Point(_CLASS_MEANS, None, owns[0]))
        return self._usable(points)

    def around(self, point: Point) -> list[Point]:
        """Its neighbours on each axis, which extend the grid if it lies on the edge."""
        moved = []
        if point.eta is not None:
            moved += [point._replace(eta=point.eta + step) for step in (-1, 1)]
        if point.decay is not None:
            moved += [point._replace(decay=point.decay + step) for step in (-1, 1)]
        for name, axis in self._axes.items():
            place = axis.values.index(point.own[name])
            places = [each for each in (place - 1, place + 1) if 0 <= each < len(axis.values)]
            moved += [point._replace(own=point.own | {name: axis.values[n]}) for n in places]
        return self._usable(moved)

    def candidate(self, point: Point, samples: int | None = None) -> Candidate:
        """A point's settings, for a training set of this many ``samples``."""
        sgd, samples = self._sgd, samples or self._samples
        decay = 0.0 if sgd.weight_decay == "auto" else sgd.weight_decay
        if point.decay is not None:
            middle = self._loss.default_decay(self._classes, **point.own) / self._margin
            decay = _rounded(middle * _FACTOR**point.decay * self._norm / samples)
        eta, decaying = sgd.eta, sgd.schedule == "decaying"
        if point.eta is not None:  # a minibatch step is a mean, so each sample keeps its share
            middle = self._loss.default_eta * self._margin * min(sgd.batch_size, samples)
            eta = _rounded(middle * _FACTOR**point.eta / self._norm)
        elif eta == "auto":
            eta, decaying = _rounded(bottou_eta(decay, self._norm), 6), True
        return Candidate(float(eta), float(decay), decaying=decaying, **point.own)

    def _usable(self, points: list[Point]) -> list[Point]:
        """Without repeats, and with a smaller η or λ wherever ηλ would reach 1."""
        usable = []
        for point in points:
            while (found := self.candidate(point)).eta * found.weight_decay >= 1:
                axis = "decay" if point.eta is None else "eta"
                point = point._replace(**{axis: getattr(point, axis) - 1})
            if point not in usable:
                usable.append(point)
        return usable


def _rounded(value: float, digits: int = 3) -> float:
    """A number that is short to type, and so reproduces the run exactly."""
    return float(f"{value:.{digits}g}")
