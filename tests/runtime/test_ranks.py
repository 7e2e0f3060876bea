"""Real processes on this machine, against one."""

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

from tests.conftest import TINY, needs_pretend_gpu, run, train
from tests.problems import blobs, several_labels, specimens
from tests.processes import PATIENCE, Job, free_port, start_ranks

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
EXACT = "sgd.dtype=float64 sgd.max_epochs=8 sgd.patience=2 sgd.min_epochs=1"
FIXED = "sgd.eta=0.1 sgd.early_stopping=false sgd.max_epochs=3"
STOPPER = "+callbacks.stop._target_=tests.runtime.several.Stopper"
OWN_STOPPING = (  # which decides at the end of an epoch, after all other callbacks
    "+callbacks.own._target_=lightning.pytorch.callbacks.EarlyStopping "
    "+callbacks.own.monitor=val/top1 +callbacks.own.mode=max +callbacks.own.patience=1"
)
JOBS = {
    **{loss: f"data.root=dense.npz loss={loss} {EXACT}" for loss in ("ovr", "mul", "rnk", "war")},
    **{loss: f"data.root=dense.npz loss={loss} {EXACT}" for loss in ("softmax", "squared_hinge")},
    "auto": f"data.root=marks.npz loss=auto sgd.precondition=standardize {EXACT}",
    "decay": f"data.root=dense.npz loss=mul sgd.weight_decay=auto {EXACT}",
    "minibatch": f"data.root=dense.npz sgd.batch_size=16 loss.beta=2 {EXACT}",
    "gram": f"data.root=wide.npz sgd.precondition=none {EXACT}",
    "marks": f"data.root=marks.npz {EXACT}",
    "pq": f"data.root=narrow.npz compression=pq loss=war {EXACT}",  # too few codes for 3 ranks
    "stopped": f"data.root=dense.npz loss=mul sgd.dtype=float64 sgd.refit=false {FIXED} {STOPPER}",
    "patient": f"data.root=dense.npz loss=mul sgd.eta=0.1 sgd.dtype=float64 {OWN_STOPPING}",
    "folds": f"data.root=groups.npz loss=mul data.folds=2 sgd.dtype=float64 {FIXED}",
    "leak": f"data.root=copies.npz loss=mul sgd.dtype=float64 {FIXED}",
    "update": "data.root=more.npz update={where}/pq",
    "gram_update": "data.root=wider.npz update={where}/gram",
    "float32": f"data.root=dense.npz loss.beta=all {FIXED}",
}
RANKS = {2: list(JOBS), 3: ["ovr", "mul", "rnk", "war", "pq", "float32"]}


def start(*arguments, cwd=None, **variables):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, env=environment, start_new_session=True, **pipes)


def finish(process):
    """It has ended only when all its ranks have closed their output."""
    try:
        out, err = process.communicate(timeout=PATIENCE)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    return process.returncode, re.sub(r"\[Gloo\].*\n", "", out), err  # as torch 2.9 prints


