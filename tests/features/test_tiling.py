import numpy as np
import pytest

from fvsvm.features.tiling import BRIGHT, DARK, PLAIN, Pool, spot_map, tile_boxes


@pytest.mark.parametrize("shape", [(3000, 4000), (256, 257), (100, 700)])
def test_any_small_square_lies_whole_in_some_tile(shape):
    boxes = tile_boxes(shape, 256)
    assert (boxes[:, 2:] - boxes[:, :2] == np.minimum(shape, 256)).all()
    for axis, side in enumerate(shape):
        starts = np.arange(side - 24)[:, None]
        assert ((boxes[:, axis] <= starts) & (starts + 25 <= boxes[:, 2 + axis])).any(1).all()


@pytest.mark.parametrize(("count", "ordinary"), [(1, 2), (4, 3), (30, 5)])
def test_the_poolings_follow_their_definitions_and_their_parts_add_up(count, ordinary):
    random = np.random.default_rng(0)
    vectors, pool = random.normal(size=(count, 21)).astype(np.float32), Pool(count, 7)
    for vector in vectors:
        pool.add(vector)
    halves = np.dstack([vectors, -vectors]).reshape(count, -1).clip(min=0)
    ranked = np.sort(np.vstack([halves, np.zeros((5, 42))]), axis=0)[::-1]
    leads = ranked[0] - ranked[ordinary - 1]
    expected = {"mean": vectors[:, :7].mean(0), "max": leads[:14], "spots": leads[14:]}
    for pooling, values in expected.items():
        np.testing.assert_allclose(pool.vector(pooling), values / np.linalg.norm(values), atol=1e-6)
        weight = random.normal(size=(3, len(values)))
        parts = pool.parts(pooling, weight, vectors[:, :7] @ weight[:, :7].T)
        np.testing.assert_allclose(parts.sum(0), weight @ pool.vector(pooling), atol=1e-5)
    assert set(np.flatnonzero(parts[:, 0])) == set(halves.argmax(0)[14:][values > 0])


@pytest.mark.parametrize("gain", [1, 0.2])
def test_a_spot_stands_out_from_its_tile_whatever_the_exposure(gain):
    pixels = np.random.default_rng(0).normal(0.5, 0.02, (128, 128, 1)).astype(np.float32)
    pixels[20:22, 10:40], pixels[100:104, 100:104], pixels[60:62, 60:90] = 0.2, 0.9, 0.48
    found = spot_map(gain * pixels)
    assert (found[5, 6], found[25, 25], found[15, 18]) == (DARK, BRIGHT, PLAIN)
    assert (found == PLAIN).mean() > 0.85
    assert spot_map(np.zeros((2, 3, 3), np.uint8)).tolist() == [[PLAIN]]
