"""A result as files: the report, the predictions, the suspects, the curves and the model."""

import base64
import io
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL.Image import Resampling

from fvsvm.data.images.loading import ImageLike, UnreadableImageError, read_pixels
from fvsvm.data.images.normalization import PLAIN, ImageNormalization
from fvsvm.data.images.pixels import to_pillow
from fvsvm.data.inputs import ImageInput, Input
from fvsvm.data.labels import Label
from fvsvm.data.manifest import Manifest, images_of
from fvsvm.evaluation.label_issues import find_mistakes
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.report.page import render_report
from fvsvm.model.inference import encoders_of
from fvsvm.pipeline.commands import Invocation, commands_to_show
from fvsvm.pipeline.duplicates import conflicts_in
from fvsvm.pipeline.private_paths import PathCleaner
from fvsvm.pipeline.result import Result
from fvsvm.runtime.files import open_csv, write_csv
from fvsvm.runtime.formats import MODEL_FILE as MODEL
from fvsvm.runtime.threads import parallel_map

_LOSSLESS_PIXELS = 32 * 32  # a JPEG of so few would be larger than a PNG
REPORT, PREDICTIONS, CURVES = "report.html", "predictions.csv", "curves.json"
SUSPECTS = "suspects.csv"
_COLUMNS = ("path", "split", "label", "predicted", "score", "error")
_SUSPECT_COLUMNS = ("path", "label", "predicted", "probability")

Rows = Iterator[tuple[object, ...]]
Table = tuple[tuple[str, ...], Rows]  # its columns, and rows that have a sample's id before those


def write_result(
    files: Mapping[str, Path],
    result: Result,
    manifest: Manifest,
    metrics: dict[str, Any],
    invocation: Invocation,
) -> None:
    """Write the report and the predictions, and whichever of the others ``files`` has."""
    curves = [fitted.curves for fitted in result.fits]
    if MODEL in files:
        result.model.save(files[MODEL])
    if CURVES in files:
        others = {"other_channels": curves[1:]} if curves[1:] else {}
        files[CURVES].write_text(json.dumps(curves[0] | others) + "\n")
    title = str(Path(invocation.folder).absolute())
    page = report_page(result, manifest, metrics, curves, title=title, invocation=invocation)
    write_page(files[REPORT], page)
    for name, table in ((PREDICTIONS, prediction_table), (SUSPECTS, suspect_table)):
        if name in files:
            columns, rows = table(result, manifest)
            with open_csv(files[name]) as file:
                write_csv(file, columns, (row[1:] for row in rows))


def write_page(path: Path, page: str) -> None:
    path.write_text(page, "utf-8", "backslashreplace")


def report_page(
    result: Result,
    manifest: Manifest,
    metrics: dict[str, Any],
    curves: Sequence[dict[str, Any]],
    *,
    title: str,
    invocation: Invocation | None = None,
) -> str:
    """Return the HTML, which names no folder above the data's root."""
    encoders = encoders_of(result.model.channels)
    root = invocation.root if invocation else None
    clean = PathCleaner([sample.path for sample in manifest.samples], root)
    return render_report(
        "Report" if (title := clean.path(title)) == os.curdir else title,
        commands_to_show(invocation, result.model, clean) if invocation else {},
        clean.values(metrics),
        curves,
        result.held_out() | result.without_copies(),
        ManifestPhotos(manifest, clean, encoders[0].descriptor.reading if encoders else PLAIN),
        logits=result.model.calibration[:2],
        copies=result.near_copies(manifest),
    )


def prediction_table(result: Result, manifest: Manifest) -> Table:
    """Return the table of ``predictions.csv``."""
    splits = result.listed().items()
    rows = (row for split, meter in splits for row in _rows(split, meter, manifest, result.skipped))
    return _COLUMNS if manifest.folds is None else (*_COLUMNS, "fold"), rows


def suspect_table(result: Result, manifest: Manifest) -> Table:
    """Return the table of ``suspects.csv``."""
    return _SUSPECT_COLUMNS, _suspects(result, manifest)


