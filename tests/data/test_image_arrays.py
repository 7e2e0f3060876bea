"""Small images in arrays, as MedMNIST and Keras ship them."""

import csv
import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from fvsvm import FvsvmError
from fvsvm.data.arrays import files
from fvsvm.data.images.loading import read_pixels
from fvsvm.data.inputs import ImageInput
from fvsvm.data.sources.registry import SOURCES
from tests.conftest import run
from tests.data.sets import read

COLOR = np.random.default_rng(0).integers(256, size=(6, 10, 12, 3), dtype=np.uint8)
GREY = COLOR[..., 0]
Y = np.array([0, 1, 2, 0, 1, 2], np.uint8)


def pixels(images):
    return np.stack([read_pixels(image, 10**6) for image in images])


def sources_that_read(root):
    found = []
    for name in ("image_arrays", "vectors", "bags"):
        try:
            SOURCES[name](name, root=root).read()
        except FvsvmError:
            continue
        found.append(name)
    return found


@pytest.mark.parametrize(("x", "y"), [("{}_images", "{}_labels"), ("x_{}", "y_{}")])
@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (GREY, GREY[..., None]),
        (GREY[..., None], GREY[..., None]),
        (GREY[:, None], GREY[..., None]),
        (COLOR, COLOR),
        (COLOR.transpose(0, 3, 1, 2), COLOR),
    ],
)
def test_each_split_gives_its_images_with_the_channels_last(x, y, stored, expected):
    rows = {"test": slice(5, 6), "val": slice(3, 5), "train": slice(3)}
    arrays = {x.format(split): stored[each] for split, each in rows.items()}
    arrays |= {y.format(split): Y[each, None] for split, each in rows.items()}
    np.savez_compressed("set.npz", **arrays)
    manifest = read("image_arrays", root="set.npz")
    names = ["train/0", "train/1", "train/2", "val/0", "val/1", "test/0"]
    assert [sample.name for sample in manifest.samples] == names
    assert manifest.splits.tolist() == [name.partition("/")[0] for name in names]
    assert manifest.labels().values.tolist() == Y.tolist()
    assert_array_equal(pixels(sample.image for sample in manifest.samples), expected)
    found, images = ImageInput().find(Path("set.npz"))
    assert found == [f"set.npz/{name}" for name in names]
    assert_array_equal(pixels(images), expected)


def test_a_column_for_each_finding_gives_several_labels():
    findings = np.array([[0, 0], [1, 0], [1, 1]] * 2, np.uint8)
    np.savez("set.npz", images=GREY, labels=findings)
    Path("names.txt").write_text("name\neffusion\nmass\n")
    manifest = read("image_arrays", root="set.npz", classes="names.txt")
    assert (manifest.multilabel, manifest.classes) == (True, ["effusion", "mass"])
    assert_array_equal(manifest.labels().values, findings)


def test_a_folder_of_torch_pairs_and_one_of_shards():
    for folder in ("pairs", "shards/images"):
        Path(folder).mkdir(parents=True)
    for number, (name, rows) in enumerate({"training": slice(4), "test": slice(4, 6)}.items()):
        torch.save((torch.tensor(GREY[rows]), torch.tensor(Y[rows])), f"pairs/{name}.pt")
        np.save(f"shards/images/{number}.npy", GREY[rows])
    np.save("shards/labels.npy", Y)
    for root in ("pairs", "shards"):
        manifest = read("image_arrays", root=root)
        assert_array_equal(pixels(sample.image for sample in manifest.samples)[..., 0], GREY)
        assert manifest.labels().values.tolist() == Y.tolist()


def test_large_images_in_an_npz_file_are_mapped(monkeypatch):
    monkeypatch.setattr(files, "SMALL_BYTES", 1000)
    np.savez_compressed("set.npz", images=COLOR)
    images = files.read_arrays(Path("set.npz"))["images"]
    assert isinstance(images, np.memmap)
    assert_array_equal(images, COLOR)


@pytest.mark.parametrize(
    ("arrays", "sources"),
    [
        ({"x": GREY}, ["image_arrays"]),
        ({"x": GREY[..., :10] / 255}, ["image_arrays"]),
        ({"x": COLOR / 255}, ["image_arrays"]),
        ({"images": GREY / 255}, ["image_arrays"]),
        ({"x": GREY / 255}, ["bags"]),
        ({"descriptors": GREY}, ["bags"]),
        ({"image_features": GREY}, ["bags"]),
        ({"x": GREY, "lengths": [9] * 6}, ["bags"]),
        ({"x": GREY.reshape(6, -1)}, ["vectors"]),
        ({"features": COLOR}, []),
        ({"images": GREY, "embeddings": GREY[:, 0]}, ["image_arrays", "vectors"]),
    ],
)
def test_only_the_right_source_reads_an_array(arrays, sources):
    np.savez("set.npz", **arrays, y=Y)
    assert sources_that_read("set.npz") == sources


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((6, 28, 28, 28), "may be volumes"),
        ((6, 3, 10, 3), "may be volumes"),
        ((6, 10, 3, 12), "may be volumes"),
        ((6, 10, 3), "images are one array"),
        ((6, 784), "images are one array"),
        ((6, 1, 28, 28, 28), "images are one array"),
        ((6, 0, 28), "images are one array"),
    ],
)
def test_what_is_no_stack_of_images_is_refused(shape, message):
    np.savez("set.npz", images=np.zeros(shape, np.uint8), labels=Y)
    with pytest.raises(FvsvmError, match=message):
        read("image_arrays", root="set.npz")


@pytest.mark.parametrize(
    ("name", "array", "count"),
    [("a", COLOR, 6), ("x_test", GREY, 6), ("a", GREY, 1), ("images", COLOR[0], 1)],
)
def test_a_npy_file_to_label_holds_one_image_or_many(name, array, count):
    np.save(f"{name}.npy", array)
    assert len(ImageInput().find(Path(f"{name}.npy"))[1]) == count


@pytest.mark.slow
def test_the_commands_agree_on_the_test_images():
    random, arrays = np.random.default_rng(0), {}
    stripes = np.indices((28, 28)) // 3 % 2 * 100
    for split, count in {"train": 30, "val": 10, "test": 10}.items():
        arrays[f"{split}_labels"] = y = np.arange(count)[:, None] % 2
        noise = random.integers(150, size=(count, 28, 28))
        arrays[f"{split}_images"] = (stripes[y[:, 0]] + noise).astype(np.uint8)
    np.savez_compressed("set.npz", **arrays)
    data = "data=image_arrays", "data.root=set.npz", "cache_dir=cache"
    quick = "features.gaussians=4", "features.pca_dim=16", "features.vocabulary_descriptors=5000"
    assert run("train", *data, *quick, "output_dir=run").status == 0
    assert run("evaluate", *data, "model=run", "output_dir=again").status == 0
    for folder in ("run", "again"):
        assert json.loads(Path(folder, "metrics.json").read_text())["test"]["top1"] == 1
    result = run("predict", "model=run", "input=set.npz", "top_k=1", "heat_maps=maps")
    found = {row["path"]: row["label"] for row in csv.DictReader(io.StringIO(result.out))}
    assert [found[f"set.npz/test/{row}"] for row in range(10)] == list("01" * 5)
    assert Path("maps/test/9.heat.png").is_file()
