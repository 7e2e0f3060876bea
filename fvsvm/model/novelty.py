"""How unlike its training data a sample is, as a share of held-out samples.

Two signs are added. A sample of another class has a poor *match*: its best score is low, or its
other scores are not those that are usual for that class. A sample of another kind, such as noise,
has an odd *profile*, which is the lengths of its vector's blocks: for a Fisher vector, how much it
uses each Gaussian.

The relative Mahalanobis distance of whole embeddings is not used. It catches more on some sets and
fewer on others, and needs D² numbers.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import torch
from torch import Tensor

SAMPLES = 1000  # the most matches, and the most profiles, that it learns from
PLAINLY_NOVEL = 0.99
MARGIN = 2.0  # standard deviations past the strangest held-out sample, at which novelty reaches 1
NOTHING = torch.empty(0, 0)  # in place of matches or patterns that a model lacks
NO_ESTIMATE = torch.empty(0, 2)  # in place of `Novelty.caught`
_PATTERN = 64  # the most numbers in a class's usual scores
_BLOCKS, _AXES, _FOLDS = 256, 16, 3
_SHRINKAGE = 1.0  # of the profiles' mean variance, which is added in every direction
_SURE = 2.0  # standard deviations above the mean, past which a better match says no more
_ODD = 0.99  # of the profiles are near enough. Their distance tells no classes apart


class Novelty(NamedTuple):
    """What a model knows of its training data, for vectors of M blocks. It stays on the CPU."""

    centred: Tensor  # (): 1 if scores count from their mean, and 0 if from zero, as tags do
    patterns: Tensor  # (C, P): each class's usual scores, folded. It may be empty
    levels: Tensor  # (M,): the usual value in each block, from which its length is measured
    mean: Tensor  # (M,): of the profiles
    axes: Tensor  # (M, K): their principal axes, scaled as `_distances` needs them
    starts: Tensor  # (2,): from which the negative match and the distance count,
    gains: Tensor  # (2,): and by how much
    reference: Tensor  # (R,): that sum for held-out samples, sorted
    caught: Tensor  # (T, 2): thresholds, and the share of other classes that each should withhold

    @classmethod
    def fit(
        cls,
        levels: Tensor,
        profiles: Tensor,
        groups: Tensor,
        matches: Tensor,
        patterns: Tensor,
        *,
        multilabel: bool,
    ) -> Self:
        """Learn from the profiles (N, M) of any samples, and the matches of held-out ones, if any.

        Each profile's distance is measured from those of the other ``groups`` (N,).
        """
        profiles, matches = profiles.double(), matches.double().flatten()
        numbers = groups.unique(return_inverse=True)[1]
        folds = (numbers if numbers.any() else torch.arange(len(numbers))) % _FOLDS
        distances = profiles.new_zeros(len(profiles))
        for fold in folds.unique() if len(folds) > 1 else ():
            is_held = folds == fold
            distances[is_held] = _distances(profiles[is_held], *_gaussian(profiles[~is_held]))
        starts, gains = profiles.new_zeros(2, 2)
        gains[1] = 1 / (distances.std(correction=0) or 1)
        if len(matches) > 1 and (spread := matches.std()):
            starts[0], gains[0] = -matches.mean() - _SURE * spread, 1 / spread
            starts[1] = distances.quantile(_ODD)
            distances = distances[torch.arange(len(matches)) * len(distances) // len(matches)]
        else:
            matches = torch.zeros_like(distances)
        reference = _sum_of_signs(torch.stack([-matches, distances], 1), starts, gains).sort()[0]
        centred, (mean, axes) = torch.tensor(not multilabel), _gaussian(profiles)
        parts = centred, patterns, levels, mean, axes, starts, gains, reference, NO_ESTIMATE
        return cls(*(each.to(levels.dtype, copy=True) for each in parts))

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor], classes: int, widths: Sequence[int]) -> Self:
        """Read it from the file of a model whose channels have these ``widths``."""
        found, blocks = cls(**tensors), sum(count for count, _ in block_shapes(widths))
        rank, count, thresholds = found.axes.shape[1], len(found.reference), len(found.caught)
        shapes = [
            (),
            (classes, min(classes, _PATTERN)) if len(found.patterns) else NOTHING.shape,
            *[(blocks,), (blocks,), (blocks, rank), (2,), (2,), (count or 1,), (thresholds, 2)],
        ]
        if [each.shape for each in found] != shapes or not all(e.isfinite().all() for e in found):
            raise ValueError("its measure of novelty is not as it should be")
        return found

    @property
    def uses_scores(self) -> bool:
        """Whether held-out scores calibrated it. If not, it misses most other classes."""
        return bool(self.gains[0])

    def without_scores(self) -> Self:
        """Return the measure by profiles alone, which holds for any weights.

        Their distances are about normal, so their spread and one quantile give the reference.
        """
        if not self.uses_scores:
            return self
        count, odd = len(self.reference), torch.special.ndtri(torch.tensor(_ODD)).item()
        normal = torch.special.ndtri(torch.arange(1, count + 1).to(self.reference) / (count + 1))
        starts, gains = self.starts.clone(), self.gains.clone()
        starts[1] -= (odd - normal[0]) / gains[1]
        starts[0] = gains[0] = 0
        parts = {"starts": starts, "gains": gains, "reference": normal - normal[0]}
        return self._replace(patterns=NOTHING, caught=NO_ESTIMATE, **parts)

    def measure(self, vectors: Sequence[Tensor], scores: Tensor) -> Tensor:
        """Return the novelty (B,) of each channel's vectors (B, D), with their scores (B, C)."""
        distances = _distances(profiles_of(vectors, self.levels), self.mean, self.axes)
        usual = self.patterns[scores.argmax(1)] if len(self.patterns) else NOTHING
        signs = torch.stack([-matches_of(scores, self.centred, usual).to(distances), distances], 1)
        total = _sum_of_signs(signs, self.starts, self.gains).nan_to_num(torch.inf)  # on overflow
        # Of R held-out samples and a known new one, each is as likely to be the strangest. So with
        # a small R, it takes more than that to come near 1.
        beyond = ((total - self.reference[-1]) / MARGIN).clamp(0, 1).double()
        return (torch.searchsorted(self.reference, total) + beyond) / (len(self.reference) + 1)


