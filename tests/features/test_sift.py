import numpy as np
import pytest
import torch
from kornia.feature import DenseSIFTDescriptor
from scipy.ndimage import gaussian_filter

from fvsvm.features.descriptors.pyramid import to_grey, working_size
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.nn.patches import resize_compiled, resize_stack
from fvsvm.nn.sift import triangle


def scene(height=61, width=83):
    """Smooth noise with a flat patch, and edges along both axes."""
    noise = gaussian_filter(np.random.default_rng(0).random((height, width)), 1.5)
    pixels = (255 * (noise - noise.min()) / np.ptp(noise)).astype(np.uint8)
    pixels[10:45, 20:60] = 200
    return pixels[..., None]


def assert_same_descriptors(found, expected):
    # Squares, since the last square root magnifies rounding in bins that are nearly empty.
    torch.testing.assert_close(found.cpu() ** 2, expected.cpu() ** 2, rtol=0, atol=2e-5)


@pytest.mark.parametrize(("cell", "stride"), [(6, 4), (5, 3), (8, 8)])
def test_kornias_window_gives_kornias_descriptors(cell, stride, device):
    options = {"cell_size": cell, "stride": stride, "scales": 1, "min_pixels": 0}
    sift = DenseSift(window="kornia", contrast_threshold=0, **options).to(device)
    kornia = DenseSIFTDescriptor(spatial_bin_size=cell, stride=stride, padding=0)
    by_angle = kornia(to_grey(scene())[None, None]).detach()[0].unflatten(0, (8, 16))
    expected = by_angle.permute(2, 3, 1, 0).reshape(-1, 128)
    assert_same_descriptors(sift(scene())[0], expected)


@pytest.mark.parametrize("threshold", [1e-4, 0.02])
@pytest.mark.parametrize(("cell", "stride"), [(6, 4), (5, 3), (2, 1), (3, 25), (8, 6)])
def test_the_kernel_equals_the_definition(cell, stride, threshold):
    sift = DenseSift(
        cell_size=cell, stride=stride, scales=1, min_pixels=0, contrast_threshold=threshold
    )
    assert_same_descriptors(sift(scene())[0], sift.describe_batch([sift.stage(scene())])[0][0])


def test_the_kernel_gives_the_same_grey_and_leaves_the_pixels_writeable():
    pixels = np.random.default_rng(0).integers(0, 256, (37, 41, 3), np.uint8)
    for each in (pixels, pixels[:, ::-1]):
        assert torch.equal(to_grey(each, compiled=True), to_grey(each))
    assert pixels.flags.writeable


def test_the_default_window_shares_a_pixel_between_neighbouring_cells():
    torch.testing.assert_close(
        triangle(6, "sift") * 36, torch.tensor([1.0, 2, 3, 4, 5, 6, 5, 4, 3, 2, 1])
    )


def test_the_papers_grid_has_about_ten_thousand_patches():
    descriptors, positions = DenseSift()(scene(274, 365))
    assert descriptors.shape == (87 * 65 + 61 * 45 + 42 * 30 + 28 * 20 + 19 * 13, 128)
    assert 0 < positions.min() < 0.05
    assert 0.95 < positions.max() < 1


def test_positions_are_where_the_patches_are():
    pixels = np.zeros((200, 400, 1), np.uint8)
    pixels[48:52, 298:302] = 255
    descriptors, positions = DenseSift(scales=3)(pixels)
    lit = positions[descriptors.norm(dim=1) > 0.5]
    np.testing.assert_allclose(lit.mean(0), [0.25, 0.75], atol=0.01)


def test_rounding_noise_in_a_resized_flat_image_is_no_texture(device):
    descriptors, _ = DenseSift().to(device)(np.full((411, 533, 3), 77, np.uint8))
    assert descriptors.max() < 2e-5


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((200, 300), (200, 300)),
        ((3000, 4000), (274, 365)),
        ((8, 8), (128, 128)),
        ((1, 10**6), (24, 100_000 // 24)),
    ],
)
def test_working_size(shape, expected):
    assert working_size(*shape, min_pixels=128**2, max_pixels=100_000, patch=24) == expected


@pytest.mark.parametrize("shape", [(1, 1), (2, 5000), (5000, 1)])
def test_tiny_and_thin_images_give_finite_descriptors(shape):
    descriptors, _ = DenseSift()(np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8))
    assert len(descriptors) > 100
    assert descriptors.isfinite().all()


@pytest.mark.parametrize(
    ("shape", "size"),
    [
        ((70, 90), (49, 64)),
        ((70, 90), (9, 7)),
        ((1, 2), (30, 30)),
        ((40, 50, 3), (64, 21)),
        ((33, 9, 5), (33, 4)),
    ],
)
def test_the_kernel_resizes_as_torch_does(shape, size):
    images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    expected = resize_stack(images, size)
    np.testing.assert_allclose(resize_compiled(images.numpy(), size), expected, rtol=0, atol=1e-6)
