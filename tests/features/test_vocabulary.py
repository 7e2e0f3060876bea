import numpy as np
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture

from fvsvm import FvsvmError
from fvsvm.features.gmm import ExpectationMaximisation, fit_gmm
from fvsvm.features.pca import fit_pca


def blobs(count=20_000, apart=2.0):
    random = np.random.default_rng(0)
    which = random.choice(5, count, p=[0.1, 0.15, 0.2, 0.25, 0.3])
    centres, spreads = apart * random.normal(size=(5, 6)), random.uniform(0.6, 1.5, (5, 6))
    return torch.tensor(centres[which] + spreads[which] * random.normal(size=(count, 6)))


def log_likelihood(gmm, x):
    normal = torch.distributions.Normal(gmm.means.double(), gmm.variances.double().sqrt())
    return (normal.log_prob(x[:, None]).sum(2) + gmm.weights.log()).logsumexp(1).mean().item()


def test_pca_agrees_with_scikit_learn(device):
    found = fit_pca(blobs().to(device), 3)(blobs().to(device))
    np.testing.assert_allclose(found.cpu(), PCA(3).fit_transform(blobs().numpy()), atol=1e-8)


@pytest.mark.parametrize("gaussians", [3, 12])
def test_em_never_lowers_the_likelihood_and_reports_it_truly(gaussians, device):
    x = blobs(apart=1.0).to(device)
    em, values = ExpectationMaximisation(x, gaussians), []
    state = em.start(seed=0)
    for _ in range(25):
        state = em.step(state)
        values.append(log_likelihood(em.gmm(state), x))
    assert np.diff(values).min() > -1e-9
    assert values[-1] > values[0] + 0.01
    np.testing.assert_allclose(state["history"][1:], values[:-1], atol=1e-5)


def test_a_fit_resumes_from_any_saved_state_to_the_same_bits():
    x, states = blobs(2000, apart=1.0).float(), []
    expected = fit_gmm(x, 8, iterations=50, seed=0, save=states.append).state_dict()
    assert 2 < len(states) < 50
    for state in states:
        found = fit_gmm(x, 8, iterations=50, seed=0, saved=state)
        torch.testing.assert_close(found.state_dict(), expected, rtol=0, atol=0)


def test_em_is_as_good_as_scikit_learns():
    x = blobs()
    peer = GaussianMixture(8, covariance_type="diag", random_state=0).fit(x.numpy())
    found = log_likelihood(fit_gmm(x.float(), 8, iterations=50, seed=0), x)
    assert found > peer.score(x.numpy()) - 0.02


def test_a_large_offset_does_not_spoil_float32_variances():
    x = (blobs() + 10_000).float()
    gmm = fit_gmm(x, 1, iterations=3, seed=0)
    np.testing.assert_allclose(gmm.variances[0], blobs().var(0), rtol=1e-3)


@pytest.mark.parametrize("scales", [[3e4, 1, 1, 1, 1, 1], [1e-8] * 6])
def test_small_dimensions_keep_their_variances(scales):
    x = blobs() * torch.tensor(scales)
    gmm = fit_gmm(x.float(), 1, iterations=3, seed=0)
    np.testing.assert_allclose(gmm.variances[0], x.var(0), rtol=1e-3)


def test_duplicates_end_on_the_variance_floor_and_no_gaussian_is_left_empty():
    x = blobs(6).float().repeat(200, 1)
    gmm = fit_gmm(x, 32, iterations=10, seed=0)
    floor = 0.01 * x.var(0, correction=0)
    torch.testing.assert_close(gmm.variances, floor.expand(32, -1), rtol=1e-3, atol=0)
    assert gmm.weights.min() > 0.5 / len(x)


def test_constant_descriptors_give_a_finite_gmm():
    gmm = fit_gmm(torch.full((100, 4), 3.0), 8, iterations=5, seed=0)
    assert gmm.slopes.isfinite().all()
    assert gmm.offsets.isfinite().all()


def test_fewer_descriptors_than_gaussians_is_an_error():
    with pytest.raises(FvsvmError, match=r"lower features\.gaussians"):
        fit_gmm(blobs(5), 8, iterations=5, seed=0)


def test_the_gmm_does_not_depend_on_the_thread_count():
    fits = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        fits.append(fit_gmm(blobs().float(), 8, iterations=5, seed=0).state_dict())
    torch.testing.assert_close(*fits, rtol=0, atol=0)


def test_whitening_goes_half_of_the_way_and_gives_unit_length(device):
    peer = PCA(3).fit(blobs().numpy())
    expected = peer.transform(blobs().numpy()) / peer.explained_variance_**0.25
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    found = fit_pca(blobs().to(device), 3, whiten=True)(blobs().to(device))
    np.testing.assert_allclose(found.cpu(), expected, atol=1e-8)


@pytest.mark.parametrize("varying", [0, 2])
def test_whitening_leaves_axes_without_variance_near_zero(varying):
    x = blobs().float()
    x[:, varying:] = 0.5
    assert fit_pca(x, 6, whiten=True)(x)[:, varying:].abs().max() < 0.01
