"""Learn the vocabulary, which is a PCA and a GMM, from the descriptors of training samples."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.features.config import ChannelSettings
from fvsvm.features.descriptors.base import Descriptor
from fvsvm.features.encoder import Encoder, build_coder, strip_prefix
from fvsvm.nn.em import fit_gaussians
from fvsvm.nn.gmm import GaussianMixture, mixture_tensors
from fvsvm.nn.pca import PCA, restore_pca
from fvsvm.runtime.checkpoints import Checkpoints
from fvsvm.runtime.compute import to_device
from fvsvm.runtime.errors import NO_READABLE_SAMPLES, FvsvmError
from fvsvm.runtime.logging import progress_bar
from fvsvm.runtime.threads import parallel_map

_FEW_SAMPLES, _MANY_SAMPLES = 128, 4096  # to draw descriptors from, unless they have too few
_PER_SAMPLE = 240  # descriptors, between those limits. Describing a sample costs more than its EM
_MAX_VALUES = 1 << 28  # in all the descriptors that are drawn
_CHUNK = 8192
_KEYS = ("pca_dim", "whiten", "position", "gaussians", "vocabulary_descriptors", "em_iterations")

Drawn = tuple[Tensor, Tensor]  # descriptors (T, D) and their positions (T, 2)
# Yields those of each channel for the samples with some numbers, or None for the unreadable.
Describer = Callable[[Sequence[int]], Iterable[Sequence[Drawn] | None]]


class Vocabulary(NamedTuple):
    """What an encoder learns from data: the PCA, and the GMM of the descriptors after it."""

    pca: PCA
    gmm: GaussianMixture

    @staticmethod
    def inputs(settings: ChannelSettings) -> dict[str, Any]:
        """Return the settings that a vocabulary depends on. The coder's are not among them."""
        return {key: getattr(settings, key) for key in _KEYS}

    def tensors(self) -> dict[str, Tensor]:
        """Return the CPU tensors that ``restore`` takes."""
        found = self.pca.state_dict(prefix="pca.") | mixture_tensors(self.gmm, "gmm.")
        return {name: tensor.cpu() for name, tensor in found.items()}

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor]) -> "Vocabulary":
        gmm = GaussianMixture.from_parameters(**strip_prefix(tensors, "gmm."))
        return cls(restore_pca(**strip_prefix(tensors, "pca.")), gmm)

    def encoder(self, descriptor: Descriptor, settings: ChannelSettings) -> Encoder:
        """Return the encoder of this vocabulary, with the coder that the ``settings`` name."""
        coder = build_coder(settings, self.gmm)
        return Encoder(descriptor, self.pca, coder, bool(settings.position)).to(descriptor.device)


def draw_descriptors(
    describe: Describer, count: int, sizes: Sequence[int], seed: int
) -> list[Drawn]:
    """Draw up to ``sizes`` random descriptors for each channel, in one pass over some samples.

    A channel's draw does not depend on the other channels.
    """
    order = np.random.default_rng(seed).permutation(count).tolist()
    draws = [_Draw(size, count) for size in sizes]
    described = progress_bar(
        "Descriptors", "samples", describe(order), max(d.samples for d in draws)
    )
    for number, found in zip(order, described, strict=False):
        for draw, own in zip(draws, found or (), strict=False):
            draw.add(own, np.random.default_rng([seed, number]))
        if all(draw.filled == draw.size for draw in draws):
            break
    return [draw.result() for draw in draws]


def fit_vocabulary(
    draw: Callable[[], Drawn],
    descriptor: Descriptor,
    settings: ChannelSettings,
    seed: int,
    work: Path | None = None,
) -> Vocabulary:
    """Fit the PCA, and then the GMM, on the descriptors that ``draw`` returns.

    The projected sample and each iteration of EM are saved in the folder ``work``, if it is given,
    and an interrupted fit resumes from them.
    """
    checkpoints = Checkpoints(work)
    pca, sample = checkpoints.remember(
        "sample", lambda: _pca_and_sample(*descriptor.oriented(*draw()), settings)
    )
    gaussians = fit_gaussians(
        sample.to(descriptor.device),
        settings.gaussians,
        iterations=settings.em_iterations,
        seed=seed,
        saved=checkpoints.read("em"),
        save=lambda state: checkpoints.write("em", state),
    )
    return Vocabulary(restore_pca(**pca), GaussianMixture.from_parameters(**gaussians.tensors()))


def sample_size(settings: ChannelSettings, dimension: int) -> int:
    """Return how many descriptors of this ``dimension`` a vocabulary learns from, at most."""
    return min(settings.vocabulary_descriptors, max(_MAX_VALUES // dimension, settings.gaussians))


def sample_bytes(settings: ChannelSettings, dimension: int) -> int:
    """Return the memory for the drawn descriptors, and their projections in pieces and joined."""
    kept = min(settings.pca_dim or dimension, dimension)
    return 4 * sample_size(settings, dimension) * (dimension + 2 * kept)


def _pca_and_sample(
    sample: Tensor, positions: Tensor, settings: ChannelSettings
) -> tuple[dict[str, Tensor], Tensor]:
    """Fit the PCA. Return its state dict, and the sample after it."""
    count, dimension = sample.shape
    if count < settings.gaussians:
        raise FvsvmError(
            f"{count} descriptors are too few for {settings.gaussians} Gaussians: "
            "add samples, or lower features.gaussians."
        )
    kept = settings.pca_dim and min(settings.pca_dim, dimension)
    pca = PCA(kept, dimension, settings.whiten).fit(sample)
    places = positions.split(_CHUNK) if settings.position else repeat(None)
    chunks = zip(sample.split(_CHUNK), places, strict=False)
    return pca.state_dict(), torch.cat([*parallel_map(lambda each: pca(*each), chunks)])


class _Draw:
    """One channel's ``size`` descriptors, drawn evenly from some of ``count`` samples.

    Further samples make up for those that have too few.
    """

    def __init__(self, size: int, count: int) -> None:
        self.size, self.filled, self._parts = size, 0, list[Tensor]()
        self.samples = min(max(size // _PER_SAMPLE, _FEW_SAMPLES), _MANY_SAMPLES, size, count)

    def add(self, found: Drawn, random: np.random.Generator) -> None:
        quota = min(math.ceil(self.size / self.samples), self.size - self.filled)
        picks = torch.from_numpy(random.permutation(len(found[0]))[:quota])
        self._parts = self._parts or [each.new_empty(self.size, each.shape[1]) for each in found]
        for whole, each in zip(self._parts, found, strict=True):
            rows = whole[self.filled : self.filled + len(picks)]
            torch.index_select(each, 0, to_device(picks, each.device), out=rows)
        self.filled += len(picks)

    def result(self) -> Drawn:
        if not self._parts:
            raise FvsvmError(NO_READABLE_SAMPLES)
        return self._parts[0][: self.filled], self._parts[1][: self.filled]
