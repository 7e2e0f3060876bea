"""Tables in each type of file, and the photos that their cells name."""

import io
import json
import re
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fvsvm import FvsvmError
from fvsvm.data.hierarchy import read_costs
from fvsvm.data.inputs import ImageInput
from fvsvm.data.tables import readers
from tests.data.sets import listed, packed, photo, read, write

LABELS = ["007", "NA", "1", "007"]
PATHS = [f"{n}.png" for n in range(4)]
ROWS = [(n, label, "train") for n, label in enumerate(LABELS)]
FRAME = pd.DataFrame({"path": PATHS, "label": ["007", "NA", 1, "007"]})


@pytest.fixture(autouse=True)
def _photos(_isolated):
    write({path: photo(n) for n, path in enumerate(PATHS)}, "set")


def table(name, text=None, **settings):
    write({} if text is None else {f"set/{name}": text})
    return read("list", train=f"set/{name}", **settings)


def test_a_workbook_is_read_from_the_sheet_that_names_photos():
    with pd.ExcelWriter("set/a.xlsx") as book:
        pd.DataFrame({"About": ["Our trees"]}).to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Labels", startrow=2, startcol=1, index=False)
    assert listed(table("a.xlsx")) == ROWS
    with pd.ExcelWriter("set/a.xlsx", mode="a") as book:
        FRAME.to_excel(book, sheet_name="Test")
    with pytest.raises(FvsvmError, match=r"several sheets .*\(Labels, Test\)"):
        table("a.xlsx")
    with pytest.raises(FvsvmError, match="is damaged, or is no workbook"):
        table("a.xlsx", "path,label")


def test_names_hierarchies_and_the_labels_of_vectors_may_be_workbooks():
    pd.DataFrame({"id": [1, 0], "name": ["elm", "ash"]}).to_excel("names.xlsx", index=False)
    assert listed(table("a.csv", "0.png,1\n1.png,0", classes="names.xlsx"))[0][1] == "elm"
    pd.DataFrame({"child": [*"abc"], "parent": [*"xxy"]}).to_excel("tree.xlsx", index=False)
    assert read_costs("tree.xlsx", "abc")[0].tolist() == [0, 1, 2]
    FRAME.label.to_excel("labels.xlsx")
    np.save("x.npy", np.eye(4))
    found = read("vectors", root="x.npy", labels="labels.xlsx")
    assert [found.classes[each] for each in found.labels().values] == LABELS


@pytest.mark.parametrize(
    "text",
    [
        *(FRAME.to_json(orient=orient) for orient in ("records", "columns", "values", "index")),
        json.dumps(FRAME.to_dict("list")),
        json.dumps(dict(zip(PATHS, LABELS, strict=True))),
        json.dumps({path: {"label": label} for path, label in zip(PATHS, LABELS, strict=True)}),
    ],
)
def test_json_in_its_usual_shapes(text):
    assert listed(table("a.json", text)) == ROWS


def test_a_key_that_stands_twice_is_refused():
    with pytest.raises(FvsvmError, match=r"key '0\.png' twice"):
        table("a.json", '{"0.png": "ash", "0.png": "elm"}')


@pytest.mark.parametrize(
    "names",
    [
        ["label", "elm", "unused"],
        {"1": "elm", "0": "label"},
        {"elm": 1, "label": 0},
        {"0": ["n01", "label"], "1": ["n02", "elm"]},
        [{"id": 1, "name": "elm"}, {"id": 0, "name": "label"}],
    ],
)
def test_names_in_json(names):
    write({"names.json": json.dumps(names, indent=2)})
    found = listed(table("a.csv", "0.png,0\n1.png,1", classes="names.json"))
    assert [label for _, label, _ in found] == ["label", "elm"]


def test_a_names_number_may_follow_it():
    write({"names.txt": "red elm 1\nash 0\n"})
    assert listed(table("a.csv", "0.png,1\n1.png,0", classes="names.txt"))[0][1] == "red elm"


