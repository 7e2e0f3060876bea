"""The user's own Lightning callbacks and loggers, from their config entries."""

from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate

from fvsvm._errors import FvsvmError, require


def lightning_objects(entries: Any, group: str) -> list[Any]:
    """Build the ``callbacks`` or ``logger`` entries, each from its ``_target_``."""
    if not entries:
        return []
    from fvsvm.training._lightning import OBSERVERS, require_shareable  # it takes seconds to import

    kind = OBSERVERS[group]
    form = f"+{group}.<any name>._target_=<a Lightning {kind.__name__} class>"
    require(isinstance(entries, dict), group, entries, form)
    objects = []
    for name, entry in entries.items():
        key = f"{group}.{name}"
        require(isinstance(entry, dict) and "_target_" in entry, key, entry, form)
        try:
            objects.append(instantiate(entry, _convert_="all"))
        except InstantiationException as error:
            cause = str(error.__cause__ or error).splitlines()[0]
            raise FvsvmError(f"Cannot build {key}; check its settings: {cause}") from error
        require(isinstance(objects[-1], kind), key, entry["_target_"], form)
        require_shareable(objects[-1], key)
    return objects