def _rows(
    split: str, meter: MetricAccumulator, manifest: Manifest, skipped: Mapping[int, str]
) -> Rows:
    """Yield the lines of ``predictions.csv`` for one split. Those that folds scored say ``cv``."""
    rows, known, folds = manifest.rows(split), meter.labels, manifest.folds
    labels = manifest.labels(rows).renumbered(known.names, known.classes, None)
    order, is_cv = meter.data.ids.argsort(), folds is not None and split == "train"
    outcomes = zip(
        meter.column("predicted")[order, 0], meter.column("score")[order, 0], strict=True
    )
    has_score = np.isin(rows, meter.data.ids)
    for number, row in enumerate(rows.tolist()):
        label = _cell(labels.names_of(number))
        start = row, manifest.samples[row].path, "cv" if is_cv else split, label
        end = () if folds is None else (folds[row] + 1 if is_cv else "",)
        if not has_score[number]:
            yield *start, None, None, skipped.get(row, ""), *end
        else:
            predicted, score = next(outcomes)
            yield *start, labels.names[predicted], score, "", *end


def _suspects(result: Result, manifest: Manifest) -> Rows:
    """Yield the out-of-fold mistakes, and then the other samples that a near-copy contradicts."""
    meter = result.meters["cv"]
    mistakes, labels, ids = find_mistakes(meter), meter.labels, meter.data.ids
    chances = mistakes.chances(*result.model.calibration[:2])

    def line(row: int, chance: float | None, missed: Sequence[Label], extra: list[Label]) -> Any:
        own = manifest.labels(ids[row : row + 1]).names_of(0)
        given = [name for name in own if name not in missed] + extra
        rounded = None if chance is None else float(f"{chance:.6g}")
        return ids[row], manifest.samples[ids[row]].path, _cell(own), _cell(given), rounded

    for number, row in enumerate(mistakes.rows.tolist()):
        missed, extra = ([labels.names[c] for c in each] for each in mistakes.classes(number))
        yield line(row, chances[number], missed, extra)
    contradicted = np.flatnonzero(np.isin(ids, conflicts_in(manifest)))
    for row in np.setdiff1d(contradicted, mistakes.rows).tolist():
        yield line(row, None if labels.multilabel else meter.column("confidence")[row, 0], [], [])


def _cell(names: Sequence[Label]) -> object:
    return names[0] if len(names) == 1 else "; ".join(map(str, names))


@dataclass
class ManifestPhotos:
    """A manifest's samples as the report shows them: paths, labels and thumbnails."""

    manifest: Manifest
    clean: PathCleaner
    reading: ImageNormalization = PLAIN

    @property
    def classes(self) -> Sequence[Label]:
        return self.manifest.classes

    @property
    def has_pictures(self) -> bool:
        return Input.of(self.manifest) == ImageInput()

    def path(self, sample: int) -> str:
        return self.clean.path(self.manifest.samples[sample].path)

    def name(self, sample: int) -> str:
        return self.clean.name(self.manifest.samples[sample].name)

    def labels(self, samples: Sequence[int]) -> list[list[int]]:
        return (self.manifest.label_matrix[np.array(samples, int)] > 0).tolil().rows.tolist()

    def corrections(self) -> list[tuple[str, str]]:
        return [(self.clean.name(name), cell) for name, cell in self.manifest.corrections]

    def thumbnails(self, sides: Mapping[int, int]) -> Iterator[str | None]:
        images = images_of(self.manifest.samples[each] for each in sides)
        tasks = list(zip(images, sides.values(), strict=True))
        return parallel_map(lambda task: _thumbnail(*task, self.reading), tasks)


def _thumbnail(image: ImageLike, side: int, reading: ImageNormalization) -> str | None:
    try:
        picture = to_pillow(read_pixels(image, side**2, reading))
    except UnreadableImageError:  # it has gone since it was encoded
        return None
    picture.thumbnail((side, side), Resampling.LANCZOS)
    kind = "png" if picture.width * picture.height <= _LOSSLESS_PIXELS else "jpeg"
    picture.save(file := io.BytesIO(), kind, quality=75, optimize=True)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
