"""The entry point of a command's process, which a signal ends at once."""

import atexit
import gc
import io
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

import psutil

from fvsvm.runtime.errors import interrupted
from fvsvm.runtime.files import abandon_writing

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


def main(name: str) -> None:
    """Run the command ``name``, and exit at once on SIGINT, SIGTERM or SIGHUP.

    No file is ever half written, so a signal needs no unwinding. An exception from its handler
    could be swallowed by an import, a finaliser or Numba's compiler.
    """
    stopping = threading.RLock()

    def stop(number: int, _: FrameType | None = None) -> None:
        stopping.acquire()  # for good, so that only one thread speaks
        try:
            if os.environ.get("LOCAL_RANK", os.environ.get("SLURM_LOCALID", "0")) == "0":
                os.write(2, f"\n{interrupted(name)}\n".encode())
            for rank in psutil.Process().children():
                with suppress(psutil.Error):
                    rank.terminate()
        finally:
            abandon_writing()
            os._exit(128 + number)

    numbers = [n for n in _STOP_SIGNALS if signal.getsignal(n) != signal.SIG_IGN]
    for number in numbers:
        signal.signal(number, stop)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a file's name need not be valid text
        sys.stdout.reconfigure(errors="backslashreplace")
    atexit.register(gc.freeze)  # or the exit would search all that is left for cycles
    with _also_on_a_thread(numbers, stop):
        from fvsvm.cli.app import run

        run(name)


@contextmanager
def _also_on_a_thread(numbers: Collection[int], stop: Callable[[int], None]) -> Iterator[None]:
    """Call ``stop`` from a thread when one of these signals arrives.

    Python runs no handler while the main thread waits in a library, as it does for a rank.
    """
    reader, writer = socket.socketpair()
    writer.setblocking(False)

    def listen() -> None:
        with reader:
            while received := reader.recv(1):
                if received[0] in numbers:
                    stop(received[0])

    threading.Thread(target=listen, daemon=True).start()
    if hasattr(os, "register_at_fork"):  # a forked worker's signals are its own
        os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    with writer:
        before = signal.set_wakeup_fd(writer.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(before)
