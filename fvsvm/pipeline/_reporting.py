"""A result as files: the report, the predictions, the curves and the model."""

import base64
import io
import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL.Image import Resampling

from fvsvm._csv import open_csv, write_csv
from fvsvm.data._images import ImageLike, UnreadableImageError, read_pixels
from fvsvm.data._inputs import ImageInput, Input
from fvsvm.data._manifest import Manifest
from fvsvm.data._pixels import to_pillow
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.evaluation._report import render_report
from fvsvm.model._file import FILE_NAME as MODEL
from fvsvm.pipeline._result import Result

REPORT, PREDICTIONS, CURVES = "report.html", "predictions.csv", "curves.json"
_COLUMNS = ("path", "split", "label", "predicted", "score", "error")
_SIDE = 200  # of a thumbnail


def write_result(
    files: Mapping[str, Path],
    result: Result,
    manifest: Manifest,
    metrics: dict[str, Any],
    *,
    title: str,
    command: str,
) -> None:
    """Write the report and the predictions, and the model and the curves if ``files`` has them."""
    curves = [fitted.curves for fitted in result.fits]
    if MODEL in files:
        result.model.save(files[MODEL])
    if CURVES in files:
        others = {"other_channels": curves[1:]} if curves[1:] else {}
        files[CURVES].write_text(json.dumps(curves[0] | others) + "\n")
    write_report(files[REPORT], result, manifest, metrics, curves, title=title, command=command)
    with open_csv(files[PREDICTIONS]) as file:
        splits = result.cards.items()
        rows = (
            row for split, card in splits for row in _rows(split, card, manifest, result.skipped)
        )
        write_csv(file, _COLUMNS, rows)


def write_report(
    path: Path,
    result: Result,
    manifest: Manifest,
    metrics: dict[str, Any],
    curves: Sequence[dict[str, Any]],
    *,
    title: str,
    command: str | None = None,
) -> None:
    def picture(row: int) -> tuple[str, str | None]:
        sample = manifest.samples[row]
        if sample.image is None or Input.of(manifest) != ImageInput():
            return sample.path, None
        return sample.path, _thumbnail(sample.image)

    held_out = {s: card for s, card in result.cards.items() if s != "train" and card.count}
    page = render_report(title, command, metrics, curves, held_out, picture)
    path.write_text(page, "utf-8", "backslashreplace")


def _rows(
    split: str, card: Scorecard, manifest: Manifest, skipped: Mapping[int, str]
) -> Iterator[tuple[object, ...]]:
    rows, known = manifest.rows(split), card.labels
    labels = manifest.labels(rows).renumbered(known.names, known.classes, None)
    outcomes = zip(card.column("predicted")[:, 0], card.column("score")[:, 0], strict=True)
    for number, row in enumerate(rows.tolist()):
        names = labels.names_of(number)
        label = "; ".join(map(str, names)) if labels.multilabel else names[0]
        if row in skipped:
            yield manifest.samples[row].path, split, label, "", "", skipped[row]
        else:
            predicted, score = next(outcomes)
            yield manifest.samples[row].path, split, label, labels.names[predicted], score, ""


def _thumbnail(image: ImageLike) -> str | None:
    try:
        picture = to_pillow(read_pixels(image, _SIDE**2))
    except UnreadableImageError:  # it has gone since it was encoded
        return None
    scale = _SIDE / max(picture.size)
    width, height = (max(round(side * scale), 1) for side in picture.size)
    method = Resampling.NEAREST if scale > 2 else Resampling.LANCZOS
    picture.resize((width, height), method).save(file := io.BytesIO(), "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
