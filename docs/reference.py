"""Write reference.md from reference.jinja, the public docstrings and the config.

    make docs

A key's meaning is the comment above it, in its file of ``conf/`` or in its dataclass. A choice,
such as a preset, is described by its file's first paragraph. In these and in docstrings,
``docs/<page>.md#<heading>`` becomes a link. A key or an argument without a meaning is an error.
"""

import ast
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import yaml
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import fvsvm
from fvsvm.cli import catalog
from fvsvm.cli.config import _OPERATIONAL_KEYS
from fvsvm.data.config import LIST_FORMATS, DataSettings
from fvsvm.data.sources.torchvision_sets import SETS
from fvsvm.features.config import DEFAULT_PRESET, FeatureSettings
from fvsvm.model.explain import Explanation
from fvsvm.runtime.files import CONF
from fvsvm.training.config import SgdSettings

PAGE = Path(__file__).with_suffix(".md")
COMMANDS = ("train", "predict", "evaluate", "extract", "fuse", "export", "study", "cache")


class Key(NamedTuple):
    """A setting as the page shows it."""

    name: str
    default: str
    meaning: str

    def __str__(self) -> str:
        if self.default == "???":
            return item(f"`{self.name}` (required)", self.meaning)
        return item(f"`{self.name}={self.default}`", self.meaning)


# Markdown


def item(head: str, text: str) -> str:
    """Return an entry of a list."""
    if not text:
        raise ValueError(f"{head} has no meaning: give it a comment or a docstring.")
    return f"- {head}: {markdown(text)}"


def markdown(text: str) -> str:
    """Return a comment, or a paragraph of a docstring, as one line of Markdown."""
    text = " ".join(text.replace("``", "`").split())
    return re.sub(r"docs/((\w+\.md)(#[\w-]+)?)", r"[\2](\1)", text)


def quoted(names: Iterable[str]) -> str:
    """Return the names as "`a`, `b` and `c`"."""
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def lines(entries: Iterable[object], indent: str = "") -> str:
    return "\n".join(f"{indent}{entry}" for entry in entries)


# The config


def comment_above(source: Sequence[str], number: int) -> str:
    """Return the comment that ends above the line ``number``, counted from 0."""
    above = (line.strip() for line in reversed(source[:number]))
    comment = list(takewhile(lambda line: line.startswith("#"), above))
    return " ".join(line.lstrip("# ") for line in reversed(comment))


def file_comments(name: str, prefix: str = "") -> dict[str, str]:
    """Return the meanings that a file of ``conf/`` gives, by key."""
    text = (CONF / f"{name}.yaml").read_text("utf-8")

    def walk(node: yaml.MappingNode, prefix: str) -> Iterator[tuple[str, str]]:
        for key, value in node.value:
            if comment := comment_above(text.splitlines(), key.start_mark.line):
                yield prefix + key.value, comment
            if isinstance(value, yaml.MappingNode):
                yield from walk(value, f"{prefix}{key.value}.")

    return dict(walk(yaml.compose(text), prefix))


def field_comments(schema: type, prefix: str) -> dict[str, str]:
    """Return the meanings of a dataclass's fields, by key."""
    found = {}
    for base in schema.__mro__[:-1]:
        source = inspect.getsource(base)
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.AnnAssign) and node.col_offset == 4:  # not within a method
                comment = comment_above(source.splitlines(), node.lineno - 1)
                found[prefix + ast.unparse(node.target)] = comment
    return found


@cache
def defaults(command: str, *choices: str) -> dict[str, str]:
    """Return the composed config by key, each value as the command line takes it."""
    catalog.register()
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = OmegaConf.to_container(compose(command, list(choices)))

    def walk(node: Any, name: str) -> Iterator[tuple[str, str]]:
        if isinstance(node, dict) and node:
            for key, value in node.items():
                yield from walk(value, f"{name}.{key}".lstrip("."))
        else:
            text = yaml.safe_dump([node], default_flow_style=True).strip()[1:-1]
            yield name, re.sub("[ ']", "", text)

    return dict(walk(config, ""))


def keys(values: Mapping[str, str], names: Iterable[str], meanings: Mapping[str, str]) -> list[Key]:
    """Return the named keys, in the config's order."""
    wanted = set(names)
    return [Key(k, value, meanings.get(k, "")) for k, value in values.items() if k in wanted]


