import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA

from fvsvm import nn
from fvsvm.nn.pca import restore_pca
from tests.nn.test_gmm import blobs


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
    np.testing.assert_allclose(restore_pca(*parts[: 2 + whiten])(x), expected, atol=2e-5)


def test_pca_agrees_with_scikit_learn(device):
    found = nn.PCA(3, 6).fit(blobs().to(device))(blobs().to(device))
    np.testing.assert_allclose(found.cpu(), PCA(3).fit_transform(blobs().numpy()), atol=1e-8)


def test_whitening_goes_half_of_the_way_and_gives_unit_length(device):
    peer = PCA(3).fit(blobs().numpy())
    expected = peer.transform(blobs().numpy()) / peer.explained_variance_**0.25
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    found = nn.PCA(3, 6, whiten=True).fit(blobs().to(device))(blobs().to(device))
    np.testing.assert_allclose(found.cpu(), expected, atol=1e-8)


@pytest.mark.parametrize("varying", [0, 2])
def test_whitening_leaves_axes_without_variance_near_zero(varying):
    x = blobs().float()
    x[:, varying:] = 0.5
    assert nn.PCA(6, 6, whiten=True).fit(x)(x)[:, varying:].abs().max() < 0.01
