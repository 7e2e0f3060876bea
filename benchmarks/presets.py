"""How long does a photo take to become each preset's vector, beside `fv`?

    python benchmarks/presets.py PHOTOS [PRESET ...]

Each goes from the bytes of a JPEG file of 365×274 pixels to the vector, on one thread.
With `--as-is`, the photos keep their sizes.
"""

import argparse
import io
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from threadpoolctl import threadpool_limits
from timing import compare

import fvsvm

SIZE = (365, 274)
TRAINING, TIMED = 100, 40


def jpeg(file: Path, as_is: bool) -> bytes:
    if as_is:
        return file.read_bytes()
    Image.open(file).convert("RGB").resize(SIZE).save(contents := io.BytesIO(), "jpeg", quality=90)
    return contents.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("presets", nargs="*", default=["standard", "fv_best", "fv_small"])
    parser.add_argument("--as-is", action="store_true")
    given = parser.parse_args()
    files = np.random.default_rng(0).permutation(sorted(given.photos.rglob("*.[jJ][pP]*[gG]")))
    photos = [jpeg(file, given.as_is) for file in files[:TRAINING]]

    def encoding(preset: str) -> partial[np.ndarray]:
        encoder = fvsvm.ImageEncoder(preset, random_state=0, device="cpu").fit(photos)
        return partial(encoder.transform, photos[:TIMED])

    peer, others = encoding("fv"), {name: encoding(name) for name in given.presets}
    threadpool_limits(1)
    torch.set_num_threads(1)
    for name, encode in others.items():
        own, theirs, _ = compare(encode, peer, rounds=7, items=TIMED)
        print(f"{name:10}{own:5.1f} ms, {own / theirs:.2f} of the {theirs:.1f} ms of fv")


if __name__ == "__main__":
    main()
