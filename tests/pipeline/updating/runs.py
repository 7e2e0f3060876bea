import csv
import hashlib
import json
from pathlib import Path

import numpy as np

from tests.conftest import run


def results(output, *arguments, command="train"):
    result = run(command, f"output_dir={output}", *arguments)
    assert result.status == 0, result.err
    return json.loads(Path(output, "metrics.json").read_text()) | {"said": result.out + result.err}


def update(old, new, *arguments):
    return results(new, f"update={old}", *arguments)


def on_vectors(output, x, y, *arguments, **more):
    save(x, y, **more)
    return results(output, "data=vectors", "data.root=set.npz", "cache_dir=cache", *arguments)


def save(x, y, **more):
    np.savez("set.npz", x=x, y=y, **more)


def rows_of(folder):
    with Path(folder, "predictions.csv").open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def paths_in(folder, *splits):
    """Each as its class's folder and its name."""
    rows = (row for row in rows_of(folder) if row["split"] in splits)
    return {"/".join(Path(row["path"]).parts[-2:]) for row in rows}


def changes(metrics):
    return {k: v for k, v in metrics["update"].items() if v and k not in ("of", "common")}


def contents(folder):
    return {
        path: (hashlib.sha256(path.read_bytes()).digest(), path.stat().st_mtime_ns)
        for path in Path(folder).iterdir()
    }
