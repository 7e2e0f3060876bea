"""A whole run from a cold cache, beside one pass of SGDClassifier and beside its own forecasts.

    python benchmarks/large.py data=folder data.root=PHOTOS features=fv_small threads=1
    python benchmarks/large.py --classes 10000 threads=1

`--classes` draws 20 vectors of 128 dimensions around each of so many centres. The peer's pass is
over the training and validation samples. It is timed on one thread after the run, on
some samples and classes, and scaled up by both.
"""

import argparse
import json
import re
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from sgd import ETA, make_vectors
from sklearn.linear_model import SGDClassifier
from threadpoolctl import threadpool_limits

from fvsvm.store._cache import size_of

PEER_VALUES, PEER_CLASSES = 1 << 26, 40
UNITS = {"s": 1, "min": 60, "h": 3600, "MB": 1e-3, "GB": 1}


def write_vectors(path: Path, classes: int) -> None:
    random, y = np.random.default_rng(0), np.arange(classes).repeat(20)
    centres = random.standard_normal((classes, 128), np.float32)
    np.savez(path, x=centres[y] + 2 * random.standard_normal((len(y), 128), np.float32), y=y)


def peer_seconds(samples: int, classes: int, dimension: int) -> float:
    count, some = min(samples, PEER_VALUES // dimension), min(classes, PEER_CLASSES)
    x, y = make_vectors(count, some, dimension)
    svm = SGDClassifier(penalty=None, learning_rate="constant", eta0=ETA, max_iter=1, tol=None)
    start = time.perf_counter()
    svm.fit(x, y)
    return (time.perf_counter() - start) * samples / count * classes / some


def train(settings: list[str], folder: Path) -> tuple[list[tuple[float, str]], float, int]:
    """Return its notes, each after its time, and its seconds and the most disk that it took."""
    folders = f"output_dir={folder}/run", f"cache_dir={folder}/cache"
    command, start = [sys.executable, "-m", "fvsvm.train", *folders, *settings], time.perf_counter()
    run, notes, disk = subprocess.Popen(command, stderr=subprocess.PIPE, text=True), [], 0

    def listen() -> None:
        for line in run.stderr:
            notes.append((time.perf_counter() - start, line))
            print(line, end="", file=sys.stderr)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(listen)
        while run.poll() is None:
            time.sleep(0.5)
            disk = max(disk, size_of(folder))
    if run.returncode:
        sys.exit(run.returncode)
    return notes, time.perf_counter() - start, disk


def amounts(pattern: str, notes: list[tuple[float, str]]) -> list[float]:
    found = (re.search(pattern.format(r"([\d.,]+) (\w+)"), line) for _, line in notes)
    return [float(each[1].replace(",", "")) * UNITS[each[2]] for each in found if each]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--classes", type=int)
    options, settings = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as given, tempfile.TemporaryDirectory() as scratch:
        if options.classes:
            write_vectors(path := Path(given, "set.npz"), options.classes)
            settings += ["data=vectors", f"data.root={path}"]
        notes, seconds, disk = train(settings, Path(scratch))
        metrics = json.loads(Path(scratch, "run/metrics.json").read_text())
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024  # Linux counts in KiB
    shape = next(line for _, line in notes if " classes; " in line).replace(",", "")
    classes, trained, val, _, dimension = map(int, re.findall(r"\d+", shape)[:5])
    threadpool_limits(1)
    peer = np.median([peer_seconds(trained + val, classes, dimension) for _ in range(3)])
    early = amounts("Takes about {}", [note for note in notes if note[0] <= seconds / 5])
    training = metrics["seconds"]["sgd"]
    print(f"training {training:.0f} s, {training / peer:.2f} of the peer's pass ({peer:.0f} s)")
    print(f"time     {seconds:.0f} s; foretold after a fifth of it: {early[-1:]}")
    print(f"memory   {peak / 1e9:.2f} GB; foretold: {amounts('{} of memory', notes)[0]}")
    print(f"disk     {disk / 1e9:.2f} GB; foretold: {amounts('{} of disk', notes)[0]}")


if __name__ == "__main__":
    main()
