import numpy as np
import pytest
import torch

from fvsvm import nn
from fvsvm.store.codecs.pq import ProductCodec
from fvsvm.store.vectors import VectorSet

X = torch.randn(500, 120, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("group", [3, 40])
def test_codes_vectors_and_distortion_agree_with_faiss(group, monkeypatch):
    import faiss

    monkeypatch.setattr("fvsvm.nn.quantizer.COLUMNS", 50)  # several blocks, and a narrow last one
    pq, held_out = nn.ProductQuantizer(120, group).fit(X[:400]), X[400:].numpy()
    twin = faiss.ProductQuantizer(120, 120 // group, 8)
    faiss.copy_array_to_vector(pq.centroids.numpy().ravel(), twin.centroids)
    codes = pq.encode(X[400:])
    assert np.mean(codes.numpy() == twin.compute_codes(held_out)) > 0.998
    np.testing.assert_array_equal(pq.decode(codes), twin.decode(codes.numpy()))
    twin.cp.min_points_per_centroid = 1
    twin.train(X[:400].numpy())
    theirs = np.square(twin.decode(twin.compute_codes(held_out)) - held_out).mean()
    assert (pq(X[400:]) - X[400:]).square().mean() < 1.05 * theirs


def test_the_commands_train_the_same_centroids(tmp_path):
    codec = ProductCodec.from_vectors(VectorSet.of(X.numpy()), 7, tmp_path)
    assert torch.equal(nn.ProductQuantizer(120).fit(X, seed=7).centroids, codec.centroids)


def test_decoding_has_the_right_gradient_by_the_centroids():
    pq, codes = nn.ProductQuantizer(4, 2), torch.tensor([[3, 200], [3, 7]])

    def decode(centroids):
        pq.centroids = centroids
        return pq.decode(codes)

    centroids = X.flatten()[:1024].view(2, 256, 2).double().requires_grad_()
    assert torch.autograd.gradcheck(decode, centroids, fast_mode=True)
