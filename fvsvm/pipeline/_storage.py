"""What compression saved, and what it cost: the ``storage`` of a run's metrics."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fvsvm.data._manifest import Manifest
from fvsvm.pipeline._datasets import dataset_of
from fvsvm.pipeline._extraction import Extractor
from fvsvm.pipeline._stores import Encoded
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._codec import Codec
from fvsvm.store._compression import fits_uncompressed
from fvsvm.store._dataset import Dataset
from fvsvm.store._vector_set import VectorSet

_DISTORTION_SAMPLES = 128


def storage_of(
    channels: Sequence[Encoded], manifest: Manifest, compression: str, workspace: Workspace
) -> dict[str, Any]:
    """The size of the training store, and the share of squared length that coding gets wrong.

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
    """The squared error of coding these vectors, and their squared length."""
    if not len(rows := np.arange(len(data))):
        return 0, 0
    exact = data.vectors.read(rows).float()
    coded = VectorSet([(codec.cpu().encode(exact).numpy(), codec)], codec.dimension)
    return (coded.read(rows) - exact).square().sum().item(), exact.square().sum().item()
