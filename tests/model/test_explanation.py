"""Heat maps."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fvsvm
from fvsvm import nn
from fvsvm.nn.pooling import BovCoder, MeanCoder
from tests.conftest import ANGLES, run, stripes
from tests.test_formats import FORMAT_1

TWO_CHANNELS = Path(__file__).parents[1] / "format_1/run"
CODERS = {
    "fisher": lambda gmm, **more: nn.FisherVector(
        gmm, gradients=["weight", "mean", "variance"], **more
    ),
    "soft": BovCoder,
    "hard": lambda gmm, **more: BovCoder(gmm, assignment="hard", **more),
    "vlad": nn.VLAD,
    "hard vlad": lambda gmm, **more: nn.VLAD(gmm, assignment="hard", **more),
    "mean": lambda gmm, **more: MeanCoder(3, **more),
}


def sample(name, **options):
    torch.manual_seed(0)
    gmm = nn.GaussianMixture.from_parameters(
        torch.tensor([0.2, 0.3, 0.5]), torch.randn(3, 3), torch.rand(3, 3) + 0.5
    )
    coder = CODERS[name](gmm, **options).requires_grad_(False)
    positions = torch.rand(40, 2) * torch.tensor([0.6, 1])  # the lowest stripe stays empty
    return coder, torch.randn(40, 3), positions, torch.randn(coder.dimension)


@pytest.mark.parametrize("name", CODERS)
def test_without_normalisation_a_part_is_the_descriptors_own_score(name):
    coder, x, positions, weight = sample(name, regions=["1x1"], power=1, l2=False)
    alone = coder(x[:, None])
    parts = coder.attribute(x, positions, weight)
    np.testing.assert_allclose(parts, alone @ weight / 40, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options"),
    [*((name, {}) for name in CODERS), *((name, {"intra": True}) for name in ("fisher", "vlad"))],
)
def test_the_parts_add_up_under_normalisation(name, options):
    coder, x, positions, weight = sample(name, regions=["1x1", "3x1", "2x2"], **options)
    score = (coder(x[None], positions=positions) @ weight).item()
    assert coder.attribute(x, positions, weight).sum().item() == pytest.approx(score, abs=1e-4)


def test_parts_and_heat_add_up_to_the_score_of_several_channels(device):
    model, photo = fvsvm.load(TWO_CHANNELS, device), stripes(0.3, 99, (70, 90))
    for label, score in zip(model.classes, model.decision_function(photo)[0], strict=True):
        found = model.explain(photo, label)
        assert (found.label, found.score) == (label, score)
        assert found.bias + found.parts.sum() == pytest.approx(score, abs=1e-4)
        assert found.heat.sum() == pytest.approx(found.parts.sum())
        assert found.boxes.shape == (len(found.parts), 4)
    assert model.explain(photo).label == model.predict(photo)[0]


def test_the_heat_lies_on_what_shows_the_class(trained):
    halves = [np.asarray(stripes(ANGLES[name], 99))[:, :36] for name in ("across", "down")]
    model, photo = fvsvm.load(trained.folder), np.hstack(halves)
    for label, sign in (("across", 1), ("down", -1)):
        found = model.explain(photo, label)
        own, other = [half.sum() for half in np.hsplit(found.heat, 2)][::sign]
        assert own > 0
        assert own > 2 * other
        halves = np.hsplit(np.asarray(found.picture, int)[60:-10, 496:976], 2)[::sign]
        own, other = ((half[..., 0] - half[..., 2]).mean() for half in halves)  # red less blue
        assert own > max(other, 0) + 20


@pytest.mark.parametrize("shape", [(1, 1), (2, 3000), (50, 50)])
def test_a_flat_or_thin_image_has_finite_heat(shape, trained):
    assert np.isfinite(fvsvm.load(FORMAT_1).explain(np.zeros(shape)).heat).all()
    with pytest.raises(fvsvm.FvsvmError, match="it is blank"):
        fvsvm.load(trained.folder).explain(np.zeros(shape))


def test_predict_draws_a_map_for_each_readable_photo(trained):
    for name in ("in/a/1.png", "in/b/1.png"):
        Path(name).parent.mkdir(parents=True)
        stripes(0.0, 99).save(name)
    Path("in/torn.png").touch()
    given = f"model={trained.folder}", "input=in"
    assert run("predict", *given, "heat_maps=maps", "heat_map_class=down").status == 0
    files = sorted(str(path) for path in Path("maps").rglob("*") if path.is_file())
    assert files == ["maps/a/1.png.heat.png", "maps/b/1.png.heat.png"]
    expected = fvsvm.load(trained.folder).explain("in/a/1.png", "down").picture
    np.testing.assert_array_equal(Image.open(files[0]), expected)
    stripes(0.0, 99).save(long := "a" * 250 + ".png")
    assert run("predict", given[0], f"input={long}", "heat_maps=long").status == 0
    assert len(list(Path("long").iterdir())) == 1
    for more, cause in (
        (["heat_maps=m", "heat_map_class=dwon"], "such as down"),
        (["heat_maps=in/maps"], "would pass for photos"),
        (["heat_map_class=down"], "heat_maps=<folder>"),
    ):
        result = run("predict", *given, *more)
        assert (result.status, result.out, cause in result.err) == (1, "", True)


def test_what_has_no_heat_map_is_refused(trained):
    with pytest.raises(fvsvm.FvsvmError, match="one image, not 2"):
        fvsvm.load(trained.folder).explain([np.eye(9), np.eye(9)])
    fvsvm.SVMClassifier().partial_fit(np.eye(2), [0, 1], [0, 1]).save("vectors")
    with pytest.raises(fvsvm.FvsvmError, match="trained on photos"):
        fvsvm.load("vectors").explain(np.eye(2))
