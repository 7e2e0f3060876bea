"""The cache's files. Each ends in a CRC-32 of its contents, its name and its folder's name."""

import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from fvsvm._files import replacing

CHECKSUM_BYTES = 4
_PIECE = 1 << 20


class _SummingWriter(io.BufferedWriter):
    """It sums as it writes. Reading a shard back would keep the encoding threads waiting."""

    checksum = 0

    def write(self, data: Any) -> int:
        self.checksum = zlib.crc32(data, self.checksum)
        return super().write(data)


@contextmanager
def with_checksum(path: Path) -> Iterator[BinaryIO]:
    """Yield a file to write from start to end, which then appears at ``path``, whole."""
    with replacing(path, durable=False) as aside, _SummingWriter(io.FileIO(aside, "w")) as file:
        file.checksum = _of_name(path)
        yield file
        file.write(file.checksum.to_bytes(CHECKSUM_BYTES))


def is_intact(path: Path) -> bool:
    """Whether the file is there, and as it was written."""
    try:
        with path.open("rb") as file:
            size, checksum = file.seek(0, os.SEEK_END) - CHECKSUM_BYTES, _of_name(path)
            file.seek(0)
            for start in range(0, size, _PIECE):
                checksum = zlib.crc32(file.read(min(_PIECE, size - start)), checksum)
            return checksum.to_bytes(CHECKSUM_BYTES) == file.read()
    except OSError:
        return False


def _of_name(path: Path) -> int:
    return zlib.crc32(os.fsencode(f"{path.parent.name}/{path.name}"))
