"""``python -m fvsvm.predict``: label new samples with a saved model."""

import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from omegaconf import DictConfig

from fvsvm.cli.schema import Command, build
from fvsvm.data.images.loading import ImageLike, UnreadableImageError
from fvsvm.data.inputs import ImageInput
from fvsvm.data.labels import Label
from fvsvm.data.manifest import Sample
from fvsvm.model.explain import (
    TileEvidence,
    column_to_explain,
    explain,
    has_tiles,
    score_with_tiles,
)
from fvsvm.model.image_warnings import warn_of_images
from fvsvm.model.inference import best_classes, encoders_of, prediction_context
from fvsvm.model.model import Model, load
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError, require, require_between
from fvsvm.runtime.files import (
    digest,
    open_csv,
    remove_abandoned,
    require_replaceable,
    require_writable,
    user_path,
    write_csv,
    writing_output,
)
from fvsvm.runtime.logging import log, progress_bar
from fvsvm.svm.calibration import Calibration

COLUMNS = ("path", "rank", "label", "score", "probability", "error")
_TILE_COLUMNS = ("xmin", "ymin", "xmax", "ymax")  # of the strongest tile, if the model has tiles
_CHECKED_PHOTOS = 9  # for the warnings
_LONGEST_NAME = 240  # bytes, to which a file system still lets suffixes be added


@dataclass
class PredictCommand(Command):
    """The settings of ``fvsvm.predict``."""

    model: str
    input: str
    output: str | None
    top_k: int
    heat_maps: str | None
    heat_map_class: str | None
    min_probability: float
    least_certain_first: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.model), "model", "''", "the folder of a training run")
        require(bool(self.input), "input", "''", "a photo, or a folder of photos")
        require_between("top_k", self.top_k, 1, 10**9)
        least = self.min_probability
        require(0 <= least <= 1, "min_probability", least, "a fraction from 0 to 1")
        valid = self.heat_map_class is None or bool(self.heat_maps)
        require(valid, "heat_map_class", self.heat_map_class, "it with heat_maps=<folder>")


class _Answer(NamedTuple):
    """One sample's rows of the table, and the certainty by which samples are sorted."""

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
    draw = _heat_map_writer(model, samples, command) if command.heat_maps else None

    header = COLUMNS + _TILE_COLUMNS * has_tiles(model.channels)
    if isinstance(taken, ImageInput):
        descriptors = [encoder.descriptor for encoder in encoders_of(model.channels)]
        step = len(samples) // _CHECKED_PHOTOS + 1
        some = [Sample("", samples[row]) for row in range(0, len(samples), step)]
        warn_of_images(descriptors, some)

    def answers() -> Iterator[_Answer]:
        results = score_with_tiles(model.channels, samples)
        counted = progress_bar("Labels", unit, results, len(samples))
        for number, (found, name) in enumerate(zip(counted, names, strict=True)):
            if isinstance(found, UnreadableImageError):
                unreadable.append(found)
                row = name, "", "", "", "", found.reason
                yield _Answer(math.inf, [row + ("",) * (len(header) - len(row))])
            else:
                if draw:
                    draw(samples[number], found)
                yield _answer(name, found, classes, model.calibration, command)

    def rows() -> Iterator[tuple[object, ...]]:
        found: Iterable[_Answer] = answers()
        if command.least_certain_first:
            found = sorted(found, key=lambda answer: answer.certainty)
        return (row for answer in found for row in answer.rows)

    with prediction_context(model.channels, samples):
        if not command.output:
            write_csv(sys.stdout, header, rows())
        else:
            output = user_path(command.output)
            require_replaceable(output, "output", overwrite=command.overwrite)
            require_writable(output.parent, "output")
            with (
                writing_output(output, "output", overwrite=command.overwrite) as temporary,
                open_csv(temporary) as file,
            ):
                write_csv(file, header, rows())
            labelled = len(samples) - len(unreadable)
            print(f"Labelled {labelled:,} of {len(samples):,} {unit}: {output}")
    if draw:
        log.info(f"Heat maps are in {command.heat_maps}")
    if unreadable:
        log.warning("Skipped %d unreadable; the error column says why", len(unreadable))


def _answer(
    name: object,
    found: np.ndarray | TileEvidence,
    classes: list[Label],
    calibration: Calibration,
    command: PredictCommand,
) -> _Answer:
    """Return a sample's rows. With several labels, it is as certain as its most doubtful class."""
    scores = found.scores if isinstance(found, TileEvidence) else found
    chances = calibration.probabilities(torch.from_numpy(scores)).numpy()
    rows: list[tuple[object, ...]] = []
    for rank, column in enumerate(best_classes(scores[None], command.top_k)[0], 1):
        label = "" if chances[column] < command.min_probability else classes[column]
        rows.append((name, rank, label, scores[column], f"{chances[column]:.6g}", ""))
        if isinstance(found, TileEvidence):
            top, left, bottom, right = found.strongest(column).tolist()
            rows[-1] += left, top, right, bottom
    certainty = np.maximum(chances, 1 - chances).min() if calibration.multilabel else chances.max()
    return _Answer(certainty, rows)


def _heat_map_writer(
    model: Model, photos: Iterable[ImageLike], command: PredictCommand
) -> Callable[[Any, Any], None]:
    """Return a function that saves a photo's heat map, at the photo's own path below the input."""
    channels, classes = model.channels, model.classes
    column = column_to_explain(channels, classes, command.heat_map_class)
    source, folder = user_path(command.input), user_path(command.heat_maps or "")
    if folder.resolve().is_relative_to(source.resolve()):
        raise FvsvmError(
            f"{folder} is inside {source}, where the heat maps would pass for photos: choose "
            "another folder for heat_maps."
        )
    require_writable(folder, "heat_maps")
    clear_once = cache(remove_abandoned)

    def place(photo: ImageLike) -> Path:
        path = Path(str(photo))
        name = path.relative_to(source.parent if path == source else source)
        if len(os.fsencode(name.name)) > _LONGEST_NAME:
            name = name.with_name(f"{name.name[:40]}-{digest(name.name)}")
        return folder / f"{name}.heat.png"

    def draw(photo: ImageLike, found: np.ndarray | TileEvidence) -> None:
        clear_once((path := place(photo)).parent)
        with writing_output(path, "heat_maps", overwrite=command.overwrite, durable=False) as file:
            explain(channels, classes, photo, found, column).picture.save(file, compress_level=1)

    for photo in photos:
        require_replaceable(place(photo), "heat_maps", overwrite=command.overwrite)
    return draw
