"""Sets as they are published, and the patterns that filter them."""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fvsvm import FvsvmError
from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.pipeline.datasets import dataset_of
from tests.data.sets import listed, packed, photo, read, write

NAMES = ["dog", "cat"]
ROWS = [(n, NAMES[n % 2], "train" if n < 4 else "test") for n in range(6)]


def parquet(path, numbers, labels=None, names=NAMES, **options):
    images = [{"bytes": photo(n), "path": f"{n}.png"} for n in numbers]
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    table = pa.table({"image": images, "label": labels or [n % 2 for n in numbers]})
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata(about), path, row_group_size=1, **options)


def test_hugging_faces_parquet_files():
    parquet("set/data/train-00000-of-00002.parquet", [0, 1])
    parquet("set/data/train-00001-of-00002.parquet", [2, 3])
    parquet("set/data/validation-00000-of-00001.parquet", [4, 5])
    parquet("set/data/test-00000-of-00001.parquet", [6], [-1])
    manifest = read("parquet", root="set")
    assert listed(manifest) == ROWS
    assert "have no labels" in manifest.left_out[0]
    assert listed(read("list", train="set/data/train-00001-of-00002.parquet")) == ROWS[2:4]
    parquet("set/cropped/train-00000-of-00001.parquet", [0, 1])
    with pytest.raises(FvsvmError, match="no shards of one table"):
        read("parquet", root="set")


def test_two_classes_of_one_name_stay_apart():
    parquet("a.parquet", [0, 1], names=["crane", "crane"])
    assert read("list", train="a.parquet").classes == ["crane (0)", "crane (1)"]


def test_parquet_files_of_paths_or_of_bare_bytes():
    write({f"{n}.png": photo(n) for n in range(4)})
    tags = [["dog", "cat"], ["cat"], [], ["dog"]]
    for images in ([f"{n}.png" for n in range(4)], [*map(photo, range(4))]):
        pq.write_table(pa.table({"tags": tags, "jpg": images}), "a.parquet")
        found = [label for _, label, _ in listed(read("list", train="a.parquet"))]
        assert found == ["cat+dog", "cat", "", "dog"]


def test_damage_to_a_parquet_file(monkeypatch):
    parquet("a.parquet", [0, 1], write_page_checksum=True, compression="none")
    whole = bytearray(Path("a.parquet").read_bytes())
    whole[whole.index(b"IDAT") + 9] ^= 255
    write({"a.parquet": whole, "cut.parquet": whole[:-9]})
    manifest = read("list", train="a.parquet")
    with pytest.raises(UnreadableImageError, match="row group is damaged"):
        listed(manifest)
    assert listed(manifest.only(np.array([1]))) == ROWS[1:2]
    with pytest.raises(FvsvmError, match=r"cut\.parquet is damaged"):
        read("list", train="cut.parquet")
    write({"train-0.parquet": whole, "train-1.parquet": whole[:-9]}, "set")
    with pytest.raises(FvsvmError, match=r"train-1\.parquet is damaged"):
        read("parquet", root="set")
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(FvsvmError, match="parquet extra"):
        read("list", train="a.parquet")


@pytest.mark.parametrize(
    ("name", "header", "form"),
    [
        ("metadata.csv", "file_name,label\n", "{n}.png,{label}\n"),
        ("metadata.jsonl", "", '{{"file_name": "{n}.png", "label": "{label}"}}\n'),
        ("_classes.csv", "filename, cat, dog\n", "{n}.png, {cat}, {dog}\n"),
    ],
)
def test_folders_with_a_metadata_file(name, header, form):
    files = dict.fromkeys((f"train/{name}", f"test/{name}"), header)
    for number, label, split in ROWS:
        files[f"{split}/{number % 4}.png"] = photo(number)
        files[f"{split}/{name}"] += form.format(
            n=number % 4, label=label, cat=number % 2, dog=1 - number % 2
        )
    write(files, "set")
    write({"set.zip": packed(files, ".zip")})
    for root in ("set", "set.zip"):
        manifest = read("list", root=root)
        assert listed(manifest) == ROWS
        assert manifest.samples[0].name == "train/0.png"
    with pytest.raises(FvsvmError, match=r"use data=list data\.root=set"):
        read("folder", root="set")


@pytest.mark.parametrize(
    "sidecar", [lambda k: {"cls": f"{k}\n"}, lambda k: {"json": json.dumps({"label": k, "w": 9})}]
)
def test_webdatasets_shards(sidecar):
    for name, numbers in (("train-000", (0, 1)), ("train-001", (2, 3)), ("test-000", (4, 5))):
        members = {}
        for key, n in enumerate(numbers):
            own = {"png": photo(n), "mask.png": photo(99), **sidecar(n % 2)}
            members |= {f"{key:04}.{extension}": each for extension, each in own.items()}
        write({f"set/{name}.tar": packed(members | {"9.cls": b"\xff", "9.png": photo()})})
    write({"names.txt": "dog\ncat\n"})
    manifest = read("webdataset", root="set", classes="names.txt")
    assert listed(manifest) == ROWS
    assert "damaged or missing member" in manifest.left_out[0]
    one = read("webdataset", root="set/train-001.tar", classes="names.txt")
    assert listed(one) == ROWS[2:4]
    with pytest.raises(FvsvmError, match="data=webdataset"):
        read("folder", root="set")


