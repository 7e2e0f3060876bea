"""``python -m fvsvm.predict``: label new samples with a saved model."""

import math
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, starmap
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from omegaconf import DictConfig

from fvsvm.cli.schema import Command, build
from fvsvm.data.images.loading import ImageLike, UnreadableImageError
from fvsvm.data.images.pixels import BLANK
from fvsvm.data.inputs import ImageInput
from fvsvm.data.manifest import Sample
from fvsvm.model.answers import Question
from fvsvm.model.batching import batched, map_readable
from fvsvm.model.explain import (
    SampleScores,
    column_to_explain,
    explain,
    gather_evidence,
    has_tiles,
)
from fvsvm.model.image_warnings import warn_of_images
from fvsvm.model.inference import encoders_of, measure_novelty, prediction_context
from fvsvm.model.labelling import MOST_PICKS, choose_batch
from fvsvm.model.model import NO_NOVELTY, Model, hierarchy_of, load, novelty_of, require_novelty
from fvsvm.model.novelty import PLAINLY_NOVEL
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

COLUMNS = ("path", "rank", "label", "score", "probability", "error")
_TILE_COLUMNS = ("xmin", "ymin", "xmax", "ymax")  # of the strongest tile, if the model has tiles
_BATCH = 64  # samples whose probabilities and novelty are measured at a time
_CHECKED_PHOTOS = 9  # for the warnings
_ONE_ORDER = "either it or least_certain_first"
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
    max_novelty: float | None
    classes: list[str] | None
    to_label: int | None
    least_certain_first: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        require(bool(self.model), "model", "''", "the folder of a training run")
        require(bool(self.input), "input", "''", "a photo, or a folder of photos")
        require_between("top_k", self.top_k, 1, 10**9)
        for key in ("min_probability", "max_novelty"):
            value = getattr(self, key) or 0
            require(0 <= value <= 1, key, value, "a fraction from 0 to 1")
        require(self.classes != [], "classes", "[]", "some of the model's, as in [cat,dog]")
        if self.to_label is not None:
            require_between("to_label", self.to_label, 1, MOST_PICKS)
            require(not self.least_certain_first, "to_label", self.to_label, _ONE_ORDER)
        valid = self.heat_map_class is None or bool(self.heat_maps)
        require(valid, "heat_map_class", self.heat_map_class, "it with heat_maps=<folder>")


class _Verdict(NamedTuple):
    """One sample's rows of the table, and what decides whether it is worth labelling."""

    rows: list[tuple[object, ...]]
    certainty: float = math.inf  # the defaults are an unreadable sample's
    vector: np.ndarray | None = None
    novelty: float = 0


@computing()
def run(config: DictConfig) -> None:
    """Write the best classes of each sample, or one row with the reason why it cannot be read."""
    command = build(PredictCommand, config)
    model = load(command.model, command.start())
    judge, taken = _Judge(model, command), model.channels[0].input
    (names, samples), unit = taken.find(user_path(command.input)), taken.noun
    draw = _heat_map_writer(model, samples, command) if command.heat_maps else None
    if isinstance(taken, ImageInput):
        descriptors = [encoder.descriptor for encoder in encoders_of(model.channels)]
        step = len(samples) // _CHECKED_PHOTOS + 1
        some = [Sample("", samples[row]) for row in range(0, len(samples), step)]
        warn_of_images(descriptors, some)

    def drawn(number: int, found: SampleScores | UnreadableImageError) -> Any:
        if draw and isinstance(found, SampleScores):
            draw(samples[number], found, judge.question.best(found.scores))
        return found

    def rows() -> Iterator[tuple[object, ...]]:
        results = gather_evidence(model.channels, samples)
        counted = progress_bar("Labels", unit, results, len(samples))
        shown = counted if command.to_label else starmap(drawn, enumerate(counted))
        found = judge.verdicts(names, shown)
        chosen: Iterable[list[tuple[object, ...]]]
        if command.to_label:
            pool = (((n, r), x, c, v) for n, (r, c, x, v) in enumerate(found) if x is not None)
            picks = dict(choose_batch(pool, command.to_label))
            if draw and picks:  # the pool is too large to keep its evidence
                again = gather_evidence(model.channels, [samples[number] for number in picks])
                for number, evidence in zip(picks, again, strict=True):
                    drawn(number, evidence)
            chosen = picks.values()
        elif command.least_certain_first:
            pairs = sorted(((each.certainty, each.rows) for each in found), key=itemgetter(0))
            chosen = map(itemgetter(1), pairs)
        else:
            chosen = (each.rows for each in found)
        return chain.from_iterable(chosen)

    with prediction_context(model.channels, samples):
        if not command.output:
            write_csv(sys.stdout, judge.header, rows())
        else:
            output = user_path(command.output)
            require_replaceable(output, "output", overwrite=command.overwrite)
            require_writable(output.parent, "output")
            with (
                writing_output(output, "output", overwrite=command.overwrite) as temporary,
                open_csv(temporary) as file,
            ):
                write_csv(file, judge.header, rows())
            count, verb = len(samples) - judge.unreadable, "Labelled"
            if command.to_label:
                count, verb = min(count, command.to_label), "Picked"
            print(f"{verb} {count:,} of {len(samples):,} {unit}: {output}")
    if draw:
        log.info(f"Heat maps are in {command.heat_maps}")
    for reason, count in sorted(judge.unanswered.items()):
        log.info(f"{reason}: {count:,}")
    if judge.unreadable:
        hint = "without to_label, " * bool(command.to_label)
        log.warning(f"Skipped {judge.unreadable} unreadable; {hint}the error column says why")


