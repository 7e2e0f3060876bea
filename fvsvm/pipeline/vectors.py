"""Make the samples' vectors and codes, and keep them in the cache. Unreadable samples drop out."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.data.manifest import Manifest, Sample, images_of
from fvsvm.features.encoder import Encoder, fingerprint_of
from fvsvm.model.batching import read_input
from fvsvm.model.encoding import encode_images
from fvsvm.pipeline.hashing import has_changed
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.compute import map_on_device
from fvsvm.runtime.errors import NO_READABLE_SAMPLES, FvsvmError, SharedError
from fvsvm.runtime.logging import progress_bar
from fvsvm.store.cache import Cache
from fvsvm.store.codecs.base import Codec, Uncompressed
from fvsvm.store.compression import TRAINING_VECTORS, CompressionSettings
from fvsvm.store.dataset import Dataset
from fvsvm.store.index import RowIndex, find
from fvsvm.store.reader import Reader, block_slices
from fvsvm.store.shards import Layout, Rows, fill_shards, fill_together, mapped
from fvsvm.store.vectors import VectorSet

_BLOCK_VALUES = 1 << 20  # of stored vectors, coded at a time


class _Target(NamedTuple):
    """What one channel is to store: an encoder's vectors under a codec."""

    encoder: Encoder
    codec: Codec
    recipe: object  # all that its rows depend on, beside the samples
    exact: Dataset | None = None  # samples that are coded from their vectors, and not read again


