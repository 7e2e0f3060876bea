"""Random tables with known roles, under misleading titles: the true labels, or a refusal."""

import csv
from collections import Counter
from pathlib import Path

import numpy as np

from fvsvm import FvsvmError
from tests.data.sets import read, write

ROWS = 40
PATHS = [f"img/{number}.jpg" for number in range(ROWS)]
LABEL_TITLES = ["label", "Class", "category", "target", "y", "class_name", "ClassId", "tags"]
PLAIN_TITLES = ["species", "diagnosis", "Art", "defect", "kind"]
# Each holds a word of another role.
MISLEADING = ["size_category", "age_class", "label_source", "predicted_label", "tag_colour"]
MISLEADING += ["target_area", "y_offset", "image_quality", "file_type", "setting", "classroom"]
FLAGS = ["is_valid", "is_test", "has_mask", "fold", "holdout"]
CLASSES = ["W", "X", "Y", "H", "N", "tag", "target", "box", "train", "set", "id", "cat", "dog"]


def labels_of(random):
    """The columns that hold the labels, and each row's."""
    count, kind = (
        random.integers(2, 6),
        random.choice(["one", "one-hot", "several"], p=[0.6, 0.2, 0.2]),
    )
    if kind == "one":
        names = random.choice([["ash", "elm", "oak", "yew", "fir"], [*"01234"], [*"YNWXZ"]])
        values = random.choice(names[:count], ROWS).tolist()
        return {str(random.choice(LABEL_TITLES + PLAIN_TITLES)): values}, [{v} for v in values]
    names = random.choice(CLASSES, count, replace=False)
    marks = np.eye(count, dtype=int)[random.integers(count, size=ROWS)]
    if kind == "several":
        marks |= random.random(marks.shape) < 0.3
    return dict(zip(names.tolist(), marks.T, strict=True)), [set(names[row > 0]) for row in marks]


def decoy(random, is_titled):
    """A column that is no label. Only beside a titled label, or by its values, is it called one."""
    ids, sizes = random.permutation(ROWS) + 100, random.normal(9, 3, ROWS).round(3)
    groups = random.choice(["big", "small", "other"], ROWS)
    choices = [
        (MISLEADING, groups),
        (MISLEADING, random.integers(4, size=ROWS)),
        (FLAGS, random.integers(2, size=ROWS)),
        (["id", "note", *LABEL_TITLES], ids),
        (["weight", *LABEL_TITLES], sizes),
        (["split", "usage", "class_split"], random.choice(["train", "test"], ROWS)),
        (["", "Unnamed: 0"], np.arange(ROWS)),
        (["mask", "mask_path"], [f"img/{number}.png" for number in range(ROWS)]),
        *[(LABEL_TITLES, groups)] * is_titled,
    ]
    titles, values = choices[random.integers(len(choices))]
    return {str(random.choice(titles)): values}


def test_a_table_gives_its_true_labels_or_a_refusal():
    write({f"img/{number}.{kind}": b"" for number in range(ROWS) for kind in ("jpg", "png")})
    outcomes = Counter()
    for seed in range(600):
        random = np.random.default_rng(seed)
        own, truth = labels_of(random)
        columns = {str(random.choice(["path", "image", "File Name", "Datei"])): PATHS} | own
        for _ in range(random.integers(4)):
            columns = decoy(random, len(own) == 1 and {*own} <= {*LABEL_TITLES}) | columns
        titles = random.permutation(list(columns)).tolist()
        with Path("list.csv").open("w", newline="") as file:
            rows = zip(*map(columns.get, titles), strict=True)
            csv.writer(file, delimiter=random.choice([*",;\t"])).writerows([titles, *rows])
        try:
            manifest = read("list", train="list.csv")
        except FvsvmError as error:
            outcomes["refused" if "data." in str(error) else str(error)] += 1
            continue
        found = [set(manifest.labels().names_of(row)) for row in range(len(manifest.samples))]
        is_true = (found, [each.name for each in manifest.samples]) == (truth, PATHS)
        outcomes["read" if is_true else f"seed {seed}: {titles}, of which {[*own]}"] += 1
    assert outcomes.keys() == {"read", "refused"}
    assert outcomes["read"] > 200
