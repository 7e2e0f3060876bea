"""A column is taken unasked only if one reading fits."""

import csv
import json
from pathlib import Path

import pytest

from fvsvm import FvsvmError
from tests.data.sets import read, write

COUNT = 24
NAMES = [("ash", "elm", "oak")[n % 3] for n in range(COUNT)]
PATHS = [f"p{n}.png" for n in range(COUNT)]
FLAGS = [n % 2 for n in range(COUNT)]
RARER = [int(n % 3 == 0) for n in range(COUNT)]
SIZES = [("big", "small")[flag] for flag in FLAGS]
NUMBERS = [n % 3 for n in range(COUNT)]


@pytest.fixture(autouse=True)
def _photos(_isolated):
    write(dict.fromkeys(PATHS, b""))


def table(columns, header=True, **settings):
    with Path("list.csv").open("w", newline="") as file:
        rows = zip(*columns.values(), strict=True)
        csv.writer(file).writerows([columns, *rows] if header else rows)
    return read("list", train="list.csv", **settings)


def labels(columns, **settings):
    found = table({"image": PATHS} | columns, **settings).labels()
    return ["+".join(found.names_of(row)) for row in range(COUNT)]


@pytest.mark.parametrize(
    "columns",
    [
        {"species": NAMES},
        {"size_category": SIZES, "label": NAMES},
        {"class_id": NUMBERS, "Class Name": NAMES},
        {"species_label": NAMES, "weight": [n / 7 for n in range(COUNT)], "note": PATHS[::-1]},
        {"target": NAMES, "is_valid": FLAGS},
        {"species": NAMES, "notes": [""] * COUNT},
        {"id": range(COUNT), "species": NAMES, "__index_level_0__": range(COUNT)},
        {"label": NAMES, "box": [f"B{flag}" for flag in FLAGS]},
        {name: [int(name == own) for own in NAMES] for name in ("ash", "elm", "oak")},
    ],
)
def test_one_reading_is_taken(columns):
    assert labels(columns) == NAMES


@pytest.mark.parametrize("titles", ["WXYZ", "XYWH", ["box", "tag", "target", "y"], "NY"])
def test_a_class_may_be_called_like_a_title(titles):
    own = [titles[n % len(titles)] for n in range(COUNT)]
    assert labels({title: [int(title == each) for each in own] for title in titles}) == own


@pytest.mark.parametrize(
    "columns",
    [
        {"species": NAMES, "size_category": SIZES},
        {"species": NAMES, "predicted_label": NAMES[::-1]},
        {"species": NAMES, "x": FLAGS, "y": NUMBERS},
        {"species": NAMES, "label": range(COUNT)},
        {"category": SIZES, "class_id": NUMBERS},
        {"defective": RARER, "is_valid": FLAGS},
        {"defective": RARER, "fold": FLAGS},
        {"cat": RARER, "dog": FLAGS[::-1], "kfold": FLAGS},
        {"dog": RARER, "target": FLAGS, "cat": FLAGS[::-1]},
        {"id": range(COUNT)},
        {"Finding Labels": NAMES, "Spacing[x": [0.1] * COUNT, "y]": [0.1, 0.2] * 12},
    ],
)
def test_a_doubt_shows_the_columns_and_names_the_key(columns):
    with pytest.raises(FvsvmError, match=rf"{next(iter(columns))} \(.*data\.label_column"):
        labels(columns)
    first = next(iter(columns))
    assert labels(columns, label_column=first) == list(map(str, columns[first]))


@pytest.mark.parametrize(
    "columns",
    [
        {"width": [640 + 10 * flag for flag in FLAGS], "label": NUMBERS},
        {"camera": FLAGS, "label": NAMES},
        {"id": range(COUNT), "label": NUMBERS},
        {"x1": FLAGS, "y1": RARER, "x2": [9] * COUNT, "y2": [8] * COUNT, "label": NUMBERS},
    ],
)
def test_with_no_header_numbers_must_look_like_classes(columns):
    with pytest.raises(FvsvmError, match=r"data\.label_column"):
        labels(columns, header=False)


