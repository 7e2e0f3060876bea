"""An installed copy works with no checkout in sight."""

import ast
import json
import os
import re
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest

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
    owners = packages_distributions()
    assert {owners[top][0].lower().replace("_", "-") for top in tops} == declared


def call(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(source, tmp_path):
    """It borrows this environment's libraries. Building fetches the build backend."""
    call(sys.executable, "-m", "venv", "env")
    python = tmp_path / "env/bin/python"
    site = Path(call(python, "-c", "import site; print(site.getsitepackages()[0])").strip())
    wanted = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "build", "--outdir", "dist", ROOT)  # by way of the sdist
        (wanted,) = Path("dist").glob("*.whl")
    call(python, "-m", "pip", "install", "--no-deps", wanted)
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    assert (site / "fvsvm/py.typed").is_file()

    (empty := tmp_path / "empty").mkdir()
    options = {"cwd": empty, "env": os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache")}}
    assert str(site) in call(python, "-c", "import fvsvm; print(fvsvm.__file__)", **options)
    assert "report.html" in call(python, "-m", "fvsvm.train", **options)
    (folder,) = empty.glob("runs/*")
    top1 = json.loads((folder / "metrics.json").read_text())["test"]["top1"]
    assert top1 >= 0.97
    assert f"{top1:.1%}" in (folder / "report.html").read_text("utf-8")
    assert "gaussians" in call(python, "-m", "fvsvm.study", "--help", **options)
