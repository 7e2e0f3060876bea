"""A pretend GPU: tensors that say they are on ``cuda:0``, and compute on the CPU.

As CUDA does, it refuses mixed devices, ``.numpy()`` and operators that have no CUDA kernel. It
rounds products to TF32 when told to, can run out of memory, and has Triton's interpreter run its
kernels. It cannot show a GPU's other rounding, missing dtypes, asynchrony or speed, nor NCCL.

``install`` changes torch for good, so it needs a process of its own, and torch's CUDA build.
"""

import math
import os
import warnings
import weakref
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._pytree import tree_map_only

aten = torch.ops.aten
GPU = torch.device("cuda", 0)
MIXED = "Expected all tensors to be on the same device"

# The products, and the places of their factors.
_FACTORS = {aten.mm: (0, 1), aten.bmm: (0, 1), aten.mv: (0, 1), aten.convolution: (0, 1)}
_FACTORS |= dict.fromkeys((aten.addmm, aten.addmm_, aten.baddbmm), (1, 2))
# The host needs their result, or its size.
_READ_BACK = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select}
_READ_BACK |= {aten._linalg_eigh, aten._unique2, aten.bincount, aten.repeat_interleave}
_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# Beside the pointwise operators, these take a CPU tensor of no dimensions as a number.
_TAKE_NUMBERS = {aten.fill_, aten.floor_divide, aten.masked_fill, aten.masked_fill_, aten.where}

_library = None  # its kernels last only as long as it does
_products = 0
_trace = None
_memory = SimpleNamespace(whole=8 << 30, unseen=0, held=None)


class Call(NamedTuple):
    """Of an operator that is no view."""

    name: str
    waits: bool  # whether the host waits for the device
    values: int  # bytes that it reads and writes
    multiplications: int = 0
    is_tf32: bool = False


@contextmanager
def traced():
    """Yield a list that gathers the calls."""
    global _trace
    _trace = []
    try:
        yield _trace
    finally:
        _trace = None


@contextmanager
def memory(whole, unseen=0):
    """So many bytes for new tensors, of which ``unseen`` seem free and are not."""
    before = vars(_memory).copy()
    _memory.whole, _memory.unseen, _memory.held = whole, unseen, {}
    try:
        yield
    finally:
        vars(_memory).update(before)


@contextmanager
def without_kernels():
    """A card that torch lists, but was not built for."""
    error = torch.AcceleratorError("CUDA error: no kernel image is available for execution\nMore.")
    with patch(f"{__name__}._dispatch", side_effect=error):
        yield


def products():
    """How many matrix products the device has made. Merely copying to it counts for nothing.

    A real GPU tells only how often it has allocated.
    """
    if _library is None:
        return torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    return _products


@contextmanager
def at_work():
    """Fail unless the block computes on the device."""
    before = products()
    yield
    assert products() > before, "Nothing was computed on the GPU."


class GpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=GPU,
        )
        tensor.on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return _dispatch(operator, args, dict(kwargs or {}))

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {GPU} device type tensor to numpy.")
        return self.detach().cpu().numpy()

    # Torch does the rest without dispatching, and would look for memory that is not there.

    def tolist(self):
        return self.cpu().tolist()

    def __getitem__(self, key):
        return super().__getitem__(_with_tensors(key))

    def __setitem__(self, key, value):
        super().__setitem__(_with_tensors(key), value)

    def __deepcopy__(self, memo):
        return self.clone()

    def __reduce_ex__(self, protocol):
        """A pickle remembers the device, as a real one does."""
        return GpuTensor, (self.on_host,)

    def __format__(self, spec):
        return format(self.cpu(), spec)

    def __repr__(self):
        return f"GpuTensor({self.on_host!r})"


def _with_tensors(key):
    if isinstance(key, tuple):
        return tuple(_with_tensors(part) for part in key)
    return torch.as_tensor(key) if isinstance(key, list | np.ndarray) else key


