"""The script of ``make gpu``, at a small size on the pretend GPU."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

from tests.gpu import pretend
from tests.processes import Job

SCRIPT = Path(__file__).parents[2] / "benchmarks/gpu.py"


@pytest.mark.slow
@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs torch's CUDA build")
def test_it_checks_the_results_and_prints_its_table():
    status, out, err = Job("tests.gpu.test_benchmark", "--shrink", 90).finish()
    assert (status, err.count("to the CPU's")) == (0, 2), err
    assert out.startswith("| Work | Pretend GPU")
    assert [line.count("|") for line in out.splitlines()] == [4] * 6
    assert out.count("`softmax` in minibatches of") == 2


if __name__ == "__main__":
    pretend.install()
    sys.path.insert(0, str(SCRIPT.parent))
    runpy.run_path(str(SCRIPT), run_name="__main__")
