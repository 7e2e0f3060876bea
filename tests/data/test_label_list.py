"""A text file with a name on each line, and names that look alike."""

from pathlib import Path

import numpy as np
import pytest

from fvsvm import FvsvmError
from fvsvm.data.tables.labels import read_names
from tests.data.sets import read


def names(text):
    Path("names.csv").write_text(text, "utf-8")
    return read_names(Path("names.csv"), 2, "classes", whole_lines=True)


def test_a_second_column_does_not_become_part_of_the_names():
    assert names("name\ncat,tabby\ndog,pug\n") == ["cat,tabby", "dog,pug"]
    with pytest.raises(FvsvmError, match=r"several columns \(name,breed\)"):
        names("name,breed\ncat,tabby\ndog,pug\n")


def test_names_that_only_look_alike_are_warned_of(caplog):
    def classes(text):
        Path("labels.txt").write_text(text, encoding="utf-8")
        return read("vectors", root="x.npy", labels="labels.txt").classes

    np.save("x.npy", np.eye(2))
    assert classes("A\na\n") == ["A", "a"]
    assert not caplog.text
    assert classes("caf\xe9\ncafe\u0301\n") == ["cafe\u0301", "caf\xe9"]
    assert "are two classes" in caplog.text


def test_an_unknown_header_does_not_make_up_for_a_missing_label():
    with pytest.raises(FvsvmError, match="missing label if 0 is a header"):
        names('0\n""\ncat\n')
