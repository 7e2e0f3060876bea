"""Runs whose reports the tests open, and what those reports should agree with."""

import base64
import csv
import json
import re
from pathlib import Path

import numpy as np

from fvsvm.data.labels import Labels
from fvsvm.evaluation.metrics import MetricAccumulator
from fvsvm.evaluation.report.page import render_report
from fvsvm.store.dataset import Dataset
from tests.conftest import run

MARKUP = "<img src=x onerror=document.title=1>&amp;\"'{{7*7}}<!--<script>"
LONG = [
    f"Electrolytic capacitor of the rear power supply, {word}, seen from above" + " again" * 4
    for word in ("bulging", "leaking")
]
CROWD_NAME = "class {} " + "<&>'é" * 100
VECTORS = "data=vectors", "data.root=set.npz", "cache_dir=cache", "sgd.max_epochs=6"


def on_vectors(*arguments, **arrays):
    np.savez("set.npz", **arrays)
    result = run("train", *VECTORS, "output_dir=run", *arguments)
    assert result.status == 0, result.err
    return Path("run").absolute()


def held_out(folder):
    with Path(folder, "predictions.csv").open(encoding="utf-8") as file:
        return [row for row in csv.DictReader(file) if row["split"] == "test" and not row["error"]]


def metrics_of(folder):
    return json.loads(Path(folder, "metrics.json").read_text())


def text_of(folder):
    page = Path(folder, "report.html").read_text("utf-8")
    return " ".join(re.sub(r"(?s)<(style|script).*?</\1>|<[^>]+>", " ", page).split())


def write_made_up_report(names, labels, guesses, in_force=()):
    """Write the report of a model that does not exist, whose thumbnails take 12 kB each."""
    chances = np.random.default_rng(0).random((len(labels), 1))
    meter = MetricAccumulator(Dataset.of(chances, Labels.of(labels, names)))
    found = {"rank": (guesses != labels)[:, None], "predicted": guesses[:, None]}
    meter.extend(found | dict.fromkeys(("score", "confidence", "own"), chances))
    metrics = {"test": meter.summary(), "skipped": [], "several_labels": False}
    metrics |= {"samples": {"test": len(labels)}, "seconds": {"total": 1}}

    class Photos:
        classes, has_pictures = names, True
        path = name = "photos/{}.jpg".format

        def labels(self, samples):
            return labels[samples, None].tolist()

        def corrections(self):
            return list(in_force)

        def thumbnails(self, sides):
            url = f"data:image/jpeg;base64,{base64.b64encode(bytes(9000)).decode()}"
            return (url for _ in sides)

    page = render_report("many", {}, metrics, [], {"test": meter}, Photos())
    Path("report.html").write_text(page, "utf-8")
    return Path.cwd()
