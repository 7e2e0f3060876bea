"""Learn the vocabulary, which is a PCA and a GMM, from the descriptors of training samples."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fvsvm.features.config import ChannelSettings
from fvsvm.features.descriptors.base import Descriptor
from fvsvm.features.encoder import CODERS, Encoder, strip_prefix, with_position
from fvsvm.features.gmm import Gmm, fit_gmm, require_enough
from fvsvm.features.pca import Pca, fit_pca
from fvsvm.runtime.checkpoints import Checkpoints
from fvsvm.runtime.compute import to_device
from fvsvm.runtime.errors import NO_READABLE_SAMPLES, FvsvmError
from fvsvm.runtime.logging import progress_bar
from fvsvm.runtime.threads import parallel_map

MAX_SAMPLES = 4096  # to draw descriptors from, unless they have too few
_MAX_VALUES = 1 << 28  # in all the descriptors that are drawn
_CHUNK = 8192
_KEYS = ("pca_dim", "whiten", "position", "gaussians", "vocabulary_descriptors", "em_iterations")

# Yields the descriptors and positions of the samples with some numbers, or None for the unreadable.
Describer = Callable[[Sequence[int]], Iterable[tuple[Tensor, Tensor] | None]]


class Vocabulary(NamedTuple):
    """What an encoder learns from data: the PCA, and the GMM of the descriptors after it."""

    pca: Pca
    gmm: Gmm

    @staticmethod
    def inputs(settings: ChannelSettings) -> dict[str, Any]:
        """Return the settings that a vocabulary depends on. The coder's are not among them."""
        return {key: getattr(settings, key) for key in _KEYS}

    def tensors(self) -> dict[str, Tensor]:
        """Return the CPU tensors that ``restore`` takes."""
        found = self.pca.state_dict(prefix="pca.") | self.gmm.state_dict(prefix="gmm.")
        return {name: tensor.cpu() for name, tensor in found.items()}

    @classmethod
    def restore(cls, tensors: Mapping[str, Tensor]) -> "Vocabulary":
        return cls(Pca(**strip_prefix(tensors, "pca.")), Gmm(**strip_prefix(tensors, "gmm.")))

    def encoder(self, descriptor: Descriptor, settings: ChannelSettings) -> Encoder:
        """Return the encoder of this vocabulary, with the coder that the ``settings`` name."""
        kind: Any = CODERS[settings.coder]
        coder = kind(self.gmm, **kind.options(settings))
        return Encoder(descriptor, self.pca, coder, settings.position).to(descriptor.device)


def fit_vocabulary(
    describe: Describer,
    count: int,
    descriptor: Descriptor,
    settings: ChannelSettings,
    seed: int,
    work: Path | None = None,
) -> Vocabulary:
    """Fit the PCA, and then the GMM, on descriptors drawn evenly from ``count`` samples.

    The projected sample and each iteration of EM are saved in the folder ``work``, if it is given,
    and an interrupted fit resumes from them.
    """
    checkpoints = Checkpoints(work)
    pca, sample = checkpoints.remember(
        "sample", lambda: _pca_and_sample(describe, count, descriptor, settings, seed)
    )
    gmm = fit_gmm(
        sample.to(descriptor.device),
        settings.gaussians,
        iterations=settings.em_iterations,
        seed=seed,
        saved=checkpoints.read("em"),
        save=lambda state: checkpoints.write("em", state),
    )
    return Vocabulary(Pca(**pca), gmm)


def sample_bytes(settings: ChannelSettings, dimension: int) -> int:
    """Return the memory for the drawn descriptors, and their projections in pieces and joined."""
    kept = min(settings.pca_dim or dimension, dimension)
    return 4 * _sample_size(settings, dimension) * (dimension + 2 * kept)


def _pca_and_sample(
    describe: Describer, count: int, descriptor: Descriptor, settings: ChannelSettings, seed: int
) -> tuple[dict[str, Tensor], Tensor]:
    """Draw descriptors and fit the PCA. Return its state dict, and the sample after it."""
    sample, positions = _draw(describe, count, _sample_size(settings, descriptor.dimension), seed)
    require_enough(len(sample), settings.gaussians)
    pca = fit_pca(sample, settings.pca_dim, settings.whiten)
    sample = torch.cat(list(parallel_map(pca, sample.split(_CHUNK))))
    if settings.position:
        sample = with_position(sample, descriptor.coded_positions(positions))
    return pca.state_dict(), sample


def _sample_size(settings: ChannelSettings, dimension: int) -> int:
    return min(settings.vocabulary_descriptors, max(_MAX_VALUES // dimension, settings.gaussians))


def _draw(describe: Describer, count: int, wanted: int, seed: int) -> list[Tensor]:
    """Return up to ``wanted`` random descriptors and their positions, evenly from the samples.

    Further samples make up for those that have too few.
    """
    order = np.random.default_rng(seed).permutation(count).tolist()
    planned = min(MAX_SAMPLES, wanted, count)
    quota = math.ceil(wanted / planned)

    def draw(number: int, found: tuple[Tensor, Tensor] | None) -> list[Tensor]:
        if found is None:
            return []
        picks = np.random.default_rng([seed, number]).permutation(len(found[0]))[:quota]
        return [each[to_device(torch.from_numpy(picks), each.device)] for each in found]

    drawn: list[Tensor] = []
    filled = 0
    for parts in progress_bar("Descriptors", "samples", map(draw, order, describe(order)), planned):
        drawn = drawn or [part.new_empty(wanted, part.shape[1]) for part in parts]
        taken = min(len(parts[0]), wanted - filled) if parts else 0
        for whole, part in zip(drawn, parts, strict=False):
            whole[filled : filled + taken] = part[:taken]
        if (filled := filled + taken) == wanted:
            break
    if not drawn:
        raise FvsvmError(NO_READABLE_SAMPLES)
    return [whole[:filled] for whole in drawn]