@dataclasses.dataclass
class Extractor:
    """Gives the datasets of a manifest their vectors under each encoder, in one pass over them.

    A sample's vector is made once. One that ``borrows`` reads it in place from another set's
    entry, and otherwise it is copied: the layout of a large store decides the order of SGD, which
    must not depend on what the cache holds. Results are lists, with a dataset for each encoder.
    """

    encoders: Sequence[Encoder]
    manifest: Manifest
    workspace: Workspace
    borrows: bool = True

    def __post_init__(self) -> None:
        # Rows of one codec are read in one piece, so all the datasets share these.
        self._uncompressed = [Uncompressed(each.dimension) for each in self.encoders]
        self._names = [[fingerprint_of(each), each.device.type] for each in self.encoders]

    def extract(
        self,
        title: str,
        data: Dataset,
        codecs: Sequence[Codec] = (),
        *,
        mirror: bool = False,
        exact: Sequence[Dataset] = (),
        later: float = 0,
    ) -> list[Dataset]:
        """Return the samples that can be read, with their vectors or their codes.

        Those that have their vectors in ``exact`` are coded from there, and are not read again.
        The deadline must allow ``later`` more samples for each of these, which the run encodes too.
        """
        targets = self._targets(codecs, mirror, exact)
        lent = [self._borrowed(each, data) for each in targets]
        lacking = [~np.isin(data.ids, each.ids) for each in lent]
        found: dict[int, Dataset] = {}
        for mask in {each.tobytes(): each for each in lacking}.values():  # nearly always one
            alike = [n for n, each in enumerate(lacking) if (each == mask).all()]
            new = [data.take(mask)] * len(alike)
            if mask.any() or not len(data):
                new = self._cached([targets[n] for n in alike], title, new[0], mirror, later)
            found |= dict(zip(alike, new, strict=True))
        joined = [_in_order(data, own, found[n]) if own else found[n] for n, own in enumerate(lent)]
        require_aligned(self.manifest, joined)
        return joined

    def compress(
        self, kind: CompressionSettings, data: Dataset, seed: int, later: float = 0
    ) -> tuple[list[Dataset], list[Codec]]:
        """Train the quantizers on some of the samples, and return the codes of all with them.

        The vectors that they learn from wait on disk until they have their codes.
        """
        order = np.random.default_rng(seed).permutation(len(data))
        chosen, rest = data.take(order[:TRAINING_VECTORS]), np.sort(order[TRAINING_VECTORS:])

        def fit(work: Path) -> list[Codec]:
            title, after = "Vectors (quantizer)", (1 + later) * len(data) / len(chosen) - 1
            targets = {work / f"sample-{n}": each for n, each in enumerate(self._targets())}
            exact = self._encode(targets, title, chosen, later=after)
            if not all(exact):
                raise SharedError(NO_READABLE_SAMPLES)
            codecs: list[Codec] = [
                kind.fit(each.vectors, seed, work / f"centroids-{n}")
                for n, each in enumerate(exact)
            ]
            self.extract("Codes", chosen, codecs, exact=exact)
            return codecs

        names = [name for name, _ in self._names], self._fingerprint(chosen)
        with self.workspace.stopwatch.stage("quantizer"):
            codecs = _cached_codecs(self.workspace, kind, names, fit, seed)
        with self.workspace.stopwatch.stage("vectors"):
            coded = self.extract("Vectors (train)", chosen, codecs)
            if len(rest):
                others = self.extract("Vectors (train)", data.take(rest), codecs, later=later)
                coded = [*map(Dataset.concat, coded, others)]
        return [each.take(each.ids.argsort()) for each in coded], codecs

    def _targets(
        self, codecs: Sequence[Codec] = (), mirror: bool = False, exact: Sequence[Dataset] = ()
    ) -> list[_Target]:
        parts = zip_longest(self.encoders, self._names, codecs or self._uncompressed, exact)
        return [_Target(e, c, [name, c.fingerprint(), mirror], own) for e, name, c, own in parts]

    def _fingerprint(self, data: Dataset) -> str:
        return self.workspace.fingerprint(self.manifest.take(data.ids))

    def _index(self, target: _Target, data: Dataset) -> RowIndex | None:
        if not (cache := self.workspace.cache):
            return None
        keys = self.workspace.keys(self.manifest.take(data.ids)).keys
        return RowIndex(cache, target.recipe, keys, _layout(len(data), target.codec))

    def _borrowed(self, target: _Target, data: Dataset) -> Dataset:
        """Return those of the samples whose rows are read in place in other sets' entries."""
        if not (index := self.borrows and self._index(target, data)):
            return data.take(slice(0))
        name = Cache.name_of([target.recipe, self._fingerprint(data)])
        if not (lent := distributed.run_on_rank_zero(lambda: index.reusable_rows(name))):
            return data.take(slice(0))
        layout, places = _layout(len(data), target.codec), np.concatenate([e.places for e in lent])
        shards = [
            _decoding([mapped(e.path, e.size, layout)], target.codec).take(e.rows) for e in lent
        ]
        return data.take(places).with_vectors(shards[0].concat(*shards[1:]))

    def _cached(
        self, targets: Sequence[_Target], title: str, data: Dataset, mirror: bool, later: float
    ) -> list[Dataset]:
        """Return the samples from each target's entry in the cache, which is filled if need be."""
        samples = self._fingerprint(data)
        names = [Cache.name_of(each.recipe) for each in targets]
        distinct = dict(zip(names, targets, strict=True))  # a fused model may have a channel twice
        with ExitStack() as held:
            folders = {  # in one order, so that two jobs cannot wait for each other
                name: held.enter_context(self.workspace.entry("vectors", [each.recipe, samples]))
                for name, each in sorted(distinct.items())
            }
            own = {folders[name]: each for name, each in distinct.items()}
            indexes = {f: index for f, each in own.items() if (index := self._index(each, data))}
            found = self._encode(own, title, data, mirror, later, indexes)
            for folder, index in indexes.items():
                distributed.run_on_rank_zero(partial(index.save, folder))
        return [found[[*distinct].index(name)] for name in names]

    def _encode(
        self,
        targets: Mapping[Path, _Target],
        title: str,
        data: Dataset,
        mirror: bool = False,
        later: float = 0,
        indexes: Mapping[Path, RowIndex] = {},
    ) -> list[Dataset]:
        """Fill the shards in each folder with the rows that they lack, and return the datasets."""
        samples = self.manifest.take(data.ids)

        def known_rows(folder: Path, numbers: np.ndarray) -> tuple[np.ndarray, Iterator[Any]]:
            encoder, codec, _, exact = targets[folder]
            if exact is not None:
                places = np.flatnonzero(np.isin(exact.ids, data.ids[numbers]))  # in the same order
                codes = _coded(codec, exact.vectors, places, encoder.device)
                if len(places) and folder == next(iter(targets)):  # the others keep in step
                    codes = iter(progress_bar(title, "samples", codes, len(places)))
                return np.isin(data.ids[numbers], exact.ids), codes
            if folder in indexes:
                return indexes[folder].copies(numbers, opened)
            return np.zeros(len(numbers), bool), iter(())

        def rows(missing: list[np.ndarray]) -> Iterator[Rows]:
            known = [*map(known_rows, targets, missing)]
            unknown = [own[~mask] for own, (mask, _) in zip(missing, known, strict=True)]
            new = self._new_rows([*targets.values()], unknown, title, samples, mirror, later)
            return (_interleaved(*each, own) for each, own in zip(known, new, strict=True))

        def is_unreadable(number: int) -> bool:
            """A disk or a network may have recovered."""
            found = (read_input(each.descriptor, samples[number].image) for each in self.encoders)
            return any(isinstance(each, UnreadableImageError) for each in found)

        layouts = {folder: _layout(len(data), each.codec) for folder, each in targets.items()}
        with ExitStack() as opened:
            filled = fill_together(layouts, rows, is_unreadable)
        found = []
        for (arrays, skipped), target in zip(filled, targets.values(), strict=True):
            self.workspace.note_unreadable((samples[n], reason) for n, reason in skipped.items())
            readable = data.take(np.delete(np.arange(len(data)), list(skipped)))
            found.append(readable.with_vectors(_decoding(arrays, target.codec)))
        return found

    def _new_rows(
        self,
        targets: Sequence[_Target],
        wanted: Sequence[np.ndarray],
        title: str,
        samples: Sequence[Sample],
        mirror: bool,
        later: float,
    ) -> list[Iterator[np.ndarray | str]]:
        """Return each target's rows for its ``wanted`` numbers, to be taken in step.

        A sample is read once, for all the targets that want any.
        """
        workspace, numbers = self.workspace, np.unique(np.concatenate(wanted)).tolist()
        active = {n: each for n, each in enumerate(targets) if len(wanted[n])}
        ends = np.cumsum([_layout(0, each.codec).width for each in active.values()])

        def encoded() -> Iterator[dict[int, dict[int, np.ndarray | str]]]:
            """Yield each sample's rows, by its number and then by the target's."""
            keys = workspace.keys(samples).keys if workspace.cache else None
            encoders = [each.encoder for each in active.values()]
            finishes = [
                codec.to(encoder.device).encode
                for encoder, codec, *_ in active.values()
                if not isinstance(codec, Uncompressed)
            ]
            images = images_of([samples[number] for number in numbers])
            stream = encode_images(encoders, images, finishes, mirror=mirror, for_shards=True)
            stream = workspace.deadline.paced(stream, len(numbers) * (1 + later))
            counted = progress_bar(title, "samples", stream, len(numbers))
            for number, row in zip(numbers, counted, strict=True):
                reason = row.reason if isinstance(row, UnreadableImageError) else None
                if keys is not None and has_changed(samples[number], keys[number]):
                    reason = "it changed during the run"
                if reason is None:
                    parts = np.split(cast(np.ndarray, row), ends)
                    yield {number: dict(zip(active, parts, strict=False))}
                else:
                    workspace.tolerance.note(samples[number].path, reason)
                    yield {number: dict.fromkeys(active, reason)}

        stream = encoded()
        rows_of = lru_cache(1)(lambda number: next(stream)[number])

        def own_rows(target: int) -> Iterator[np.ndarray | str]:
            yield from (rows_of(number)[target] for number in wanted[target].tolist())
            if target in active:
                next(stream, None)  # lets the progress bar end

        return [*map(own_rows, range(len(targets)))]


