"""Random tables with known roles, under misleading titles: the true labels, or a refusal."""

import csv
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from fvsvm import FvsvmError
from tests.data.sets import read, write

ROWS, SEEDS = 40, 600
CURES = r"data\.|give each column|call it present"
PATHS = [f"img/{number}.jpg" for number in range(ROWS)]
LABEL_TITLES = ["label", "Class", "category", "target", "y", "class_name", "ClassId", "tags"]
PLAIN_TITLES = ["species", "diagnosis", "Art", "defect", "kind"]
# Each holds a word of another role.
MISLEADING = ["size_category", "age_class", "label_source", "predicted_label", "tag_colour"]
MISLEADING += ["target_area", "y_offset", "image_quality", "file_type", "setting", "classroom"]
FLAGS = ["is_valid", "is_test", "has_mask", "fold", "holdout"]
CLASSES = ["W", "X", "Y", "H", "N", "tag", "target", "box", "train", "set", "id", "cat", "dog"]
NUMBERED = ["{}", "class_{}", "label{}", "attr {}", "V{}"]
MARKS = [("0", "1"), ("-1", "1"), ("0.0", "1.0"), ("no", "yes"), ("FALSE", "TRUE"), ("", "x")]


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
    if random.random() < 0.4:
        first = random.integers(2)
        names = np.array([*map(random.choice(NUMBERED).format, range(first, first + count))])
    marks = np.eye(count, dtype=int)[random.integers(count, size=ROWS)]
    if kind == "several":
        marks |= random.random(marks.shape) < 0.3
    cells = np.array(MARKS[random.integers(len(MARKS))])[marks.T]
    return dict(zip(names.tolist(), cells, strict=True)), [set(names[row > 0]) for row in marks]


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


def outcome(rows, truth, random, **settings):
    """Write and read a table. Return "read", "refused", or what went wrong."""
    with Path("list.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=random.choice([*",;\t"])).writerows(rows)
    try:
        manifest = read("list", train="list.csv", **settings)
    except FvsvmError as error:
        return "refused" if re.search(CURES, str(error)) else str(error)
    found = [set(manifest.labels().names_of(row)) for row in range(len(manifest.samples))]
    is_true = (found, [each.name for each in manifest.samples]) == (truth, PATHS)
    return "read" if is_true else f"misread: {rows[:3]} with {settings}"


def rows_of(columns, titles):
    return [titles, *zip(*map(columns.get, titles), strict=True)]


@pytest.fixture(autouse=True)
def _photos(_isolated):
    write({f"img/{number}.{kind}": b"" for number in range(ROWS) for kind in ("jpg", "png")})


@pytest.mark.slow
def test_a_table_gives_its_true_labels_or_a_refusal():
    outcomes = Counter()
    for seed in range(SEEDS):
        random = np.random.default_rng(seed)
        own, truth = labels_of(random)
        columns = {str(random.choice(["path", "image", "File Name", "Datei"])): PATHS} | own
        for _ in range(random.integers(4)):
            columns = decoy(random, len(own) == 1 and {*own} <= {*LABEL_TITLES}) | columns
        titles = random.permutation(list(columns)).tolist()
        outcomes[outcome(rows_of(columns, titles), truth, random)] += 1
    assert outcomes.keys() == {"read", "refused"}
    assert outcomes["read"] > SEEDS / 3


@pytest.mark.slow
def test_a_header_that_lacks_a_title_moves_none():
    outcomes = Counter()
    for seed in range(SEEDS // 2):
        random = np.random.default_rng(seed)
        own, truth = labels_of(random)
        # CelebA gives the paths no title, R its rows' numbers, and people a last column of notes.
        untitled = random.choice(["paths", "numbers", "notes"][len(own) == 1 :])
        columns = {"numbers": range(1, ROWS + 1), "path": PATHS} | own | {"notes": ["ok"] * ROWS}
        titles = [*["numbers"] * (untitled == "numbers"), "path", *own]
        header, *rows = rows_of(columns, titles + ["notes"] * (untitled == "notes"))
        header = header[:-1] if untitled == "notes" else header[1:]
        several = random.choice(np.array(["auto", True], object))
        above = [[ROWS]] * random.integers(2)
        outcomes[outcome([*above, header, *rows], truth, random, several_labels=several)] += 1
    assert outcomes.keys() == {"read", "refused"}
    assert outcomes["read"] > SEEDS / 5


def test_a_row_for_each_checked_label_gives_only_those_that_hold():
    outcomes = Counter()
    for seed in range(SEEDS // 4):
        random = np.random.default_rng(seed)
        holds, marks = random.random((ROWS, 3)) < 0.5, MARKS[random.integers(len(MARKS))]
        names = np.array(["ash", "elm", "oak"])
        rows = [(PATHS[n], names[c], marks[int(own)]) for (n, c), own in np.ndenumerate(holds)]
        title = random.choice(["Confidence", "is_present", "answer", "value", "ok", ""])
        header = [["image", random.choice(["LabelName", "tag"]), title]] if title else []
        several = random.choice(np.array(["auto", True], object))
        truth = [set(names[row]) for row in holds]
        outcomes[outcome(header + rows, truth, random, several_labels=several)] += 1
    assert outcomes.keys() == {"read", "refused"}
