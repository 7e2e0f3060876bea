"""How long does the tutorial's first command take, beside another checkout's?

    python benchmarks/start.py OTHER [--rounds 3] [--other key=value] [key=value ...]

The two take turns, each time with an empty `cache_dir`. A first run also has an empty Numba cache,
as after an install, and the warm run after it has what that one left. Each `key=value` is for this
checkout, and each `--other` for the other one.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
COMMAND = sys.executable, "-m", "fvsvm.train", "data=folder", "data.root=leaves"


def first_and_warm(checkout: Path, settings: list[str], folder: str) -> list[float]:
    """Return the seconds of two runs in the folder that has the leaves."""
    seconds = []
    with tempfile.TemporaryDirectory() as scratch:
        variables = {"PYTHONPATH": str(checkout), "NUMBA_CACHE_DIR": f"{scratch}/kernels"}
        for name in ("first", "warm"):
            places = f"output_dir={scratch}/{name}", f"cache_dir={scratch}/{name}-cache"
            start = time.perf_counter()
            done = subprocess.run(
                [*COMMAND, *settings, *places],
                cwd=folder,
                env=os.environ | variables,
                capture_output=True,
                text=True,
            )
            seconds.append(time.perf_counter() - start)
            if done.returncode:
                sys.exit(done.stderr)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--other", action="append", help="default: features=fv_small")
    options, settings = parser.parse_known_args()
    sides = (ROOT, settings), (options.checkout.resolve(), options.other or ["features=fv_small"])
    for checkout, _ in sides:
        compileall.compile_dir(checkout / "fvsvm", quiet=1)  # as pip does
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.executable, ROOT / "docs/leaves.py"], cwd=folder, check=True)
        rounds = [[first_and_warm(*side, folder) for side in sides] for _ in range(options.rounds)]
    for number, name in enumerate(("first", "warm")):
        pairs = [(ours[number], other[number]) for ours, other in rounds]
        ours, other = map(statistics.median, zip(*pairs, strict=True))
        ratios = [mine / theirs for mine, theirs in pairs]
        print(
            f"{name:6}{ours:5.1f} s beside {other:5.1f} s: {statistics.median(ratios):.2f} of the "
            f"time ({min(ratios):.2f} to {max(ratios):.2f} over {options.rounds} rounds)"
        )


if __name__ == "__main__":
    main()
