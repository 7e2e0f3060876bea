"""Score labelled samples with a model, a block at a time. Ranks share the samples out."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.data.manifest import Manifest, Sample, images_of
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.features.encoder import Encoder
from fvsvm.model.batching import batched
from fvsvm.model.encoding import encode_images
from fvsvm.model.inference import Channel, encoders_of, score_by_channel, score_vectors
from fvsvm.model.model import Model
from fvsvm.pipeline.vectors import Extractor
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.compute import uses_cpu_kernels
from fvsvm.runtime.devices import BlockSize, retry_on_oom
from fvsvm.runtime.files import digest
from fvsvm.runtime.logging import progress_bar
from fvsvm.store.codecs.pq import ProductCodec
from fvsvm.store.compression import fits_uncompressed
from fvsvm.store.dataset import Dataset, sample_rows
from fvsvm.store.reader import Reader, block_slices
from fvsvm.svm.batches import CodeBatch, Codebook, Panels, has_kernels
from fvsvm.svm.calibration import Calibration
from fvsvm.svm.config import DEVICE_BLOCK

_BLOCK, _CODE_BLOCK = 128, 1024  # samples that are scored at a time: as vectors, and as codes
_PIECE = 1024  # samples that are encoded and dropped before their results are saved
_TIMED_SAMPLES, _TIMED_ROWS = 24, 1024  # on which encoding and scoring are timed
_QUIET = 200  # so many blocks need no progress bar

_Blocks = Iterator[tuple[Tensor, np.ndarray]]  # scores (B, channels, C), and their rows of the data
# Makes a dataset's empty meters: one for the whole scores, and perhaps one for each channel's.
AccumulatorFactory = Callable[[Dataset], list[MetricAccumulator]]


def accumulator_factory(
    model: Model, *, with_map: bool = False, by_channel: bool = False
) -> AccumulatorFactory:
    """Return what makes a dataset's empty meters: the model's, and perhaps each channel's."""
    probabilities = None if model.calibration.multilabel else model.calibration.probabilities

    def new(data: Dataset) -> list[MetricAccumulator]:
        whole = MetricAccumulator(data, with_map=with_map, probabilities=probabilities)
        alone = model.channels if by_channel and len(model.channels) > 1 else []
        return [whole, *(MetricAccumulator(data, with_map=with_map) for _ in alone)]

    return new


def score_stored(
    model: Model, title: str, stored: Sequence[Dataset], new: AccumulatorFactory
) -> list[MetricAccumulator]:
    """Score stored vectors: a dataset for each channel, or one that has theirs side by side."""
    block = _block_size(model)
    with distributed.failing_together():
        meters = retry_on_oom(
            lambda: _tally(new(stored[0]), _from_store(model, title, stored, block)), block.halve
        )
    return _joined(meters, new(stored[0]))


def score_dataset(
    model: Model,
    title: str,
    data: Dataset,
    manifest: Manifest,
    workspace: Workspace,
    new: AccumulatorFactory,
) -> list[MetricAccumulator]:
    """Score a dataset on exact vectors, ready-made or made here. Unreadable samples drop out."""
    if not data:
        return new(data)
    if stored := kept_vectors(_encoders(model, manifest), title, data, manifest, workspace):
        return score_stored(model, title, stored, new)

    def score(piece: range) -> tuple[list[list[dict[str, Tensor]]], dict[int, str]]:
        reasons: dict[int, str] = {}
        meters = _tally(new(data), _streamed(model, data, piece, manifest, workspace, reasons))
        saved = [[{k: torch.tensor(v) for k, v in b.items()} for b in c.blocks()] for c in meters]
        return saved, reasons

    own, meters, unreadable = range(len(data))[distributed.shard(len(data))], new(data), {}
    sums = [(each.weight.sum().item(), each.bias.sum().item()) for each in model.channels]
    with (
        distributed.failing_together(),
        progress_bar(f"Vectors ({title})", "samples", total=len(own)) as bar,
    ):
        for piece in (own[cut] for cut in block_slices(len(own), _PIECE)):
            saved, reasons = workspace.checkpoints.remember(
                digest([title, sums, piece.start]), partial(score, piece)
            )
            for meter, blocks in zip(meters, saved, strict=True):
                for block in blocks:
                    meter.extend({name: values.numpy() for name, values in block.items()})
            unreadable.update(reasons)
            bar.update(len(piece))
    every = [pair for each in distributed.all_gather(unreadable) for pair in each.items()]
    workspace.note_unreadable((manifest.samples[row], reason) for row, reason in every)
    return _joined(meters, new(data))


def seconds_to_score(stored: Sequence[Dataset], device: torch.device) -> float:
    """Measure the time to score one sample, on a few rows of each channel's dataset."""
    names = stored[0].labels.names[: stored[0].labels.classes]
    weights = [torch.zeros(len(names), data.vectors.dimension, device=device) for data in stored]
    channels = [Channel(None, weight, weight[:, 0]) for weight in weights]
    model = Model(names, channels, Calibration(1.0, multilabel=stored[0].labels.multilabel), {})
    for count in (1, _TIMED_ROWS):  # the first loads the kernels
        start, few = time.perf_counter(), [data.sample(count) for data in stored]
        score_stored(model, "", few, accumulator_factory(model))
    return (time.perf_counter() - start) / len(few[0])


def seconds_to_encode(encoders: Sequence[Encoder], samples: Sequence[Sample]) -> float:
    """Measure the time to encode one sample, on a few of these and without the cache."""
    images = images_of([samples[row] for row in sample_rows(len(samples), _TIMED_SAMPLES)])
    list(encode_images(encoders, images[:1]))  # loads the kernels
    start = time.perf_counter()
    list(encode_images(encoders, images))
    return (time.perf_counter() - start) / len(images)


