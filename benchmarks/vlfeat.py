"""The paper's Fisher vector pipeline on VLFeat's C library, as the peer of the benchmarks."""

import ctypes
import ctypes.util
import math
import os
import sys
from ctypes import POINTER, c_double, c_float, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

INSTALL = """VLFeat's library was not found. Install conda-forge's build:

    micromamba create -y -p ./.vlfeat -c conda-forge vlfeat

or set VLFEAT_LIBRARY to the path of a libvl.so. Debian's (apt install libvlfeat1) is found too,
but it codes Fisher vectors more slowly, which flatters fvsvm."""

FLOAT = 1  # VL_TYPE_FLOAT
IMPROVED = 3  # VL_FISHER_FLAG_IMPROVED: signed square root, then L2


class _DsiftFilter(ctypes.Structure):
    """The head of ``VlDsiftFilter``, whose accessors are inline and so not in the library."""

    _fields_ = (
        ("size_steps_bounds_geometry", c_int * 13),
        ("flat_window", c_int),
        ("window_size", c_double),
        ("count", c_int),
        ("dimension", c_int),
        ("frames", POINTER(c_double)),
        ("descriptors", POINTER(c_float)),
    )


class Vocabulary(NamedTuple):
    centre: np.ndarray  # (128,)
    axes: np.ndarray  # (128, D)
    weights: np.ndarray  # (K,)
    means: np.ndarray  # (K, D)
    variances: np.ndarray  # (K, D)


def find_library() -> str:
    """Return the library's path, or exit saying how to install it."""
    if named := os.environ.get("VLFEAT_LIBRARY"):
        return named if Path(named).is_file() else sys.exit(f"No file {named}. {INSTALL}")
    prefixes = (
        Path(__file__).parent.parent / ".vlfeat",
        os.environ.get("CONDA_PREFIX", sys.prefix),
    )
    for prefix in prefixes:
        for path in Path(prefix, "lib").glob("libvl.*"):
            return str(path)
    return ctypes.util.find_library("vl") or sys.exit(INSTALL)


def _pointer(array: np.ndarray) -> c_void_p:
    assert array.flags.c_contiguous
    return array.ctypes.data_as(c_void_p)


class VLFeat:
    """Dense SIFT and Fisher coding, on one thread."""

    def __init__(self) -> None:
        self.path = find_library()
        self.lib = ctypes.CDLL(self.path)
        self.lib.vl_set_num_threads(c_size_t(1))
        self.lib.vl_dsift_new_basic.restype = POINTER(_DsiftFilter)

    def describe(self, grey: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return RootSIFT (T, 128) on five levels, and each patch's height in [0, 1) (T,)."""
        image = Image.fromarray(grey.astype(np.float32))
        descriptors, heights = [], []
        for level in range(5):
            width, height = (round(side / math.sqrt(2) ** level) for side in image.size)
            if min(width, height) < 24:
                break
            pixels = np.array(image.resize((width, height), Image.Resampling.BILINEAR))
            handle = self.lib.vl_dsift_new_basic(width, height, 4, 6)
            sift = handle.contents
            sift.flat_window = 1  # VLFeat's fast mode
            self.lib.vl_dsift_process(handle, _pointer(pixels))
            found = np.ctypeslib.as_array(sift.descriptors, (sift.count, 128))
            descriptors.append(np.sqrt(found / np.maximum(found.sum(1, keepdims=True), 1e-12)))
            heights.append(np.ctypeslib.as_array(sift.frames, (sift.count, 4))[:, 1] / height)
            self.lib.vl_dsift_delete(handle)
        return np.concatenate(descriptors), np.concatenate(heights)

    def encode(self, grey: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
        """Return the Fisher vector of the whole image and three stripes, one call per region."""
        descriptors, heights = self.describe(grey)
        data = (descriptors - vocabulary.centre) @ vocabulary.axes
        stripe = (heights * 3).astype(int)
        gaussians, dim = vocabulary.means.shape
        vector = np.zeros((4, 2 * gaussians * dim), np.float32)
        for out, region in zip(vector, [data, *(data[stripe == s] for s in range(3))], strict=True):
            self.lib.vl_fisher_encode(
                _pointer(out),
                FLOAT,
                _pointer(vocabulary.means),
                c_size_t(dim),
                c_size_t(gaussians),
                _pointer(vocabulary.variances),
                _pointer(vocabulary.weights),
                _pointer(region),
                c_size_t(len(region)),
                IMPROVED,
            )
        return vector.ravel() / np.linalg.norm(vector)
