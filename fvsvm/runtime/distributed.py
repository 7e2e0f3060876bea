"""The ranks of a job: collective operations, shared errors, and the watch for a dead rank.

Only a command joins ranks. Anywhere else there is one, and each function here does the plain
thing, even in a program that uses ``torch.distributed`` for its own ends. Every rank must make the
same calls in the same order.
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
_LONGEST_WAIT = timedelta(days=7)  # while another rank encodes or writes. The heartbeat ends it
_STEP_WAIT = timedelta(minutes=30)  # for a sum in a step of SGD
_gloo_group: Any = None  # for Python objects and the CPU's tensors
_nccl_group: Any = None  # for a GPU's tensors

T = TypeVar("T")


@contextmanager
def process_group() -> Iterator[None]:
    """Make the processes of torch's default group the ranks of this module, for a while."""
    global _gloo_group, _nccl_group
    _gloo_group = dist.new_group(backend="gloo", timeout=_LONGEST_WAIT)
    try:
        with _heartbeat():
            yield
            all_gather(None)  # nobody leaves while another still listens
    except SharedError as error:
        error.is_echo = not is_rank_zero()
        raise
    except BaseException:
        if _nccl_group is not None:
            _nccl_group.abort()  # or its orderly end would wait for a rank that is gone
        raise
    finally:
        dist.destroy_process_group(_gloo_group)  # its threads must not outlive the interpreter
        _gloo_group = _nccl_group = None


def join_gpus(own: torch.device) -> None:
    """Start NCCL with a first sum, now that the ranks are in step and their GPUs have room."""
    global _nccl_group
    torch.cuda.set_device(own)
    with _connected():
        _nccl_group = dist.new_group(backend="nccl", timeout=_STEP_WAIT)
        all_reduce(torch.zeros(1, device=own)).item()


def world_size() -> int:
    return 1 if _gloo_group is None else dist.get_world_size()


def rank() -> int:
    return 0 if _gloo_group is None else dist.get_rank()


def is_rank_zero() -> bool:
    return rank() == 0


def shard(total: int, unit: int = 1, of: int | None = None) -> slice:
    """Return the part of ``range(total)`` for this rank, or for rank ``of``, in whole units."""
    units, number = -(-total // unit), rank() if of is None else of
    return slice(*(min(units * n // world_size() * unit, total) for n in (number, number + 1)))


def all_reduce(values: Tensor) -> Tensor:
    """Replace ``values`` by their sum over the ranks, which is the same on each."""
    if world_size() > 1:
        with _connected():
            dist.all_reduce(values, group=_nccl_group if values.is_cuda else _gloo_group)
    return values


def gather_columns(own: Tensor, total: int, unit: int = 1) -> Tensor:
    """Return a whole matrix, from each rank's ``shard`` of its ``total`` columns."""
    if world_size() == 1:
        return own
    whole = own.new_empty(len(own), total)
    for number in range(world_size()):
        place = whole[:, shard(total, unit, number)]
        part = own.contiguous() if number == rank() else own.new_empty(place.shape)
        with _connected():
            dist.broadcast(part, number, _nccl_group if part.is_cuda else _gloo_group)
        place.copy_(part)
    return whole


def broadcast(value: T, source: int = 0) -> T:
    """Return the value that rank ``source`` has."""
    box = [value]
    if world_size() > 1:
        with _connected():
            dist.broadcast_object_list(box, source, _gloo_group)
    return box[0]


def all_gather(value: T) -> list[T]:
    """Return every rank's value, in the order of the ranks."""
    values = [value] * world_size()
    if world_size() > 1:
        with _connected():
            dist.all_gather_object(values, value, _gloo_group)
    return values


def relay(items: Iterable[T]) -> Iterator[T]:
    """Yield every rank's items on all ranks, rank after rank and one at a time. None is no item."""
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
    """Do the ``work`` on the first rank alone, and give all ranks its result or its error."""
    with failing_together():
        result = work() if is_rank_zero() else None
    return cast(T, broadcast(result))


@contextmanager
def _connected() -> Iterator[None]:
    """Turn the failure of a collective operation into an error that says a rank is lost."""
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise FvsvmError(_lost_touch_message(error)) from error


def _lost_touch_message(error: Exception | None) -> str:
    """Say that a rank is lost, with Gloo's cause but without its source line and its advice."""
    cause = re.sub(r"^\[.*?\] |\. .*", "", first_line(error)) if error else "it has stopped"
    return (
        f"Rank {dist.get_rank()} lost touch with another rank ({cause}): look for that one's "
        "error, and run the command again."
    )


@contextmanager
def _heartbeat() -> Iterator[None]:
    """End this process if another rank dies.

    A rank may work alone for an hour, or wait inside NCCL, which does not notice a death. So a
    thread of each rank keeps in touch with the others.
    """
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
    """Beat until any rank leaves or is lost, and then exit unless this one is leaving too."""
    leavers = torch.zeros(1)
    try:
        while not leavers.item():
            dist.all_reduce(leavers.fill_(leaving.wait(_BEAT)), group=group)
        message, grace = _lost_touch_message(None), _GRACE
    except RuntimeError as error:
        message, grace = _lost_touch_message(error), 0
    if not leaving.wait(grace):
        try:
            os.write(2, f"\nError: {message}\n".encode())
        finally:
            abandon_writing()
            os._exit(1)
