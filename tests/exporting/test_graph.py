"""The graph, under ONNX Runtime, gives what fvsvm gives."""

import math
from itertools import product

import numpy as np
import onnx
import pytest
import torch

from fvsvm.cli import catalog
from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.exporting import arithmetic
from fvsvm.exporting.descriptors import PYRAMIDS
from fvsvm.exporting.graph import DOUBLE, FLOAT, INT64
from fvsvm.exporting.model import require_exportable, to_onnx
from fvsvm.exporting.pyramid import level_sizes, select_bands, working_size
from fvsvm.features.descriptors import pyramid
from fvsvm.features.descriptors.color import DenseColor
from fvsvm.features.presets import parse_preset
from fvsvm.nn.patches import PatchGrid
from fvsvm.svm.calibration import Calibration
from tests.exporting.models import (
    assert_agree,
    encoders,
    function_of,
    graph_of,
    model_of,
    photo,
    session_of,
    types_in,
)

PRESETS = [name for name in catalog.choices("features") if name != "auto"]


@pytest.fixture(scope="module")
def both():
    """SIFT and colour, with every step that a preset has."""
    sizes = {"max_pixels": 12_000, "min_pixels": 2_000, "pca_dim": 16}
    return encoders("fv_best", descriptors="sift+color", **sizes)


@pytest.mark.parametrize("preset", [p for p in PRESETS if not parse_preset(p).network])
def test_each_preset_gives_its_scores(preset):
    model = model_of(encoders(preset))
    session = session_of(model)
    for size in (45, 61), (520, 230):
        assert_agree(session, model, photo(*size))


def test_an_image_may_have_any_size(both):
    model = model_of(both)
    session = session_of(model)
    for size in (1, 1), (2, 3), (1, 700), (700, 1):  # enlarged, they have flat areas
        assert_agree(session, model, photo(*size), tolerance=0.02)
    sizes = [(23, 25), (24, 24), (3, 40_000), (1500, 2001)]
    for size in sizes + np.random.default_rng(0).integers(5, 200, (40, 2)).tolist():
        assert_agree(session, model, photo(*size))


@pytest.mark.parametrize("value", [0, 255])
def test_a_blank_image_gives_its_scores(both, value):
    model = model_of(both[:1])
    assert_agree(session_of(model), model, np.full((150, 130, 3), value, np.uint8))


@pytest.mark.parametrize("shape", [(0, 9, 3), (9, 0, 3), (40, 40), (40, 40, 4), (3, 40, 40)])
@pytest.mark.parametrize("channel", [0, 1])
def test_what_is_no_image_gets_no_scores(both, channel, shape):
    session = session_of(model_of([both[channel]]))
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        session.run(None, {"image": np.zeros(shape, np.uint8)})


@pytest.mark.parametrize(
    "features",
    [
        {"cell_size": 5, "stride": 3, "descriptors": "sift+color"},
        {"cell_size": 4, "stride": 8, "window": "kornia", "descriptors": "sift+color"},
        {"cell_size": 3, "stride": 2, "window": "kornia", "contrast_threshold": 0.004},
        {"max_height": 40, "min_pixels": 0, "regions": "8x8+3x2"},  # some regions are empty
        {"gradients": "weight+variance", "intra": True, "power": 0.3, "pca_dim": None},
        {"gradients": "mean", "power": 1, "l2": False},
        {"coder": "bov", "assignment": "hard"},
        {"coder": "vlad", "intra": True, "regions": "8x8", "min_pixels": 0},
        {"assignment": "hard", "coder": "vlad", "power": 1, "l2": False},
        {"coder": "mean", "descriptors": "color"},
        {"bands": [2], "descriptors": "sift+color"},
        {"bands": [3, 1], "descriptors": "sift+color", "nodata": 7},
        {"nodata": 7},
        {"descriptors": "symmetric_sift+symmetric_color", "regions": "2x3", "bands": [3, 1]},
    ],
    ids=lambda features: "-".join(features),
)
def test_each_setting_reaches_the_graph(features):
    model = model_of(encoders(**features))
    require_exportable(model, "it")
    session = session_of(model)
    for size in (31, 50), (97, 80):
        image = photo(*size)
        image[::3, ::4], image[1::3, ::4, 0] = 7, 7  # gaps, and pixels that are none
        assert_agree(session, model, image)


