"""The whole ONNX graph of a model, from an image or a vector to all its outputs."""

import json
import math
from collections.abc import Sequence
from itertools import chain, pairwise, product

import onnx
import torch

from fvsvm.data.images.pixels import BLANK_LEVELS
from fvsvm.exporting.coders import CODINGS, Coding
from fvsvm.exporting.descriptors import PYRAMIDS, symmetric
from fvsvm.exporting.graph import DOUBLE, FLOAT, OPSET, UINT8, Graph, Value
from fvsvm.exporting.pyramid import Level, select_bands
from fvsvm.features.descriptors.base import GivenDescriptors
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.features.descriptors.symmetric import SymmetricPatches
from fvsvm.features.encoder import Encoder
from fvsvm.model.inference import BLANK_SCORE, Channel, encoders_of
from fvsvm.model.model import Model, novelty_of
from fvsvm.model.novelty import MARGIN, Novelty, block_shapes
from fvsvm.nn.coder import TINY
from fvsvm.nn.pca import PCA
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import format_bytes

_MAX_BYTES = 2_100_000_000  # protobuf's 2 GiB, less some room for the graph and the classes
_NOISE = 2e-5  # twice the magnitude that SIFT gives the faintest gradient
_PRODUCER = "fvsvm"
_IR_VERSION = 8  # that of the opset. The library's own may be too new for a runtime
# A vector has the weights' type: a model in float64 may hang on digits that float32 lacks. Nothing
# else may be in float64, which WebGPU refuses.
_TYPES = {torch.float32: FLOAT, torch.float64: DOUBLE}


def to_onnx(model: Model) -> onnx.ModelProto:
    """Return the ONNX form of a model that ``require_exportable`` passes."""
    proto = onnx.ModelProto(ir_version=_IR_VERSION, producer_name=_PRODUCER)
    proto.opset_import.add(domain="", version=OPSET)
    proto.metadata_props.add(key="classes", value=json.dumps(model.classes))
    proto.graph.name = _PRODUCER
    g, channels = Graph(proto.graph), model.channels
    if encoders := encoders_of(channels):
        image = g.input("image", UINT8, ["height", "width", 3])
        vectors = [encode(g, encoder, image) for encoder in encoders]
    else:
        vectors = [g.input("vector", _TYPES[channels[0].weight.dtype], [channels[0].dimension])]
    scores = g.Sum(*(_scores(g, *each) for each in zip(channels, vectors, strict=True)))
    measure = novelty_of(model)
    novelty = measure and _novelty(g, measure, channels, vectors, scores)
    if any(encoder.descriptor.reading.skips_blanks for encoder in encoders):
        pixels = image.to(FLOAT)
        spans = g.ReduceMax(pixels, [0, 1]) - g.ReduceMin(pixels, [0, 1])
        is_seen = g.ReduceMax(spans, keepdims=0) > BLANK_LEVELS
        scores = g.Where(is_seen, scores, scores.alike(BLANK_SCORE))
        novelty = novelty and g.Where(is_seen, novelty, novelty.alike(1))
    slope, offset, multilabel = model.calibration
    logits = scores * slope + offset
    probabilities = g.Sigmoid(logits) if multilabel else g.Softmax(logits)
    for name, values in (("scores", scores), ("probabilities", probabilities)):
        g.output(name, values.to(FLOAT), [len(model.classes)])
    if novelty:
        g.output("novelty", novelty, [])
    return proto


def require_exportable(model: Model, name: str) -> None:
    """Refuse, before any long work, a model that an ONNX file cannot hold."""
    encoders = encoders_of(model.channels)
    for encoder in encoders:
        if reason := _why_not_exportable(encoder):
            raise FvsvmError(f"Cannot export {name}, since {reason}: run it with fvsvm itself.")
    if lost := max((each.descriptor.reading.beyond_rgb for each in encoders), default=""):
        raise FvsvmError(
            f"Cannot export {name}, since it was trained on images with {lost}, for which Pillow's "
            "convert('RGB') gives other pixels: train on copies in plain RGB of 8 bits, or run it "
            "with fvsvm itself."
        )
    tensors = chain(
        *((channel.weight, channel.bias) for channel in model.channels),
        *(chain(encoder.parameters(), encoder.buffers()) for encoder in encoders),
    )
    if (size := sum(tensor.nbytes for tensor in tensors)) > _MAX_BYTES:
        raise FvsvmError(
            f"Cannot export {name}, since it takes {format_bytes(size)}, and an ONNX file holds "
            f"{format_bytes(_MAX_BYTES)}: train with fewer dimensions (features.gaussians), or "
            "run it with fvsvm itself."
        )


def encode(g: Graph, encoder: Encoder, image: Value) -> Value:
    """Return the vector (dimension,) of a uint8 image (H, W, 3), as ``Encoder.forward`` does.

    Statistics add, so each level of the pyramid is summed on its own.
    """
    descriptor, coding = encoder.descriptor, CODINGS[type(encoder.coder)](g, encoder.coder)
    pyramid = PYRAMIDS[type(descriptor)](g, descriptor, select_bands(g, image, descriptor.reading))

    def sum_level(size: Value) -> list[Value]:
        level = pyramid.describe(size)
        if isinstance(descriptor, SymmetricPatches):
            level = symmetric(g, descriptor, level)
        if encoder.pca is not None:
            level = level._replace(descriptors=_projected(g, encoder.pca, level.descriptors))
        return _sum_zones(g, coding, _with_position(g, level) if encoder.position else level)

    membership = g.constant(encoder.coder.regions.membership)
    return coding.vector(*(membership @ each.sum(0) for each in g.stack(sum_level, pyramid.sizes)))


