"""The model as one safetensors file. docs/formats.md describes it."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from fvsvm._errors import FvsvmError
from fvsvm._files import user_path
from fvsvm._formats import MODEL_FORMAT
from fvsvm._labels import Label
from fvsvm._limits import require_few_classes
from fvsvm._out_of_memory import is_out_of_memory
from fvsvm.features._encoder import Encoder, with_prefix
from fvsvm.model._channels import Channel
from fvsvm.model._tensor_file import checksum_of, read_tensors, write_tensors
from fvsvm.model._trained_on import TrainedOn
from fvsvm.svm._calibration import Calibration

if TYPE_CHECKING:
    from fvsvm.model._model import Model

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
