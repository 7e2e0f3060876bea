"""A training run beside the same run under an earlier release: its weights, accuracy and time.

    python benchmarks/release.py [--commit 004ef81] [--rounds 2] [key=value ...]

The two take turns, each from a cold cache, and the one that goes first alternates. Paths among the
settings must be absolute. It needs the repository's history.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

ROOT = Path(__file__).parents[1]


def train(tree: Path, settings: list[str]) -> tuple[float, dict[str, np.ndarray]]:
    """With the code in ``tree``, which Python finds first since it is the working folder."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = f"output_dir={scratch}/run", f"cache_dir={scratch}/cache"
        command = [sys.executable, "-m", "fvsvm.train", *settings, *folders]
        start = time.perf_counter()
        subprocess.run(command, cwd=tree, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        metrics = json.loads(Path(scratch, "run/metrics.json").read_text())
        stages = ", ".join(f"{name} {value:.0f}" for name, value in metrics["seconds"].items())
        print(f"{metrics['test']['top1_per_class']:.2%} in {seconds:.0f} s ({stages})", flush=True)
        return seconds, load_file(Path(scratch, "run/model.safetensors"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--commit", default="004ef81")
    parser.add_argument("--rounds", type=int, default=2)
    options, settings = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", options.commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        trees = {"earlier": Path(earlier), "present": ROOT}
        for tree in trees.values():
            print("compiling", end=" ")
            train(tree, ["sgd.max_epochs=2"])
        seconds, tensors = dict.fromkeys(trees, 0.0), {}
        for number in range(options.rounds):
            for name in sorted(trees, reverse=number % 2 == 1):
                print(f"{name:9}", end=" ")
                taken, tensors[name] = train(trees[name], settings)
                seconds[name] += taken
    gap = max(abs(tensors["present"][k] - values).max() for k, values in tensors["earlier"].items())
    print(f"ratio     {seconds['present'] / seconds['earlier']:.2f} of the earlier time")
    print(f"tensors   differ by at most {gap:g}")


if __name__ == "__main__":
    main()
