"""Give a trained model its measure of novelty, from a sample of its training data."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from fvsvm.data.manifest import Manifest
from fvsvm.evaluation.unknown_classes import shares_below, shares_caught, trial_rows
from fvsvm.features.encoder import Encoder
from fvsvm.model.inference import Channel
from fvsvm.model.model import Model, with_parts
from fvsvm.model.novelty import (
    NO_ESTIMATE,
    NOTHING,
    SAMPLES,
    Novelty,
    folded,
    levels_of,
    matches_of,
    profiles_of,
)
from fvsvm.pipeline.channels import ChannelData
from fvsvm.pipeline.datasets import vectors_of
from fvsvm.pipeline.fitting import Trained
from fvsvm.pipeline.vectors import Extractor
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.threads import lending_threads
from fvsvm.store.dataset import Dataset, sample_rows, stratified_sample
from fvsvm.store.index import vector_checksums
from fvsvm.store.reader import block_slices
from fvsvm.training.fit import FitResult

_PER_CLASS = 30  # samples whose mean scores are its pattern
_ENCODED = 256  # samples that are encoded again, if only their codes are stored
_FEW_ROWS, _BLOCK_VALUES, _SLAB = 32, 1 << 20, 2048
_ROOM = 3  # dimensions for each class, under which ridge regression hides some behind others
_LABELLED = 0.9  # with several labels, the share of samples that must have any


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
            levels = levels_of(read(sample_rows(len(rows), _FEW_ROWS)))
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

    def novelty(
        self, matches: Tensor = NOTHING, patterns: Tensor = NOTHING, *, multilabel: bool = False
    ) -> Novelty:
        """Return the measure for a model that gave held-out samples these ``matches``, if any."""
        with lending_threads():
            return Novelty.fit(*self, matches, patterns, multilabel=multilabel)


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


class Patterns:
    """Each class's mean score vector on some training samples, summed into at most 64 columns."""

    def __init__(self, model: Model, channels: Sequence[ChannelData]) -> None:
        sets = [splits.final.originals() for _, splits in channels]
        is_taken = stratified_sample(sets[0].labels.values, 0, most=_PER_CLASS)
        self._data, rows = sets[0].take(is_taken), np.flatnonzero(is_taken)
        parts = []
        for (_, weight, bias, share), data in zip(model.channels, sets, strict=True):
            head = Channel(None, folded(weight.cpu()), folded(bias.cpu()[:, None])[:, 0], share)
            cuts = block_slices(len(rows), max(_BLOCK_VALUES // head.dimension, _FEW_ROWS))
            parts.append(torch.cat([head.scores(data.vectors.read(rows[cut])) for cut in cuts]))
        self._scores = pad(torch.stack(parts).sum(0), (0, 1), value=1)  # so a sum has its count
        self._sums = self._summed(self._data.labels.values, np.arange(len(model.classes)))

    def means(self) -> Tensor:
        """Return the patterns (C, P)."""
        return _mean(self._sums)

    def without_own_group(self, classes: np.ndarray, groups: np.ndarray) -> Tensor:
        """Return the patterns (N, P) of some classes, each without the samples of one group.

        In a small class, a held-out sample would otherwise be compared largely with itself.
        """
        count = len(self._sums)
        own = self._data.groups * count + self._data.labels.values
        return _mean(self._sums[classes] - self._summed(own, groups * count + classes))

    def _summed(self, keys: np.ndarray, wanted: np.ndarray) -> Tensor:
        """Return the sum of the scores that have each ``wanted`` one of the samples' ``keys``."""
        distinct, places = torch.from_numpy(np.r_[keys, wanted]).unique(return_inverse=True)
        sums = self._scores.new_zeros(len(distinct), self._scores.shape[1])
        return sums.index_add_(0, places[: len(keys)], self._scores)[places[len(keys) :]]


def _mean(sums: Tensor) -> Tensor:
    return sums[:, :-1] / sums[:, -1:].clamp(min=1)


def held_out_matches(scores: Tensor, data: Dataset, patterns: Patterns | None = None) -> Tensor:
    """Return the matches of some held-out scores (N, C), or none where a poor match is usual."""
    if data.labels.is_labelled().mean() < _LABELLED:
        return NOTHING
    rows = sample_rows(len(scores), SAMPLES)
    scores, groups = scores[rows].cpu(), data.groups[rows]
    usual = patterns.without_own_group(scores.argmax(1).numpy(), groups) if patterns else NOTHING
    return matches_of(scores, not data.labels.multilabel, usual)


def with_novelty(
    trained: Trained, profiles: Profiles, channels: Sequence[ChannelData], workspace: Workspace
) -> Trained:
    """Give the model its novelty. The estimate of what that catches is left out if time is up."""
    has_time, validation = not workspace.deadline.has_passed(), trained.fits[0].validation

    def learn() -> tuple[Novelty, Tensor]:
        matches, patterns, multilabel = trained.matches, None, validation.data.labels.multilabel
        if (validation.held_out or len(matches)) and not multilabel:
            patterns = Patterns(trained.model, channels)
        if validation.held_out:
            matches = held_out_matches(trained.expected_scores(), validation.data, patterns)
        usual = patterns.means() if patterns else NOTHING
        novelty = profiles.novelty(matches, usual, multilabel=multilabel)
        if not validation.held_out:
            novelty = novelty._replace(caught=trained.caught.to(novelty.caught))
        elif has_time and patterns:
            novelty = novelty._replace(
                caught=_estimate_caught(trained, channels, patterns, matches)
            )
        return novelty, matches

    with workspace.stopwatch.stage("novelty"):
        novelty, matches = distributed.run_on_rank_zero(learn)
    return trained._replace(model=with_parts(trained.model, novelty=novelty), matches=matches)


def _estimate_caught(
    trained: Trained, channels: Sequence[ChannelData], patterns: Patterns, matches: Tensor
) -> Tensor:
    """Return ``Novelty.caught``: the lower of the two estimates in ``unknown_classes.py``."""
    scores, data = trained.expected_scores(), trained.fits[0].validation.data
    if data.labels.classes < 3:
        return NO_ESTIMATE
    own = torch.from_numpy(data.labels.values)[:, None]
    hidden = held_out_matches(scores.scatter(1, own, scores.mean(1, keepdim=True)), data, patterns)
    estimates = [
        shares_below(matches.numpy(), hidden.numpy()),
        _try_without_classes(channels, trained.fits),
    ]
    made = [each for each in estimates if len(each)]
    return torch.from_numpy(np.min(made, 0)) if made else NO_ESTIMATE


def _try_without_classes(channels: Sequence[ChannelData], fits: Sequence[FitResult]) -> np.ndarray:
    """Estimate the shares caught by ridge regression, on the vectors or their Gram coordinates."""
    pairs = zip(channels, fits, strict=True)
    splits = (each.basis.embed(own) if each.basis else own for (_, own), each in pairs)
    sets = [each.final.originals() for each in splits]
    rows = trial_rows(sets[0].labels.values)
    dimension = sum(own.train.vectors.dimension for _, own in channels)
    if dimension < _ROOM * len(np.unique(sets[0].labels.values[rows])):
        return np.empty((0, 2))
    kernel = np.zeros((len(rows), len(rows)))
    for vectors in (data.vectors.take(rows) for data in sets):
        for columns in block_slices(vectors.dimension, _SLAB * vectors.group):
            slab = vectors.read(np.arange(len(rows)), columns)
            slab -= slab.mean(0)
            kernel += (slab @ slab.T).numpy()
    return shares_caught(kernel, sets[0].labels.values[rows], sets[0].groups[rows])
