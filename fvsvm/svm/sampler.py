"""Sample order and random draws, as pure functions of (seed, pass, sample).

They come from the counter-based generator SplitMix64, so they do not depend on the block size,
the engine or the device. Torch has no unsigned arithmetic, but int64 wraps to the same bits.
"""

import numpy as np
import torch
from torch import Tensor

from fvsvm.svm.kernels.hinge import DRAW_BITS, GOLDEN, MIXERS, split_mix


def epoch_order(
    seed: int,
    epoch: int,
    count: int,
    *,
    shuffle: bool = True,
    replacement: bool = False,
    rates: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the samples (N,) that a pass visits, in order, and each visit's key (N,).

    A key seeds the visit's random draws. ``rates`` (N,) are the mean numbers of visits, if not all
    1. Without replacement, a sample gets its rate rounded up or down.
    """
    start = split_mix(_signed(seed), np.array([epoch])).item()
    states, visits = split_mix(start, np.arange(4)), np.arange(count)
    order = split_mix(states[0], visits).argsort() if shuffle else visits
    keys = torch.from_numpy(split_mix(states[1], order))
    if rates is None and not replacement:
        return torch.from_numpy(order), keys
    # The samples lie end to end, each as long as its rate, and N points pick from them.
    uniform = (split_mix(states[2], visits).view(np.uint64) >> 11) / 2**53
    points = np.sort(uniform * count) if replacement else visits + uniform[0]
    layout = split_mix(states[3], visits).argsort() if shuffle else visits
    ends = (np.ones(count) if rates is None else rates.numpy()[layout]).cumsum()
    picks = np.searchsorted(ends / ends[-1], (points / count).clip(max=1 - 1e-15), side="right")
    return torch.from_numpy(layout[picks][order]), keys


def draw(keys: Tensor, count: int) -> Tensor:
    """Return ``count`` draws (B, count) for each key: uniform integers of ``DRAW_BITS`` bits."""
    if not count:
        return keys.new_empty(len(keys), 0)
    counters = torch.arange(count, device=keys.device)
    return _shift_right(_split_mix(keys[:, None], counters), 64 - DRAW_BITS)


def other_classes(draws: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Turn draws (B, n) into classes ȳ ≠ y, each as likely as any other."""
    picks = (draws * (classes - 1)) >> DRAW_BITS
    return picks + (picks >= labels[:, None])


def sample_classes(labels: Tensor, keys: Tensor, classes: int, count: int) -> tuple[Tensor, Tensor]:
    """Return ``count`` classes, and the place (B,) of each label among them.

    They are those of the labels, and random others. This is Partial FC (An et al., 2021).
    """
    lots = draw(keys[:1], classes)[0].index_fill_(0, labels, -1)
    chosen = lots.topk(count, largest=False).indices.sort().values
    return chosen, torch.searchsorted(chosen, labels)


def _split_mix(state: Tensor | int, counter: Tensor) -> Tensor:
    """Return output number ``counter`` of SplitMix64, started from ``state``."""
    z = state + (counter + 1) * _signed(GOLDEN)
    z = (z ^ _shift_right(z, 30)) * _signed(MIXERS[0])
    z = (z ^ _shift_right(z, 27)) * _signed(MIXERS[1])
    return z ^ _shift_right(z, 31)


def _signed(value: int) -> int:
    """Return the int64 that has the bits of this uint64."""
    return (value + (1 << 63)) % (1 << 64) - (1 << 63)


def _shift_right(z: Tensor, bits: int) -> Tensor:
    """Shift as a uint64 would, filling with zeros."""
    return (z >> bits) & ((1 << (64 - bits)) - 1)
