"""Runs a command under Hydra, and turns its failures into messages of one line."""

import difflib
import gc
import os
import re
import sys
import textwrap
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from contextvars import ContextVar
from importlib import import_module
from types import ModuleType
from typing import TextIO, cast
from unittest.mock import patch

import hydra
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from fvsvm.cli import catalog
from fvsvm.cli.arguments import for_hydra, with_default_preset
from fvsvm.cli.update import with_earlier_source
from fvsvm.runtime.errors import (
    FvsvmError,
    PrintableStream,
    error_message,
    interrupted,
    is_host_oom,
    printable,
)
from fvsvm.runtime.files import CONF
from fvsvm.runtime.limits import MAX_PIXELS
from fvsvm.runtime.logging import logging_to_stderr

START: ContextVar[float] = ContextVar("start")  # when a job began, before its slow imports


def _choices(*groups: str) -> str:
    """List these groups' choices for ``--help``. Hydra would list those of all the commands."""
    lines = (f"{group}: {', '.join(catalog.choices(group))}" for group in groups)
    return "\n".join(
        textwrap.fill(line, 96, initial_indent="  ", subsequent_indent="    ") for line in lines
    )


catalog.register()
OmegaConf.register_new_resolver("fvsvm.choices", _choices)


def run(name: str, arguments: Sequence[str] | None = None) -> None:
    """Run the command ``name`` with Hydra's command line. A failure raises ``SystemExit``."""

    def task(config: DictConfig) -> None:
        with _one_line_errors(name):  # also in here, or Hydra adds a line of its own
            START.set(time.perf_counter())
            # Imported late, so that --help and a mistyped key do not wait for torch.
            command = _import_without_gc(f"fvsvm.cli.{name}")
            # The process is the command's own, and Pillow holds a WebP file to twice this limit.
            with patch("PIL.Image.MAX_IMAGE_PIXELS", MAX_PIXELS // 2):
                command.run(config)

    arguments = [for_hydra(each) for each in (sys.argv[1:] if arguments is None else arguments)]
    if "features" in catalog.groups_of(name):
        arguments = with_default_preset(arguments)
    if name == "train":
        for key, _, value in (each.partition("=") for each in arguments):
            if key == "loss":
                catalog.register_losses(value)
        with _one_line_errors(name):
            arguments = with_earlier_source(arguments)
    # Hydra reads `sys.argv`, and without this variable prints errors itself, at length.
    with (
        patch.object(sys, "argv", [f"python -m fvsvm.{name}", *arguments]),
        patch.dict(os.environ, HYDRA_FULL_ERROR="1"),
        redirect_stdout(cast(TextIO, PrintableStream(sys.stdout))),
        logging_to_stderr(),
        _one_line_errors(name),
    ):
        hydra.main(str(CONF), name, version_base="1.3")(task)()


def _import_without_gc(name: str) -> ModuleType:
    """Import a module, and keep the garbage collector from ever walking what that creates."""
    if name not in sys.modules:
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return sys.modules[name]


@contextmanager
def _one_line_errors(command: str) -> Iterator[None]:
    """Print an expected failure as one line, and exit with its status."""
    try:
        yield
    except KeyboardInterrupt:
        print(interrupted(command), file=sys.stderr)
        raise SystemExit(130) from None
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except (FvsvmError, HydraException, OmegaConfBaseException, OSError) as error:
        if not getattr(error, "is_echo", False):
            lines = printable(_explain(error, command)).splitlines()
            print("Error:", *lines, file=sys.stderr)
        raise SystemExit(1) from error
    except (MemoryError, RuntimeError) as error:
        if not is_host_oom(error):
            raise
        cure = "free some, or use fewer threads or dimensions (features.gaussians)"
        print(f"Error: Out of memory: {cure}.", file=sys.stderr)
        raise SystemExit(1) from error


def _explain(error: Exception, command: str) -> str:
    """Return the message for an error, with its cure."""
    text = str(error).strip()
    first_line = text.partition("\n")[0].rstrip(".")
    if isinstance(error, FvsvmError):
        return text
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).partition("/")
        return f"{group}={choice} is not possible: use one of {', '.join(error.options)}."
    if isinstance(error, OSError) and not isinstance(error, HydraException):
        return error_message(error)
    if isinstance(error, MissingMandatoryValue):
        return f"{error.full_key} is required: add {error.full_key}=<path>."
    if isinstance(error, OverrideParseException):
        return f"Cannot read the argument {error.override}: write settings as key=value."
    if mistyped := re.search(r"Could not override '([^']+)'", text):
        return _explain_key(mistyped[1], command)
    if swept := re.search(r"Ambiguous value for argument '(.+)'", text):
        return f"{swept[1]} has several values: put a list in [brackets], or add --multirun."
    return f"{first_line}: --help shows the settings."


def _explain_key(key: str, command: str) -> str:
    """Return the message for an unknown key. Hydra's advice, to add it with +, is seldom right."""
    if key.startswith(("callbacks.", "logger.")):
        return f"{key} is a new entry: write it as +{key}=<value>."
    groups = catalog.groups_of(command)
    homes: dict[str, list[str]] = {own: [] for own in catalog.keys_of(command)}
    for group in groups:  # each key, and the choices that have it
        for choice in catalog.choices(group, written_only=True):
            for found in catalog.keys_of(f"{group}/{choice}", group):
                homes.setdefault(found, []).append(f"{group}={choice}")
    if owners := homes.get(key):
        return f"{key} belongs to another choice: add {' or '.join(owners)}, or leave it out."
    close = [known for known in homes if known.endswith(f".{key.rpartition('.')[2]}")]
    close += difflib.get_close_matches(key, [*homes, *groups], 1, 0.75)
    cure = f"did you mean {close[0]}?" if close else "--help lists the settings."
    return f"There is no setting {key}: {cure}"
