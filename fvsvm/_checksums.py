"""The cache's files. Each ends in a CRC-32 of its contents, its name and its folder's name."""

import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from fvsvm._files import replacing

CHECKSUM_BYTES = 4
_PIECE = 1 << 20


@contextmanager
def with_checksum(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write, which then appears at ``path``, whole and with its checksum."""
    with replacing(path, durable=False) as temporary, temporary.open("w+b") as file:
        yield file
        file.write(_checksum(file, file.tell(), path))


def is_intact(path: Path) -> bool:
    """Whether the file is there, and as it was written."""
    try:
        with path.open("rb") as file:
            return _checksum(file, file.seek(0, os.SEEK_END) - CHECKSUM_BYTES, path) == file.read()
    except OSError:
        return False


def _checksum(file: BinaryIO, size: int, path: Path) -> bytes:
    checksum = zlib.crc32(os.fsencode(f"{path.parent.name}/{path.name}"))
    file.seek(0)
    for start in range(0, size, _PIECE):
        checksum = zlib.crc32(file.read(min(_PIECE, size - start)), checksum)
    return checksum.to_bytes(CHECKSUM_BYTES)
