"""Tables that a spreadsheet does not run, and whose text comes back."""

import csv
import io

from fvsvm.runtime.files import unescape_cell, write_csv


def test_text_comes_back_whatever_apostrophes_it_starts_with():
    texts = ["=1", "'=1", "''@a", "'a", "'", "-3", "'-3"]
    write_csv(file := io.StringIO(), ["name"], zip(texts))
    cells = [cell for (cell,) in csv.reader(file.getvalue().splitlines()[1:])]
    assert cells == ["'=1", "''=1", "'''@a", "'a", "'", "-3", "'-3"]
    assert [*map(unescape_cell, cells)] == texts
