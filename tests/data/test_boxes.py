"""Bounding boxes as samples, from tables, COCO, YOLO, VOC and CUB."""

import json
import re

import pytest

from fvsvm import FvsvmError
from fvsvm.data.images.loading import UnreadableImageError
from tests.data.sets import boxes, listed, packed, photo, read, write

BOXES = [(0, 4, 2, 12, 10, "cat"), (0, 20, 4, 40, 20, "dog"), (1, 0, 0, 10, 8, "cat")]


@pytest.fixture(autouse=True)
def _photos(_isolated):
    write({f"{n}.png": photo(n) for n in range(3)})


def rows(form):
    """With a box's corners as a to d, its centre as x and y, and its size as w and h."""
    lines = []
    for n, a, b, c, d, label in BOXES:
        sides = {"a": a, "b": b, "c": c, "d": d, "x": (a + c) / 2, "y": (b + d) / 2}
        sides |= {"w": c - a, "h": d - b}
        shares = {k.upper(): v / (40 if k in "acxw" else 20) for k, v in sides.items()}
        lines.append(form.format(n=n, label=label, k=int(label == "dog"), **sides, **shares) + "\n")
    return lines


@pytest.mark.parametrize(
    ("header", "form", "settings"),
    [
        ("path,label,xmin,ymin,xmax,ymax", "{label},{a},{b},{c},{d}", {}),
        ("filename,width,height,class,xmin,ymin,xmax,ymax", "40,20,{label},{a},{b},{c},{d}", {}),
        ("file,xmin,ymin,xmax,ymax,width,height,kind", "{a},{b},{c},{d},{w},{h},{label}", {}),
        ("ImageID,LabelName,XMin,XMax,YMin,YMax", "{label},{A},{C},{B},{D}", {}),
        ("path,x_center,y_center,width,height,class", "{X},{Y},{W},{H},{label}", {}),
        ("path,label,x,y,w,h", "{label},{a},{b},{w},{h}", {"box_format": "xywh"}),
        ("path,label,bbox", '{label},"[{a}, {b}, {w}, {h}]"', {"box_format": "xywh"}),
        ("", "{a},{b},{c},{d},{label}", {"boxes": [2, 3, 4, 5], "box_format": "xyxy"}),
    ],
)
def test_each_box_of_a_list_is_a_sample_in_its_images_group(header, form, settings):
    write({"list.csv": "".join([f"{header}\n", *rows("{n}.png," + form)])})
    manifest = read("list", train="list.csv", **settings)
    assert boxes(manifest) == BOXES
    assert manifest.groups.tolist() == [0, 0, 1]
    if settings:
        with pytest.raises(FvsvmError, match=r"data\.(box_format|label_column)"):
            read("list", train="list.csv")


def test_whole_images_on_request():
    lines = rows("{n}.png,{label},{a},{b},{c},{d}")
    write({"list.csv": "".join(["path,label,x1,y1,x2,y2\n", *lines])})
    manifest = read("list", train="list.csv", boxes=False, several_labels=True)
    assert listed(manifest) == [(0, "cat+dog", "train"), (1, "cat", "train")]


@pytest.mark.parametrize(
    ("row", "reason"),
    [("40,20,5,5,5,9", "is empty"), ("40,20,35,5,90,9", "outside"), ("20,40,1,1,9,9", "20×40")],
)
def test_a_box_that_cannot_be_right_is_unreadable(row, reason):
    write({"list.csv": f"path,width,height,xmin,ymin,xmax,ymax,label\n0.png,{row},cat\n"})
    with pytest.raises(UnreadableImageError, match=reason):
        boxes(read("list", train="list.csv"))


def test_label_studios_rectangles():
    cells = [[], [], []]
    for n, a, b, c, d, label in BOXES:
        sides = {"x": a * 2.5, "y": b * 5, "width": (c - a) * 2.5, "height": (d - b) * 5}
        cells[n].append(sides | {"rotation": 0, "rectanglelabels": [label]})
    quoted = (json.dumps(cell).replace('"', '""') for cell in cells)
    write({"l.csv": "image,label\n" + "".join(f'{n}.png,"{c}"\n' for n, c in enumerate(quoted))})
    assert boxes(read("list", train="l.csv")) == BOXES


def coco():
    objects = [
        {"image_id": 7 + n, "category_id": 90 - len(label) * (label == "cat"), "iscrowd": 0}
        | {"bbox": [a, b, c - a, d - b]}
        for n, a, b, c, d, label in BOXES
    ]
    return {
        "images": [
            {"id": 7 + n, "file_name": f"{n}.png", "width": 40, "height": 20} for n in (0, 1)
        ],
        "categories": [{"id": 90, "name": "dog"}, {"id": 87, "name": "cat"}],
        "annotations": [*objects, objects[0] | {"iscrowd": 1, "category_id": 90}],
    }