def metrics_of(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def assert_same_run(found, expected, tolerance):
    tensors, wanted = (load_file(Path(each, "model.safetensors")) for each in (found, expected))
    assert tensors.keys() == wanted.keys()
    assert np.abs(wanted["channels.0.weight"]).max() > 1e-3
    for name, values in wanted.items():
        np.testing.assert_allclose(tensors[name], values, rtol=0, atol=tolerance, err_msg=name)
    ours, theirs = metrics_of(found), metrics_of(expected)
    for key in ("selected", "samples", "skipped", "warnings"):
        assert ours[key] == theirs[key]
    for split in ("val", "cv", "test"):
        assert ours.get(split) == pytest.approx(theirs.get(split), abs=1e-6)
    tables = [Path(each, "predictions.csv").read_text().splitlines() for each in (found, expected)]
    ours, theirs = ([line.split(",")[:4] for line in table] for table in tables)
    assert ours == theirs


def arguments_of(name, where):
    common = "data=vectors", "trainer.accelerator=cpu", f"cache_dir={where}/cache"
    return [*common, f"output_dir={where}/{name}", *JOBS[name].format(where=where).split()]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """The jobs under one, two and three ranks."""
    base = tmp_path_factory.mktemp("ranks")
    sets = {
        "dense": blobs(600, dimension=61),
        "wide": blobs(300, dimension=2000, signal=0.06),
        "narrow": blobs(600, dimension=16, signal=0.6),
        "marks": several_labels(),
        "copies": specimens()[:2],
    }
    for name, old in (("more", "narrow"), ("wider", "wide")):
        x, y = sets[old]
        sets[name] = np.r_[x, -x[:20]], np.r_[y, [5] * 20]
    np.savez(base / "groups.npz", **dict(zip(("x", "y", "groups"), specimens(), strict=True)))
    for name, (x, y) in sets.items():
        np.savez(base / f"{name}.npz", x=x, y=y)
    with contextlib.chdir(base):
        for name in JOBS:
            assert run("train", *arguments_of(name, 1)).status == 0
        for ranks, names in RANKS.items():
            lines = [shlex.join(arguments_of(name, ranks)) for name in names]
            for rank in start_ranks(ranks, "tests.runtime.several", ranks, *lines):
                status, _, err = rank.finish()
                assert status == 0, err
    return base


@pytest.mark.parametrize(
    ("name", "ranks"), [(name, n) for n in RANKS for name in RANKS[n] if name != "float32"]
)
def test_ranks_train_the_model_of_one_process(name, ranks, jobs):
    assert_same_run(jobs / f"{ranks}/{name}", jobs / f"1/{name}", 1e-9)


@pytest.mark.parametrize("ranks", [2, 3])
def test_float32_scores_agree_within_two_percent(ranks, jobs):
    x = np.load(jobs / "dense.npz")["x"]
    files = (load_file(jobs / f"{n}/float32/model.safetensors") for n in (ranks, 1))
    found, expected = (x @ f["channels.0.weight"].T + f["channels.0.bias"] for f in files)
    assert np.abs(found - expected).max() < 0.02 * np.abs(expected).max()


def photo_arguments(photos, *more):
    return ["data=folder", f"data.root={photos}", "sgd.dtype=float64", *TINY, *more]


def test_two_torchrun_nodes_share_the_photos(photos):
    (photos / "down/3.png").write_bytes(b"torn")
    (photos / "slanted/8.png").write_bytes(b"")
    more = "compression=sq8", "features.descriptors=[sift,color]"
    options = "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"
    arguments = photo_arguments(photos, *more, "output_dir=two", "cache_dir=cache")
    nodes = [
        start(
            "torch.distributed.run", *options, f"--node-rank={n}", "-m", "fvsvm.train", *arguments
        )
        for n in range(2)
    ]
    (status, out, err), second = map(finish, nodes)
    assert (status, second[0]) == (0, 0), err + second[2]
    assert "on 2 cpu ranks" in err
    assert "lightning" not in err + second[2]  # whose warnings name their file
    assert (out.count("model.safetensors"), second[1]) == (1, "")
    assert len(train(photos, "one", "own cache", "sgd.dtype=float64", *more)["skipped"]) == 2
    assert_same_run("two", "one", 1e-6)  # the fusion's optimiser stops no closer


def test_slurm_tasks_extract_what_one_process_does(photos):
    (photos / "down/3.png").write_bytes(b"torn")
    (photos / "slanted/8.png").write_bytes(b"")
    arguments = "data=folder", f"data.root={photos}", *TINY[:5], "trainer.accelerator=cpu"
    assert run("extract", *arguments, "output_dir=one", "cache_dir=cache-1").status == 0
    shared = {"NTASKS": 2, "NTASKS_PER_NODE": 1, "JOB_NAME": "test", "LOCALID": 0}
    address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    more = "trainer.num_nodes=2", "output_dir=two", "cache_dir=cache-2"
    tasks = []
    for number in range(2):
        slurm = {
            f"SLURM_{k}": str(v) for k, v in (shared | {"PROCID": number, "NODEID": number}).items()
        }
        tasks.append(Job("fvsvm.extract", *arguments, *more, **address, **slurm))
    for status, _, err in list(map(Job.finish, tasks)):
        assert status == 0, err
    np.testing.assert_array_equal(np.load("two/vectors.npy"), np.load("one/vectors.npy"))
    assert metrics_of("two")["skipped"] == metrics_of("one")["skipped"] != []
    assert len(list(Path("cache-2").rglob("*.bin"))) == 2 * len(
        list(Path("cache-1").rglob("*.bin"))
    )


def test_a_refusal_is_printed_once(trained):
    shutil.copytree(trained.folder, "taken")
    more = "trainer.devices=2", "output_dir=taken", "cache_dir=cache"
    status, out, err = finish(start("fvsvm.train", *photo_arguments(trained.photos, *more)))
    assert (bool(status), out) == (True, "")
    assert len(err.splitlines()) == 1, err
    assert "overwrite=true" in err


@needs_pretend_gpu
@pytest.mark.parametrize(
    ("accelerator", "broken", "name", "said"),
    [
        ("gpu", None, "war", "on 2 cuda ranks"),
        ("auto", 1, "rnk", "On rank 1, GPU 0 cannot be used"),
        ("gpu", 1, "mul", "Error: On rank 1, GPU 0 cannot be used"),
    ],
)
def test_ranks_take_their_pretend_devices_together_or_not_at_all(
    accelerator, broken, name, said, jobs
):
    arguments = [each for each in arguments_of(name, "pretend") if "accelerator" not in each]
    with contextlib.chdir(jobs):
        ranks = start_ranks(2, "tests.gpu.ranks", accelerator, broken, *arguments)
        ends = [rank.finish() for rank in ranks]
    (status, _, err), (_, _, second) = ends
    assert (said in err, second) == (True, ""), ends
    assert status == said.startswith("Error")
    if not status:
        assert_same_run(jobs / "pretend" / name, jobs / "1" / name, 1e-9)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="no two CUDA devices")
def test_two_gpus_train_the_model_of_one_process(jobs):
    arguments = [a for a in arguments_of("war", "gpus") if "accelerator" not in a]
    status, _, err = finish(start("fvsvm.train", *arguments, "trainer.devices=2", cwd=jobs))
    assert status == 0, err
    assert_same_run(jobs / "gpus/war", jobs / "1/war", 1e-9)
