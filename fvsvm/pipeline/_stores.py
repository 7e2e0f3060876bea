"""The datasets that each channel trains on.

Validation judges exact vectors, as a user's will be, while training and the refit read codes.
"""

from typing import NamedTuple

from fvsvm._errors import NONE_READABLE, FvsvmError
from fvsvm._files import digest
from fvsvm.data._manifest import Manifest
from fvsvm.features._encoder import Encoder, fingerprint_of
from fvsvm.pipeline._datasets import Numbering, dataset_of, trainable_classes, vectors_of
from fvsvm.pipeline._extraction import Extractor, quantize, require_aligned
from fvsvm.pipeline._plan import Plan
from fvsvm.pipeline._settings import Settings
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._compression import CompressionSettings, fits_uncompressed
from fvsvm.store._dataset import Dataset, Splits


class Encoded(NamedTuple):
    """A channel that is ready to train."""

    encoder: Encoder | None  # None for ready-made vectors
    splits: Splits

    def seen(self) -> Dataset:
        """The samples that train or tune it, without mirrored copies."""
        train, val = self.splits.train.originals(), self.splits.val
        return train if val is None else train.concat(val)

    def fingerprint(self) -> str:
        """What tells it from another encoding of the same samples."""
        sets = [data for data in self.splits if data is not None]
        codecs = {codec for data in sets for _, codec in data.vectors.parts}
        names = sorted({codec.fingerprint() for codec in codecs})
        encoder = self.encoder and fingerprint_of(self.encoder)
        return digest([encoder, names, [data.ids.tolist() for data in sets]])


def encode_splits(
    manifest: Manifest, settings: Settings, plan: Plan, workspace: Workspace
) -> list[Encoded]:
    """Learn the encoders, and store the vectors of the training and validation samples."""
    if plan.features is None:
        channels = [Encoded(None, _ready_made(manifest, settings, plan.compression, workspace))]
    else:
        encoders = plan.features.encoders(workspace, settings.seed)
        extractors = [Extractor(each, manifest, workspace, borrows=False) for each in encoders]
        channels = [Encoded(e.encoder, _stored(e, settings, plan.compression)) for e in extractors]
    require_aligned(manifest, [each.splits.train for each in channels])
    require_aligned(manifest, [each.splits.val for each in channels if each.splits.val is not None])
    if not len(readable := channels[0].splits.train.ids):
        raise FvsvmError(NONE_READABLE)
    numbering = Numbering(manifest, trainable_classes(manifest, readable))
    numbering.warn_of_unknown("train", "val", "test")
    return [Encoded(encoder, _numbered(splits, numbering)) for encoder, splits in channels]


def _stored(extractor: Extractor, settings: Settings, compression: CompressionSettings) -> Splits:
    manifest, stopwatch, codec = extractor.manifest, extractor.workspace.stopwatch, None
    train, val = dataset_of(manifest, "train"), dataset_of(manifest, "val")
    if compression.name == "none":
        with stopwatch.stage("vectors"):
            plain = extractor.extract("Vectors (train)", train)
    else:
        plain, codec = extractor.compress(compression, train, settings.seed)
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
    manifest: Manifest, settings: Settings, compression: CompressionSettings, workspace: Workspace
) -> Splits:
    train, val = dataset_of(manifest, "train"), dataset_of(manifest, "val")
    assert manifest.matrices is not None
    vectors = codes = vectors_of(manifest)
    if compression.name != "none":
        name = manifest.matrices.fingerprint()
        with workspace.stopwatch.stage("vectors"):
            codes = quantize(workspace, compression, vectors, name, train.ids, settings.seed)
    train = train.with_vectors(codes.take(train.ids))
    refit = train.concat(val.with_vectors(codes.take(val.ids))) if settings.sgd.refit else None
    return Splits(train, val.with_vectors(vectors.take(val.ids)), refit)


def _numbered(splits: Splits, numbering: Numbering) -> Splits:
    """With the model's class numbers, and without a validation set that is empty."""
    if not splits.val:
        return Splits(numbering(splits.train))
    refit = numbering(splits.refit).known() if splits.refit else None
    return Splits(numbering(splits.train), numbering(splits.val), refit)
