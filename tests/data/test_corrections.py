"""``data.corrections``: which sample a row means, what its label says, and what is refused."""

import logging
from pathlib import Path
from unicodedata import normalize

import numpy as np
import pytest

from fvsvm.data.corrections import with_corrections
from fvsvm.data.manifest import Manifest, Sample
from fvsvm.data.splits import draw_splits, reproduce_splits, split_provenance
from fvsvm.pipeline.datasets import vectors_of
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import open_csv, write_csv
from tests.data.sets import packed, photo, read, write

NAMES = "cat/1.png", "cat/2.png", "dog/1.png", "dog/3.png", "owl/4.png"
TAGS = {"a": {"cat": 1, "owl": -1}, "b": {"dog": 1, "owl": 1}, "c": {"x; y": 1}, "d": {}}


def table(rows):
    with open_csv(Path("c.csv")) as file:
        write_csv(file, ("path", "label"), rows)
    return "c.csv"


def folder(*rows, names=NAMES, **settings):
    write({name: photo(number) for number, name in enumerate(names)}, "photos")
    return read("folder", root="photos", corrections=table(rows), **settings)


def listing(labels):
    samples = Sample.below(Path("photos"), labels)
    return Manifest.of_single_labels(samples, [*labels.values()], [""] * len(labels))


def corrected(labels, *rows):
    return with_corrections(listing(labels), table(rows))


def tagged(*rows, tags=TAGS):
    samples = [Sample(name, None) for name in tags]
    manifest = Manifest.of_targets(samples, [*tags.values()], [""] * len(tags), multilabel=True)
    return with_corrections(manifest, table(rows))


def labels_of(manifest):
    labels = manifest.labels()
    return {each.name: labels.names_of(row)[0] for row, each in enumerate(manifest.samples)}


def targets_of(manifest, name):
    row = manifest.labels().values[[each.name for each in manifest.samples].index(name)]
    return {manifest.classes[column]: row[column] for column in np.flatnonzero(row)}


def test_rows_replace_labels_and_leave_samples_out(caplog):
    caplog.set_level(logging.INFO, "fvsvm")
    rows = [("cat/1.png", "cat"), ("cat/2.png", "ant"), ("dog/1.png", "cat"), ("owl/4.png", "")]
    manifest = folder(*reversed(rows))
    assert labels_of(manifest) == dict(rows[:3]) | {"dog/3.png": "dog"}
    assert manifest.classes == ["ant", "cat", "dog"]
    assert manifest.corrections == rows
    assert "2 relabelled, 1 left out" in caplog.text
    assert "new classes: ant" in caplog.text
    assert [Path("photos", name).read_bytes() for name in NAMES] == [*map(photo, range(5))]


def test_a_file_that_changes_nothing_is_warned_of(caplog):
    assert folder(("cat/1.png", "cat")).listing() == read("folder", root="photos").listing()
    assert "changes no label" in caplog.text


@pytest.mark.parametrize(
    "path", ["cat/2.png", "photos/cat/2.png", "2.png", r"photos\cat\2.png", "./cat/2.png"]
)
def test_a_path_may_be_a_name_a_path_or_an_end_of_either(path):
    assert folder((path, "dog")).corrections == [("cat/2.png", "dog")]


def test_an_exact_match_wins_over_the_end_of_another_path():
    manifest = corrected({"old/cat/1.png": "a", "cat/1.png": "b"}, ("cat/1.png", "c"))
    assert labels_of(manifest) == {"old/cat/1.png": "a", "cat/1.png": "c"}


