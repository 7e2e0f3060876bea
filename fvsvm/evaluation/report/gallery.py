"""Choose the samples, names and thumbnails that fit into a page of bounded size."""

import base64
import gzip
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array

from fvsvm.data.labels import Label, union_of_names
from fvsvm.evaluation.label_issues import Mistakes
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.report import analysis

_SUSPECTS = 24  # doubtful labels in the page itself
_EXAMPLES = 3  # sure ones of a class
_MAX_THUMBNAILS = 5000
_SIDES = (150, 384), (700, 224)  # (most thumbnails, side in pixels)
_LEAST_SIDE = 144  # of more than that, and of the examples
_ERRORS_PER_EXAMPLE = 3  # in the order of the thumbnails, of which not all may fit
_KEY_BYTES = 16  # beside a thumbnail
_NAME_BYTES, _LONGEST_NAME, _SHORTEST_NAME = 2_500_000, 1000, 8
_LISTED, _LISTED_BYTES = 50_000, 2_500_000  # the most mistakes in a page, and their most bytes
_EXAMPLE_BYTES, _PACKED_BYTES = 400_000, 2_500_000


class Photos(Protocol):
    """The samples of a report, by their ids."""

    @property
    def classes(self) -> Sequence[Label]: ...

    @property
    def has_pictures(self) -> bool: ...

    def path(self, sample: int) -> str: ...

    def name(self, sample: int) -> str:
        """Return what ``corrections.csv`` calls the sample."""

    def labels(self, samples: Sequence[int]) -> list[list[int]]:
        """Return each sample's places in ``classes``."""

    def corrections(self) -> list[tuple[str, str]]:
        """Return the rows of ``corrections.csv`` that are in force."""

    def thumbnails(self, sides: Mapping[int, int]) -> Iterator[str | None]:
        """Yield a data URL for each sample, at its side in pixels, or None if it is unreadable."""


class Card(NamedTuple):
    """A sample, as ``cards.js`` reads it."""

    id: int
    path: str  # below the folder that all share
    name: str | int  # or its length, if the path ends in it
    labels: list[int]
    disputes: list[tuple[int, float]]  # as in `analysis.disputes`