def _projected(g: Graph, pca: PCA, descriptors: Value) -> Value:
    x = descriptors - pca.mean
    if pca.axes is None:
        return x
    if pca.scales is None:
        return x @ pca.axes
    x = x @ (pca.axes * pca.scales)
    return x / g.ReduceL2(x, [2]).at_least(TINY)


def _with_position(g: Graph, level: Level) -> Level:
    shape = g.Concat(g.Shape(level.descriptors, end=2), [1], axis=0)
    y = g.Expand(level.y.reshape(-1, 1, 1) - 0.5, shape)
    x = g.Expand(level.x.reshape(1, -1, 1) - 0.5, shape)
    return level._replace(descriptors=g.Concat(level.descriptors, y, x, axis=2))


def _sum_zones(g: Graph, coding: Coding, level: Level) -> list[Value]:
    """Return each zone's sums (zones, ...) and count (zones, 1)."""
    regions = coding.coder.regions
    spans = (pairwise([0, *cuts, math.inf]) for cuts in (regions.y_cuts, regions.x_cuts))

    def sum_zone(zone: Value) -> list[Value]:
        x, count = level.descriptors, g.constant([1], FLOAT)
        for axis, positions in enumerate((level.y, level.x)):
            is_inside = g.Xor(positions < zone[axis][0], positions < zone[axis][1])
            lines = is_inside.to(FLOAT).sum(0)
            # WebGPU fails on empty tensors, so an empty zone takes every line and counts as 0.
            x, count = g.Compress(x, g.Or(is_inside, lines < 1), axis=axis), count * lines
        return [coding.sums(g.Flatten(x, axis=2)) * count.at_most(1), count]

    return g.stack(sum_zone, g.constant(list(product(*spans)), FLOAT))


def _scores(g: Graph, channel: Channel, vector: Value) -> Value:
    """Return a channel's share of the scores, in the vector's type.

    An encoder's vector has only the digits of float32, so its weights need no more.

    As a batch of one matrix (1, D, C), the weights take ONNX Runtime's quick path for a single row,
    and are not repacked when it starts.
    """
    weight = g.constant(channel.weight.T[None], FLOAT if channel.encoder else None)
    products = (vector.to(weight.dtype).reshape(1, 1, -1) @ weight).reshape(-1)
    return (products + channel.bias).to(vector.dtype) * channel.share


def _novelty(
    g: Graph, novelty: Novelty, channels: Sequence[Channel], vectors: Sequence[Value], scores: Value
) -> Value:
    """Return what ``Novelty.measure`` does for one sample, as a scalar."""
    shapes, lengths = block_shapes([channel.dimension for channel in channels]), []
    levels = novelty.levels[:, None].split([count for count, _ in shapes])
    for channel, vector, level, (count, size) in zip(
        channels, vectors, levels, shapes, strict=True
    ):
        blocks = g.Pad(vector.reshape(-1), [0, count * size - channel.dimension])
        lengths.append(g.ReduceL2(blocks.reshape(count, size) - level, [1], keepdims=0))
    offsets = (g.Concat(*lengths, axis=0) - novelty.mean).reshape(1, -1)
    if novelty.axes.numel():
        offsets -= offsets @ novelty.axes @ novelty.axes.T
    distance = g.Sqrt(g.ReduceL2(offsets, [1], keepdims=0))
    centred = scores - g.ReduceMean(scores) if novelty.centred else scores
    classes, width = novelty.patterns.shape
    mismatch = g.Neg(g.ReduceMax(centred))
    if classes:
        pattern = centred.alike(novelty.patterns)[g.ArgMax(centred, keepdims=0)]
        gaps = g.Pad(centred, [0, -classes % width]).reshape(-1, width).sum(0) - pattern
        mismatch += g.ReduceL2(gaps)
    signs = g.Concat(mismatch, distance, axis=0)
    total = ((signs - novelty.starts).at_least(0) * novelty.gains).sum(0)
    beyond = ((total - novelty.reference[-1]) / MARGIN).at_least(0).at_most(1).to(FLOAT)
    share = ((total > novelty.reference).to(FLOAT).sum(0) + beyond) / (len(novelty.reference) + 1)
    return g.Where(g.IsNaN(g.ReduceSum(signs, keepdims=0).to(FLOAT)), share.alike(1), share)


def _why_not_exportable(encoder: Encoder) -> str | None:
    descriptor, reading = encoder.descriptor, encoder.descriptor.reading
    if isinstance(descriptor, GivenDescriptors):
        return "it takes bags of descriptors, and an exported model takes an image or a vector"
    if reading.tile:
        return "it cuts images into tiles (features.tile), and an exported model sees them whole"
    if reading.ranges or (reading.bands and (reading.band_count != 3 or max(reading.bands) > 3)):
        return f"it reads {reading}, and an exported model takes RGB in 8 bits"
    if (reading.slice or 1) > 1:
        return f"it reads slice {reading.slice} of a stack, and Pillow opens the first"
    if isinstance(descriptor, DenseSift) and descriptor.settings.contrast_threshold < _NOISE:
        return (
            f"its features.contrast_threshold is under {_NOISE:.5f}, which takes rounding noise "
            "for texture, and ONNX Runtime rounds differently"
        )
    if type(descriptor) not in PYRAMIDS:
        return f"the {descriptor.name} descriptor has no ONNX form"
    if type(encoder.coder) not in CODINGS:
        return f"the {encoder.coder.name} coder has no ONNX form"
    return None
