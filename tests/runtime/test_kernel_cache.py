"""Numba's cache, where it cannot be written and where another CPU has filled it."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from fvsvm.nn.kernels import panels as panels_module
from fvsvm.nn.pca import restore_pca
from tests.runtime.programs import FORMAT_1, ROOT, output_of

READ_ONLY = """
import sys
import numpy as np
import fvsvm
from fvsvm.features.tiling import Pool

fvsvm.ImageClassifier  # which declares the kernels of training
model = fvsvm.load(sys.argv[1])
model.explain(sys.argv[2])
(pool := Pool(1, 1)).add(np.float32([-2, 0, 0]))  # the kernel that compiles soonest
print(fvsvm.__file__, *pool.vector("max"))
"""


@pytest.mark.slow
def test_it_works_where_neither_its_folder_nor_the_home_folder_can_be_written(tmp_path):
    """Permissions do not bind root, so files stand where the folders would be made."""
    ignored = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(ROOT / "fvsvm", tmp_path / "site/fvsvm", ignore=ignored)
    for file in list(package.rglob("__init__.py")):
        file.with_name("__pycache__").touch()
    Path("home").touch()
    unset = dict.fromkeys(["NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"])
    places = {"PYTHONPATH": package.parent, "HOME": tmp_path / "home"}
    said = output_of(READ_ONLY, FORMAT_1, FORMAT_1 / "photo.png", **places, **unset)
    assert said == f"{package / '__init__.py'} 0.0 1.0\n"


def test_the_width_of_the_registers_is_part_of_what_a_kernel_is_cached_by(monkeypatch):
    random = torch.Generator().manual_seed(0)
    x, mean, axes = (torch.randn(s, generator=random) for s in [(50, 128), (128,), (128, 64)])
    for has_avx512 in (True, False):
        monkeypatch.setattr(panels_module, "HAS_AVX512", has_avx512)
        np.testing.assert_allclose(restore_pca(mean, axes)(x), (x - mean) @ axes, atol=1e-4)
    assert {len(panels[-1]) for _, panels, *_ in panels_module.project.signatures} == {1, 4}
