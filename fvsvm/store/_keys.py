"""Keys of 128 bits, which name samples, as arrays (N, 2) of int64."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from fvsvm._checksums import CHECKSUM_BYTES, is_intact, with_checksum

KEY_BYTES = 16


def as_keys(digests: Iterable[bytes]) -> np.ndarray:
    """From the first bytes of each."""
    joined = b"".join(each[:KEY_BYTES] for each in digests)
    return np.frombuffer(joined, ">i8").astype(np.int64).reshape(-1, 2)


def find(wanted: np.ndarray, known: np.ndarray) -> np.ndarray:
    """The first place (N,) of each among the ``known``, or -1. Both are keys, or plain numbers."""
    if not len(known):
        return np.full(len(wanted), -1)
    wanted, known = (each[:, None] if each.ndim == 1 else each for each in (wanted, known))
    distinct, firsts = np.unique(known.sum(1), return_index=True)
    places = firsts[np.searchsorted(distinct, wanted.sum(1)).clip(max=len(firsts) - 1)]
    return np.where((known[places] == wanted).all(1), places, -1)


def write_table(path: Path, table: np.ndarray) -> None:
    with with_checksum(path) as file:
        file.write(table.astype("<i8").tobytes())


def read_table(path: Path, columns: int) -> np.ndarray:
    """It has no rows if the file is damaged or gone."""
    with suppress(OSError):
        if is_intact(path):
            return np.frombuffer(path.read_bytes()[:-CHECKSUM_BYTES], "<i8").reshape(-1, columns)
    return np.empty((0, columns), np.int64)
