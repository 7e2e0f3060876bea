"""``python -m fvsvm.predict``."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from omegaconf import DictConfig

from fvsvm._commands.config import PredictCommand, build
from fvsvm._compute import computing
from fvsvm._csv import open_csv, write_csv
from fvsvm._errors import FvsvmError
from fvsvm._files import digest, replacing, require_writable, user_path
from fvsvm._labels import Label
from fvsvm._progress import log, progress
from fvsvm.data._images import UnreadableImageError
from fvsvm.model._channels import best_classes, score_samples
from fvsvm.model._explanation import explain, explainable_column
from fvsvm.model._model import Model, load
from fvsvm.svm._calibration import Calibration

COLUMNS = ("path", "rank", "label", "score", "probability", "error")
_LONGEST_NAME = 240  # bytes, to which a file system still lets a suffix be added


class _Answer(NamedTuple):
    certainty: float
    rows: list[tuple[object, ...]]


@computing()
def run(config: DictConfig) -> None:
    """Write the best classes of each sample, or one row with the reason why it cannot be read."""
    command = build(PredictCommand, config)
    model = load(command.model, command.start())
    taken = model.channels[0].input
    (names, samples), unit = taken.find(user_path(command.input)), taken.noun
    classes, unreadable = model.classes, []
    draw = _heat_maps(model, command) if command.heat_maps else None

    def answers() -> Iterator[_Answer]:
        results = progress("Labels", unit, score_samples(model.channels, samples), len(samples))
        for scores, name in zip(results, names, strict=True):
            if isinstance(scores, UnreadableImageError):
                unreadable.append(scores)
                yield _Answer(math.inf, [(name, "", "", "", "", scores.reason)])
            else:
                if draw:
                    draw(Path(str(name)), scores)
                yield _answer(name, scores, classes, model.calibration, command)

    def rows() -> Iterator[tuple[object, ...]]:
        found: Iterable[_Answer] = answers()
        if command.least_certain_first:
            found = sorted(found, key=lambda answer: answer.certainty)
        return (row for answer in found for row in answer.rows)

    if not command.output:
        write_csv(sys.stdout, COLUMNS, rows())
    else:
        output = user_path(command.output)
        _require_replaceable(output, command.overwrite)
        with replacing(output) as temporary, open_csv(temporary) as file:
            write_csv(file, COLUMNS, rows())
        print(f"Labelled {len(samples) - len(unreadable):,} of {len(samples):,} {unit}: {output}")
    if draw:
        log.info(f"Heat maps are in {command.heat_maps}")
    if unreadable:
        log.warning("Skipped %d unreadable; the error column says why", len(unreadable))


def _answer(
    name: object,
    scores: np.ndarray,
    classes: list[Label],
    calibration: Calibration,
    command: PredictCommand,
) -> _Answer:
    """With several labels, a sample is as certain as its most doubtful class."""
    chances = calibration.probabilities(torch.from_numpy(scores)).numpy()
    rows: list[tuple[object, ...]] = []
    for rank, column in enumerate(best_classes(scores[None], command.top_k)[0], 1):
        label = "" if chances[column] < command.min_probability else classes[column]
        rows.append((name, rank, label, scores[column], f"{chances[column]:.6g}", ""))
    certainty = np.maximum(chances, 1 - chances).min() if calibration.multilabel else chances.max()
    return _Answer(certainty, rows)


def _heat_maps(model: Model, command: PredictCommand) -> Callable[[Path, np.ndarray], None]:
    """A function that saves a photo's heat map, at the photo's own path below the input."""
    channels, classes = model.channels, model.classes
    column = explainable_column(channels, classes, command.heat_map_class)
    source, folder = user_path(command.input), user_path(command.heat_maps or "")
    if folder.resolve().is_relative_to(source.resolve()):
        raise FvsvmError(
            f"{folder} is inside {source}, where the heat maps would pass for photos: choose "
            "another folder for heat_maps."
        )
    require_writable(folder, "heat_maps")

    def draw(photo: Path, scores: np.ndarray) -> None:
        name = photo.relative_to(source if source.is_dir() else source.parent)
        if len(os.fsencode(name.name)) > _LONGEST_NAME:
            name = name.with_name(f"{name.name[:40]}-{digest(name.name)}")
        with replacing(folder / f"{name}.heat.png", durable=False) as temporary:
            picture = explain(channels, classes, photo, scores, column).picture
            picture.save(temporary, compress_level=1)

    return draw


def _require_replaceable(output: Path, overwrite: bool) -> None:
    """Only an empty file, or an earlier table of this command, is replaced without asking."""
    if output.exists():
        if not output.is_file():
            raise FvsvmError(f"{output} is not a file: name one, as in output=labels.csv.")
        header = ",".join(COLUMNS).encode()
        with output.open("rb") as file:
            if not overwrite and file.readline(len(header) + 2).strip() not in (header, b""):
                raise FvsvmError(f"{output} exists: choose another output, or add overwrite=true.")
    require_writable(output.parent, "output")
