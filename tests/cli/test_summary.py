"""What a training run prints when it ends."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

from fvsvm.cli.summary import NETWORK_TIP
from tests.conftest import NO_SEARCH, TINY, run, run_training


def last_lines(result):
    assert result.status == 0, result.err
    return result.out.rpartition("\n\n")[2].splitlines()


def test_the_channels_share_a_line_and_their_settings_are_in_the_files(trained):
    both = "features.descriptors=[sift,color]"
    lines = last_lines(run_training(trained.photos, "run", trained.cache, both, *NO_SEARCH))
    sift, color = json.loads(Path("run/metrics.json").read_text())["channels"]
    assert [line.split()[0] for line in lines] == ["Shares", "Seconds", "Files", "Tip"]
    assert lines[0] == f"Shares    {sift['share']:.0%} sift, {color['share']:.0%} color"
    assert "features=dinov2" in lines[-1]
    assert "cnn extra" in lines[-1]
    assert "sgd.eta=1" in color["overrides"].split()


@pytest.mark.parametrize(("bands", "count"), [("null", 0), ("[1,2,3]", 1)])
def test_a_network_is_suggested_only_for_bands_that_it_takes(bands, count):
    for number, image in enumerate(np.random.default_rng(0).random((20, 64, 64, 5), np.float32)):
        (folder := Path("photos", "ab"[number % 2])).mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(folder / f"{number}.tif", image, planarconfig="contig")
    result = run_training("photos", "run", "cache", f"features.bands={bands}", *NO_SEARCH)
    assert last_lines(result).count(NETWORK_TIP) == count


def test_no_network_is_suggested_for_vectors():
    x = np.random.default_rng(0).random((40, 8))
    np.savez("x.npz", x=x, y=np.arange(40) % 2)
    assert NETWORK_TIP not in last_lines(run("train", "data=vectors", "data.root=x.npz"))


def test_no_network_is_suggested_after_an_update_or_a_comparison(trained):
    updated = run("train", f"update={trained.folder}", "output_dir=updated")
    data = "data=folder", f"data.root={trained.photos}", *TINY[1:], *NO_SEARCH
    compared = run("train", *data, "features=auto", "features.presets=[fv_tiny,fv_small]")
    assert NETWORK_TIP not in last_lines(updated) + last_lines(compared)
