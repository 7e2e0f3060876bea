"""The cached stages: the quantizer and the vectors. Here unreadable samples are dropped."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from fvsvm._compute import parallel_map, uses_cpu_kernels
from fvsvm._errors import NONE_READABLE, FvsvmError, SharedError
from fvsvm._progress import progress
from fvsvm.data._images import UnreadableImageError
from fvsvm.data._manifest import Manifest, images_of
from fvsvm.features._encoder import Encoder, fingerprint_of
from fvsvm.model._encoding import encode_images, read_input
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._codec import Codec, Uncompressed
from fvsvm.store._compression import TRAINING_VECTORS, CompressionSettings
from fvsvm.store._dataset import Dataset
from fvsvm.store._reader import Reader, cuts_of
from fvsvm.store._shards import Layout, fill_shards
from fvsvm.store._vector_set import VectorSet

_BLOCK_VALUES = 1 << 20  # of ready-made vectors, coded at a time


@dataclasses.dataclass
class Extractor:
    """Gives the datasets of a manifest their vectors under one encoder."""

    encoder: Encoder
    manifest: Manifest
    workspace: Workspace

    def __post_init__(self) -> None:
        # Rows of one codec are read in one piece, so all the datasets share this one.
        self._uncompressed = Uncompressed(self.encoder.dimension)

    def extract(
        self, title: str, data: Dataset, codec: Codec | None = None, *, mirror: bool = False
    ) -> Dataset:
        """The samples that can be read, with their vectors or their codes."""
        codec = codec or self._uncompressed
        names = fingerprint_of(self.encoder), codec.fingerprint(), self._fingerprint(data)
        with self.workspace.entry("vectors", [names, mirror, self.encoder.device.type]) as folder:
            return self._encode(folder, title, data, codec, mirror)

    def learn_codec(self, kind: CompressionSettings, data: Dataset, seed: int) -> Codec:
        """Train a quantizer on the vectors of some samples, which wait on disk meanwhile."""
        chosen = data.take(np.random.default_rng(seed).permutation(len(data))[:TRAINING_VECTORS])

        def sample(work: Path) -> VectorSet:
            if not len(made := self._encode(work, "Quantizer sample", chosen, self._uncompressed)):
                raise SharedError(NONE_READABLE)
            return made.vectors

        names = fingerprint_of(self.encoder), self._fingerprint(chosen)
        return _cached_codec(self.workspace, kind, names, sample, seed)

    def _fingerprint(self, data: Dataset) -> str:
        return self.workspace.fingerprint(self.manifest.take(data.ids))

    def _encode(
        self, folder: Path, title: str, data: Dataset, codec: Codec, mirror: bool = False
    ) -> Dataset:
        encoder, samples = self.encoder, self.manifest.take(data.ids)

        def rows(numbers: np.ndarray) -> Iterator[np.ndarray | str]:
            own = [samples[number] for number in numbers.tolist()]
            finish = None if isinstance(codec, Uncompressed) else codec.to(encoder.device).encode
            stream = encode_images(encoder, images_of(own), finish, mirror=mirror)
            for sample, row in zip(own, progress(title, "samples", stream, len(own)), strict=True):
                if isinstance(row, UnreadableImageError):
                    self.workspace.tolerance.note(sample.path, row.reason)
                    yield row.reason
                else:
                    yield row

        def is_unreadable(number: int) -> bool:
            """A disk or a network may have recovered."""
            try:
                read_input(encoder.descriptor, samples[number].image)
            except UnreadableImageError:
                return True
            return False

        arrays, skipped = fill_shards(folder, _layout(len(samples), codec), rows, is_unreadable)
        self.workspace.note_unreadable((samples[n], reason) for n, reason in skipped.items())
        readable = data.take(np.delete(np.arange(len(data)), list(skipped)))
        return readable.with_vectors(_decoding(arrays, codec))


def require_aligned(manifest: Manifest, sets: Sequence[Dataset]) -> None:
    """Vectors of the same samples can be laid side by side only if none dropped another one."""
    for data in sets:
        if len(odd := np.setxor1d(data.ids, sets[0].ids)):
            raise FvsvmError(
                f"{manifest.samples[odd[0]].path} could be read at one time and not at another: "
                "check the disk, and run the command again."
            )


def quantize(
    workspace: Workspace,
    kind: CompressionSettings,
    vectors: VectorSet,
    name: str,
    train: np.ndarray,
    seed: int,
) -> VectorSet:
    """The codes of the vectors that go by ``name``, from a quantizer of the rows ``train``."""
    picks = np.sort(np.random.default_rng(seed).permutation(train)[:TRAINING_VECTORS])
    source, device = [name, picks.tolist()], workspace.device
    codec = _cached_codec(workspace, kind, source, lambda _: vectors.take(picks), seed).to(device)

    def codes(rows: np.ndarray) -> Iterator[np.ndarray]:
        cuts = cuts_of(len(rows), max(_BLOCK_VALUES // vectors.dimension, 16))
        blocks = Reader(vectors, device).blocks(rows, cuts)
        mapper = parallel_map if uses_cpu_kernels(device) else map
        coded = mapper(lambda block: codec.encode(block.float()).numpy(force=True), blocks)
        for block in progress("Codes", "blocks", coded, len(cuts)):
            yield from block

    with workspace.entry("vectors", [name, codec.fingerprint(), device.type]) as folder:
        return _decoding(fill_shards(folder, _layout(len(vectors), codec), codes).arrays, codec)


def _cached_codec(
    workspace: Workspace,
    kind: CompressionSettings,
    source: object,
    sample: Callable[[Path], VectorSet],
    seed: int,
) -> Codec:
    def fit(work: Path) -> dict[str, torch.Tensor]:
        return kind.fit(sample(work / "sample"), seed, work / "centroids").state_dict()

    return kind.restore(
        workspace.fetch("quantizers", [dataclasses.asdict(kind), source, seed], fit)
    )


def _layout(count: int, codec: Codec) -> Layout:
    return Layout(count, codec.dimension // codec.group, codec.code_dtype)


def _decoding(arrays: list[np.ndarray], codec: Codec) -> VectorSet:
    return VectorSet([(array, codec) for array in arrays], codec.dimension)