def test_several_labels_in_float64(both):
    model = model_of(both, Calibration(2.0, -0.5, multilabel=True), torch.float64)
    assert_agree(session_of(model), model, photo(50, 60))


def test_the_graph_is_standard_onnx(both):
    proto = to_onnx(model_of(both))
    onnx.checker.check_model(proto, full_check=True)
    assert [(each.domain, each.version) for each in proto.opset_import] == [("", 18)]


def test_the_resize_nodes_have_the_documented_names(both):
    nodes = list(to_onnx(model_of(both)).graph.node)
    nodes += [inner for node in nodes for each in node.attribute for inner in each.g.node]
    names = sorted(node.name for node in nodes if node.op_type == "Resize")
    assert names == ["Resize_0", "Resize_1", "Resize_2", "Resize_3"]


def test_float64_is_found_inside_a_loop():
    def build(g, x):
        return g.stack(lambda row: [row.to(DOUBLE).to(FLOAT)], x)

    assert DOUBLE in types_in(graph_of(build, FLOAT, [3]))


def test_quotients_and_roots_have_every_bit_of_float64():
    def build(_, x):
        ratio = arithmetic.quotient(x[0], x[1])
        return *ratio, *arithmetic.square_root(ratio)

    run, random = function_of(build, INT64, [2]), np.random.default_rng(0)
    edges = [2**bits + step for bits in range(1, 33) for step in (-1, 0)]
    drawn = (2 ** random.uniform(0, [24, 32], (3000, 2))).astype(int).tolist()
    for a, b in [*product(edges[:48], edges), *drawn]:
        ratio, shift, root, root_shift = map(int, run([a, b]))
        assert (ratio / 2**shift, root / 2**root_shift) == (a / b, math.sqrt(a / b)), (a, b)


@pytest.mark.parametrize(
    ("least", "most", "max_height", "patch"),
    [
        (16_384, 100_000, None, 24),
        (0, 100_000, 75, 24),
        (225**2, 225**2, None, 32),
        (1 << 24, 1 << 24, 1 << 16, 8),
    ],
)
def test_sizes_round_as_in_python(least, most, max_height, patch):
    limits = {"min_pixels": least, "max_pixels": most, "max_height": max_height, "patch": patch}

    def build(g, image):
        top = working_size(g, image, **limits)
        shrinks = [math.sqrt(2) ** level for level in range(7)]
        return [level_sizes(g, top, shrinks, max_pixels=most, patch=patch)]

    # Multiples of these shapes get a side of an integer and a half under one of the limits.
    tied = (125, 128), (128, 125), (5, 128), (1, 4), (4, 9), (36, 25), (2, 1), (6, 7), (10, 3)
    sizes = [(height * times, width * times) for height, width in tied for times in range(1, 120)]
    sizes += (2 ** np.random.default_rng(0).uniform(0, 16, (1000, 2))).astype(int).tolist()
    run = function_of(build)
    for size in [*sizes, (1, 1), (1, 1 << 32), (1 << 32, 1), (1 << 16, 1 << 16)]:
        wanted = PatchGrid(patch // 4, 1, 7).level_sizes(pyramid.working_size(*size, **limits))
        (found,) = run(np.empty((*size, 0), np.uint8))
        assert list(map(tuple, found.tolist())) == wanted, size


def test_faint_colour_keeps_its_deviations_and_patches_their_exact_positions():
    color = DenseColor(scales=1, min_pixels=0, cell_size=5, stride=3)

    def build(g, image):
        levels = PYRAMIDS[DenseColor](g, color, image)
        return levels.describe(levels.sizes[0])

    run, random = function_of(build), np.random.default_rng(0)
    for size in random.integers(20, 120, (20, 2)):
        image = 254 + (random.random((*size, 3)) < 0.02).astype(np.uint8)
        (found, y, x), (wanted, positions) = run(image), color(image)
        np.testing.assert_allclose(found.reshape(wanted.shape), wanted, rtol=0, atol=3e-7)
        np.testing.assert_array_equal(list(product(y, x)), positions)


def test_a_gap_gets_the_mean_with_halves_rounded_to_even():
    run = function_of(lambda g, image: [select_bands(g, image, ImageNormalization(nodata=7))])
    image = np.full((601, 600, 3), [253, 254, 254], np.uint8)  # its sums are beyond float32
    image[:300] += 1
    image[300, 0, 2], image[600] = 255, 7
    assert run(image)[0][600, 0].tolist() == [254, 254, 255]