class Gallery:
    """The samples that a page shows: mistakes, the ``copies``, and sure examples of the classes.

    The mistakes are listed in the given ``order`` until the room runs out.
    """

    def __init__(
        self,
        meter: MetricAccumulator,
        mistakes: Mistakes,
        disputes: csr_array,
        order: np.ndarray,
        photos: Photos,
        copies: Sequence[int],
    ) -> None:
        self._photos, self._disputes = photos, disputes
        self.classes = union_of_names(meter.labels.names, photos.classes)
        numbers = {str(name): number for number, name in enumerate(self.classes)}
        self._numbers = [numbers[str(name)] for name in photos.classes]
        ids = meter.data.ids[mistakes.rows]
        self._ranks = {sample: rank for rank, sample in enumerate(ids.tolist())}
        self._suspects = ids[:_SUSPECTS].tolist()
        self._leading = [*self._suspects, *copies]
        wanted = [*self._leading, *ids[order[:_LISTED]].tolist()]
        sure = analysis.sure_examples(meter, _EXAMPLES) if wanted and photos.has_pictures else {}
        paths = map(photos.path, [*wanted, *(each for own in sure.values() for each in own)])
        shared = os.path.commonprefix(list(paths))  # noqa: RUF071  # as text, to be put back as it is
        self._start = shared[: shared.rfind(os.sep) + 1]
        self._listed = self._entries(wanted, _LISTED_BYTES)
        in_turn = dict.fromkeys([*_classes_of(self._listed.values()), *sure])
        examples = [sample for number in in_turn for sample in sure.get(number, ())]
        self._examples = self._entries(examples[:_MAX_THUMBNAILS], _EXAMPLE_BYTES)
        self._sure = {number: own for number, own in sure.items() if own[0] in self._examples}

    def named_classes(self) -> set[int]:
        """Return the classes that the samples' captions name."""
        return set(_classes_of((self._listed | self._examples).values()))

    def data(self) -> dict[str, object]:
        """Return the samples for the page's script, the most doubtful label first."""
        entries = (self._listed | self._examples).values()
        return {
            "start": self._start,
            "samples": sorted(entries, key=lambda each: self._ranks.get(each.id, np.inf)),
            "suspects": self._suspects,
            "examples": self._sure,
        }

    def thumbnails(self, room: int) -> dict[int, str]:
        """Return the data URLs of the most useful samples, as many as fit in ``room`` bytes."""
        if not self._photos.has_pictures:
            return {}
        turns = {each: _ERRORS_PER_EXAMPLE * n for n, each in enumerate(self._examples)}
        turns |= {each: n for n, each in enumerate(self._listed)}
        first = _classes_of(self._listed[each] for each in self._leading if each in self._listed)
        turns |= {each: -1 for number in first for each in self._sure.get(number, ())}
        turns |= dict.fromkeys(self._leading, -2)
        side = next((side for most, side in _SIDES if len(self._listed) <= most), _LEAST_SIDE)
        wanted = sorted(turns, key=turns.__getitem__)[:_MAX_THUMBNAILS]
        sides = {each: side if each in self._listed else _LEAST_SIDE for each in wanted}
        found = {}
        for sample, url in zip(wanted, self._photos.thumbnails(sides), strict=True):
            if url:
                if (room := room - len(url) - _KEY_BYTES) < 0:
                    break
                found[sample] = url
        return found

    def _entries(self, ids: Sequence[int], room: int) -> dict[int, Card]:
        """Return the entries of the first ids, as many as fit in ``room`` bytes."""
        found, ids = {}, list(dict.fromkeys(ids))
        for sample, labels in zip(ids, self._photos.labels(ids), strict=True):
            path, name = self._photos.path(sample), self._photos.name(sample)
            entry = Card(
                sample,
                path.removeprefix(self._start),
                len(name) if path.endswith(name) else name,
                [self._numbers[each] for each in labels],
                self._disputes_of(sample),
            )
            if (room := room - size_of(as_json(entry)) - 1) < 0:
                break
            found[sample] = entry
        return found

    def _disputes_of(self, sample: int) -> list[tuple[int, float]]:
        if (rank := self._ranks.get(sample)) is None:
            return []
        own = slice(*self._disputes.indptr[rank : rank + 2])
        classes, chances = self._disputes.indices[own], self._disputes.data[own].round(4)
        return list(zip(classes.tolist(), chances.tolist(), strict=True))


def _classes_of(entries: Iterable[Card]) -> list[int]:
    return [number for each in entries for number in (*each.labels, *dict(each.disputes))]


def as_json(value: object) -> str:
    """Return JSON that is safe in a script element, which only a ``<`` could end."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).replace("<", "\\u003c")


def packed(value: object) -> str | None:
    """Return the value as gzipped JSON in base64, or None if even that is too large for a page."""
    text = base64.b64encode(gzip.compress(json.dumps(value).encode(), 6, mtime=0)).decode()
    return text if len(text) <= _PACKED_BYTES else None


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


def shorten_names(names: Mapping[int, Label]) -> dict[int, str]:
    """Return the names whole if they fit. Otherwise long ones lose their middle, for a number."""
    length = _LONGEST_NAME
    while True:
        found = {number: _short(str(name), length, number) for number, name in names.items()}
        if length <= _SHORTEST_NAME or size_of(as_json(found)) <= _NAME_BYTES:
            return found
        length = int(length * 0.7)


def _short(name: str, length: int, number: int) -> str:
    half = length // 2
    return name if len(name) <= length else f"{name[:half]}…{name[-half:]} (#{number + 1})"
