"""A hierarchy's file, and the costs that follow from it."""

from pathlib import Path

import pytest

from fvsvm import FvsvmError
from fvsvm.data.hierarchy import read_costs

CLASSES = ["pug", "toy poodle", "cat", "car"]
CLEAN = "pug,dog\ntoy poodle,dog\ndog,animal\ncat,animal\ncar,thing\nanimal,thing\n"
COSTS = [[0, 1, 2, 3], [1, 0, 2, 3], [2, 2, 0, 3], [3, 3, 3, 0]]


def costs(text, classes=CLASSES, encoding="utf-8"):
    Path("tree.csv").write_bytes(text.encode(encoding))
    return read_costs("tree.csv", classes).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("\n", " \n\n"),
        CLEAN.replace("\n", ",,\n") + ",,,\n",
        "".join(f'"{a}","{b}"\n' for a, b in (line.split(",") for line in CLEAN.splitlines())),
        "".join(f"{b},{a}\n" for a, b in (line.split(",") for line in CLEAN.splitlines())),
        "Our classes\n\n# a note\nchild,parent\n" + CLEAN,
        "Animal\nfine,coarse\n" + CLEAN,
        CLEAN + "husky,sled dog\nsled dog,dog\n",  # no class of the data
        CLEAN.replace("car,thing\nanimal,thing", "car"),  # no common root
        CLEAN.replace("pug,dog", "pug,dog # check this"),
        "".join(CLEAN.splitlines(keepends=True)[n] for n in (5, 2, 0, 1, 3, 4)),  # from the top
        "rock,stone\ngem,jewel\n" + CLEAN,
        CLEAN + "pug,animal\n",  # a second parent
    ],
)
def test_the_cost_is_the_height_of_the_lowest_common_ancestor(text):
    assert costs(text) == COSTS


def test_an_accent_matches_however_it_is_coded():
    for listed, named in (("cafe\u0301", "caf\xe9"), ("caf\xe9", "cafe\u0301")):
        assert costs(f"{listed},drink\ntea,drink\n", [named, "tea"]) == [[0, 1], [1, 0]]


def test_numbers_and_spaces():
    assert costs("0 10\n1 10\n2 11\n", [0, 1, 2]) == [[0, 1, 2], [1, 0, 2], [2, 2, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "thing,dog\n", "cycle .*dog"),
        (CLEAN.replace("cat,", "kat,"), r"missing from the hierarchy tree.csv \(cat\)"),
        ("", "missing"),
        (CLEAN.replace("dog,animal", "dog;animal"), "Line 3 .* another separator"),
        (CLEAN.replace("dog,animal", "dog animal"), "Line 3 .* another separator"),
        (CLEAN.replace("dog,animal", 'dog,"ani\nmal"'), "Line 3 .* opens a quote"),
        (CLEAN + "pug,dog,animal\n", "Line 7 .* 3 cells"),
        (CLEAN + "thing,0\n" + "".join(f"{n},{n + 1}\n" for n in range(300)), "limit is 255"),
    ],
)
def test_a_bad_hierarchy_is_named(text, message):
    with pytest.raises(FvsvmError, match=message):
        costs(text)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_another_encoding_is_named(encoding):
    with pytest.raises(FvsvmError, match="save it as UTF-8"):
        costs(CLEAN + "é,thing\n", encoding=encoding)


@pytest.mark.parametrize("classes", [["pug", "toy poodle", "cat"], [0, 1, 2]])
def test_a_table_of_classes_with_their_groups(classes):
    text = (
        "Our classes\nClass Name;Class ID;Coarse Class ID;Note\n"
        "pug;0;2;a, b\ntoy poodle;1;2;\ncat;2;0;c\n"
    )
    assert costs(text, classes) == [[0, 1, 2], [1, 0, 2], [2, 2, 0]]


def test_groups_that_reuse_the_numbers_of_classes_need_a_header():
    text = "0,0\n1,0\n2,1\n"
    with pytest.raises(FvsvmError, match="class,coarse"):
        costs(text, [0, 1, 2])
    assert costs("class,coarse\n" + text, [0, 1, 2]) == [[0, 1, 2], [1, 0, 2], [2, 2, 0]]


@pytest.mark.parametrize("slip", ["Dog", "dog.", "ｄｏｇ"])
def test_a_group_that_is_spelled_in_two_ways_is_refused(slip):
    with pytest.raises(FvsvmError, match="spell them alike"):
        costs(CLEAN.replace("pug,dog", f"pug,{slip}"))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("pug,dog", "pug,dog,checked in May"),
        CLEAN.replace("\n", ",ok\n"),
        CLEAN.replace("\n", ',"so, they say"\n', 2),
        "".join(f"{n},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        "".join(f"{b},{a},sure\n" for a, b in (line.split(",") for line in CLEAN.splitlines())),
        "child,age_group,parent\n" + CLEAN.replace(",", ",young,"),
    ],
)
def test_a_further_column_is_passed_over(text):
    assert costs(text) == COSTS


def test_a_further_column_that_may_be_a_level_is_refused():
    text = "pug,dog,animal\ntoy poodle,dog,animal\ncat,feline,animal\ncar,vehicle,thing\n"
    with pytest.raises(FvsvmError, match=r"which column .* holds the parents"):
        costs(text)
    assert costs("class,parent,note\n" + text)[0] == [0, 1, 2, 2]
