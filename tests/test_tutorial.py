"""The tutorial's steps run as they are typed, and print what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"
END = "-- end of a step --\n"


def steps():
    """Each block that has its output below it, as lines for a shell, with that output."""
    page = (DOCS / "tutorial.md").read_text("utf-8")
    for language, code, shown in re.findall(r"```(sh|python)\n([^`]*)```\s*```text\n([^`]*)", page):
        barred = "import sys; sys.modules.update(fvsvm=None, torch=None)"
        yield code if language == "sh" else f"python - <<'EOF'\n{barred}\n{code}EOF\n", shown


def follow(folder):
    """What each step prints, in a folder that stands for the checkout."""
    (folder / "docs").symlink_to(DOCS)
    variables = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "XDG_CACHE_HOME": str(folder / "cache"),
        "ORT_DISABLE_TELEMETRY": "1",
    }
    script = "".join(f"{code}printf %s '{END}'\n" for code, _ in steps())
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.split(END)[:-1]


def first_words(output):
    return re.findall(r"^\w+", output, re.M)


def accuracies(output):
    return [float(top1) for top1 in re.findall(r"^(?:val|cv|test) +\d+ +([\d.]+)%", output, re.M)]


@pytest.mark.slow
def test_the_tutorial_prints_what_it_shows(tmp_path):
    outputs = follow(tmp_path)
    for (code, shown), printed in zip(steps(), outputs, strict=True):
        assert first_words(printed) == first_words(shown), code + printed
        assert accuracies(printed) == pytest.approx(accuracies(shown), abs=5), code + printed

    _, first, grouped, suspects, _, labels, _, exported = outputs
    assert accuracies(first)[-1] == pytest.approx(accuracies(grouped)[-1], abs=6)
    assert "willow/leaf123" in suspects
    assert "oak/leaf007" in suspects
    for tree in ("oak", "willow"):
        (ours,) = re.findall(rf"{tree}.jpg,1,{tree},.*,(.*),,", labels)
        (theirs,) = re.findall(rf"{tree}.jpg: {tree}, (.*)%", exported)
        assert float(theirs) == pytest.approx(100 * float(ours), abs=0.2)
