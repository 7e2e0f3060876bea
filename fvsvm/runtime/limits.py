"""Sizes past which an input is refused at once. docs/formats.md lists them."""

from fvsvm.runtime.errors import FvsvmError

MAX_PIXELS = 1 << 28
TOO_MANY_PIXELS = f"it is over the limit of {MAX_PIXELS:,} pixels; shrink it"
MAX_BANDS = 1024
MAX_TILE = 4096
MAX_DESCRIPTORS = 1 << 22  # of one image
MAX_DIMENSION = 1 << 24
MAX_CLASSES = 1_000_000
MAX_HIERARCHY_CLASSES = 50_000  # its costs take a byte for each pair
MAX_SAMPLES = 200_000_000
MAX_UNPACKED_BYTES = 64 << 30  # of a file that is read into memory
MAX_TEXT_BYTES = 2 << 30
MAX_CELLS = 1 << 24  # of a short text table: its lines, times the cells of its longest
MAX_MEMBERS = 20_000_000  # of an archive
MAX_MEMBER_BYTES = 1 << 30
MAX_GZIP_BYTES, MAX_GZIP_RATIO = 64 << 30, 100  # of a compressed tar file
MAX_ROW_GROUP_BYTES = 2 << 30  # of a parquet file


def require_within(count: int, limit: int, owner: object, unit: str, cure: str) -> None:
    """Refuse an input, called ``owner``, that has more than ``limit`` of some ``unit``."""
    if count > limit:
        raise FvsvmError(f"{owner} has {count:,} {unit}, and the limit is {limit:,}: {cure}.")


def require_few_classes(count: int, owner: object) -> None:
    """Refuse more classes than ``MAX_CLASSES``."""
    require_within(count, MAX_CLASSES, owner, "classes", "check that the labels are not ids")
