"""The datasets that each channel trains on, and what their compression saved and cost.

A channel is one encoder with its linear classifier. Validation judges exact vectors, as a user's
will be, while training and the refit read codes.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from fvsvm.data.manifest import Manifest
from fvsvm.features.encoder import Encoder, fingerprint_of, joined
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.datasets import ClassIndex, dataset_of, trainable_classes, vectors_of
from fvsvm.pipeline.plan import RunPlan
from fvsvm.pipeline.vectors import Extractor, quantize, quantizer_of, require_aligned
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.errors import NO_READABLE_SAMPLES, FvsvmError
from fvsvm.runtime.files import digest
from fvsvm.store.codecs.base import Codec
from fvsvm.store.compression import fits_uncompressed
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.store.vectors import VectorSet
from fvsvm.training.moments import TOO_FAR, find_outliers

_DISTORTION_SAMPLES = 128


class ChannelData(NamedTuple):
    """A channel's encoder and its datasets, ready to train."""

    encoder: Encoder | None  # None for ready-made vectors
    splits: Splits

    def seen(self) -> Dataset:
        """Return the samples that train or tune it, without mirrored copies."""
        train, val = self.splits.train.originals(), self.splits.val
        return train if val is None else train.concat(val)

    def fingerprint(self) -> str:
        """Return a hash that tells it from another encoding of the same samples."""
        sets = [data for data in self.splits if data is not None]
        codecs = {codec for data in sets for _, codec in data.vectors.parts}
        names = sorted({codec.fingerprint() for codec in codecs})
        encoder = self.encoder and fingerprint_of(self.encoder)
        return digest([encoder, names, [data.ids.tolist() for data in sets]])


def encode_splits(
    manifest: Manifest,
    settings: Settings,
    plan: RunPlan,
    workspace: Workspace,
    codecs: Sequence[Codec | None] = (),
) -> list[ChannelData]:
    """Learn the encoders, and store the vectors of the training and validation samples.

    An update has ``codecs``: each channel's earlier quantizer, or None.
    """
    settings = settings._replace(compression=plan.compression)
    if plan.features is None:
        codec = codecs[0] if codecs else None
        channels = [ChannelData(None, _ready_made(manifest, settings, codec, workspace))]
    else:
        channels, encoders = [], plan.features.encoders(workspace, settings.seed)
        images = len(manifest.used_rows()) / len(manifest.rows("train")) + settings.mirrors
        for number, (encoder, codec) in enumerate(zip_longest(encoders, codecs)):
            later = images * len(joined(encoders[number:])) - 1  # for each training sample
            descriptor = encoder.descriptor
            descriptor.set_normalization(
                replace(descriptor.reading, skips_blanks=manifest.skips_blanks)
            )
            extractor = Extractor(encoder, manifest, workspace, borrows=bool(codecs))
            channels.append(ChannelData(encoder, _stored(extractor, settings, codec, later)))
    require_aligned(manifest, [each.splits.train for each in channels])
    require_aligned(manifest, [each.splits.val for each in channels if each.splits.val is not None])
    if not len(readable := channels[0].splits.train.ids):
        raise FvsvmError(NO_READABLE_SAMPLES)
    numbering = ClassIndex(
        manifest, trainable_classes(manifest, readable, workspace.tolerance.reasons)
    )
    numbering.warn_of_unknown("val", "test")
    return [ChannelData(encoder, _numbered(splits, numbering)) for encoder, splits in channels]


def _stored(extractor: Extractor, settings: Settings, codec: Codec | None, later: float) -> Splits:
    """Encode the training and validation samples, and their mirror images if those train."""
    manifest, stopwatch = extractor.manifest, extractor.workspace.stopwatch
    train, val = dataset_of(manifest, "train"), dataset_of(manifest, "val")
    if codec or settings.compression.name == "none":
        with stopwatch.stage("vectors"):
            plain = extractor.extract("Vectors (train)", train, codec, later=later)
    else:
        plain, codec = extractor.compress(settings.compression, train, settings.seed, later)
    val_codec = None if fits_uncompressed(len(val), extractor.encoder.dimension) else codec
    with stopwatch.stage("vectors"):
        held_out = extractor.extract("Vectors (val)", val, val_codec)
        mirrored = []
        if settings.mirrors:
            mirrored.append(extractor.extract("Vectors (mirrored)", train, codec, mirror=True))
        require_aligned(manifest, [plain, *mirrored])
        if not settings.sgd.refit:
            return Splits(plain.concat(*mirrored), held_out)
        val_codes, val_mirrored = held_out, []
        if val_codec is not codec:
            val_codes = extractor.extract("Codes (val)", val, codec, exact=held_out)
        if settings.mirrors:
            val_mirrored.append(extractor.extract("Vectors (mirrored)", val, codec, mirror=True))
        require_aligned(manifest, [held_out, val_codes, *val_mirrored])
    refit = plain.concat(val_codes, *mirrored, *val_mirrored)
    return Splits(plain.concat(*mirrored), held_out, refit)


