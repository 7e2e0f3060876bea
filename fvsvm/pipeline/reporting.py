"""MERGED: A result as files: the report, the predictions, the suspects, the curves and the model.

Shorten paths so that a report names no folder above the data's root.

A manifest's samples as the report shows them.
"""

import base64
import io
import json
import os
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from fvsvm.evaluation.label_issues import mistakes_of
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.report.page import render_report
from fvsvm.model.inference import encoders_of
from fvsvm.model.io import FILE_NAME as MODEL
from fvsvm.pipeline.duplicates import conflicts_in
from fvsvm.pipeline.result import Result
from fvsvm.runtime.compute import parallel_map
from fvsvm.runtime.files import open_csv, user_path, write_csv

_LOSSLESS_PIXELS = 32 * 32  # a JPEG of so few would be larger than a PNG


@dataclass
class ManifestPhotos:
    manifest: Manifest
    shorten: Callable[[str], str]  # a path
    reading: ImageNormalization = PLAIN

    def path(self, sample: int) -> str:
        return self.shorten(self.manifest.samples[sample].path)

    def labels(self, sample: int) -> list[Label]:
        return self.manifest.labels(np.array([sample])).names_of(0)

    def thumbnails(self, samples: Sequence[int], side: int) -> Iterator[str | None]:
        if Input.of(self.manifest) != ImageInput():
            return iter(())
        images = images_of(self.manifest.samples[each] for each in samples)
        return parallel_map(lambda image: _thumbnail(image, side, self.reading), images)


def _thumbnail(image: ImageLike, side: int, reading: ImageNormalization) -> str | None:
    try:
        picture = to_pillow(read_pixels(image, side**2, reading))
    except UnreadableImageError:  # it has gone since it was encoded
        return None
    picture.thumbnail((side, side), Resampling.LANCZOS)
    kind = "png" if picture.width * picture.height <= _LOSSLESS_PIXELS else "jpeg"
    picture.save(file := io.BytesIO(), kind, quality=75, optimize=True)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


_PATH_KEYS = ("path", "name", "of")  # of the metrics, whose whole value may be a path
_SEP = re.escape(os.sep)
# A folder's name in a sentence. It may hold spaces, but ends before a comma or a file's suffix.
_FOLDER = rf"(?:(?!\.\w+[:;)]? )[^{_SEP},\n])*[^{_SEP},\s]"


class PathCleaner:
    """The root is ``given`` if it holds any of the ``samples``, and else their common folder."""

    def __init__(self, samples: Sequence[str], given: str | None = None) -> None:
        places = [str(user_path(given))] if given else []
        self._roots = _roots(samples, places)
        self._above = {up for each in (*self._roots, *places) for up in _absolute(each).parents}
        known = {part for each in (*self._above, *map(Path, self._roots)) for part in each.parts}
        names = "|".join(map(re.escape, sorted(known - {os.sep}, key=len, reverse=True))) or "(?!)"
        self._mention = re.compile(
            rf"""(?<![^\s(\[{{'"=,:])(?P<top>(?:[A-Za-z]:)?{_SEP}(?:{names}|{_FOLDER})|{names}"""
            rf"|~\w*|\.\.?)(?:{_SEP}+(?:{names}|{_FOLDER}))*{_SEP}+(?:{names}|)[^{_SEP}\s,\]]*"
        )

    def path(self, path: str) -> str:
        """Return a path from the root on, or only its last part if it leads elsewhere.

        A path below the working folder that names nothing above the root stays as it is.
        """
        for root in self._roots:
            if path.startswith(root) and path != root:
                return path if len(Path(root).parts) == 1 else path.removeprefix(root)
        top = os.path.normpath(path).partition(os.sep)[0]
        is_outside = Path(path).anchor or top == os.pardir or top.startswith("~")
        if not path or not (is_outside or (top != os.curdir and _absolute(top) in self._above)):
            return path
        return os.curdir if _absolute(path) in self._above else _absolute(path).name

    def text(self, text: str) -> str:
        """Shorten each path in a sentence."""

        def shorten(found: re.Match[str]) -> str:
            top = Path(found["top"])  # a class such as /m/0k4j is no path
            is_path = not top.anchor or top in self._above or os.path.isdir(top)  # noqa: PTH112
            return self.path(found[0]) if is_path else found[0]

        return self._mention.sub(shorten, text)

    def argument(self, argument: str) -> str:
        """Shorten the paths in a word of a command line, where even a bare name may be a folder."""
        if found := re.fullmatch(r"([^=]*(?:dir|model|update)=)([^'\"].*)", argument):
            return found[1] + self.path(found[2])
        return self.text(argument)

    def values(self, value: Any, key: str = "") -> Any:
        """Return a copy of a run's metrics in which every path is shortened."""
        if isinstance(value, dict):
            return {name: self.values(each, name) for name, each in value.items()}
        if isinstance(value, list):
            return [self.values(each) for each in value]
        if isinstance(value, str):
            return self.path(value) if key in _PATH_KEYS else self.text(value)
        return value


