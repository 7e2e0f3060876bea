"""``python -m fvsvm.study``: run one of the papers' experiments, for a table and a figure."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from omegaconf import DictConfig

from fvsvm.cli.config import ExtractCommand
from fvsvm.cli.job import Job
from fvsvm.cli.schema import build, build_named
from fvsvm.data.config import SPLITS
from fvsvm.data.manifest import Manifest, check_labels
from fvsvm.data.splits import draw_splits, split_provenance
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import open_csv, write_csv
from fvsvm.runtime.formats import FORMAT_VERSION
from fvsvm.studies.figures import draw_figure
from fvsvm.studies.lab import Findings, Lab, Row, Study
from fvsvm.studies.registry import STUDIES
from fvsvm.training.config import SgdSettings

_TABLES, _FIGURE = ("table.csv", "trials.csv"), "figure.png"


@dataclass
class StudyCommand(ExtractCommand):
    """The settings of ``fvsvm.study``."""

    study: Any
    sgd: Any

    def settings(self) -> tuple[Study, SgdSettings]:
        return build_named(STUDIES, self.study, "study"), build(SgdSettings, self.sgd, "sgd")

    def _groups(self) -> dict[str, Any]:
        study, sgd = self.settings()
        return super()._groups() | {"study": study, "sgd": sgd}


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Run the trials that the cache lacks. Print the table, and return it among the metrics."""
    command = build(StudyCommand, config)
    command.require_no_folds("study")
    study, sgd = command.settings()
    job, features = Job("study", config, command, command.start()), command.feature_settings()
    if features and features.mirror:
        raise FvsvmError("A study trains on the samples as they are: leave out features.mirror.")
    if command.source().hierarchy:
        raise FvsvmError("A study gives all errors the same cost: leave out data.hierarchy.")
    manifest = draw_splits(listed := command.source().samples(), **command.split_arguments())
    inputs = [job.device.type]
    if study.uses_data:
        check_labels(manifest)
        _require_suitable(manifest)
        inputs += [manifest.fingerprint(), command.feature_files_fingerprint()]
    tables = _TABLES + study.other_tables
    folder = job.open_folder(study.name, manifest, inputs, [*tables, _FIGURE])

    def write(files: dict[str, Path], found: Findings) -> dict[str, Any]:
        for name, rows in zip(tables, (found.table, found.trials, *found.others), strict=True):
            _write_table(files[name], rows)
        draw_figure(files[_FIGURE], found.title, found.panels)
        return {
            "format_version": FORMAT_VERSION,
            "study": study.name,
            "table": found.table,
            "seconds": job.stopwatch.seconds(),
        }

    def run_trials() -> dict[str, Any]:
        with job.workspace() as workspace:
            # The cache knows a trial by this name and by its own key. On data, that key has the
            # study's own settings, so that a longer list of them reuses the trials so far.
            drawn, name = manifest, [study.name, asdict(sgd), command.seed, inputs]
            if study.uses_data:
                drawn = draw_splits(
                    command.with_copies(listed, workspace), **command.split_arguments()
                )
                _require_suitable(drawn)
                name += [command.features_fingerprint(), split_provenance(drawn)]
            else:
                name += [asdict(study)]
            found = study.run(Lab(drawn, features, sgd, command.seed, workspace, name))
        return job.write(lambda files: write(files, found))

    metrics = folder.run_once(run_trials)
    print(f"\n{_format_table(metrics['table'])}\n")
    print(f"Files  {folder.path}: {', '.join(folder.files)}")
    return metrics


def _require_suitable(manifest: Manifest) -> None:
    if manifest.multilabel:
        raise FvsvmError("A study needs one label per sample, and these have several.")
    if empty := [split for split in SPLITS if not len(manifest.rows(split))]:
        raise FvsvmError(
            f"A study needs {empty[0]} samples: add some, and keep data.val_fraction and "
            "data.test_fraction above 0."
        )


def _columns(rows: list[Row]) -> list[str]:
    """Return the rows' keys in order, without those of lists such as learning curves."""
    return list({key: 0 for row in rows for key, value in row.items() if type(value) is not list})


def _write_table(path: Path, rows: list[Row]) -> None:
    columns = _columns(rows)
    cells = ([row.get(column) for column in columns] for row in rows)
    with open_csv(path) as file:
        write_csv(
            file,
            columns,
            ([float(f"{c:.6g}") if type(c) is float else c for c in r] for r in cells),
        )


def _format_table(rows: list[Row]) -> str:
    columns = _columns(rows)
    cells = [[row.get(column, "") for column in columns] for row in rows]
    lines = [columns, *([f"{c:.4g}" if type(c) is float else str(c) for c in row] for row in cells)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.rjust, line, widths)) for line in lines)