@pytest.mark.parametrize(
    ("name", "kind"), [("a.mat", "MATLAB"), ("a.XML", "XML"), ("a.pkl", "pickle")]
)
def test_a_type_that_is_not_read_is_named(name, kind):
    with pytest.raises(FvsvmError, match=kind):
        table(name, "0.png,ash")
    with pytest.raises(FvsvmError, match=kind):
        read_costs(f"set/{name}", ["ash"])


def test_one_long_line_cannot_fill_the_memory(monkeypatch):
    monkeypatch.setattr(readers, "MAX_CELLS", 10)
    assert len(table("a.csv", f'path,label,note\n0.png,ash,"{"," * 99}"\n1.png,elm').samples) == 2
    with pytest.raises(FvsvmError, match="shorten its longest line"):
        table("a.csv", f"0.png,ash{',' * 99}" + "\n1.png,elm" * 9)


def test_a_line_is_counted_below_a_note_that_spans_lines():
    with pytest.raises(FvsvmError, match=r"Line 5 of .* no label"):
        table("a.csv", 'path,note,label\n0.png,"a\n\nb",ash\n1.png,,\n')


@pytest.mark.parametrize("header", ["0,1", "Column1,Column2", "# 1: ash, id\n# path, label"])
def test_titles_that_a_program_made_up(header):
    assert listed(table("a.csv", f"{header}\n0.png,1\n1.png,0\n")) == [
        (0, "1", "train"),
        (1, "0", "train"),
    ]


def test_a_slip_among_marks_of_presence_does_not_make_all_labels_hold():
    rows = "0.png,ash,1\n0.png,elm,0\n1.png,elm,1\n1.png,ash,n/a\n"
    with pytest.raises(FvsvmError, match=r"Line 5 .* 'n/a' under Confidence"):
        table("a.csv", f"path,label,Confidence\n{rows}", several_labels=True)
    guessed = "path,label,confidence\n0.png,007,1\n1.png,NA,0.8\n"
    assert listed(table("a.csv", guessed)) == ROWS[:2]


def test_a_spreadsheets_minus_sign_decimal_comma_and_remarks():
    found = table("a.csv", "path,a,b,Notes\n0.png,1,−1,seen\n1.png,0,1,\n")
    assert found.labels().values.tolist() == [[1, -1], [0, 1]]
    found = table("a.csv", "path;label;x1;y1;x2;y2\n0.png;ash;1,5;2;9;9\n")
    assert found.samples[0].name == "0.png#xywh=1.5,2,7.5,7"


def test_minus_one_means_in_every_split_what_it_does_in_training():
    write({"set/test.csv": "path,a,b\n2.png,1,-1\n"})
    for no, target in (("0", -1), ("-1", 0)):
        found = table("a.csv", f"path,a,b\n0.png,1,{no}\n1.png,1,1\n", test="set/test.csv")
        assert found.labels().values[2].tolist() == [1, target]


@pytest.mark.parametrize(
    "names",
    [
        ["red fox", "red oak", "fox"],
        ["ace of spades", "two of spades", "ace of clubs", "two of clubs"],
    ],
)
def test_names_that_share_words_are_no_tags(names):
    text = "".join(map("{},{}\n".format, PATHS, names))
    assert table("a.csv", text).classes == sorted(names)


def test_names_in_brackets_or_in_titles_are_no_tags():
    for text in ("0.png,['a b']\n1.png,['a c']\n", "path,a b,a c\n0.png,1,0\n1.png,0,1\n"):
        assert table("a.csv", text, several_labels=True).classes == ["a b", "a c"]


def test_label_studios_full_export():
    def task(number, *answers):
        results = ([{"from_name": "tree", "value": {"choices": each}}] for each in answers)
        annotations = [{"result": result} for result in results]
        return {
            "data": {"image": f"/data/upload/1/0a1b2c3d-{number}.png"},
            "annotations": annotations,
        }

    tasks = [task(0, ["ash"]), task(1, ["elm"], ["elm"]), task(2)]
    found = table("a.json", json.dumps(tasks), root=".")
    assert listed(found) == [(0, "ash", "train"), (1, "elm", "train")]
    assert "no annotation are left out: 1" in found.left_out[0]
    with pytest.raises(FvsvmError, match="one label on line 1 and another"):
        table("a.json", json.dumps([task(0, ["ash"], ["elm"])]))