def _dispatch(operator, args, kwargs):
    global _products
    tensors = _tensors_in((args, tuple(kwargs.values())))
    if _mixes_devices(operator, args, tensors):
        raise RuntimeError(f"{operator}: {MIXED}, but found {GPU} and cpu.")
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(operator.name(), "CUDA"):
        raise NotImplementedError(f"{operator} has no CUDA kernel.")
    factors = _FACTORS.get(operator.overloadpacket, ())
    _products += bool(factors) and args[factors[0]].shape != (2, 2)  # not the probe of the device

    destination = torch.device(kwargs.get("device") or GPU)
    if "device" in kwargs:
        kwargs["device"] = torch.device("cpu")
    kwargs.pop("pin_memory", None)
    given = {id(_on_host(tensor)): tensor for tensor in tensors}

    def place(result):
        if operator._schema.is_mutable and id(result) in given:
            return _after_writing(given[id(result)])
        return result if destination.type == "cpu" else GpuTensor(_held(result))

    waits = _waits(operator, args, kwargs, destination)
    args, kwargs = _mapped(_on_host, args), {k: _mapped(_on_host, v) for k, v in kwargs.items()}
    is_tf32 = bool(factors) and args[factors[0]].dtype == torch.float32 and _takes_tf32(operator)
    if is_tf32:
        args = [_rounded(each) if n in factors else each for n, each in enumerate(args)]
    results = operator(*args, **kwargs)
    if _trace is not None and not operator.is_view:
        made = _tensors_in(results)
        depth = args[factors[0]].shape[-1] if factors else 0
        values = sum(_bytes(each) for each in (*tensors, *made))
        work = depth and depth * made[0].numel()
        _trace.append(Call(operator.name(), waits, values, work, is_tf32))
    return _mapped(place, results)


def _mapped(function, value):
    """Over the tensors in lists and tuples. Torch's own trees are several times slower."""
    if isinstance(value, list | tuple):
        return type(value)([_mapped(function, each) for each in value])
    return function(value) if isinstance(value, torch.Tensor) else value


def _tensors_in(value):
    found = []
    _mapped(found.append, value)
    return found


def _waits(operator, args, kwargs, destination):
    if operator is aten.copy_.default:
        is_queued = any(args[2:]) or kwargs.get("non_blocking")
        return args[0].is_cpu or (args[1].is_cpu and args[1].ndim > 0 and not is_queued)
    if operator.overloadpacket in _INDEXING:
        return any(i is not None and (i.is_cpu or i.dtype == torch.bool) for i in args[1])
    return operator.overloadpacket in _READ_BACK or destination.type == "cpu"


def _takes_tf32(operator):
    is_convolution = operator.overloadpacket is aten.convolution
    backend = torch.backends.cudnn.conv if is_convolution else torch.backends.cuda.matmul
    return backend.fp32_precision == "tf32"


def _rounded(values):
    """To the nearest number with 10 bits of fraction."""
    bits = (values.view(torch.int32) + (1 << 12)) & -(1 << 13)
    return bits.view(torch.float32).where(values.isfinite(), values)


def _bytes(tensor):
    sides = (side for side, stride in zip(tensor.shape, tensor.stride(), strict=True) if stride)
    return math.prod(sides) * tensor.element_size()


def _held(values):
    """Count its memory for as long as anything uses that."""
    storage, held = values.untyped_storage(), _memory.held
    if held is not None and id(storage) not in held:
        if storage.nbytes() > _free() - _memory.unseen:
            raise torch.OutOfMemoryError(
                "CUDA out of memory. Tried to allocate more than there is."
            )
        held[id(storage)] = storage.nbytes()
        weakref.finalize(storage, held.pop, id(storage))
    return values


def _free():
    return _memory.whole - sum(list((_memory.held or {}).values()))


def _on_host(tensor):
    return tensor.on_host if isinstance(tensor, GpuTensor) else tensor


