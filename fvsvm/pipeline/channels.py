"""The datasets that each channel trains on, and what their compression saved and cost.

A channel is one encoder with its linear classifier. Validation judges exact vectors, as a user's
will be, while training and the refit read codes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fvsvm.data.manifest import Manifest
from fvsvm.features.encoder import Encoder, fingerprint_of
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
        encoders = plan.features.encoders(workspace, settings.seed)
        for descriptor in (each.descriptor for each in encoders):
            descriptor.set_normalization(
                replace(descriptor.reading, skips_blanks=manifest.skips_blanks)
            )
        extractor = Extractor(encoders, manifest, workspace, borrows=bool(codecs))
        channels = [
            *map(ChannelData, encoders, _stored(extractor, settings, [*filter(None, codecs)]))
        ]
    if not len(readable := channels[0].splits.train.ids):
        raise FvsvmError(NO_READABLE_SAMPLES)
    numbering = ClassIndex(
        manifest, trainable_classes(manifest, readable, workspace.tolerance.reasons)
    )
    numbering.warn_of_unknown("val", "test")
    return [ChannelData(encoder, _numbered(splits, numbering)) for encoder, splits in channels]


def _stored(extractor: Extractor, settings: Settings, codecs: Sequence[Codec]) -> list[Splits]:
    """Encode the training and validation samples, and their mirror images if those train."""
    manifest, stopwatch = extractor.manifest, extractor.workspace.stopwatch
    train, val = dataset_of(manifest, "train"), dataset_of(manifest, "val")
    later = len(manifest.used_rows()) / len(train) + settings.mirrors - 1  # for each that trains
    if codecs or settings.compression.name == "none":
        with stopwatch.stage("vectors"):
            plain = extractor.extract("Vectors (train)", train, codecs, later=later)
    else:
        plain, codecs = extractor.compress(settings.compression, train, settings.seed, later)
    is_exact = fits_uncompressed(len(val), sum(each.dimension for each in extractor.encoders))

    def mirrored(data: Dataset, readable: list[Dataset]) -> list[list[Dataset]]:
        if not settings.mirrors:
            return []
        found = extractor.extract("Vectors (mirrored)", data, codecs, mirror=True)
        require_aligned(manifest, [*readable, *found])
        return [found]

    with stopwatch.stage("vectors"):
        held_out = coded = extractor.extract("Vectors (val)", val, () if is_exact else codecs)
        flipped = mirrored(train, plain)
        trained = map(Dataset.concat, plain, *flipped)
        if not settings.sgd.refit:
            return [*map(Splits, trained, held_out)]
        if is_exact and codecs:
            coded = extractor.extract("Codes (val)", val, codecs, exact=held_out)
            require_aligned(manifest, [*held_out, *coded])
        refit = map(Dataset.concat, plain, coded, *flipped, *mirrored(val, held_out))
    return [*map(Splits, trained, held_out, refit)]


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
        errors, lengths = 0.0, 0.0
        exact = _exact_held_out(channels, manifest, workspace)
        for data, (_, codec) in zip(exact, parts, strict=True):
            error, length = _coding_error(codec, data.sample(_DISTORTION_SAMPLES))
            errors, lengths = errors + error, lengths + length
        distortion = errors / lengths if lengths else None
    return {
        "bytes_per_vector": size,
        "bytes": size * len(channels[0].splits.train),
        "ratio": 4 * sum(codec.dimension for _, codec in parts) / size,
        "distortion": distortion,
    }


def _exact_held_out(
    channels: Sequence[ChannelData], manifest: Manifest, workspace: Workspace
) -> list[Dataset]:
    """Return each channel's exact vectors of some validation samples, or else of test samples."""
    train, val, *_ = channels[0].splits
    if val and val.vectors.parts[0][1] is not train.vectors.parts[0][1]:
        return [each.splits.val or val for each in channels]
    held_out = dataset_of(manifest, "val") or dataset_of(manifest, "test")
    if not (encoders := [each.encoder for each in channels if each.encoder]):
        return [held_out]
    # The cache has their vectors, unless they are too many.
    are_kept = fits_uncompressed(len(held_out), sum(each.dimension for each in encoders))
    wanted = held_out if are_kept else held_out.sample(_DISTORTION_SAMPLES)
    return Extractor(encoders, manifest, workspace).extract("Distortion", wanted)


def _coding_error(codec: Codec, data: Dataset) -> tuple[float, float]:
    """Return the squared error of coding these vectors, and their squared length."""
    if not len(rows := np.arange(len(data))):
        return 0, 0
    exact = data.vectors.read(rows).float()
    coded = VectorSet([(codec.cpu().encode(exact).numpy(), codec)], codec.dimension)
    return (coded.read(rows) - exact).square().sum().item(), exact.square().sum().item()
