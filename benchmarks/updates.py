"""How much time does an update save over a fresh run, and at what cost in accuracy?

    python benchmarks/updates.py PHOTOS features=fv --cases class double
    python benchmarks/updates.py PHOTOS features=fv_small --cases photos

PHOTOS holds `train` and `test`, with a folder for each class. A first run lacks a part of the
training photos, which updates then take in: 1% in the case `photos`, also a whole class in `class`,
and half in `double`, in ten steps. Each of the `--draws` holds back other photos, and so has
another vocabulary. Every run is a process of its own, and the fresh one has a cold cache.
"""

import argparse
import csv
import itertools
import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    share: float  # of the training photos, which come later
    steps: int
    has_new_class: bool


CASES = {
    "photos": Case(0.01, 1, False),
    "class": Case(0.01, 1, True),
    "double": Case(0.5, 10, False),
}


def train(output: Path, *settings: str) -> float:
    """Return its seconds."""
    command = [sys.executable, "-m", "fvsvm.train", f"output_dir={output}", *settings]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=sys.stderr)
    return time.perf_counter() - start


def first_run(output: Path, root: Path, settings: list[str]) -> float:
    return train(output, "data=folder", f"data.root={root}", f"cache_dir={output}-cache", *settings)


def copy(photos: np.ndarray, source: Path, target: Path) -> None:
    for photo in photos:
        (target / photo).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / photo, target / photo)


def figures(run: Path, seconds: float, new_class: str | None) -> str:
    test = json.loads((run / "metrics.json").read_text())["test"]
    text = f"{seconds:6.1f} s, top-1 {test['top1']:.2%}, per class {test['top1_per_class']:.2%}"
    if new_class is None:
        return text
    with (run / "predictions.csv").open(encoding="utf-8-sig") as file:
        rows = [r for r in csv.DictReader(file) if (r["split"], r["label"]) == ("test", new_class)]
    return f"{text}; {new_class}: {sum(r['predicted'] == new_class for r in rows)} of {len(rows)}"


def updated(
    case: Case, draw: int, root: Path, work: Path, settings: list[str]
) -> tuple[Path, float, str | None]:
    """The last run, the mean seconds of an update, and the class that was new."""
    random = np.random.default_rng(draw)
    photos = np.array(sorted(p.relative_to(root) for p in root.glob("*/*/**/*") if p.is_file()))
    splits, classes = np.array([photo.parts[:2] for photo in photos]).T
    new_class = random.choice(np.unique(classes)) if case.has_new_class else None
    training = random.permutation(np.flatnonzero(splits == "train"))
    later = training[: round(case.share * len(training))]
    later = random.permutation(np.union1d(later, np.flatnonzero(classes == new_class)))

    copy(np.delete(photos, later), root, work / "photos")
    first_run(work / "0", work / "photos", settings)
    seconds = []
    for step, part in enumerate(np.array_split(later, case.steps), 1):
        copy(photos[part], root, work / "photos")
        threads = [each for each in settings if each.startswith("threads=")]
        seconds.append(train(work / str(step), f"update={work / str(step - 1)}", *threads))
    return work / str(case.steps), np.mean(seconds), new_class


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=["photos"])
    parser.add_argument("--draws", type=int, default=1)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        root, fresh = given.root.resolve(), Path(folder, "fresh")
        whole = first_run(fresh, root, given.settings)
        for name, draw in itertools.product(given.cases, range(given.draws)):
            work = Path(folder, f"{name}-{draw}")
            run, seconds, new_class = updated(CASES[name], draw, root, work, given.settings)
            print(f"{name}: an update takes 1/{whole / seconds:.1f} of the time")
            print(f"  fresh  {figures(fresh, whole, new_class)}")
            print(f"  update {figures(run, seconds, new_class)}", flush=True)
            shutil.rmtree(work)


if __name__ == "__main__":
    main()
