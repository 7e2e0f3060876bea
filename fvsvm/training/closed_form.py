"""The closed form: the nearest class mean under the pooled covariance, which is shrunk LDA.

It takes one read of the vectors, and is the best classifier where classes have few, noisy samples.
"""

import numpy as np
import torch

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
    matrix, cuts = weights.matrix, block_slices(len(data), space.block.rows)
    for cut, vectors in zip(cuts, space.vectors_of(space.rows_of(data.vectors), cuts), strict=True):
        own, share = (to_device(torch.from_numpy(v[cut]), space.device) for v in (labels, shares))
        vectors *= share.to(vectors)[:, None]
        if matrix.is_cpu:
            matrix.index_add_(0, own, vectors)
        else:  # where `index_add_` would sum in another order each time
            matrix.index_put_((own,), vectors, accumulate=True)

    whitening = space.spectrum_of(data).preconditioner(floor).part(space.columns, matrix)
    whitening.apply_(matrix)
    weights.bias -= weights.squared_norms() / 2
    whitening.fold_(matrix)

    few = data.sample(max(min(_SAMPLES, _SCORES // classes), 1))
    scores = torch.cat([block[:, 0] for _, block in space.scores(weights, few)])
    slope = distributed.broadcast(calibrate(scores, few.labels, held_out=False).slope)
    prior = torch.from_numpy(np.log(counts.clip(min=counts[counts > 0].min() / 2)))
    matrix *= slope
    weights.bias.mul_(slope).add_((prior - prior.mean()).to(matrix))
    return weights
