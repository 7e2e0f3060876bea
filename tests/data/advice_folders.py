"""The advice on folders of photos, on ImageNet, and on a source that is the wrong one."""

import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tests.data.advice import Advice
from tests.data.sets import packed, photo

PETS, WNIDS = ["cat", "dog"], ["n00000001", "n00000002"]
FOLDER, IMAGENET = "data=folder data.root=set", "data=imagenet data.root=set"
LINES = "1.png,cat\n2.png,dog\n"


def photos(*names):
    return dict.fromkeys(f"set/{name}.png" for name in names)


def saved(save, value):
    save(file := io.BytesIO(), value)
    return file.getvalue()


SET = photos("cat/1", "dog/2")
PAIRS = photos("cat/a_1", "cat/b_2", "dog/a_3", "dog/b_4")
TRAIN = photos(*(f"train/{wnid}/1" for wnid in WNIDS))
VAL = TRAIN | photos("val/v") | {"val.txt": f"v {WNIDS[0]}", "map.txt": f"7 {WNIDS[0]}"}
WITH_VAL = [*WNIDS, WNIDS[0]]
XML = "<annotation><object><name>{}</name></object></annotation>"
COCO = {
    "images": [{"id": 1, "file_name": "1.png"}],
    "categories": [{"id": n, "name": name} for n, name in enumerate(PETS)],
    "annotations": [{"image_id": 1, "category_id": n, "bbox": [n, 1, 9, 9]} for n in range(2)],
}
PARQUET = saved(lambda f, t: pq.write_table(t, f), pa.table({"jpg": [photo()] * 2, "y": PETS}))
LAYOUTS = {
    "voc": photos("JPEGImages/1", "JPEGImages/2")
    | {f"set/Annotations/{n}.xml": XML.format(name) for n, name in enumerate(PETS, 1)},
    "yolo": photos("train/images/1")
    | {"set/train/labels/1.txt": "0 .5 .5 1 1\n1 .5 .5 .5 .5", "set/data.yaml": f"names: {PETS}"},
    "cub": photos("images/cat/1", "images/dog/2")
    | {"set/images.txt": "1 cat/1.png\n2 dog/2.png", "set/classes.txt": "1 cat\n2 dog"}
    | {"set/image_class_labels.txt": "1 1\n2 2"},
    "imagenet": photos("train/cat/images/1", "val/images/2")
    | {"set/val/val_annotations.txt": "2.png\tdog\t0\t0\t9\t9"}
    | photos("train/dog/images/3"),
    "coco": photos("train2017/1") | {"set/annotations/instances_train2017.json": json.dumps(COCO)},
    "list": photos("images/1", "images/2") | {"set/images/metadata.csv": LINES},
    "parquet": {"set/data/train-0.parquet": PARQUET},
    "webdataset": {
        "set/0.tar": packed({"1.png": photo(), "1.txt": "cat", "2.png": photo(), "2.txt": "dog"})
    },
    "vectors": {"set/x.npy": saved(np.save, np.eye(2)), "set/y.npy": saved(np.save, PETS)},
    "bags": {f"set/{name}/1.npy": saved(np.save, np.eye(2)) for name in PETS},
}

