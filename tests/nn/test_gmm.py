import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.datasets import make_blobs
from sklearn.mixture import GaussianMixture

from fvsvm import FvsvmError, nn
from fvsvm.nn.em import ExpectationMaximisation, fit_gaussians


def blobs(count=20_000, apart=2.0):
    random = np.random.default_rng(0)
    which = random.choice(5, count, p=[0.1, 0.15, 0.2, 0.25, 0.3])
    centres, spreads = apart * random.normal(size=(5, 6)), random.uniform(0.6, 1.5, (5, 6))
    return torch.tensor(centres[which] + spreads[which] * random.normal(size=(count, 6)))


def fit(x, components, iterations):
    gmm = nn.GaussianMixture(components, x.shape[1]).fit(x, iterations)
    return gmm.requires_grad_(False)


def log_likelihood(gmm, x):
    normal = torch.distributions.Normal(gmm.means.double(), gmm.variances.double().sqrt())
    return (normal.log_prob(x[:, None]).sum(2) + gmm.weights.log()).logsumexp(1).mean().item()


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
    expected = fit_gaussians(x, 8, iterations=50, seed=0, save=states.append).tensors()
    assert 2 < len(states) < 50
    for state in states:
        found = fit_gaussians(x, 8, iterations=50, seed=0, saved=state)
        torch.testing.assert_close(found.tensors(), expected, rtol=0, atol=0)


def test_em_is_as_good_as_scikit_learns():
    x = blobs()
    peer = GaussianMixture(8, covariance_type="diag", random_state=0).fit(x.numpy())
    found = log_likelihood(fit(x.float(), 8, iterations=50), x)
    assert found > peer.score(x.numpy()) - 0.02


@pytest.mark.parametrize("seed", range(3))
def test_clusters_that_lie_apart_are_found_as_scikit_learn_finds_them(seed, device):
    x, _ = make_blobs(3000, 6, centers=12, center_box=(-50, 50), random_state=seed)
    peer = GaussianMixture(12, covariance_type="diag", random_state=0).fit(x)
    x = torch.tensor(x, device=device)
    gmm = nn.GaussianMixture(12, 6).fit(x, seed=seed, floor=1e-6)
    assert gmm(x).mean().item() == pytest.approx(peer.score(x.cpu().numpy()), abs=1e-3)


@pytest.mark.parametrize("value", [0, 0.3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_dimension_that_was_constant_in_the_fit_does_not_drown_the_others(value, dtype):
    x = blobs(2000).to(dtype)
    x[:, 0] = value
    fisher = nn.FisherVector(fit(x, 4, iterations=5))
    moved = x + torch.tensor([0.01, 0, 0, 0, 0, 0])
    assert (fisher(x[None, :200]) * fisher(moved[None, :200])).sum() > 0.95


def test_a_fit_takes_a_data_frame_and_a_reversed_array():
    x = blobs(200).numpy()
    expected = fit(x, 3, iterations=2).state_dict()
    for given in (pd.DataFrame(x), x[::-1].copy()[::-1]):
        torch.testing.assert_close(fit(given, 3, 2).state_dict(), expected, rtol=0, atol=0)


def test_a_large_offset_does_not_spoil_float32_variances():
    x = (blobs() + 10_000).float()
    gmm = fit(x, 1, iterations=3)
    np.testing.assert_allclose(gmm.variances[0], blobs().var(0), rtol=1e-3)


@pytest.mark.parametrize("scales", [[3e4, 1, 1, 1, 1, 1], [1e-8] * 6])
def test_small_dimensions_keep_their_variances(scales):
    x = blobs() * torch.tensor(scales)
    gmm = fit(x.float(), 1, iterations=3)
    np.testing.assert_allclose(gmm.variances[0], x.var(0), rtol=1e-3)


def test_duplicates_end_on_the_variance_floor_and_no_gaussian_is_left_empty():
    x = blobs(6).float().repeat(200, 1)
    gmm = fit(x, 32, iterations=10)
    floor = 0.01 * x.var(0, correction=0)
    torch.testing.assert_close(gmm.variances, floor.expand(32, -1), rtol=1e-3, atol=0)
    assert gmm.weights.min() > 0.5 / len(x)


def test_constant_descriptors_give_a_finite_gmm():
    gmm = fit(torch.full((100, 4), 3.0), 8, iterations=5)
    assert gmm(torch.full((1, 4), 3.0)).isfinite().all()


def test_fewer_descriptors_than_gaussians_is_an_error():
    with pytest.raises(FvsvmError, match=r"\(5, 6\).* at least 8 rows"):
        fit(blobs(5), 8, iterations=5)


def test_the_gmm_does_not_depend_on_the_thread_count():
    fits = []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        fits.append(fit(blobs().float(), 8, iterations=5).state_dict())
    torch.testing.assert_close(*fits, rtol=0, atol=0)


def test_densities_and_posteriors_agree_with_scikit_learn(device):
    x = blobs(500)
    peer = GaussianMixture(4, covariance_type="diag", random_state=0).fit(x.numpy())
    gmm = nn.GaussianMixture.from_parameters(peer.weights_, peer.means_, peer.covariances_)
    assert np.array_equal(gmm.weights.detach(), peer.weights_)
    assert np.array_equal(gmm.variances.detach(), peer.covariances_)
    gmm.to(device).requires_grad_(False)
    np.testing.assert_allclose(gmm(x.to(device)).cpu(), peer.score_samples(x.numpy()))
    np.testing.assert_allclose(gmm.posteriors(x.to(device)).cpu(), peer.predict_proba(x.numpy()))


def test_gradient_ascent_from_no_fit_nears_em():
    x, gmm = blobs(1000).float(), nn.GaussianMixture(8, 6)
    optimizer = torch.optim.Adam(gmm.parameters(), lr=0.1, maximize=True)
    for _ in range(150):
        optimizer.zero_grad()
        gmm(x).mean().backward()
        optimizer.step()
    assert log_likelihood(gmm, x) > log_likelihood(fit(x, 5, iterations=50), x) - 0.1


@pytest.mark.parametrize("sign", [-1, 1])
def test_no_step_leaves_the_mixture_invalid(sign):
    x = blobs(500).float()
    gmm = nn.GaussianMixture(4, 6).fit(x)
    optimizer = torch.optim.SGD([gmm.log_weight_factors, gmm.log_variance_factors], lr=1e6)
    for _ in range(3):
        (sign * gmm(x[:5]).sum()).backward()
        optimizer.step()
    assert gmm.weights.sum().item() == pytest.approx(1)
    assert (gmm.weights > 0).all()
    assert (gmm.variances > 0).all()
    assert nn.FisherVector(gmm)(x[None]).isfinite().all()


def test_a_fit_forgets_what_was_trained_and_keeps_the_parameters_for_an_optimiser():
    x, gmm = blobs(500), nn.GaussianMixture(4, 6)
    held = [*gmm.parameters()]
    for each in held:
        each.data += 1
    gmm.fit(x.numpy(), iterations=5)
    assert [*map(id, gmm.parameters())] == [*map(id, held)]
    assert gmm.means.dtype == torch.float64
    torch.testing.assert_close(gmm.state_dict(), fit(x, 4, 5).state_dict(), rtol=0, atol=0)