@pytest.mark.parametrize("settings", [{}, {"suffix": "png"}])
@pytest.mark.parametrize("form", ["id,label\n{}", "{}"])
@pytest.mark.parametrize("end", ["", ".png"])
def test_ids_find_their_photos_anywhere_below_the_root(end, form, settings):
    folders = ["", "part 1/", "part 2/deep/", "part 2/deep/"]
    write({f"{folder}s.{n}.png": photo(n) for n, folder in enumerate(folders)}, "ids")
    lines = "".join(f"s.{n}{end},{label}\n" for n, label in enumerate(LABELS))
    write({"ids/a.csv": form.format(lines)})
    found = read("list", train="ids/a.csv", **settings)
    assert listed(found) == ROWS
    assert found.samples[1].name == "part 1/s.1.png"


def test_a_missing_photo_is_not_replaced_by_another_of_its_name():
    write({f"masks/{n}.png": photo(9) for n in range(5)}, "set")
    with pytest.raises(FvsvmError, match=r"1 of 2 listed files is missing \(4\.png"):
        table("a.csv", "0.png,ash\n4.png,elm\n")
    with pytest.raises(FvsvmError, match="2 of 2 listed files are missing"):
        table("a.csv", "train/4.png,ash\ntrain/5.png,elm\n")


def test_paths_may_start_above_the_root():
    assert listed(table("a.csv", "set/0.png,007\nset/1.png,NA\n")) == ROWS[:2]


@pytest.mark.parametrize(
    ("text", "is_refused"),
    [
        ("id,label\n0,ash\n1,elm\n2,ash\n3,elm\n", True),
        ("id,label\n0,7\n1,7\n2,9\n3,9\n", False),
        ("id,camera\n0,a\n1,b\n2,a\n3,b\n", False),
        ("id,label\nx,ash\ny,elm\n", False),
    ],
)
def test_folders_are_no_classes_if_a_table_beside_them_says_otherwise(text, is_refused):
    write({f"{'ab'[n // 2]}/{n}.png": photo(n) for n in range(4)} | {"a.csv": text}, "sorted")
    if is_refused:
        with pytest.raises(FvsvmError, match="its labels are not their folders"):
            read("folder", root="sorted")
    else:
        assert read("folder", root="sorted").classes == ["a", "b"]


@pytest.mark.parametrize(
    "paths",
    [
        ["data/train/0.png", "data/dev/1.png", "data/test/2.png"],
        ["train/test_tube/0.png", "val/train/1.png", "test/train/2.png"],
        ["training-set/0.png", "valid2/1.png", "my_eval/2.png"],
        ["img/train_0.png", "img/val_1.png", "img/test_2.png"],
    ],
)
def test_a_metadata_file_takes_its_splits_as_datasets_does(paths):
    text = "file_name,label\n" + "".join(f"{path},ash\n" for path in paths)
    write(dict.fromkeys(paths, b"") | {"metadata.csv": text}, "hub")
    assert read("list", root="hub").splits.tolist() == ["train", "val", "test"]


def test_a_parquet_row_may_have_a_path_in_place_of_its_bytes():
    own = str(Path("set/0.png").absolute())
    for second in ({"bytes": None, "path": own.replace("0.png", "1.png")}, {"bytes": photo(1)}):
        images = [{"bytes": None, "path": own}, second, {"bytes": None, "path": "set/2.png"}]
        kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
        pq.write_table(
            pa.table({"image": pa.array(images, kind), "label": LABELS[:3]}), "a.parquet"
        )
        assert listed(read("list", train="a.parquet")) == ROWS[:3]
        assert ImageInput().find(Path("a.parquet"))[0][::2] == [own, "set/2.png"]


