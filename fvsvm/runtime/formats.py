"""What marks a file or folder as fvsvm's own, and the version of its format."""

import json
from pathlib import Path
from typing import Any

from fvsvm.runtime.errors import FvsvmError

FORMAT_VERSION = 1  # of a folder, whose model states its own
MODEL_FORMAT = 3
CONFIG, METRICS, MODEL_FILE = "config.yaml", "metrics.json", "model.safetensors"
UPDATE_FILE = "update.safetensors"  # which the runs of earlier releases lack
RUN_MARK = "# run "  # begins the config, before the run's id


def require_known_format(version: int, path: Path, newest: int = MODEL_FORMAT) -> None:
    """Refuse a file or folder that a later release wrote."""
    if version > newest:
        raise FvsvmError(
            f"{path} has format {version}, and this fvsvm reads up to {newest}: upgrade fvsvm."
        )


def run_id_of(folder: Path) -> str | None:
    """Return the id of the run that has written in a folder, or None."""
    if not (folder / CONFIG).is_file():
        return None
    with (folder / CONFIG).open(encoding="utf-8", errors="replace") as file:
        line = file.readline(100)
    return line.removeprefix(RUN_MARK).strip() if line.startswith(RUN_MARK) else None


def read_metrics(folder: Path) -> dict[str, Any] | None:
    """Return the metrics of the run that has finished in a folder, or None."""
    try:
        metrics = json.loads((folder / METRICS).read_bytes())
        version = int(metrics["format_version"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
    require_known_format(version, folder, FORMAT_VERSION)
    return metrics if "seconds" in metrics else None


def is_lone_model(path: Path) -> bool:
    """Return whether a path is a file, or a folder in which Python has saved a model."""
    return path.is_file() or ((path / MODEL_FILE).is_file() and not (path / CONFIG).exists())


def training_metrics(folder: Path) -> dict[str, Any]:
    """Return the metrics of a run that can be updated. Refuse any other folder."""
    metrics = read_metrics(folder) if folder.is_dir() else None
    if metrics and "models" in metrics:
        raise FvsvmError(f"{folder} is fused: update each of its runs, and fuse them again.")
    if not metrics or "selected" not in metrics:
        raise FvsvmError(
            f"{folder} holds no finished training run: set update to the folder of one, or to a "
            "model's file."
        )
    return metrics
