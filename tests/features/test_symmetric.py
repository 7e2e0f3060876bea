import numpy as np
import pytest
import torch

import fvsvm
from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.features.descriptors.color import DenseColor
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.features.descriptors.symmetric import SymmetricColor, SymmetricSift

AS_IS = {"min_pixels": 0, "scales": 1}
# At these widths the grid is its own mirror image. SIFT's cells are centred on pixels, and the
# colour descriptor's between them.
PAIRS = [(SymmetricSift, DenseSift, 59), (SymmetricColor, DenseColor, 58)]


def noise(width, seed=0, bands=3):
    return np.random.default_rng(seed).integers(0, 256, (40, width, bands), np.uint8)


def grid(descriptor, pixels):
    """(rows, columns, D)"""
    return descriptor.oriented(*descriptor(np.ascontiguousarray(pixels)))[0].cpu().view(6, 11, -1)


@pytest.mark.parametrize(("kind", "plain", "width"), PAIRS)
def test_a_patch_is_described_as_it_is_or_as_its_mirror_image(kind, plain, width, device):
    pixels = noise(width)
    found = grid(kind(**AS_IS).to(device), pixels)
    as_is, mirrored = grid(plain(**AS_IS), pixels), grid(plain(**AS_IS), pixels[:, ::-1]).flip(1)
    is_as_is, is_mirrored = ((found - each).norm(dim=2) < 1e-3 for each in (as_is, mirrored))
    assert (is_as_is ^ is_mirrored).all()
    assert 0.2 < is_mirrored.float().mean() < 0.8


@pytest.mark.parametrize(("kind", "plain", "width"), PAIRS)
def test_a_thin_line_beside_the_centre_is_oriented_by_its_place(kind, plain, width, device):
    """Its gradients point both ways alike."""
    pixels = np.full((40, width, 3), 255, np.uint8)
    pixels[:, 25] = 0
    descriptor = kind(**AS_IS).to(device)
    mirrored = grid(descriptor, pixels[:, ::-1]).flip(1)
    torch.testing.assert_close(grid(descriptor, pixels), mirrored, atol=1e-3, rtol=0)


def test_colour_takes_any_bands(device):
    descriptor, pixels = SymmetricColor(**AS_IS).to(device), noise(58, bands=5)
    descriptor.set_normalization(ImageNormalization(bands=(1, 2, 3, 4, 5), band_count=5))
    found = grid(descriptor, pixels)
    assert found.shape[2] == 160
    torch.testing.assert_close(found, grid(descriptor, pixels[:, ::-1]).flip(1))


@pytest.mark.parametrize(("name", "is_same"), [("symmetric_color", True), ("color", False)])
def test_a_mirror_image_gets_the_same_vector_with_regions_and_positions(name, is_same):
    features = AS_IS | {"descriptors": [name], "regions": "2x2", "position": True, "gaussians": 2}
    encoder = fvsvm.ImageEncoder(features | {"preset": "fv", "pca_dim": 8}, 0, "cpu")
    encoder.fit([noise(58, seed) for seed in range(4)])
    one, other = encoder.transform([noise(58), noise(58)[:, ::-1]])
    assert (one @ other > 0.9999) == is_same
