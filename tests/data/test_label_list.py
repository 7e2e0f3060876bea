"""A text file with a name on each line, and names that look alike."""

from pathlib import Path

import numpy as np
import pytest

from fvsvm import FvsvmError
from tests.data.sets import read


def names(text):
    Path("names.csv").write_text(text, "utf-8")
    np.save("x.npy", np.eye(2))
    found = read("vectors", root="x.npy", labels="names.csv", several_labels=False)
    return [found.classes[label] for label in found.labels().values]


def test_a_second_column_does_not_become_part_of_the_names():
    assert names("name\ncat,tabby\ndog,pug\n") == ["cat,tabby", "dog,pug"]
    assert names("id,label,notes\n1,cat,tabby\n2,dog,pug\n") == ["cat", "dog"]
    assert names("label,id\ncat,0\ndog,1\n") == ["cat", "dog"]
    assert names(",species\n0,cat\n1,dog\n") == names("0,cat\n1,dog\n") == ["cat", "dog"]
    with pytest.raises(FvsvmError, match="in the order of the samples"):
        names("path,label\nb.jpg,cat\na.jpg,dog\n")
    assert names(",label\n0,cat\n1,dog\n") == ["cat", "dog"]
    with pytest.raises(FvsvmError, match=r"name \(cat, dog\), breed .* keep only"):
        names("name,breed\ncat,tabby\ndog,pug\n")


def test_names_that_only_look_alike_are_warned_of(caplog):
    def classes(text):
        Path("labels.txt").write_text(text, encoding="utf-8")
        return read("vectors", root="x.npy", labels="labels.txt").classes

    np.save("x.npy", np.eye(2))
    assert classes("A\na\n") == ["A", "a"]
    assert not caplog.text
    assert classes("caf\xe9\ncafe\u0301\n") == ["caf\xe9"]
    assert classes("oak\nOak\n") == ["Oak", "oak"]
    assert "are two classes" in caplog.text


def test_an_unknown_header_does_not_make_up_for_a_missing_label():
    with pytest.raises(FvsvmError, match="missing label if 0 is a header"):
        names('0\n""\ncat\n')
