"""Frames of 12 megapixels, half with one small defect: `features.tile` beside the whole frame.

    python benchmarks/frames.py TILES OUT [--defect scratch|crack] [--seed 1] [key=value ...]

TILES holds the magnetic tiles' folders, MT_Free and MT_Crack. A frame is a mosaic of 300 crops of
sound tiles, evenly lit. A scratch is drawn, 3 pixels wide and 60 to 110 long, at any angle. A crack
is a real one, cut out by its mask. The 60 training frames and the 100 test frames are made from
different specimens. They are written to OUT, and used again if they are there.
"""

import argparse
import csv
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

HEIGHT, WIDTH, CELL, RIM = 3000, 4000, 200, 20
COUNTS = {"train": 60, "test": 100}


def photos(tiles: Path, kind: str, split: str) -> list[Path]:
    """A specimen's exposures have neighbouring numbers, so runs of numbers go to one split."""
    files = sorted(tiles.glob(f"MT_{kind}/Imgs/*.jpg"))
    return [
        f for f in files if int(re.findall(r"\d+", f.stem)[-1]) // 3000 % 2 == (split == "test")
    ]


def grey(file: Path) -> np.ndarray:
    return np.asarray(Image.open(file).convert("L"), float)


def evenly_lit(photo: np.ndarray) -> np.ndarray:
    inner = photo[RIM:-RIM, RIM:-RIM]
    light = ndimage.uniform_filter(ndimage.uniform_filter(inner, 41), 41)
    return (128 * inner / light.clip(min=1)).clip(0, 255).astype(np.uint8)


def mosaic(surfaces: list[np.ndarray], random: np.random.Generator) -> np.ndarray:
    def crop() -> np.ndarray:
        surface = surfaces[random.integers(len(surfaces))]
        top, left = random.integers(0, np.array(surface.shape) - CELL + 1)
        return surface[top : top + CELL, left : left + CELL]

    return np.block([[crop() for _ in range(WIDTH // CELL)] for _ in range(HEIGHT // CELL)])


def scratch(random: np.random.Generator) -> np.ndarray:
    """The factors by which it darkens the surface. It is drawn at four times the size."""
    picture, angle = Image.new("L", (480, 480), 255), random.uniform(0, np.pi)
    reach = random.uniform(120, 220) * np.array([np.cos(angle), np.sin(angle)])
    ImageDraw.Draw(picture).line([*(240 - reach), *(240 + reach)], fill=100, width=12)
    return np.asarray(picture.reduce(4)) / 255


def crack(files: list[Path], random: np.random.Generator) -> np.ndarray:
    file = files[random.integers(len(files))]
    parts, _ = ndimage.label(grey(file.with_suffix(".png")) > 127)
    largest = parts == 1 + np.bincount(parts[parts > 0] - 1).argmax()
    inside, near = (ndimage.binary_dilation(largest, iterations=n) for n in (2, 6))
    weight, photo = ndimage.gaussian_filter(inside * 1.0, 0.7), grey(file)
    factors = 1 + weight * (photo / np.median(photo[near & ~inside]) - 1)
    return factors[ndimage.find_objects(1 * (weight > 0.01))[0]]


def compose(tiles: Path, out: Path, defect: str, seed: int) -> None:
    """Also write the centre of each defect, by its frame's name."""
    random, centres = np.random.default_rng(seed), {}
    for split, count in COUNTS.items():
        sound = map(grey, photos(tiles, "Free", split))
        surfaces = [evenly_lit(each) for each in sound if min(each.shape) >= CELL + 2 * RIM]
        for number in range(count):
            frame, name = mosaic(surfaces, random), f"{split}/sound/{number}.jpg"
            if number % 2:
                is_drawn, name = defect == "scratch", f"{split}/defect/{number}.jpg"
                shade = (
                    scratch(random) if is_drawn else crack(photos(tiles, "Crack", split), random)
                )
                top, left = random.integers(0, np.subtract(frame.shape, shade.shape))
                part = frame[top : top + shade.shape[0], left : left + shade.shape[1]]
                part[:] = (part * shade).clip(0, 255)
                centres[name] = left + shade.shape[1] / 2, top + shade.shape[0] / 2
            (out / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(frame).save(out / name, quality=95)
    (out / "centres.json").write_text(json.dumps(centres))


def command(name: str, *settings: str) -> float:
    """Return its peak memory, in GB."""
    words = [sys.executable, "-m", f"fvsvm.{name}", *settings]
    child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"This failed: {' '.join(words)}")
    return usage.ru_maxrss * 1024 / 1e9


def share_located(out: Path, model: Path, table: Path) -> float:
    """Of the test frames with a defect, those whose strongest tile is within 60 pixels of it."""
    command("predict", f"model={model}", f"input={out}/test/defect", f"output={table}")
    centres = json.loads((out / "centres.json").read_text())
    with table.open() as file:
        rows = [row for row in csv.DictReader(file) if row["label"] == "defect"]
    hits = 0
    for row in rows:
        centre = np.array(centres[Path(row["path"]).relative_to(out).as_posix()])
        low, high = (np.array([int(row[f"{a}{end}"]) for a in "xy"]) for end in ("min", "max"))
        hits += np.linalg.norm(centre - centre.clip(low, high)) <= 60
    return hits / len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--defect", choices=["scratch", "crack"], default="scratch")
    parser.add_argument("--seed", type=int, default=1)
    given, settings = parser.parse_known_args()
    if not (given.out / "centres.json").is_file():
        compose(given.tiles, given.out, given.defect, given.seed)
    for title, more in (("whole", []), ("tiles", ["features.tile=256"])):
        with tempfile.TemporaryDirectory() as scratch_folder:
            run = Path(scratch_folder, "run")
            folders = f"data.root={given.out}", f"output_dir={run}", f"cache_dir={run}-cache"
            peak = command("train", "data=folder", *folders, *more, *settings)
            metrics = json.loads((run / "metrics.json").read_text())
            seconds = metrics["seconds"]["vectors"] / COUNTS["train"]
            shares = ", ".join(f"{c['name']} {c['share']:.0%}" for c in metrics.get("channels", ()))
            print(
                f"{title}: test {metrics['test']['top1']:.0%}, {seconds:.2f} s a frame, "
                f"{metrics['seconds']['total']:.0f} s in all, {peak:.2f} GB; {shares}",
                flush=True,
            )
            if more:
                print(f"located: {share_located(given.out, run, run / 'labels.csv'):.0%}")


if __name__ == "__main__":
    main()
