"""The processes of one job, and what they say to each other.

Only a command joins them. Anywhere else there is one rank, and each function here does the plain
thing, even in a program that uses ``torch.distributed`` for its own ends. Every rank must make the
same calls in the same order.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from fvsvm._errors import FvsvmError, SharedError, explain
from fvsvm._heartbeat import heartbeat, lost_touch
from fvsvm._out_of_memory import is_out_of_memory

_LONGEST_WAIT = timedelta(days=7)  # while another rank encodes or writes. The heartbeat ends it
_STEP_WAIT = timedelta(minutes=30)  # for a sum in a step of SGD
_messages: Any = None  # a Gloo group, for Python objects and the CPU's tensors
_gpus: Any = None  # an NCCL group, for those of a GPU

T = TypeVar("T")


@contextmanager
def joined() -> Iterator[None]:
    """Work as one with the default process group."""
    global _messages, _gpus
    _messages = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    try:
        with heartbeat():
            yield
            gather(None)  # nobody leaves while another still listens
    except SharedError as error:
        error.is_echo = not is_leader()
        raise
    except BaseException:
        if _gpus is not None:
            _gpus.abort()  # or its orderly end would wait for a rank that is gone
        raise
    finally:
        dist.destroy_process_group(_messages)  # its threads must not outlive the interpreter
        _messages = _gpus = None


def join_gpus(own: torch.device) -> None:
    """NCCL starts with its first sum, which must come while the ranks are in step and have room."""
    global _gpus
    torch.cuda.set_device(own)
    with _connected():
        _gpus = dist.new_group(backend="nccl", timeout=_STEP_WAIT)
        add_up(torch.zeros(1, device=own)).item()


def count() -> int:
    return 1 if _messages is None else dist.get_world_size()


def rank() -> int:
    return 0 if _messages is None else dist.get_rank()


def is_leader() -> bool:
    return rank() == 0


def share(total: int, unit: int = 1, of: int | None = None) -> slice:
    """The part of ``range(total)`` that falls to this rank, or to rank ``of``, in whole units."""
    units, number = -(-total // unit), rank() if of is None else of
    return slice(*(min(units * n // count() * unit, total) for n in (number, number + 1)))


def add_up(values: Tensor) -> Tensor:
    """Replace ``values`` by their sum over the ranks, which is the same on each."""
    if count() > 1:
        with _connected():
            dist.all_reduce(values, group=_gpus if values.is_cuda else _messages)
    return values


def join_columns(own: Tensor, total: int, unit: int = 1) -> Tensor:
    """From each rank's ``share`` of a matrix's columns to the whole."""
    if count() == 1:
        return own
    whole = own.new_empty(len(own), total)
    for number in range(count()):
        place = whole[:, share(total, unit, number)]
        part = own.contiguous() if number == rank() else own.new_empty(place.shape)
        with _connected():
            dist.broadcast(part, number, _gpus if part.is_cuda else _messages)
        place.copy_(part)
    return whole


def agree(value: T, source: int = 0) -> T:
    """The value that rank ``source`` has."""
    box = [value]
    if count() > 1:
        with _connected():
            dist.broadcast_object_list(box, source, _messages)
    return box[0]


def gather(value: T) -> list[T]:
    values = [value] * count()
    if count() > 1:
        with _connected():
            dist.all_gather_object(values, value, _messages)
    return values


def relay(items: Iterable[T]) -> Iterator[T]:
    """Every rank's items, rank after rank, and one at a time. None is no item."""
    own = iter(items)
    for source in range(count()):
        while (item := agree(next(own, None) if source == rank() else None, source)) is not None:
            yield item


@contextmanager
def together() -> Iterator[None]:
    """Wait at the end for all ranks. If one was refused, all raise its error.

    The block itself must not talk to other ranks.
    """
    failure = None
    try:
        yield
    except (FvsvmError, OSError) as error:
        if count() == 1:
            raise
        failure = error
    for first in filter(None, gather(failure)):
        raise SharedError(explain(first)) from first


def leader_does(work: Callable[[], T]) -> T:
    """Its result, on every rank."""
    with together():
        result = work() if is_leader() else None
    return cast(T, agree(result))


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise FvsvmError(lost_touch(error)) from error
