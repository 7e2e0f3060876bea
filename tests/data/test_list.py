"""Photos that a table lists with their labels."""

import random
import unicodedata
from pathlib import Path

import pytest

from fvsvm import FvsvmError
from fvsvm.data.hierarchy import read_costs
from fvsvm.data.sources.lists import PhotoList

PATHS = ["img/a.jpg", "img/b.JPG", "img/c.png", "img/my d.jpg"]
LABELS = ["007", "NA", "1.0", "007"]
EXPECTED = dict(zip(PATHS, LABELS, strict=True))


@pytest.fixture(autouse=True)
def _photos(_isolated):
    Path("img").mkdir()
    for path in PATHS:
        Path(path).touch()


def lines(form, labels=LABELS):
    rows = enumerate(zip(PATHS, labels, strict=False))
    return "".join(form.format(n=n, path=path, label=label) + "\n" for n, (path, label) in rows)


CLEAN = lines("{path},{label}")


def source(text, **settings):
    Path("list.csv").write_bytes(text.encode())
    return PhotoList("list", **{"train": "list.csv", **settings})


def read(text, **settings):
    return source(text, **settings).samples()


def labels(text, **settings):
    manifest = read(text, **settings)
    assert not manifest.multilabel
    rows = zip(manifest.samples, manifest.labels().values, strict=True)
    return {sample.path: manifest.classes[label] for sample, label in rows}


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "path,label\n" + CLEAN,
        "\ufeffFile Name;Class\r\n" + lines("{path};{label};;\r") + ";;;\r\n",
        "Our photos, by class\n\nsep=,\nimage,label\n" + CLEAN + "image,label\n",
        "Our photos\n" + CLEAN + "# img/old.jpg,cat\n# the end\n",
        "Datei\tArt\n" + lines("{path}\t{label}"),
        "# path label\n" + lines("{path}   {label}"),
        lines("{path} {label}"),
        lines("{path}|{label}"),
        lines(' "{path}" , "{label}" \n'),
        lines("{label},{path}"),
        lines("{n},{path},{label}"),
        lines("{path}, {label}, 5"),
        lines("./{path},{label}").replace("/", "\\"),
        ",coarse_class,class_id,class_name,path\n" + lines("{n},x,1{label},{label},{path}"),
        "path,note,label\n" + lines('{path},"two\nlines",{label}'),
    ],
)
def test_a_list_as_users_save_it(text):
    assert labels(text) == EXPECTED


def test_columns_by_title_or_position():
    text = "thumb,full,genus,Species Name\n" + lines("img/a.jpg,{path},x,{label}")
    assert labels(text, path_column="full", label_column="species_name") == EXPECTED
    assert labels(text, path_column=2, label_column=4) == EXPECTED


def test_paths_start_at_the_root_or_else_at_the_list():
    Path("img/list.txt").write_text("a.jpg cat\n")
    assert labels("", train="img/list.txt") == {"img/a.jpg": "cat"}
    assert labels("a.jpg cat\n", root="img") == {"img/a.jpg": "cat"}
    assert labels("id,breed\na,cat\n", root="img", suffix="jpg") == {"img/a.jpg": "cat"}
    whole = str(Path("img/a.jpg").absolute())
    assert labels(f"{whole},cat", root="img") == {whole: "cat"}


