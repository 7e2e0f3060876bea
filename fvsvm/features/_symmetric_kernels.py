"""Mirroring for the CPU, held to ``SymmetricPatches.describe``."""

import numpy as np

from fvsvm._compute import kernel


@kernel()
def orient(patches: np.ndarray, lean: np.ndarray, order: np.ndarray) -> None:
    """Reorder, in place, those ``patches`` (rows, columns, D) that lean to the left."""
    mirrored = np.empty_like(lean)
    for row in range(len(patches)):
        for column in range(patches.shape[1]):
            values, total = patches[row, column], np.float32(0)
            for i in range(len(values)):
                total += values[i] * lean[i]
            if total < 0:
                for i in range(len(values)):
                    mirrored[i] = values[np.uint64(order[i])]
                for i in range(len(values)):
                    values[i] = mirrored[i]
