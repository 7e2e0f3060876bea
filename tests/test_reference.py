"""docs/reference.md has every public name and key, with the default that the code gives it."""

import ast
import doctest
import inspect
import re
from collections import defaultdict
from operator import attrgetter
from pathlib import Path

import pytest
import yaml
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import fvsvm
from fvsvm.cli import catalog
from fvsvm.model.explain import Explanation
from fvsvm.runtime.files import CONF

PAGE = (Path(__file__).parents[1] / "docs/reference.md").read_text("utf-8")
COMMANDS = [path.stem for path in sorted(Path(fvsvm.__file__).parent.glob("[a-z]*.py"))]
CLASSES = [name for name in fvsvm.__all__ if name[0].isupper() and name != "FvsvmError"]
RESULTS = {"Model", "CrossValidation"}  # whose constructors are private
REQUIRED = inspect.Parameter.empty


def table(heading, title):
    """The rows of the table under this heading whose first column has this title, if any."""
    (section,) = re.findall(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", PAGE, re.M | re.S)
    found = re.search(rf"^\| {title} \|.*\n\|-.*\n((?:\|.*\n)+)", section, re.M)
    rows = [line[2:-2].split(" | ") for line in found[1].splitlines()] if found else []
    assert all(cell.strip() for row in rows for cell in row)
    return rows


def names(*cells):
    return re.findall("`([^`]+)`", " ".join(cells))


def first_column(heading, title):
    return names(*(row[0] for row in table(heading, title)))


def methods(name):
    """Those that fvsvm defines. scikit-learn adds some to each class."""
    members = [(k, getattr(v, "__func__", v)) for k, v in inspect.getmembers(getattr(fvsvm, name))]
    return {
        key: member
        for key, member in members
        if inspect.isfunction(member) and member.__module__.startswith("fvsvm") and key[0] != "_"
    }


def as_called(method):
    _, *parameters = inspect.signature(method).parameters.values()
    return inspect.Signature([each.replace(annotation=each.empty) for each in parameters])


@pytest.mark.parametrize("name", sorted({*fvsvm.__all__} - {*RESULTS, "FvsvmError", "nn"}))
def test_the_arguments_are_those_of_the_signature(name):
    shown = [
        (*names(key), REQUIRED if default == "Required" else ast.literal_eval(*names(default)))
        for key, _, default, _ in table(name, "Argument")
    ]
    parameters = inspect.signature(getattr(fvsvm, name)).parameters.values()
    assert shown == [(each.name, each.default) for each in parameters]


@pytest.mark.parametrize("name", CLASSES)
def test_every_method_is_there_with_its_parameters(name):
    calls = {key: as_called(method) for key, method in methods(name).items()}
    assert sorted(first_column(name, "Method")) == sorted(f"{k}{v}" for k, v in calls.items())
    assert {*first_column(name, "Parameter")} == {p for c in calls.values() for p in c.parameters}


@pytest.mark.parametrize("name", CLASSES)
def test_every_attribute_is_there(name):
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
    assert {*first_column(name, "Attribute")} == found


def test_every_field_of_an_explanation_is_there():
    assert first_column("An explanation", "Field") == list(Explanation._fields)


@pytest.mark.parametrize("name", fvsvm.__all__)
def test_all_that_is_public_has_a_heading_and_a_docstring(name):
    assert f"\n## {name}\n" in PAGE
    members = {name: getattr(fvsvm, name)} | methods(name)
    assert [key for key, member in members.items() if not member.__doc__] == []


PUBLIC = {name: getattr(fvsvm, name) for name in fvsvm.__all__ if name not in ("FvsvmError", "nn")}
PUBLIC |= {f"{name}.{key}": each for name in CLASSES for key, each in methods(name).items()}
PUBLIC["Explanation"] = Explanation
PUBLIC |= {name: getattr(fvsvm.nn, name) for name in fvsvm.nn.__all__}


def test_every_torch_module_is_there_with_its_signatures():
    shown = dict(call.split("(", 1) for call in first_column("nn", "Call"))
    assert {name for name in shown if "." not in name} == {*fvsvm.nn.__all__}
    for name, rest in shown.items():
        parameters = inspect.signature(attrgetter(name)(fvsvm.nn)).parameters.values()
        bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
        assert f"({rest}" == str(inspect.Signature(bare))


@pytest.mark.parametrize("name", sorted({*PUBLIC} - RESULTS))
def test_a_docstring_describes_every_parameter(name):
    entries = re.findall(r"^\**([\w, ]+) : ", inspect.getdoc(PUBLIC[name]), re.M)
    described = ", ".join(entries).split(", ")
    assert {*inspect.signature(PUBLIC[name]).parameters} - {"self", "cls"} <= {*described}


WITH_EXAMPLES = [
    n for n in PUBLIC if ("." not in n and n not in RESULTS) or ">>>" in PUBLIC[n].__doc__
]


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_the_example_in_a_docstring_runs(name):
    example = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__, {}, name, None, None)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted
    assert not failed


def defaults(command, *choices):
    """A function from a key to its default, as the page writes that."""
    catalog.register()
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = OmegaConf.to_container(compose(command, list(choices)))

    def default(key):
        value = config
        for part in key.split("."):
            value = value[part]
        return "Required" if value == "???" else value

    return default


def value_of(cell):
    return yaml.safe_load(cell.strip("`"))


@pytest.mark.parametrize("command", COMMANDS)
def test_every_key_of_a_command_is_there_with_its_default(command):
    own = {names(key)[0]: value_of(cell) for key, cell, _ in table(f"fvsvm.{command}", "Key")}
    default = defaults(command)
    assert own == {key: default(key) for key in own}
    rows = table("Commands", "Shared keys") + table("Commands", "Group")
    shared = names(*(keys for keys, commands, *_ in rows if command in names(commands)))
    keys = {re.sub(r"^sgd\..*", "sgd", key) for key in catalog.keys_of(command)}
    assert {*own, *shared} == keys | {*catalog.groups_of(command)}


def test_every_key_of_a_study_is_there_with_its_default():
    shown = defaultdict(dict)
    for key, studies, default, _ in table("fvsvm.study", "Study's key"):
        for study in names(studies):
            shown[study][names(key)[0].removeprefix("study.")] = value_of(default)
    for path in CONF.glob("study/*.yaml"):
        assert shown[path.stem] | {"name": path.stem} == yaml.safe_load(path.read_bytes())


def test_the_keys_of_the_data_have_their_defaults():
    rows = table("Keys of the data", "Data's key")
    sources = {source for row in rows for source in names(row[1])}
    assert len(sources) > 5
    for source in sources:
        default = defaults("evaluate", f"data={source}")
        for keys, owners, cell, _ in rows:
            if owners == "Any" or source in names(owners):
                for key in names(keys):
                    assert default(key) == value_of(cell), f"{key} of {source}"
