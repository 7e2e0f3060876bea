"""Seeded property-based tests of the list reader, the store, the model file and the engines."""

import csv
import io
import json
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import HealthCheck, assume, given, settings
from hypothesis import strategies as st

import fvsvm
from fvsvm._labels import Labels
from fvsvm.data._list import PhotoList
from fvsvm.model._channels import Channel
from fvsvm.model._model import Model
from fvsvm.model._tensor_file import read_tensors, write_tensors
from fvsvm.store import _shards
from fvsvm.store._shards import Layout, fill_shards
from fvsvm.svm._calibration import Calibration
from fvsvm.svm._engines import iterate, loop, sweep, tiles
from fvsvm.svm._linear_svm import LinearSvm
from fvsvm.svm._losses import LOSSES
from fvsvm.svm._sampler import plan_pass
from fvsvm.svm._settings import Candidate
from fvsvm.svm._task import Task
from fvsvm.svm._weights import DenseWeights, GramWeights

FIXTURE = Path(__file__).parents[1] / "format_1"
seeded = settings(
    max_examples=100,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)


def folder():
    return Path(tempfile.mkdtemp(dir="."))


@st.composite
def damages(draw):
    """A function that changes some bytes."""
    place, kind = draw(st.floats(0, 0.9999)), draw(st.sampled_from(["flip", "cut", "add", "drop"]))
    bit, extra = draw(st.integers(0, 7)), draw(st.binary(min_size=1, max_size=9))

    def damage(data):
        at = int(place * len(data))
        middle = {"flip": bytes([data[at] ^ 1 << bit]), "add": extra + data[at : at + 1]}
        return data[:at] if kind == "cut" else data[:at] + middle.get(kind, b"") + data[at + 1 :]

    return damage


LABELS = st.sampled_from(
    ["007", "7", "NA", "1.0", "null", "True", "=1+1", "é", "猫", "a b", "it's"]
)
NAMES = st.text("abé 12-_(),;'", min_size=1, max_size=8).map(lambda stem: f"img/x{stem}.jpg")


def read_list(root, data):
    (root / "list.csv").write_bytes(data)
    manifest = PhotoList("list", train=str(root / "list.csv")).read()
    pairs = zip(manifest.samples, manifest.labels().values, strict=True)
    return {sample.name: manifest.classes[label] for sample, label in pairs}


def with_photos(names):
    root = folder()
    (root / "img").mkdir()
    for name in names:
        (root / name).touch()
    return root


@seeded
@given(
    rows=st.dictionaries(NAMES, LABELS, min_size=2, max_size=8),
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t"),
            "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
    ),
    habits=st.sets(st.sampled_from(["mark", "header", "title", "gaps", "back", "spaces", "swap"])),
)
def test_a_list_reads_the_same_however_it_is_saved(rows, dialect, habits):
    table = [[path.replace("/", "\\" if "back" in habits else "/"), y] for path, y in rows.items()]
    table[:0] = [["Path", "Label"]] * bool(habits & {"header", "title"})
    table = [row[::-1] if "swap" in habits else row for row in table]
    table = [[f" {cell} " if "spaces" in habits else cell for cell in row] for row in table]
    table[:0] = [["Our photos", ""], []] * ("title" in habits)
    table[-1:-1] = [["", ""], []] * ("gaps" in habits)
    csv.writer(text := io.StringIO(newline=""), **dialect).writerows(table)
    data = text.getvalue().encode("utf-8-sig" if "mark" in habits else "utf-8")
    assert read_list(with_photos(rows), data) == rows


@seeded
@given(damage=damages())
def test_a_damaged_list_is_refused_or_changes_only_what_the_damage_touches(damage):
    rows = {f"img/{number}.jpg": ["cat", "dog"][number % 2] for number in range(8)}
    data = "".join(f"{path},{label}\n" for path, label in rows.items()).encode()
    try:
        found = read_list(with_photos(rows), damage(data))
    except fvsvm.FvsvmError:
        return
    assert len(found.items() - rows.items()) <= 1


@seeded
@given(
    gaps=st.lists(st.booleans(), min_size=1, max_size=30),
    layout=st.tuples(st.integers(1, 5), st.sampled_from([np.uint8, np.float32])),
    sizes=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    damage=damages(),
    data=st.data(),
)
def test_the_store_gives_back_its_rows_and_mends_just_a_damaged_shard(
    gaps, layout, sizes, damage, data
):
    matrix = np.random.default_rng(0).integers(256, size=(len(gaps), layout[0])).astype(layout[1])
    root, reasons = folder(), {number: f"é {number}" for number, gap in enumerate(gaps) if gap}

    def fill(rows):
        asked = []

        def make(numbers):
            asked.extend(numbers.tolist())
            return [reasons.get(number, matrix[number]) for number in asked]

        with patch.object(_shards, "SHARD_ROWS", rows):
            arrays, skipped = fill_shards(root, Layout(len(gaps), *layout), make)
        np.testing.assert_array_equal(np.vstack([matrix[:0], *arrays]), matrix[~np.array(gaps)])
        assert skipped == reasons
        return asked

    assert (fill(sizes[0]), fill(sizes[1])) == (list(range(len(gaps))), [])
    number, shard = data.draw(st.sampled_from(list(enumerate(sorted(root.iterdir())))))
    shard.write_bytes(damage(shard.read_bytes()))
    assert fill(sizes[1]) == list(range(len(gaps)))[number * sizes[0] :][: sizes[0]]


