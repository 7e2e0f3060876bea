"""The ``sgd.*`` settings with their defaults, and the user's Lightning objects.

This imports neither torch nor Lightning, so that ``--help`` stays quick.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from fvsvm.evaluation.names import ACCURACIES, PRECISIONS
from fvsvm.runtime.errors import (
    FvsvmError,
    is_one_of,
    is_positive,
    require,
    require_between,
    require_one_of,
)
from fvsvm.svm.config import require_stable


@dataclass
class SgdSettings:
    """The ``sgd.*`` keys. docs/method.md says how ``auto`` chooses."""

    # The step size η, on a batch's mean loss. 0 takes no steps, and needs `sgd.start=means`.
    eta: Any = "auto"
    # The L2 penalty λ, with ηλ under 1, or `auto` to search for it. `null` is 0, except for
    # minibatches of `rnk` and `war` on few samples.
    weight_decay: Any = None
    # `constant`, or `decaying`, which needs λ > 0. `auto` keeps a given η constant, and otherwise
    # tries decaying steps if λ > 0.
    schedule: str = "auto"
    # The samples in a step, up to 65,536. 1 takes the paper's single steps. So does `auto` if you
    # give η or λ, or turn off shuffling or centring.
    batch_size: Any = "auto"
    # The first weights: `zero`, `prior` for a bias that fits the classes' frequencies, or `means`
    # for the closed form. `auto` is usually `prior`, and `zero` for single steps.
    start: str = "auto"
    # The weights' type, `float32` or `float64`.
    dtype: str = "float32"
    # Learn an unregularised bias.
    fit_intercept: bool = True
    # Take the samples in a new order in each pass.
    shuffle: bool = True
    # Draw the samples, or the negatives of `ovr`, with replacement.
    replacement: bool = False
    # `balanced` draws all classes equally often. In Python, a dictionary gives each class a weight.
    class_weight: Any = None
    # Subtract the mean vector while training: `true`, `false`, or `auto` if there is a bias.
    center: Any = "auto"
    # Keep a running mean of the weights as the result: `true` or `false`. `auto` does so, except
    # for single steps on few samples without λ.
    average: Any = "auto"
    # Rescale the vectors while training: `whiten`, `standardize` or `none`. `auto` chooses, but
    # leaves them alone if you give η or a λ above 0.
    precondition: str = "auto"
    # Keep the pass that validates best. `false` makes exactly `sgd.max_epochs` passes.
    early_stopping: bool = True
    # The most passes over the samples.
    max_epochs: int = 300
    # The earliest pass that may be kept. `auto` is 1, or the patience with under 500 validation
    # samples.
    min_epochs: Any = "auto"
    # The passes to wait for a gain. `auto` is shorter on a larger set.
    patience: Any = "auto"
    # What a gain must exceed, as a fraction.
    min_delta: float = 0.0
    # What validation measures: `top1`, `top5`, `top1_per_class`, `top5_per_class`, `map` or
    # `map_11_point`. `auto` is `top1_per_class`, but `map` for several labels and `top1` if weights
    # favour some classes.
    metric: str = "auto"
    # Train the final model on the validation samples too.
    refit: bool = True

    def __post_init__(self) -> None:
        self._check_steps()
        self._check_stopping()

    def _check_steps(self) -> None:
        eta, decay = self.eta, self.weight_decay
        require_one_of("sgd.start", self.start, ("auto", "zero", "prior", "means"))
        valid = self.fit_intercept or self.start in ("auto", "zero")
        require(valid, "sgd.start", self.start, "zero, or sgd.fit_intercept=true")
        valid = is_one_of(eta, ["auto"]) or (self.start == "means" and eta == 0)
        valid = valid or (is_positive(eta) and 1e-30 <= eta <= 1e30)
        require(valid, "sgd.eta", eta, "auto, or a number from 1e-30 to 1e30")
        valid = decay in (None, "auto", 0) or is_positive(decay)
        require(valid, "sgd.weight_decay", decay, "auto, 0, or a number above 0")
        require_one_of("sgd.schedule", self.schedule, ("auto", "constant", "decaying"))
        if self.schedule == "decaying" and not decay:
            raise FvsvmError(
                "sgd.schedule=decaying takes steps of 1 / (λ (t + t0)), so it needs λ > 0: "
                "set sgd.weight_decay to auto or a number above 0, or use sgd.schedule=constant."
            )
        if "auto" not in (eta, decay):
            require_stable(eta, decay or 0)
        if not is_one_of(self.batch_size, ["auto"]):
            require_between("sgd.batch_size", self.batch_size, 1, 1 << 16)
        require_one_of("sgd.dtype", self.dtype, ("float32", "float64"))
        # The estimator turns its dictionary into a tuple, with a weight for each class.
        weights = self.class_weight
        valid = weights is None or isinstance(weights, tuple) or weights == "balanced"
        require(valid, "sgd.class_weight", weights, "null or balanced")
        for key in ("center", "average"):
            value = getattr(self, key)
            require(value in ("auto", True, False), f"sgd.{key}", value, "auto, true or false")
        kinds = "auto", "none", "whiten", "standardize"
        require_one_of("sgd.precondition", self.precondition, kinds)
        valid = self.fit_intercept or self.center in ("auto", False)
        require(valid, "sgd.center", self.center, "false, or sgd.fit_intercept=true")

    def _check_stopping(self) -> None:
        require_between("sgd.max_epochs", self.max_epochs, 1, 10**6)
        for key in ("min_epochs", "patience"):
            value = getattr(self, key)
            valid = value == "auto" or (type(value) is int and value > 0)
            require(valid, f"sgd.{key}", value, "auto, or a whole number from 1")
        valid = isinstance(self.min_delta, int | float) and 0 <= self.min_delta <= 1
        require(valid, "sgd.min_delta", self.min_delta, "a fraction from 0 to 1")
        require_one_of("sgd.metric", self.metric, ("auto", *ACCURACIES, *PRECISIONS))

    def searched(self) -> tuple[object, ...]:
        """Return the settings that a search fills in."""
        return self.eta, self.weight_decay or 0, self.schedule

    def has_open_steps(self) -> bool:
        """Return True unless η, or a λ above 0, is given: those are meant for the plain vectors."""
        return self.eta == "auto" and self.weight_decay in (None, 0, "auto")

    def may_precondition(self) -> bool:
        """Return whether the plan is free to choose a preconditioner."""
        return self.precondition == "auto" and self.has_open_steps() and self.centers()

    def allows_default_steps(self) -> bool:
        """Return whether the plan may depart from the paper's single steps from zero."""
        is_open = self.eta == "auto" and not self.weight_decay and self.batch_size != 1
        return is_open and self.shuffle and self.centers()

    def centers(self) -> bool:
        """Return whether SGD sees the vectors less their mean."""
        if self.center == "auto":
            return self.fit_intercept and not self._is_textbook()
        return bool(self.center)

    def averages(self, samples: int, dimension: int) -> bool:
        """Return whether the result is a mean of the weights over the steps.

        Without decay, single samples' steps come to rest on separable data, and a mean would lag.
        """
        if self.average == "auto":
            return not self._is_textbook() and (bool(self.weight_decay) or samples > dimension)
        return bool(self.average)

    def metric_for(self, *, multilabel: bool, weighted: bool) -> str:
        """Return the validation metric that decides.

        ``weighted`` is whether the samples' own weights favour some classes.
        """
        if self.metric != "auto":
            return self.metric
        if multilabel:
            return "map"
        # Weights say what each class is worth, which a mean over classes would undo.
        return "top1" if weighted or self.class_weights() else "top1_per_class"

    def class_weights(self) -> tuple[float, ...] | None:
        """Return the weight of each class, if those were given one by one."""
        return self.class_weight if isinstance(self.class_weight, tuple) else None

    def first_epoch(self, patience: int, *, few_held_out: bool) -> int:
        """Return the earliest epoch that validation may choose.

        Among few samples, one lucky guess would make a barely trained model the best.
        """
        if not self.early_stopping:
            return self.max_epochs
        auto = patience if few_held_out else 1
        return min(auto if self.min_epochs == "auto" else self.min_epochs, self.max_epochs)

    def _is_textbook(self) -> bool:
        return not self.shuffle and not self.early_stopping


class Observers(NamedTuple):
    """The user's Lightning callbacks and loggers. With these, a fit runs in Lightning's loop."""

    callbacks: Sequence[Any] = ()
    loggers: Sequence[Any] = ()
    folder: Path | None = None  # where they may write
