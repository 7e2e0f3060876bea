"""A frozen copy of a user's module or function, and a checksum of its code and weights.

``copy.deepcopy`` leaves a function as it is, and so the copy would share whatever a function, or a
module's hook, has captured. Here a function is copied with its closure and the globals it reads.
"""

import copy
import dis
import hashlib
import operator
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.jit import ScriptModule

from fvsvm.features.config import name_of_network

_ATOMS = type(None), bool, int, float, complex, str, bytes
_WEIGHTS = Tensor, ScriptModule  # a scripted module shows nothing of its inside but its weights
_LIBRARIES = sysconfig.get_path("stdlib"), f"{Path(__file__).parents[2]}/"
_OPAQUE = "opaque"  # the label of what can be neither read nor copied, such as a lock


class Snapshot:
    """A network as it was when this was made, in evaluation mode, which any thread may call.

    Each of its tensors goes through ``convert``. Its filters and its images are in ``layout``.
    What was compiled runs uncompiled, since each size of image would be compiled again.
    """

    network: Any
    _originals: dict[Any, Any]  # the user's function for each copy of one

    def __init__(
        self, network: Any, convert: Callable[[Tensor], Tensor], layout: torch.memory_format
    ) -> None:
        def laid_out(tensor: Tensor) -> Tensor:
            return convert(tensor.to(memory_format=layout) if tensor.ndim == 4 else tensor)

        root, earlier = network, {}
        if isinstance(network, Snapshot):
            root, earlier = network.network, network._originals
        self.network, copies = _copy(root, lambda each: _cloned(each, laid_out))
        self._originals = {new: earlier.get(old, old) for old, new in copies.items()}
        self._layout, self.__name__ = layout, name_of_network(network)
        for module in modules_in(self.network):
            with suppress(NotImplementedError):  # an exported program has one mode
                module.eval()
        self._weights = [item for item, _ in _walk(self.network) if isinstance(item, _WEIGHTS)]
        self._idle: list[Any] = []

    def __call__(self, images: Tensor) -> Any:
        """Run a replica that no other thread is using, since a network may store its activations.

        The replicas share their weights.
        """
        try:
            replica = self._idle.pop()
        except IndexError:
            replica, _ = _copy(self.network, lambda each: each)
        with torch.no_grad():
            found = replica(images.contiguous(memory_format=self._layout))
        if not torch.compiler.is_compiling():  # an export may have left fake tensors in it
            self._idle.append(replica)
        return found

    def __repr__(self) -> str:
        return f"<a frozen copy of {self.__name__}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle as the bare network on the CPU, with the functions that pickle finds by name."""
        memo = {id(item): item for item, label in _walk(self.network) if label is _OPAQUE}
        memo |= {id(each): _cloned(each, Tensor.cpu) for each in self._weights}
        memo |= {id(new): old for new, old in self._originals.items()}
        return operator.getitem, ([copy.deepcopy(self.network, memo)], 0)

    def tensors(self) -> list[Tensor]:
        """Return all its weights, buffers and captured tensors."""
        return [tensor for each in self._weights for tensor in _tensors_of(each)]

    def converted(self, convert: Callable[[Tensor], Tensor]) -> "Snapshot":
        """Return it with each tensor converted, as by a move to a device."""
        is_same = all(convert(tensor) is tensor for tensor in self.tensors())
        return self if is_same else Snapshot(self, convert, self._layout)

    def checksum(self) -> str:
        """Return a hash of its code, attributes and weights, which is the same in any process.

        An installed library's code counts only by its names.
        """
        found = hashlib.sha256()
        for item, label in _walk(self.network, with_classes=True):
            found.update(f"{label!r}\n".encode())
            for tensor in _tensors_of(item) if isinstance(item, _WEIGHTS) else ():
                plain = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
                found.update(f"{tensor.dtype}{tensor.shape}".encode())
                found.update(plain.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
        return found.hexdigest()[:32]


def modules_in(network: Any) -> list[nn.Module]:
    """Return the modules that a network is or holds, each before those within it."""
    root = network.network if isinstance(network, Snapshot) else network
    return [item for item, _ in _walk(root) if isinstance(item, nn.Module)]


def _tensors_of(weights: Any) -> list[Tensor]:
    return [weights] if isinstance(weights, Tensor) else [*weights.parameters(), *weights.buffers()]


@torch.no_grad()
def _cloned(weights: Any, convert: Callable[[Tensor], Tensor]) -> Any:
    """Return a converted copy of a tensor or a scripted module, which takes no gradient."""
    if isinstance(weights, Tensor):
        tensor = convert(weights.detach().clone())
        return nn.Parameter(tensor, False) if isinstance(weights, nn.Parameter) else tensor
    module = copy.deepcopy(weights)
    for tensor in _tensors_of(module):
        tensor.data = convert(tensor.data)
    return module


def _copy(root: Any, weights: Callable[[Any], Any]) -> tuple[Any, dict[Any, Any]]:
    """Return a deep copy, with ``weights`` applied to each tensor, and each function's copy."""
    items = list(_walk(root))
    memo: dict[int, Any] = {}
    functions: dict[Any, Any] = {}
    for item, label in items:
        if isinstance(item, _WEIGHTS):
            memo[id(item)] = weights(item)
        elif label is _OPAQUE:
            memo[id(item)] = item
        elif label is FunctionType:  # empty at first, since it may capture what holds it
            scope = item.__globals__
            if not _is_library(item.__code__.co_filename):
                scope = memo.setdefault(id(scope), {k: scope[k] for k in scope if k[:2] == "__"})
            cells = tuple(memo.setdefault(id(each), CellType()) for each in item.__closure__ or ())
            memo[id(item)] = functions[item] = FunctionType(item.__code__, scope, None, None, cells)
    for item, _ in reversed(items):
        if (inner := _uncompiled(item)) is not item:
            memo[id(item)] = copy.deepcopy(inner, memo)
    for old, new in functions.items():
        captured = copy.deepcopy(_captured(old), memo)
        cells, names, new.__defaults__, new.__kwdefaults__, new.__dict__ = captured
        new.__globals__.update(names)
        for number, value in cells.items():
            new.__closure__[number].cell_contents = value
    return copy.deepcopy(root, memo), functions


def _walk(root: Any, with_classes: bool = False) -> Iterator[tuple[Any, object]]:
    """Yield each object that ``root`` holds, with a label. The labels in order describe it all.

    What is met again is yielded as None, with its number.
    """
    seen: dict[int, tuple[int, Any]] = {}  # which keeps each alive, so that no id is used again
    pending = [root]
    while pending:
        item = pending.pop()
        if type(item) in _ATOMS:
            yield item, (hashlib.sha256(item).digest() if type(item) is bytes else item,)
        elif type(item) in (tuple, frozenset):  # whether equal ones are one object is chance
            yield item, (type(item), len(item))
            pending += reversed(item) if type(item) is tuple else sorted(item, key=repr)
        elif id(item) in seen:
            yield None, seen[id(item)][0]
        else:
            seen[id(item)] = len(seen), item
            label, parts = _parts(item, with_classes)
            yield item, label
            pending.append(tuple(parts))


def _parts(item: Any, with_classes: bool) -> tuple[object, list[Any]]:
    """Return an object's label, and the objects that it is made of."""
    if (inner := _uncompiled(item)) is not item:
        return "compiled", [inner]
    if isinstance(item, Tensor):
        return Tensor, []
    if isinstance(item, ScriptModule):  # without the numbers that tell equal classes apart
        return re.sub(
            r"___torch_mangle_\d+\.| # .*", "", str(getattr(item, "inlined_graph", ""))
        ), []
    if isinstance(item, ModuleType):
        return _OPAQUE, [item.__name__]
    if isinstance(item, type):
        return item.__qualname__, _class_parts(item) if with_classes else []
    if isinstance(item, CodeType):
        return item.co_code, [item.co_names, item.co_varnames, item.co_consts]
    if isinstance(item, FunctionType):
        home, name = sys.modules.get(item.__module__), item.__name__
        if _is_installed(home) and getattr(home, name, None) is item:
            return (item.__module__, name), []
        return FunctionType, [item.__code__, *_captured(item)]
    if isinstance(item, MethodType):  # its function is not copied, any more than a class is
        return MethodType, [item.__self__, *[item.__func__] * with_classes]
    if type(item) is dict:
        return dict, [*item.items()]
    if type(item) in (list, set):
        return type(item), item if type(item) is list else sorted(item, key=repr)
    try:
        reduced = item.__reduce_ex__(4)
    except Exception:  # each type refuses in its own way
        if not hasattr(type(item), "__deepcopy__"):
            return _OPAQUE, [type(item).__qualname__]
        reduced = type(item), (), getattr(item, "__dict__", None)
    if isinstance(reduced, str):
        return reduced, []
    parts = [tuple(each) if isinstance(each, Iterator) else each for each in reduced]
    if isinstance(item, nn.Module) and len(parts) > 2 and isinstance(state := parts[2], dict):
        # The keys of its hooks count all the hooks of the process.
        parts[2] = {
            name: [*value.values()] if "_hooks" in name and isinstance(value, dict) else value
            for name, value in state.items()
        }
    return object, parts


def _class_parts(kind: type) -> list[Any]:
    """Return a class's bases and, unless it is a library's, its methods and constants."""
    parts: list[Any] = [kind.__bases__]
    if not _is_installed(sys.modules.get(kind.__module__)):
        for name, value in vars(kind).items():
            value = value.fget if isinstance(value, property) else getattr(value, "__func__", value)
            if isinstance(value, FunctionType) or not name.startswith("__"):
                parts.append((name, value))
    return parts


def _captured(function: Any) -> tuple[Any, ...]:
    """Return a function's filled cells by number, its globals, its defaults and its attributes."""
    cells = {}
    for number, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):
            cells[number] = cell.cell_contents
    code, scope = function.__code__, function.__globals__
    names = () if _is_library(code.co_filename) else _global_names(code)
    used = {name: scope[name] for name in names if name in scope}
    return cells, used, function.__defaults__, function.__kwdefaults__, vars(function)


def _global_names(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield step.argval
        elif isinstance(step.argval, CodeType):
            yield from _global_names(step.argval)


def _uncompiled(item: Any) -> Any:
    """Return what ``torch.compile`` has wrapped, or else the item."""
    if isinstance(item, FunctionType):
        is_wrapper = item.__globals__.get("__name__") == "torch._dynamo.eval_frame"
        return getattr(item, "_torchdynamo_orig_callable", item) if is_wrapper else item
    return item._orig_mod if type(item).__name__ == "OptimizedModule" else item


def _is_installed(module: ModuleType | None) -> bool:
    """Return True for a Python module that is built in or a library's."""
    is_built_in = getattr(module, "__name__", None) in sys.builtin_module_names
    return is_built_in or _is_library(getattr(module, "__file__", None) or "")


def _is_library(file: str) -> bool:
    """Return True for a source file of Python, of an installed package or of fvsvm."""
    return file.startswith((*_LIBRARIES, "<frozen")) or bool(
        re.search("(site|dist)-packages", file)
    )
