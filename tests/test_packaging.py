"""An installed copy works with no checkout in sight."""

import ast
import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import PathDistribution, distribution, packages_distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]


def test_every_library_that_is_imported_is_declared_with_a_lower_bound():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    optional = (each for name in extras.keys() - {"dev", "notebooks"} for each in extras[name])
    listed = [*project["dependencies"], *optional]
    declared = {re.match(r"([\w-]+)>=", each)[1] for each in listed}
    imported = set()
    for file in ROOT.glob("fvsvm/**/*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            imported |= {each.name for each in node.names} if type(node) is ast.Import else set()
            imported |= {node.module} if type(node) is ast.ImportFrom else set()
    tops = {name.split(".")[0] for name in imported} - sys.stdlib_module_names - {"fvsvm"}
    tops.add("onnxscript")  # torch's exporter imports it, and torch does not declare it
    owners = packages_distributions()
    assert {owners[top][0].lower().replace("_", "-") for top in tops} == declared


def call(*words, status=0):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["XDG_CACHE_HOME"] = str(Path("cache").absolute())
    done = subprocess.run(words, capture_output=True, text=True, env=variables)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def build_wheel(source):
    if source == "sdist":
        call(sys.executable, "-m", "build", "--no-isolation", "--outdir", "dist", ROOT)
    else:
        offline = "--no-index", "--no-deps", "--no-build-isolation"
        call(sys.executable, "-m", "pip", "wheel", *offline, "-w", "dist", f"git+{ROOT.as_uri()}")
    (wheel,) = Path("dist").glob("*.whl")
    return wheel


def requirements_of(wheel):
    (folder,) = (each for each in zipfile.Path(wheel).iterdir() if each.suffix == ".dist-info")
    return PathDistribution(folder).requires


def needed_libraries(requirements):
    """Those that pip would fetch, from among the ones that are installed here."""
    found, waiting = {}, [(Requirement(line), "") for line in requirements]
    while waiting:
        wanted, asked_for = waiting.pop()
        if wanted.marker and not wanted.marker.evaluate({"extra": asked_for}):
            continue
        library = distribution(wanted.name)
        for extra in ("", *wanted.extras):
            if (library.name, extra) not in found:
                found[library.name, extra] = library
                waiting += [(Requirement(line), extra) for line in library.requires or ()]
    return found.values()


def install(wheel, requirements):
    """Into an empty environment. Links to the required libraries stand in for their download."""
    call(sys.executable, "-m", "venv", "--without-pip", "env")
    python, (site,) = Path("env/bin/python").absolute(), Path("env/lib").glob("*/site-packages")
    tops = {
        file.parts[0]: library.locate_file(file.parts[0])
        for library in needed_libraries(requirements)
        for file in library.files
    }
    for name in tops.keys() - {"..", "__pycache__"}:
        (site / name).symlink_to(tops[name])
    call(
        sys.executable, "-m", "pip", "--python", python, "install", "--no-index", "--no-deps", wheel
    )
    return python, site.absolute()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["sdist", "git"])
def test_a_copy_with_only_its_declared_libraries_runs_the_demo(source):
    wheel = build_wheel(source)
    python, site = install(wheel, requirements_of(wheel))
    assert "No broken" in call(sys.executable, "-m", "pip", "--python", python, "check")
    assert (site / "fvsvm/py.typed").is_file()
    assert str(site) in call(python, "-c", "from fvsvm import *; import fvsvm; print(fvsvm)")

    assert "report.html" in call(python, "-m", "fvsvm.train")
    (folder,) = Path("runs").iterdir()
    top1 = json.loads((folder / "metrics.json").read_text())["test"]["top1"]
    assert top1 >= 0.97
    assert f"{top1:.1%}" in (folder / "report.html").read_text("utf-8")
    labelling = "-m", "fvsvm.predict", f"model={folder}", f"input={ROOT}/tests/format_1/photo.png"
    assert "photo.png,1," in call(python, *labelling)
    assert "gaussians" in call(python, "-m", "fvsvm.study", "--help")
    assert "export extra" in call(
        python, "-m", "fvsvm.export", f"model={folder}", "output=m.onnx", status=1
    )


@pytest.mark.slow
def test_a_library_that_is_not_declared_is_not_found():
    wheel = build_wheel("sdist")
    python, _ = install(wheel, [line for line in requirements_of(wheel) if "hydra" not in line])
    assert "No module named 'hydra'" in call(python, "-m", "fvsvm.train", status=1)
