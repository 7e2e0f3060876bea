"""Read a hierarchy of classes, and find its groups and the cost of each mistake.

Its file has a node and its parent on each line, or is a table of classes and their groups.
"""

import graphlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import numpy as np

from fvsvm.data.labels import first_few, lookalikes
from fvsvm.data.manifest import Links, Tree
from fvsvm.data.tables.headers import with_header
from fvsvm.data.tables.readers import read_cells
from fvsvm.data.tables.roles import Columns, Role, assign_roles
from fvsvm.data.tables.table import (
    LABEL_WORDS,
    LIKELY,
    REMARK_WORDS,
    SHEET_ERRORS,
    TITLE_WORDS,
    Table,
    is_title,
    words,
)
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import user_path
from fvsvm.runtime.limits import MAX_HIERARCHY_CLASSES, require_within

FORM = "write a class or group and its parent on each line, as in `poodle,dog`"
_GROUP_WORDS = {"coarse", "group", "super", "superclass", "supercategory"}

MAX_HEIGHT = 255


class Node(NamedTuple):
    """A class or a group of a hierarchy."""

    name: str
    height: int  # its longest way down to a class
    members: list[int]  # the numbers of the classes below it, and its own


def read_costs(tree: Tree | os.PathLike[str], classes: Sequence[object]) -> np.ndarray:
    """Return the height (C, C) of each pair of classes' lowest common ancestor, in uint8.

    A node may have several parents, and nodes with no ancestor in common get one above all.
    """
    nodes = nodes_of(read_tree(tree, classes), classes)
    costs = np.full((len(classes), len(classes)), nodes[-1].height + 1, np.uint8)
    for _, height, members in reversed(nodes):
        costs[np.ix_(members, members)] = height
    np.fill_diagonal(costs, 0)
    return costs


def read_tree(tree: Tree | os.PathLike[str], classes: Sequence[object]) -> Links:
    """Check a hierarchy, and return its links that lie above any of the ``classes``."""
    names = [normalize("NFC", str(name)) for name in classes]
    cure, known = "leave out the hierarchy", set(names)
    require_within(len(names), MAX_HIERARCHY_CLASSES, "The hierarchy", "classes", cure)
    if isinstance(tree, list):
        path, cure = "in data.parent_column", "add the list that has them, or use data.hierarchy"
        links, alone = tree, set[str]()
    else:
        path, cure = str(file := user_path(tree)), FORM
        if not file.is_file():
            raise FvsvmError(f"There is no hierarchy file at {path}: check the path.")
        links, alone = read_links(file, known)
    links = [(normalize("NFC", child), normalize("NFC", parent)) for child, parent in links]
    listed = {normalize("NFC", name) for name in alone}.union(*links)
    if missing := [name for name in names if name not in listed]:
        raise FvsvmError(
            f"Classes are missing from the hierarchy {path} ({first_few(missing)}): {cure}."
        )
    if pair := lookalikes(node.strip() for node in set[str]().union(*links).difference(names)):
        raise FvsvmError(
            f"The hierarchy {path} has the groups {pair}: spell them alike, or more differently."
        )
    # A group of one often bears its class's name.
    links = [(child, parent) for child, parent in links if child != parent or child not in known]
    try:
        nodes = nodes_of(links, names)
    except graphlib.CycleError as error:
        cycle = " → ".join(error.args[1])
        raise FvsvmError(f"The hierarchy {path} has a cycle ({cycle}): remove a link.") from error
    if (top := nodes[-1].height + 1) > MAX_HEIGHT:
        raise FvsvmError(f"The hierarchy {path} is {top} levels deep: the limit is {MAX_HEIGHT}.")
    used = {node.name for node in nodes}
    return sorted({link for link in links if link[0] in used})


def nodes_of(links: Iterable[tuple[str, str]], classes: Sequence[object]) -> list[Node]:
    """Return the classes and their ancestors: the lowest first, and among those the smallest."""
    names = [normalize("NFC", str(name)) for name in classes]
    children: dict[str, set[str]] = defaultdict(set)
    for child, parent in links:
        children[parent].add(child)
    below = defaultdict(set, {name: {number} for number, name in enumerate(names)})
    heights = dict.fromkeys(names, 0)
    for node in list(graphlib.TopologicalSorter(children).static_order()):
        for child in filter(heights.__contains__, children[node]):
            below[node] |= below[child]
            heights[node] = max(heights.get(node, 0), heights[child] + 1)
    nodes = (Node(name, height, sorted(below[name])) for name, height in heights.items())
    return sorted(nodes, key=lambda node: (node.height, len(node.members), node.name))


def group_links(pairs: Iterable[tuple[str, str]]) -> Links:
    """Link classes to their groups, which are kept apart from classes of the same name."""
    return sorted({(name, f"{group}\n") for name, group in pairs})  # no class ends in a line break