@pytest.mark.parametrize(("stored", "typed"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_an_accent_may_be_coded_in_either_way(stored, typed):
    own, other = normalize(stored, "é"), normalize(typed, "é")
    assert corrected({own: "a", "b": own}, (other, other)).classes == [own]
    assert corrected({own: "a", other: "b"}, (other, "a")).corrections == [(other, "a")]


@pytest.mark.parametrize("name", ["=1.png", "#2/a.png", "# 2/a.png", "a,b;c.png", "\udce9.png"])
def test_an_odd_name_is_found_as_a_run_writes_it(name):
    assert labels_of(corrected({name: "a", "b": "-b"}, (name, "-b"))) == {name: "-b", "b": "-b"}


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("cat/9.png", "dog")], "Line 2 of c.csv has the path 'cat/9.png', which matches no"),
        ([("2.png", "dog"), ("at/1.png", "dog")], "Line 3 .* no sample"),
        ([("other/cat/1.png", "dog")], "no sample: .* as in cat/1.png"),
        ([("", "dog")], "Line 2 .* no sample"),
        ([("1.png", "owl")], r"Line 2 .* several \(cat/1.png, dog/1.png\): give more"),
        ([("2.png", "dog"), ("cat/2.png", "")], "Line 3 of c.csv contradicts line 2"),
        ([("2.png", "Dog")], "Line 2 .* nearly the class 'dog'"),
        ([("2.png", "red fox"), ("3.png", "Red_fox")], "Line 3 .* nearly the class 'red fox'"),
        ([("2.png", "cat; dog")], "one label a sample"),
        ([("2.png", "[]")], "one label a sample"),
        ([("2.png", "cat, dog")], "name one class"),
        ([("2.png", "?")], "no name"),
        ([("2.png", "#N/A")], "spreadsheet's error"),
        ([(name, "") for name in NAMES], "leaves out every sample"),
    ],
)
def test_a_faulty_row_is_refused_with_its_line(rows, message):
    with pytest.raises(FvsvmError, match=message):
        folder(*rows)


def test_rows_that_agree_count_once():
    assert folder(("2.png", "dog"), ("cat/2.png", "dog")).corrections == [("cat/2.png", "dog")]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffpath;label\r\ncat/2.png;dog\r\n\r\nowl/4.png;\r\n",
        "Checked in May\nLabel,File name,Notes\ndog,cat/2.png,barks\n,owl/4.png,blurred\n",
        ",path,label\n0,cat/2.png,dog\n1,owl/4.png,\n",
        "path,label\ncat/2.png,dog\npath,label\nowl/4.png,\n",
    ],
)
def test_a_table_may_be_saved_in_other_ways(text):
    write({"c.csv": text})
    manifest = with_corrections(listing(dict.fromkeys(NAMES, "cat")), "c.csv")
    assert manifest.corrections == [("cat/2.png", "dog"), ("owl/4.png", "")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label,predicted,probability\ncat/2.png,cat,dog,0.9\n", "column predicted"),
        ("path,rank,label,score\ncat/2.png,1,dog,0.9\n", "column rank"),
        ("path,label,true label\ncat/2.png,cat,dog\n", "column true label"),
        ("path;label\ncat/2.png;cat; dog\n", "Line 2 .* no title, 'dog'"),
        ("cat/2.png,dog\n", "start it with path,label"),
        ("path\ncat/2.png\n", "start it with path,label"),
        ("", "start it with path,label"),
    ],
)
def test_a_table_of_another_form_is_refused(text, message):
    write({"c.csv": text})
    with pytest.raises(FvsvmError, match=message):
        with_corrections(listing(dict.fromkeys(NAMES, "cat")), "c.csv")


def test_a_missing_file_is_refused():
    with pytest.raises(FvsvmError, match=r"data\.corrections=c\.csv is no file"):
        with_corrections(listing({"a": "cat"}), "c.csv")


def test_classes_that_are_numbers_stay_numbers():
    manifest = corrected({"a": 2, "b": 10, "c": 2}, ("a", "10"), ("b", "9"))
    assert manifest.classes == [2, 9, 10]
    assert labels_of(manifest) == {"a": 10, "b": 9, "c": 2}


@pytest.mark.parametrize(
    ("own", "label", "message"),
    [("007", "7", "nearly the class '007'"), (7, "7.0", "nearly"), (7, "cat", "give a number")],
)
def test_a_number_in_another_form_makes_no_class(own, label, message):
    with pytest.raises(FvsvmError, match=message):
        corrected({"a": own, "b": own}, ("a", label))


def test_a_single_label_may_hold_a_semicolon():
    manifest = corrected({"a": "x", "b": "y", "c": "x; y"}, ("a", "x; y"))
    assert labels_of(manifest)["a"] == "x; y"


@pytest.mark.parametrize(
    ("cell", "targets"),
    [
        ("dog; cat", {"cat": 1, "dog": 1, "owl": -1}),
        ("dog;owl", {"dog": 1, "owl": 1}),
        ("ant; ?cat", {"ant": 1, "cat": -1, "owl": -1}),
        ("dog; x; y; cat", {"cat": 1, "dog": 1, "owl": -1, "x; y": 1}),
        ('["x; y"]', {"owl": -1, "x; y": 1}),
        ("[]", {"owl": -1}),
    ],
)
def test_several_labels_replace_all_but_the_ignored_ones(cell, targets):
    manifest = tagged(("a", cell))
    assert targets_of(manifest, "a") == targets
    assert all(targets_of(manifest, name) == TAGS[name] for name in "bcd")
    assert targets_of(tagged(*manifest.corrections), "a") == targets


