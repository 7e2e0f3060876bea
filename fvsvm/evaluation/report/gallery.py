"""Which of the mistakes, names and thumbnails fit into a page of bounded size."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Protocol

import numpy as np

from fvsvm.data.labels import Label
from fvsvm.evaluation.label_issues import Mistakes

MOST_THUMBNAILS = 5000
_SIDES = (150, 384), (700, 224), (MOST_THUMBNAILS, 144)  # so many thumbnails get so many pixels
_NAME_BYTES, _LONGEST_NAME, _SHORTEST_NAME = 2_500_000, 1000, 8
_MARKUP_BYTES = 200  # around a thumbnail
_LISTED, _LISTED_BYTES = 50_000, 2_500_000  # of the mistakes

Entry = tuple[int, str, list[int], list[int], float]  # id, path, missed, extra, probability


class Photos(Protocol):
    """The samples of a report, by their ids."""

    def path(self, sample: int) -> str: ...

    def labels(self, sample: int) -> list[Label]: ...

    def thumbnails(self, samples: Sequence[int], side: int) -> Iterator[str | None]:
        """As data URLs. Samples that are no images yield none at all."""


def as_json(value: object) -> str:
    """For a script element, which only a ``<`` could end."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def size_of(text: str) -> int:
    return len(text.encode("utf-8", "backslashreplace"))


def turns(mistakes: Mistakes, pairs: Iterable[tuple[int, int]]) -> np.ndarray:
    """The mistakes in an order in which each class, and each of these pairs, soon has some."""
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


def listed(
    mistakes: Mistakes, order: np.ndarray, ids: np.ndarray, chances: np.ndarray, photos: Photos
) -> tuple[str, list[Entry]]:
    """The start that the paths share, and as many mistakes as fit, the most doubtful first."""
    numbers = order[:_LISTED].tolist()
    paths = [photos.path(ids[number]) for number in numbers]
    start = os.path.commonprefix(paths)  # noqa: RUF071  # as text, which is put back unchanged
    entries, room = {}, _LISTED_BYTES
    for number, path in zip(numbers, paths, strict=True):
        chance = round(float(chances[number]), 4)
        entry = int(ids[number]), path[len(start) :], *mistakes.classes(number), chance
        if (room := room - size_of(as_json(entry)) - 1) < 0:
            break
        entries[number] = entry
    return start, [entries[number] for number in sorted(entries)]


def fitted_names(names: Mapping[int, Label]) -> dict[int, str]:
    """Whole if they fit. Otherwise the longest lose their middle, and gain their number."""
    length = _LONGEST_NAME
    while True:
        found = {number: _short(str(name), length, number) for number, name in names.items()}
        if length <= _SHORTEST_NAME or size_of(as_json(found)) <= _NAME_BYTES:
            return found
        length = int(length * 0.7)


def thumbnails(
    photos: Photos, wanted: Sequence[int], room: int, shown: Sequence[int]
) -> dict[int, str]:
    """Of the first ``wanted`` ids, in so many bytes. A page may have a ``shown`` one many times."""
    ids = list(dict.fromkeys(wanted))[:MOST_THUMBNAILS]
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
