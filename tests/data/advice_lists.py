"""The advice on lists of photos."""

import json

from tests.data.advice import Advice
from tests.data.sets import packed, photo

PETS, TAGS = ["cat", "dog"], ["cat+dog", "dog"]
PHOTOS = dict.fromkeys(["1.png", "2.png", "3.png"])
LIST, CLEAN = "data=list data.train=a.csv", "1.png,cat\n2.png,dog\n"
SEVERAL, SPACED = "data.several_labels=true", "path,tags\n1.png,cat dog\n2.png,dog\n3.png,cat\n"
IDS = {"a.csv": "id,label\n1,cat\n2,dog\n", "old/1.png": None, "old/2.png": None}
SHARD = packed({"1.png": photo(1), "1.cls": "cat", "2.png": photo(2), "2.cls": "dog"})


def case(text, cure, labels=PETS, given="", **files):
    return Advice(PHOTOS | {"a.csv": text} | files, f"{LIST} {given}", cure, labels)


def elsewhere(text):
    return {"lists/a.csv": text, "img/1.png": None, "img/2.png": None}


CASES: dict[str, Advice] = {
    "no list": case(CLEAN, "data.train=a.csv", given="data.train=null"),
    "the list is missing": case(CLEAN, "data.train=a.csv", given="data.train=b.csv"),
    "the root is missing": case(CLEAN, "data.root=.", given="data.root=img"),
    "the set is missing": case(CLEAN, "data.root=.", given="data.train=null data.root=set"),
    "the set has two lists": case(
        CLEAN, "data.train=a.csv", given="data.train=null data.root=.", **{"b.csv": ""}
    ),
    "a list has no row of its split": case(
        "1.png,cat,train\n2.png,cat,val\n", "data.test=null", ["cat"] * 2, "data.test=a.csv"
    ),
    "the paths start elsewhere": Advice(
        elsewhere(CLEAN), "data=list data.train=lists/a.csv", "data.root=img", PETS
    ),
    "the ids are found elsewhere": Advice(
        elsewhere("1,cat\n2,dog\n"), "data=list data.train=lists/a.csv", "data.root=img", PETS
    ),
    "an id fits two folders": Advice(IDS | {"new/1.png": None}, LIST, "data.root=old", PETS),
    "an id fits two extensions": Advice(IDS | {"old/1.tif": None}, LIST, "data.suffix=.png", PETS),
    "paths from elsewhere end alike": Advice(
        {"a.csv": "/pc/cat/1.png,cat\n/pc/dog/1.png,dog\n", "cat/1.png": None, "dog/1.png": None},
        f"{LIST} data.root=cat",
        "data.root=.",
        PETS,
    ),
    "a photo is missing": case(CLEAN + "9.png,dog\n", "data.skip_missing=true"),
    "two columns of photos": case(
        "left,right,label\n1.png,2.png,cat\n2.png,3.png,dog\n", "data.path_column=right"
    ),
    "two columns of labels": case(
        "path,size,kind\n1.png,big,cat\n2.png,big,dog\n", "data.label_column=kind"
    ),
    "the labels are the paths": case(CLEAN, "data.label_column=2", given="data.label_column=1"),
    "two columns of splits": case(
        "path,label,a,b\n1.png,cat,train,test\n2.png,cat,test,train\n",
        "data.split_column=b",
        ["cat"] * 2,
    ),
    "an unknown split": case(
        "path,label,split\n1.png,cat,train\n2.png,dog,extra\n", "data.split_column=null"
    ),
    "words after the path": case("1.png cat big\n2.png dog big\n", "data.label_column=2"),
    "marks with no header": case("1.png,1,0,0\n2.png,0,1,1\n", "data.label_column=4", ["0", "1"]),
    "a box with no header": case(
        "1.png,1,2,9,9,5\n2.png,1,1,8,9,7\n", "data.label_column=6", ["5", "7"]
    ),
    "boxes with other titles": case(
        "path,label,a,b,c,d\n1.png,cat,1,2,9,9\n2.png,dog,1,2,9,9\n",
        "data.boxes=[a,b,c,d]",
        given="data.boxes=true data.box_format=xyxy",
    ),
    "boxes of an unknown form": case(
        "path,label,x,y,w,h\n1.png,cat,1,2,9,9\n2.png,dog,1,2,9,9\n", "data.box_format=xywh"
    ),
    "boxes that are not wanted": case(
        "path,label,x,y,w,h\n1.png,cat,1,2,9,9\n2.png,dog,1,2,9,9\n", "data.boxes=false"
    ),
    "no row has a box": case(
        "path,label,a,b,c,d\n1.png,cat\n2.png,dog\n",
        "data.boxes=false",
        given="data.boxes=[a,b,c,d]",
    ),
    "labels in one cell": case("1.png,cat;dog\n2.png,dog\n", SEVERAL, TAGS),
    "labels in further cells": case("path,tags\n1.png,cat,dog\n2.png,dog\n", SEVERAL, TAGS),
    "labels on several lines": case(CLEAN + "1.png,dog\n", SEVERAL, TAGS),
    "two marks in a row": case(
        "path,cat,dog\n1.png,1,1\n2.png,0,1\n", SEVERAL, TAGS, "data.several_labels=false"
    ),
    "labels that are absent": case(
        "path,label,Confidence\n1.png,cat,1\n1.png,dog,0\n2.png,dog,1\n", SEVERAL
    ),
    "tags between spaces": case(SPACED, "data.label_separator=space", [*TAGS, "cat"]),
    "a name of two words": case(SPACED, "data.several_labels=false", ["cat dog", *PETS]),
    "several tags between spaces": case(
        SPACED, "data.label_separator=space", [*TAGS, "cat"], SEVERAL
    ),
    "several names of two words": case(
        SPACED, "data.label_separator=comma", ["cat dog", *PETS], SEVERAL
    ),
    "a separator with no such name": case(
        "1.png,cat|dog\n2.png,dog\n", "data.label_separator='|'", TAGS, "data.label_separator=pipe"
    ),
    "the names are missing": case(
        "1.png,0\n2.png,1\n",
        "data.classes=names.json",
        given="data.classes=names.txt",
        **{"names.json": json.dumps(PETS)},
    ),
    "two hierarchies": case(
        "1.png,cat,pet\n2.png,dog,pet\n",
        "data.hierarchy=null",
        given="data.hierarchy=tree.txt data.parent_column=3",
    ),
    "two kinds of groups": case(
        "1.png,cat,a\n2.png,dog,b\n",
        "data.groups=null",
        given="data.groups=folder data.group_column=3",
    ),
    "a column for data.groups": case(
        "path,label,owner\n1.png,cat,a\n2.png,dog,b\n",
        "data.groups=null data.group_column=owner",
        given="data.groups=owner",
    ),
    "a photo outside the splits' folders": Advice(
        dict.fromkeys(["set/test/1.png", "set/2.png"])
        | {"set/metadata.csv": "file_name,label\ntest/1.png,cat\n2.png,dog\n"},
        "data=list data.root=set",
        "data.split_column=null",
        PETS,
    ),
    "shards of two sets": Advice(
        {"set/small/train-0.tar": SHARD, "set/large/train-0.tar": SHARD},
        "data=webdataset data.root=set",
        "data.root=set/small",
        PETS,
    ),
    "labels that are ids": Advice(
        dict.fromkeys(f"{n}.png" for n in range(12))
        | {"a.csv": "".join(f"{n}.png,id{n},{PETS[n % 2]}\n" for n in range(12))},
        f"{LIST} data.label_column=2",
        "data.label_column=3",
        PETS * 6,
    ),
}