def test_a_semicolon_that_may_part_two_classes_is_refused():
    tags = {"a": {"x": 1}, "b": {"y": 1}, "c": {"x; y": 1}}
    with pytest.raises(FvsvmError, match="one class or several"):
        tagged(("a", "x; y"), tags=tags)
    assert targets_of(tagged(("a", '["x", "y"]'), tags=tags), "a") == {"x": 1, "y": 1}


@pytest.mark.parametrize("path", ["cat/1.png", "photos/cat/1.png"])
def test_the_row_of_an_excluded_sample_goes_to_no_other(path):
    names = (*NAMES, "dog/cat/1.png")
    manifest = folder((path, "owl"), names=names, exclude=["/cat/1.png"])
    assert labels_of(manifest)["dog/cat/1.png"] == "dog"
    assert manifest.corrections == [(path, "owl")]


def test_a_filter_hides_no_mistyped_path():
    with pytest.raises(FvsvmError, match="no sample"):
        folder(("dgo/1.png", "cat"), include=["cat", "dog"])


def test_groups_go_by_the_folders_that_the_photos_are_in():
    names = "cat/p1/1.png", "cat/p1/2.png", "dog/p2/3.png", "dog/p3/4.png"
    manifest = folder(("2.png", "dog"), ("3.png", ""), names=names, groups="folder")
    assert [manifest.group_names[group] for group in manifest.groups] == ["p1", "p1", "p3"]


def test_a_member_of_an_archive_is_found_by_its_path():
    write({"set.zip": packed({name: photo() for name in NAMES}, ".zip")})
    path = read("folder", root="set.zip").samples[1].path
    manifest = read("folder", root="set.zip", corrections=table([(path, "owl")]))
    assert labels_of(manifest)["cat/2.png"] == "owl"


def test_each_box_is_corrected_alone():
    boxes = "path,label,xmin,ymin,xmax,ymax\n1.png,cat,0,0,9,9\n1.png,cat,10,0,30,9\n"
    write({"1.png": photo(), "boxes.csv": boxes})
    manifest = read("list", train="boxes.csv", corrections=table([("1.png#xywh=0,0,9,9", "dog")]))
    assert [*labels_of(manifest).values()] == ["dog", "cat"]
    with pytest.raises(FvsvmError, match=r"as in 1\.png#xywh=0,0,9,9"):
        read("list", train="boxes.csv", corrections=table([("1.png", "dog")]))


def test_vectors_keep_their_rows_after_a_filter_and_corrections():
    np.savez("set.npz", x=np.arange(6.0)[:, None].repeat(2, 1), y=[0, 0, 0, 1, 1, 1])
    rows = [("0", "1"), ("2", ""), ("4", "0")]
    manifest = read("vectors", root="set.npz", exclude=["0"], corrections=table(rows))
    assert labels_of(manifest) == {"1": 0, "3": 1, "4": 0, "5": 1}
    assert vectors_of(manifest).read(np.arange(4))[:, 0].tolist() == [1, 3, 4, 5]


def test_a_missing_file_does_not_bring_back_a_class_that_has_gone():
    write({name: photo() for name in NAMES})
    write({"list.csv": "".join(f"{n},{n[:3]}\n" for n in (*NAMES, "owl/5.png", "dog/6.png"))})
    file = table([("owl/4.png", "cat")])
    manifest = read("list", train="list.csv", skip_missing=True, corrections=file)
    assert [label for _, label in manifest.lost] == ["dog"]


def test_other_corrections_are_other_data_with_other_splits():
    labels = {f"{number}.png": "ab"[number % 2] for number in range(20)}
    rows = [[("0.png", "b")], [("2.png", "b")], [("0.png", "")]]
    manifests = [listing(labels), *(corrected(labels, *each) for each in rows)]
    assert len({each.fingerprint() for each in manifests}) == 4
    for own in manifests:
        origin = split_provenance(draw_splits(own, val_fraction=0.2, test_fraction=0.2, seed=0))
        known = [reproduce_splits(each, origin) is not None for each in manifests]
        assert known == [each is own for each in manifests]