def _ready_made(
    manifest: Manifest, settings: Settings, codec: Codec | None, workspace: Workspace
) -> Splits:
    """Split given vectors, without their outliers, and compress them if the settings say so."""
    train, val = dataset_of(manifest, "train"), dataset_of(manifest, "val")
    assert manifest.matrices is not None
    if len(train):
        both = train.concat(val)
        outliers = distributed.run_on_rank_zero(lambda: both.ids[find_outliers(both)])
        train, val = (data.take(~np.isin(data.ids, outliers)) for data in (train, val))
        workspace.tolerance.reasons |= {each.path: TOO_FAR for each in manifest.take(outliers)}
    vectors = codes = vectors_of(manifest)
    if (kind := settings.compression).name != "none":
        name = manifest.matrices.fingerprint()
        with workspace.stopwatch.stage("vectors"):
            codec = codec or quantizer_of(workspace, kind, vectors, name, train.ids, settings.seed)
            codes = quantize(workspace, codec, vectors, name)
    train = train.with_vectors(codes.take(train.ids))
    refit = train.concat(val.with_vectors(codes.take(val.ids))) if settings.sgd.refit else None
    return Splits(train, val.with_vectors(vectors.take(val.ids)), refit)


def _numbered(splits: Splits, numbering: ClassIndex) -> Splits:
    """Return the splits with the model's class numbers, and no validation set if it is empty."""
    if not splits.val:
        return Splits(numbering(splits.train))
    refit = numbering(splits.refit).known() if splits.refit else None
    return Splits(numbering(splits.train), numbering(splits.val), refit)


def storage_of(
    channels: Sequence[ChannelData], manifest: Manifest, compression: str, workspace: Workspace
) -> dict[str, Any]:
    """Return the size of the training store, and the share of squared length that coding loses.

    That is measured on validation or test vectors, which the quantizer has not seen.
    """
    parts = [each.splits.train.vectors.parts[0] for each in channels]
    size = sum(codes[0].nbytes for codes, _ in parts)
    distortion: float | None = 0.0
    if compression != "none":
        held_out = dataset_of(manifest, "val") or dataset_of(manifest, "test")
        errors, lengths = 0.0, 0.0
        for (encoder, splits), (_, codec) in zip(channels, parts, strict=True):
            exact = held_out
            if splits.val and splits.val.vectors.parts[0][1] is not codec:
                exact = splits.val
            elif encoder:  # the cache has their vectors, unless they are too many
                are_kept = fits_uncompressed(
                    len(held_out), max(codec.dimension for _, codec in parts)
                )
                wanted = held_out if are_kept else held_out.sample(_DISTORTION_SAMPLES)
                exact = Extractor(encoder, manifest, workspace).extract("Distortion", wanted)
            error, length = _coding_error(codec, exact.sample(_DISTORTION_SAMPLES))
            errors, lengths = errors + error, lengths + length
        distortion = errors / lengths if lengths else None
    return {
        "bytes_per_vector": size,
        "bytes": size * len(channels[0].splits.train),
        "ratio": 4 * sum(codec.dimension for _, codec in parts) / size,
        "distortion": distortion,
    }


def _coding_error(codec: Codec, data: Dataset) -> tuple[float, float]:
    """Return the squared error of coding these vectors, and their squared length."""
    if not len(rows := np.arange(len(data))):
        return 0, 0
    exact = data.vectors.read(rows).float()
    coded = VectorSet([(codec.cpu().encode(exact).numpy(), codec)], codec.dimension)
    return (coded.read(rows) - exact).square().sum().item(), exact.square().sum().item()
