"""Ways to pool DINOv2-small's tokens, from one pass of the network. No test photo is read.

    python benchmarks/tokens.py FOLDER data=list data.train=LIST [--pixels 50176] [--layers 8 12]

FOLDER keeps the tokens for later calls. The judge is ridge regression with balanced classes, whose
penalty is chosen by leaving out one group at a time. A set with validation photos is scored on
those. Any other is cut into five folds: "inner" is that leave-one-group-out score within each
training part, and "nested" is the out-of-fold score of the way that each part would choose.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from hydra import compose, initialize_config_dir
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor
from torch.nn.functional import normalize

from fvsvm._commands import catalog
from fvsvm._commands.config import TrainCommand
from fvsvm._commands.schema import build
from fvsvm._conf import CONF
from fvsvm.data._manifest import Sample, images_of
from fvsvm.features._cnn import NetworkFeatures
from fvsvm.features._descriptor import Batch
from fvsvm.features._em import fit_gmm
from fvsvm.features._fisher import FisherCoder
from fvsvm.features._pca import fit_pca
from fvsvm.features._presets import settings_of
from fvsvm.features._vlad import VladCoder
from fvsvm.model._batching import describe_images

PENALTIES = 0.01, 0.03, 0.1, 0.3, 1, 3, 10
POOLS = {
    "class": lambda t: t[0],
    "patches": lambda t: t[1:].mean(0),
    "max": lambda t: t[1:].amax(0),
}
WAYS = "class", "patches", "max", "class+patches", "class+max", "class+patches+max"
KEPT, GAUSSIANS, DRAWN = 128, 16, 30_000


def tokens_of(samples: list[Sample], pixels: int, layer: int, folder: Path) -> list[Tensor]:
    """For each photo (1 + T, 384): the class token, and then the patches."""
    file = folder / f"{pixels}-{layer}.pt"
    kept = torch.load(file) if file.exists() else {}
    if new := [sample for sample in samples if sample.name not in kept]:
        keys = {"max_pixels": pixels, "layer": layer, "tokens": "class+patches"}
        network = NetworkFeatures.of(settings_of({"preset": "dinov2_tokens"} | keys))
        for sample, (found, _) in zip(new, describe_images(network, images_of(new)), strict=True):
            whole, patches = found.half().chunk(2, dim=1)
            kept[sample.name] = torch.cat([whole[:1], patches])
        folder.mkdir(parents=True, exist_ok=True)
        torch.save(kept, file)
    return [kept[sample.name].float() for sample in samples]


def vectors(tokens: list[Tensor], training: int) -> Iterator[tuple[str, Tensor]]:
    """The first ``training`` photos give the vocabulary."""
    for way in WAYS:
        rows = [torch.cat([POOLS[name](each) for name in way.split("+")]) for each in tokens]
        yield way, normalize(torch.stack(rows))
    torch.manual_seed(0)
    patches, quota = [each[1:] for each in tokens], DRAWN // training
    sample = torch.cat([x[torch.randperm(len(x))[:quota]] for x in patches[:training]])
    pca = fit_pca(sample, KEPT)
    gmm = fit_gmm(pca(sample), GAUSSIANS, iterations=10, seed=0)
    batches = [Batch.of([pca(x)], [torch.zeros(len(x), 2)]) for x in patches]
    for coder in (FisherCoder(gmm, ["1x1"]), VladCoder(gmm, ["1x1"])):
        yield coder.name, torch.cat([*map(coder, batches)])


def per_class(y: np.ndarray, guesses: np.ndarray) -> float:
    return 100 * np.mean([np.mean(guesses[y == c] == c) for c in np.unique(y)])


def ridge(x: Tensor, y: np.ndarray, groups: np.ndarray, others: Tensor) -> tuple[float, np.ndarray]:
    """The best leave-one-group-out score, and that penalty's guesses for the ``others``."""
    weights = torch.from_numpy(len(y) / len(set(y)) / np.bincount(y)[y])
    centre, roots = (weights / weights.sum()).float() @ x, weights.sqrt()[:, None]
    kernel, across = (((each - centre) @ (x - centre).T).double() for each in (x, others))
    kernel, across = (each / kernel.diag().mean() + 1 for each in (kernel, across))  # with a bias
    targets = (torch.eye(y.max() + 1).double()[y] - 1 / (y.max() + 1)) * roots
    values, axes = torch.linalg.eigh(kernel * roots * roots.T)
    members, found = [np.flatnonzero(groups == each) for each in np.unique(groups)], []
    for penalty in PENALTIES:
        inverse = axes / (values + penalty) @ axes.T
        duals, left_out = inverse @ targets, targets.clone()
        for rows in members:
            left_out[rows] -= torch.linalg.solve(inverse[np.ix_(rows, rows)], duals[rows])
        guesses = (across @ (duals * roots)).argmax(1).numpy()
        found.append((per_class(y, left_out.argmax(1).numpy()), guesses))
    return max(found, key=lambda each: each[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("overrides", nargs="+")
    parser.add_argument("--pixels", type=int, nargs="+", default=[50_176])
    parser.add_argument("--layers", type=int, nargs="+", default=[12])
    parser.add_argument("--every", type=int, default=1, help="take one training photo in so many")
    args = parser.parse_args()
    catalog.register()
    with initialize_config_dir(str(CONF), version_base="1.3"):
        manifest = build(TrainCommand, compose("train", args.overrides)).source().read()
    val = manifest.rows("val")
    train = np.setdiff1d(np.arange(len(manifest.samples)), [*val, *manifest.rows("test")])
    rows, count = np.concatenate([train[:: args.every], val]), len(train[:: args.every])
    y = manifest.labels(rows).values
    groups = rows if manifest.groups is None else manifest.groups[rows]
    parts = [(np.arange(count), np.arange(count, len(rows)))]
    if not len(val):
        parts = list(StratifiedGroupKFold(5, shuffle=True, random_state=100).split(y, y, groups))
    print(f"| Pixels | Layer | Way | Dimensions | {'Validation' if len(val) else 'Inner'} |")
    results = []
    for pixels in args.pixels:
        for layer in args.layers:
            tokens = tokens_of(manifest.take(rows), pixels, layer, args.folder)
            for way, x in vectors(tokens, count):
                results.append(own := [ridge(x[a], y[a], groups[a], x[b]) for a, b in parts])
                inner = np.mean([score for score, _ in own])
                shown = per_class(y[count:], own[0][1]) if len(val) else inner
                print(
                    f"| {pixels:,} | {layer} | {way} | {x.shape[1]:,} | {shown:.1f} |", flush=True
                )
    if not len(val):
        chosen = [max(each, key=lambda own: own[0])[1] for each in zip(*results, strict=True)]
        truth = np.concatenate([y[held_out] for _, held_out in parts])
        print(f"Nested: {per_class(truth, np.concatenate(chosen)):.1f}")


if __name__ == "__main__":
    main()