def _interleaved(is_known: np.ndarray, known: Iterator[Any], new: Iterator[Any]) -> Rows:
    """Yield the next ``known`` or ``new`` row for each item, and then let both end."""
    yield from (next(known if each else new) for each in is_known.tolist())
    yield from chain(known, new)


def _in_order(data: Dataset, *parts: Dataset) -> Dataset:
    """Join some parts of a dataset, with the samples in its order."""
    joined = Dataset.concat(*filter(None, parts))
    return joined.take(find(joined.ids, data.ids).argsort())


def require_aligned(manifest: Manifest, sets: Sequence[Dataset]) -> None:
    """Refuse datasets of the same samples of which one has dropped a sample that another has."""
    for data in sets:
        if len(odd := np.setxor1d(data.ids, sets[0].ids)):
            raise FvsvmError(
                f"{manifest.samples[odd[0]].path} could be read at one time and not at another: "
                "check the disk, and run the command again."
            )


def quantizer_of(
    workspace: Workspace,
    kind: CompressionSettings,
    vectors: VectorSet,
    name: str,
    train: np.ndarray,
    seed: int,
) -> Codec:
    """Learn a quantizer from the rows ``train`` of the vectors that the cache calls ``name``."""
    picks = np.sort(np.random.default_rng(seed).permutation(train)[:TRAINING_VECTORS])

    def fit(work: Path) -> list[Codec]:
        return [kind.fit(vectors.take(picks), seed, work / "centroids")]

    return _cached_codecs(workspace, kind, [name, picks.tolist()], fit, seed)[0]


