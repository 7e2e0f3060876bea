"""MERGED: The processes of one job, and what they say to each other.

Only a command joins them. Anywhere else there is one rank, and each function here does the plain
thing, even in a program that uses ``torch.distributed`` for its own ends. Every rank must make the
same calls in the same order.

End this process when another rank of its job has died.

A rank may work alone for an hour, or wait inside NCCL, which does not notice a death. So a thread
of each rank keeps in touch with the others.
"""

import os
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from fvsvm.runtime.devices import is_out_of_memory
from fvsvm.runtime.errors import FvsvmError, SharedError, error_message, first_line
from fvsvm.runtime.files import abandon_writing

# Seconds. A killed process closes its sockets at once, but a machine that fails just falls silent.
SILENCE = 55
_BEAT = 0.2
_GRACE = 5  # for this rank to follow another that leaves, as all do after an error that they share


def lost_touch(error: Exception | None) -> str:
    """Gloo's message has a place in its source before the cause, and advice after it."""
    cause = re.sub(r"^\[.*?\] |\. .*", "", first_line(error)) if error else "it has stopped"
    return (
        f"Rank {dist.get_rank()} lost touch with another rank ({cause}): look for that one's "
        "error, and run the command again."
    )


@contextmanager
def heartbeat() -> Iterator[None]:
    group = dist.new_group(backend="gloo", timeout=timedelta(seconds=SILENCE))
    leaving = threading.Event()
    thread = threading.Thread(target=_watch, args=(group, leaving), daemon=True)
    thread.start()
    try:
        yield
    finally:
        leaving.set()
        thread.join()
        dist.destroy_process_group(group)  # its threads must not outlive the interpreter


def _watch(group: Any, leaving: threading.Event) -> None:
    """All the ranks' threads stop at the same beat: the first in which any of them is leaving."""
    leavers = torch.zeros(1)
    try:
        while not leavers.item():
            dist.all_reduce(leavers.fill_(leaving.wait(_BEAT)), group=group)
        message, grace = lost_touch(None), _GRACE
    except RuntimeError as error:
        message, grace = lost_touch(error), 0
    if not leaving.wait(grace):
        try:
            os.write(2, f"\nError: {message}\n".encode())
        finally:
            abandon_writing()
            os._exit(1)


_LONGEST_WAIT = timedelta(days=7)  # while another rank encodes or writes. The heartbeat ends it
_STEP_WAIT = timedelta(minutes=30)  # for a sum in a step of SGD
_messages: Any = None  # a Gloo group, for Python objects and the CPU's tensors
_gpus: Any = None  # an NCCL group, for those of a GPU

T = TypeVar("T")


@contextmanager
def process_group() -> Iterator[None]:
    """Work as one with the default process group."""
    global _messages, _gpus
    _messages = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    try:
        with heartbeat():
            yield
            all_gather(None)  # nobody leaves while another still listens
    except SharedError as error:
        error.is_echo = not is_rank_zero()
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
        all_reduce(torch.zeros(1, device=own)).item()


def world_size() -> int:
    return 1 if _messages is None else dist.get_world_size()


def rank() -> int:
    return 0 if _messages is None else dist.get_rank()


def is_rank_zero() -> bool:
    return rank() == 0


def shard(total: int, unit: int = 1, of: int | None = None) -> slice:
    """The part of ``range(total)`` that falls to this rank, or to rank ``of``, in whole units."""
    units, number = -(-total // unit), rank() if of is None else of
    return slice(*(min(units * n // world_size() * unit, total) for n in (number, number + 1)))


def all_reduce(values: Tensor) -> Tensor:
    """Replace ``values`` by their sum over the ranks, which is the same on each."""
    if world_size() > 1:
        with _connected():
            dist.all_reduce(values, group=_gpus if values.is_cuda else _messages)
    return values


def gather_columns(own: Tensor, total: int, unit: int = 1) -> Tensor:
    """From each rank's ``shard`` of a matrix's columns to the whole."""
    if world_size() == 1:
        return own
    whole = own.new_empty(len(own), total)
    for number in range(world_size()):
        place = whole[:, shard(total, unit, number)]
        part = own.contiguous() if number == rank() else own.new_empty(place.shape)
        with _connected():
            dist.broadcast(part, number, _gpus if part.is_cuda else _messages)
        place.copy_(part)
    return whole


def broadcast(value: T, source: int = 0) -> T:
    """The value that rank ``source`` has."""
    box = [value]
    if world_size() > 1:
        with _connected():
            dist.broadcast_object_list(box, source, _messages)
    return box[0]


def all_gather(value: T) -> list[T]:
    values = [value] * world_size()
    if world_size() > 1:
        with _connected():
            dist.all_gather_object(values, value, _messages)
    return values


def relay(items: Iterable[T]) -> Iterator[T]:
    """Every rank's items, rank after rank, and one at a time. None is no item."""
    own = iter(items)
    for source in range(world_size()):
        while (
            item := broadcast(next(own, None) if source == rank() else None, source)
        ) is not None:
            yield item


@contextmanager
def failing_together() -> Iterator[None]:
    """Wait at the end for all ranks. If one was refused, all raise its error.

    The block itself must not talk to other ranks.
    """
    failure = None
    try:
        yield
    except (FvsvmError, OSError) as error:
        if world_size() == 1:
            raise
        failure = error
    for first in filter(None, all_gather(failure)):
        raise SharedError(error_message(first)) from first


def run_on_rank_zero(work: Callable[[], T]) -> T:
    """Its result, on every rank."""
    with failing_together():
        result = work() if is_rank_zero() else None
    return cast(T, broadcast(result))


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise FvsvmError(lost_touch(error)) from error
