"""Kill a training run at random moments, run it again, and compare with the unbroken model.

    python benchmarks/kills.py PHOTOS [--kills 50] [--ranks 1] [key=value ...]

It takes 480 photos of 16 classes through every stage, with shards of 64 rows. Each attempt is a
fork of this process, so that no time goes to imports.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import socket
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path
from typing import Any

import scipy.optimize  # noqa: F401

import fvsvm._commands.train  # noqa: F401
from fvsvm._commands.entry import main as run_command
from fvsvm.data._folder import Folder
from fvsvm.features import _em, _vocabulary
from fvsvm.features._encoder import Encoder
from fvsvm.pipeline._run_folder import RunFolder
from fvsvm.store import _pq, _shards
from fvsvm.training import _lightning  # noqa: F401
from fvsvm.training._trial import Trial

SETTINGS = (
    "data=folder data.root=photos output_dir=run cache_dir=cache threads=1 features=fv_small "
    "features.gaussians=4 features.pca_dim=32 features.max_pixels=10000 compression=pq "
    "features.vocabulary_descriptors=100000 sgd.max_epochs=60 trainer.accelerator=cpu"
)
UNITS = {
    "draw": (_vocabulary, "_draw"),
    "EM step": (_em, "_maximisation"),
    "photo": (Encoder, "forward"),
    "shard": (_shards, "_write"),
    "pass": (Trial, "begin_epoch"),
    "writing": (RunFolder, "write"),
}


def record(unit: str, owner: Any, name: str) -> None:
    function = getattr(owner, name)

    def recorded(*arguments: Any, **keywords: Any) -> Any:
        with Path(f"units-{os.environ.get('LOCAL_RANK', 0)}").open("a") as file:
            file.write(f"{unit}\n")
        return function(*arguments, **keywords)

    setattr(owner, name, recorded)


def start(arguments: list[str], ranks: int) -> list[int]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    started = []
    for rank in range(ranks):
        if pid := os.fork():
            started.append(pid)
            continue
        if ranks > 1:
            os.environ.update(address, LOCAL_RANK=str(rank), NODE_RANK="0", WORLD_SIZE=str(ranks))
        for stream in (1, 2):
            os.dup2(os.open("log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        sys.argv[1:], status = [*arguments, f"trainer.devices={ranks}"], 1
        try:
            run_command("train")
            status = 0
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(status)
    return started


def wait(pids: list[int]) -> list[int]:
    return [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in pids]


def units() -> list[str]:
    return Path("units-0").read_text().splitlines() if Path("units-0").exists() else []


def reset() -> None:
    for folder in ("run", "cache"):
        shutil.rmtree(folder, ignore_errors=True)
    for file in (*Path().glob("units-*"), Path("log")):
        file.unlink(missing_ok=True)


def link_photos(root: Path) -> None:
    manifest, taken = Folder("folder", root=str(root)).read(), Counter[int]()
    for sample, label in zip(manifest.samples, manifest.labels().values.tolist(), strict=True):
        if label < 16 and taken[label] < 30:
            taken[label] += 1
            Path(f"photos/{label}").mkdir(parents=True, exist_ok=True)
            Path(f"photos/{label}/{taken[label]}.jpg").symlink_to(sample.path)


def main(options: argparse.Namespace, more: list[str]) -> None:
    arguments, lots = [*SETTINGS.split(), *more], random.Random(0)
    _shards.SHARD_ROWS, _pq._COLUMNS, _pq._BLOCKS_IN_A_SHARD = 64, 128, 2
    for unit, (owner, name) in UNITS.items():
        record(unit, owner, name)
    link_photos(options.photos)
    for _ in range(2):  # the first may compile the kernels
        reset()
        began = time.perf_counter()
        assert not any(wait(start(arguments, options.ranks))), Path("log").read_text()
    seconds, needed = time.perf_counter() - began, Counter(units())
    expected = Path("run/model.safetensors").read_bytes()
    print(f"Unbroken: {seconds:.1f} s, {dict(needed)}", flush=True)

    stages, repeated, equal = Counter[str](), Counter[str](), 0
    while stages.total() < options.kills:
        reset()
        pids = start(arguments, options.ranks)
        time.sleep(lots.uniform(0, seconds))
        number = lots.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
        for pid in pids:
            os.kill(pid, number)
        if not any(wait(pids)):  # it had finished
            continue
        stages[(units() or ["start"])[-1]] += 1
        assert not any(wait(start(arguments, options.ranks))), Path("log").read_text()
        assert "Traceback" not in Path("log").read_text(), Path("log").read_text()
        equal += Path("run/model.safetensors").read_bytes() == expected
        repeated |= Counter(units()) - needed
    print(f"{equal} of {stages.total()} models equal the unbroken one, byte for byte")
    print(f"Killed after the start of: {dict(stages)}\nRepeated at most: {dict(repeated)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=lambda path: Path(path).absolute())
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--ranks", type=int, default=1)
    given = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        main(*given)
