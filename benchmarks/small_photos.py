"""Small JPEG files to product-quantized codes on one thread, against an earlier release.

    python benchmarks/small_photos.py RUN PHOTOS [--commit 004ef81]

RUN is a training run, whose features both use. The centroids are random, which does not change the
time of a search among them. It needs the repository's history.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
# It runs in each tree, which Python finds first since it is the working folder.
TIMED = """
import sys, time, torch
from pathlib import Path
from fvsvm.model._encoding import encode_images
from fvsvm.model._file import load_encoders
from fvsvm.store._pq import ProductQuantizer

torch.set_num_threads(1)
(encoder,) = load_encoders(sys.argv[1], torch.device("cpu"))
codec = ProductQuantizer(torch.randn(encoder.dimension // 8, 256, 8) / encoder.dimension**0.5)
paths = sorted(Path(sys.argv[2]).rglob("*.*"))[:2000]
list(encode_images(encoder, paths, codec.encode))  # loads the kernels and the files
start = time.perf_counter()
list(encode_images(encoder, paths, codec.encode))
print(1000 * (time.perf_counter() - start) / len(paths))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--commit", default="004ef81")
    options = parser.parse_args()
    command = [sys.executable, "-c", TIMED, options.run.resolve(), options.photos.resolve()]
    with tempfile.TemporaryDirectory() as earlier:
        archive = subprocess.check_output(["git", "archive", options.commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", earlier], input=archive, check=True)
        rounds = [
            [float(subprocess.check_output(command, cwd=tree)) for tree in (earlier, ROOT)]
            for _ in range(3)
        ]
    old, new = map(statistics.median, zip(*rounds, strict=True))
    print(f"earlier  {old:.2f} ms a photo\npresent  {new:.2f} ms a photo")
    print("ratio   ", ", ".join(f"{then / now:.2f}" for then, now in rounds))


if __name__ == "__main__":
    main()
