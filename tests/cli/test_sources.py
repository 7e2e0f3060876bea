"""Each source of photos through the commands, on tiny sets."""

import csv
import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.conftest import ANGLES, TINY, run, stripes

GROUPS = {"across": 0, "down": 1, "slanted": 1}


def train(trained, *arguments):
    result = run("train", *TINY, "output_dir=run", f"cache_dir={trained.cache}", *arguments)
    assert result.status == 0, result.err
    return json.loads(Path("run/metrics.json").read_text())


def split_sizes():
    with Path("run/predictions.csv").open() as file:
        return Counter(row["split"] for row in csv.DictReader(file))


def write_list(name, numbers):
    rows = [f"{c}/{n}.png, {i}, {GROUPS[c]}\n" for i, c in enumerate(ANGLES) for n in numbers]
    Path(name).write_text("".join(rows))


def test_lists_with_a_column_of_groups_train_and_a_test_list_evaluates(trained):
    write_list("2024_01", range(7))
    write_list("test, final.txt", range(7, 10))
    data = ["data=list", f"data.root={trained.photos}", "data.test=test, final.txt"]
    data.append("data.parent_column=3")
    metrics = train(trained, *data, "data.train=2024_01")
    assert split_sizes() == {"train": 18, "val": 3, "test": 9}
    assert metrics["test"]["top1"] == 1
    assert metrics["test"]["hierarchical_cost"] == 0

    result = run("evaluate", "model=run", *data, "output_dir=scored", "cache_dir=cache")
    assert result.status == 0, result.err
    assert json.loads(Path("scored/metrics.json").read_text())["test"] == pytest.approx(
        metrics["test"]
    )

    Path("2024_01").write_text(Path("2024_01").read_text().replace(", 0, 0", ", 1, 1", 1))
    again = run("train", *TINY, "output_dir=run", "cache_dir=cache", *data, "data.train=2024_01")
    assert (again.status, "overwrite=true" in again.err) == (1, True)


def test_voc_is_scored_by_average_precision(trained):
    sets, images = Path("VOC2007/ImageSets/Main"), Path("VOC2007/JPEGImages")
    sets.mkdir(parents=True)
    images.mkdir()
    for split, numbers in {"train": range(6), "val": range(6, 8), "test": range(8, 10)}.items():
        for label, angle in ANGLES.items():
            rows = [f"{c}{n} {1 if c == label else -1}\n" for c in ANGLES for n in numbers]
            (sets / f"{label}_{split}.txt").write_text("".join(rows))
            for number in numbers:
                stripes(angle, number).save(images / f"{label}{number}.jpg")
    assert train(trained, "data=voc", "data.root=.")["test"]["map"] > 0.9
    assert split_sizes() == {"train": 18, "val": 6, "test": 6}


def test_a_torchvision_set_by_its_name(trained):
    raw = Path("sets/KMNIST/raw")
    raw.mkdir(parents=True)
    for prefix, numbers in {"train": range(7), "t10k": range(7, 10)}.items():
        images = [stripes(a, n).convert("L") for a in ANGLES.values() for n in numbers]
        arrays = {"images-idx3": np.array(images), "labels-idx1": np.repeat(range(3), len(numbers))}
        for name, array in arrays.items():
            header = np.array([2048 + array.ndim, *array.shape], ">i4").tobytes()
            (raw / f"{prefix}-{name}-ubyte").write_bytes(header + array.astype("u1").tobytes())
    assert train(trained, "data=kmnist", "data.root=sets")["test"]["top1"] > 0.85
    assert split_sizes() == {"train": 18, "val": 3, "test": 9}


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["data=list"], "add data.train"),
        (["data=list", "data.train=absent.csv"], "does not exist"),
        (["data=cifar10", "data.root=."], "data.download=true"),
        (["data=torchvision", "data.root=."], "CIFAR10"),
        (["data=dtd", "data.root=.", "data.options.size=1"], "use partition"),
        (["data=imagenet", "data.root=."], "no train or val folder"),
        (["data=voc", "data.root=."], "VOCdevkit"),
    ],
)
def test_a_source_that_is_not_there_gets_one_line(arguments, cure):
    result = run("train", *arguments)
    assert (result.status, len(result.err.splitlines())) == (1, 1), result.err
    assert cure in result.err