def test_coco_as_a_file_and_as_a_set():
    files = {"annotations/instances_train2017.json": json.dumps(coco())}
    files |= {f"train2017/{n}.png": photo(n) for n in (0, 1)}
    write(files, "coco")
    write({"beside.json": json.dumps(coco()), "coco.zip": packed(files, ".zip")})
    for settings in ({"train": "beside.json"}, {"root": "coco"}, {"root": "coco.zip"}):
        manifest = read("coco", **settings)
        assert boxes(manifest) == BOXES
        assert "crowd" in manifest.left_out[0]
    write({"beside.json": re.sub(r'(?<="iscrowd": )(\d)', r'"\1"', json.dumps(coco()))})
    assert boxes(read("coco", train="beside.json")) == BOXES
    write({"beside.json": json.dumps(coco() | {"categories": []})})
    with pytest.raises(FvsvmError, match="not a whole COCO file"):
        read("list", train="beside.json")


@pytest.mark.parametrize("form", ["{k} {X} {Y} {W} {H}", "{k} {A} {B} {C} {B} {C} {D}"])
@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [
        ("images/train", "labels/train", {"data.yaml": "names:\n  1: dog\n  0: cat\n"}),
        ("train/images", "train/labels", {"data.yaml": "names: [cat, dog, eel]\n"}),
        ("obj", "obj", {"obj.names": "cat\ndog\neel\n"}),
    ],
)
def test_yolo(images, labels, names, form):
    first, second, third = rows(form)
    files = {f"{images}/{n}.png": photo(n) for n in range(3)} | names
    files |= {f"{labels}/0.txt": first + second, f"{labels}/1.txt": third}
    write(files, "set")
    write({"set.zip": packed({f"export/{name}": each for name, each in files.items()}, ".zip")})
    for root in ("set", "set.zip"):
        manifest = read("yolo", root=root)
        assert boxes(manifest) == BOXES
        assert manifest.left_out == ["Images with no boxes are left out: 1"]
    write({f"set/{labels}/1.txt": "0 10 10 5 5\n"})
    with pytest.raises(FvsvmError, match=r"Line 1 of .*1\.txt"):
        read("yolo", root="set")


def test_a_box_is_known_by_its_place_and_its_images_contents():
    write({"copy.png": photo(0)})
    lines = ["0.png,0,0,9,9", "0.png,0,0,9,8", "1.png,0,0,9,9", "copy.png,0,0,9,9"]
    write({"list.csv": "path,x1,y1,x2,y2,label\n" + "".join(f"{line},cat\n" for line in lines)})
    known = [sample.image.contents() for sample in read("list", train="list.csv").samples]
    assert [known.index(each) for each in known] == [0, 1, 2, 0]


def test_vocs_objects():
    sides = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    form = f"<object><name>{{}}</name><difficult>{{}}</difficult><bndbox>{sides}</bndbox></object>"
    objects = [form.format("eel", 1, 1, 1, 9, 9), ""]
    for n, a, b, c, d, label in BOXES:
        objects[n] += form.format(label, 0, a + 1, b + 1, c, d)
    files = {f"Annotations/{n}.xml": f"<annotation>{o}</annotation>" for n, o in enumerate(objects)}
    files |= {f"JPEGImages/{n}.jpg": photo(n) for n in (0, 1)} | {
        "ImageSets/Main/train.txt": "0\n1"
    }
    write({"voc.tar": packed({f"VOCdevkit/VOC2007/{name}": each for name, each in files.items()})})
    assert boxes(read("voc", root="voc.tar", boxes=True)) == BOXES
    for root, folder in (("beside", "images"), ("apart", "annotations")):
        write({f"images/{n}.png": photo(n) for n in range(2)}, root)
        write({f"{folder}/{n}.xml": files[f"Annotations/{n}.xml"] for n in range(2)}, root)
        assert boxes(read("voc", root=root, boxes=True)) == BOXES
    size = "<size><width>80</width><height>40</height></size>"
    write({"apart/annotations/1.xml": f"<annotation>{size}{objects[1]}</annotation>"})
    with pytest.raises(UnreadableImageError, match="drawn on 80×40"):
        boxes(read("voc", root="apart", boxes=True))


@pytest.mark.parametrize("as_boxes", [False, True])
def test_voc_refuses_an_archive_that_is_cut_short_and_names_patterns_that_keep_nothing(as_boxes):
    box = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    annotation = f"<annotation><object><name>eel</name>{box}</object></annotation>"
    files = {
        f"{n}.{end}": photo(n) if end == "png" else annotation
        for n in range(4)
        for end in ("png", "xml")
    }
    write({"voc.tar": packed(files), "cut.tar": packed(files)[: 4 * 1024 + 100]})
    with pytest.raises(FvsvmError, match="cut short"):
        read("voc", root="cut.tar", boxes=as_boxes)
    with pytest.raises(FvsvmError, match="check the patterns"):
        read("voc", root="voc.tar", boxes=as_boxes, include=["other"])
