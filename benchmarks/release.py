"""A training run beside the same run under an earlier release: its weights, accuracy and time.

    python benchmarks/release.py [--commit 004ef81] [--rounds 2] [key=value ...]

The two run at the same time, on one thread each and from cold caches, since a shared machine's
speed changes from minute to minute. Paths among the settings must be absolute. It needs the
repository's history.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

ROOT = Path(__file__).parents[1]


def train(tree: Path, settings: list[str]) -> tuple[float, str, dict[str, np.ndarray]]:
    """With the code in ``tree``, which Python finds first since it is the working folder."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = f"output_dir={scratch}/run", f"cache_dir={scratch}/cache"
        command = [sys.executable, "-m", "fvsvm.train", *settings, *folders, "threads=1"]
        start = time.perf_counter()
        subprocess.run(command, cwd=tree, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        metrics = json.loads(Path(scratch, "run/metrics.json").read_text())
        stages = ", ".join(f"{name} {value:.0f}" for name, value in metrics["seconds"].items())
        summary = f"{metrics['test']['top1_per_class']:.2%} in {seconds:.0f} s ({stages})"
        return seconds, summary, load_file(Path(scratch, "run/model.safetensors"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="004ef81")
    parser.add_argument("--rounds", type=int, default=2)
    options, settings = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as earlier, ThreadPoolExecutor(2) as pool:
        archive = subprocess.check_output(["git", "archive", options.commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        trees = Path(earlier), ROOT
        list(pool.map(train, trees, [["sgd.max_epochs=2"]] * 2))  # compiles the kernels
        for _ in range(options.rounds):
            seconds, summaries, (old, new) = zip(
                *pool.map(train, trees, [settings] * 2), strict=True
            )
            gap = max(abs(new[name] - old[name]).max() for name in old if "channels" in name)
            print(f"earlier  {summaries[0]}\npresent  {summaries[1]}")
            print(
                f"ratio    {seconds[1] / seconds[0]:.2f}; tensors differ by at most {gap:g}",
                flush=True,
            )


if __name__ == "__main__":
    main()
