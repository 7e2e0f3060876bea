"""Seeded property-based tests of the list reader."""

import csv
import io

from hypothesis import given
from hypothesis import strategies as st

import fvsvm
from fvsvm.data.sources.lists import PhotoList
from tests.strategies import damages, folder, seeded

LABELS = st.sampled_from(
    ["007", "7", "NA", "1.0", "null", "True", "=1+1", "é", "猫", "a b", "it's"]
)
NAMES = st.text("abé 12-_(),;'", min_size=1, max_size=8).map(lambda stem: f"img/x{stem}.jpg")


def read_list(root, data):
    (root / "list.csv").write_bytes(data)
    manifest = PhotoList("list", train=str(root / "list.csv")).read()
    pairs = zip(manifest.samples, manifest.labels().values, strict=True)
    return {sample.name: manifest.classes[label] for sample, label in pairs}


def with_photos(names):
    root = folder()
    (root / "img").mkdir()
    for name in names:
        (root / name).touch()
    return root


@seeded
@given(
    rows=st.dictionaries(NAMES, LABELS, min_size=2, max_size=8),
    dialect=st.fixed_dictionaries(
        {
            "delimiter": st.sampled_from(",;\t"),
            "lineterminator": st.sampled_from(["\n", "\r\n", "\r"]),
            "quoting": st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        }
    ),
    habits=st.sets(st.sampled_from(["mark", "header", "title", "gaps", "back", "spaces", "swap"])),
)
def test_a_list_reads_the_same_however_it_is_saved(rows, dialect, habits):
    table = [[path.replace("/", "\\" if "back" in habits else "/"), y] for path, y in rows.items()]
    table[:0] = [["Path", "Label"]] * bool(habits & {"header", "title"})
    table = [row[::-1] if "swap" in habits else row for row in table]
    table = [[f" {cell} " if "spaces" in habits else cell for cell in row] for row in table]
    table[:0] = [["Our photos", ""], []] * ("title" in habits)
    table[-1:-1] = [["", ""], []] * ("gaps" in habits)
    csv.writer(text := io.StringIO(newline=""), **dialect).writerows(table)
    data = text.getvalue().encode("utf-8-sig" if "mark" in habits else "utf-8")
    assert read_list(with_photos(rows), data) == rows


@seeded
@given(damage=damages())
def test_a_damaged_list_is_refused_or_changes_only_what_the_damage_touches(damage):
    rows = {f"img/{number}.jpg": ["cat", "dog"][number % 2] for number in range(8)}
    data = "".join(f"{path},{label}\n" for path, label in rows.items()).encode()
    try:
        found = read_list(with_photos(rows), damage(data))
    except fvsvm.FvsvmError:
        return
    assert len(found.items() - rows.items()) <= 1
