"""Costs that most tests pay and none looks at: waiting for the disk, and copying configs."""

import copy
import functools
import os
import shutil
import tempfile
from pathlib import Path

import omegaconf.base
from hydra._internal.config_repository import ConfigRepository

_MEMORY, _ROOM = Path("/dev/shm"), 8 << 30


def keep_files_in_memory(config):
    """Put ``tmp_path`` on a roomy RAM disk until pytest ends. ``--basetemp`` keeps the files.

    A training run otherwise waits a tenth of a second for ``fsync`` and ``rmdir``. The slow tests
    stay on the disk, since they install packages and kill processes.
    """
    if config.option.basetemp or config.option.markexpr != "not slow":
        return
    if os.access(_MEMORY, os.W_OK) and shutil.disk_usage(_MEMORY).free > _ROOM:
        config.option.basetemp = folder = tempfile.mkdtemp(prefix="pytest-", dir=_MEMORY)
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def speed_up_configs():
    """Spare Hydra and OmegaConf work that changes no config. Child processes still do it all."""
    omegaconf.base.parse = functools.cache(omegaconf.base.parse)
    omegaconf.base.Metadata.__deepcopy__ = _copy_metadata
    # Hydra copies it, with every stored config, only to give the copy a new list of sources.
    ConfigRepository.__deepcopy__ = lambda repository, _: copy.copy(repository)


def _copy_metadata(metadata, memo):
    """Copy a node's metadata, of which only the flags and the resolvers' cache are mutable."""
    new, cache = object.__new__(type(metadata)), metadata.resolver_cache
    new.__dict__.update(metadata.__dict__)
    new.flags = copy.copy(metadata.flags)
    new.resolver_cache = copy.deepcopy(cache, memo) if cache else cache.copy()
    return new
