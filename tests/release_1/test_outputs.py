"""The commands still write release 1's files, keys, tensors, arrays and columns."""

import contextlib
import csv
import json
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

from tests.conftest import TINY, write_photos
from tests.problems import blobs, several_labels
from tests.release_1.record import SURFACE, succeed

PHOTOS = "data=folder data.root=photos"
FEATURES = " ".join(TINY[:5]) + " features.scales=1 features.stride=8"
QUICK = "sgd.eta=1 sgd.max_epochs=2"
VECTORS = "data=vectors data.root=set.npz"
CHANNELS = "features.descriptors=[sift,color] features.whiten=true features.position=true"
STUDIES = {
    "beta": f"{PHOTOS} {FEATURES} study.betas=[1] study.gaussians=[2] study.words=null",
    "classes": f"{VECTORS} study.classes=[2] study.repeats=2",
    "compression": f"{VECTORS} study.ratios=[1,4]",
    "dimension": f"{PHOTOS} {FEATURES} study.gaussians=[2] study.words=null",
    "gaussians": "study.sigmas=[0.1] study.per_class=10 study.repeats=2",
    "normalisation": f"{PHOTOS} {FEATURES} study.descriptors=[sift]",
    "regularisation": VECTORS,
    "replacement": f"{VECTORS} study.repeats=2",
    "samples": f"{VECTORS} study.per_class=[4] study.repeats=2",
    "solvers": f"{VECTORS} study.per_class=[8] study.repeats=2 study.costs=[1]",
}
# Each writes the folder of its name.
LINES = {
    "train": f"train {PHOTOS} {FEATURES} sgd.max_epochs=2 sgd.refit=false logger=csv",
    "channels": f"train {PHOTOS} {FEATURES} {QUICK} {CHANNELS} sgd.refit=false compression=sq8",
    "hierarchy": f"train {VECTORS} {QUICK} loss=mul data.hierarchy=tree.txt",
    "several_labels": f"train data=vectors data.root=several.npz {QUICK} loss.beta=1",
    "evaluate": f"evaluate model=train {PHOTOS} split=all",
    "extract": f"extract {PHOTOS} {FEATURES}",
    "fuse": f"fuse models=[train,channels] {PHOTOS}",
    "predict": "predict model=train input=photos/down/0.png heat_maps=predict",
    **{f"study_{name}": f"study study={name} {rest} {QUICK}" for name, rest in STUDIES.items()},
}
NEEDS = {"evaluate": ["train"], "predict": ["train"], "fuse": ["train", "channels"]}


def write_inputs():
    write_photos(Path("photos"), per_class=6)
    Path("photos/down/empty.png").touch()
    x, y = blobs(90, 3, 8, signal=1)
    np.savez("set.npz", x=x, y=y)
    x, marks = several_labels(90)
    np.savez("several.npz", x=x, y=marks)
    Path("tree.txt").write_text("0,pair\n1,pair\npair,all\n2,all\n")


def make(name):
    if Path(name).exists():
        return
    for earlier in NEEDS.get(name, []):
        make(earlier)
    places = f"output_dir={name}", "cache_dir=cache"
    if name == "predict":
        places = ("output=predict/labels.csv",)
    succeed(*LINES[name].split(), *places, "trainer.accelerator=cpu")


def keys_of(value, place="."):
    """The keys at each place in some JSON. The items of a list share the place ``[]``."""
    if isinstance(value, list):
        for item in value:
            yield from keys_of(item, f"{place}[]")
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield place, key
            yield from keys_of(inner, f"{place}.{key}".lstrip("."))


def contents(path):
    """The names in a file, each with its place."""
    if path.suffix == ".json":
        return list(keys_of(json.loads(path.read_text())))
    if path.suffix == ".csv":
        with path.open(encoding="utf-8") as file:
            return [("columns", name) for name in next(csv.reader(file))]
    if path.suffix == ".npy":
        array = np.load(path)
        kind = "text" if array.dtype.kind == "U" else array.dtype.name
        return [("array", kind + shape_text(array.shape))]
    if path.suffix == ".safetensors":
        with safe_open(path, "np") as file:
            names, metadata = file.keys(), json.loads(file.metadata()["fvsvm"])
            tensors = [name + shape_text(file.get_tensor(name).shape) for name in names]
        return [*keys_of(metadata), *(("tensors", each) for each in tensors)]
    return []


def shape_text(shape):
    return f"({'x'.join(map(str, shape))})"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    with contextlib.chdir(tmp_path_factory.mktemp("outputs")):
        write_inputs()
        return Path.cwd()


@pytest.mark.parametrize("name", SURFACE["outputs"])
def test_a_command_writes_all_that_it_wrote(name, base, monkeypatch):
    monkeypatch.chdir(base)
    make(name)
    for file, places in SURFACE["outputs"][name].items():
        path = Path(name, file)
        assert path.stat().st_size > 0
        found = contents(path)
        wanted = [(place, each) for place, names in places.items() for each in names.split()]
        assert [each for each in wanted if each not in found] == [], path
        if path.suffix == ".csv":
            assert [each for each in found if each in wanted] == wanted, path


def test_predict_prints_its_table_without_an_output(base, monkeypatch):
    monkeypatch.chdir(base)
    make("train")
    lines = succeed("predict", "model=train", "input=photos/down/0.png", "top_k=2").out.splitlines()
    wanted = SURFACE["outputs"]["predict"]["labels.csv"]["columns"].split()
    assert [name for name in lines[0].split(",") if name in wanted] == wanted
    assert len(lines) == 3
