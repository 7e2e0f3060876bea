"""Give a trained model its measure of novelty, from a sample of its training data."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.labels import Labels
from fvsvm.data.manifest import Manifest
from fvsvm.evaluation.unknown_classes import shares_caught, trial_rows
from fvsvm.features.encoder import Encoder
from fvsvm.model.novelty import SAMPLES, Novelty, peaks_of, levels_of, profiles_of
from fvsvm.pipeline.channels import ChannelData
from fvsvm.pipeline.datasets import vectors_of
from fvsvm.pipeline.vectors import Extractor
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.threads import lending_threads
from fvsvm.store.dataset import Dataset, sample_rows
from fvsvm.store.index import vector_checksums
from fvsvm.store.reader import block_slices
from fvsvm.training.fit import FitResult

_ENCODED = 256  # samples that are encoded again, if only their codes are stored
_LEVEL_ROWS, _BLOCK_VALUES, _SLAB = 32, 1 << 20, 2048
_STANDING_OUT = 0.9  # with several labels, the share of samples that must have some, but not all


class Profiles(NamedTuple):
    """The profiles (N, M) of some exact vectors, with their blocks' levels and their groups."""

    levels: Tensor
    values: Tensor
    groups: Tensor

    @classmethod
    def of(
        cls, sets: Sequence[Dataset], levels: Tensor | None = None, widths: Sequence[int] = ()
    ) -> Self:
        """Measure some rows of each channel's dataset, or of one with channels of these widths."""
        sets = [data.sample(SAMPLES) for data in sets]

        def read(rows: np.ndarray) -> Sequence[Tensor]:
            found = [data.vectors.read(rows) for data in sets]
            return found[0].split([*widths], 1) if len(widths) > len(found) else found

        rows, dimension = np.arange(len(sets[0])), sum(data.vectors.dimension for data in sets)
        if levels is None:
            levels = levels_of(read(sample_rows(len(rows), _LEVEL_ROWS)))
        cuts = block_slices(len(rows), max(_BLOCK_VALUES // dimension, 1))
        with lending_threads():
            values = torch.cat([profiles_of(read(rows[cut]), levels) for cut in cuts])
        return cls(levels, values, torch.tensor(sets[0].groups))

    @classmethod
    def of_stream(cls, earlier: Self | None, batch: Dataset) -> Self:
        """Return a fair sample of all batches so far, in which a vector that recurs counts once."""
        batch = batch.sample(SAMPLES)
        levels, values, _ = cls.of([batch], earlier.levels if earlier else None)
        sums = vector_checksums(batch.vectors)
        if earlier:
            values, sums = torch.cat([earlier.values, values]), np.r_[earlier.groups, sums]
        sums, rows = np.unique(sums, return_index=True)
        return cls(levels, values[rows[:SAMPLES]], torch.tensor(sums[:SAMPLES]))

    def novelty(self, peaks: Tensor) -> Novelty:
        """Return the measure for a model that gave held-out samples these ``peaks``, if any."""
        with lending_threads():
            return Novelty.fit(*self, peaks)


def stored_profiles(channels: Sequence[ChannelData]) -> Profiles:
    """Return the profiles of the stored vectors. All ranks call it together."""
    return distributed.run_on_rank_zero(lambda: Profiles.of([each.seen() for each in channels]))


def exact_profiles(
    encoders: Sequence[Encoder], data: Dataset, manifest: Manifest, workspace: Workspace
) -> Profiles:
    """Return the profiles of samples whose vectors are not at hand. All ranks call it together.

    Product codes would not do: their blocks are shorter, so that every new sample would look odd.
    """
    if manifest.matrices:
        sets = [data.with_vectors(vectors_of(manifest).take(data.ids))]
    else:
        few = data.sample(_ENCODED)
        sets = Extractor(encoders, manifest, workspace).extract("Vectors (novelty)", few)
    widths = [each.dimension for each in encoders]
    return distributed.run_on_rank_zero(lambda: Profiles.of(sets, widths=widths))


def held_out_peaks(scores: Tensor, labels: Labels) -> Tensor:
    """Return the peaks of some held-out scores (N, C), or none where a low peak is usual."""
    if labels.multilabel:
        stands_out = (labels.values > 0).any(1) & (labels.values == 0).any(1)
        if stands_out.mean() < _STANDING_OUT:
            return torch.empty(0)
    return peaks_of(scores[sample_rows(len(scores), SAMPLES)]).cpu()


def estimate_caught(channels: Sequence[ChannelData], fits: Sequence[FitResult]) -> Tensor:
    """Return ``Novelty.caught``, from the training vectors or their coordinates in Gram space."""
    pairs = zip(channels, fits, strict=True)
    sets = [(f.basis.embed(c.splits) if f.basis else c.splits).train.originals() for c, f in pairs]
    if sets[0].labels.multilabel or sets[0].labels.classes < 3:
        return torch.empty(0, 2)
    rows = trial_rows(sets[0].labels.values)
    kernel = np.zeros((len(rows), len(rows)))
    for vectors in (data.vectors.take(rows) for data in sets):
        for columns in block_slices(vectors.dimension, _SLAB * vectors.group):
            slab = vectors.read(np.arange(len(rows)), columns)
            slab -= slab.mean(0)
            kernel += (slab @ slab.T).numpy()
    return torch.from_numpy(
        shares_caught(kernel, sets[0].labels.values[rows], sets[0].groups[rows])
    )
