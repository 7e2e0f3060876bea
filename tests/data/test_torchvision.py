"""torchvision's sets, from small local copies."""

import hashlib
import inspect
import pickle
import socket
import struct
from pathlib import Path

import numpy as np
import pytest
from torchvision import datasets

from fvsvm import FvsvmError
from fvsvm.data.sources.builtin import SETS, Torchvision

PIXELS = np.random.default_rng(0).integers(0, 256, (3, 32, 32, 3), np.uint8)


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    def refuse(*_, **__):
        pytest.fail("A test reached for the network")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)


def write(name, content=b""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return hashlib.md5(content).hexdigest()


def read(dataset, **settings):
    return Torchvision("torchvision", dataset=dataset, root="sets", **settings).read()


def rows(manifest):
    names = [manifest.classes[label] for label in manifest.labels().values]
    return list(zip([s.path for s in manifest.samples], names, manifest.splits, strict=True))


def write_mnist(*_):
    for prefix, digits in (("train", [7, 1]), ("t10k", [7])):
        count, start = len(digits), f"sets/MNIST/raw/{prefix}"
        images = struct.pack(">4i", 2051, count, 32, 32) + PIXELS[:count, ..., 0].tobytes()
        write(f"{start}-images-idx3-ubyte", images)
        write(f"{start}-labels-idx1-ubyte", struct.pack(">2i", 2049, count) + bytes(digits))


def test_a_set_of_arrays_keeps_its_pixels_names_and_splits():
    write_mnist()
    manifest = read("mnist")
    assert [row[1:] for row in rows(manifest)] == [
        ("7 - seven", "train"),
        ("1 - one", "train"),
        ("7 - seven", "test"),
    ]
    assert np.array_equal(manifest.samples[1].image, PIXELS[1, ..., 0])


def test_emnist_is_upright():
    for part in ("train", "test"):
        start = f"sets/EMNIST/raw/emnist-balanced-{part}"
        stored = struct.pack(">4i", 2051, 1, 32, 32) + PIXELS[0, ..., 0].T.tobytes()
        write(f"{start}-images-idx3-ubyte", stored)
        write(f"{start}-labels-idx1-ubyte", struct.pack(">2i", 2049, 1) + bytes([10]))
    assert np.array_equal(read("emnist").samples[0].image, PIXELS[0, ..., 0])


def test_cifar_is_unpickled_only_if_its_checksums_match(monkeypatch):
    def batch(name, **content):
        return [name, write(f"sets/cifar-10-batches-py/{name}", pickle.dumps(content))]

    planes = PIXELS.transpose(0, 3, 1, 2).reshape(3, -1)
    train = batch("data_batch_1", data=planes[:2], labels=[1, 0])
    test = batch("test_batch", data=planes[2:], labels=[1])
    _, checksum = batch("batches.meta", label_names=["ship", "frog"])
    with monkeypatch.context() as patch:
        patch.setattr(pickle, "load", lambda *_, **__: pytest.fail("unpickled"))
        with pytest.raises(FvsvmError, match="corrupted"):
            read("CIFAR10")
    monkeypatch.setattr(datasets.CIFAR10, "train_list", [train])
    monkeypatch.setattr(datasets.CIFAR10, "test_list", [test])
    monkeypatch.setitem(datasets.CIFAR10.meta, "md5", checksum)
    manifest = read("CIFAR10")
    assert [row[1] for row in rows(manifest)] == ["frog", "ship", "frog"]
    assert np.array_equal([sample.image for sample in manifest.samples], PIXELS)


DTD = "sets/dtd/dtd"
PETS = "sets/oxford-iiit-pet"
SIGNS = "sets/gtsrb/GTSRB"


@pytest.mark.parametrize(
    ("dataset", "options", "files", "expected"),
    [
        (
            "DTD",
            {"partition": 2},
            {f"{DTD}/labels/{s}2.txt": f"{s}ed/1.jpg" for s in ("train", "val", "test")},
            [(f"{DTD}/images/{s}ed/1.jpg", f"{s}ed", s) for s in ("train", "val", "test")],
        ),
        (
            "Caltech101",
            {},
            {"sets/caltech101/101_ObjectCategories/BACKGROUND_Google/image_0001.jpg": ""},
            [("sets/caltech101/101_ObjectCategories/ant/image_0001.jpg", "ant", "")],
        ),
        (
            "Caltech256",
            {},
            {},
            [("sets/caltech256/256_ObjectCategories/001.bat/001_0001.jpg", "001.bat", "")],
        ),
        ("EuroSAT", {}, {}, [("sets/eurosat/2750/River/1.jpg", "River", "")]),
        (
            "OxfordIIITPet",
            {},
            {
                f"{PETS}/annotations/trainval.txt": "pug_1 1 2 1",
                f"{PETS}/annotations/test.txt": "pug_2 1 2 1",
            },
            [
                (f"{PETS}/images/pug_1.jpg", "Pug", "train"),
                (f"{PETS}/images/pug_2.jpg", "Pug", "test"),
            ],
        ),
        (
            "GTSRB",
            {},
            {"sets/gtsrb/GT-final_test.csv": "Filename;ClassId\n2.ppm;0"},
            [
                (f"{SIGNS}/Training/00000/1.ppm", "0", "train"),
                (f"{SIGNS}/Final_Test/Images/2.ppm", "0", "test"),
            ],
        ),
        (
            "Imagenette",
            {"size": "160px"},
            {},
            [
                ("sets/imagenette2-160/train/n01440764/1.JPEG", "tench", "train"),
                ("sets/imagenette2-160/val/n01440764/2.JPEG", "tench", "test"),
            ],
        ),
    ],
)
def test_a_set_of_files_is_listed_without_opening_them(dataset, options, files, expected):
    for name, text in (files | {path: "" for path, _, _ in expected}).items():
        write(name, text.encode())
    assert rows(read(dataset, options=options)) == expected


@pytest.mark.parametrize("dataset", SETS)
def test_no_set_is_downloaded_unasked_and_each_takes_its_arguments(dataset):
    Path("sets").mkdir()
    with pytest.raises(FvsvmError, match=rf"cannot open {dataset} .*check data\.root") as caught:
        read(dataset)
    assert isinstance(caught.value.__cause__, RuntimeError | FileNotFoundError)
    assert {*SETS[dataset].options} <= {*inspect.signature(getattr(datasets, dataset)).parameters}


def test_a_set_is_downloaded_on_request(monkeypatch):
    monkeypatch.setattr(datasets.MNIST, "download", write_mnist)
    with pytest.raises(FvsvmError, match=r"add data\.download=true"):
        read("MNIST")
    assert len(read("MNIST", download=True).samples) == 3


def test_an_unknown_set_or_option_is_refused():
    with pytest.raises(FvsvmError, match="one of Caltech101"):
        read("LSUN")
    with pytest.raises(FvsvmError, match=r"data\.options\.download=True .* use partition"):
        read("DTD", options={"download": True})


@pytest.mark.parametrize("root", ["sets/MNIST", "sets/copy"])
def test_another_root_is_refused_and_no_other_source_is_advised(root):
    write_mnist()
    write("sets/copy/cat/1.jpg")
    with pytest.raises(FvsvmError, match=r"above the set's own, or add data\.download=true\.$"):
        Torchvision("mnist", dataset="MNIST", root=root).manifest()
