"""Write an ONNX graph as expressions: ``g.Sqrt(x * x + 1)`` adds three nodes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

OPSET = 18  # the first in which Resize antialiases
FLOAT, DOUBLE, INT64, BOOL, UINT8 = (
    TensorProto.FLOAT,
    TensorProto.DOUBLE,
    TensorProto.INT64,
    TensorProto.BOOL,
    TensorProto.UINT8,
)
# Any other operator gives the type of its first input.
_RESULTS = {"Shape": INT64, "ArgMax": INT64, "Equal": BOOL, "Greater": BOOL, "Less": BOOL}


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. A number or an array beside it takes its type."""

    graph: "Graph"
    name: str
    dtype: int

    def __add__(self, other: Any) -> "Value":
        return self.graph.Add(self, self.alike(other))

    def __sub__(self, other: Any) -> "Value":
        return self.graph.Sub(self, self.alike(other))

    def __mul__(self, other: Any) -> "Value":
        return self.graph.Mul(self, self.alike(other))

    def __truediv__(self, other: Any) -> "Value":
        return self.graph.Div(self, self.alike(other))

    def __mod__(self, other: Any) -> "Value":
        return self.graph.Mod(self, self.alike(other))

    def __matmul__(self, other: Any) -> "Value":
        return self.graph.MatMul(self, self.alike(other))

    def __lt__(self, other: Any) -> "Value":
        return self.graph.Less(self, self.alike(other))

    def __gt__(self, other: Any) -> "Value":
        return self.graph.Greater(self, self.alike(other))

    def __getitem__(self, index: Any) -> "Value":
        """Index the first axis by a number, or by an array of them."""
        return self.graph.Gather(self, index)

    def alike(self, other: Any) -> "Value":
        """Return ``other`` as a value of the graph. A number or an array takes this one's type."""
        return other if isinstance(other, Value) else self.graph.constant(other, self.dtype)

    def to(self, dtype: int) -> "Value":
        return self if dtype == self.dtype else self.graph.Cast(self, to=dtype)

    def at_least(self, other: Any) -> "Value":
        other = self.alike(other)
        if self.dtype == INT64:  # whose Max and Min ONNX Runtime 1.22 gets wrong past 2**31
            return self.graph.Where(self < other, other, self)
        return self.graph.Max(self, other)

    def at_most(self, other: Any) -> "Value":
        other = self.alike(other)
        if self.dtype == INT64:
            return self.graph.Where(self > other, other, self)
        return self.graph.Min(self, other)

    def reshape(self, *shape: int) -> "Value":
        """Return the value in another ``shape``, where a side of 0 stays as it is."""
        return self.graph.Reshape(self, shape)

    def permute(self, *axes: int) -> "Value":
        return self.graph.Transpose(self, perm=axes)

    def sum(self, *axes: int, keepdims: bool = False) -> "Value":
        return self.graph.ReduceSum(self, axes, keepdims=keepdims)


class Graph:
    """A builder of an ``onnx.GraphProto``, with each standard operator as a method of its name."""

    def __init__(self, proto: onnx.GraphProto) -> None:
        self._proto = proto
        self._numbers: dict[str, Iterator[int]] = defaultdict(count)

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        if not onnx.defs.has(operator):
            raise AttributeError(operator)
        return partial(self._node, operator)

    def input(self, name: str, dtype: int, shape: Sequence[int | str]) -> Value:
        self._proto.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return Value(self, name, dtype)

    def output(self, name: str, value: Value, shape: Sequence[int] | None = None) -> None:
        self._proto.node.append(helper.make_node("Identity", [value.name], [name]))
        self._proto.output.append(helper.make_tensor_value_info(name, value.dtype, shape))

    def constant(self, values: Any, dtype: int | None = None) -> Value:
        array = values.numpy(force=True) if isinstance(values, Tensor) else np.asarray(values)
        if dtype is not None:
            array = array.astype(helper.tensor_dtype_to_np_dtype(dtype), copy=False)
        tensor = numpy_helper.from_array(array, self._name("constant"))
        self._proto.initializer.append(tensor)
        return Value(self, tensor.name, tensor.data_type)

    def stack(self, body: Callable[[Value], Sequence[Value]], rows: Value) -> list[Value]:
        """Run ``body`` on each of the ``rows``, and stack each of its results.

        There must be a row, and a result must have one shape for all of them.
        """
        trips, outer = self.Shape(rows)[0], self._proto
        self._proto = inner = onnx.GraphProto(name=self._name("body"))
        number = self.input(self._name("number"), INT64, [])
        self.output(self._name("goes_on"), self.input(self._name("goes_on"), BOOL, []), [])
        results = body(rows[number])
        for result in results:
            self.output(self._name("result"), result)
        self._proto = outer
        stacked = [Value(self, self._name("Loop"), result.dtype) for result in results]
        names = [each.name for each in stacked]
        outer.node.append(helper.make_node("Loop", [trips.name, ""], names, body=inner))
        return stacked

    def inline(self, other: onnx.GraphProto, argument: Value) -> Value:
        """Apply a graph of one input and one output."""
        other = onnx.compose.add_prefix_graph(other, self._name("inlined") + ".", inplace=True)
        (given,), (result,) = other.input, other.output
        self._proto.node.append(helper.make_node("Identity", [argument.name], [given.name]))
        self._proto.node.extend(other.node)
        self._proto.initializer.extend(other.initializer)
        return Value(self, result.name, result.type.tensor_type.elem_type)

    def _node(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Add a node. An input of None is left out, and any other plain one becomes a constant."""
        values = [x if isinstance(x, Value | None) else self.constant(x) for x in inputs]
        names, name = [value.name if value else "" for value in values], self._name(operator)
        self._proto.node.append(helper.make_node(operator, names, [name], name, **attributes))
        typed = [value for value in values if value][1 if operator == "Where" else 0]
        return Value(self, name, attributes.get("to") or _RESULTS.get(operator, typed.dtype))

    def _name(self, kind: str) -> str:
        """Number each kind from 0, so that a user of WebGPU can name the Resize nodes."""
        return f"{kind}_{next(self._numbers[kind])}"
