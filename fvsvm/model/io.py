"""A model's file: one safetensors file with a JSON header. docs/formats.md describes it.

The current format is always written, and every earlier one is read. A pickle holds the same bytes.
"""

import json
import math
import os
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load, save, save_file
from torch import Tensor

from fvsvm.data.arrays.files import require_unpackable
from fvsvm.data.hierarchy import nodes_of
from fvsvm.data.images.fingerprints import COLUMNS, no_fingerprints
from fvsvm.data.labels import Label
from fvsvm.data.manifest import Links
from fvsvm.features.encoder import Encoder, attach_network, strip_prefix
from fvsvm.model.inference import Channel
from fvsvm.model.novelty import Novelty
from fvsvm.runtime.devices import is_out_of_memory
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import replacing, user_path
from fvsvm.runtime.formats import MODEL_FILE, MODEL_FORMAT, require_known_format
from fvsvm.runtime.limits import require_few_classes
from fvsvm.svm.calibration import Calibration

ENCODERS = "vocabulary/encoders.safetensors"  # below the folder of an extraction
PICKLE_FORMAT = 3  # of the state of a pickled model or estimator
NO_FINGERPRINTS = no_fingerprints()
_CURE = f"give the folder of a training run, or its {MODEL_FILE}"
_IN_A_PICKLE, _PICKLE_CURE = "<pickled model>", "copy the pickle again"
_RECORD, _STATE, _NOVELTY = "trained_on.", "training.", "novelty."
_CALIBRATION_KEYS = ("slope", "offset", "several_labels")  # the file's names for its fields

Header = dict[str, Any]


class TrainedOn(NamedTuple):
    """A model's record of the samples that trained or tuned it, which an evaluation leaves out.

    ``samples`` and ``groups`` are sorted checksums of the samples' contents and the groups' names.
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
        """Make a record from checksums in any order, with repeats."""
        groups, fingerprints = np.array(groups, np.int64), np.unique(fingerprints, axis=0)
        return cls(kind, np.unique(samples), np.unique(groups), fingerprints)

    @classmethod
    def joined(cls, records: Sequence["TrainedOn | None"]) -> Self | None:
        """Merge several models' records. Return None if one is missing, or of another kind."""
        known = [each for each in records if each is not None]
        if len(known) < len(records) or len({each.kind for each in known}) > 1:
            return None
        kinds, *columns = zip(*known, strict=True)
        return cls.of(kinds[0], *map(np.concatenate, columns))

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor]) -> Self | None:
        """Read the record that ``tensors`` gave. Return None if the file has none."""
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
        """Return the record as a model's file stores it."""
        arrays = {self.kind: self.samples, "groups": self.groups, "fingerprints": self.fingerprints}
        return {name: torch.tensor(each) for name, each in arrays.items() if len(each)}


class TrainingState(NamedTuple):
    """What a model keeps for a warm start, which ``pipeline/earlier_model.py`` makes and reads."""

    header: Header
    tensors: dict[str, Tensor]


class ModelParts(NamedTuple):
    """All that a model's file holds, which are also the arguments of a ``Model``."""

    classes: list[Label]
    channels: list[Channel]
    calibration: Calibration
    origin: dict[str, Any]  # how the training data was split
    trained_on: TrainedOn | None = None
    training: TrainingState | None = None
    novelty: Novelty | None = None
    hierarchy: Links | None = None  # above its classes


class HasParts(Protocol):
    """A ``Model``, as far as its file is concerned."""

    _parts: ModelParts


def write_model(model: HasParts, path: Path) -> None:
    """Write a model's file. An existing folder gets one under the usual name."""
    write_tensors(path / MODEL_FILE if path.is_dir() else path, *_pack_model(model._parts))


def read_model(path: Path) -> ModelParts:
    """Read a model's file, or the one in a run's folder, onto the CPU."""
    file = path / MODEL_FILE if path.is_dir() else path
    if not file.is_file():
        raise FvsvmError(f"There is no model at {file}: {_CURE}.")
    header, tensors = read_tensors(file, _CURE)
    with _blaming(file, _CURE):
        return _unpack_model(header, tensors)


def model_to_bytes(model: HasParts) -> bytes:
    """Return the bytes of a model's file, which a pickle stores."""
    return _tensors_to_bytes(*_pack_model(model._parts))


def model_from_bytes(data: bytes) -> ModelParts:
    """Read what ``model_to_bytes`` returned."""
    header, tensors = _tensors_from_bytes(data)
    with _blaming(_IN_A_PICKLE, _PICKLE_CURE):
        return _unpack_model(header, tensors)


def require_known_pickle(state: Mapping[str, Any]) -> None:
    """Refuse the pickled state of a model or an estimator, unless it has a format of today's."""
    if "format_version" not in state:
        raise FvsvmError("This pickle is of an earlier release: open it with fvsvm.load_pickle.")
    require_known_format(state["format_version"], Path("This pickle"), PICKLE_FORMAT)


