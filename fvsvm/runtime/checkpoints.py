"""Checkpoints: work in progress, kept so that the same command can resume from it."""

import pickle
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import torch

from fvsvm.runtime.files import is_intact, writing_with_crc

T = TypeVar("T")


class Checkpoints(NamedTuple):
    """A folder of states, each made of tensors and plain values. Without one, nothing is kept.

    ``share`` is the part of its time that SGD may spend on saving its passes.
    Nothing here talks to other ranks.
    """

    folder: Path | None = None
    share: float = 1.0

    def within(self, name: str) -> "Checkpoints":
        """Return the checkpoints of a stage, in the subfolder ``name``."""
        return self._replace(folder=self.folder and self.folder / name)

    def read(self, name: str) -> Any:
        """Return a saved state, or None if it is missing or damaged."""
        if self.folder is None or not is_intact(path := self.folder / f"{name}.pt"):
            return None
        try:
            return torch.load(path, "cpu", weights_only=True)
        except pickle.UnpicklingError:  # a user's callback has put its own objects in
            return None

    def write(self, name: str, state: object) -> None:
        """Save a state whole, with a checksum."""
        if self.folder is None:
            return
        with writing_with_crc(self.folder / f"{name}.pt") as file:
            try:
                torch.save(state, file)
            except RuntimeError as error:  # torch hides a full disk behind an error of its own
                raise error.__context__ or error from None

    def remember(self, name: str, make: Callable[[], T]) -> T:
        """Return a saved state, with its tensors on the CPU, or else make it and save it."""
        if (state := self.read(name)) is None:
            self.write(name, state := make())
        return state

    def names(self, prefix: str) -> list[str]:
        """Return the names of the saved states that begin with ``prefix``."""
        return [path.stem for path in self.folder.glob(f"{prefix}*.pt")] if self.folder else []

    def remove(self, name: str) -> None:
        if self.folder:
            (self.folder / f"{name}.pt").unlink(missing_ok=True)


NO_CHECKPOINTS = Checkpoints()
