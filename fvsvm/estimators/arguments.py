"""Turn an estimator's arguments into the settings that the commands have too."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from fvsvm.features.presets import as_keys
from fvsvm.model.model import Model, training_state
from fvsvm.runtime.clock import Deadline, require_budget
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError, is_one_of, is_positive, require, require_one_of
from fvsvm.runtime.logging import logging_to_stderr
from fvsvm.runtime.threads import limiting_own_threads
from fvsvm.svm.config import AutoSettings, JointSettings, LossSettings, OneVsRestSettings
from fvsvm.svm.losses import loss_schemas
from fvsvm.training.config import SgdSettings

_FLAGS = ("early_stopping", "shuffle", "replacement", "fit_intercept", "warm_start")


def training_settings(
    svm: Any, classes: np.ndarray, *, multilabel: bool, dtype: str = "float32"
) -> tuple[LossSettings, SgdSettings]:
    """Check an ``SVMClassifier``'s arguments, and return them as the trainer's settings.

    ``dtype`` is what its ``dtype="auto"`` stands for.
    """
    given = {k: v.item() if isinstance(v, np.generic) else v for k, v in vars(svm).items()}
    keys = loss_keys(svm.loss)
    require_one_of("loss", keys["name"], loss_schemas())
    AutoSettings("auto", beta=given["beta"], cost=given["cost"])  # checks both, whatever the loss
    for flag in _FLAGS:
        require(given[flag] in (True, False), flag, given[flag], "True or False")
    schema = loss_schemas()[keys["name"]]
    known = [each.name for each in dataclasses.fields(schema)]
    require(keys.keys() <= {*known}, "loss", svm.loss, f"only the keys {', '.join(known)}")
    for base in filter(partial(issubclass, schema), (OneVsRestSettings, JointSettings)):
        keys = _fields_of(base, given) | keys  # the arguments `beta` and `cost`
    loss = schema(**keys)
    require(given["refit"] in ("auto", True, False), "refit", svm.refit, "auto, True or False")
    given["refit"] = given["refit"] not in ("auto", False)
    if is_one_of(svm.dtype, ["auto"]):
        given["dtype"] = dtype
    if isinstance(svm.class_weight, Mapping | np.ndarray | tuple):
        wanted = "None with several labels"
        require(not multilabel, "class_weight", svm.class_weight, wanted)
        given["class_weight"] = _class_weights(svm.class_weight, classes.tolist())
    return loss, SgdSettings(**_fields_of(SgdSettings, given))


def svm_arguments(model: Model) -> dict[str, Any]:
    """Return the arguments of an ``SVMClassifier`` that trains as the model was, if it tells."""
    if not (state := training_state(model)):
        return {}
    given = state.header["settings"]
    loss, arguments = dict(given["loss"]), given["sgd"] | {"random_state": given["seed"]}
    arguments |= {key: loss.pop(key) for key in ("beta", "cost") if key in loss}
    if isinstance(weights := arguments["class_weight"], list):
        arguments["class_weight"] = dict(zip(model.classes, weights, strict=True))
    arguments |= {"loss": loss if len(loss) > 1 else loss["name"], "refit": "auto"}
    return arguments


def loss_keys(loss: Any) -> dict[str, Any]:
    """Return the ``loss.*`` keys of the argument ``loss``, which is a name or a dictionary."""
    return {"name": None, **loss} if isinstance(loss, Mapping) else {"name": loss}


def _class_weights(given: Any, names: list[Any]) -> tuple[float, ...]:
    """Return a weight for each class, from a dictionary or from a sequence in their order.

    A key that is no class is passed over, since a fold may lack a rare one.
    """
    if not isinstance(given, Mapping):
        valid = np.shape(given) == (len(names),)
        require(valid, "class_weight", given, f"a weight for each of {len(names)} classes")
        given = dict(zip(names, given, strict=True))
    kinds = {isinstance(name, str) for name in names}
    valid = all(isinstance(key, str) in kinds for key in given)  # "1" is never the class 1
    require(valid, "class_weight", given, f"keys like the classes of y, such as {names[0]!r}")
    try:
        weights = {key: float(weight) for key, weight in given.items()}
    except (TypeError, ValueError):
        weights = dict.fromkeys(given, np.nan)
    require(all(map(is_positive, weights.values())), "class_weight", given, "weights above 0")
    return tuple(weights.get(name, 1.0) for name in names)


def deadline_of(svm: Any) -> Deadline:
    """Return the deadline of a fit that starts now."""
    budget = svm.time_budget.item() if isinstance(svm.time_budget, np.generic) else svm.time_budget
    require_budget(budget)
    return Deadline.after(budget)


def with_feature_keys(features: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments of ``set_params``, each ``features__<key>`` moved into ``features``."""
    keys = {
        k.removeprefix("features__"): v for k, v in params.items() if k.startswith("features__")
    }
    if not keys:
        return params
    others = {key: value for key, value in params.items() if not key.startswith("features__")}
    return others | {"features": {**as_keys(others.get("features", features)), **keys}}


def seed_of(random_state: Any) -> int:
    """Return the seed for a ``random_state``: the number itself, or one drawn from a generator."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)  # as the `seed` of the commands
    valid = random_state in (None, np.random) or isinstance(random_state, np.random.RandomState)
    require(valid, "random_state", random_state, "None, a whole number from 0, or a RandomState")
    return int(check_random_state(random_state).randint(1 << 31))


@contextmanager
def estimator_call(estimator: Any, *, verbose: bool, prefixes: str = "sgd|loss") -> Iterator[None]:
    """Surround a public method: show progress if asked, and undo all changes after an error.

    An error names arguments in place of config keys, which have one of these ``prefixes``.
    """
    before = dict(vars(estimator))
    try:
        with logging_to_stderr(bool(verbose)), limiting_own_threads(), computing():
            yield
    except BaseException as error:
        estimator.__dict__ = before
        if type(error) is FvsvmError:  # not a file's error, whose name must stay as it is
            error.args = (re.sub(rf"\b({prefixes})\.(?=[a-z_][a-z_0-9])", "", str(error)),)
        raise


def _fields_of(schema: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of the ``given`` values that are fields of a dataclass."""
    return {
        each.name: given[each.name] for each in dataclasses.fields(schema) if each.name in given
    }