def model_checksum(model: HasParts) -> int:
    """Return the checksum that the model's file has. It stands for the model in a run's hash."""
    header, tensors = _pack_model(model._parts)
    return _checksum(header, _on_cpu(tensors))


def _pack_model(parts: ModelParts) -> tuple[Header, dict[str, Tensor]]:
    header, tensors = _pack_encoders([channel.encoder for channel in parts.channels])
    for number, (_, weight, bias, share) in enumerate(parts.channels):
        tensors |= {f"channels.{number}.weight": weight, f"channels.{number}.bias": bias}
        header["channels"][number]["share"] = share
    if parts.trained_on:
        tensors |= {_RECORD + name: each for name, each in parts.trained_on.tensors().items()}
    header = {
        "format_version": MODEL_FORMAT,
        "classes": parts.classes,
        "channels": header["channels"],
        "calibration": dict(zip(_CALIBRATION_KEYS, parts.calibration, strict=True)),
        "origin": parts.origin,
    }
    if parts.training:
        header["training"] = parts.training.header
        tensors |= {_STATE + name: each for name, each in parts.training.tensors.items()}
    if parts.novelty:
        tensors |= {_NOVELTY + name: each for name, each in parts.novelty._asdict().items()}
    if parts.hierarchy:
        header["hierarchy"] = parts.hierarchy
    return header, tensors


def _unpack_model(header: Header, tensors: Mapping[str, Tensor]) -> ModelParts:
    require_few_classes(len(header["classes"]), "It")
    channels = [
        _channel(spec, strip_prefix(tensors, f"channels.{number}."), header["classes"])
        for number, spec in enumerate(header["channels"])
    ]
    calibration = Calibration(*(header["calibration"][key] for key in _CALIBRATION_KEYS))
    _check_model(header, channels, calibration)
    record = TrainedOn.restore(strip_prefix(tensors, _RECORD))
    state = header.get("training") and TrainingState(
        header["training"], strip_prefix(tensors, _STATE)
    )
    novelty = None
    if found := strip_prefix(tensors, _NOVELTY):
        novelty = Novelty.restore(found, len(header["classes"]), [c.dimension for c in channels])
    links = [(str(child), str(parent)) for child, parent in header.get("hierarchy", ())]
    nodes_of(links, ())  # which refuses a cycle
    known = record, state, novelty, links or None
    return ModelParts(header["classes"], channels, calibration, header["origin"], *known)


def _channel(spec: Mapping[str, Any], tensors: dict[str, Tensor], classes: list[str]) -> Channel:
    """Build one channel, and check its weights against its encoder and the classes."""
    encoder, weight, bias = None, tensors["weight"], tensors["bias"]
    if spec["encoder"] is not None:
        encoder = Encoder.restore(spec["encoder"], strip_prefix(tensors, "encoder."))
    columns = encoder.dimension if encoder else weight.shape[-1]
    if weight.shape != (len(classes), columns) or bias.shape != (len(classes),):
        raise ValueError("the weights do not fit the classes and the encoder")
    if weight.dtype != bias.dtype or bias.dtype not in (torch.float32, torch.float64):
        raise ValueError("the weights are not of float32 or float64")
    if not (columns and (weight.sum() + bias.sum()).isfinite()):
        raise ValueError("the weights are not finite numbers")
    return Channel(encoder, weight, bias, spec["share"])


def _check_model(
    header: Mapping[str, Any], channels: Sequence[Channel], calibration: Calibration
) -> None:
    """Refuse values that make no model. A checksum shows only that a file is as it was written."""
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


