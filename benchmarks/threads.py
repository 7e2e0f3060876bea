"""JPEG files to product-quantized `fv` codes, on two threads against one.

python benchmarks/threads.py [PHOTOS]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from encoding import read_photos
from PIL import Image
from timing import compare

from fvsvm.features._encoder import Encoder
from fvsvm.features._settings import FeatureSettings
from fvsvm.features._sift import DenseSift
from fvsvm.features._vocabulary import fit_vocabulary
from fvsvm.model._encoding import encode_images
from fvsvm.store._pq import CENTROIDS, ProductQuantizer


def pipeline(photos: list[np.ndarray]) -> tuple[Encoder, ProductQuantizer]:
    """The centroids are random, which does not change the time of a search among them."""
    settings = FeatureSettings(vocabulary_descriptors=250_000)
    sift = DenseSift.of(settings)
    learned = fit_vocabulary(
        lambda numbers: (sift(photos[n]) for n in numbers), len(photos), sift, settings, 0
    )
    encoder = learned.encoder(sift, settings)
    centroids = torch.randn(encoder.dimension // 8, CENTROIDS, 8) / encoder.dimension**0.5
    return encoder, ProductQuantizer(centroids)


def write_jpegs(photos: list[np.ndarray], folder: Path) -> list[Path]:
    paths = [folder / f"{number}.jpg" for number in range(len(photos))]
    for pixels, path in zip(photos, paths, strict=True):
        Image.fromarray(pixels.repeat(3, 2)).save(path, quality=90)
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?")
    photos = read_photos(parser.parse_args().photos)
    encoder, codec = pipeline(photos)
    with tempfile.TemporaryDirectory() as folder:
        paths = (3 * write_jpegs(photos, Path(folder)))[:160]

        def encode(threads: int) -> list[object]:
            torch.set_num_threads(threads)
            return list(encode_images(encoder, paths, codec.encode))

        encode(2)
        two, one, ratio = compare(lambda: encode(2), lambda: encode(1), rounds=5, items=len(paths))
    print(f"two threads  {two:.1f} ms an image\none thread   {one:.1f} ms an image\n{ratio}")


if __name__ == "__main__":
    main()
