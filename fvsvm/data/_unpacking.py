"""Arrays that cannot be mapped from their own file, since it holds them packed."""

import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from fvsvm._devices import free_memory
from fvsvm._errors import FvsvmError
from fvsvm._limits import MAX_UNPACKED_BYTES, require_within

BLOCK_BYTES = 4 << 20  # unpacked at a time
SMALL_BYTES = 16 << 20  # of an array that is simply read into memory
AS_NPY = "save its arrays as .npy files, which are read from the disk"


def require_unpackable(size: int, path: Path, cure: str = AS_NPY) -> None:
    """Refuse a file that would be read into memory, before any of it is."""
    limit = min(MAX_UNPACKED_BYTES, free_memory(torch.device("cpu")))
    require_within(size, limit, path, "bytes to read into memory", cure)


def unpack_to_disk(
    blocks: Iterable[Any], dtype: np.dtype, shape: tuple[int, ...], path: Path
) -> np.ndarray:
    """Map the bytes of an array of ``path`` from a temporary file, which goes with the map."""
    with tempfile.TemporaryFile(buffering=0) as file:
        for block in blocks:
            try:
                np.frombuffer(block, np.uint8).tofile(file)
            except OSError as error:
                raise FvsvmError(
                    f"There is no room to unpack {path} in {tempfile.gettempdir()}: set TMPDIR to "
                    f"a larger disk, or {AS_NPY}."
                ) from error
        return np.memmap(file, dtype, "r", shape=shape)
