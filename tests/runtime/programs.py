"""Run a few lines as a program of their own, which has imported nothing yet."""

import os
import subprocess
import sys
from pathlib import Path

from tests.processes import PATIENCE

ROOT = Path(__file__).parents[2]
FORMAT_1, FORMAT_2 = ROOT / "tests/format_1", ROOT / "tests/format_2"


def output_of(source, *arguments, **variables):
    """What it prints. It must succeed, and say nothing on standard error but fvsvm's bars."""
    variables = os.environ | {"PYTHONPATH": ROOT} | variables
    done = subprocess.run(
        [sys.executable, "-c", source, *arguments],
        env={name: str(value) for name, value in variables.items() if value is not None},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0, done.stderr
    assert all(line.startswith("Labels") for line in done.stderr.splitlines() if line), done.stderr
    return done.stdout