def test_an_accent_is_found_however_it_is_coded():
    Path(unicodedata.normalize("NFD", "img/café.jpg")).touch()
    assert read("img/café.jpg,cat\n").samples[0].image.is_file()


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        ("", {}, "is empty"),
        ("path,label\n", {}, "is empty"),
        ("x,cat\n", {"root": "img"}, "names no photo"),
        ("9,eel\na,cat\n", {"root": "img", "suffix": ".jpg"}, "1 of 2 .*9.jpg on line 1"),
        (lines("{path}"), {}, "no labels"),
        (CLEAN.replace("img/", "old/"), {}, "4 of 4 .* set data.root"),
        (CLEAN, {"root": "absent"}, "absent does not exist"),
        (CLEAN, {"val": "absent"}, "set data.val"),
        (CLEAN, {"train": None}, "add data.train"),
        (CLEAN, {"label_column": 0}, "position from 1 to 2"),
        (CLEAN, {"label_column": 1}, "holds the paths"),
        (CLEAN, {"label_column": []}, "a title, or a position"),
        ("path,label\n" + CLEAN, {"label_column": "kind"}, "among path, label"),
        ("path,genus,species\n" + lines("{path},x,{label}"), {}, r"genus \(x\), species"),
        ("path,label,size\n" + lines("{path},,{n}"), {}, "Line 2 .* no label"),
        (CLEAN.replace(",NA", ","), {}, "Line 2 .* no label"),
        (CLEAN.replace("img/b.JPG", ""), {}, "Line 2 .* no path"),
        (CLEAN.replace(",NA", ",NA,cat"), {}, "Line 2 .* 3 cells .* data.several_labels"),
        (CLEAN.replace(",NA", ',"NA'), {}, "Line 2 .* opens a quote"),
        (CLEAN.replace(",NA", ",NA;007"), {}, "Line 2 .* 'NA;007'.*several_labels"),
        (CLEAN.replace(",007", ";007", 1), {}, "Line 1 "),
        (CLEAN + "img/a.jpg,cat\n", {}, "one label on line 1 and another on line 5"),
        (lines("{path},0,1,0"), {}, "add a header"),
        ("path,a,b\n" + lines("{path},0,{label}", "101z"), {}, "Line 5 .* 'z' under b"),
        ("path,a,b\n" + lines("{path},1,1"), {"several_labels": False}, "line 2 .* exactly one"),
        ("path,label,split\n" + lines("{path},a,{label}", ["val"] * 3 + ["x"]), {}, "Line 5"),
        (CLEAN, {"parent_column": 2, "hierarchy": "tree"}, "leave one out"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(text, settings, message):
    with pytest.raises(FvsvmError, match=message):
        read(text, **settings)


def test_another_encoding_is_named_with_its_line():
    Path("old.csv").write_bytes(CLEAN.replace("NA", "é").encode("cp1252"))
    with pytest.raises(FvsvmError, match=r"Line 2 of old\.csv .* save it as UTF-8"):
        read("", train="old.csv")


def test_missing_files_are_counted_and_named(caplog):
    text = "img/first.jpg,eel\n" + CLEAN + "img/last.jpg,007\n"
    with pytest.raises(FvsvmError, match=r"2 of 6 .*first.jpg on line 1 .*last.jpg on line 6"):
        read(text)
    assert labels(text, skip_missing=True) == EXPECTED
    assert "2 of 6" in caplog.text


def test_slips_that_leave_a_sound_result_are_warned_of(caplog):
    assert labels(CLEAN + "img/a.jpg,007\n") == EXPECTED
    assert "Repeated lines" in caplog.text
    assert read(CLEAN.replace("1.0", "na")).classes == ["007", "NA", "na"]
    assert "'NA' and 'na' are two classes" in caplog.text
    assert len({sample.name for sample in read(CLEAN, test="list.csv").samples}) == 8
    assert "stand in two splits" in caplog.text


SEVERAL = {"several_labels": True}


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        (lines("{path},{label}", ["a,b", "", "?a,b", "a"]), SEVERAL),
        (lines("{path} {label}", ["a b", "", "?a b", "a"]), SEVERAL),
        ("path,tags,size\n" + lines("{path},{label},9", ['"a, b"', "", "?a;b", "a"]), SEVERAL),
        (lines("{path},{label}", ["a b", "", "?a b", "a"]), {"label_separator": "space"}),
        (lines("{path},{label}", ["a", "", "?a", "a"]) + "img/a.jpg,b\nimg/c.png,b\n", SEVERAL),
        (lines("{path},x,{label}", ["a,b", ",", "?a,b", "a,"]), {"label_column": [3, 4]}),
        ("path,a,b\n" + lines("{path},{label}", ["1,1", "0,0", "-1,1.0", "TRUE,"]), {}),
    ],
)
def test_several_labels_and_ignore_marks(text, settings):
    manifest = read(text, **settings)
    assert (manifest.classes, manifest.multilabel) == (["a", "b"], True)
    assert manifest.labels().values.tolist() == [[1, 1], [0, 0], [-1, 1], [1, 0]]


def test_one_mark_a_row_is_one_label_and_a_name_may_hold_a_comma():
    for no in ("0", "-1"):
        text = f"path,a,b\nimg/a.jpg,{no},1\nimg/c.png,1,{no}\n"
        assert labels(text) == {"img/a.jpg": "b", "img/c.png": "a"}
    assert read('img/a.jpg,"tench, Tinca"\nimg/c.png,eel\n').classes == ["eel", "tench, Tinca"]
    text = 'img/a.jpg,"pear, red"\nimg/c.png,"pear, green"\n'
    assert read(text, several_labels=False).classes == ["pear, green", "pear, red"]


def test_splits_come_from_the_lists_or_from_a_column():
    Path("test.txt").write_text("img/my d.jpg 007\n")
    three = lines("{path},{label}", LABELS[:3])
    assert read(three, test="test.txt").splits.tolist() == ["train"] * 3 + ["test"]
    assert read("", train=None, test="test.txt").splits.tolist() == ["test"]
    text = "path,kind,split\n" + lines("{path},a,{label}", ["Train", "valid", "train", "test"])
    assert read(text).splits.tolist() == ["train", "val", "train", "test"]
    assert labels(text, train=None, test="list.csv") == {"img/my d.jpg": "a"}


def test_another_label_or_split_is_another_run():
    manifests = [read(CLEAN), read(CLEAN.replace("NA", "007"))]
    manifests.append(read(CLEAN, train=None, test="list.csv"))
    assert len({manifest.fingerprint() for manifest in manifests}) == 3
    assert manifests[0].listing() != manifests[1].listing()
    assert read("path;label\n" + lines("{path};{label}")).fingerprint() == read(CLEAN).fingerprint()