def score_table(
    model: Model, title: str, data: Dataset, manifest: Manifest, workspace: Workspace
) -> tuple[Tensor, Dataset]:
    """Return all scores (N, C) of the readable samples, and those samples. It needs one rank."""
    if stored := kept_vectors(_encoders(model, manifest), title, data, manifest, workspace):
        data, block = stored[0], _block_size(model)
        blocks = retry_on_oom(lambda: [*_from_store(model, title, stored, block)], block.halve)
    else:
        stream = _streamed(model, data, range(len(data)), manifest, workspace, {})
        blocks = list(progress_bar(f"Vectors ({title})", "blocks", stream, -(-len(data) // _BLOCK)))
    table = torch.cat([torch.empty(0, len(model.classes)), *(s.sum(1).cpu() for s, _ in blocks)])
    return table, data.take(np.concatenate([np.empty(0, int), *(rows for _, rows in blocks)]))


def _encoders(model: Model, manifest: Manifest) -> list[Encoder]:
    return [] if manifest.matrices else encoders_of(model.channels)


def kept_vectors(
    encoders: Sequence[Encoder], title: str, data: Dataset, manifest: Manifest, workspace: Workspace
) -> list[Dataset]:
    """Return each channel's exact vectors, made if need be, or none if they are too many."""
    if manifest.matrices:
        return [data]
    if not (workspace.cache and fits_uncompressed(len(data), sum(e.dimension for e in encoders))):
        return []
    return Extractor(encoders, manifest, workspace).extract(f"Vectors ({title})", data)


def _streamed(
    model: Model,
    data: Dataset,
    rows: range,
    manifest: Manifest,
    workspace: Workspace,
    reasons: dict[int, str],
) -> _Blocks:
    """Encode, score and drop these samples. The ids of the unreadable ones join ``reasons``."""
    ids = data.ids[rows.start : rows.stop]

    def readable() -> Iterator[tuple[np.ndarray, int]]:
        stream = score_by_channel(model.channels, images_of(manifest.take(ids)))
        for row, number, scores in zip(rows, ids.tolist(), stream, strict=True):
            if isinstance(scores, UnreadableImageError):
                reasons[number] = scores.reason
                workspace.tolerance.note(manifest.samples[number].path, scores.reason)
            else:
                yield scores, row

    for block in batched(readable(), _BLOCK):
        scores, taken = map(np.array, zip(*block, strict=True))
        yield torch.from_numpy(scores), taken


def _block_size(model: Model) -> BlockSize:
    return BlockSize(_BLOCK if uses_cpu_kernels(model.channels[0].bias) else DEVICE_BLOCK)


def _from_store(model: Model, title: str, stored: Sequence[Dataset], block: BlockSize) -> _Blocks:
    channels, count = model.channels, len(stored[0])
    rows, device = np.arange(count)[distributed.shard(count)], channels[0].bias.device
    on_codes = _code_scorers(channels, stored, rows)
    cuts = block_slices(len(rows), _CODE_BLOCK if on_codes else block.rows)
    counted = (
        progress_bar(f"Scores ({title})", "blocks", cuts) if len(rows) > _QUIET * _BLOCK else cuts
    )
    readers = [Reader(data.vectors, device, share=block.share) for data in stored]
    blocks = [(each.codes if on_codes else each.blocks)(rows, cuts) for each in readers]
    for cut, *inputs in zip(counted, *blocks, strict=True):
        if on_codes:
            parts = [score(codes.codes) for score, (codes,) in zip(on_codes, inputs, strict=True)]
            yield torch.stack(parts, 1), rows[cut]
        else:
            yield score_vectors(channels, inputs), rows[cut]


def _code_scorers(
    channels: Sequence[Channel], stored: Sequence[Dataset], rows: np.ndarray
) -> list[Callable[[Tensor], Tensor]]:
    """Return what scores each channel's PQ codes through tables, or nothing unless all can be.

    Each channel needs codes of its own, and enough ``rows`` to repay the tables.
    """
    if len(stored) != len(channels) or len(rows) < _CODE_BLOCK:
        return []
    scorers: list[Callable[[Tensor], Tensor]] = []
    for (_, weight, bias, share), data in zip(channels, stored, strict=True):
        codec = data.vectors.codec_of(rows)
        if not isinstance(codec, ProductCodec) or not has_kernels(weight.device, weight.dtype):
            return []
        centre = codec.centroids.mean(1).flatten()
        if not (book := Codebook.of(codec.centroids, centre)):
            return []
        given = book, Panels.of(weight), bias + weight @ centre, share
        scorers.append(partial(_score_codes, *given))
    return scorers


def _score_codes(
    book: Codebook, panels: Panels, bias: Tensor, share: float, codes: Tensor
) -> Tensor:
    return CodeBatch(codes, book).scores(panels, bias).mul_(share)


def _tally(meters: list[MetricAccumulator], blocks: _Blocks) -> list[MetricAccumulator]:
    for block, rows in blocks:
        parts = block.sum(1, keepdim=True), *block.split(1, 1)
        for meter, scores in zip(meters, parts, strict=False):
            meter.add(scores, rows)
    return meters


def _joined(
    own: list[MetricAccumulator], empty: list[MetricAccumulator]
) -> list[MetricAccumulator]:
    """Gather each rank's meters into the ``empty`` ones."""
    if distributed.world_size() == 1:
        return own
    for meter, part in zip(empty, own, strict=True):
        for block in distributed.relay(part.blocks()):
            meter.extend(block)
    return empty