def tar_of(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        for name, content in members:
            (member := tarfile.TarInfo(name)).size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return file.getvalue()


def test_a_key_that_comes_again_in_a_shard_is_another_sample():
    members = []
    for n, label in enumerate(LABELS):
        members += [(f"{n % 2}.cls", label.encode()), (f"{n % 2}.png", photo(n))]
    write({"a.tar": tar_of([("__meta__/0.png", photo(9)), *members])})
    found = read("webdataset", root="a.tar")
    assert (listed(found), found.left_out) == (ROWS, [])
    assert len({sample.name for sample in found.samples}) == 4
    write({"b.tar": tar_of(members[:2] + members[4:6])})
    with pytest.raises(FvsvmError, match="two samples in a row"):
        read("webdataset", root="b.tar")


def test_in_a_folder_the_later_of_two_members_counts_and_the_other_is_named():
    write({"a.tar": tar_of([("a/1.png", photo(0)), ("b/1.png", photo(1)), ("a/1.png", photo(2))])})
    found = read("folder", root="a.tar")
    assert listed(found) == [(1, "b", ""), (2, "a", "")]
    assert "replaces are left out: a/1.png" in found.left_out[0]


def test_img2datasets_parquet_files_are_no_shards():
    members = {"0.png": photo(0), "0.json": json.dumps({"label": "007", "url": "http://a/0.png"})}
    write({"hub/00000.tar": packed(members)})
    pq.write_table(pa.table({"label": ["007"], "url": ["http://a/0.png"]}), "hub/00000.parquet")
    assert listed(read("webdataset", root="hub")) == ROWS[:1]


@pytest.mark.parametrize(
    "text",
    [
        ",path,label\n0,/pc/1.png,NA\n1,/pc/0.png,007\n",
        "id,image,label\n0,1,NA\n1,0,007\n",
        "# filename,md5,label\n0.png,ab12,007\n1.png,cd34,NA\n",
        "s3_url,kind\n0.png,007\n1.png,NA\n",
        "path,label,ruler_present\n0.png,007,1\n1.png,NA,0\n",
        "image_id,mask_path,label\n0,2.png,007\n1,3.png,NA\n",
        f"0.png 007\n# {'word ' * 99}\n1.png NA\n",
    ],
)
def test_what_lies_beside_the_paths_and_labels_does_not_replace_them(text):
    assert listed(table("a.csv", text)) == ROWS[:2]


@pytest.mark.parametrize("names", [["valid", "test"], ["x y", "y n"], ["# 1", "# 2"]])
def test_a_class_may_look_like_a_split_a_mark_or_a_comment(names):
    text = f"label,path\n{names[0]},0.png\n{names[1]},1.png\n"
    assert table("a.csv", text).classes == sorted(names)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Bild,cat,dog\n0.png,1,0\n1.png,0,1,x\n", "3 titles for 4 columns"),
        ("site,species\n0.png,n,oak\n1.png,s,elm\n", "2 titles for 3 columns"),
        ("Bild,Art\nzzz,fir\n0,elm\n1,ash\n", "Line 2 .* faulty row"),
        ("id,label\nzzz,fir\n0,elm\n1,ash\n", "zzz on line 2"),
        ("path,Description,width\n0.png,oak,640\n1.png,elm,480\n", "not clear which"),
    ],
)
def test_a_header_in_doubt_is_refused(text, cause):
    with pytest.raises(FvsvmError, match=cause):
        table("a.csv", text)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("names.txt", "cat\nclass\ndog\nfox\n", "may be a header or a name"),
        ("names.txt", "{0: 'oak',\n 1: 'elm'}", "no plain list"),
        ("names.txt", "1:elm\n0:oak\n", "no plain list"),
        ("names.csv", "index,label,name\n0,1,oak\n1,0,elm\n", "holds the ids"),
        ("names.json", '[null, "oak", "elm"]', r"no name for some labels \(0\)"),
    ],
)
def test_names_in_doubt_are_refused(name, text, cause):
    write({name: text})
    with pytest.raises(FvsvmError, match=cause):
        table("a.csv", "0.png,0\n1.png,1\n", classes=name)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tree.csv", "parent,class\ndog,pug\n,poodle\n"),
        ("tree.txt", "dog\n  pug\n  poodle\n"),
        ("tree.json", '{"pug": ["dog", "pet"], "poodle": ["dog"]}'),
    ],
)
def test_a_hierarchy_that_would_come_out_flat_is_refused(name, text):
    write({name: text})
    with pytest.raises(FvsvmError, match=r"does not give \w+ one parent"):
        read_costs(name, ["pug", "poodle"])


