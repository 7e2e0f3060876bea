"""A name with an escape code in it is shown, and the terminal does not obey it."""

import csv
import shutil
from pathlib import Path

import pytest

import fvsvm
from tests.conftest import run, run_training

NAME, SHOWN = "a\x1b[2J\x9b\x07\rb", r"a\x1b[2J\x9b\x07\x0db"


def assert_is_shown(text):
    assert SHOWN in text
    assert not set(text) & set("\x1b\x9b\x07")


def test_in_a_printed_table_but_not_in_a_file(trained):
    shutil.copy(trained.photos / "down/0.png", f"{NAME}.png")
    given = f"model={trained.folder}", "input=."
    assert_is_shown(run("predict", *given).out)
    run("predict", *given, "output=labels.csv")
    with Path("labels.csv").open(newline="", encoding="utf-8") as file:
        assert {row["path"] for row in csv.DictReader(file)} == {f"{NAME}.png"}


def test_in_the_notes_and_the_summary_of_a_run(photos):
    (photos / NAME).mkdir()
    (photos / "down" / f"{NAME}.png").touch()
    result = run_training(photos, "run", "cache", "sgd.eta=1", "loss.beta=1")
    assert result.status == 0
    assert_is_shown(result.out + result.err)


def test_in_a_commands_error(trained):
    assert_is_shown(run("predict", f"model={trained.folder}", f"input={NAME}").err)


def test_in_an_exception(trained):
    with pytest.raises(fvsvm.FvsvmError) as raised:
        fvsvm.load(trained.folder).predict(f"{NAME}.png")
    assert_is_shown(str(raised.value))
