import numpy as np
import pytest
import torch

from fvsvm.features.pca import Pca


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("shape", [(1, 1, 1), (50, 128, 64), (13, 27, 19), (101, 300, 130)])
def test_the_kernel_projects_as_numpy_does(shape, whiten):
    (count, given, kept), random = shape, np.random.default_rng(0)
    x, mean = random.normal(size=(count, given)), random.normal(size=given)
    axes, scales = random.normal(size=(given, kept)) / given**0.5, 1 + random.random(kept)
    expected = (x - mean) @ axes
    if whiten:
        expected = expected * scales / np.linalg.norm(expected * scales, axis=1, keepdims=True)
    x, *parts = (torch.tensor(each, dtype=torch.float32) for each in (x, mean, axes, scales))
    np.testing.assert_allclose(Pca(*parts[: 2 + whiten])(x), expected, atol=2e-5)
