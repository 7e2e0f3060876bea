"""How many samples of unknown kinds does novelty withhold, beside the best raw score?

    python benchmarks/unknown.py PHOTOS OTHERS features=dinov2

PHOTOS holds `train` and `test`, with a folder for each class. Each of the `--draws` trains on
another half of the classes. OTHERS is a folder with JPEG photos of another kind altogether.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import fvsvm
from fvsvm.model.inference import measure_novelty, score_block
from fvsvm.model.model import novelty_of

SIZE, COUNT, ACCEPTED = (300, 200), 200, 0.95


def noise(random: np.random.Generator) -> np.ndarray:
    """Return a frame of coloured or grey noise, with grains of 1 to 16 pixels."""
    grain, bands = 2 ** random.integers(5), random.choice([1, 3])
    small = random.integers(256, size=(SIZE[1] // grain, SIZE[0] // grain, bands), dtype=np.uint8)
    return np.asarray(Image.fromarray(small.repeat(3 // bands, 2)).resize(SIZE, Image.BICUBIC))


def measure(model: fvsvm.Model, images: list) -> dict[str, np.ndarray]:
    """Return two measures (N,) of strangeness, from one encoding."""
    vectors = model.transform(images)
    scores = score_block(model.channels, vectors).sum(1)
    novelty = measure_novelty(model.channels, novelty_of(model), vectors, scores)
    return {"novelty": novelty, "best score": -scores.max(1)}


def one_draw(args: argparse.Namespace, seed: int, work: Path) -> dict[str, float]:
    random = np.random.default_rng(seed)
    classes = sorted(each.name for each in (args.photos / "train").iterdir())
    known = random.permutation(classes)[: len(classes) // 2].tolist()
    settings = ["data=folder", f"data.root={args.photos}", f"seed={seed}", *args.settings]
    settings += [f"data.include=[{','.join(known)}]", f"cache_dir={work / 'cache'}"]
    command = [sys.executable, "-m", "fvsvm.train", f"output_dir={work / str(seed)}", *settings]
    subprocess.run(command, check=True, stdout=sys.stderr)
    model = fvsvm.load(work / str(seed))

    tests, others = sorted(args.photos.glob("test/*/*")), sorted(args.others.rglob("*.jpg"))
    familiar = measure(model, [path for path in tests if path.parent.name in known])
    kinds = {
        "other classes": [path for path in tests if path.parent.name not in known],
        "other photos": [others[n] for n in random.permutation(len(others))[:COUNT]],
        "noise": [noise(random) for _ in range(COUNT)],
    }
    found = {}
    for kind, images in kinds.items():
        for name, values in measure(model, images).items():
            found[f"{kind}, by {name}"] = (values > np.quantile(familiar[name], ACCEPTED)).mean()
            if name == "novelty":
                found[f"{kind}, over 0.95"] = (values > 0.95).mean()
    blanks = [np.full((*SIZE[::-1], 3), random.integers(256, size=3), np.uint8) for _ in range(20)]
    metrics = json.loads((work / str(seed) / "metrics.json").read_text())
    extra = sum(each.nbytes for each in novelty_of(model))
    return found | {
        "blank frames, over 0.95": (model.novelty(blanks) > 0.95).mean(),
        "known photos, over 0.95": (familiar["novelty"] > 0.95).mean(),
        "other classes, as the report expects": dict(metrics["novelty"]["caught"])[0.95],
        "share of the run's time": metrics["seconds"]["novelty"] / metrics["seconds"]["total"],
        "share of the model's file": extra
        / (work / str(seed) / "model.safetensors").stat().st_size,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("others", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--draws", type=int, default=3)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        draws = [one_draw(args, seed, Path(work)) for seed in range(args.draws)]
    print(f"Withheld, where 'by' accepts {ACCEPTED:.0%} of the known test photos: mean, each draw")
    for name in draws[0]:
        values = [draw[name] for draw in draws]
        print(f"{name:38}{np.mean(values):7.1%} ", *(f"{value:7.1%}" for value in values))


if __name__ == "__main__":
    main()
