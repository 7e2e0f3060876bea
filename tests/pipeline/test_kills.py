"""A run that is killed at a random moment resumes to the unbroken run's model, byte for byte.

``FVSVM_KILLS=50`` raises the number of kills in each test. Half of them fall anywhere in the run,
and the others wait for checkpoints of SGD.
"""

import contextlib
import os
import random
import shutil
import signal
import time
from pathlib import Path

import pytest

from tests.conftest import write_photos
from tests.processes import Job, start_ranks

pytestmark = pytest.mark.slow

KILLS = int(os.environ.get("FVSVM_KILLS", "6"))
# Every stage takes part: the vocabulary, the quantizer, the search, SGD and the refit.
SETTINGS = (
    "data=folder data.root=photos output_dir=run cache_dir=cache threads=1 trainer.accelerator=cpu "
    "features=fv_small features.gaussians=2 features.pca_dim=16 features.em_iterations=5 "
    "features.vocabulary_descriptors=3000 features.scales=1 compression=pq "
    "sgd.max_epochs=30 sgd.min_epochs=30 sgd.refit=true checkpoint_share=1"
)


def saved_checkpoints():
    """Each checkpoint that is in the cache now, with the time at which it was written."""
    found = set()
    for folder, _, names in os.walk("cache/checkpoints"):
        for path in (Path(folder, name) for name in names if not name.startswith(".")):
            with contextlib.suppress(FileNotFoundError):
                found.add((path, path.stat().st_mtime_ns))
    return found


class Attempt:
    """One start of the command, watched through its files."""

    def __init__(self, ranks):
        command = "fvsvm.train", *SETTINGS.split(), f"trainer.devices={ranks}"
        self.jobs = start_ranks(ranks, *command) if ranks > 1 else [Job(*command)]
        self.start, self.checkpoints = time.monotonic(), set()

    @property
    def seconds(self):
        return time.monotonic() - self.start

    def watch(self, seconds=float("inf"), checkpoints=float("inf")):
        """Return after so many seconds or checkpoints, or when the run has written its metrics."""

        def is_due():
            self.checkpoints |= saved_checkpoints()
            has_ended = Path("run/metrics.json").exists()
            return has_ended or self.seconds >= seconds or len(self.checkpoints) >= checkpoints

        self.jobs[0].wait_until(is_due)

    def kill(self):
        """Return whether the first rank was still at work."""
        for job in self.jobs:
            with contextlib.suppress(ProcessLookupError):
                job.signal(signal.SIGKILL)
        statuses = [job.finish()[0] for job in self.jobs]
        return statuses[0] == -signal.SIGKILL

    def finish(self):
        """Return the first rank's messages."""
        ends = [job.finish() for job in self.jobs]
        for status, _, messages in ends:
            assert (status, "Traceback" in messages) == (0, False), messages
        return ends[0][2]


def from_scratch(ranks):
    for folder in ("run", "cache"):
        shutil.rmtree(folder, ignore_errors=True)
    return Attempt(ranks)


def results():
    """The names of the run's files, and the bytes of those that hold no times."""
    names = sorted(path.name for path in Path("run").iterdir())
    return names, [Path("run", n).read_bytes() for n in ("model.safetensors", "predictions.csv")]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_killed_run_resumes_to_the_unbroken_model(ranks):
    write_photos(Path("photos"), per_class=140)  # a product quantizer needs 256 to train on
    from_scratch(ranks).finish()  # may compile the kernels, and so is not the one to time
    unbroken = from_scratch(ranks)
    unbroken.watch()
    seconds, checkpoints = unbroken.seconds, len(unbroken.checkpoints)
    unbroken.finish()
    expected, lots = results(), random.Random(ranks)

    kills = resumed_in_sgd = 0
    while kills < KILLS:
        share = lots.random()
        if kills % 2:
            moment = {"seconds": share * seconds}
        else:
            moment = {"checkpoints": (0.2 + 0.6 * share) * checkpoints}
        attempt = from_scratch(ranks)
        attempt.watch(**moment)
        time.sleep(lots.uniform(0, 0.02))  # or it would always die just after saving
        if not attempt.kill():
            continue
        kills += 1
        resumed_in_sgd += "Going on after pass" in Attempt(ranks).finish()
        assert results() == expected, f"killed after {moment}"
    assert resumed_in_sgd >= max(KILLS // 4, 1)