class _Judge:
    """Turns what a model makes of samples into rows, and counts those that get no label."""

    def __init__(self, model: Model, command: PredictCommand) -> None:
        self._channels, self._top_k = model.channels, command.top_k
        self.header = (*COLUMNS, *_TILE_COLUMNS * has_tiles(model.channels), "novelty")
        asked = hierarchy_of(model), command.classes, command.min_probability
        self.question = Question(model.classes, model.calibration, *asked)
        self.unreadable, self._least, self._classes = 0, command.min_probability, model.classes
        self.unanswered: Counter[str] = Counter()  # readable samples that get no class, by reason
        self._novelty = novelty_of(model)
        self.max_novelty = PLAINLY_NOVEL if command.min_probability else 1
        if command.max_novelty is not None:
            self._novelty = require_novelty(model, command.model)
            self.max_novelty = command.max_novelty
        elif not self._novelty:
            log.warning(f"{command.model} {NO_NOVELTY}")

    def verdicts(
        self, names: Iterable[object], results: Iterable[SampleScores | UnreadableImageError]
    ) -> Iterator[_Verdict]:
        measured = (map_readable(self._measure, block) for block in batched(results, _BATCH))
        for name, found in zip(names, chain.from_iterable(measured), strict=True):
            if isinstance(found, UnreadableImageError):
                self.unreadable += 1
                row, gap = (name, "", "", "", "", found.reason), len(self.header) - len(COLUMNS)
                is_blank = found.reason == BLANK and self._novelty is not None
                yield _Verdict([(*row, *[""] * (gap - 1), 1 if is_blank else "")])
            else:
                yield self._verdict(name, *found)

    def _measure(
        self, block: list[SampleScores]
    ) -> Iterator[tuple[SampleScores, Any, float, float]]:
        """Yield each sample with its probabilities, its certainty and its novelty."""
        scores, novelty = np.array([each.scores for each in block]), np.zeros(len(block))
        if self._novelty:
            vectors = np.array([each.vector for each in block])
            novelty = measure_novelty(self._channels, self._novelty, vectors, scores)
        chances = self.question.probabilities(scores)
        return zip(block, chances, self.question.certainty(chances), novelty, strict=True)

    def _verdict(
        self,
        name: object,
        found: SampleScores,
        chances: np.ndarray,
        certainty: float,
        novelty: float,
    ) -> _Verdict:
        rows: list[tuple[object, ...]] = []
        is_novel = bool(novelty > self.max_novelty)
        last = f"{novelty:.6g}" if self._novelty else ""
        answers = self.question.answers(found.scores, chances, self._top_k, withhold=is_novel)
        best, answer, _ = answers[0]
        if is_novel:
            self.unanswered[f"Without a label, for a novelty over {self.max_novelty:g}"] += 1
        elif answer is None:
            self.unanswered[f"Without a label, for a probability under {self._least:g}"] += 1
        elif answer != self._classes[best]:
            self.unanswered["Answered with a group"] += 1
        for rank, (column, label, chance) in enumerate(answers, 1):
            row = name, rank, "" if label is None else label, found.scores[column], f"{chance:.6g}"
            box = found.tiles.strongest(column)[[1, 0, 3, 2]].tolist() if found.tiles else ()
            rows.append((*row, "", *box, last))
        return _Verdict(rows, certainty, found.vector, novelty)


def _heat_map_writer(
    model: Model, photos: Iterable[ImageLike], command: PredictCommand
) -> Callable[[Any, SampleScores, int], None]:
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

    def draw(photo: ImageLike, found: SampleScores, best: int) -> None:
        clear_once((path := place(photo)).parent)
        with writing_output(path, "heat_maps", overwrite=command.overwrite, durable=False) as file:
            why = explain(channels, classes, photo, found, best if column is None else column)
            why.picture.save(file, compress_level=1)

    for photo in photos:
        require_replaceable(place(photo), "heat_maps", overwrite=command.overwrite)
    return draw
