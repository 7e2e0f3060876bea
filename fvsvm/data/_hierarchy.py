"""A hierarchy of classes from a file, as the cost of taking one class for another."""

import graphlib
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import TypeAlias
from unicodedata import normalize

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm._files import user_path
from fvsvm._labels import some
from fvsvm._limits import MAX_HIERARCHY_CLASSES, require_within
from fvsvm.data._links import FORM, Links, read_links
from fvsvm.data._spelling import lookalikes

MAX_HEIGHT = 255

Tree: TypeAlias = str | Links  # a file, or what a source has read itself


def read_costs(tree: Tree | os.PathLike[str], classes: Sequence[object]) -> np.ndarray:
    """The height (C, C) of each pair's lowest common ancestor, in uint8.

    A node's height is its longest way down to one of ``classes``. It may have several parents, and
    nodes with no ancestor in common get one above all.
    """
    names = [normalize("NFC", str(name)) for name in classes]
    cure = "leave out the hierarchy"
    require_within(len(names), MAX_HIERARCHY_CLASSES, "The hierarchy", "classes", cure)
    if isinstance(tree, list):
        path, cure = "in data.parent_column", "add the list that has them, or use data.hierarchy"
        links, alone = tree, set[str]()
    else:
        path, cure = str(file := user_path(tree)), FORM
        if not file.is_file():
            raise FvsvmError(f"There is no hierarchy file at {path}: check the path.")
        links, alone = read_links(file, set(names))
    links = [(normalize("NFC", child), normalize("NFC", parent)) for child, parent in links]
    listed = {normalize("NFC", name) for name in alone}.union(*links)
    if missing := [name for name in names if name not in listed]:
        raise FvsvmError(
            f"Classes are missing from the hierarchy {path} ({some(missing)}): {cure}."
        )
    if pair := lookalikes(node.strip() for node in set[str]().union(*links).difference(names)):
        raise FvsvmError(
            f"The hierarchy {path} has the groups {pair}: spell them alike, or more differently."
        )
    children: dict[str, set[str]] = defaultdict(set)
    for child, parent in links:
        if child != parent or child not in names:  # a group of one often bears its class's name
            children[parent].add(child)
    try:
        upward = list(graphlib.TopologicalSorter(children).static_order())
    except graphlib.CycleError as error:
        cycle = " → ".join(error.args[1])
        raise FvsvmError(f"The hierarchy {path} has a cycle ({cycle}): remove a link.") from error

    below = defaultdict(set, {name: {number} for number, name in enumerate(names)})
    heights = dict.fromkeys(names, 0)
    for node in upward:
        for child in children[node] & heights.keys():
            below[node] |= below[child]
            heights[node] = max(heights.get(node, 0), heights[child] + 1)
    if (top := max(heights.values()) + 1) > MAX_HEIGHT:
        raise FvsvmError(f"The hierarchy {path} is {top} levels deep: the limit is {MAX_HEIGHT}.")
    costs = np.full((len(names), len(names)), top, np.uint8)
    for node in sorted(heights, key=heights.__getitem__, reverse=True):
        members = sorted(below[node])
        costs[np.ix_(members, members)] = heights[node]
    np.fill_diagonal(costs, 0)
    return costs
