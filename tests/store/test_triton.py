"""The Triton kernel without a GPU: in Triton's interpreter, and through its compiler.

Triton chooses between the two as a kernel is defined, so the interpreter gets a process of its own.
"""

import re
from itertools import product

import numpy as np
import pytest
import torch

from fvsvm.store.codecs.pq import agrees, decode_centred, decoder_for
from tests.conftest import needs_cuda
from tests.processes import Job

triton = pytest.importorskip("triton")
CPU = torch.device("cpu")
GROUPS, DTYPES = (4, 8, 16), (torch.float32, torch.float64)
SHAPES = (1, 1), (8, 64), (19, 135)  # less than a tile, one, and several with ragged edges


def test_the_definition_is_each_codes_centroid_less_the_centre():
    random = np.random.default_rng(0)
    codes, centroids = random.integers(256, size=(3, 5)), random.normal(size=(5, 256, 4))
    centre, out = random.normal(size=20), torch.zeros(4, 20, dtype=torch.float64)
    given = np.array([3, 0, 2]), codes.astype(np.uint8), centroids, centre
    decode_centred(out, *map(torch.from_numpy, given))
    rows = [np.concatenate([centroids[m, c] for m, c in enumerate(row)]) - centre for row in codes]
    np.testing.assert_array_equal(out, [rows[1], np.zeros(20), rows[2], rows[0]])


def test_the_check_notices_a_missing_centre_and_a_stray_row():
    def uncentred(out, places, codes, centroids, centre):
        decode_centred(out, places, codes, centroids, 0 * centre)

    def stray(out, *rest):
        decode_centred(out.zero_(), *rest)

    found = [agrees(d, CPU, torch.float32, (5, 3, 8)) for d in (decode_centred, uncentred, stray)]
    assert found == [True, False, False]


def assert_kernel_agrees(device):
    from fvsvm.store.kernels import gpu

    for shape, group, dtype in product(SHAPES, GROUPS, DTYPES):
        assert agrees(gpu.decode_centred, device, dtype, (*shape, group))


@pytest.mark.slow
def test_the_kernel_matches_its_definition_in_the_interpreter():
    status, _, err = Job("tests.store.test_triton", TRITON_INTERPRET=1).finish()
    assert status == 0, err


@needs_cuda
def test_the_kernel_is_taken_on_cuda():
    assert_kernel_agrees(device := torch.device("cuda", 0))
    assert decoder_for(device, torch.float32, 8) is not decode_centred


@pytest.mark.slow
@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize(("group", "kind"), [(4, "fp32"), (8, "fp32"), (16, "fp64")])
def test_the_kernel_compiles_to_wide_loads_and_stores(architecture, group, kind, monkeypatch):
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource

    from fvsvm.store.kernels.gpu import COLUMNS, ROWS, look_up

    monkeypatch.setenv("TRITON_CACHE_DIR", "triton")
    constants = {"GROUP": group, "ROWS": ROWS, "PARTS": COLUMNS // group}
    types = [f"*{kind}", "*i64", "*u8", "*fp32", f"*{kind}", "i32", "i32", *["constexpr"] * 3]
    aligned = {(number,): [["tt.divisibility", 16]] for number in range(5)}  # as torch allocates
    signature = dict(zip(look_up.arg_names, types, strict=True))
    source = ASTSource(look_up, signature, constants, aligned)
    compiled = triton.compile(source, GPUTarget("cuda", architecture, 32))
    ptx = compiled.asm["ptx"]
    assert compiled.asm["cubin"].startswith(b"\x7fELF")
    assert f".target sm_{architecture}" in ptx
    assert "ld.global.v4.b32" in ptx
    assert set(re.findall(r"st\.global\.(\S+)", ptx)) in ({"v4.b32"}, {"v2.b64"})


if __name__ == "__main__":
    assert_kernel_agrees(CPU)
