"""The kernel's statistics against the definition in float64, with and without its estimates."""

import numpy as np
import pytest
import torch

from fvsvm.nn.gaussians import Gaussians
from fvsvm.nn.kernels import panels
from fvsvm.nn.kernels.gmm import Mixture
from fvsvm.nn.kernels.shortlist import ROWS, RUN, estimate, product_error, round_powers
from fvsvm.runtime import simd

THRESHOLD = 1e-4


@pytest.fixture(
    params=["estimates", "all Gaussians", pytest.param("AVX-512", marks=pytest.mark.slow)]
)
def path(request, monkeypatch):
    monkeypatch.setattr("fvsvm.nn.kernels.gmm.HAS_AVX2", request.param == "estimates")
    monkeypatch.setattr("fvsvm.nn.kernels.gmm._MANY_GAUSSIANS", 1)
    if request.param == "AVX-512":
        monkeypatch.setattr(panels, "HAS_AVX512", True)


def problem(gaussians, dimension, count=200, scale=1.0):
    """Gaussians that overlap, so that a descriptor has several posteriors near the threshold."""
    random = np.random.default_rng(0)
    means = random.normal(size=(gaussians, dimension)) * 5 / dimension**0.5
    deviations = np.exp(random.normal(size=means.shape) / dimension**0.5)
    owners = random.integers(gaussians, size=count)
    x = means[owners] + deviations[owners] * random.normal(size=(count, dimension))
    weights = random.dirichlet(np.full(gaussians, 3))
    return x * scale, weights, means * scale, (deviations * scale) ** 2


def assert_as_defined(x, *parts, dtype=torch.float32, tolerance=3e-4):
    """Each descriptor has a tile of its own, so that the counts are its posteriors."""
    x, gmm = torch.tensor(x, dtype=dtype), Gaussians(*(torch.tensor(p, dtype=dtype) for p in parts))
    found = gmm.statistics(x[None], torch.arange(len(x))[None], len(x), THRESHOLD)
    normal = torch.distributions.Normal(gmm.means.double(), gmm.variances.double().sqrt())
    joint = normal.log_prob(x.double()[:, None]).sum(2) + gmm.weights.log()
    posteriors, counts = joint.softmax(1), found.counts[0].double()
    is_clear = (posteriors / THRESHOLD - 1).abs() > tolerance
    expected = posteriors * (posteriors >= THRESHOLD)
    np.testing.assert_allclose(counts[is_clear], expected[is_clear], rtol=tolerance)
    moments = counts[..., None] * torch.cat([x, x * x], dim=1)[:, None]
    np.testing.assert_allclose(found.moments[0], moments, rtol=1e-6, atol=1e-37)
    np.testing.assert_allclose(found.log_likelihood[0], joint.logsumexp(1).sum(), rtol=1e-5)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize(
    ("gaussians", "dimension", "count"),
    [(1, 1, 1), (17, 3, 49), (256, 64, 100), (130, 33, 97), (20, 150, 7), (16_384, 9, 5)],
)
def test_statistics_are_as_defined_at_any_size(gaussians, dimension, count):
    assert_as_defined(*problem(gaussians, dimension, count))


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_at_any_scale(scale):
    assert_as_defined(*problem(128, 10, scale=scale * np.logspace(-3, 3, 10)))


@pytest.mark.usefixtures("path")
def test_beside_a_spike_and_far_from_every_gaussian():
    x, weights, means, variances = problem(128, 16)
    means[0], variances[0] = 0, 1e-8
    x[3], x[60], x[110], x[160] = 0, 1e3 * x[60], 1e8 * x[110], 1e15 * x[160]
    assert_as_defined(x, weights, means, variances)


@pytest.mark.usefixtures("path")
def test_float64_holds_descriptors_far_from_the_origin(monkeypatch):
    monkeypatch.setattr(panels, "HAS_AVX512", False)  # one variant less to compile
    x, weights, means, variances = problem(128, 16)
    assert_as_defined(x + 1e4, weights, means + 1e4, variances, dtype=torch.float64, tolerance=2e-5)


@pytest.mark.usefixtures("path")
def test_padding_changes_no_bit():
    x, *parts = (torch.tensor(part, dtype=torch.float32) for part in problem(256, 32))
    gmm, tiles = Gaussians(*parts), torch.arange(200) % 3
    x[70:], tiles[70:] = 1e6, -1
    alone, padded = (gmm.statistics(x[None, :n], tiles[None, :n], 3, THRESHOLD) for n in (70, 200))
    assert all(map(torch.equal, alone, padded))


@simd.kernel
def _estimates(powers, mixture):
    integers = np.empty((1, powers.shape[1] // RUN, ROWS, RUN // 2), np.int32)
    units, joint = np.empty(ROWS, np.float32), np.empty((ROWS, len(mixture.offsets)), np.float32)
    round_powers(powers, mixture.rounded.scales, integers, units)
    estimate(integers, units, mixture.rounded, mixture.offsets, joint)
    return joint, units * product_error(powers.shape[1])


def test_an_estimate_is_within_its_margin_even_when_all_roundings_agree():
    """Equal values are rounded alike, which is the worst case of Cauchy-Schwarz."""
    random, dimension, used = np.random.default_rng(0), 64, []
    for _ in range(20):
        slopes = np.repeat(random.normal(size=(64, 2)), dimension, axis=1).astype(np.float32)
        powers = np.repeat(random.normal(size=(ROWS, 2)), dimension, axis=1).astype(np.float32)
        mixture = Mixture.of(slopes, np.zeros(64, np.float32), np.ones(dimension))
        joint, margins = _estimates(powers, mixture)
        errors = abs(joint - powers.astype(np.float64) @ slopes.T)
        used.append((errors / np.outer(margins, mixture.rounded.units)).max())
    assert 0.25 < max(used) < 0.5  # the margin is twice the bound