def _mixes_devices(operator, args, tensors):
    on_cpu = [tensor for tensor in tensors if tensor.is_cpu]
    if not on_cpu or operator is aten.copy_.default:
        return False
    if operator.overloadpacket in _INDEXING:  # the indices, and a single value, may be on the CPU
        has_cpu_values = len(args) > 2 and args[2].is_cpu and args[2].numel() > 1
        return args[0].is_cpu or has_cpu_values
    takes_numbers = torch.Tag.pointwise in operator.tags or operator.overloadpacket in _TAKE_NUMBERS
    writes_to_cpu = operator._schema.is_mutable and tensors[0].is_cpu
    return writes_to_cpu or not takes_numbers or any(tensor.ndim for tensor in on_cpu)


def _after_writing(tensor):
    """An operator that works in place may have changed the shape too."""
    values = _on_host(tensor)
    if (tensor.shape, tensor.stride()) != (values.shape, values.stride()):
        with no_dispatch():
            tensor.data = GpuTensor(values)
    return tensor


def _allocator(operator):
    def allocate(*args, device=None, pin_memory=None, **kwargs):
        values = operator(*args, device="cpu", **kwargs)
        if values.is_floating_point():
            values.fill_(torch.nan)  # so that reading what was never written shows
        return GpuTensor(_held(values))

    return allocate


def _interpret_triton():
    os.environ["TRITON_INTERPRET"] = "1"
    from triton.runtime.interpreter import InterpretedFunction

    run = InterpretedFunction.run

    def on_host(kernel, *args, **kwargs):
        tensors = [each for each in args if isinstance(each, torch.Tensor)]
        if any(each.is_cpu for each in tensors):
            raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        if _trace is not None:
            _trace.append(Call(f"triton::{kernel.__name__}", False, sum(map(_bytes, tensors))))
        return run(kernel, *map(_on_host, args), **kwargs)

    InterpretedFunction.run = on_host


def install():
    """Every tensor on a GPU starts at one of two allocators, which all threads share."""
    global _library
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # a real one stays out of it
    _library = torch.library.Library("aten", "IMPL")
    warnings.filterwarnings("ignore", "Warning only once for all operators")  # torch 2.11's
    for operator in (aten.empty.memory_format, aten.empty_strided.default):
        _library.impl(operator, _allocator(operator), "CUDA", allow_override=True)
    torch._C._ensureCUDADeviceGuardSet()
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # `.data =` loses the class
    torch.backends.cudnn.enabled = False

    answers = {
        "_exchange_device": 0,
        "_lazy_init": None,
        "_maybe_exchange_device": 0,
        "current_device": 0,
        "device_count": 1,
        "empty_cache": None,
        "get_device_capability": (9, 0),
        "get_device_name": "Pretend GPU",
        "get_rng_state_all": [],
        "init": None,
        "is_available": True,
        "is_current_stream_capturing": False,
        "memory_allocated": 0,
        "memory_reserved": 0,
        "set_device": None,
        "set_rng_state_all": None,
        "synchronize": None,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, _always(answer))
    torch._C._cuda_clearCublasWorkspaces = _always(None)
    torch.cuda.mem_get_info = lambda *_: (_free(), _memory.whole)
    _interpret_triton()

    # Checkpoints are read onto the CPU, by an unpickler that knows no `GpuTensor`.
    save = torch.save
    torch.save = lambda state, *rest, **options: save(
        tree_map_only(GpuTensor, _on_host, state), *rest, **options
    )

    # Pinning needs a driver, and `torch.tensor` copies to its device without dispatching.
    empty, tensor = torch.empty, torch.tensor
    torch.Tensor.pin_memory = lambda self: self.clone()
    torch.empty = lambda *args, pin_memory=False, **kwargs: empty(*args, **kwargs)
    torch.tensor = lambda *args, device=None, **kwargs: tensor(*args, **kwargs).to(device)


def _always(answer):
    return lambda *args, **kwargs: answer
