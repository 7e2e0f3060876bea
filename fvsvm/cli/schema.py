"""From Hydra's config to a checked dataclass, and the settings that every command has.

``fvsvm.predict`` needs only this, and so starts without importing the trainer.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, TypeVar, cast, get_args, get_origin

import torch
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ValidationError

from fvsvm.cli.arguments import literal
from fvsvm.cli.devices import TrainerSettings
from fvsvm.runtime.errors import FvsvmError, require, require_between, require_one_of
from fvsvm.runtime.threads import limit_threads

T = TypeVar("T")


def build(schema: type[T], values: Any, group: str = "") -> T:
    """Make the dataclass ``schema`` from config values, refusing unknown keys and wrong types.

    Hydra alone would accept ``+typo=1`` and drop it.
    """
    prefix = f"{group}." if group else ""
    if isinstance(values, DictConfig):
        values = OmegaConf.to_container(values, resolve=True, throw_on_missing=True)
    require(isinstance(values, dict), group, values, f"its keys, as in {prefix}<key>=<value>")
    known = {each.name: each.type for each in fields(cast(Any, schema))}
    if unknown := [key for key in values if key not in known]:
        raise FvsvmError(f"There is no setting {prefix}{unknown[0]}: --help lists the settings.")
    try:
        merged = OmegaConf.merge(OmegaConf.structured(schema), literal(values))
        return cast(T, OmegaConf.to_object(merged))
    except ValidationError as error:
        kinds: dict[Any, str] = {bool: "true or false", float: "a number", str: "text"}
        kinds |= {kind | None: wanted for kind, wanted in kinds.items()}
        name = next((k for k in values if not _fits(schema, k, values[k])), str(error.key))
        wanted = kinds.get(kind := known.get(name), "a whole number")
        if get_origin(kind) is list:
            wanted = f"a list in [brackets], each entry {kinds.get(get_args(kind)[0], wanted)}"
        raise FvsvmError(
            f"{prefix}{name}={values.get(name)} is not possible: use {wanted}."
        ) from error


def _fits(schema: type, key: str, value: object) -> bool:
    """Return whether a value has its key's type. OmegaConf does not name a list that it refuses."""
    try:
        OmegaConf.merge(OmegaConf.structured(schema), {key: literal(value)})
    except ValidationError:
        return False
    return True


def build_named(schemas: Mapping[str, type[T]], values: Any, group: str) -> T:
    """Build the one of ``schemas`` that the group's ``name`` picks."""
    name = values.get("name") if isinstance(values, dict) else values
    require_one_of(group, name or "null", schemas)
    return build(schemas[str(name)], values, group)


@dataclass
class Command:
    """The settings of every command that computes."""

    trainer: Any
    threads: int | None
    overwrite: bool

    def __post_init__(self) -> None:
        if self.threads is not None:
            require_between("threads", self.threads, 1, 4096)

    def devices(self) -> TrainerSettings:
        return build(TrainerSettings, self.trainer, "trainer")

    def start(self) -> torch.device:
        """Limit the threads, and return the one device to work on."""
        limit_threads(self.threads)
        return self.devices().device()

    @contextmanager
    def ranks(self) -> Iterator[torch.device]:
        """Join the job's other processes, limit the threads, and yield this process's device."""
        with self.devices().ranks() as device:
            limit_threads(self.threads)
            yield device