def with_borrowed_meanings(by_owner: Mapping[str, list[Key]]) -> dict[str, list[Key]]:
    """Give a key without a comment that of the first key with the same name and default."""
    explained = [key for its in by_owner.values() for key in its if key.meaning]
    first = {(key.name, key.default): key for key in reversed(explained)}
    return {
        owner: [key if key.meaning else first.get((key.name, key.default), key) for key in its]
        for owner, its in by_owner.items()
    }


def command_keys() -> dict[str, list[Key]]:
    """Return each command's keys, without those of its groups and of SGD."""
    found = {}
    for name in COMMANDS:
        names = (key for key in catalog.keys_of(name) if not key.startswith("sgd."))
        found[name] = keys(defaults(name), names, file_comments("base") | file_comments(name))
    return with_borrowed_meanings(found)


def choice_keys(group: str) -> dict[str, list[Key]]:
    """Return the keys of each choice in a group."""
    command, found = "study" if group == "study" else "train", {}
    for name in catalog.choices(group, written_only=True):
        file = f"{group}/{name}"
        meanings = field_comments(DataSettings, "data.") | file_comments(file, f"{group}.")
        values = defaults(command, f"{group}={name}")
        found[name] = keys(values, catalog.keys_of(file, group), meanings)
    return with_borrowed_meanings(found)


def own_keys(by_owner: Mapping[str, list[Key]], owner: str) -> list[Key]:
    """Return the keys that no other command or choice has with this default and meaning."""
    others = {key for name, its in by_owner.items() if name != owner for key in its}
    return [key for key in by_owner[owner] if key not in others]


def shared_keys(by_owner: Mapping[str, list[Key]]) -> str:
    """List the keys that several commands or choices have, under the names of those."""
    by_names: dict[tuple[str, ...], list[Key]] = defaultdict(list)
    for key in dict.fromkeys(key for its in by_owner.values() for key in its):
        if len(names := tuple(name for name, its in by_owner.items() if key in its)) > 1:
            by_names[names].append(key)
    return "\n\n".join(
        f"For {'all of them' if len(names) == len(by_owner) else quoted(names)}:\n\n"
        + lines(by_names[names])
        for names in sorted(by_names, key=len, reverse=True)
    )


def command(name: str) -> str:
    """Describe a command by the start of its ``--help``, its groups and its own keys."""
    config = yaml.safe_load((CONF / f"{name}.yaml").read_bytes())
    text = markdown(config["hydra"]["help"]["header"].partition("\n\n")[0])
    if groups := catalog.groups_of(name) + ["sgd"] * ("sgd" in config["defaults"]):
        text += f" Its groups: {quoted(groups)}."
    return f"{text}\n\n{lines(own_keys(command_keys(), name))}".strip()


def choice(group: str, name: str) -> str:
    """Describe a choice by the first paragraph of its file."""
    source = (CONF / group / f"{name}.yaml").read_text("utf-8").splitlines()
    paragraph = takewhile(lambda line: line.startswith("# "), source)
    return item(f"`{group}={name}`", " ".join(line[2:] for line in paragraph))


def choices(group: str) -> str:
    """List a group's choices, each with its own keys, and then the keys that they share."""
    by_choice = choice_keys(group)
    entries = (
        f"{choice(group, name)}\n{lines(own_keys(by_choice, name), '  ')}".strip()
        for name in by_choice
    )
    return f"{lines(entries)}\n\n{shared_keys(by_choice)}".strip()


def presets() -> str:
    return lines(choice("features", path.stem) for path in sorted(CONF.glob("features/*.yaml")))


def fields(schema: type, prefix: str) -> str:
    """List the keys of a dataclass, with the defaults that they have in ``fvsvm.train``."""
    meanings = field_comments(schema, prefix)
    return lines(keys(defaults("train"), meanings, meanings))


# The docstrings


class Member(NamedTuple):
    """An argument, a method or an attribute. The page shows ``head``, which adds to its name."""

    name: str
    head: str
    meaning: str


def summary(thing: Any) -> str:
    """Return the first paragraph of a docstring."""
    return markdown((inspect.getdoc(thing) or "").partition("\n\n")[0])