def quantize(workspace: Workspace, codec: Codec, vectors: VectorSet, name: str) -> VectorSet:
    """Return the codes of the vectors that the cache calls ``name``."""
    device = workspace.device

    def codes(rows: np.ndarray) -> Iterable[np.ndarray]:
        stream = workspace.deadline.paced(_coded(codec, vectors, rows, device), len(rows))
        return progress_bar("Codes", "samples", stream, len(rows))

    with workspace.entry("vectors", [name, codec.fingerprint(), device.type]) as folder:
        return _decoding(fill_shards(folder, _layout(len(vectors), codec), codes).arrays, codec)


def _coded(
    codec: Codec, vectors: VectorSet, rows: np.ndarray, device: torch.device
) -> Iterator[np.ndarray]:
    cuts = block_slices(len(rows), max(_BLOCK_VALUES // vectors.dimension, 16))
    reader = Reader(vectors, device, share=1 / 16)  # rows that are in order need no long windows
    blocks, encode = reader.blocks(rows, cuts), codec.to(device).encode
    for block in map_on_device(device, lambda x: encode(x.float()).numpy(force=True), blocks):
        yield from block


def _cached_codecs(
    workspace: Workspace,
    kind: CompressionSettings,
    source: object,
    fit: Callable[[Path], list[Codec]],
    seed: int,
) -> list[Codec]:
    def states(work: Path) -> list[dict[str, torch.Tensor]]:
        return [codec.cpu().state_dict() for codec in fit(work)]

    inputs = [dataclasses.asdict(kind), source, seed]
    return [*map(kind.restore, workspace.fetch("quantizers", inputs, states))]


def _layout(count: int, codec: Codec) -> Layout:
    return Layout(count, codec.dimension // codec.group, codec.code_dtype)


def _decoding(arrays: list[np.ndarray], codec: Codec) -> VectorSet:
    return VectorSet([(array, codec) for array in arrays], codec.dimension)
