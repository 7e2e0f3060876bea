"""How fast does a photo become a Fisher vector, beside VLFeat?

    python benchmarks/encoding.py [PHOTOS]

Both sides go from grey pixels at 365×274 to an `fv` vector, on one thread and with one vocabulary.
Without a folder of JPEG files it crops the two sample photos of scikit-learn.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.numpy import load_file
from sklearn.datasets import load_sample_images
from threadpoolctl import threadpool_limits
from timing import compare
from vlfeat import VLFeat, Vocabulary

import fvsvm

SIZE = (365, 274)
TRAINING, TIMED = 60, 12


def read_photos(folder: Path | None) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    if folder is None:
        wholes = [Image.fromarray(array) for array in load_sample_images().images]
        corners = random.integers(0, (200, 97), (TRAINING, 2)).tolist()
        images = [wholes[i % 2].crop((x, y, x + 440, y + 330)) for i, (x, y) in enumerate(corners)]
    else:
        found = sorted(p for p in folder.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
        picks = random.permutation(len(found))[:TRAINING]
        images = [Image.open(found[i]) for i in picks]
    return [np.asarray(image.convert("L").resize(SIZE))[..., None] for image in images]


def learn(photos: list[np.ndarray]) -> tuple[fvsvm.Model, Vocabulary]:
    """A model with made-up labels, and its vocabulary as its file holds it."""
    features = {"preset": "fv", "vocabulary_descriptors": 250_000}
    svm = fvsvm.SVMClassifier(eta=1, beta=1, max_epochs=1, early_stopping=False)
    classifier = fvsvm.ImageClassifier(features, svm, random_state=0, device="cpu")
    classifier.fit(photos, np.arange(len(photos)) % 2)
    with tempfile.TemporaryDirectory() as folder:
        classifier.save(path := Path(folder, "model.safetensors"))
        tensors = load_file(path)
    names = "pca.mean", "pca.axes", "coder.gmm.weights", "coder.gmm.means", "coder.gmm.variances"
    return classifier.model_, Vocabulary(*(tensors[f"channels.0.encoder.{n}"] for n in names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?")
    folder = parser.parse_args().photos
    peer, photos = VLFeat(), read_photos(folder)
    (model, vocabulary), timed = learn(photos), photos[:TIMED]

    threadpool_limits(1)
    torch.set_num_threads(1)
    ours = model.transform(timed)[0]
    theirs = peer.encode(timed[0][..., 0] / 255, vocabulary)
    mine, other, ratio = compare(
        lambda: model.transform(timed),
        lambda: [peer.encode(pixels[..., 0] / 255, vocabulary) for pixels in timed],
        rounds=5,
        items=len(timed),
    )
    print(f"fvsvm    {mine:.1f} ms an image")
    print(f"VLFeat   {other:.1f} ms an image ({peer.path})")
    print(f"cosine   {ours @ theirs:.2f} between the two vectors of one photo")
    print(ratio)


if __name__ == "__main__":
    main()
