"""Advice on YOLO's, VOC's and CUB's layouts, on torchvision's sets and on masks."""

import io
import json

from PIL import Image

from tests.conftest import stripes
from tests.data.advice import Advice


def _png(image):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def _yolo(root, names):
    return {
        f"{root}/data.yaml": f"train: images\nnames: {names}",
        f"{root}/images/1.png": None,
        f"{root}/labels/1.txt": "0 .3 .5 .4 .8\n1 .7 .5 .4 .8",
    }


def _voc(year, label):
    return {
        f"VOCdevkit/VOC{year}/JPEGImages/1.jpg": None,
        f"VOCdevkit/VOC{year}/ImageSets/Main/{label}_train.txt": "1 1",
    }


def _xml(label):
    return f"<annotation><object><name>{label}</name></object></annotation>"


YOLO, PETS = _yolo("set", "[cat, dog]"), ["cat", "dog"]
OTHER = {"other/notes.md": ""}
CUB = {
    "set/images/a/1.jpg": None,
    "set/images.txt": "1 a/1.jpg",
    "set/image_class_labels.txt": "1 7",
    "set/classes.txt": "7 auk",
}
FOOD = {
    "sets/food-101/images/pie/1.jpg": None,
    "sets/food-101/images/pie/2.jpg": None,
    "sets/food-101/meta/train.json": json.dumps({"pie": ["pie/1"]}),
    "sets/food-101/meta/test.json": json.dumps({"pie": ["pie/2"]}),
}
DTD = {
    f"sets/dtd/dtd/labels/{split}1.txt": f"lined/{split}.jpg" for split in ("train", "val", "test")
}
DTD |= {f"sets/dtd/dtd/images/{name}": None for name in DTD.values()}
PHOTOS = {f"set/{label}/{n}.png": _png(stripes(0.3, n)) for label in PETS for n in range(3)}
MASKS = {f"set/masks/{n}.png": _png(Image.new("L", (72, 64))) for n in range(3)}
TORCHVISION = "data=torchvision data.root=sets"

CASES: dict[str, Advice] = {
    "yolo with no root": Advice(YOLO, "data=yolo data.root=''", "data.root=set", PETS),
    "yolo's root is missing": Advice(YOLO, "data=yolo data.root=sett", "data.root=set", PETS),
    "yolo's root has no boxes": Advice(
        YOLO, "data=yolo data.root=set/images", "data.root=set", PETS
    ),
    "yolo's root is another YAML file": Advice(
        YOLO | {"set/args.yaml": "epochs: 3"},
        "data=yolo data.root=set/args.yaml",
        "data.root=set",
        PETS,
    ),
    "two YAML files describe a set": Advice(
        YOLO | {"set/data.yaml": "", "set/a.yaml": "names: [a, b]", "set/c.yaml": "names: [c, d]"},
        "data=yolo data.root=set",
        "data.root=set/a.yaml",
        ["a", "b"],
    ),
    "yolo's path leads out of a folder with its own images": Advice(
        YOLO
        | _yolo("new", "[cat, dog]")
        | {"new/labels/1.txt": "1 .5 .5 1 1"}
        | {"set/data.yaml": "path: ../new\ntrain: images\nnames: [cat, dog]"},
        "data=yolo data.root=set",
        "data.root=set/data.yaml",
        ["dog"],
    ),
    "two photos have one file of boxes": Advice(
        YOLO | dict.fromkeys(["set/images/1.png", "set/images/1.webp"], _png(stripes(0.3, 0))),
        "data=yolo data.root=set",
        "data.exclude=[/images/1.webp]",
        PETS,
    ),
    "two photos have one XML file": Advice(
        {"set/a/1.jpg": None, "set/b/1.jpg": None, "set/annotations/1.xml": _xml("cat")},
        "data=voc data.root=set",
        "data.exclude=[/b/1.jpg]",
        ["cat"],
    ),
    "voc has two years": Advice(
        _voc(2007, "cat") | _voc(2012, "dog"),
        "data=voc data.root=VOCdevkit",
        "data.year=2012",
        ["dog"],
    ),
    "voc's root is missing": Advice(
        _voc(2007, "cat"), "data=voc data.root=voc", "data.root=VOCdevkit", ["cat"]
    ),
    "voc's root has no labels": Advice(
        _voc(2007, "cat"),
        "data=voc data.root=VOCdevkit/VOC2007/JPEGImages",
        "data.root=VOCdevkit",
        ["cat"],
    ),
    "cub with no root": Advice(CUB, "data=cub data.root=''", "data.root=set", ["auk"]),
    "cub's root is missing": Advice(CUB, "data=cub data.root=cub", "data.root=set", ["auk"]),
    "cub's root has no tables": Advice(
        CUB | OTHER, "data=cub data.root=other", "data.root=set", ["auk"]
    ),
    "a set with no root": Advice(
        FOOD, "data=torchvision data.dataset=Food101 data.root=''", "data.root=sets", ["pie"] * 2
    ),
    "a set's root is missing": Advice(
        FOOD, "data=torchvision data.dataset=Food101 data.root=set", "data.root=sets", ["pie"] * 2
    ),
    "a set's root is too high": Advice(
        FOOD, "data=torchvision data.dataset=Food101 data.root=.", "data.root=sets", ["pie"] * 2
    ),
    "a set's root is too deep": Advice(
        FOOD,
        "data=torchvision data.dataset=Food101 data.root=sets/food-101",
        "data.root=sets",
        ["pie"] * 2,
    ),
    "torchvision has no such set": Advice(
        FOOD, f"{TORCHVISION} data.dataset=food", "data.dataset=Food101", ["pie"] * 2
    ),
    "voc is not read through torchvision": Advice(
        _voc(2007, "cat"), "data=torchvision data.dataset=VOC data.root=.", "data=voc", ["cat"]
    ),
    "a set's option has no such value": Advice(
        DTD,
        f"{TORCHVISION} data.dataset=DTD data.options.partition=2",
        "data.options.partition=1",
        ["lined"] * 3,
    ),
    "a set has no such option": Advice(
        DTD,
        f"{TORCHVISION} data.dataset=DTD data.options.size=full",
        "data.options.size=null",
        ["lined"] * 3,
    ),
    "a class may hold masks": Advice(
        PHOTOS | MASKS, "data=folder data.root=set", "data.exclude=[masks]", PETS * 3
    ),
    "a class that looks like masks holds photos": Advice(
        PHOTOS | MASKS,
        "data=folder data.root=set",
        "data=list data.train=set/all.csv",
        [*PETS, "masks"] * 3,
        {"set/all.csv": "".join(f"{n[4:]},{n.split('/')[1]}\n" for n in PHOTOS | MASKS)},
    ),
}
