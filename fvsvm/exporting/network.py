"""A network's features in ONNX, as torch's own exporter translates them."""

import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import onnx
import torch
from torch import Tensor, nn

from fvsvm.exporting.graph import FLOAT, OPSET, Graph, Value
from fvsvm.exporting.pyramid import (
    Level,
    Pyramid,
    level_sizes,
    resize,
    to_planes,
    working_size,
)
from fvsvm.features.descriptors.network import NetworkDescriptor, odd_size
from fvsvm.runtime.errors import FvsvmError, first_line, is_host_oom


def network_pyramid(g: Graph, features: NetworkDescriptor, image: Value) -> Pyramid:
    """Return a network's pyramid for a uint8 image (H, W, bands)."""
    planes, network = to_planes(g, image), _export_network(features)

    def describe(size: Value) -> Level:
        resized = (_resize_bicubic if features.bicubic else resize)(g, planes, size)
        rgb = g.Expand(resized, [1, 3, 1, 1])  # from one band too
        maps = g.inline(network, rgb)
        sides = [g.Shape(maps)[axis] for axis in (0, 1)]
        y, x = ((g.Range(0, side, 1).to(FLOAT) + 0.5) / side.to(FLOAT) for side in sides)
        return Level(maps, y, x)

    return Pyramid(_network_sizes(g, features, image), describe)


class _Maps(nn.Module):
    """A network as a module from (1, 3, H, W), with white at 1, to (rows, columns, D)."""

    def __init__(self, features: NetworkDescriptor) -> None:
        super().__init__()
        self.features = features

    def forward(self, planes: Tensor) -> Tensor:
        return self.features.feature_maps(self.features.normalize(planes.permute(0, 2, 3, 1)))[0]


def _resize_bicubic(g: Graph, planes: Value, size: Value) -> Value:
    """Resize planes (1, channels, H, W) by Pillow's cubic, as torch does when it antialiases."""
    shape = g.Concat(g.Shape(planes, end=2), size, axis=0)
    return g.Resize(
        planes, None, None, shape, mode="cubic", cubic_coeff_a=-0.5, antialias=1, exclude_outside=1
    )


def _network_sizes(g: Graph, features: NetworkDescriptor, image: Value) -> Value:
    spec, area = features.spec(), features.max_pixels
    if spec["fixed_size"]:
        return g.constant([spec["fixed_size"]])
    least = features.least_side
    most = max(area, least**2)
    top = working_size(g, image, min_pixels=area, max_pixels=most, patch=least)
    shrinks = [2 ** (level / 2) for level in range(spec["scales"])]
    return level_sizes(g, top, shrinks, max_pixels=most, patch=least, multiple=features.stride)


def _export_network(features: NetworkDescriptor) -> onnx.GraphProto:
    """Return the network's graph from torch's exporter, or refuse the network."""
    spec = features.spec()
    example = torch.zeros(1, 3, *(spec["fixed_size"] or odd_size(features.stride)))
    free = {} if spec["fixed_size"] else dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)
    try:
        with _silence():
            program = torch.onnx.export(
                _Maps(features).eval(),
                (example,),
                dynamo=True,
                dynamic_shapes=(free,),
                opset_version=OPSET,
            )
        assert program is not None
        graph = program.model_proto.graph
        if others := {node.op_type for node in graph.node if node.domain}:
            raise ValueError(f"{min(others)} is no standard operator")
    except Exception as error:  # the exporter raises many types
        if is_host_oom(cause := error.__cause__ or error):
            raise cause from None
        raise FvsvmError(
            f"Torch cannot export the network {spec['architecture']} ({first_line(cause)}): "
            "train with another features.network, or with a fixed features.input_size."
        ) from error
    for part in (*graph.node, *graph.initializer):  # they name this machine's source files
        part.ClearField("metadata_props")
    return graph


@contextmanager
def _silence() -> Iterator[None]:
    """Hide what the exporter prints, logs and warns about its own workings."""
    before, ignored = logging.root.manager.disable, io.StringIO()
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(ignored),
            redirect_stderr(ignored),
        ):
            yield
    finally:
        logging.disable(before)
