"""``python -m fvsvm.study``."""

import dataclasses
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from fvsvm.cli.config import StudyCommand, build, build_named
from fvsvm.cli.job import Job
from fvsvm.cli.recipes import keep_earlier_recipe
from fvsvm.data.config import SPLITS
from fvsvm.data.manifest import Manifest, check_labels
from fvsvm.data.splits import draw_splits, origin_of
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import open_csv, write_csv
from fvsvm.runtime.formats import FORMAT_VERSION
from fvsvm.studies.figures import draw_figure
from fvsvm.studies.lab import Findings, Lab, Row
from fvsvm.studies.registry import STUDIES
from fvsvm.training.config import SgdSettings

_TABLES, _FIGURE = ("table.csv", "trials.csv"), "figure.png"


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Run the trials that the cache lacks. Print the table, and return it among the metrics."""
    keep_earlier_recipe(config)
    command = build(StudyCommand, config)
    command.require_no_folds("study")
    study, sgd = (
        build_named(STUDIES, command.study, "study"),
        build(SgdSettings, command.sgd, "sgd"),
    )
    job, features = Job("study", config, command, command.start()), command.feature_settings()
    if features and features.mirror:
        raise FvsvmError("A study trains on the samples as they are: leave out features.mirror.")
    if command.source().hierarchy:
        raise FvsvmError("A study gives all errors the same cost: leave out data.hierarchy.")
    manifest = draw_splits(listed := command.source().samples(), **command.draw())
    inputs: list[object] = [study.name, sgd.identity(), command.seed, job.device.type]
    if study.uses_data:
        check_labels(manifest)
        _require_fit(manifest)
        inputs += [manifest.fingerprint(), command.features_name()]
    else:
        inputs += [dataclasses.asdict(study)]
    run_id = command.run_id(inputs, dataclasses.asdict(study))
    tables = _TABLES + study.other_tables
    folder = job.place(manifest, study.name, run_id, [*tables, _FIGURE])

    def write(files: dict[str, Path], found: Findings) -> dict[str, Any]:
        for name, rows in zip(tables, (found.table, found.trials, *found.others), strict=True):
            _write(files[name], rows)
        draw_figure(files[_FIGURE], found.title, found.panels)
        return {
            "format_version": FORMAT_VERSION,
            "study": study.name,
            "table": found.table,
            "seconds": job.stopwatch.seconds(),
        }

    def make() -> dict[str, Any]:
        with job.workspace() as workspace:
            drawn = manifest
            if study.uses_data:
                _require_fit(
                    drawn := draw_splits(command.with_copies(listed, workspace), **command.draw())
                )
            name = [inputs, origin_of(drawn)] if study.uses_data else inputs
            found = study.run(Lab(drawn, features, sgd, command.seed, workspace, name))
        return job.write(lambda files: write(files, found))

    metrics = folder.obtain(make)
    print(f"\n{_format(metrics['table'])}\n\nFiles  {folder.path}: {', '.join(folder.files)}")
    return metrics


def _require_fit(manifest: Manifest) -> None:
    if manifest.multilabel:
        raise FvsvmError("A study needs one label per sample, and these have several.")
    if empty := [split for split in SPLITS if not len(manifest.rows(split))]:
        raise FvsvmError(
            f"A study needs {empty[0]} samples: add some, and keep data.val_fraction and "
            "data.test_fraction above 0."
        )


def _columns(rows: list[Row]) -> list[str]:
    return list({key: 0 for row in rows for key, value in row.items() if type(value) is not list})


def _write(path: Path, rows: list[Row]) -> None:
    columns = _columns(rows)
    cells = ([row.get(column) for column in columns] for row in rows)
    with open_csv(path) as file:
        write_csv(
            file,
            columns,
            ([float(f"{c:.6g}") if type(c) is float else c for c in r] for r in cells),
        )


def _format(rows: list[Row]) -> str:
    columns = _columns(rows)
    cells = [[row.get(column, "") for column in columns] for row in rows]
    lines = [columns, *([f"{c:.4g}" if type(c) is float else str(c) for c in row] for row in cells)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
