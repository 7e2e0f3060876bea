"""The closed form: the nearest class mean under the pooled covariance, which is shrunk LDA.

It takes one read of the vectors, and is the best classifier where classes have few, noisy samples.
"""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fvsvm.runtime import distributed
from fvsvm.runtime.compute import to_device
from fvsvm.store.dataset import Dataset
from fvsvm.store.reader import block_slices
from fvsvm.svm.calibration import calibrate
from fvsvm.svm.weights import Weights
from fvsvm.training.spaces import Space

_SAMPLES, _SCORES = 1024, 1 << 21  # on which the scores' scale is fitted, at most


def nearest_means(space: Space, data: Dataset, rates: np.ndarray | None, floor: float) -> Weights:
    """Return the weights, for a space with no preconditioner. Their scores are about logits.

    A sample counts as its visit rate (N,) says. ``floor`` is that of the whitening.
    """
    labels, classes = data.labels.values, data.labels.classes
    weights, counts = space.zero_weights(classes), np.bincount(labels, rates, classes)
    shares = (1 if rates is None else rates) / counts[labels]
    matrix = weights.matrix
    for cut, own, vectors in _blocks(space, data):
        vectors *= to_device(torch.from_numpy(shares[cut]), space.device).to(vectors)[:, None]
        if matrix.is_cpu:
            matrix.index_add_(0, own, vectors)
        else:  # where `index_add_` would sum in another order each time
            matrix.index_put_((own,), vectors, accumulate=True)

    whitening = space.spectrum_of(data).preconditioner(floor).part(space.columns, matrix)
    whitening.apply_(matrix)
    few = data.sample(max(min(_SAMPLES, _SCORES // classes), 1))
    # The mean of n samples has 1 / n of their noise. Unless it is shrunk by as much, the mean of
    # a small class lies far from every sample.
    noise = torch.from_numpy(np.bincount(labels, shares**2, classes)).to(matrix)
    spread = freedom = matrix.new_zeros(())
    for _, own, vectors in _blocks(space, few):
        spread = spread + whitening.apply_(vectors).sub_(matrix[own]).square_().sum()
        freedom = freedom + (1 - noise[own]).sum()
    noise *= distributed.all_reduce(spread) / freedom.clamp(min=1)
    signal = (weights.squared_norms() - noise).mean().clamp(min=noise.mean() / 100)
    weights.scale((signal / (signal + noise)).nan_to_num(1))
    weights.bias -= weights.squared_norms() / 2
    whitening.fold_(matrix)

    scores = torch.cat([block[:, 0] for _, block in space.scores(weights, few)])
    slope = distributed.broadcast(calibrate(scores, few.labels, held_out=False).slope)
    prior = torch.from_numpy(np.log(counts.clip(min=counts[counts > 0].min() / 2)))
    matrix *= slope
    weights.bias.mul_(slope).add_((prior - prior.mean()).to(matrix))
    return weights


def _blocks(space: Space, data: Dataset) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield rows of the data with their labels (B,) and vectors (B, D)."""
    cuts = block_slices(len(data), space.block.rows)
    for cut, vectors in zip(cuts, space.vectors_of(space.rows_of(data.vectors), cuts), strict=True):
        yield cut, to_device(torch.from_numpy(data.labels.values[cut]), space.device), vectors
