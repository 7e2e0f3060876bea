"""How fast is a long list read, and in how much memory, beside a short script on pandas?

    python benchmarks/lists.py OUT [--rows 100000 1000000] [--rounds 2]

Each list names empty files, which are made in OUT and used again if they are there. The script
reads the list, checks that each file exists, and numbers the classes. Each reading has a process of
its own, and its memory is the peak above that after the imports. A time is the best of the rounds.
"""

import argparse
import multiprocessing
import os
import resource
import time
from pathlib import Path

import pandas as pd

from fvsvm.data.sources.lists import PhotoList

CLASSES = 1000


def write_list(out: Path, rows: int) -> Path:
    paths = [f"{n % CLASSES:04}/{n:08}.jpg" for n in range(rows)]
    if not (file := out / f"{rows}.csv").exists():
        for path in paths:
            (out / path).parent.mkdir(parents=True, exist_ok=True)
            (out / path).touch()
        file.write_text("path,label\n" + "".join(f"{path},c{path[:4]}\n" for path in paths))
    return file


def with_fvsvm(file: Path) -> int:
    return len(PhotoList("list", train=str(file)).manifest().samples)


def with_pandas(file: Path) -> int:
    frame = pd.read_csv(file, dtype=str, keep_default_na=False)
    frame["label"], _ = pd.factorize(frame.label, sort=True)
    return sum(map(os.path.isfile, f"{file.parent}/" + frame.path))


READERS = {"fvsvm": with_fvsvm, "pandas": with_pandas}


def measure(reader: str, file: Path) -> tuple[float, float, int]:
    """Return the seconds, the MiB and the number of samples."""
    before, start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, time.perf_counter()
    count = READERS[reader](file)
    seconds = time.perf_counter() - start
    return seconds, (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024, count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--rounds", type=int, default=2)
    given = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for rows in given.rows:
            file = pool.apply(write_list, (given.out, rows))
            runs = [[pool.apply(measure, (r, file)) for r in READERS] for _ in range(given.rounds)]
            ours, peer = map(min, zip(*runs, strict=True))
            print(
                f"{ours[2]:,} rows: {ours[0]:.1f} s and {ours[1]:.0f} MiB, which is "
                f"{ours[0] / peer[0]:.1f} times the script's {peer[0]:.1f} s in {peer[1]:.0f} MiB"
            )


if __name__ == "__main__":
    main()
