"""Compare timm's ResNet-18, passed as a module, with `features=cnn`, by accuracy and CPU time.

    python benchmarks/own_network.py TRAIN TEST [--classes N] [--rounds N]

TRAIN and TEST have a folder of JPEG files for each class. Each classifier is fitted and scored
once. Then they label a few photos in turns, so that a noisy machine slows both.
"""

import argparse
import statistics
import time
from pathlib import Path

import timm
import torch

import fvsvm

PHOTOS = 64  # of a round


def labelled(folder: Path, classes: int | None) -> tuple[list[Path], list[str]]:
    """Return the photos of the first so many classes, and their labels."""
    paths = [p for own in sorted(folder.iterdir())[:classes] for p in sorted(own.glob("*.jpg"))]
    return paths, [path.parent.name for path in paths]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train", type=Path)
    parser.add_argument("test", type=Path)
    parser.add_argument("--classes", type=int, help="take only the first so many")
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    torch.set_num_threads(1)
    train, test = labelled(args.train, args.classes), labelled(args.test, args.classes)
    module = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0)
    few = [items[:4] + items[-4:] for items in train]
    fvsvm.ImageClassifier("cnn", device="cpu").fit(*few)  # pays for the imports and the kernels
    fitted, seconds = [], []
    for title, features in (("features=cnn", "cnn"), ("the module", module)):
        start = time.process_time()
        fitted.append(fvsvm.ImageClassifier(features, random_state=0, device="cpu").fit(*train))
        accuracy = 100 * fitted[-1].score(*test)
        seconds.append(time.process_time() - start)
        print(f"{title:14} top-1 {accuracy:.2f}   {seconds[-1]:.1f} s to fit and score", flush=True)
    print(f"The module takes {seconds[1] / seconds[0]:.2f} of the time to fit and score")

    def seconds_to_label(classifier: fvsvm.ImageClassifier) -> float:
        start = time.process_time()
        classifier.predict(test[0][:: max(len(test[0]) // PHOTOS, 1)])
        return time.process_time() - start

    pairs = [[*map(seconds_to_label, fitted)] for _ in range(args.rounds)]
    ratios = [own / preset for preset, own in pairs]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f} over {args.rounds} rounds"
    print(f"The module takes {statistics.median(ratios):.2f} of the time to label ({spread})")


if __name__ == "__main__":
    main()
