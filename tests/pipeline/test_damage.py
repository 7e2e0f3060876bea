"""Files that are cut or overwritten at random are refused or made again, and never misread.

``FVSVM_DAMAGE=10`` makes ten times as many damaged copies.
"""

import os
import random
import shutil
from pathlib import Path

import pytest

import fvsvm
from tests.conftest import run, run_training, train, write_photos

pytestmark = pytest.mark.slow

TIMES = int(os.environ.get("FVSVM_DAMAGE", "1"))
TESTS = Path(__file__).parents[1]
QUICK = "sgd.eta=1", "loss.beta=1", "sgd.max_epochs=2", "overwrite=true"


def damaged(data, lots):
    """Half of the damage falls near an end, where the headers and the checksums are."""
    near = lots.randrange(min(len(data), 1500))
    at = lots.choice([near, len(data) - 1 - near % 40, *lots.sample(range(len(data)), 2)])
    size = lots.randint(1, 64)
    changed = lots.choice(
        [
            data[:at],
            data[:at] + bytes([data[at] ^ 1 << lots.randrange(8)]) + data[at + 1 :],
            data[:at] + lots.randbytes(size) + data[at + size :],
            data[:at] + bytes(size) + data[at + size :],
            data[:at] + lots.randbytes(size) + data[at:],
            data[:at] + data[at + size :],
        ]
    )
    return changed if changed != data else damaged(data, lots)


@pytest.mark.parametrize("model", ["format_1/model.safetensors", "format_2/run/model.safetensors"])
def test_a_damaged_model_is_refused_by_its_name(model):
    data, lots = (TESTS / model).read_bytes(), random.Random(0)
    for _ in range(500 * TIMES):
        Path("hurt.safetensors").write_bytes(damaged(data, lots))
        with pytest.raises(fvsvm.FvsvmError, match=r"hurt\.safetensors"):
            fvsvm.load("hurt.safetensors")


def test_a_damaged_cache_gives_the_same_model():
    """Each round damages a third of the files, so that sound ones are read beside them."""
    photos, lots = write_photos(Path("photos"), per_class=6), random.Random(0)
    train(photos, "run", "sound", *QUICK)
    expected = Path("run/model.safetensors").read_bytes()
    for _ in range(15 * TIMES):
        for folder in ("run", "cache"):
            shutil.rmtree(folder, ignore_errors=True)
        cache = shutil.copytree("sound", Path("cache"))
        files = sorted(path for path in cache.rglob("*") if path.is_file() and path.stat().st_size)
        hurt = lots.sample(files, len(files) // 3 + 1)
        for file in hurt:
            file.write_bytes(damaged(file.read_bytes(), lots))
        result = run_training(photos, "run", cache, *QUICK)
        assert result.status == 0, (hurt, result.err)
        assert Path("run/model.safetensors").read_bytes() == expected, hurt


def test_a_damaged_list_is_refused_or_read_as_it_stands(trained):
    """A list has no checksum, and what is left of it may be a valid one."""
    shutil.copytree(trained.photos, "photos")
    rows = (f"{path},{path.parent.name}\n" for path in sorted(Path("photos").glob("*/[0-3].png")))
    data, lots, statuses = ("path,label\n" + "".join(rows)).encode(), random.Random(0), set()
    given = f"model={trained.folder}", "data=list", "data.train=list.csv", "split=all"
    for _ in range(40 * TIMES):
        Path("list.csv").write_bytes(damaged(data, lots))
        result = run("evaluate", *given, "cache_dir=cache", "output_dir=scored", "overwrite=true")
        assert result.status == 0 or "Error: " in result.err, result.err
        assert "Traceback" not in result.err
        statuses.add(result.status)
    assert statuses == {0, 1}
