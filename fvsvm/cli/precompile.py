"""Compile the later kernels of a first run in a second process, which puts them in Numba's cache.

Numba compiles one function at a time in a process, so a thread would gain nothing. The run never
waits for that process: it compiles whatever is not yet in the cache when it is needed.
"""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
import torch
from numba.core import event

from fvsvm.runtime import distributed
from fvsvm.runtime.machine import available_memory

_FEATURES = "fvsvm.nn.kernels", "fvsvm.features.kernels"
_ROOM = 4e9  # bytes that must be free, since the second process takes up to a quarter of that
# It ends within seconds, a tenth of which the garbage collector would take.
_PROGRAM = f"import gc; gc.disable(); from {__name__} import train_on_noise; train_on_noise()"


class _Starter(event.Listener):
    """Starts the ``process`` when Numba first compiles a kernel of the features for its cache."""

    process: subprocess.Popen[bytes] | None = None

    def on_start(self, compiling: event.Event) -> None:
        kernel, hidden = compiling.data["dispatcher"], subprocess.DEVNULL
        is_own = kernel.py_func.__module__.startswith(_FEATURES)
        if is_own and kernel.stats.cache_path and not self.process:
            variables = {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"}
            with suppress(OSError):  # no further process is allowed
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-c", _PROGRAM],
                    stdin=hidden,
                    stdout=hidden,
                    stderr=hidden,
                    env=os.environ | variables,
                )

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def compiling_ahead() -> Iterator[None]:
    """Let a second process compile during the block, if this one must and the machine has room."""
    if torch.get_num_threads() == 1 or distributed.world_size() > 1 or available_memory() < _ROOM:
        yield
        return
    starter = _Starter()
    try:
        with event.install_listener("numba:compile", starter):
            yield
    finally:
        if starter.process:
            starter.process.kill()
            starter.process.wait()


def train_on_noise() -> None:
    """Use the kernels that a run needs after those of its descriptors, in the same order."""
    if hasattr(os, "nice"):  # the run's threads wait for one another, so they come first
        os.nice(19)
    from fvsvm import FisherVectorEncoder, SVMClassifier

    sets = list(np.random.default_rng(0).random((40, 20, 80), np.float32))
    encoder = FisherVectorEncoder(gaussians=32, pca_dim=None, em_iterations=1, device="cpu")
    vectors = encoder.fit_transform(sets)  # long enough to train as those of photos do
    SVMClassifier(max_epochs=1, device="cpu").fit(vectors, np.arange(len(sets)) % 2)