def _roots(samples: Sequence[str], given: Sequence[str]) -> list[str]:
    """Each ends in a separator. Absolute and relative paths have one each, unless it is the top."""
    for root in given:
        if any(path.startswith(root + os.sep) for path in samples):
            return [root + os.sep]
    kinds: tuple[list[str], list[str]] = [], []
    for path in samples:
        if os.sep in path:
            kinds[os.path.isabs(path)].append(path)  # noqa: PTH117  # a Path for each is too slow
    folders = (os.path.commonprefix(each).rpartition(os.sep)[0] for each in kinds)  # noqa: RUF071
    return [folder + os.sep for folder in folders if Path(folder).name]


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(user_path(path)))  # noqa: PTH100  # links stay as they were named


REPORT, PREDICTIONS, CURVES = "report.html", "predictions.csv", "curves.json"
SUSPECTS = "suspects.csv"
_COLUMNS = ("path", "split", "label", "predicted", "score", "error")
_SUSPECT_COLUMNS = ("path", "label", "predicted", "probability")

Rows = Iterator[tuple[object, ...]]


def write_result(
    files: Mapping[str, Path],
    result: Result,
    manifest: Manifest,
    metrics: dict[str, Any],
    *,
    title: str,
    command: Sequence[str],
    root: str | None,
) -> None:
    """Write the report and the predictions, and whichever of the others ``files`` has."""
    curves = [fitted.curves for fitted in result.fits]
    if MODEL in files:
        result.model.save(files[MODEL])
    if CURVES in files:
        others = {"other_channels": curves[1:]} if curves[1:] else {}
        files[CURVES].write_text(json.dumps(curves[0] | others) + "\n")
    write_report(
        files[REPORT], result, manifest, metrics, curves, title=title, command=command, root=root
    )
    with open_csv(files[PREDICTIONS]) as file:
        splits = result.listed().items()
        rows = (
            row for split, card in splits for row in _rows(split, card, manifest, result.skipped)
        )
        write_csv(file, _COLUMNS if manifest.folds is None else (*_COLUMNS, "fold"), rows)
    if SUSPECTS in files:
        with open_csv(files[SUSPECTS]) as file:
            write_csv(file, _SUSPECT_COLUMNS, _suspects(result, manifest))


def write_report(
    path: Path,
    result: Result,
    manifest: Manifest,
    metrics: dict[str, Any],
    curves: Sequence[dict[str, Any]],
    *,
    title: str,
    command: Sequence[str] = (),
    root: str | None = None,
) -> None:
    """Write the page, which names no folder above ``root``, or above the samples' common one."""
    encoders = encoders_of(result.model.channels)
    clean = PathCleaner([sample.path for sample in manifest.samples], root)
    page = render_report(
        "Report" if (title := clean.path(title)) == os.curdir else title,
        shlex.join(map(clean.argument, command)),
        clean.values(metrics),
        curves,
        result.held_out() | result.without_copies(),
        ManifestPhotos(manifest, clean.path, encoders[0].descriptor.reading if encoders else PLAIN),
        logits=result.model.calibration[:2],
        copies=result.near_copies(manifest),
    )
    path.write_text(page, "utf-8", "backslashreplace")


def _rows(
    split: str, card: MetricAccumulator, manifest: Manifest, skipped: Mapping[int, str]
) -> Rows:
    """Folds score the training samples, whose rows then say so."""
    rows, known, folds = manifest.rows(split), card.labels, manifest.folds
    labels = manifest.labels(rows).renumbered(known.names, known.classes, None)
    order, is_cv = card.data.ids.argsort(), folds is not None and split == "train"
    outcomes = zip(card.column("predicted")[order, 0], card.column("score")[order, 0], strict=True)
    has_score = np.isin(rows, card.data.ids)
    for number, row in enumerate(rows.tolist()):
        start = manifest.samples[row].path, "cv" if is_cv else split, _cell(labels.names_of(number))
        end = () if folds is None else (folds[row] + 1 if is_cv else "",)
        if not has_score[number]:
            yield *start, "", "", skipped.get(row, ""), *end
        else:
            predicted, score = next(outcomes)
            yield *start, labels.names[predicted], score, "", *end


def _suspects(result: Result, manifest: Manifest) -> Rows:
    """The out-of-fold mistakes, and then the other samples that a near-copy contradicts."""
    card = result.cards["cv"]
    mistakes, labels, ids = mistakes_of(card), card.labels, card.data.ids
    chances = mistakes.chances(*result.model.calibration[:2])
    for number, row in enumerate(mistakes.rows.tolist()):
        missed, extra = ([labels.names[c] for c in each] for each in mistakes.classes(number))
        own = labels.names_of(row)
        given = [name for name in own if name not in missed] + extra
        yield manifest.samples[ids[row]].path, _cell(own), _cell(given), f"{chances[number]:.6g}"
    contradicted = np.flatnonzero(np.isin(ids, conflicts_in(manifest)))
    for row in np.setdiff1d(contradicted, mistakes.rows).tolist():
        own = labels.names_of(row)
        chance = "" if labels.multilabel else f"{card.column('confidence')[row, 0]:.6g}"
        yield manifest.samples[ids[row]].path, _cell(own), _cell(own), chance


def _cell(names: Sequence[Label]) -> object:
    return names[0] if len(names) == 1 else "; ".join(map(str, names))
