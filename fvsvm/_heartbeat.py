"""End this process when another rank of its job has died.

A rank may work alone for an hour, or wait inside NCCL, which does not notice a death. So a thread
of each rank keeps in touch with the others.
"""

import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from fvsvm._errors import first_line
from fvsvm._files import abandon_writing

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
