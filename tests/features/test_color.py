import numpy as np
import pytest
import torch

from fvsvm.features.descriptors.color import DenseColor
from fvsvm.features.descriptors.sift import DenseSift

PIXELS = np.random.default_rng(0).integers(0, 256, (53, 70, 3), np.uint8)
AS_IS = {"min_pixels": 0, "scales": 1}


def test_a_cell_is_the_mean_and_deviation_of_its_pixels(device):
    descriptors, _ = DenseColor(**AS_IS).to(device)(PIXELS)
    # In a grid 14 wide, patch (2, 3) has its cell (1, 2) about the pixel (8 + 6, 12 + 12).
    found = descriptors.cpu().view(-1, 14, 4, 4, 6)[2, 3, 1, 2]
    cell = PIXELS[11:17, 21:27].reshape(-1, 3) / 255
    np.testing.assert_allclose(found, np.r_[cell.mean(0), cell.std(0)], atol=1e-6)


@pytest.mark.parametrize(("cell_size", "stride"), [(6, 4), (5, 3), (4, 8), (3, 1)])
def test_the_kernel_equals_the_definition_on_sifts_grid(cell_size, stride):
    settings = {**AS_IS, "cell_size": cell_size, "stride": stride}
    color = DenseColor(**settings)
    found, positions = color(PIXELS)
    torch.testing.assert_close(found, color.describe_batch([color.stage(PIXELS)])[0][0])
    assert torch.equal(positions, DenseSift(**settings)(PIXELS)[1])


def test_grey_is_three_equal_channels_at_every_scale():
    grey = PIXELS[..., :1]
    torch.testing.assert_close(
        DenseColor()(grey), DenseColor()(grey.repeat(3, 2) / np.float32(255))
    )


def test_a_flat_image_has_no_deviation():
    cells = DenseColor(**AS_IS)(np.full((40, 40, 3), 201, np.uint8))[0].view(-1, 6)
    np.testing.assert_allclose(cells, [[201 / 255] * 3 + [0] * 3] * len(cells), atol=1e-6)


def test_max_height_shrinks_only_a_taller_image():
    limited, free = DenseColor(**AS_IS, max_height=53), DenseColor(**AS_IS)
    doubled = PIXELS.repeat(2, 0).repeat(2, 1)
    assert len(limited(doubled)[0]) == len(limited(PIXELS)[0]) == len(free(PIXELS)[0])
