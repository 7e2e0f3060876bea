"""Make the samples' vectors and codes, and keep them in the cache. Unreadable samples drop out."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import cast

import numpy as np
import torch

from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.data.manifest import Manifest, images_of
from fvsvm.features.config import POOLINGS
from fvsvm.features.encoder import Encoder, fingerprint_of
from fvsvm.model.batching import Row, read_input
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
from fvsvm.store.index import RowIndex
from fvsvm.store.reader import Reader, block_slices
from fvsvm.store.shards import Layout, fill_shards, mapped
from fvsvm.store.vectors import VectorSet

_BLOCK_VALUES = 1 << 20  # of stored vectors, coded at a time


@dataclasses.dataclass
class Extractor:
    """Gives the datasets of a manifest their vectors under one encoder.

    A sample's vector is made once. One that ``borrows`` reads it in place from another set's
    entry, and otherwise it is copied: the layout of a large store decides the order of SGD, which
    must not depend on what the cache holds.
    """

    encoder: Encoder
    manifest: Manifest
    workspace: Workspace
    borrows: bool = True

    def __post_init__(self) -> None:
        # Rows of one codec are read in one piece, so all the datasets share this one.
        self._uncompressed = Uncompressed(self.encoder.dimension)

    def extract(
        self,
        title: str,
        data: Dataset,
        codec: Codec | None = None,
        *,
        mirror: bool = False,
        exact: Dataset | None = None,
        later: float = 0,
    ) -> Dataset:
        """Return the samples that can be read, with their vectors or their codes.

        Those that have their vectors in ``exact`` are coded from there, and are not read again.
        The deadline must allow ``later`` more samples for each of these, which the run encodes too.
        """
        codec, workspace = codec or self._uncompressed, self.workspace
        recipe = [
            fingerprint_of(self.encoder),
            codec.fingerprint(),
            mirror,
            self.encoder.device.type,
        ]

        def own_entry(some: Dataset) -> Dataset:
            with workspace.entry("vectors", [recipe, self._fingerprint(some)]) as folder:
                index = self._index(recipe, some, codec)
                return self._encode(folder, title, some, codec, mirror, exact, index, later)

        index = self._index(recipe, data, codec) if self.borrows else None
        name = Cache.name_of([recipe, self._fingerprint(data)]) if index else ""
        if not index or not (
            lent := distributed.run_on_rank_zero(lambda: index.reusable_rows(name))
        ):
            return own_entry(data)
        layout, places = _layout(len(data), codec), np.concatenate([e.places for e in lent])
        shards = [_decoding([mapped(e.path, e.size, layout)], codec).take(e.rows) for e in lent]
        found = data.take(places).with_vectors(shards[0].concat(*shards[1:]))
        if len(rest := np.setdiff1d(np.arange(len(data)), places)):
            new = own_entry(data.take(rest))
            places = np.r_[places, rest[np.isin(data.ids[rest], new.ids)]]
            found = found.concat(new)
        return found.take(places.argsort())

    def compress(
        self, kind: CompressionSettings, data: Dataset, seed: int, later: float = 0
    ) -> tuple[Dataset, Codec]:
        """Train a quantizer on some of the samples, and return the codes of all with it.

        The vectors that it learns from wait on disk until they have their codes.
        """
        order = np.random.default_rng(seed).permutation(len(data))
        chosen, rest = data.take(order[:TRAINING_VECTORS]), np.sort(order[TRAINING_VECTORS:])

        def fit(work: Path) -> dict[str, torch.Tensor]:
            title, after = "Vectors (quantizer)", (1 + later) * len(data) / len(chosen) - 1
            exact = self._encode(work / "sample", title, chosen, self._uncompressed, later=after)
            if not len(exact):
                raise SharedError(NO_READABLE_SAMPLES)
            codec = kind.fit(exact.vectors, seed, work / "centroids")
            self.extract("Codes", chosen, codec, exact=exact)
            return codec.cpu().state_dict()

        names = fingerprint_of(self.encoder), self._fingerprint(chosen)
        with self.workspace.stopwatch.stage("quantizer"):
            codec = _cached_codec(self.workspace, kind, names, fit, seed)
        with self.workspace.stopwatch.stage("vectors"):
            coded = self.extract("Vectors (train)", chosen, codec)
            if len(rest):
                others = self.extract("Vectors (train)", data.take(rest), codec, later=later)
                coded = coded.concat(others)
        return coded.take(coded.ids.argsort()), codec

    def _fingerprint(self, data: Dataset) -> str:
        return self.workspace.fingerprint(self.manifest.take(data.ids))

    def _index(self, recipe: object, data: Dataset, codec: Codec) -> RowIndex | None:
        if not (cache := self.workspace.cache):
            return None
        keys = self.workspace.keys(self.manifest.take(data.ids)).keys
        return RowIndex(cache, recipe, keys, _layout(len(data), codec))

    def _encode(
        self,
        folder: Path,
        title: str,
        data: Dataset,
        codec: Codec,
        mirror: bool = False,
        exact: Dataset | None = None,
        index: RowIndex | None = None,
        later: float = 0,
    ) -> Dataset:
        """Fill the shards in ``folder`` with the rows that they lack, and return the dataset."""
        layout = _layout(len(data), codec)
        encoder, samples = self.encoder, self.manifest.take(data.ids)
        keys = self.workspace.keys(samples).keys if self.workspace.cache else None
        columns = slice(None)
        if exact is None and len(encoder.poolings) == 1:  # one pass over the tiles serves each one
            both = Extractor(encoder.with_poolings(*POOLINGS), self.manifest, self.workspace)
            exact = both.extract(title, data, mirror=mirror, later=later)
            columns = both.encoder.columns()[encoder.poolings[0]]

        def from_samples(numbers: np.ndarray) -> Iterator[Row]:
            finish = None if isinstance(codec, Uncompressed) else codec.to(encoder.device).encode
            images = images_of([samples[number] for number in numbers.tolist()])
            return encode_images(encoder, images, finish, mirror=mirror, for_shards=True)

        def from_vectors(numbers: np.ndarray, known: Dataset) -> Iterator[Row]:
            is_known = np.isin(data.ids[numbers], known.ids)
            places = np.flatnonzero(np.isin(known.ids, data.ids[numbers]))  # in the same order
            codes = _coded(codec, known.vectors, places, encoder.device, columns)
            others = from_samples(numbers[~is_known])
            return (next(codes if has_vector else others) for has_vector in is_known)

        def rows(numbers: np.ndarray) -> Iterator[np.ndarray | str]:
            return index.copying(numbers, new_rows) if index else new_rows(numbers)

        def new_rows(numbers: np.ndarray) -> Iterator[np.ndarray | str]:
            if exact is None:
                stream = self.workspace.deadline.paced(
                    from_samples(numbers), len(numbers) * (1 + later)
                )
            else:
                stream = from_vectors(numbers, exact)
            counted = progress_bar(title, "samples", stream, len(numbers))
            for number, row in zip(numbers.tolist(), counted, strict=True):
                reason = row.reason if isinstance(row, UnreadableImageError) else None
                if keys is not None and has_changed(samples[number], keys[number]):
                    reason = "it changed during the run"
                if reason is not None:
                    self.workspace.tolerance.note(samples[number].path, reason)
                yield cast(np.ndarray, row) if reason is None else reason

        def is_unreadable(number: int) -> bool:
            """A disk or a network may have recovered."""
            found = read_input(encoder.descriptor, samples[number].image)
            return isinstance(found, UnreadableImageError)

        arrays, skipped = fill_shards(folder, layout, rows, is_unreadable)
        if index:
            distributed.run_on_rank_zero(lambda: index.save(folder))
        self.workspace.note_unreadable((samples[n], reason) for n, reason in skipped.items())
        readable = data.take(np.delete(np.arange(len(data)), list(skipped)))
        return readable.with_vectors(_decoding(arrays, codec))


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

    def fit(work: Path) -> dict[str, torch.Tensor]:
        return kind.fit(vectors.take(picks), seed, work / "centroids").state_dict()

    return _cached_codec(workspace, kind, [name, picks.tolist()], fit, seed)


def quantize(workspace: Workspace, codec: Codec, vectors: VectorSet, name: str) -> VectorSet:
    """Return the codes of the vectors that the cache calls ``name``."""
    device = workspace.device

    def codes(rows: np.ndarray) -> Iterable[np.ndarray]:
        stream = workspace.deadline.paced(_coded(codec, vectors, rows, device), len(rows))
        return progress_bar("Codes", "samples", stream, len(rows))

    with workspace.entry("vectors", [name, codec.fingerprint(), device.type]) as folder:
        return _decoding(fill_shards(folder, _layout(len(vectors), codec), codes).arrays, codec)


def _coded(
    codec: Codec,
    vectors: VectorSet,
    rows: np.ndarray,
    device: torch.device,
    columns: slice = slice(None),
) -> Iterator[np.ndarray]:
    cuts = block_slices(len(rows), max(_BLOCK_VALUES // vectors.dimension, 16))
    reader = Reader(vectors, device, share=1 / 16)  # rows that are in order need no long windows
    blocks, encode = reader.blocks(rows, cuts), codec.to(device).encode
    own = (block[:, columns].contiguous() for block in blocks)
    for block in map_on_device(device, lambda block: encode(block.float()).numpy(force=True), own):
        yield from block


def _cached_codec(
    workspace: Workspace,
    kind: CompressionSettings,
    source: object,
    fit: Callable[[Path], dict[str, torch.Tensor]],
    seed: int,
) -> Codec:
    inputs = [dataclasses.asdict(kind), source, seed]
    return kind.restore(workspace.fetch("quantizers", inputs, fit))


def _layout(count: int, codec: Codec) -> Layout:
    return Layout(count, codec.dimension // codec.group, codec.code_dtype)


def _decoding(arrays: list[np.ndarray], codec: Codec) -> VectorSet:
    return VectorSet([(array, codec) for array in arrays], codec.dimension)
