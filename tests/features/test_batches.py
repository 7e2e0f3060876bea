"""Images of unequal sizes, padded into one batch, give what they give alone."""

import numpy as np
import pytest
import torch

from fvsvm import nn
from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.features.descriptors.color import DenseColor
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.features.descriptors.symmetric import SymmetricColor, SymmetricSift
from fvsvm.features.encoder import Encoder
from fvsvm.model import batching
from fvsvm.model.encoding import encode_images
from tests.conftest import stripes

SIZES = (61, 83), (90, 40), (24, 24), (33, 140)
IMAGES = [np.array(stripes(0.4, seed, size)) for seed, size in enumerate(SIZES)]


@pytest.mark.parametrize("kind", [DenseSift, DenseColor, SymmetricSift, SymmetricColor])
@pytest.mark.parametrize(("cell_size", "stride"), [(6, 4), (5, 3)])
def test_padding_changes_no_descriptor(kind, cell_size, stride, device):
    descriptor = kind(min_pixels=0, scales=4, cell_size=cell_size, stride=stride)
    alone = [descriptor(image) for image in IMAGES]
    batch = descriptor.to(device).describe_batch([descriptor.stage(image) for image in IMAGES])
    assert batch.descriptors.isfinite().all()
    for (x, positions), found, places, real in zip(alone, *batch, strict=True):
        torch.testing.assert_close(found[real].cpu() ** 2, x**2, rtol=0, atol=1e-4)
        torch.testing.assert_close(places[real].cpu(), positions)


@pytest.mark.parametrize("memory", [1, 10**10])
def test_the_stream_keeps_its_order_and_its_errors(memory, device, monkeypatch, tmp_path):
    sift = DenseSift(min_pixels=0)
    x = sift(IMAGES[0])[0]
    pca = nn.PCA(8, x.shape[1]).fit(x)
    gmm = nn.GaussianMixture.from_parameters(
        torch.full((3,), 1 / 3), pca(x)[:90:30], pca(x).var(0).expand(3, -1).clone()
    )
    encoder = Encoder(sift, pca, nn.FisherVector(gmm, regions=["1x1", "3x1"], power=1))
    expected = [2 * encoder([image])[0] for image in IMAGES]
    monkeypatch.setattr(batching, "free_memory", lambda device: memory)
    images = [IMAGES[0], tmp_path / "absent.jpg", *IMAGES[1:]]
    rows = list(encode_images([encoder.to(device)], images, [lambda vectors: 2 * vectors]))
    assert isinstance(rows.pop(1), UnreadableImageError)
    np.testing.assert_allclose(rows, expected, atol=1e-3)


@pytest.mark.parametrize("kind", [DenseSift, DenseColor])
def test_small_images_of_one_size_share_a_batch_and_keep_every_bit(kind, monkeypatch):
    descriptor, images = kind(min_pixels=4096), [np.array(stripes(0.4, n)) for n in range(40)]
    x = descriptor(images[0])[0]
    pca = nn.PCA(8, x.shape[1]).fit(x)
    gmm = nn.GaussianMixture.from_parameters(
        torch.full((3,), 1 / 3), pca(x)[:90:30], pca(x).var(0).expand(3, -1).clone()
    )
    encoder, sizes = Encoder(descriptor, pca, nn.FisherVector(gmm, regions=["1x1", "3x1"])), []
    alone = [encoder([image])[0] for image in images]
    code = encoder.coder.code
    encoder.coder.code = lambda x, *rest: sizes.append(len(x)) or code(x, *rest)
    torch.set_num_threads(1)
    np.testing.assert_array_equal(list(encode_images([encoder], images)), alone)
    assert max(sizes) > 2