@pytest.mark.parametrize("marks", [("100", "0"), ("0.9", "0")])
def test_a_confidence_of_nothing_never_gives_a_label(marks):
    text = "path,label,Confidence\n0.png,ash,{}\n0.png,elm,{}\n".format(*marks)
    with pytest.raises(FvsvmError, match="under Confidence"):
        table("a.csv", text, several_labels=True)


@pytest.mark.parametrize("text", ['{"5": "ash", "6": "elm"}', '{"id2label": {"0": "a"}, "b": 1}'])
def test_names_whose_ids_do_not_fit_are_not_taken_in_order(text):
    write({"names.json": text})
    with pytest.raises(FvsvmError, match="no name for some labels"):
        table("a.csv", "0.png,0\n1.png,1\n", classes="names.json")


@pytest.mark.parametrize("top", ["", "training_data/", "dev/"])
def test_a_folder_above_all_splits_names_none(top):
    paths = [f"{top}train/0.png", f"{top}test/1.png"]
    text = "file_name,label\n" + "".join(f"{path},ash\n" for path in paths)
    write(dict.fromkeys(paths, b"") | {"metadata.csv": text}, "hub")
    for settings in ({"root": "hub"}, {"train": "hub"}):
        assert read("list", **settings).splits.tolist() == ["train", "test"]
    assert [each.name for each in read("list", test="hub").samples] == paths[1:]


@pytest.mark.parametrize("name", ["labels.txt", "meta/labels.csv"])
def test_parts_of_a_download_are_no_classes_and_are_not_advised_as_such(name):
    files = {f"part_{n // 2}/{n}.png": photo(n) for n in range(4)}
    write(files | {name: "0,ash\n1,elm\n2,ash\n3,elm\n"}, "parts")
    with pytest.raises(FvsvmError, match=f"data.train=parts/{name} data.root=parts"):
        read("folder", root="parts")
    assert read("list", train=f"parts/{name}", root="parts").classes == ["ash", "elm"]
    with pytest.raises(FvsvmError) as refusal:
        read("list", root="parts")
    assert "data=folder" not in str(refusal.value)


def test_a_nested_parquet_column_keeps_another_from_passing_for_the_labels():
    columns = {"image": [photo(0), photo(1)], "width": [40, 41], "objects": [{"a": [1]}] * 2}
    about = {"info": {"features": {"objects": [[{"dtype": "int64"}]]}}}
    pq.write_table(pa.table(columns, metadata={"huggingface": json.dumps(about)}), "a.parquet")
    with pytest.raises(FvsvmError, match=r"not clear .* objects"):
        read("list", train="a.parquet")


def test_a_parent_may_be_given_by_its_id():
    write({"tree.csv": "id,name,parent_id\n1,r,\n2,a,1\n3,b,1\n5,ash,2\n6,elm,3\n7,oak,\n"})
    assert read_costs("tree.csv", ["ash", "elm", "oak"])[0].tolist() == [0, 2, 3]


def workbook(rows, *merged):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("set/a.xlsx")


@pytest.mark.parametrize("several", ["auto", True])
def test_a_cell_that_is_merged_over_rows_counts_in_each(several):
    rows = [["Our trees"], ["path", "label"], ["0.png", "ash"], ["1.png"], ["2.png", 7]]
    workbook(rows, "A1:B1", "B3:B4")
    found = listed(table("a.xlsx", several_labels=several))
    assert [label for _, label, _ in found] == ["ash", "ash", "7"]


@pytest.mark.parametrize("name", ["a.xlsx", "a.csv"])
@pytest.mark.parametrize(
    "rows",
    [
        [["path", "label"], ["0.png", "#N/A"], ["1.png", "elm"]],
        [["path", "label"], ["#REF!", "ash"], ["1.png", "elm"]],
        [["path", "a", "b"], ["0.png", 1, "#DIV/0!"], *([path, 0, 1] for path in PATHS[1:])],
    ],
)
def test_a_spreadsheets_error_is_no_label_comment_or_mark(rows, name):
    workbook(rows)
    write({"set/a.csv": "".join(f"{','.join(map(str, row))}\n" for row in rows)})
    with pytest.raises(FvsvmError, match=r" 2 of .* spreadsheet's error #"):
        table(name)


