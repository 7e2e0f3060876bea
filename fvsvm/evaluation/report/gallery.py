"""Choose the mistakes, names and thumbnails that fit into a page of bounded size."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from fvsvm.data.labels import Label
from fvsvm.evaluation.label_issues import Mistakes

_MAX_THUMBNAILS = 5000
_SIDES = (150, 384), (700, 224), (_MAX_THUMBNAILS, 144)  # (most thumbnails, side in pixels)
_NAME_BYTES, _LONGEST_NAME, _SHORTEST_NAME = 2_500_000, 1000, 8
_MARKUP_BYTES = 200  # around a thumbnail
_LISTED, _LISTED_BYTES = 50_000, 2_500_000  # the most mistakes in a page, and their most bytes

Entry = tuple[int, str, list[int], list[int], float]  # id, path, missed, extra, probability


class Photos(Protocol):
    """The samples of a report, by their ids."""

    def path(self, sample: int) -> str: ...

    def labels(self, sample: int) -> list[Label]: ...

    def thumbnails(self, samples: Sequence[int], side: int) -> Iterator[str | None]:
        """Yield a data URL for each sample. Samples that are not images yield none at all."""


def as_json(value: object) -> str:
    """Return JSON that is safe in a script element, which only a ``<`` could end."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def size_of(text: str) -> int:
    """Return the bytes that the text takes in the page."""
    return len(text.encode("utf-8", "backslashreplace"))


def round_robin(mistakes: Mistakes, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    """Return an order of the mistakes in which each class, and each of ``pairs``, comes soon."""
    turn = np.full(len(mistakes.rows), np.inf)
    missed, extra = mistakes.missed.tocsc(), mistakes.extra.tocsc()
    for matrix, wait in ((missed, 1.0), (extra, 1.5)):
        matrix.sort_indices()
        places = np.arange(matrix.nnz) - np.repeat(matrix.indptr[:-1], np.diff(matrix.indptr))
        np.minimum.at(turn, matrix.indices, wait * (places + 1))
    for truth, guess in pairs:
        own = np.intersect1d(
            missed.indices[missed.indptr[truth] : missed.indptr[truth + 1]],
            extra.indices[extra.indptr[guess] : extra.indptr[guess + 1]],
        )
        turn[own] = np.minimum(turn[own], np.arange(len(own)) / 4)
    return np.argsort(turn, kind="stable")


def list_mistakes(
    mistakes: Mistakes, order: np.ndarray, ids: np.ndarray, confidence: np.ndarray, photos: Photos
) -> tuple[str, list[Entry]]:
    """Return the paths' common prefix, and as many mistakes as fit, the most doubtful first."""
    numbers = order[:_LISTED].tolist()
    paths = [photos.path(ids[number]) for number in numbers]
    start = os.path.commonprefix(paths)  # noqa: RUF071  # as text, which is put back unchanged
    entries, room = {}, _LISTED_BYTES
    for number, path in zip(numbers, paths, strict=True):
        probability = round(float(confidence[number]), 4)
        entry = int(ids[number]), path[len(start) :], *mistakes.classes(number), probability
        if (room := room - size_of(as_json(entry)) - 1) < 0:
            break
        entries[number] = entry
    return start, [entries[number] for number in sorted(entries)]


def shorten_names(names: Mapping[int, Label]) -> dict[int, str]:
    """Return the names whole if they fit. Otherwise long ones lose their middle, for a number."""
    length = _LONGEST_NAME
    while True:
        found = {number: _short(str(name), length, number) for number, name in names.items()}
        if length <= _SHORTEST_NAME or size_of(as_json(found)) <= _NAME_BYTES:
            return found
        length = int(length * 0.7)


def thumbnails(
    photos: Photos, wanted: Sequence[int], room: int, shown: Sequence[int]
) -> dict[int, str]:
    """Return the data URLs of the first ``wanted`` ids, as many as fit in ``room`` bytes.

    An id costs its bytes again each time that it occurs in ``shown``.
    """
    ids = list(dict.fromkeys(wanted))[:_MAX_THUMBNAILS]
    side, found = next(side for most, side in _SIDES if len(ids) <= most), {}
    for sample, url in zip(ids, photos.thumbnails(ids, side), strict=False):
        if url:
            room -= (len(url) + _MARKUP_BYTES) * max(shown.count(sample), 1)
            if room < 0:
                break
            found[sample] = url
    return found


def _short(name: str, length: int, number: int) -> str:
    half = length // 2
    return name if len(name) <= length else f"{name[:half]}…{name[-half:]} (#{number + 1})"