def test_a_column_of_groups_is_the_hierarchy_though_it_reuses_the_numbers():
    grouped = source(lines("{path}, {n}, {label}", "1100"), parent_column=3)
    classes = grouped.read().classes
    expected = [[0, 1, 2, 2], [1, 0, 2, 2], [2, 2, 0, 1], [2, 2, 1, 0]]
    assert read_costs(grouped.tree(), classes).tolist() == expected
    with pytest.raises(FvsvmError, match=r"missing from .*data.parent_column \(4\)"):
        read_costs(grouped.tree(), [*classes, "4"])
    name = grouped.manifest().hierarchy_fingerprint()
    other = source(lines("{path}, {n}, {label}", "1000"), parent_column=3)
    assert name not in (None, other.manifest().hierarchy_fingerprint())
    Path("tree.txt").write_text("class,coarse\n0,1\n1,1\n2,0\n3,0\n4,0\n")
    whole = source(lines("{path}, {n}"), hierarchy="tree.txt").manifest().hierarchy
    assert read_costs(whole, [*classes, "4"])[4].tolist() == [2, 2, 1, 1, 0]


@pytest.mark.parametrize(
    "names",
    [
        "eel\ntench, Tinca\n",
        'eel,\n\n"tench, Tinca",\n',
        "Our classes\n\nname\neel\ntench, Tinca\n",
        "name;note\neel;long\ntench, Tinca;green\n",
        'Coarse Name,Class Name (str),Class ID (int)\nfish,"tench, Tinca",1\nfish,eel,0\n',
    ],
)
def test_a_file_names_numbered_labels(names):
    Path("names.csv").write_text(names)
    found = labels("img/a.jpg 1\nimg/c.png 0\n", classes="names.csv")
    assert found == {"img/a.jpg": "tench, Tinca", "img/c.png": "eel"}
    with pytest.raises(FvsvmError, match=r"no name for some labels \(2\)"):
        read("img/a.jpg 1\nimg/c.png 2\n", classes="names.csv")


def test_a_damaged_list_is_read_or_refused_but_never_crashes():
    chance, outcomes = random.Random(0), set()
    samples = [CLEAN, "path,a,b,split\n" + lines("{path},1,0,train"), lines("{path} {label} 1")]
    for _ in range(600):
        text = list(chance.choice(samples))
        for _ in range(chance.randint(1, 6)):
            text[chance.randrange(len(text))] = chance.choice(
                [*'\n\r\t ,;|"#?\\\0é', "", "x" * 300]
            )
        try:
            manifest = read("".join(text), several_labels=chance.choice(["auto", True]))
            outcomes.add(all(sample.image.is_file() for sample in manifest.samples))
        except FvsvmError:
            outcomes.add("refused")
    assert outcomes == {True, "refused"}


@pytest.mark.parametrize(
    "text",
    [
        "target,name\n1,b\n2,c\n0,a\n",
        ",name\n1,b\n2,c\n0,a\n",
        ",id,name\n0,1,b\n1,2,c\n2,0,a\n",
        "label,class\n1,b\n2,c\n0,a\n",
        "class,species\n1,b\n2,c\n0,a\n",
        "# my classes\na\nb\nc\n",
        "name\na\nb\nc\nd\n",
    ],
)
def test_a_name_goes_to_its_own_number(text):
    Path("names.csv").write_text(text)
    assert [*labels(lines("{path},{label}", "012"), classes="names.csv").values()] == [*"abc"]


@pytest.mark.parametrize("names", [["class_0", "class_1"], ["letter", "number"], ["id", "visa"]])
def test_a_name_that_is_like_a_title_is_a_name(names):
    Path("names.csv").write_text("\n".join(names))
    assert [*labels(lines("{path},{label}", "01"), classes="names.csv").values()] == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [("species\na\nb\n", "species may be a header"), ("id,name\n0,a\n1,b\n0,c\n", "Line 4")],
)
def test_names_in_doubt_are_refused(text, cause):
    Path("names.csv").write_text(text)
    with pytest.raises(FvsvmError, match=cause):
        read(lines("{path},{label}", "01"), classes="names.csv")


@pytest.mark.parametrize(
    "text",
    [
        "path,label,predicted_label\n" + lines("{path},{label},1", "0101"),
        "mask,image,label\n" + "".join(f"{PATHS[3 - n]},{PATHS[n]},{n % 2}\n" for n in range(4)),
    ],
)
def test_the_titles_decide_between_columns_that_look_alike(text):
    assert labels(text) == dict(zip(PATHS, "0101", strict=True))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,label,split\n" + lines("{path},a,{label}", ["tv", "tv", "tv", "test"]), "'tv'"),
        (lines("{path} red {label}", ["fox", "panda"]), "several words"),
        (lines("{path} Boeing {label}", ["737", "747"]), "several words"),
        ("img/typo,rare\n" + CLEAN, "img/typo on line 1"),
    ],
)
def test_what_could_be_misread_is_refused(text, cause):
    with pytest.raises(FvsvmError, match=cause):
        read(text)
