"""Small models with random weights, whose scores show an error in any part of a vector."""

import numpy as np
import onnx
import onnxruntime
import torch
from PIL import Image

import fvsvm
from fvsvm.exporting.graph import OPSET, UINT8, Graph
from fvsvm.exporting.model import to_onnx
from fvsvm.model.inference import Channel
from fvsvm.svm.calibration import Calibration

CLASSES = ["cat", "dög", *map(str, range(30))]
SMALL = {"gaussians": 3, "vocabulary_descriptors": 1500, "em_iterations": 3}
SOFTMAX = Calibration(1.5)


def photo(height, width, seed=0):
    """Coloured blotches under noise, so that no area is flat."""
    random = np.random.default_rng([seed, height, width])
    coarse = Image.fromarray(random.integers(40, 216, (9, 7, 3), np.uint8))
    blotches = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    return blotches - 30 + random.integers(0, 60, blotches.shape, np.uint8)


def encoders(preset="fv_small", **features):
    fitted = fvsvm.ImageEncoder({"preset": preset} | SMALL | features, 0, "cpu")
    return fitted.fit([photo(60, 70, seed) for seed in range(4)])._encoders


def model_of(encoders, calibration=SOFTMAX, dtype=torch.float32):
    random, channels = torch.Generator().manual_seed(0), []
    for number, encoder in enumerate(encoders):
        weight = torch.randn(len(CLASSES), encoder.dimension, generator=random, dtype=dtype)
        bias = torch.randn(len(CLASSES), generator=random, dtype=dtype) / 10
        channels.append(Channel(encoder, weight, bias, 0.7 / (number + 1)))
    return fvsvm.Model(CLASSES, channels, calibration, {})


def open_session(file):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options)


def types_in(proto):
    """The type of every input, constant and result, in the graph and in its subgraphs."""

    def walk(graph):
        values = *graph.input, *graph.value_info, *graph.output
        yield from (value.type.tensor_type.elem_type for value in values)
        yield from (tensor.data_type for tensor in graph.initializer)
        for attribute in (each for node in graph.node for each in node.attribute):
            yield attribute.i if attribute.name in ("to", "dtype") else attribute.t.data_type
            yield from walk(attribute.g)

    return set(walk(onnx.shape_inference.infer_shapes(proto).graph))


def session_of(model):
    """Open the export of a model, which must hold no float64."""
    proto = to_onnx(model)
    assert onnx.TensorProto.DOUBLE not in types_in(proto)
    return open_session(proto.SerializeToString())


def graph_of(build, dtype, shape):
    """A model whose outputs are ``build(g, x)``."""
    proto = onnx.ModelProto(ir_version=8, opset_import=[onnx.helper.make_opsetid("", OPSET)])
    g = Graph(proto.graph)
    for number, result in enumerate(build(g, g.input("x", dtype, shape))):
        g.output(f"result{number}", result)
    return proto


def function_of(build, dtype=UINT8, shape=("height", "width", "bands")):
    session = open_session(graph_of(build, dtype, shape).SerializeToString())
    return lambda x: session.run(None, {"x": np.asarray(x)})


def assert_agree(session, model, image, tolerance=3e-3):
    scores, probabilities = session.run(["scores", "probabilities"], {"image": image})
    wanted = model.decision_function([image])
    assert np.linalg.norm(scores - wanted) < tolerance * np.linalg.norm(wanted), image.shape
    chances = model.calibration.probabilities(torch.from_numpy(wanted[0]))
    np.testing.assert_allclose(probabilities, chances, atol=2 * tolerance)