def test_a_spreadsheets_error_counts_only_in_a_column_that_is_read():
    workbook([["path", "label", "ratio"], ["0.png", "007", "#DIV/0!"], ["1.png", "NA", 0.5]])
    assert listed(table("a.xlsx")) == ROWS[:2]
    write({"names.txt": "ash\n#N/A\n", "tree.csv": "ash,#N/A\nelm,#N/A\n"})
    with pytest.raises(FvsvmError, match="spreadsheet's error"):
        table("a.csv", "0.png,0\n1.png,1\n", classes="names.txt")
    with pytest.raises(FvsvmError, match="spreadsheet's error"):
        read_costs("tree.csv", ["ash", "elm"])


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("train eval", "train test"),
        ("train val eval", "train val test"),
        ("train eval test", "train val test"),
    ],
)
def test_eval_is_the_same_split_in_columns_folders_and_arrays(given, meant):
    words = given.split()
    text = "path,label,split\n" + "".join(f"{n}.png,ash,{w}\n" for n, w in enumerate(words))
    rows = "file_name,label\n" + "".join(f"{word}/0.png,ash\n" for word in words)
    for word in words:
        write({"0.png": b"", "metadata.csv": "file_name,label\n0.png,ash"}, f"each/{word}")
        write({f"{word}/0.png": b"", "metadata.csv": rows}, "one")
    np.savez("set.npz", **{f"x_{w}": np.eye(1) for w in words}, **{f"y_{w}": [0] for w in words})
    found = [table("a.csv", text), read("vectors", root="set.npz")]
    for manifest in (*found, read("list", root="each"), read("list", root="one")):
        assert manifest.splits.tolist() == meant.split()


def test_a_formula_counts_by_its_saved_value_and_is_refused_without_one():
    workbook([["path", "a", "b"], ["0.png", "=B3", 1], ["1.png", 1, 0]])
    with pytest.raises(FvsvmError, match="formula with no saved value"):
        table("a.xlsx")
    with zipfile.ZipFile("set/a.xlsx") as book:
        parts = {name: book.read(name).decode() for name in book.namelist()}
    for kind, value, labels in (("n", "1", "a+b"), ("str", "", "b")):
        cell = f'<c r="B2" t="{kind}"><f>B3</f><v>{value}</v></c>'
        saved = {name: re.sub('<c r="B2".*?</c>', cell, text) for name, text in parts.items()}
        assert listed(table("a.xlsx", packed(saved, ".zip")))[0][1] == labels


def open_document(*cells):
    """The bytes of an .ods file with two photos, and with these cells under the class a."""
    text = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
    rows = zip(["path", *PATHS], [text.format("a"), *cells], ["b", "x", "no"], strict=False)
    body = "".join(
        f"<table:table-row>{text.format(path)}{a}{text.format(b)}</table:table-row>"
        for path, a, b in rows
    )
    spaces = " ".join(
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"'
        for name in ("office", "table", "text")
    )
    sheet = f'<table:table table:name="Labels">{body}</table:table>'
    parts = {
        "mimetype": "application/vnd.oasis.opendocument.spreadsheet",
        "META-INF/manifest.xml": "<manifest/>",
        "content.xml": f"<office:document-content {spaces}>{sheet}</office:document-content>",
    }
    return packed(parts, ".zip")


def test_cells_of_an_open_document_that_would_pass_for_empty_are_refused():
    one = '<table:table-cell office:value-type="float" office:value="1" {}/>'.format
    formula, merged = 'table:formula="of:=1"', 'table:number-rows-spanned="2"'
    found = listed(table("a.ods", open_document(one(formula), one(""))))
    assert [labels for _, labels, _ in found] == ["a+b", "a"]
    with pytest.raises(FvsvmError, match="formula with no saved value"):
        table("a.ods", open_document(f"<table:table-cell {formula}/>", one("")))
    with pytest.raises(FvsvmError, match="merged over rows"):
        table("a.ods", open_document(one(merged), "<table:covered-table-cell/>"))
