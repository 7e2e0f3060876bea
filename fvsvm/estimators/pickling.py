"""How an estimator is pickled: as its public name, its arguments and a versioned, plain state.

No private class of fvsvm is in the pickle, so any of them may move. The names of the estimators'
attributes, and of the fields of the named tuples below, are part of the format.
"""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from sklearn.base import BaseEstimator

from fvsvm.features.encoder import Encoder, attach_network, network_of
from fvsvm.features.presets import as_keys
from fvsvm.model.io import (
    PICKLE_FORMAT,
    TrainedOn,
    TrainingState,
    encoders_from_bytes,
    encoders_to_bytes,
    require_known_pickle,
)
from fvsvm.model.novelty import Novelty
from fvsvm.pipeline.novelty import Profiles
from fvsvm.svm.calibration import Calibration
from fvsvm.svm.config import Candidate
from fvsvm.svm.losses import ClassCounts, loss_schemas
from fvsvm.training.moments import Moments
from fvsvm.training.online import Stream
from fvsvm.training.preconditioner import Preconditioner


class Converter(NamedTuple):
    """From an attribute to the plain values that a pickle holds in its place, and back."""

    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]


class PicklableEstimator(BaseEstimator):
    """An estimator whose pickle later releases can open, on any machine.

    A subclass sets ``__module__`` to ``"fvsvm"``, and has a converter for each attribute that is
    no plain value. All others are stored as they are, a user's own included.
    """

    _converters: ClassVar[dict[str, Converter]] = {}

    def __sklearn_clone__(self) -> Any:
        """Clone as scikit-learn does, but share a user's network, which fitting never changes.

        A deep copy of it would keep hooks that write to the original, or fail.
        """
        features = vars(self).get("features")
        if not callable(as_keys(features).get("network")):
            return super().__sklearn_clone__()
        without = object.__new__(type(self))
        without.__dict__ = vars(self) | {"features": None}
        clone = without.__sklearn_clone__()
        clone.features = features if callable(features) else dict(as_keys(features))
        return clone

    def __getstate__(self) -> dict[str, Any]:
        attributes = dict(vars(self))
        names = [name for name in _default_arguments(type(self)) if name in attributes]
        arguments = {name: attributes.pop(name) for name in names}
        for name, converter in self._converters.items():
            if attributes.get(name) is not None:
                attributes[name] = converter.dump(attributes[name])
        return {"format_version": PICKLE_FORMAT, "arguments": arguments, "attributes": attributes}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_pickle(state)
        attributes = dict(state["attributes"])
        for name, converter in self._converters.items():
            if attributes.get(name) is not None:
                attributes[name] = converter.load(attributes[name])
        # An argument that was added after the pickle was made gets its default.
        self.__dict__.update(_default_arguments(type(self)) | state["arguments"] | attributes)


def _default_arguments(kind: type) -> dict[str, Any]:
    """Return the default of each argument of a class and of its bases."""
    return {
        name: parameter.default
        for base in reversed(kind.__mro__[:-1])
        if "__init__" in vars(base)
        for name, parameter in inspect.signature(vars(base)["__init__"]).parameters.items()
        if parameter.default is not parameter.empty
    }


def to_plain(value: Any) -> Any:
    """Replace tensors by NumPy arrays, and named tuples and dataclasses by dictionaries."""
    if isinstance(value, torch.Tensor):
        return value.numpy(force=True)
    if dataclasses.is_dataclass(value):
        return to_plain(vars(value))
    if hasattr(value, "_asdict"):
        return to_plain(value._asdict())
    if isinstance(value, dict):
        return {key: to_plain(each) for key, each in value.items()}
    return tuple(map(to_plain, value)) if isinstance(value, tuple) else value


def _with_tensors(value: Any) -> Any:
    """Replace NumPy arrays by tensors. They are copies, since joblib may map arrays read-only."""
    if isinstance(value, np.ndarray):
        return torch.from_numpy(np.array(value))
    if isinstance(value, dict):
        return {key: _with_tensors(each) for key, each in value.items()}
    return tuple(map(_with_tensors, value)) if isinstance(value, tuple) else value


def _load_stream(plain: dict[str, Any]) -> Stream:
    fields = _with_tensors(plain)
    kinds = {"moments": Moments, "counts": ClassCounts, "preconditioner": Preconditioner}
    for name, kind in kinds.items():
        if fields[name] is not None:
            fields[name] = kind(**fields[name])
    if fields["chosen"] is not None:
        loss, searched, candidate = fields["chosen"]
        fields["chosen"] = loss_schemas()[loss["name"]](**loss), searched, Candidate(**candidate)
    return Stream(**fields)


def _dump_encoders(encoders: list[Encoder]) -> bytes | tuple[bytes, Any]:
    """Return the encoders' file, in a pair with the user's network if they have one."""
    data, network = encoders_to_bytes(encoders), network_of(encoders)
    return data if network is None else (data, network)


def _load_encoders(plain: bytes | tuple[bytes, Any]) -> list[Encoder]:
    data, network = plain if isinstance(plain, tuple) else (plain, None)
    attach_network(encoders := encoders_from_bytes(data), network)
    return encoders


TENSOR = Converter(to_plain, _with_tensors)
STREAM = Converter(to_plain, _load_stream)
CALIBRATION = Converter(to_plain, lambda fields: Calibration(**fields))
TRAINED_ON = Converter(to_plain, lambda fields: TrainedOn(**fields))
TRAINING = Converter(to_plain, lambda fields: TrainingState(**_with_tensors(fields)))
NOVELTY = Converter(to_plain, lambda fields: Novelty(**_with_tensors(fields)))
PROFILES = Converter(to_plain, lambda fields: Profiles(**_with_tensors(fields)))
ENCODERS = Converter(_dump_encoders, _load_encoders)
ENCODER = Converter(lambda one: encoders_to_bytes([one]), lambda data: encoders_from_bytes(data)[0])
