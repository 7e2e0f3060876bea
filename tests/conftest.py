import contextlib
import gc
import io
import json
import logging
import os
import shutil
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hydra._internal.hydra import Hydra
from PIL import Image

from fvsvm.cli import app
from fvsvm.data.sources import registry  # noqa: F401  (advice tries every source)
from fvsvm.nn import kernels
from fvsvm.runtime import compute

TINY = [
    "features=fv_small",
    "features.gaussians=2",
    "features.pca_dim=16",
    "features.vocabulary_descriptors=3000",
    "features.em_iterations=5",
    "sgd.max_epochs=8",
    "trainer.accelerator=cpu",
]
NO_SEARCH = "sgd.eta=1", "loss.beta=2"
ANGLES = {"across": 0.0, "down": np.pi / 2, "slanted": np.pi / 4}
RAM_DISK = "/dev/shm"

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
needs_pretend_gpu = pytest.mark.skipif(
    not (torch.backends.cuda.is_built() and hasattr(torch._C, "_ensureCUDADeviceGuardSet")),
    reason="the pretend GPU needs a CUDA build of torch that is later than 2.9",
)


@pytest.hookimpl(tryfirst=True)  # before pytest reads `basetemp`
def pytest_configure(config):
    """Keep the quick tests' files on a roomy RAM disk, or each run waits for ``fsync``."""
    if config.option.basetemp or config.option.markexpr != "not slow":
        return
    if os.access(RAM_DISK, os.W_OK) and shutil.disk_usage(RAM_DISK).free > 8 << 30:
        config.option.basetemp = folder = tempfile.mkdtemp(prefix="pytest-", dir=RAM_DISK)
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_collection_finish():
    """Keep the garbage collector from walking the libraries' objects again and again."""
    gc.collect()
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(params=["cpu", "portable", pytest.param("cuda", marks=needs_cuda)])
def device(request, monkeypatch):
    """``portable`` is a CPU that takes a GPU's path."""
    if request.param == "portable":
        monkeypatch.setattr(compute, "_COMPILED", ())
        return torch.device("cpu")
    return torch.device(request.param)


@pytest.fixture(autouse=True, scope="session")
def _kernels_from_the_start():
    """Or the path that a test's photos take would depend on the tests before it."""
    kernels.uses_numba()


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    """Keep commands without a ``cache_dir`` out of the user's cache, in child processes too."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("user_cache")))
        yield


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    """Keep tests out of the checkout, and undo their thread settings."""
    monkeypatch.chdir(tmp_path)
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def stripes(angle, seed, size=(64, 72)):
    """A noisy colour photo of stripes."""
    random = np.random.default_rng([seed, int(angle * 100)])
    y, x = np.indices(size)
    angle += random.normal(0, 0.1)
    wave = np.sin((y * np.cos(angle) + x * np.sin(angle)) * random.uniform(0.5, 0.6))
    wave[:, size[1] // 2 :] = 0  # plain noise, which all classes share
    pixels = 128 + 60 * wave[..., None] + random.normal(0, 12, (*size, 3))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def write_photos(root, per_class=10, classes=ANGLES, first=0):
    for name, angle in classes.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        for number in range(first, first + per_class):
            stripes(angle, number).save(root / name / f"{number}.png")
    return root


class Result(NamedTuple):
    status: int
    out: str
    err: str


@contextlib.contextmanager
def _keeping_root_logger():
    """Undo the logging that Hydra sets up for a config that does not turn it off, as a run's."""
    level, handlers = logging.root.level, [*logging.root.handlers]
    try:
        yield
    finally:
        logging.root.setLevel(level)
        logging.root.handlers[:] = handlers


def run(command, *arguments):
    """Run a command in this process, which saves importing torch and Lightning each time."""
    status, out, err = 0, io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        _keeping_root_logger(),
        # Hydra composes the whole config once more only to read `hydra.mode`, which none sets.
        patch.object(Hydra, "get_mode", lambda *_, **__: None),
    ):
        try:
            app.run(command, [str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    return Result(status, out.getvalue(), err.getvalue())


def run_training(photos, output, cache, *arguments):
    data = ["data=folder", f"data.root={photos}", f"output_dir={output}", f"cache_dir={cache}"]
    keys = {argument.partition("=")[0] for argument in arguments}
    return run("train", *(a for a in data + TINY if a.partition("=")[0] not in keys), *arguments)


def train(photos, output, cache, *arguments):
    result = run_training(photos, output, cache, *arguments)
    assert result.status == 0, result.err
    return json.loads((Path(output) / "metrics.json").read_text())


class Run(NamedTuple):
    photos: Path
    folder: Path
    cache: Path
    metrics: dict


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A finished run that tests read but do not change."""
    base = tmp_path_factory.mktemp("trained")
    paths = write_photos(base / "photos"), base / "run", base / "cache"
    return Run(*paths, train(*paths))


@pytest.fixture
def photos(trained, tmp_path):
    """Thirty photos in three classes, free to change."""
    return shutil.copytree(trained.photos, tmp_path / "photos")
