import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.stats import binomtest, ttest_rel

from fvsvm.runtime.files import CONF
from fvsvm.store.dataset import Splits
from fvsvm.studies.features import hashed
from fvsvm.studies.lab import Lab
from fvsvm.studies.registry import STUDIES
from tests.conftest import TINY, run
from tests.problems import blobs, dataset

X, Y = blobs(600, 4, 32, signal=0.6)
VECTORS = "data=vectors data.root=set.npz"
PHOTOS = "data=folder data.root={photos} " + " ".join(TINY[:5])
# Each study's arguments, and the rows of its table.
SMALL = {
    "solvers": (f"{VECTORS} study.per_class=[50] study.repeats=1 study.costs=[1,10]", 4),
    "beta": (f"{VECTORS} study.betas=[1,2]", 3),
    "regularisation": (VECTORS, 3),
    "replacement": (f"{VECTORS} study.repeats=2", 2),
    "gaussians": ("study.sigmas=[0.1] study.per_class=50 study.repeats=1", 4),
    "classes": (f"{VECTORS} study.classes=[2,100] study.repeats=1", 8),
    "compression": (f"{VECTORS} study.ratios=[1,4,16]", 6),
    "dimension": (f"{PHOTOS} study.gaussians=[2] study.words=null sgd.eta=1", 5),
    "normalisation": (f"{PHOTOS} study.descriptors=[sift] sgd.eta=1", 5),
    "samples": (f"{VECTORS} study.per_class=[8] study.repeats=4", 4),
}


@pytest.fixture(autouse=True)
def _vectors(_isolated):
    np.savez("set.npz", x=X, y=Y)


def study(name, *more, photos=None):
    given = SMALL[name][0].format(photos=photos).split()
    common = "sgd.max_epochs=4", "cache_dir=cache", "output_dir=out", "trainer.accelerator=cpu"
    return run("study", f"study={name}", *given, *common, *more)


def table(name):
    with Path("out", name).open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_every_study_has_a_config_and_a_test():
    assert {path.stem for path in CONF.glob("study/*.yaml")} == STUDIES.keys() == SMALL.keys()


@pytest.mark.parametrize("name", sorted(SMALL.keys() - {"samples"}))
def test_a_study_writes_its_table_and_figure(name, trained):
    result = study(name, photos=trained.photos)
    assert result.status == 0, result.err
    accuracies = [float(row["top1"]) for row in table("table.csv")]
    assert len(accuracies) == SMALL[name][1]
    assert np.median(accuracies) > 80  # chance is at most 50
    assert name != "gaussians" or accuracies == [100] * 4
    assert name != "solvers" or np.ptp(accuracies) < 6
    assert np.ptp(np.asarray(Image.open("out/figure.png"))[..., :3], axis=2).max() > 100


def test_a_study_goes_on_from_its_trials_and_tests_their_differences(monkeypatch):
    fit, fits = Lab.fit, []

    def counted(*arguments, **settings):
        fits.append(None)
        if len(fits) == 7:
            raise KeyboardInterrupt
        return fit(*arguments, **settings)

    monkeypatch.setattr(Lab, "fit", counted)
    assert (study("samples").status, study("samples").status) == (130, 0)
    assert len(fits) == len(table("trials.csv")) + 1 == 17
    for row in table("significance.csv"):
        first, second = (
            np.array([float(t["top1"]) for t in table("trials.csv") if t["loss"] == row[side]])
            for side in ("first", "second")
        )
        wins, unequal = (first > second).sum(), (first != second).sum()
        assert float(row["sign_test"]) == pytest.approx(binomtest(wins, unequal).pvalue, rel=1e-3)
        assert float(row["t_test"]) == pytest.approx(ttest_rel(first, second).pvalue, rel=1e-2)


def test_compression_leaves_out_what_the_data_is_too_small_for():
    np.savez("set.npz", x=X[:200], y=Y[:200])
    assert "The ratio 16 is left out" in study("compression").err
    assert [row["ratio"] for row in table("table.csv")] == ["1", "4"] * 2


def test_solvers_are_timed_again_on_request():
    times = []
    for _ in range(2):
        assert study("solvers", "overwrite=true").status == 0
        times.append({row["seconds"] for row in table("trials.csv")})
    assert not times[0] & times[1]


def test_hashing_keeps_products_on_average():
    x = np.random.default_rng(0).random((2, 4096), np.float32)
    data = dataset(x, np.arange(2))
    sets = [hashed(Splits(data, data, test=data), 4, seed).test for seed in range(20)]
    folded = [each.vectors.read(np.arange(2)) for each in sets]
    assert folded[0].shape == (2, 1024)
    assert np.mean([a @ b for a, b in folded]) == pytest.approx(x[0] @ x[1], rel=0.03)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "one of solvers"),
        ("study=samples study.repeats=1", "2 or more"),
        ("study=beta study.betas=[0]", "above 0"),
        ("study=samples study.per_class=5", "per_class=5 is not possible: use a list"),
        ("study=samples study.per_class=[a]", "each entry a whole number"),
        ("study=beta features.mirror=true", "leave out features.mirror"),
        ("study=beta data.hierarchy=x", "leave out data.hierarchy"),
        ("study=beta data.val_fraction=0", "needs val samples"),
        (f"study=dimension {VECTORS}", "give photos or bags"),
    ],
)
def test_a_study_that_cannot_run_says_why(arguments, cause):
    result = run("study", *arguments.split(), "cache_dir=cache")
    assert (result.status, len(result.err.splitlines()), cause in result.err) == (1, 1, True)
