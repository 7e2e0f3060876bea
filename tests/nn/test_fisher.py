import numpy as np
import pytest
import torch
from skimage.feature import fisher_vector
from sklearn.mixture import GaussianMixture

from fvsvm import nn
from fvsvm.features.descriptors.base import Batch
from fvsvm.nn.coder import Coder
from fvsvm.nn.gaussians import Gaussians
from fvsvm.nn.pooling import fisher_gradients

K, D = 6, 5
_random = np.random.default_rng(0)
X = _random.normal(size=(1300, D)) + 2 * _random.normal(size=(K, D))[_random.integers(K, size=1300)]
POSITIONS = _random.random((1300, 2))
MIXTURE = GaussianMixture(K, covariance_type="diag", random_state=0).fit(X[700:])


PARTS = MIXTURE.weights_, MIXTURE.means_, MIXTURE.covariances_


def make_gmm():
    """Frozen, so that a CPU runs the kernels."""
    return nn.GaussianMixture.from_parameters(*PARTS).requires_grad_(False)


def make_gaussians(dtype=torch.float64):
    return Gaussians(*(torch.tensor(part, dtype=dtype) for part in PARTS))


def scikit_image(x):
    """Without its K weight terms, and with the sign of its σ block put right."""
    return fisher_vector(x, MIXTURE, improved=True)[K:] * np.repeat([1, -1], K * D)


def unit(vector):
    return vector / np.linalg.norm(vector)


def batch_of(cuts=(...,), x=X, positions=POSITIONS, device="cpu"):
    """A coder's arguments: descriptors, mask and positions."""
    batch = Batch.of(*([torch.tensor(a[cut]).to(device) for cut in cuts] for a in (x, positions)))
    return batch.descriptors, batch.mask, batch.positions


def code(regions, x=X, positions=POSITIONS, device="cpu", **options):
    coder = nn.FisherVector(make_gmm(), regions=regions, **options).to(device)
    return coder(*batch_of([...], x, positions, device))[0].cpu().numpy()


def test_vectors_agree_with_scikit_images_in_every_region(device):
    y, x = POSITIONS.T
    regions = [y >= 0, *((3 * y).astype(int) == i for i in range(3))]
    regions += [((y > 0.5) == low) & ((x > 0.5) == right) for low in (0, 1) for right in (0, 1)]
    expected = unit(np.concatenate([unit(scikit_image(X[inside])) for inside in regions]))
    np.testing.assert_allclose(
        code(["1x1", "3x1", "2x2"], device=device, threshold=0), expected, atol=1e-9
    )


def test_dropping_small_posteriors_changes_little():
    assert code(["1x1"]) @ unit(scikit_image(X)) > 0.99999


def test_gradients_are_those_of_the_log_likelihood():
    gmm, x = make_gaussians(), torch.tensor(X)
    means, deviations = gmm.means.clone().requires_grad_(), gmm.variances.sqrt().requires_grad_()
    densities = torch.distributions.Normal(means, deviations).log_prob(x[:, None]).sum(2)
    (densities + gmm.weights.log()).logsumexp(1).mean().backward()
    # The diagonal of the Fisher information is w / σ² for a mean, and 2w / σ² for a deviation.
    whiten = (gmm.variances / gmm.weights[:, None]).sqrt()
    expected = torch.stack([means.grad * whiten, deviations.grad * whiten / 2**0.5])

    counts, moments, _ = gmm.statistics(x[None], torch.zeros(1, len(x), dtype=torch.int64), 1, 0)
    found = fisher_gradients(gmm, counts[0, 0], moments[0, 0], torch.tensor(len(x)))
    found = torch.stack([found["mean"], found["variance"]])
    torch.testing.assert_close(found, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-5), (torch.float32, 2e-4)])
def test_the_kernel_equals_the_definition(dtype, tolerance):
    gmm, x = make_gaussians(dtype), torch.tensor(X, dtype=dtype).view(2, -1, D)
    tiles = torch.tensor(np.random.default_rng(1).integers(-1, 3, x.shape[:2]))
    found, expected = gmm.statistics(x, tiles, 3, 1e-4), gmm.dense_statistics(x, tiles, 3, 1e-4)
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=10 * tolerance)


def test_a_batch_of_unequal_sets_equals_one_at_a_time(device):
    cuts = [slice(0, 700), slice(700, 703), slice(703, 1300)]
    coder = nn.FisherVector(make_gmm(), regions=["1x1", "3x1"]).to(device)
    batch = coder(*batch_of(cuts, device=device))
    for found, cut in zip(batch.cpu(), cuts, strict=True):
        np.testing.assert_allclose(found, code(["1x1", "3x1"], X[cut], POSITIONS[cut]), atol=1e-5)


def test_an_empty_region_is_zeros():
    top, middle, bottom = code(["3x1"], positions=POSITIONS * 0.6).reshape(3, -1)
    np.testing.assert_allclose([top @ top, middle @ middle], 0.5)
    assert not bottom.any()


@pytest.mark.parametrize("gradients", [["mean", "variance"], ["weight", "mean"]])
def test_intra_normalisation_gives_each_gaussian_the_same_length(gradients, device):
    batch = batch_of(positions=POSITIONS / 2, device=device)  # the lower region stays empty
    plain, found = (
        nn.FisherVector(make_gmm(), regions=["2x1"], gradients=gradients, intra=intra)
        .to(device)(*batch)
        .view(2, -1)
        .cpu()
        .numpy()
        for intra in (False, True)
    )
    owner = np.concatenate([np.arange(K).repeat(1 if g == "weight" else D) for g in gradients])
    for gaussian in range(K):
        expected = unit(plain[0, owner == gaussian]) / K**0.5
        np.testing.assert_allclose(found[0, owner == gaussian], expected, atol=1e-9)
    assert not found[1].any()


@pytest.mark.parametrize("dimension", [1, 8, 11, 30])
@pytest.mark.parametrize(
    "options",
    [
        {"intra": True},
        {"gradients": ["variance", "weight"], "intra": True, "l2": False},
        {"gradients": ["weight", "mean", "variance"], "power": 1},
        {"gradients": ["mean"], "power": 1, "l2": False},
    ],
)
def test_the_kernels_give_the_vector_of_the_definition(dimension, options):
    random = np.random.default_rng(0)
    parts = np.full(K, 1 / K), random.normal(size=(K, dimension)), 1 + random.random((K, dimension))
    parts[1][0] += 50  # a Gaussian that gets nothing
    coder = nn.FisherVector(
        nn.GaussianMixture.from_parameters(*parts), regions=["1x1", "2x2", "3x1"], **options
    )
    positions = np.concatenate([POSITIONS[:-1] * [0.6, 1], [[0.5, 0.5]]])  # one lies on two cuts
    batch = batch_of(
        [slice(0, 90), slice(1000, None)], random.normal(size=(1300, dimension)), positions
    )
    with torch.no_grad():
        found = coder(*batch)
        torch.testing.assert_close(found, Coder.code(coder, *batch), rtol=0, atol=1e-9)
    defined = coder(*batch)
    assert defined.requires_grad
    torch.testing.assert_close(found, defined, rtol=0, atol=1e-5)