@seeded
@given(
    classes=st.lists(st.text() | st.integers(), min_size=1, max_size=5, unique_by=str),
    dimension=st.integers(1, 9),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    damage=damages(),
)
def test_a_model_file_gives_back_its_model_or_is_refused(classes, dimension, dtype, damage):
    random = torch.Generator().manual_seed(dimension)
    values = torch.randn(len(classes), dimension + 1, dtype=dtype, generator=random)
    path, x = folder() / "model.safetensors", np.eye(dimension)
    channel = Channel(None, values[:, 1:], values[:, 0].clone())
    Model(classes, [channel], Calibration(2.0), {}).save(path)
    expected = (values[:, 1:].T + values[:, 0]).numpy()

    def check():
        model = fvsvm.load(path)
        assert (model.classes, model.calibration) == (classes, (2.0, 0.0, False))
        np.testing.assert_array_equal(model.decision_function(x), expected)

    check()
    path.write_bytes(damage(path.read_bytes()))
    try:
        check()  # padding and the spelling of an escape carry no meaning
    except fvsvm.FvsvmError as error:
        assert str(path) in str(error)  # noqa: PT017


def leaves(node, path=()):
    yield path
    inner = (
        node.items() if isinstance(node, dict) else enumerate(node) if type(node) is list else ()
    )
    for key, value in inner:
        yield from leaves(value, (*path, key))


HEADER, TENSORS = read_tensors(FIXTURE / "model.safetensors", "")
ODD = [None, True, -1, 0, 3, 10**12, 0.5, float("nan"), "", "os.system", "cnn", [], [[]], {}]


@settings(seeded, max_examples=300)
@given(
    change=st.tuples(st.sampled_from(list(leaves(HEADER))[1:]), st.sampled_from(ODD))
    | st.tuples(st.sampled_from(sorted(TENSORS)), st.integers(0, 6))
)
def test_a_forged_model_with_a_right_checksum_is_refused_or_works(change):
    (place, value), header, tensors = change, json.loads(json.dumps(HEADER)), dict(TENSORS)
    if isinstance(place, str):
        old = tensors[place]
        forms = old[1:], old[..., 1:], old[:0], old[None], old.long(), old.double(), old * torch.inf
        tensors[place] = forms[value].clone()
    else:
        node = header
        for key in place[:-1]:
            node = node[key]
        node[place[-1]] = value
    write_tensors(path := folder() / "model.safetensors", header, tensors)
    try:
        model = fvsvm.load(path)
    except fvsvm.FvsvmError as error:
        assert str(path) in str(error)  # noqa: PT017
    else:
        chances = model.predict_proba(FIXTURE / "photo.png")
        assert chances.shape == (1, len(model.classes))
        assert np.isfinite(chances).all()


@seeded
@given(
    loss=st.sampled_from(list(LOSSES)),
    shape=st.tuples(st.integers(2, 40), st.integers(2, 12), st.integers(2, 7)),
    steps=st.tuples(st.sampled_from([0.013, 0.31]), st.sampled_from([0.0, 0.07]), st.booleans()),
    beta=st.sampled_from([0.5, 2.0, float("inf")]),
    replacement=st.booleans(),
    block=st.integers(1, 50),
    seed=st.integers(0, 1000),
)
def test_all_engines_take_the_same_steps(loss, shape, steps, beta, replacement, block, seed):
    (count, dimension, classes), (eta, decay, decaying) = shape, steps
    assume(decay or not decaying)
    eta /= 20 if loss == "squared_hinge" else 1  # or it would diverge
    random = np.random.default_rng(seed)
    x, y = (
        torch.tensor(random.normal(size=(count, dimension))),
        random.integers(classes, size=count),
    )
    task = Task.of(Labels.of(y, range(classes)))._replace(replacement=replacement)
    candidates = [
        Candidate(eta * n, decay, beta if loss == "ovr" else None, decaying) for n in (1, 2)
    ]

    def scores(engine, size, gram=False):
        rows, inputs = 2 * classes, torch.arange(count) if gram else x
        weights = GramWeights(rows, x @ x.T) if gram else DenseWeights(rows, dimension, x.dtype)
        svm = LinearSvm(LOSSES[loss], task, candidates, weights, bias_feature=0.3)
        for epoch in range(2):
            order, keys = plan_pass(seed, epoch, count)
            svm.step(inputs[order], torch.tensor(y)[order], keys, engine=engine, block_size=size)
        return svm(inputs)

    expected = scores(iterate, 1)  # one sample at a time, by the definition
    for engine, gram in (*((each, False) for each in (iterate, sweep, loop, tiles)), (loop, True)):
        assert scores(engine, block, gram) == pytest.approx(expected, abs=1e-8)