def section(thing: Any, title: str) -> dict[str, tuple[str, str]]:
    """Return the type and first paragraph of each name in a section of a NumPy-style docstring."""
    docstring = inspect.getdoc(thing) or ""
    body = re.search(rf"^{title}\n-+\n(.*?)(?=^\w+\n-+$|\Z)", docstring, re.M | re.S)
    entries = re.findall(r"^\**([\w, ]+) : (.*)((?:\n .*)*)", body[1] if body else "", re.M)
    return {name: (kind, text) for names, kind, text in entries for name in names.split(", ")}


def call(name: str, function: Callable[..., Any]) -> str:
    """Return a signature without its types."""
    given = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in given if each.name != "self"]
    return f"`{name}{inspect.Signature(bare)}`".replace("'", '"')


def arguments(thing: Any, like_keys: Mapping[str, Any]) -> Iterator[Member]:
    """Yield the arguments. One with the name and default of one of ``like_keys`` refers to it."""
    if not (described := section(thing, "Parameters")):  # a private constructor
        return
    for name, each in inspect.signature(thing).parameters.items():
        head = name if each.default is each.empty else f"{name}={each.default!r}"
        is_key = (name, each.default) in like_keys.items()
        meaning = "As the keys of those names." if is_key else described.get(name, ("", ""))[1]
        yield Member(name, f"`{head}`".replace("'", '"'), meaning)


def methods(thing: Any) -> Iterator[Member]:
    """Yield the public methods: those of fvsvm whose docstrings describe their parameters."""
    for name, each in inspect.getmembers(thing, inspect.isroutine):
        if name[0] != "_" and each.__module__.startswith("fvsvm") and section(each, "Parameters"):
            yield Member(name, call(name, each), summary(each))


def attributes(thing: Any) -> Iterator[Member]:
    """Yield the attributes, with the shapes of those that are arrays."""
    for name, (kind, meaning) in section(thing, "Attributes").items():
        yield Member(name, f"`{name}`{kind.partition(' of shape')[2]}", meaning)


def listed(members: Iterable[Member]) -> str:
    """List members, with one entry for those that have the same meaning."""
    heads = defaultdict(list)
    for member in members:
        heads[member.meaning].append(member.head)
    in_order = sorted(heads, key=lambda meaning: meaning.startswith("As "))
    return lines(item(", ".join(heads[meaning]), meaning) for meaning in in_order)


def api(name: str, like: str | None = None, like_keys: Mapping[str, Any] | None = None) -> str:
    """Describe a class or a function. A member that the class ``like`` has too refers to that."""

    def members(thing: Any) -> dict[str, list[Member]]:
        return {
            "Arguments": list(arguments(thing, like_keys or {})),
            "Methods": list(methods(thing)) if inspect.isclass(thing) else [],
            "Attributes": list(attributes(thing)),
        }

    others = members(getattr(fvsvm, like)).values() if like else ()
    known = {(member.name, member.meaning) for its in others for member in its}
    parts = [summary(getattr(fvsvm, name))]
    for title, its in members(getattr(fvsvm, name)).items():
        same = f"As in `{like}`."
        shown = [m._replace(meaning=same) if (m.name, m.meaning) in known else m for m in its]
        parts += [f"{title}:", listed(shown)] if shown else []
    return "\n\n".join(parts)


def modules() -> str:
    """List the modules of ``fvsvm.nn``, each with its methods."""
    entries = []
    for name in sorted(fvsvm.nn.__all__):
        kind = getattr(fvsvm.nn, name)
        calls = ", ".join(method.head for method in methods(kind))
        entries.append(item(call(name, kind), f"{summary(kind)} Methods: {calls}."))
    return lines(entries)


def render() -> str:
    """Return the page."""
    template = PAGE.with_suffix(".jinja").read_text("utf-8")
    options: dict[str, Any] = {"undefined": jinja2.StrictUndefined, "keep_trailing_newline": True}
    return jinja2.Template(template, **options).render(
        globals(),
        operational_keys=quoted(_OPERATIONAL_KEYS),
        aliases=quoted(LIST_FORMATS),
        torchvision_sets=quoted(map(str.lower, SETS)),
        default_preset=DEFAULT_PRESET,
        explanation=listed(attributes(Explanation)),
        feature_keys=fields(FeatureSettings, "features."),
        sgd_keys=fields(SgdSettings, "sgd."),
        like_features=vars(FeatureSettings()),
        like_training=vars(SgdSettings()) | yaml.safe_load((CONF / "loss/auto.yaml").read_bytes()),
    )


if __name__ == "__main__":
    PAGE.write_text(render(), "utf-8")