PATHS = ["cat/a.jpg", "cat/a.png", "cat/old/b.JPG", "dog/c.jpg", "older/d.jpg"]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"exclude": ["*.png"]}, [0, 2, 3, 4]),
        ({"exclude": "old"}, [0, 1, 3, 4]),
        ({"exclude": ["**/old/**", "a.*"]}, [3, 4]),
        ({"include": ["*.jpg"], "exclude": ["/older"]}, [0, 2, 3]),
        ({"include": ["cat/*", "c.???"]}, [0, 1, 2, 3]),
    ],
)
def test_patterns_filter_any_source(settings, kept):
    labels = [path.partition("/")[0] for path in PATHS]
    write(dict.fromkeys(PATHS, b""), "set")
    write({"set/list.csv": "".join(map("{},{}\n".format, PATHS, labels))})
    np.savez("set.npz", x=np.arange(10.0).reshape(5, 2), y=labels, paths=PATHS, splits=["test"] * 5)
    sources = {"folder": {"root": "set"}, "list": {"train": "set/list.csv"}}
    for source, place in (sources | {"vectors": {"root": "set.npz"}}).items():
        manifest = read(source, **place, **settings)
        assert [sample.name for sample in manifest.samples] == [PATHS[row] for row in kept]
        assert manifest.classes == sorted({labels[row] for row in kept})
    vectors = dataset_of(manifest, "test").vectors.read(np.arange(len(kept)))
    assert vectors[:, 0].tolist() == [2 * row for row in kept]


def test_a_pattern_that_does_nothing_or_leaves_nothing(caplog):
    write(dict.fromkeys(PATHS, b""), "set")
    read("folder", root="set", exclude=["*.pgn"])
    assert "No sample matches *.pgn" in caplog.text
    with pytest.raises(FvsvmError, match="leave none of 5"):
        read("folder", root="set", include=["*.pgn"])


def test_a_list_is_not_sought_in_one_of_several_folders():
    files = {f"{split}/{n}.png": photo(n) for split in ("train", "test") for n in range(2)}
    one = {name: each for name, each in files.items() if "train" in name}
    write(
        {
            "two.zip": packed(files, ".zip"),
            "one.zip": packed(one, ".zip"),
            "a.csv": "id,y\n0,a\n1,b",
        }
    )
    found = read("list", train="a.csv", root="one.zip", suffix="png")
    assert listed(found) == [(0, "a", "train"), (1, "b", "train")]
    for text in ("id,y\n0,a\n1,b", "0.png,a\n1.png,b"):
        write({"a.csv": text})
        with pytest.raises(FvsvmError, match=r"several photos \(test/0.png, train/0.png\)"):
            read("list", train="a.csv", root="two.zip")


def test_one_metadata_file_leaves_the_splits_to_their_folders():
    lines = "".join(f"{split}/{n}.png,{label}\n" for n, label, split in ROWS)
    write(
        {f"{s}/{n}.png": photo(n) for n, _, s in ROWS}
        | {"metadata.csv": f"file_name,label\n{lines}"},
        "set",
    )
    assert listed(read("list", root="set")) == ROWS


def test_a_roboflow_class_may_be_called_label():
    write(
        {
            "0.png": photo(0),
            "1.png": photo(1),
            "_classes.csv": "filename, cap, label\n0.png, 1, 1\n1.png, 0, 1",
        },
        "set/train",
    )
    assert listed(read("list", root="set")) == [(0, "cap+label", "train"), (1, "label", "train")]


def test_a_test_shard_with_ids_and_no_labels_is_left_out():
    parquet("set/train.parquet", range(4))
    rows = {"id": [7], "image": [{"bytes": photo(), "path": "7.png"}], "label": [None]}
    pq.write_table(pa.table(rows), "set/test.parquet")
    assert listed(read("parquet", root="set")) == ROWS[:4]


def test_split_folders_under_longer_names_are_no_classes():
    write({f"seg_{split}/seg_{split}/sea/1.png": b"" for split in ("train", "test", "pred")}, "set")
    with pytest.raises(FvsvmError, match=r"seg_test and seg_train in set seem to be splits"):
        read("folder", root="set")
    write({"freight train/1.png": b"", "crash test/1.png": b""}, "classes")
    assert len(read("folder", root="classes").classes) == 2


def test_minus_one_leaves_a_row_out_only_in_a_column_that_is_read():
    features = {"label": {"names": NAMES}, "coat": {"names": ["-1", "long"]}}
    about = {"huggingface": json.dumps({"info": {"features": features}})}
    for split, numbers, labels, coats in (
        ("train", [0, 1, 2], [0, 1, -1], [-1, 0, 1]),
        ("test", [3, 4], [-1, -1], [1, 0]),
    ):
        columns = {"image": [*map(photo, numbers)], "label": labels, "coat": coats}
        Path("set").mkdir(exist_ok=True)
        pq.write_table(pa.table(columns, metadata=about), f"set/{split}.parquet")
    manifest = read("parquet", root="set")
    assert listed(manifest) == ROWS[:2]
    assert manifest.left_out[0].endswith("with the label -1 are left out: 1")
    by_coat = [(1, "-1", "train"), (2, "long", "train"), (3, "long", "test"), (4, "-1", "test")]
    assert listed(read("parquet", root="set", label_column="coat")) == by_coat
    with pytest.raises(FvsvmError, match=r"has no labelled rows.* -1 are left out: 2"):
        read("list", train="set/test.parquet")


def test_a_metadata_file_that_is_given_by_name_keeps_its_split_folders():
    write({f"{split}/{n}.png": photo(n) for n, _, split in ROWS}, "set")
    lines = ["file_name,label", *(f"{split}/{n}.png,{label}" for n, label, split in ROWS)]
    write({(file := "set/metadata.csv"): "\n".join(lines)})
    assert listed(read("list", train=file)) == listed(read("list", root=file)) == ROWS
    assert listed(read("list", test=file)) == ROWS[4:]
    assert read("list", train=file, split_column=None).splits.tolist() == ["train"] * 6
    write({file: "\n".join(lines[:3])})
    assert read("list", test=file).splits.tolist() == ["test"] * 2