def matches_of(scores: Tensor, centred: Tensor | bool, usual: Tensor) -> Tensor:
    """Return each best score, perhaps ``centred``, less the scores' distance from the usual ones.

    ``scores`` are (B, C). ``usual`` has the pattern (B, P) of each one's best class, if any.
    """
    lead = scores.amax(1) - centred * scores.mean(1)
    return lead - (folded(scores.T).T - usual).norm(dim=1) if usual.numel() else lead


def folded(values: Tensor) -> Tensor:
    """Centre the classes' rows (C, X), and add up those whose numbers are equal modulo 64."""
    turns = torch.arange(len(values)) % _PATTERN
    sums = values.new_zeros(min(len(values), _PATTERN), values.shape[1])
    return sums.index_add_(0, turns, values) - turns.bincount()[:, None] * values.mean(0)


def block_shapes(dimensions: Sequence[int]) -> list[tuple[int, int]]:
    """Return the number and the size of each channel's blocks. Zeros fill the last one up."""
    sizes = [-(-each // max(_BLOCKS // len(dimensions), 1)) for each in dimensions]
    return [(-(-each // size), size) for each, size in zip(dimensions, sizes, strict=True)]


def levels_of(vectors: Sequence[Tensor]) -> Tensor:
    """Return the mean value (M,) in each block of the channels' vectors (B, D)."""
    return torch.cat([blocks.mean((0, 2)) for blocks in _blocks(vectors)])


def profiles_of(vectors: Sequence[Tensor], levels: Tensor) -> Tensor:
    """Return the lengths (B, M) of the blocks of the channels' vectors (B, D)."""
    blocks = _blocks([each.to(levels) for each in vectors])
    own = levels[:, None].split([each.shape[1] for each in blocks])
    return torch.cat([x.sub_(level).norm(dim=2) for x, level in zip(blocks, own, strict=True)], 1)


def _blocks(vectors: Sequence[Tensor]) -> list[Tensor]:
    """Return a copy (B, blocks, size) of each channel's vectors."""
    shapes = block_shapes([each.shape[1] for each in vectors])
    return [
        torch.cat([x, x.new_zeros(len(x), count * size - x.shape[1])], 1).view(-1, count, size)
        for x, (count, size) in zip(vectors, shapes, strict=True)
    ]


def _gaussian(profiles: Tensor) -> tuple[Tensor, Tensor]:
    """Return the mean and the axes of a Gaussian that is round, but for a few directions."""
    mean = profiles.mean(0)
    variances, axes = torch.linalg.eigh((profiles - mean).T @ (profiles - mean))
    variances = variances.clamp(min=0) + _SHRINKAGE * variances.mean()
    rank = min(_AXES, len(mean) - 1)
    rest, leading = variances.split([len(mean) - rank, rank])
    kept = (rest.mean() / leading).sqrt().nan_to_num(1)
    return mean, axes[:, len(rest) :] * (1 - kept).clamp(min=0).sqrt()


def _distances(profiles: Tensor, mean: Tensor, axes: Tensor) -> Tensor:
    """Return the roots (B,) of the Mahalanobis distances, which are about normally distributed."""
    offsets = profiles - mean
    return (offsets - offsets @ axes @ axes.T).norm(dim=1).sqrt()


def _sum_of_signs(signs: Tensor, starts: Tensor, gains: Tensor) -> Tensor:
    return ((signs - starts).clamp(min=0) * gains).sum(1)
