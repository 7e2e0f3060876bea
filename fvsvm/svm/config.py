"""The ``loss.*`` settings, and ``Candidate``: the hyperparameters of one run of SGD."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from fvsvm.runtime.errors import is_one_of, is_positive, require, require_one_of

DEVICE_BLOCK = 1024  # the most samples in one block on a GPU
BLOCK_SCORES = 1 << 24  # the most scores in one block
# With over `MANY_CLASSES`, a minibatch scores its own classes and random others, so many in all.
MANY_CLASSES, SAMPLED_CLASSES = 4096, 2048
LONGEST = 4  # times the usual ‖x‖², beyond which a default minibatch damps a sample


class Candidate(NamedTuple):
    """One choice of SGD's hyperparameters. Several train side by side, as more rows of W."""

    eta: float  # the step size η; the first, if it decays. 0 stands for the closed form
    weight_decay: float = 0.0  # λ
    beta: float | None = None  # one-vs-rest's negatives per positive; infinity is unweighted
    decaying: bool = False  # whether η falls as 1 / t
    loss: str | None = None  # its name, where `loss=auto` chose it

    @property
    def takes_steps(self) -> bool:
        """False for the closed form."""
        return self.eta > 0

    def settings(self) -> dict[str, Any]:
        """Return the values as the config spells them."""
        return {
            **({"loss": self.loss} if self.loss else {}),
            "eta": self.eta,
            "beta": "all" if self.beta == float("inf") else self.beta,
            "weight_decay": self.weight_decay,
            "schedule": "decaying" if self.decaying else "constant",
        }


@dataclass
class LossSettings:
    """The ``loss.*`` keys of a loss that has no settings of its own."""

    name: str


@dataclass
class OneVsRestSettings(LossSettings):
    """The keys of one-vs-rest: ``beta`` is its negatives per positive, ``all`` or ``auto``."""

    beta: Any = "auto"

    def __post_init__(self) -> None:
        valid = is_one_of(self.beta, ("auto", "all")) or is_positive(self.beta)
        require(valid, "loss.beta", self.beta, "auto, all, or a number above 0")


@dataclass
class JointSettings(LossSettings):
    """The keys of a joint loss: ``cost`` is ``flat``, or ``auto`` for the hierarchy's, if any."""

    cost: str = "auto"

    def __post_init__(self) -> None:
        require_one_of("loss.cost", self.cost, ("auto", "flat"))


@dataclass
class AutoSettings(OneVsRestSettings, JointSettings):
    """The keys of ``loss=auto``, which takes the loss that suits the shape of the data."""

    def __post_init__(self) -> None:
        OneVsRestSettings.__post_init__(self)
        JointSettings.__post_init__(self)

    def of(self, name: str, schema: type[LossSettings]) -> LossSettings:
        """Return one loss's settings: the keys that it shares with these, and else defaults."""
        known = {each.name for each in fields(schema)}
        keys = {key: value for key, value in vars(self).items() if key in known}
        return schema(**keys | {"name": name})


def require_stable(eta: float, weight_decay: float) -> None:
    """Raise unless ηλ < 1. Otherwise a step would wipe out the weights, or flip their sign."""
    if eta * weight_decay >= 1:
        require(False, "sgd.weight_decay", weight_decay, f"less than 1 / sgd.eta = {1 / eta:g}")
