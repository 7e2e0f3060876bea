"""Does the paper's pipeline, built from `fvsvm.nn`, match the command with the same settings?

    python benchmarks/from_parts.py PHOTOS [--seeds 0 1 2]

PHOTOS holds `train` and `test` folders of classes. The features are those of `fv_small`. The step
size and the epochs are those that the command chose on a validation split of Caltech-101.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from torchvision.datasets import ImageFolder
from torchvision.transforms.functional import resize, to_tensor

from fvsvm import nn

SETTINGS = (
    "features=fv_small compression=pq loss=ovr loss.beta=all sgd.eta=6.5 sgd.batch_size=16 "
    "sgd.max_epochs=14 sgd.early_stopping=false sgd.average=false sgd.fit_intercept=false"
)


def from_parts(root: Path) -> float:
    """Return the mean per-class accuracy on the test photos."""
    train, test = (ImageFolder(root / split, to_tensor) for split in ("train", "test"))
    sift = nn.DenseSIFT(scales=3)

    def describe(image):  # at up to 40,000 pixels
        scale = min(1, (40_000 / image[0].numel()) ** 0.5)
        return sift(resize(image, [round(scale * side) for side in image.shape[1:]])[None])

    drawn = [describe(train[int(n)][0])[0][0] for n in torch.randperm(len(train))[:160]]
    sample = torch.cat([x[torch.randperm(len(x))[:200]] for x in drawn])
    pca = nn.PCA(64, 128).fit(sample)
    gmm = nn.GaussianMixture(32, 64).fit(pca(sample), iterations=4)
    fisher = nn.FisherVector(gmm, regions=["1x1", "3x1"]).requires_grad_(False)

    def encode(photos):
        described = (describe(image) for image, _ in photos)
        vectors = [fisher(pca(x), positions=positions) for x, positions in described]
        return torch.cat(vectors), torch.tensor(photos.targets)

    vectors, labels = encode(train)
    pq = nn.ProductQuantizer(fisher.dimension).fit(vectors)
    codes = pq.encode(vectors)

    svm = torch.nn.Linear(fisher.dimension, len(train.classes), bias=False)
    torch.nn.init.zeros_(svm.weight)
    loss, optimizer = nn.OneVsRestLoss(), torch.optim.SGD(svm.parameters(), lr=6.5)
    for _ in range(14):
        for batch in torch.randperm(len(codes)).split(16):
            optimizer.zero_grad()
            loss(svm(pq.decode(codes[batch])), labels[batch]).backward()
            optimizer.step()

    vectors, labels = encode(test)
    is_right = svm(vectors).argmax(1) == labels
    return (labels.bincount(is_right.float()) / labels.bincount()).mean().item()


def by_command(root: Path, seed: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        places = f"data.root={root}", f"output_dir={folder}/run", f"cache_dir={folder}/cache"
        data = "data=folder", "data.val_fraction=0", f"seed={seed}", "trainer.accelerator=cpu"
        command = sys.executable, "-m", "fvsvm.train", *data, *places, *SETTINGS.split()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "run/metrics.json").read_text())["test"]["top1_per_class"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    given, rows = parser.parse_args(), []
    for seed in given.seeds:
        torch.manual_seed(seed)
        rows.append([from_parts(given.photos), by_command(given.photos, seed)])
        print("seed {}   fvsvm.nn {:.1%}   command {:.1%}".format(seed, *rows[-1]), flush=True)
    print("mean     fvsvm.nn {:.1%}   command {:.1%}".format(*torch.tensor(rows).mean(0)))


if __name__ == "__main__":
    main()
