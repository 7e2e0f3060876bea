"""Step sizes, and the weight decay that builds up along a block."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fvsvm.svm.config import Candidate, require_stable

_LEAST_DECAY = 1e-4  # steps are divided by the decay P, so a block ends before P falls below this


class StepSizes(NamedTuple):
    """The step sizes and the weight decay of a block of B steps."""

    eta: Tensor  # (B, M·C), or one row if it is constant
    decay: Tensor | None  # P (B + 1, M·C): the product of 1 − ηλ_c before each step; None for λ = 0


class Schedule(nn.Module):
    """The step sizes of M candidates: a fixed η, or η_t = 1 / (λ (t + t0)) from η = 1 / (λ t0).

    Each sample counts as ``share`` (M or 1, C or 1) of a step for class c: so λ_c is share · λ, and
    its t is share times the samples so far.
    """

    eta: Tensor  # (M, 1)
    weight_decay: Tensor  # (M, 1)
    inverse_t0: Tensor  # (M, 1): 1 / t0, or 0 for a fixed η
    share: Tensor  # `Loss.decay_share`

    def __init__(self, candidates: Sequence[Candidate], share: Tensor, classes: int) -> None:
        super().__init__()
        for candidate in candidates:
            require_stable(candidate.eta, candidate.weight_decay)
        rows = [(c.eta, c.weight_decay, c.eta * c.weight_decay * c.decaying) for c in candidates]
        columns = torch.tensor(rows, dtype=torch.float64).split(1, dim=1)
        self._on_host = _Formulas._make([*columns, share])  # to be read without waiting for a GPU
        for name, values in self._on_host._asdict().items():
            self.register_buffer(name, values, persistent=False)
        self.taken = 0  # steps so far
        self._classes = classes
        self._has_weight_decay = any(candidate.weight_decay for candidate in candidates)
        self._eta_decays = any(candidate.decaying for candidate in candidates)

    def longest_block(self, wanted: int) -> int:
        """Return ``wanted``, or fewer steps if their weight decay would cost precision."""
        formulas = self._on_host
        fastest = (
            formulas.log_decay(formulas.etas(self.taken, 1)).min().item()
            if self._has_weight_decay
            else 0
        )
        return max(1, int(min(wanted, math.log(_LEAST_DECAY) / fastest))) if fastest else wanted

    def advance(self, steps: int, dtype: torch.dtype, length: float = 1.0) -> StepSizes:
        """Count the next ``steps`` as taken and return their sizes, with η times ``length``."""
        formulas, decay = _Formulas(self.eta, self.weight_decay, self.inverse_t0, self.share), None
        eta = length * (formulas.etas(self.taken, steps) if self._eta_decays else self.eta[None])
        self.taken += steps
        if self._has_weight_decay:
            logs = formulas.log_decay(eta).expand(steps, -1, -1).cumsum(0)
            decay = self._by_row(torch.cat([torch.zeros_like(logs[:1]), logs]).exp_(), dtype)
        return StepSizes(self._by_row(eta, dtype), decay)

    def _by_row(self, values: Tensor, dtype: torch.dtype) -> Tensor:
        """Reshape (B, M, C or 1) to (B, M·C): a column for each row of W."""
        return values.to(dtype).expand(-1, -1, self._classes).flatten(1).contiguous()


class _Formulas(NamedTuple):
    """The schedule's formulas, over its buffers on one device."""

    eta: Tensor
    weight_decay: Tensor
    inverse_t0: Tensor
    share: Tensor

    def etas(self, first: int, steps: int) -> Tensor:
        """Return η (steps, M, C or 1), from step number ``first`` on."""
        t = torch.arange(first, first + steps, device=self.eta.device)[:, None, None]
        return self.eta / (1 + t * (self.inverse_t0 * self.share))

    def log_decay(self, eta: Tensor) -> Tensor:
        """Return log(1 − ηλ_c). A share above 1, under replacement, is that many whole decays."""
        part = self.weight_decay * self.share.clamp(max=1)
        return (-part * eta).log1p_().mul_(self.share.clamp(min=1))


def bottou_eta(weight_decay: float, squared_norm: float) -> float:
    """Return the first step size 1 / (λ t0), by Bottou's heuristic for t0.

    For unit vectors ‖w‖ is at most 1 / √λ, and the first step is made the square root of that.
    """
    relative = weight_decay / squared_norm
    return min(relative**-0.25, 0.5 / relative) / squared_norm
