"""The ``loss.*`` settings, and a candidate: the numbers that one fit runs with."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from fvsvm.runtime.errors import is_one_of, is_positive, require, require_one_of

# A GPU's block has so many samples, or fewer if it would have more than so many scores.
DEVICE_BLOCK, DEVICE_SCORES = 1024, 1 << 24


class Candidate(NamedTuple):
    """One setting of SGD. Several can be trained side by side, as more rows of W."""

    eta: float  # the first step's, if it is decaying
    weight_decay: float = 0.0
    beta: float | None = None  # one-vs-rest's negatives per positive; infinity is unweighted
    decaying: bool = False
    loss: str | None = None  # its name, where several race

    def settings(self) -> dict[str, Any]:
        """As the values of the config keys with these names."""
        return {
            **({"loss": self.loss} if self.loss else {}),
            "eta": self.eta,
            "beta": "all" if self.beta == float("inf") else self.beta,
            "weight_decay": self.weight_decay,
            "schedule": "decaying" if self.decaying else "constant",
        }


@dataclass
class LossSettings:
    name: str


@dataclass
class OneVsRestSettings(LossSettings):
    beta: Any = "auto"

    def __post_init__(self) -> None:
        valid = is_one_of(self.beta, ("auto", "all")) or is_positive(self.beta)
        require(valid, "loss.beta", self.beta, "auto, all, or a number above 0")


@dataclass
class JointSettings(LossSettings):
    cost: str = "auto"

    def __post_init__(self) -> None:
        require_one_of("loss.cost", self.cost, ("auto", "flat"))


@dataclass
class AutoSettings(OneVsRestSettings, JointSettings):
    """Each loss in the race takes the keys that it knows."""

    def __post_init__(self) -> None:
        OneVsRestSettings.__post_init__(self)
        JointSettings.__post_init__(self)

    def of(self, name: str, schema: type[LossSettings]) -> LossSettings:
        keys = {each.name: getattr(self, each.name) for each in fields(schema)}
        return schema(**keys | {"name": name})


def require_stable(eta: float, weight_decay: float) -> None:
    """With ηλ ≥ 1 a step would wipe out the weights, or flip their sign."""
    wanted = f"less than 1 / sgd.eta = {1 / eta:g}"
    require(eta * weight_decay < 1, "sgd.weight_decay", weight_decay, wanted)
