"""Repeat a block's rounds until its steps have settled, and seldom wait for the device.

Row i of the steps depends only on the rows above it, so each round settles at least one more. In
practice ten to thirty rounds settle a thousand. A round too many changes nothing, so the host
queues more than recent blocks needed, and then asks once.
"""

from collections.abc import Callable

import torch
from torch import Tensor

FIRST_GUESS, _MOST = 8, 256  # likely rounds
_ROUNDING = 16  # units in the last place of a block's longest step


def settle(
    one_round: Callable[[Tensor], Tensor], start: Tensor, likely: int, *, smooth: bool
) -> tuple[Tensor, int]:
    """Return the steps (B, M·C) for the scores ``start``, and the next block's ``likely`` rounds.

    Those stay at about what three blocks in four need.
    """
    steps, done, enough = torch.zeros_like(start), 0, len(start)

    def run_until(last: int) -> Tensor:
        """Whether that round changes nothing."""
        nonlocal steps, done
        previous = steps
        while done < min(last, enough):
            previous, steps, done = steps, one_round(steps), done + 1
        return _is_within_rounding(steps, previous, start) if smooth else (steps == previous).all()

    while True:
        answers = [run_until(likely), run_until(likely + likely // 2 + 2)]
        early, late = torch.stack(answers).tolist()
        if late or done == enough:
            change = 1 + likely // 8
            return steps, max(likely - change, 2) if early else min(likely + 3 * change, _MOST)
        likely = done + 1


def _is_within_rounding(steps: Tensor, previous: Tensor, start: Tensor) -> Tensor:
    """Smooth steps get there long before their last bits stand still.

    A class whose weights have already overflowed never will, and is not waited for.
    """
    rounding = _ROUNDING * torch.finfo(steps.dtype).eps * steps.abs().amax(0)
    is_close = ((steps - previous).abs_().amax(0) <= rounding) & (rounding < torch.inf)
    has_overflowed = ~(start[0].abs() < torch.inf)
    return (is_close | has_overflowed).all()
