"""The memory and the time of a pass over a large store, against those of one a tenth its size.

    python benchmarks/out_of_core.py [--gigabytes 8] [--folder SCRATCH]

The store holds synthetic codes, sorted by class. Memory is the peak of the process's anonymous
pages, so it leaves out the file cache. It needs Linux.
"""

import argparse
import re
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import torch
from synthetic import GROUP, timed_passes, write_store

HELD_OUT = 2000
peak = 0


def watch_memory() -> None:
    global peak
    while True:
        (kilobytes,) = re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())
        peak = max(peak, 1024 * int(kilobytes))
        time.sleep(0.02)


def measure(folder: Path, count: int, classes: int, dimension: int, passes: int) -> float:
    data, cpu = write_store(folder, count, classes, dimension), torch.device("cpu")
    vectors, labels = data.vectors, data.labels.values
    held, rows = np.split(np.random.default_rng(0).permutation(count), [HELD_OUT])
    timed_passes(data.take(held), "ovr", cpu, 1)  # loads the kernels
    seconds, fitted = timed_passes(data.take(np.sort(rows)), "ovr", cpu, passes)
    blocks = (vectors.read(block) for block in np.array_split(held, 20))
    guesses = torch.cat([(x @ fitted.weight.T + fitted.bias).argmax(1) for x in blocks])
    print(
        f"{vectors.nbytes / 1e9:.1f} GB, {count:,} samples: {sum(seconds) / passes:.1f} s a pass, "
        f"{peak / 1e9:.2f} GB of memory, {np.mean(guesses.numpy() == labels[held]):.1%} held out",
        flush=True,
    )
    return sum(seconds) / passes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=8)
    parser.add_argument("--classes", type=int, default=20)
    parser.add_argument("--dimension", type=int, default=32_768)
    parser.add_argument("--passes", type=int, default=1)
    parser.add_argument("--folder", type=Path)
    gigabytes, classes, dimension, passes, scratch = vars(parser.parse_args()).values()
    threading.Thread(target=watch_memory, daemon=True).start()
    count, seconds = int(gigabytes * 1e9 * GROUP / dimension), []
    for size in (count // 10, count):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            seconds.append(measure(Path(folder), size, classes, dimension, passes))
    print(f"ratio    {seconds[1] / seconds[0]:.1f} times the time, for ten times the samples")


if __name__ == "__main__":
    main()