def read_links(path: Path, names: set[str]) -> tuple[Links, set[str]]:
    """Return a file's (child, parent) links, and those of the class ``names`` that it mentions.

    The first links may name no class, so a header or a title counts as one that leads nowhere.
    """

    def grade(cell: str) -> int:
        return LIKELY * (normalize("NFC", cell) in names)

    every = _without_remarks(read_cells([path], grade).labelled())
    table = with_header(every, None, TITLE_WORDS | _GROUP_WORDS)
    cure = f"give it the title parent, and any remarks the title note; for more levels {FORM}"
    roles = [
        Role("child", lambda *_: [_child_column(table, names)]),
        Role("parent", lambda _, taken: _parent_columns(table, taken, names), cure=cure),
    ]
    (child,), (parent,) = assign_roles(table, roles).values()
    is_numbered = (
        "coarse" in words(table.title(parent)) and "".join(table.values(parent)).isdecimal()
    )
    if _titles_groups(table.title(parent)) and (is_numbered or len(table.columns) > 2):
        for row in table.rows():
            if row.cell(child) in names and not row.cell(parent):
                raise table.error(row.line, "has no group: give each class one")
        return group_links(zip(table.values(child), table.values(parent), strict=True)), set()

    ids = [c for c in table.columns if c != child and words(table.title(c)) == ["id"]]
    if ids and words(table.title(parent)) == ["parent", "id"]:
        nodes_by_id = dict(zip(table.values(ids[0]), table.values(child), strict=True))
        pairs = zip(table.values(child), table.values(parent), strict=True)
        return [(own, nodes_by_id.get(up, up)) for own, up in pairs if up], {*table.values(child)}

    rows = [*every.rows()]
    links = [(r.cell(child), r.cell(parent)) for r in rows if r.cell(child) and r.cell(parent)]
    nodes, first = names.union(*links), next((r.line for r in rows if len(r.cells) > 1), 0)
    for row in rows:
        line, cells = row
        # A number is no node there: it may be an index or a count.
        others = {cell for c, cell in enumerate(cells) if c not in (child, parent)} - {""}
        are_nodes = table.separator == " " or any(c in nodes and not c.isdecimal() for c in others)
        starts = {cells[0][: cut.start()] for cut in re.finditer(r"[\s;,]", cells[0])}
        if any("\n" in cell for cell in set(cells) - others):
            raise table.error(line, "opens a quote: close it on that line")
        if others and are_nodes and (line > first or names.intersection(cells[child : child + 1])):
            raise table.error(line, f"has {len(cells)} cells: {FORM}")
        own, above = row.cell(child), row.cell(parent)
        if own in names and (above[:2] == '["' or not links or (parent < child and not above)):
            raise table.error(line, f"does not give {own} one parent: {FORM}")
        if len(cells) == 1 and line > first and cells[0] not in nodes and starts & nodes:
            raise table.error(line, "has another separator: use one for all")
    parents = {parent for child, parent in links if child in names}
    if len(parents) > 1 and parents <= names and all(map(str.isdecimal, names)):
        raise FvsvmError(
            f"In {path} every parent has the number of a class: give the groups names or numbers "
            "of their own, or put the header `class,coarse` above the columns."
        )
    return links, {cell for row in rows for cell in row.cells if cell in names}


def _without_remarks(table: Table) -> Table:
    """Empty the cells of a line from a ``#`` on, and compose their accents."""
    cells = table.frame.to_numpy(copy=True)
    for row in cells:
        text = normalize("NFC", "\0".join(row))
        has_remarks = table.separator and row[0] not in SHEET_ERRORS
        kept = re.sub(r"(?s)(^#|[\s\0]#[\s\0]).*", "", text) if has_remarks else text
        row[:] = [*map(str.strip, kept.split("\0")), *[""] * len(row)][: len(row)]
    return table.with_cells(cells).only((cells != "").any(axis=1))


def _child_column(table: Table, names: set[str]) -> int:
    """Return the column that has most of the classes. An index may have them too, but no title."""
    own = [c for c in table.columns if not _titles_groups(table.title(c))] or [0]
    return max(own, key=lambda c: (len(names.intersection(table.values(c))), table.title(c) > ""))


def _parent_columns(table: Table, taken: Columns, names: set[str]) -> list[int]:
    """Return the columns that may hold the parents.

    They may come first, as in WordNet's lists. Any further column must be one of remarks.
    """
    (child,) = taken["child"]
    others = [c for c in table.columns if c != child and any(table.values(c))]
    titled = [c for c in others if is_title(table.title(c), {"parent"}, LABEL_WORDS)]
    if found := titled or [column for column in others if _titles_groups(table.title(column))]:
        return found[:1]
    remarks = REMARK_WORDS | {"description"}
    others = [c for c in others if remarks.isdisjoint(words(table.title(c)))] or others
    rows = [row for row in table.rows() if row.cell(child) in names and len(row.cells) > 1]
    above = {cell for column in others for cell in table.values(column)}
    inner = above.intersection(table.values(child)) - names  # groups with a parent of their own

    def holds_parents(column: int) -> bool:
        values = [row.cell(column) for row in rows]
        is_shared = 1 < len(set(values)) < len(values)
        return all(values) and bool(inner.intersection(values) if inner else is_shared)

    return [*filter(holds_parents, others)] or others or [child + 1]


def _titles_groups(title: str) -> bool:
    return is_title(title, _GROUP_WORDS, LABEL_WORDS)