def test_two_columns_of_photos_need_a_choice():
    write({f"masks/{path}": b"" for path in PATHS})
    columns = {"left": [f"masks/{path}" for path in PATHS], "right": PATHS, "label": NAMES}
    with pytest.raises(FvsvmError, match=r"data\.path_column"):
        table(columns)
    assert [each.name for each in table(columns, path_column="right").samples] == PATHS


def test_the_split_goes_by_its_values_or_by_a_key():
    usage = [("Training", "test")[flag] for flag in FLAGS]
    columns = {"image": PATHS, "label": NAMES, "usage": usage, "is_valid": RARER}
    assert table(columns).splits.tolist() == ["train", "test"] * 12
    assert table(columns, split_column="is_valid").splits.tolist() == ["val", "train", "train"] * 8
    assert set(table(columns, split_column=None).splits) == {"train"}
    with pytest.raises(FvsvmError, match=r"data\.split_column"):
        table(columns | {"split2": usage[1:2] * 2 + usage[2:]})


def test_what_was_taken_is_printed(caplog):
    caplog.set_level("INFO", "fvsvm")
    table({"file": PATHS, "kind": NAMES, "set": ["train", "test"] * 12})
    assert "path: file; label: kind; split: set" in caplog.text
    assert "24 samples of the classes ash, elm, oak" in caplog.text


SETS = [[NAMES[n], "red fox"][: 1 + n % 2] for n in range(COUNT)]


@pytest.mark.parametrize("several", ["auto", True])
@pytest.mark.parametrize(
    "form",
    [
        str,
        json.dumps,
        lambda names: str(tuple(names)),
        lambda names: str(names).replace(",", ""),
        lambda names: json.dumps({"choices": names}) if names[1:] else names[0],
    ],
)
def test_labels_in_brackets_are_several(form, several):
    found = labels({"labels": [*map(form, SETS)]}, several_labels=several)
    assert found == ["+".join(names) for names in SETS]


@pytest.mark.parametrize("cell", ['[{"taxonomy": [["a"]]}]', "{'choices': ['a']}", '{"a": 1}'])
def test_a_nested_value_is_refused(cell):
    with pytest.raises(FvsvmError, match=r"Line 2 .* nested value"):
        labels({"label": [cell, *NAMES[1:]]}, several_labels=True)


@pytest.mark.parametrize("cell", ['["ash", "el', "['ash'] sure", "[ash, el", '"ash", "elm"]'])
def test_a_broken_list_is_no_class(cell):
    with pytest.raises(FvsvmError, match=r"Line 2 .* broken list"):
        labels({"labels": [cell, *map(json.dumps, SETS[1:])]})


def test_a_name_in_brackets_stays_a_name():
    names = ["(none)", "[unknown]"] * 12
    assert labels({"label": names}) == names


@pytest.mark.parametrize(
    "text",
    [
        "1 ash\n2 elm\n3 oak\n4 yew\n",
        "3: oak\n2: elm\n1: ash\n0: red yew\n",
        "1. ash\n2. elm\n3. oak\n",
        "1,ash\n2,elm\n3,oak\n4,yew\n",
        "ash\t1\nelm\t2\noak\t3\nyew\t4\n",
        "id name\n1 ash\n2 elm\n3 oak\n",
        "id,name\n3.0,oak\n1.0,ash\n2.0,elm\n0.0,yew\n",
        "id;name\n3,00;oak\n1,00;ash\n2,00;elm\n0,00;yew\n",
        "003 oak\n001 ash\n002 elm\n000 yew\n",
    ],
)
def test_names_go_by_their_own_numbers(text):
    write({"names.txt": text})
    assert labels({"label": [1 + n for n in NUMBERS]}, classes="names.txt") == NAMES


def test_labels_find_their_names_however_the_numbers_are_spelled():
    write({"names.txt": "id,name\n2,oak\n0,ash\n1,elm\n"})
    assert labels({"label": [*map(float, NUMBERS)]}, classes="names.txt") == NAMES
    write({"names.txt": "id,name\n7,oak\n07,elm\n007,ash\n"})
    assert labels({"label": ["007", "07", "7"] * 8}, classes="names.txt") == NAMES


