"""Tensors under a JSON header in a safetensors file, with a format version and a checksum."""

import json
import os
import re
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from fvsvm._errors import FvsvmError
from fvsvm._files import replacing
from fvsvm._formats import require_known_format
from fvsvm._out_of_memory import is_out_of_memory
from fvsvm.data._unpacking import require_unpackable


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
