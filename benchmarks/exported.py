"""Does an exported model give fvsvm's labels, and how fast does it start and run?

    python benchmarks/exported.py PHOTOS RUN [RUN ...] [--every N]

PHOTOS has a folder for each class. Both sides start from the files. The time for a photo is on one
thread, and all else has every core.
"""

import argparse
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnxruntime
import torch
from PIL import Image, ImageOps
from threadpoolctl import threadpool_limits
from timing import compare

import fvsvm

TIMED, ROUNDS = 40, 3
ONE_PHOTO = """
import sys, numpy, onnxruntime
from PIL import Image, ImageOps
photo = ImageOps.exif_transpose(Image.open(sys.argv[2])).convert("RGB")
onnxruntime.InferenceSession(sys.argv[1]).run(None, {"image": numpy.asarray(photo)})
"""


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return found[1] if found else platform.processor()


def seconds(*arguments: object, **variables: str) -> float:
    """Of Python with these arguments, in a process of its own."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return time.perf_counter() - start


def compare_photos(run: Path, file: Path, photos: list[Path]) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model, session = fvsvm.load(run), onnxruntime.InferenceSession(file, options)

    def exported(photo: Path) -> np.ndarray:
        pixels = np.asarray(ImageOps.exif_transpose(Image.open(photo)).convert("RGB"))
        return session.run(["probabilities"], {"image": pixels})[0]

    threads = torch.get_num_threads()
    with ThreadPoolExecutor(threads) as pool:
        found, wanted = np.array(list(pool.map(exported, photos))), model.predict_proba(photos)
    labels, own = (np.array(model.classes)[each.argmax(1)] for each in (found, wanted))
    truth, gaps = [photo.parent.name for photo in photos], np.abs(found - wanted).max(1)
    print(f"labels   the same for {np.mean(labels == own):.2%} of {len(photos):,} photos")
    print(f"top-1    ONNX {np.mean(labels == truth):.2%}, fvsvm {np.mean(own == truth):.2%}")
    print(f"gap      in a probability: median {np.median(gaps):.1e}, largest {gaps.max():.3f}")

    timed = photos[:: max(len(photos) // TIMED, 1)]
    torch.set_num_threads(1)
    with threadpool_limits(1):
        mine, theirs, ratio = compare(
            lambda: [exported(photo) for photo in timed],
            lambda: [model.predict_proba(photo) for photo in timed],
            rounds=ROUNDS,
            items=len(timed),
        )
    torch.set_num_threads(threads)
    print(f"a photo  ONNX {mine:.1f} ms, fvsvm {theirs:.1f} ms\n{ratio}")


def compare_starts(run: Path, file: Path, photo: Path) -> None:
    """After ``compare_photos``, which leaves the kernels in Numba's usual cache."""
    predict = "-m", "fvsvm.predict", f"model={run}", f"input={photo}"
    rounds, compiled = [], 0
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            empty = seconds(*predict, NUMBA_CACHE_DIR=cache)
            compiled += len(list(Path(cache).rglob("*.nbc")))
        rounds.append((seconds("-c", ONE_PHOTO, file, photo), empty, seconds(*predict)))
    exported, empty, warm = map(statistics.median, zip(*rounds, strict=True))
    print(
        f"start    ONNX {exported:.2f} s; fvsvm.predict {empty:.2f} s with an empty Numba cache, "
        f"{warm:.2f} s with a warm one; kernels compiled: {compiled // ROUNDS}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--every", type=int, default=1, help="take one photo in so many")
    given = parser.parse_args()
    photos = sorted(given.photos.glob("*/[!.]*.*"))[:: given.every]
    print(f"{cpu_name()}, ONNX Runtime {onnxruntime.__version__}")
    for run in given.runs:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "model.onnx")
            took = seconds("-m", "fvsvm.export", f"model={run}", f"output={file}")
            print(f"\n{run}: {file.stat().st_size / 1e6:.0f} MB, exported in {took:.1f} s")
            compare_photos(run, file, photos)
            compare_starts(run, file, photos[0])


if __name__ == "__main__":
    main()