CASES: dict[str, Advice] = {
    **{
        f"a set for data={source}": Advice(
            files, FOLDER, f"data={source}", PETS + ["dog"] * (source == "imagenet")
        )
        for source, files in LAYOUTS.items()
    },
    **{
        f"folders for {source}": Advice(SET, f"data={source} data.root=set", "data=folder", PETS)
        for source in ("vectors", "list", "voc")
    },
    "a set that needs more than its source": Advice(
        photos("images/1", "images/2")
        | {"set/images/metadata.csv": "file_name,size,kind\n1.png,big,cat\n2.png,big,dog\n"},
        FOLDER,
        "data=list data.label_column=kind",
        PETS,
    ),
    "a list as the root": Advice(
        photos("1", "2") | {"set/a.csv": LINES},
        "data=folder data.root=set/a.csv",
        "data=list data.train=set/a.csv",
        PETS,
    ),
    "a parquet file for vectors": Advice(
        {"a.parquet": PARQUET},
        "data=vectors data.root=a.parquet",
        "data=list data.train=a.parquet",
        PETS,
    ),
    "vectors as a list": Advice(
        {"a.npz": saved(lambda file, x: np.savez(file, x=x, y=PETS), np.eye(2))},
        "data=list data.train=a.npz",
        "data=vectors data.root=a.npz",
        PETS,
    ),
    "folders that are parts": Advice(
        photos("part_1/1", "part_2/2") | {"set/a.csv": "id,kind\n1,cat\n2,dog\n"},
        FOLDER,
        "data=list data.train=set/a.csv",
        PETS,
    ),
    "folders that are splits": Advice(
        photos("train/1", "test/2") | {"a.txt": "train/1.png cat\ntest/2.png dog"},
        f"{FOLDER} data.train=a.txt",
        "data=list",
        PETS,
    ),
    "class folders beside a set's own files": Advice(
        SET | {"set/metadata.csv": "file_name,label\ncat/1.png,pug\ndog/2.png,tabby\n"},
        FOLDER,
        "data=list",
        ["pug", "tabby"],
    ),
    "the folder is missing": Advice(SET, "data=folder data.root=sett", "data.root=set", PETS),
    "a split beside a class": Advice(
        photos("train/cat/1", "train/dog/2", "old/3"), FOLDER, "data.root=set/train", PETS
    ),
    "subfolders": Advice(
        photos("pet/cat/1", "pet/dog/2"), FOLDER, "data.nested=true", ["pet/cat", "pet/dog"]
    ),
    "patterns that leave nothing": Advice(
        SET, f"{FOLDER} data.include=[*.jpg]", "data.include=[*.png]", PETS
    ),
    "a pattern that does nothing": Advice(
        SET | photos("cat/3_old"), f"{FOLDER} data.exclude=[old]", "data.exclude=[*_old.png]", PETS
    ),
    "groups without subfolders": Advice(
        PAIRS, f"{FOLDER} data.groups=folder", "'data.groups=/(.)_'", PETS * 2
    ),
    "too many folds": Advice(PAIRS, f"{FOLDER} data.folds=5", "data.folds=2", PETS * 2),
    "a fold with one class": Advice(
        photos("cat/1", "cat/2", "dog/3"),
        f"{FOLDER} data.folds=2",
        "",
        PETS * 2,
        photos("dog/4"),
    ),
    "imagenet's val has no labels": Advice(VAL, IMAGENET, "data.labels=val.txt", WITH_VAL),
    "imagenet's labels are missing": Advice(
        VAL, f"{IMAGENET} data.labels=a.txt", "data.labels=val.txt", WITH_VAL
    ),
    "imagenet's test has no labels": Advice(
        TRAIN | photos("test/v") | {"test.txt": f"v {WNIDS[0]}"},
        IMAGENET,
        "data.test_labels=test.txt",
        WITH_VAL,
    ),
    "imagenet's numbers fit no class": Advice(
        VAL | {"set/val.txt": "v 7"}, IMAGENET, "data.mapping=map.txt", WITH_VAL
    ),
    "imagenet's numbers are the kit's": Advice(
        VAL | {"set/val.txt": "7"}, IMAGENET, "data.mapping=map.txt", WITH_VAL
    ),
    "imagenet's root has no val": Advice(
        VAL | {f"part/train/{WNIDS[0]}/1.png": None},
        "data=imagenet data.root=part data.labels=val.txt",
        "data.root=set",
        WITH_VAL,
    ),
    "imagenet's root has only a test": Advice(
        TRAIN | {"part/test/1.png": None}, "data=imagenet data.root=part", "data.root=set", WNIDS
    ),
}
