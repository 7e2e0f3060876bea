"""ImageNet's layouts and its files of labels."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from fvsvm import FvsvmError
from fvsvm.data.sources.imagenet import ImageNet

A, B, C = "n00000001", "n00000002", "n00000003"
TRUTH = [C, A, A, B]
KIT = [B, C, A]  # its numbers 1, 2 and 3


def write(name, text=""):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.fixture(autouse=True)
def _tree(_isolated):
    for wnid in (A, B, C):
        write(f"set/train/{wnid}/{wnid}_1.JPEG")
    for number in range(1, 5):
        write(f"set/val/v_{number}.JPEG")


def read(**settings):
    return ImageNet("imagenet", root="set", **settings).read()


def labels(split="test", **settings):
    manifest = read(**settings)
    return [manifest.classes[label] for label in manifest.labels().values[manifest.rows(split)]]


@pytest.mark.parametrize(
    ("text", "mapping"),
    [
        (f"v_4.JPEG {B}\nv_1.JPEG {C}\nv_2.JPEG {A}\nv_3.JPEG {A}\n", None),
        ("\ufefffile;label\r\nval\\v_1.JPEG;2\r\nv_2;0\r\nv_3;0\r\nv_4;1\r\n;\r\n", None),
        ("v_1.JPEG 2\nv_2.JPEG 0\nv_3.JPEG 0\nv_4.JPEG 1\n", f"{A} eel\n{B} cat\n{C} dog, hound\n"),
        (f"{B} v_4.JPEG\n{C} v_1.JPEG\n{A} v_2.JPEG\n{A} v_3.JPEG\n", None),
        ("label,file\n2,val/v_1.JPEG\n0,v_2\n0,v_3\n1,v_4\n", None),
        ("\n".join(TRUTH), None),
        ("2\n3\n3\n1\n", f"{A} 3 eel\n{B} 1 cat\n{C} 2 dog\n"),
        ("2\n3\n3\n1\n", f"1 {B}\n2 {C}\n3 {A}\n"),
    ],
)
def test_the_forms_of_the_label_file(text, mapping):
    write("labels.txt", text)
    write("mapping.txt", mapping or "")
    settings = {"labels": "labels.txt", "mapping": mapping and "mapping.txt"}
    assert (labels(**settings), labels("train", **settings)) == (TRUTH, [A, B, C])


def test_two_wnids_with_one_number_are_refused():
    write("set/val.txt", "2\n1\n1\n1\n")
    write("mapping.txt", f"1 {B}\n2 {C}\n2 {A}\n")
    with pytest.raises(FvsvmError, match="two wnids one number"):
        read(mapping="mapping.txt")


def test_kaggles_layout():
    shutil.move("set", "inner")
    Path("set/ILSVRC/Data").mkdir(parents=True)
    shutil.move("inner", "set/ILSVRC/Data/CLS-LOC")
    write("set/ILSVRC/Data/CLS-LOC/test/t_1.JPEG")
    rows = [f"v_{n},{wnid} 1 2 3 4 {wnid} 5 6 7 8 " for n, wnid in enumerate(TRUTH, 1)]
    write("set/LOC_val_solution.csv", "\n".join(["ImageId,PredictionString", *rows[::-1]]))
    assert labels() == TRUTH


def test_the_development_kit_and_a_labelled_test_folder():
    kit = "set/ILSVRC2010_devkit/data"
    write(f"{kit}/ILSVRC2010_validation_ground_truth.txt", "2\n3\n3\n1\n")
    with pytest.raises(FvsvmError, match=r"counts classes from 1.*data\.mapping"):
        read()
    fields = [("ILSVRC2010_ID", object), ("WNID", object), ("words", object)]
    synsets = np.array([(n, wnid, "x") for n, wnid in enumerate(KIT, 1)], fields)
    savemat(f"{kit}/meta.mat", {"synsets": synsets[:, None]})
    assert labels() == labels("val", test_fraction=0) == TRUTH
    write("set/test/t_1.JPEG")
    write("test.txt", f"t_1 {B}\n")
    assert [labels(split, test_labels="test.txt") for split in ("val", "test")] == [TRUTH, [B]]
    write(f"{kit}/meta.mat", "damaged")
    with pytest.raises(FvsvmError, match="unpack the kit again"):
        read()


def test_a_validation_folder_that_is_sorted_into_classes():
    shutil.rmtree("set/val")
    write(f"set/val/{B}/v_1.JPEG")
    assert labels() == [B]


def test_another_label_is_another_run():
    found = set()
    for order in (TRUTH, TRUTH[::-1]):
        write("set/val.txt", "\n".join(order))
        found.add(read().fingerprint())
    assert len(found) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "add data.labels"),
        ("", "has no labels"),
        (f"{A}\n{B}\n", "2 labels for 4 photos"),
        ("v_1 0\nv_2 0\nv_3 0\n", r"names 3 photos and there are 4.*\(v_4\)"),
        ("v_1 0\nv_8 0\nv_9 0\n", r"lack a line or a file \(v_2, v_3, v_4, v_8, v_9\)"),
        ("v_1 0\nv_2\n", "Line 2"),
        ("v_1 0\nv_1 1\n", "Line 2 .* second label"),
        ("v_1 2\nv_2 3\nv_3 3\nv_4 1\n", r"none of 3 classes \(3\).*data.mapping"),
    ],
)
def test_a_bad_label_file_is_named(text, message):
    if text is not None:
        write("set/val.txt", text)
    with pytest.raises(FvsvmError, match=message):
        read()
