"""The mirroring of descriptors as a CPU kernel. ``SymmetricPatches.oriented`` defines it."""

import numpy as np

from fvsvm.runtime.compute import kernel


@kernel()
def orient(patches: np.ndarray, lean: np.ndarray, order: np.ndarray, out: np.ndarray) -> None:
    """Copy the ``patches`` (T, D) to ``out``, and mirror those that lean to the left."""
    for t in range(len(patches)):
        values, row, total = patches[t], out[t], np.float32(0)
        for i in range(len(values)):
            total += values[i] * lean[i]
            row[i] = values[i]
        if total < 0:
            for i in range(len(values)):
                row[i] = values[np.uint64(order[i])]
