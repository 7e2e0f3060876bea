"""``SOURCES``: every data source in this folder, by the ``name`` in its YAML file."""

import importlib
import pkgutil

from fvsvm.data import sources
from fvsvm.data.sources.base import REGISTERED

for _module in pkgutil.iter_modules(sources.__path__):  # each registers its sources when imported
    importlib.import_module(f"{sources.__name__}.{_module.name}")

SOURCES = dict(sorted(REGISTERED.items()))
