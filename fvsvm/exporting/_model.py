"""The whole graph, from an image or a vector to scores and probabilities."""

import json

import onnx
import torch

from fvsvm.data._pixels import BLANK_LEVELS
from fvsvm.exporting._encoder import encode
from fvsvm.exporting._graph import DOUBLE, FLOAT, OPSET, UINT8, Graph, Value
from fvsvm.model._channels import Channel, encoders_of
from fvsvm.model._model import Model
from fvsvm.model._scores import BLANK_SCORE

_PRODUCER = "fvsvm"
_IR_VERSION = 8  # that of the opset. The library's own may be too new for a runtime
# A vector has the weights' type: a model in float64 may hang on digits that float32 lacks.
_TYPES = {torch.float32: FLOAT, torch.float64: DOUBLE}


def to_onnx(model: Model) -> onnx.ModelProto:
    """Of a model that ``require_exportable`` passes."""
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
    if any(encoder.descriptor.reading.skips_blanks for encoder in encoders):
        pixels = image.to(FLOAT)
        spans = g.ReduceMax(pixels, [0, 1]) - g.ReduceMin(pixels, [0, 1])
        is_seen = g.ReduceMax(spans, keepdims=0) > BLANK_LEVELS
        scores = g.Where(is_seen, scores, scores.alike(BLANK_SCORE))
    slope, offset, multilabel = model.calibration
    logits = scores * slope + offset
    probabilities = g.Sigmoid(logits) if multilabel else g.Softmax(logits)
    for name, values in (("scores", scores), ("probabilities", probabilities)):
        g.output(name, values.to(FLOAT), [len(model.classes)])
    return proto


def _scores(g: Graph, channel: Channel, vector: Value) -> Value:
    """In float64, from a product in the weights' own type.

    As a batch of one matrix (1, D, C), they take ONNX Runtime's quick path for a single row, and
    are not repacked when it starts.
    """
    weight = g.constant(channel.weight.T[None])
    products = (vector.to(weight.dtype).reshape(1, 1, -1) @ weight).reshape(-1)
    return (products + channel.bias).to(DOUBLE) * channel.share
