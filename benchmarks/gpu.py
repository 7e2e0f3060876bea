"""Encoding, passes of SGD and accuracy on one GPU.

    python benchmarks/gpu.py [PHOTOS]                     # accuracy needs the photos
    python benchmarks/gpu.py --device cpu --shrink 32     # checks the script itself

SGD runs on synthetic codes of the real shapes. A rate comes from the second and third passes over
a part of the samples, and the time of a whole pass is calculated from it.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from encoding import read_photos
from synthetic import timed_passes, write_store
from threads import pipeline, write_jpegs

from fvsvm._devices import find_device
from fvsvm.model._encoding import encode_images
from fvsvm.store import _reader

DIMENSION, TIMED_SAMPLES, TIMED_IMAGES = 131_072, 131_072, 6000
PASSES = [
    ("ILSVRC", 1_200_000, 1000, ["ovr", "war"]),
    ("ImageNet10K", 4_500_000, 10_184, ["ovr"]),
]


def encoding(folder: Path | None, device: torch.device, shrink: int) -> None:
    photos = read_photos(folder)
    encoder, codec = (part.to(device) for part in pipeline(photos))
    with tempfile.TemporaryDirectory() as scratch:
        for title, items in {"pixels": photos, "JPEG": write_jpegs(photos, Path(scratch))}.items():
            items = [items[n % len(items)] for n in range(TIMED_IMAGES // shrink)]
            list(encode_images(encoder, items[: len(items) // 10], codec.encode))
            start = time.perf_counter()
            count = sum(1 for _ in encode_images(encoder, items, codec.encode))
            print(f"{title} to codes: {count / (time.perf_counter() - start):,.0f} images a second")


def passes(device: torch.device, shrink: int) -> None:
    count, dimension = TIMED_SAMPLES // shrink, DIMENSION // shrink**2 // 8 * 8
    resident = _reader._RESIDENT_SHARE
    for name, whole, classes, losses in PASSES:
        _reader._RESIDENT_SHARE = resident * count / whole  # the part streams if the whole would
        with tempfile.TemporaryDirectory() as scratch:
            data = write_store(Path(scratch), count, classes // shrink, dimension, signal=0.02)
            for loss in losses:
                each = sum(timed_passes(data, loss, device, 3)[0][1:]) / 2 / count
                print(
                    f"{name}, {loss}, {classes // shrink:,} × {dimension:,}: {1e6 * each:.1f} µs a "
                    f"sample, so {each * whole:.1f} s a pass (calculated)"
                )


def accuracy(photos: Path, device: torch.device) -> None:
    for where in ("cpu", device.type):
        with tempfile.TemporaryDirectory() as run:
            settings = f"data.root={photos}", f"trainer.accelerator={where}", f"output_dir={run}"
            command = [sys.executable, "-m", "fvsvm.train", "data=folder", *settings]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
            found = json.loads(Path(run, "metrics.json").read_text())["test"]["top1_per_class"]
        print(f"Mean per-class top-1 on {where}: {found:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1)
    photos, name, shrink = vars(parser.parse_args()).values()
    device = find_device(name)
    print(torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU")
    encoding(photos, device, shrink)
    passes(device, shrink)
    if photos:
        accuracy(photos, device)


if __name__ == "__main__":
    main()
