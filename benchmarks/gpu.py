"""Does a GPU give the CPU's results, and how fast is it?

    python benchmarks/gpu.py [PHOTOS]                     # with photos, also a whole run on each
    python benchmarks/gpu.py --device cpu --shrink 32     # checks the script itself

It prints a table for docs/benchmarks.md. It checks single kernels at full width, and so is the one
script that reaches into fvsvm's modules.

A pass is a whole one of the default path, over synthetic codes of the real shape. To spare the
disk, 2 GB of them stand in the store again and again, each time under other labels.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch
from encoding import read_photos
from PIL import Image
from synthetic import repeated, timed_passes, write_store

from fvsvm.features.config import FeatureSettings
from fvsvm.features.descriptors.sift import DenseSift
from fvsvm.features.encoder import Encoder
from fvsvm.features.vocabulary import draw_descriptors, fit_vocabulary
from fvsvm.model.encoding import encode_images
from fvsvm.nn.quantizer import CENTROIDS
from fvsvm.runtime.compute import computing
from fvsvm.runtime.devices import CPU, find_device
from fvsvm.store.codecs.pq import ProductCodec, decode_centred, decoder_for
from fvsvm.store.dataset import Dataset

DIMENSION, STORED, IMAGES, BLOCK = 131_072, 131_072, 6000, 1024
PASSES = [("ILSVRC", 1_200_000, 1000), ("ImageNet10K", 4_500_000, 10_184)]
CHECKED = 10_000  # samples, too many for Gram space, on which the CPU trains too
Row = tuple[str, str, str]  # the work, the GPU's figure, and what stands beside it


def seconds(work: Callable[[], object], device: torch.device, repeats: int = 1) -> float:
    """After a run that loads the kernels."""
    times = []
    for count in (1, repeats):
        start = time.perf_counter()
        for _ in range(count):
            work()
        torch.zeros(1, device=device).item()  # waits for all that is queued
        times.append((time.perf_counter() - start) / count)
    return times[1]


def require_alike(what: str, found: np.ndarray, expected: np.ndarray, least: float) -> None:
    found, expected = (np.asarray(each, np.float64).ravel() for each in (found, expected))
    cosine = found @ expected / np.linalg.norm(found) / np.linalg.norm(expected)
    print(f"{what}: a cosine of {cosine:.6f} to the CPU's", file=sys.stderr)
    if not cosine >= least:
        sys.exit(f"That is under {least}.")


def pipeline(photos: list[np.ndarray]) -> tuple[Encoder, ProductCodec]:
    """The centroids are random, which does not change the time of a search among them."""
    settings = FeatureSettings(vocabulary_descriptors=250_000)
    sift = DenseSift.of(settings)
    size = [settings.vocabulary_descriptors]
    (drawn,) = draw_descriptors(lambda ns: ([sift(photos[n])] for n in ns), len(photos), size, 0)
    learned = fit_vocabulary(lambda: drawn, sift, settings, 0)
    encoder = learned.encoder(sift, settings)
    centroids = torch.randn(encoder.dimension // 8, CENTROIDS, 8) / encoder.dimension**0.5
    return encoder, ProductCodec(centroids)


def write_jpegs(photos: list[np.ndarray], folder: Path) -> list[Path]:
    paths = [folder / f"{number}.jpg" for number in range(len(photos))]
    for pixels, path in zip(photos, paths, strict=True):
        Image.fromarray(pixels.repeat(3, 2)).save(path, quality=90)
    return paths


def encoding(folder: Path | None, device: torch.device, shrink: int) -> Iterator[Row]:
    photos = read_photos(folder)[: max(IMAGES // shrink**2, 2)]
    encoder, codec = pipeline(photos)
    vectors = ([*encode_images([encoder.to(each)], photos[:8])] for each in (device, CPU))
    require_alike("Fisher vectors", *vectors, 0.999)
    with tempfile.TemporaryDirectory() as scratch:
        paths = write_jpegs(photos, Path(scratch))
        paths = [paths[n % len(paths)] for n in range(max(IMAGES // shrink**2, 2))]

        def rate(where: torch.device, items: list[Path]) -> float:
            parts = [encoder.to(where)], items, [codec.to(where).encode]
            return len(items) / seconds(lambda: [*encode_images(*parts)], where)

        ours, theirs = rate(device, paths), rate(CPU, paths[: len(paths) // 10 + 1])
    beside = f"{torch.get_num_threads()} CPU threads, {theirs:,.0f}"
    yield "JPEG files to `fv` codes", f"{ours:,.0f} a second", beside


def decoding(data: Dataset, device: torch.device, rows: int) -> Iterator[Row]:
    ((_, codes, codec, _),) = data.vectors.gather(np.arange(rows), slice(None), device)
    out, copy = torch.zeros(2, rows, codec.dimension, device=device)
    given = out, torch.arange(rows, device=device), codes, codec.centroids.to(device), copy[0]
    kernel = decoder_for(device, torch.float32, codec.group)
    works = lambda: kernel(*given), lambda: decode_centred(*given), lambda: out.copy_(copy)
    ours, by_torch, copying = (1e3 * seconds(work, device, rows // 50 + 1) for work in works)
    beside = f"Torch's definition, {by_torch:.2f} ms; a copy of the vectors, {copying:.2f} ms"
    yield f"Decoding {rows:,} vectors", f"{ours:.2f} ms", beside


def training(device: torch.device, shrink: int) -> Iterator[Row]:
    dimension, stored = DIMENSION // shrink**2 // 8 * 8 or 8, STORED // shrink**2
    for name, samples, classes in PASSES:
        samples, classes = samples // shrink**2, max(classes // shrink, 2)
        with tempfile.TemporaryDirectory() as scratch:
            part = write_store(Path(scratch), stored, classes, dimension, signal=0.02)
            data = repeated(part, samples)
            if name == PASSES[0][0]:
                fits = (timed_passes(data.sample(CHECKED), each, 1)[1] for each in (device, CPU))
                # A CPU rounds its steps at random, which alone gives a cosine of 0.97.
                require_alike("Weights", *(each.weight.cpu().numpy() for each in fits), 0.9)
                yield from decoding(part, device, min(BLOCK, stored))
            (first, second), fitted = timed_passes(data, device, 2)
            shape = f"{samples:,} × {dimension:,}, {classes:,} classes"
            batches = f"in minibatches of {fitted.selected['batch_size']:,}"
            work = f"A pass of `softmax` {batches} at {name}'s shape: {shape}"
            yield work, f"{second:.1f} s", f"The first pass, {first:.1f} s"
            del fitted  # its weights fill much of a GPU


def whole_runs(photos: Path, device: torch.device) -> Iterator[Row]:
    found = []
    for where in (device, CPU):
        with tempfile.TemporaryDirectory() as scratch:
            folders = f"output_dir={scratch}/run", f"cache_dir={scratch}/cache"
            command = [sys.executable, "-m", "fvsvm.train", "data=folder", f"data.root={photos}"]
            command += folders
            subprocess.run([*command, f"trainer.accelerator={where.type}"], check=True, stdout=2)
            found.append(json.loads(Path(scratch, "run/metrics.json").read_text()))
    accuracies = [100 * each["test"]["top1_per_class"] for each in found]
    for title, stage in (("training", "sgd"), ("the whole run", "total")):
        ours, theirs = (each["seconds"][stage] for each in found)
        yield (
            f"{photos.name}, no settings: {title}",
            f"{ours:.0f} s",
            f"The CPU, {theirs:.0f} s",
        )
    yield "Its test accuracy", f"{accuracies[0]:.1f}", f"The CPU, {accuracies[1]:.1f}"


@computing()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, nargs="?")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--shrink", type=int, default=1)
    photos, name, shrink = vars(parser.parse_args()).values()
    device = find_device(name)
    rows = [*encoding(photos, device, shrink), *training(device, shrink)]
    rows += whole_runs(photos, device) if photos else []
    card = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    print(f"| Work | {card}, torch {torch.__version__} | Beside it |\n|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
