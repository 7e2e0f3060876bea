"""Commands as real processes, forked from one that has imported torch and Lightning already."""

import multiprocessing
import os
import runpy
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path

PATIENCE = 400  # seconds, after which a job has hung
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["fvsvm.cli.app", "fvsvm.cli.train", "fvsvm.training.lightning", "scipy.optimize"]
)


def _become(module, arguments, variables, logs):
    os.environ.update(variables)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job ignores it
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # and nohup ignores this one
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(logs / name, os.O_WRONLY), number)
    sys.argv[1:] = arguments
    runpy.run_module(module, run_name="__main__")


class Job:
    def __init__(self, module, *arguments, **variables):
        self._logs = Path(tempfile.mkdtemp(dir="."), "").absolute()
        for name in ("out", "err"):
            (self._logs / name).touch()
        given = module, list(map(str, arguments)), {k: str(v) for k, v in variables.items()}
        self._process = _CONTEXT.Process(target=_become, args=(*given, self._logs), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def signal(self, number):
        os.kill(self.pid, number)

    def errors(self):
        return (self._logs / "err").read_text()

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self._process.is_alive(), self.errors()
            assert time.monotonic() < deadline, self.errors()
            time.sleep(0.005)

    def finish(self):
        self._process.join(PATIENCE)
        assert not self._process.is_alive(), self.errors()
        return self._process.exitcode, (self._logs / "out").read_text(), self.errors()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def start_ranks(count, module, *arguments):
    """As a launcher would start them."""
    shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": count}
    return [Job(module, *arguments, LOCAL_RANK=n, NODE_RANK=0, **shared) for n in range(count)]