def test_a_gap_in_the_ids_is_refused_and_a_weight_is_no_id():
    write({"names.txt": "id,name\n0.0,ash\n1.0,elm\n3.0,yew\n"})
    with pytest.raises(FvsvmError, match=r"no name for some labels \(2\)"):
        labels({"label": NUMBERS}, classes="names.txt")
    write({"names.txt": "weight,name\n1.0,ash\n2.5,elm\n1.0,oak\n"})
    assert labels({"label": NUMBERS}, classes="names.txt") == NAMES


@pytest.mark.parametrize("names", [["1", "2", "3"], ["001", "002", "003"], ["0.5", "1.0", "2.0"]])
def test_a_name_below_a_header_may_be_a_number(names):
    write({"names.txt": "\n".join(["name", *names])})
    assert labels({"label": NUMBERS}, classes="names.txt") == names * 8


@pytest.mark.parametrize(
    "names",
    [
        ["1 euro", "2 euro", "5 euro"],
        ["Grade 0", "Grade 1", "Grade 2"],
        ["a b", "c d", "Boeing 747"],
    ],
)
def test_a_name_may_hold_a_number(names):
    write({"names.txt": "\n".join(names)})
    assert labels({"label": NUMBERS}, classes="names.txt") == names * 8


@pytest.mark.parametrize(
    "form",
    [
        "/served/upload/{}",
        "/data/upload/7/0a1b2c3d-{}",
        "/data/local-files/?d=my%20set/{}",
        "https://example.org/set/{}?signature=1",
        "C:\\Users\\me\\set\\{}",
    ],
)
def test_paths_from_elsewhere_are_found_by_their_ends(form):
    found = table({"image": [*map(form.format, PATHS)], "label": NAMES}, root=".")
    assert [each.path for each in found.samples] == PATHS


def test_ends_that_two_paths_share_are_not_used():
    paths = [f"/old/{name}/p{n // 3}.png" for n, name in enumerate(NAMES)]
    with pytest.raises(FvsvmError, match=r"/old/ash/p0.png .* /old/elm/p0.png .* both found as"):
        table({"image": paths, "label": NAMES})


def test_label_studios_export():
    columns = {"annotation_id": range(COUNT), "annotator": FLAGS, "id": range(COUNT)}
    assert labels(columns | {"tree": NAMES, "lead_time": FLAGS}) == NAMES


@pytest.mark.parametrize(
    "form", ["[{} {} {}]", "[{}., {}., {}.]", "{},{},{}", "(np.int64({}), {}, {})"]
)
def test_a_cell_may_hold_a_mark_for_each_class(form):
    cells = [form.format(*(int(number == n) for n in range(3))) for number in NUMBERS]
    assert labels({"label": cells}) == list(map(str, NUMBERS))
    assert labels({"label": [form.format(1, 0, 1), *cells[1:]]})[:2] == ["0+2", "1"]


def test_numbers_with_spaces_between_them_need_a_choice():
    columns = {"Target": ["16 0", "0", "5"] * (COUNT // 3)}
    with pytest.raises(FvsvmError, match=r"data\.label_separator=space"):
        labels(columns)
    assert labels(columns, label_separator="space")[:2] == ["0+16", "0"]


def test_numpys_own_spelling_of_a_value_is_dropped():
    cells = ["[np.int64(4)]", "[np.int64(4), np.int64(7)]", "[np.str_('ash')]"] * (COUNT // 3)
    assert labels({"labels": cells})[:3] == ["4", "4+7", "ash"]


def test_several_labels_are_taken_from_one_kind_of_column():
    findings = {"Finding Labels": ["ash|elm", "oak"] * (COUNT // 2), "Age": NUMBERS}
    assert labels(findings, several_labels=True)[:2] == ["ash+elm", "oak"]
    with pytest.raises(FvsvmError, match=r"data\.label_column"):
        labels({"labels": NUMBERS, "classes": NAMES}, several_labels=True)


def test_a_rows_number_is_no_name_of_a_photo():
    write({f"{n}.png": b"" for n in range(COUNT)})
    columns = {"id_code": range(COUNT)[::-1], "label": NAMES}
    assert table({"": range(COUNT)} | columns, suffix="png").samples[0].name == f"{COUNT - 1}.png"
    with pytest.raises(FvsvmError, match=r"data\.path_column"):
        table({"id": range(COUNT)} | columns, suffix="png")
