"""docs/reference.md is what its generator writes, and nothing public lacks a meaning."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import fvsvm
from docs import reference
from fvsvm.cli import catalog
from fvsvm.model.explain import Explanation

PAGE = reference.PAGE.read_text("utf-8")
COMMANDS = [path.stem for path in sorted(Path(fvsvm.__file__).parent.glob("[a-z]*.py"))]
CLASSES = [name for name in fvsvm.__all__ if name[0].isupper() and name != "FvsvmError"]
RESULTS = {"Model", "CrossValidation"}  # whose constructors are private


def methods(name):
    """Those that fvsvm defines. scikit-learn adds some to each class."""
    members = [(k, getattr(v, "__func__", v)) for k, v in inspect.getmembers(getattr(fvsvm, name))]
    return {
        key: member
        for key, member in members
        if inspect.isfunction(member) and member.__module__.startswith("fvsvm") and key[0] != "_"
    }


PUBLIC = {name: getattr(fvsvm, name) for name in fvsvm.__all__ if name not in ("FvsvmError", "nn")}
PUBLIC |= {f"{name}.{key}": each for name in CLASSES for key, each in methods(name).items()}
PUBLIC["Explanation"] = Explanation
PUBLIC |= {name: getattr(fvsvm.nn, name) for name in fvsvm.nn.__all__}


def test_the_page_is_up_to_date():
    assert reference.render() == PAGE, "Run `make docs`."


@pytest.mark.parametrize("command", COMMANDS)
def test_every_key_and_choice_has_a_meaning(command):
    assert f"\n### fvsvm.{command}\n" in PAGE
    wanted = set(catalog.keys_of(command))
    for group in catalog.groups_of(command):
        for choice in catalog.choices(group, written_only=True):
            wanted.add(f"{group}={choice}")
            if group != "logger":  # whose keys are Lightning's
                wanted.update(catalog.keys_of(f"{group}/{choice}", group))
    entries = re.findall(r"^ *- `(.+?)`(?: \(required\))?: \S", PAGE, re.M)
    assert wanted - {*entries, *(entry.partition("=")[0] for entry in entries)} == set()


@pytest.mark.parametrize("name", fvsvm.__all__)
def test_all_that_is_public_has_a_heading_and_a_docstring(name):
    assert f"\n### {name}\n" in PAGE
    members = {name: getattr(fvsvm, name)} | methods(name)
    assert [key for key, member in members.items() if not member.__doc__] == []


@pytest.mark.parametrize("name", sorted({*PUBLIC} - RESULTS))
def test_a_docstring_describes_every_parameter(name):
    title = "Attributes" if name == "Explanation" else "Parameters"
    described = {key for key, (_, text) in reference.section(PUBLIC[name], title).items() if text}
    assert {*inspect.signature(PUBLIC[name]).parameters} - {"self", "cls"} == described


@pytest.mark.parametrize("name", CLASSES)
def test_a_docstring_describes_every_attribute(name):
    kind = getattr(fvsvm, name)
    found = {key for key, member in vars(kind).items() if isinstance(member, property)}
    found |= {key for key in getattr(kind, "__dataclass_fields__", ()) if key[0] != "_"}
    sources = [
        inspect.getsource(v)
        for k, v in vars(kind).items()
        if inspect.isfunction(v) and k[:2] != "__"
    ]
    found |= {*re.findall(r"self\.([a-z]\w*_)\b", "".join(sources))}
    if name == "SVMClassifier":  # scikit-learn's check of the input sets these
        found |= {"n_features_in_", "feature_names_in_"}
    assert {*reference.section(kind, "Attributes")} == found


WITH_EXAMPLES = [
    n for n in PUBLIC if ("." not in n and n not in RESULTS) or ">>>" in PUBLIC[n].__doc__
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_in_a_docstring_runs(name):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed
