import numpy as np
import pytest
import torch
from kornia.color import rgb_to_grayscale
from kornia.feature import DenseSIFTDescriptor

from fvsvm import nn
from fvsvm.features.descriptors.sift import DenseSift
from tests.conftest import stripes
from tests.features.test_sift import assert_same_descriptors

PHOTOS = [np.array(stripes(0.4, seed, (61, 83))) for seed in range(2)]
IMAGES = torch.tensor(np.stack(PHOTOS)).permute(0, 3, 1, 2) / 255


@pytest.mark.parametrize(("cell", "stride"), [(6, 4), (5, 3)])
def test_kornias_window_gives_kornias_descriptors(cell, stride, device):
    sift = nn.DenseSIFT(cell, stride, 1, window="kornia", contrast_threshold=0)
    kornia = DenseSIFTDescriptor(spatial_bin_size=cell, stride=stride, padding=0)
    by_angle = kornia(rgb_to_grayscale(IMAGES)).detach().unflatten(1, (8, 16))
    expected = by_angle.permute(0, 3, 4, 2, 1).reshape(2, -1, 128)
    assert_same_descriptors(sift(IMAGES.to(device))[0], expected)


def test_the_defaults_are_those_of_the_commands():
    found, positions = nn.DenseSIFT()(IMAGES)
    expected = DenseSift(min_pixels=0).describe_samples(PHOTOS)
    assert_same_descriptors(found, expected.descriptors)
    assert torch.equal(positions, expected.positions[0])


@pytest.mark.parametrize("threshold", [0, 1e-4])
def test_flat_patches_have_a_finite_gradient_and_a_flat_image_none(threshold, device):
    images = IMAGES.to(device, copy=True)
    images[0, :, :40], images[1] = 0.5, 0
    descriptors, _ = nn.DenseSIFT(contrast_threshold=threshold)(images.requires_grad_())
    (1e12 * descriptors).sum().backward()
    assert images.grad.isfinite().all()
    assert images.grad.flatten(1).any(1).tolist() == [True, False]
