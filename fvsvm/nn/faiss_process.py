"""Train centroids with faiss, in a process that never imports torch.

Each of the two brings its own OpenMP, and on macOS and Windows those abort a process that starts
both. This file is also that process's program. It is not started through ``multiprocessing``, which
would run the caller's script again, and which a pool's worker may not use.
"""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import numpy as np

from fvsvm.runtime.errors import FvsvmError

BITS = 8
_ITERATIONS = 10

# From blocks of columns (N, M · G) to the centroids (M · 256 · G,) of each.
Trainer = Callable[[list[np.ndarray]], list[np.ndarray]]


@contextmanager
def faiss_trainer(group: int, seed: int) -> Iterator[Trainer]:
    """Start the process and yield its ``Trainer``, which gives each block of a call a thread."""
    command = [sys.executable, "-P", "-m", __name__, str(group), str(seed % (1 << 31))]
    paths = os.pathsep.join(map(str, sys.path))
    variables = os.environ | {"PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    variables["OPENBLAS_NUM_THREADS"] = "1"
    with tempfile.TemporaryFile() as errors:
        pipe = subprocess.PIPE
        process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=errors, env=variables)

        def train(blocks: list[np.ndarray]) -> list[np.ndarray]:
            assert process.stdin
            assert process.stdout
            try:
                pickle.dump(blocks, process.stdin)
                process.stdin.flush()
                return pickle.load(process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                process.kill()
                errors.seek(0)
                said = errors.read().decode(errors="replace").strip().splitlines()
                cause = said[-1] if said else f"status {process.wait()}"
                raise FvsvmError(
                    f"The process that trains the quantizer has ended ({cause}): check the free "
                    "memory and the install of faiss, or use compression=sq8."
                ) from error

        try:
            yield train
        finally:
            process.kill()
            with suppress(OSError):
                process.communicate()  # closes the pipes


def _serve(group: int, seed: int) -> None:
    """Train the blocks that come in until the pipe closes, as when the parent is killed."""
    import faiss

    # Left alone, faiss skips BLAS on problems this small and trains many times more slowly.
    faiss.cvar.distance_compute_blas_threshold = 1

    def train(columns: np.ndarray) -> np.ndarray:
        quantizer = faiss.ProductQuantizer(columns.shape[1], columns.shape[1] // group, BITS)
        quantizer.cp.niter, quantizer.cp.seed = _ITERATIONS, seed
        quantizer.cp.min_points_per_centroid = 1  # or it warns once per sub-quantizer
        quantizer.train(columns)
        return faiss.vector_to_array(quantizer.centroids)

    with suppress(EOFError):
        while blocks := pickle.load(sys.stdin.buffer):
            with ThreadPoolExecutor(len(blocks)) as pool:
                pickle.dump(list(pool.map(train, blocks)), sys.stdout.buffer)
            sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve(*map(int, sys.argv[1:]))
