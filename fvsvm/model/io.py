"""MERGED: The model as one safetensors file. docs/formats.md describes it.

A model's record of the samples that trained or tuned it.

Tensors under a JSON header in a safetensors file, with a format version and a checksum.
"""

import json
import math
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fvsvm.data.arrays.files import require_unpackable
from fvsvm.data.images.fingerprints import COLUMNS, no_fingerprints
from fvsvm.data.labels import Label
from fvsvm.features.encoder import Encoder, with_prefix
from fvsvm.model.inference import Channel
from fvsvm.runtime.devices import is_out_of_memory
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import replacing, user_path
from fvsvm.runtime.formats import MODEL_FORMAT, require_known_format
from fvsvm.runtime.limits import require_few_classes
from fvsvm.svm.calibration import Calibration


def write_tensors(path: Path, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    # One entry, because safetensors writes several in an order that changes from run to run.
    metadata = {"fvsvm": json.dumps({**header, "crc32": _checksum(header, tensors)})}
    with replacing(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode
        try:
            save_file(tensors, temporary, metadata)
        except SafetensorError as error:
            if not (number := re.search(r"os error (\d+)", str(error))):
                raise
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
        temporary.chmod(mode)  # safetensors may leave a file that only its owner can read


def checksum_of(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> int:
    """The one that ``write_tensors`` would store."""
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    return _checksum(header, tensors)


def read_tensors(path: Path, cure: str) -> tuple[dict[str, Any], dict[str, Tensor]]:
    require_unpackable(path.stat().st_size, path, cure)
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["fvsvm"])
            require_known_format(header["format_version"], path)
            # Copied, so that the model does not change or fail if its file is overwritten.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        is_sound = header["crc32"] == _checksum(header, tensors)
    except FvsvmError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise FvsvmError(f"{path} is not an fvsvm model, or is cut short: {cure}.") from error
    if not is_sound:
        raise FvsvmError(f"{path} is damaged (its checksum is wrong): copy it again, or retrain.")
    return header, tensors


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> int:
    arrays = {name: tensors[name].numpy() for name in sorted(tensors)}
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    fields = {key: value for key, value in header.items() if key != "crc32"}
    checksum = zlib.crc32(json.dumps([fields, layout], sort_keys=True).encode())
    for array in arrays.values():
        checksum = zlib.crc32(array.data, checksum)
    return checksum


NO_FINGERPRINTS = no_fingerprints()


class TrainedOn(NamedTuple):
    """Sorted checksums of the samples' contents and of their groups' names, and fingerprints.

    ``kind`` says what was summed: ``files``, ``arrays``, ``vectors``, or several joined by ``+``.
    """

    kind: str
    samples: np.ndarray
    groups: np.ndarray
    fingerprints: np.ndarray = NO_FINGERPRINTS  # of images, from format 3

    @classmethod
    def of(
        cls,
        kind: str,
        samples: np.ndarray,
        groups: Sequence[int] | np.ndarray = (),
        fingerprints: np.ndarray = NO_FINGERPRINTS,
    ) -> Self:
        groups, fingerprints = np.array(groups, np.int64), np.unique(fingerprints, axis=0)
        return cls(kind, np.unique(samples), np.unique(groups), fingerprints)

    @classmethod
    def joined(cls, records: Sequence["TrainedOn | None"]) -> Self | None:
        """None unless they all tell, and in the same way."""
        known = [each for each in records if each is not None]
        if len(known) < len(records) or len({each.kind for each in known}) > 1:
            return None
        kinds, *columns = zip(*known, strict=True)
        return cls.of(kinds[0], *map(np.concatenate, columns))

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        arrays = {name: each.numpy() for name, each in tensors.items()}
        groups = arrays.pop("groups", np.empty(0, np.int64))
        fingerprints = arrays.pop("fingerprints", NO_FINGERPRINTS)
        if not arrays:
            return None
        ((kind, samples),) = arrays.items()
        forms = [(each.dtype, each.shape[1:]) for each in (samples, groups, fingerprints)]
        if forms != [(np.int64, shape) for shape in ((), (), (COLUMNS,))] or not samples.ndim:
            raise ValueError("its record of the training samples is not as it should be")
        return cls(kind, samples, groups, fingerprints)

    def tensors(self) -> dict[str, Tensor]:
        arrays = {self.kind: self.samples, "groups": self.groups, "fingerprints": self.fingerprints}
        return {name: torch.tensor(each) for name, each in arrays.items() if len(each)}


if TYPE_CHECKING:
    from fvsvm.model.model import Model

FILE_NAME = "model.safetensors"
ENCODERS = "vocabulary/encoders.safetensors"  # below the folder of an extraction
_CURE = f"give the folder of a training run, or its {FILE_NAME}"
_RECORD = "trained_on."
_CALIBRATION_KEYS = ("slope", "offset", "several_labels")  # the file's names for its fields


def write_model(model: "Model", path: Path) -> None:
    write_tensors(path / FILE_NAME if path.is_dir() else path, *_contents(model))


def model_checksum(model: "Model") -> int:
    """That of its file, which names it in the name of a run."""
    return checksum_of(*_contents(model))


def read_model(
    path: Path,
) -> tuple[list[Label], list[Channel], Calibration, dict[str, Any], TrainedOn | None]:
    """The arguments of a ``Model``, on the CPU."""
    file = path / FILE_NAME if path.is_dir() else path
    if not file.is_file():
        raise FvsvmError(f"There is no model at {file}: {_CURE}.")
    header, tensors = read_tensors(file, _CURE)
    with _whole(file):
        require_few_classes(len(header["classes"]), "It")
        channels = [
            _channel(spec, with_prefix(tensors, f"channels.{number}."), header["classes"])
            for number, spec in enumerate(header["channels"])
        ]
        calibration = Calibration(*(header["calibration"][key] for key in _CALIBRATION_KEYS))
        _require_sound(header, channels, calibration)
        record = TrainedOn.restore(with_prefix(tensors, _RECORD))
    return header["classes"], channels, calibration, header["origin"], record


def save_encoders(encoders: Sequence[Encoder], path: Path) -> None:
    """As a model, without its classifier."""
    channels, tensors = _packed(encoders)
    write_tensors(path, {"format_version": MODEL_FORMAT, "channels": channels}, tensors)


def encoders_file(path: str) -> Path:
    """The file that holds the encoders of a run or an extraction."""
    given = user_path(path)
    for file in (given, given / FILE_NAME, given / ENCODERS):
        if file.is_file():
            return file
    raise FvsvmError(f"There is no model at {given}: set features.from_model to a run's folder.")


def load_encoders(path: str, device: torch.device) -> list[Encoder]:
    header, tensors = read_tensors(file := encoders_file(path), _CURE)
    with _whole(file):
        specs = [channel["encoder"] for channel in header["channels"]]
        if None in specs:
            raise FvsvmError("It was trained on vectors, and has no features to reuse.")
        encoders = [
            Encoder.restore(spec, with_prefix(tensors, f"channels.{number}.encoder."))
            for number, spec in enumerate(specs)
        ]
    return [encoder.to(device) for encoder in encoders]


@contextmanager
def _whole(file: Path) -> Iterator[None]:
    try:
        yield
    except FvsvmError as error:
        raise FvsvmError(f"Cannot use {file}. {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise FvsvmError(f"{file} is not a whole fvsvm model ({error!r}): {_CURE}.") from error


def _contents(model: "Model") -> tuple[dict[str, Any], dict[str, Tensor]]:
    channels, tensors = _packed([channel.encoder for channel in model.channels])
    for number, (_, weight, bias, share) in enumerate(model.channels):
        tensors |= {f"channels.{number}.weight": weight, f"channels.{number}.bias": bias}
        channels[number]["share"] = share
    if record := model._trained_on:
        tensors |= {_RECORD + name: each for name, each in record.tensors().items()}
    header = {
        "format_version": MODEL_FORMAT,
        "classes": model.classes,
        "channels": channels,
        "calibration": dict(zip(_CALIBRATION_KEYS, model.calibration, strict=True)),
        "origin": model.origin,
    }
    return header, tensors


def _packed(encoders: Sequence[Encoder | None]) -> tuple[list[dict[str, Any]], dict[str, Tensor]]:
    tensors: dict[str, Tensor] = {}
    for number, encoder in enumerate(encoders):
        state = encoder.state_dict(prefix=f"channels.{number}.encoder.") if encoder else {}
        tensors |= {name: each.clone() for name, each in state.items()}  # a network may tie some
    return [{"encoder": encoder and encoder.spec()} for encoder in encoders], tensors


def _require_sound(
    header: Mapping[str, Any], channels: Sequence[Channel], calibration: Calibration
) -> None:
    """A right checksum shows only that a file is as some program wrote it."""
    classes, inputs = header["classes"], {channel.input for channel in channels}
    numbers = [calibration.slope, calibration.offset, *(channel.share for channel in channels)]
    parts = {
        "classes": type(classes) is list and classes and all(isinstance(c, Label) for c in classes),
        "channels": len(inputs) == 1 and (len(channels) == 1 or channels[0].encoder is not None),
        "numbers": all(map(math.isfinite, numbers)),
        "origin": type(header["origin"]) is dict,
    }
    for part, is_sound in parts.items():
        if not is_sound:
            raise ValueError(f"its {part} are not as they should be")


def _channel(spec: Mapping[str, Any], tensors: dict[str, Tensor], classes: list[str]) -> Channel:
    encoder, weight, bias = None, tensors["weight"], tensors["bias"]
    if spec["encoder"] is not None:
        encoder = Encoder.restore(spec["encoder"], with_prefix(tensors, "encoder."))
    columns = encoder.dimension if encoder else weight.shape[-1]
    if weight.shape != (len(classes), columns) or bias.shape != (len(classes),):
        raise ValueError("the weights do not fit the classes and the encoder")
    if weight.dtype != bias.dtype or bias.dtype not in (torch.float32, torch.float64):
        raise ValueError("the weights are not of float32 or float64")
    if not (columns and (weight.sum() + bias.sum()).isfinite()):
        raise ValueError("the weights are not finite numbers")
    return Channel(encoder, weight, bias, spec["share"])
