"""Rows so far from the others that they would set the step size, the centre and the calibration."""

import numpy as np
import torch

from fvsvm.store._dataset import Dataset, sample_rows
from fvsvm.store._reader import cuts_of

FAR = 30  # times the distance from the median within which most rows lie
TOO_FAR = f"over {FAR} times as far from the median as most rows, so it does not train"
_MOST, _MEDIAN_ROWS, _BLOCK_VALUES = 0.9, 65, 1 << 18


def find_outliers(data: Dataset) -> np.ndarray:
    """Return which rows (N,) are outliers. Where a class has many such rows, they are meant."""
    vectors, rows = data.vectors, np.arange(len(data))
    centre = vectors.read(sample_rows(len(rows), _MEDIAN_ROWS)).median(0).values
    distances = np.empty(len(rows))
    for cut in cuts_of(len(rows), max(_BLOCK_VALUES // vectors.dimension, 1)):
        distances[cut] = torch.linalg.vector_norm(vectors.read(rows[cut]) - centre, dim=1).numpy()
    usual, strata = np.quantile(distances, _MOST, method="lower"), data.labels.strata()
    is_far = distances > (FAR * usual or np.inf)
    return is_far & (3 * np.bincount(strata, is_far) <= np.bincount(strata))[strata]
