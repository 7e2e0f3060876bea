"""The commands that a report shows: to repeat its run, apply corrections to it, and predict."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple

from fvsvm.evaluation.report.page import ShellLine
from fvsvm.model.model import Model
from fvsvm.pipeline.private_paths import PathCleaner

_CORRECTIONS = "data.corrections=corrections.csv"
# Without an `output_dir`, each set of corrections gets a new folder.
_DROPPED_KEYS = "output_dir", "overwrite", "data.corrections"
# A saved config lacks the settings that keep Hydra from making a folder of logs.
_NO_LOGS = (
    "hydra.run.dir=.",
    "hydra.output_subdir=null",
    "hydra/job_logging=none",
    "hydra/hydra_logging=none",
)


class Invocation(NamedTuple):
    """How a run was started."""

    words: Sequence[str]  # from `python` on
    folder: str
    model: str | None  # if the run does not save its own
    root: str | None  # of the data


def commands_to_show(run: Invocation, model: Model, clean: PathCleaner) -> dict[str, ShellLine]:
    """Return the commands by purpose, with no folder above the data's root.

    They are ``repeat``; ``again`` and, for a training run, ``as_update``, which both apply
    ``corrections.csv``; and ``predict``, to which a threshold can be added.
    """
    program = run.words[:3]
    keys = [word.partition("=")[0].lstrip("+") for word in run.words]
    again = [word for word, key in zip(run.words, keys, strict=True) if key not in _DROPPED_KEYS]
    if "update" in keys or "--config-name" in keys:  # the words may lack some settings
        saved = f"--config-dir={run.folder}", "--config-name=config"
        again = [*program, *saved, *_NO_LOGS, "update=null", "output_dir=null"]
    predict = ["python", "-m", "fvsvm.predict", f"model={run.model or run.folder}", "input=INPUT"]
    if model.calibration.multilabel:
        predict.append(f"top_k={len(model.classes)}")
    commands = {"repeat": list(run.words), "again": [*again, _CORRECTIONS], "predict": predict}
    if program[-1] == "fvsvm.train":
        commands["as_update"] = [*program, f"update={run.folder}", _CORRECTIONS]
    shown = {name: list(map(clean.argument, words)) for name, words in commands.items()}
    return {name: ShellLine(shlex.join(own), own != commands[name]) for name, own in shown.items()}
