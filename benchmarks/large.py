"""How much time, memory and disk does a large set take, beside one pass of a plain loop?

    python benchmarks/large.py data=folder data.root=PHOTOS features=fv_small threads=1

It makes a whole run from a cold cache. The peer's pass is over the training and validation samples.
It is timed on one thread after the run, on some random vectors in memory, and scaled up.
"""

import contextlib
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers import plain_loop
from safetensors import safe_open
from threadpoolctl import threadpool_limits

PEER_SAMPLES = 4096


def peer_seconds(samples: int, classes: int, dimension: int) -> float:
    x = np.random.default_rng(0).standard_normal((PEER_SAMPLES, dimension), np.float32)
    start = time.perf_counter()
    plain_loop(x, np.arange(PEER_SAMPLES) % classes, x[:1], eta=1, passes=1)
    return (time.perf_counter() - start) * samples / PEER_SAMPLES


def size_of(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # the run is at work in it
                total += Path(parent, name).stat().st_size
    return total


def train(settings: list[str], folder: Path) -> tuple[float, int]:
    """Return its seconds, and the most disk that it took."""
    folders = f"output_dir={folder}/run", f"cache_dir={folder}/cache"
    command, start = [sys.executable, "-m", "fvsvm.train", *folders, *settings], time.perf_counter()
    run, disk = subprocess.Popen(command), 0
    while run.poll() is None:
        time.sleep(0.5)
        disk = max(disk, size_of(folder))
    if run.returncode:
        sys.exit(run.returncode)
    return time.perf_counter() - start, disk


def dimension_of(model: Path) -> int:
    with safe_open(model, "np") as file:
        names = file.keys()
        weights = [name for name in names if name.split(".")[2:] == ["weight"]]
        return sum(file.get_slice(name).get_shape()[1] for name in weights)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        seconds, disk = train(sys.argv[1:], Path(scratch))
        metrics = json.loads(Path(scratch, "run/metrics.json").read_text())
        dimension = dimension_of(Path(scratch, "run/model.safetensors"))
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024  # Linux counts in KiB
    samples = metrics["samples"]["train"] + metrics["samples"].get("val", 0)
    threadpool_limits(1)
    peer = np.median([peer_seconds(samples, metrics["classes"], dimension) for _ in range(3)])
    training = metrics["seconds"]["sgd"]
    print(f"training {training:.0f} s, {training / peer:.2f} of the peer's pass ({peer:.0f} s)")
    print(f"time     {seconds:.0f} s")
    print(f"memory   {peak / 1e9:.2f} GB")
    print(f"disk     {disk / 1e9:.2f} GB")


if __name__ == "__main__":
    main()