@contextmanager
def _blaming(source: Path | str, cure: str) -> Iterator[None]:
    """Turn any error in making sense of a file's contents into one that names the file."""
    try:
        yield
    except FvsvmError as error:
        raise FvsvmError(f"Cannot use {source}. {error}") from error
    except (LookupError, TypeError, ValueError, AttributeError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise FvsvmError(f"{source} is not a whole fvsvm model ({error!r}): {cure}.") from error


# Encoders alone, in the file of a model without its classifier


def save_encoders(encoders: Sequence[Encoder], path: Path) -> None:
    """Write encoders to a file that ``features.from_model`` takes."""
    write_tensors(path, *_pack_encoders(encoders))


def load_encoders(path: str, device: torch.device, network: Any = None) -> list[Encoder]:
    """Read the encoders of a model, a run or an extraction. ``network`` is the user's, if any."""
    header, tensors = read_tensors(file := encoders_file(path), _CURE)
    with _blaming(file, _CURE):
        encoders = _unpack_encoders(header, tensors)
    attach_network(encoders, network)
    return [encoder.to(device) for encoder in encoders]


def encoders_file(path: str) -> Path:
    """Return the file that holds the encoders of a model, a run or an extraction."""
    given = user_path(path)
    for file in (given, given / MODEL_FILE, given / ENCODERS):
        if file.is_file():
            return file
    raise FvsvmError(f"There is no model at {given}: set features.from_model to a run's folder.")


def encoders_to_bytes(encoders: Sequence[Encoder]) -> bytes:
    """Return the bytes that ``save_encoders`` would write, which a pickle stores."""
    return _tensors_to_bytes(*_pack_encoders(encoders))


def encoders_from_bytes(data: bytes) -> list[Encoder]:
    """Read what ``encoders_to_bytes`` returned, onto the CPU."""
    header, tensors = _tensors_from_bytes(data)
    with _blaming(_IN_A_PICKLE, _PICKLE_CURE):
        return _unpack_encoders(header, tensors)


def _pack_encoders(encoders: Sequence[Encoder | None]) -> tuple[Header, dict[str, Tensor]]:
    tensors: dict[str, Tensor] = {}
    for number, encoder in enumerate(encoders):
        state = encoder.tensors(f"channels.{number}.encoder.") if encoder else {}
        tensors |= {name: each.clone() for name, each in state.items()}  # a network may tie some
    channels = [{"encoder": encoder and encoder.spec()} for encoder in encoders]
    return {"format_version": MODEL_FORMAT, "channels": channels}, tensors


def _unpack_encoders(header: Header, tensors: Mapping[str, Tensor]) -> list[Encoder]:
    specs = [channel["encoder"] for channel in header["channels"]]
    if None in specs:
        raise FvsvmError("It was trained on vectors, and has no features to reuse.")
    return [
        Encoder.restore(spec, strip_prefix(tensors, f"channels.{number}.encoder."))
        for number, spec in enumerate(specs)
    ]


# The container: tensors under a JSON header, which has a format version and a checksum


def write_tensors(path: Path, header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> None:
    """Write a safetensors file atomically, with ``header`` and a checksum as its metadata."""
    tensors = _on_cpu(tensors)
    with replacing(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode
        try:
            save_file(tensors, temporary, _metadata(header, tensors))
        except SafetensorError as error:
            if not (number := re.search(r"os error (\d+)", str(error))):
                raise
            raise OSError(int(number[1]), os.strerror(int(number[1]))) from error
        temporary.chmod(mode)  # safetensors may leave a file that only its owner can read


def read_tensors(path: Path, cure: str) -> tuple[Header, dict[str, Tensor]]:
    """Read what ``write_tensors`` wrote. ``cure`` is the advice for a file of another kind."""
    require_unpackable(path.stat().st_size, path, cure)
    with _parsing(path, cure), safe_open(path, "pt") as file:
        header = _parse_header(file.metadata() or {}, path)
        # Copied, so that the model does not change or fail if its file is overwritten.
        tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        _verify_checksum(header, tensors, path)
    return header, tensors


def _tensors_to_bytes(header: Header, tensors: Mapping[str, Tensor]) -> bytes:
    tensors = _on_cpu(tensors)
    return save(tensors, _metadata(header, tensors))


def _tensors_from_bytes(data: bytes) -> tuple[Header, dict[str, Tensor]]:
    with _parsing(_IN_A_PICKLE, _PICKLE_CURE):
        # safetensors gives the metadata only of a file. Its JSON follows 8 bytes of length.
        length = int.from_bytes(data[:8], "little")
        header = _parse_header(json.loads(data[8 : 8 + length])["__metadata__"], _IN_A_PICKLE)
        # Copied, since a product may round by the alignment of its operands.
        tensors = {name: tensor.clone() for name, tensor in load(data).items()}
        _verify_checksum(header, tensors, _IN_A_PICKLE)
    return header, tensors


def _on_cpu(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}


def _metadata(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> dict[str, str]:
    # One entry, because safetensors writes several in an order that changes from run to run.
    return {"fvsvm": json.dumps({**header, "crc32": _checksum(header, tensors)})}


def _parse_header(metadata: Mapping[str, str], source: Path | str) -> Header:
    header = json.loads(metadata["fvsvm"])
    require_known_format(header["format_version"], Path(source))
    return header


@contextmanager
def _parsing(source: Path | str, cure: str) -> Iterator[None]:
    """Turn the errors of safetensors and JSON into one that names the file."""
    try:
        yield
    except FvsvmError:
        raise
    except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
        if is_out_of_memory(error):
            raise
        raise FvsvmError(f"{source} is not an fvsvm model, or is cut short: {cure}.") from error


def _verify_checksum(header: Header, tensors: Mapping[str, Tensor], source: Path | str) -> None:
    if header["crc32"] != _checksum(header, tensors):
        raise FvsvmError(f"{source} is damaged (its checksum is wrong): copy it again, or retrain.")


def _checksum(header: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> int:
    """Return the CRC-32 of the header, and of the tensors' names, types, shapes and values."""
    arrays = {name: tensors[name].numpy() for name in sorted(tensors)}
    layout = {name: [array.dtype.name, array.shape] for name, array in arrays.items()}
    fields = {key: value for key, value in header.items() if key != "crc32"}
    checksum = zlib.crc32(json.dumps([fields, layout], sort_keys=True).encode())
    for array in arrays.values():
        checksum = zlib.crc32(array.data, checksum)
    return checksum
