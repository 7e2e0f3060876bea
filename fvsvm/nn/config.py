"""The choices that the modules share with the ``features.*`` settings. This imports no torch."""

import re
from collections.abc import Collection

from fvsvm.runtime.errors import require

GRADIENTS = ("weight", "mean", "variance")
ASSIGNMENTS = ("soft", "hard")
WINDOWS = ("sift", "kornia")


def parse_grids(key: str, value: object) -> list[str]:
    """Return a checked list of grids, which may also be written as ``1x1+3x1``."""
    items = value if isinstance(value, list | tuple) else str(value).split("+")
    grids = [str(item).strip().lower().replace("×", "x") for item in items]
    valid = 0 < len(grids) <= 8 and all(re.fullmatch("[1-8]x[1-8]", grid) for grid in grids)
    require(valid, key, value, "up to 8 grids of 1x1 to 8x8, as in [1x1,3x1]")
    return grids


def grid_shape(grid: str) -> tuple[int, int]:
    """Return the rows and columns of a grid such as ``3x1``."""
    rows, columns = grid.split("x")
    return int(rows), int(columns)


def some_of(key: str, value: object, choices: Collection[str]) -> list[str]:
    """Return a checked list of ``choices``, which may also be written as ``a+b``."""
    names = list(map(str, value)) if isinstance(value, list | tuple) else str(value).split("+")
    valid = 0 < len(names) == len(set(names)) and set(names) <= set(choices)
    require(valid, key, value, f"a list of some of {', '.join(choices)}")
    return names
