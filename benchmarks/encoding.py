"""Pixels to an `fv` vector, on one thread at 365×274, against VLFeat.

    python benchmarks/encoding.py [PHOTOS]

Without a folder it crops the two sample photos of scikit-learn. Both sides use one vocabulary.
"""

import argparse
from contextvars import copy_context
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from threadpoolctl import threadpool_limits
from timing import compare
from vlfeat import VLFeat, Vocabulary

from fvsvm.data._walk import find_photos
from fvsvm.features._encoder import Encoder
from fvsvm.features._quick_start import _IS_QUICK
from fvsvm.features._settings import FeatureSettings
from fvsvm.features._sift import DenseSift
from fvsvm.features._vocabulary import fit_vocabulary

SIZE = (365, 274)
TRAINING, TIMED = 60, 12


def read_photos(folder: Path | None) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    if folder is None:
        wholes = [Image.fromarray(array) for array in load_sample_images().images]
        corners = random.integers(0, (200, 97), (TRAINING, 2)).tolist()
        images = [wholes[i % 2].crop((x, y, x + 440, y + 330)) for i, (x, y) in enumerate(corners)]
    else:
        found = list(find_photos(folder))
        picks = random.permutation(len(found))[:TRAINING]
        images = [Image.open(folder.joinpath(*found[i])) for i in picks]
    return [np.asarray(image.convert("L").resize(SIZE))[..., None] for image in images]


def exact_vector(encoder: Encoder, pixels: np.ndarray) -> np.ndarray:
    """By the torch code that defines it, which scores every descriptor under every Gaussian."""
    context = copy_context()
    context.run(_IS_QUICK.set, True)
    return context.run(encoder, [pixels])[0].numpy()


def cosine(left: np.ndarray, right: np.ndarray) -> float:
    left, right = left.astype(np.float64), right.astype(np.float64)
    return left @ right / np.linalg.norm(left) / np.linalg.norm(right)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?")
    folder = parser.parse_args().photos
    peer, photos = VLFeat(), read_photos(folder)
    settings = FeatureSettings(vocabulary_descriptors=250_000)
    sift = DenseSift.of(settings)
    learned = fit_vocabulary(
        lambda numbers: (sift(photos[n]) for n in numbers), len(photos), sift, settings, 0
    )
    encoder = learned.encoder(sift, settings)
    pca, gmm = learned
    parts = pca.mean, pca.axes, gmm.weights, gmm.means, gmm.variances
    vocabulary, timed = Vocabulary(*(part.numpy() for part in parts)), photos[:TIMED]

    threadpool_limits(1)
    torch.set_num_threads(1)
    ours = encoder(timed[:1])[0].numpy()
    theirs = peer.encode(timed[0][..., 0] / 255, vocabulary)
    mine, other, ratio = compare(
        lambda: [encoder([pixels]) for pixels in timed],
        lambda: [peer.encode(pixels[..., 0] / 255, vocabulary) for pixels in timed],
        rounds=5,
        items=len(timed),
    )
    counts = len(encoder.descriptor(timed[0])[0]), len(peer.describe(timed[0][..., 0])[0])
    cosines = [cosine(encoder([each])[0].numpy(), exact_vector(encoder, each)) for each in timed]
    print(f"fvsvm    {mine:.1f} ms an image, {counts[0]:,} descriptors")
    print(f"VLFeat   {other:.1f} ms an image, {counts[1]:,} descriptors ({peer.path})")
    print(f"cosine   {ours @ theirs:.2f} between the two vectors of one photo")
    print(f"cosine   {min(cosines):.7f} at least to the exact vector, mean {np.mean(cosines):.7f}")
    print(ratio)


if __name__ == "__main__":
    main()
