"""Each message that names a setting or a source is followed, and leads to the right labels."""

import ast
import logging
import re
import shlex
from pathlib import Path

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

import fvsvm.data
from fvsvm import FvsvmError
from fvsvm.cli.arguments import for_hydra
from fvsvm.data.hierarchy import read_costs
from fvsvm.data.manifest import check_labels
from fvsvm.data.sources.registry import SOURCES
from fvsvm.data.splits import draw_folds, draw_splits
from tests.data import advice_arrays, advice_folders, advice_layouts, advice_lists
from tests.data.sets import photo, write

CASES = advice_arrays.CASES | advice_folders.CASES | advice_layouts.CASES | advice_lists.CASES
# These take more than one reading, and are followed in test_torchvision.py and test_list.py.
ELSEWHERE = (
    "data.download=true|in data.parent_column|or use data.hierarchy|leave out data.corrections"
)


def make(files):
    if callable(files):
        return files()
    contents = (photo(n) if each is None else each for n, each in enumerate(files.values()))
    return write(dict(zip(files, contents, strict=True)))


def settings_of(line):
    """Return the settings as the command line would take them, without those that are null."""
    found = {}
    for word in shlex.split(line):
        *path, key = word.partition("=")[0].removeprefix("data.").split(".")
        value = OverridesParser.create().parse_override(for_hydra(word)).value()
        (found.setdefault(path[0], {}) if path else found)[key] = value
    return found


def labels_of(line):
    """Read the data, and check it as far as a run does before it encodes anything."""
    settings = settings_of(line)
    name = settings.pop("data")
    kept = {k: v for k, v in settings.items() if k in SOURCES[name].__dataclass_fields__}
    source = SOURCES[name](name=name, **kept)
    manifest = source.manifest()
    if manifest.hierarchy:
        read_costs(manifest.hierarchy, manifest.classes)
    if source.folds:
        draw_folds(manifest, source.folds, 0)
    check_labels(draw_splits(manifest, val_fraction=0, test_fraction=source.test_fraction, seed=0))
    labels = manifest.labels()
    return sorted("+".join(map(str, labels.names_of(row))) for row in range(len(labels)))


def message_of(case, caplog):
    caplog.clear()
    caplog.set_level(logging.INFO, "fvsvm")
    make(case.files)
    try:
        labels_of(case.given)
    except FvsvmError as error:
        return str(error)
    return caplog.text


@pytest.mark.parametrize("name", CASES)
def test_advice_leads_to_the_right_labels(name, caplog):
    case = CASES[name]
    message = message_of(case, caplog)
    for word in shlex.split(case.cure):
        assert (word if word.startswith("data=") else word.partition("=")[0]) in message
    make(case.mended or {})
    is_whole = re.match(r"data=\w+ data\.(root|train)=", case.cure)
    assert labels_of(case.cure if is_whole else f"{case.given} {case.cure}") == sorted(case.labels)


def test_each_piece_of_advice_has_a_case(caplog, tmp_path, monkeypatch):
    said = ""
    for number, case in enumerate(CASES.values()):
        (folder := tmp_path / str(number)).mkdir()
        monkeypatch.chdir(folder)
        said += message_of(case, caplog)
    pieces = []
    for file in Path(fvsvm.data.__file__).parent.rglob("*.py"):
        nodes = [*ast.walk(ast.parse(file.read_text("utf-8")))]
        docstrings = [node.value for node in nodes if isinstance(node, ast.Expr)]
        texts = (n.value for n in nodes if isinstance(n, ast.Constant) and n not in docstrings)
        pieces += [t for t in map(str, texts) if " " in t and re.search(r"\bdata[.=](?!yaml)", t)]
    assert len(pieces) > 50
    assert [each for each in pieces if each not in said and not re.search(ELSEWHERE, each)] == []
