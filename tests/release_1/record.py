"""What release 1 offered and wrote, and how to hold a later release against it.

The data files in this folder come from release 1, and are never regenerated. A later release may
add keys, choices, arguments, members and columns. So the tests look for what is missing or changed.
"""

from pathlib import Path

import yaml

from tests.conftest import run

FOLDER = Path(__file__).parent
SURFACE = yaml.safe_load((FOLDER / "surface.yaml").read_text("utf-8"))


# The one default that differs. None is still 0, but for a ranking loss that is left to itself.
SURFACE["commands"]["train"]["keys"]["sgd"]["weight_decay"] = None  # and the study's, by its alias
SURFACE["python"]["arguments"]["SVMClassifier"]["keywords"]["weight_decay"] = None

# `fv_best` names the best recipe of the day. These keys turn it into that of release 1.
OLD_BEST = (
    "features.descriptors=[sift,color]",
    "features.gaussians=256",
    "features.regions=[1x1,3x1]",
)


def succeed(command, *arguments):
    result = run(command, *arguments)
    assert result.status == 0, result.err
    return result


def changes(wanted, found, place=""):
    """Each value of a nested dictionary that ``found`` has lost or changed."""
    if not (isinstance(wanted, dict) and isinstance(found, dict)):
        same = wanted == found and isinstance(wanted, bool) == isinstance(found, bool)
        return [] if same else [f"{place} was {wanted!r}, and is {found!r}"]
    lines = []
    for key, value in wanted.items():
        inner = f"{place}.{key}".lstrip(".")
        lines += changes(value, found[key], inner) if key in found else [f"{inner} is missing"]
    return lines
