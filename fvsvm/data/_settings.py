"""The ``data.*`` settings that every source has, and the names of the splits."""

from dataclasses import dataclass

from fvsvm._errors import require

SPLITS = ("train", "val", "test")
UNASSIGNED = ""


@dataclass(kw_only=True)
class DataSettings:
    val_fraction: float = 0.2
    test_fraction: float = 0.2
    hierarchy: str | None = None

    def __post_init__(self) -> None:
        for key in ("val_fraction", "test_fraction"):
            value = getattr(self, key)
            require(0 <= value < 1, f"data.{key}", value, "a fraction from 0 to below 1")
