"""The switches of the Fisher vector, VLAD, the bag of words and the mean."""

import numpy as np
import pytest
from skimage.feature import fisher_vector

from fvsvm.features import config, encoder
from fvsvm.nn.pooling import VLAD, BovCoder, FisherVector, MeanCoder
from tests.nn.test_fisher import MIXTURE, POSITIONS, D, K, X, batch_of, make_gmm, unit

TOP = POSITIONS[:, 0] < 0.5
RAW = fisher_vector(X, MIXTURE) * np.repeat([1, 1, -1], [K, K * D, K * D])
BLOCKS = dict(zip(["weight", "mean", "variance"], np.split(RAW, [K, K + K * D]), strict=True))
CODERS = {
    "fisher": lambda: FisherVector(make_gmm(), regions=["1x1", "2x1"], gradients=list(BLOCKS)),
    "soft": lambda: BovCoder(make_gmm(), ["1x1", "2x1"], "soft"),
    "hard": lambda: BovCoder(make_gmm(), ["1x1", "2x1"], "hard"),
    "vlad": lambda: VLAD(make_gmm(), regions=["1x1", "2x1"]),
    "hard vlad": lambda: VLAD(make_gmm(), regions=["1x1", "2x1"], assignment="hard", intra=True),
    "mean": lambda: MeanCoder(D, ["1x1", "2x1"]).double(),
}


def code(coder, *cuts, device="cpu"):
    return coder.to(device)(*batch_of(cuts or [...], device=device)).cpu().numpy()


@pytest.mark.parametrize("gradients", [["weight"], ["mean"], ["variance"], list(BLOCKS)])
@pytest.mark.parametrize(("power", "l2"), [(1, False), (1, True), (0.3, False), (0.5, True)])
def test_the_switches(gradients, power, l2):
    (found,) = code(
        FisherVector(make_gmm(), regions=["1x1"], gradients=gradients, power=power, l2=l2)
    )
    expected = np.concatenate([BLOCKS[name] for name in gradients])
    expected = np.sign(expected) * np.abs(expected) ** power
    np.testing.assert_allclose(found, unit(expected) if l2 else expected, atol=3e-3)


@pytest.mark.parametrize("assignment", ["soft", "hard"])
def test_a_bag_of_words_is_the_root_of_each_regions_histogram(assignment, device):
    votes = MIXTURE.predict_proba(X) if assignment == "soft" else np.eye(K)[MIXTURE.predict(X)]
    expected = np.sqrt([votes.mean(0), votes[TOP].mean(0), votes[~TOP].mean(0)]).ravel()
    found = code(CODERS[assignment](), device=device)[0]
    np.testing.assert_allclose(found, expected / 3**0.5, atol=1e-5)


def vlad(x, assignment, power, intra):
    """One residual at a time, and then the normalisations in VLFeat's order."""
    votes = MIXTURE.predict_proba(x) if assignment == "soft" else np.eye(K)[MIXTURE.predict(x)]
    sums = (votes[..., None] * (x[:, None] - MIXTURE.means_)).mean(0)
    sums = np.sign(sums) * np.abs(sums) ** power
    return np.concatenate([unit(each) if intra else each for each in sums])


@pytest.mark.parametrize("assignment", ["soft", "hard"])
@pytest.mark.parametrize(("power", "intra"), [(1, False), (0.5, False), (0.5, True)])
def test_vlad_sums_each_regions_residuals(assignment, power, intra, device):
    coder = VLAD(
        make_gmm(), regions=["1x1", "2x1"], assignment=assignment, intra=intra, power=power
    )
    expected = np.concatenate(
        [unit(vlad(x, assignment, power, intra)) for x in (X, X[TOP], X[~TOP])]
    )
    tolerance = 2e-3 if assignment == "soft" else 1e-6  # small posteriors are dropped
    np.testing.assert_allclose(code(coder, device=device)[0], expected / 3**0.5, atol=tolerance)


def test_vlad_without_normalisation_is_the_mean_residual():
    (found,) = code(VLAD(make_gmm(), regions=["1x1"], assignment="hard", power=1, l2=False))
    np.testing.assert_allclose(found, vlad(X, "hard", 1, False), atol=1e-6)


def test_the_mean_of_each_region():
    found = code(MeanCoder(D, ["2x1"], power=1, l2=False).double())[0]
    np.testing.assert_allclose(found, np.r_[X[TOP].mean(0), X[~TOP].mean(0)])


@pytest.mark.parametrize("name", CODERS)
def test_padding_changes_nothing_and_an_empty_set_is_zeros(name, device):
    cuts = slice(0, 700), slice(0), slice(700, 703)
    batch = code(CODERS[name](), *cuts, device=device)
    np.testing.assert_allclose(batch, [code(CODERS[name](), cut)[0] for cut in cuts], atol=1e-5)
    assert batch.any(1).tolist() == [True, False, True]


def test_the_settings_know_every_registered_descriptor_and_coder():
    assert {*config.DESCRIPTOR_NAMES, "bags", "module"} == set(encoder.DESCRIPTORS)
    assert set(config.CODER_NAMES) == set(encoder.CODERS)


@pytest.mark.parametrize("name", [name for name in config.CODER_NAMES if name != "mean"])
def test_the_settings_give_the_dimension_that_the_coder_has(name):
    settings = config.ChannelSettings(coder=name, gaussians=K)
    assert settings.dimension(D) == encoder.build_coder(settings, make_gmm()).dimension
