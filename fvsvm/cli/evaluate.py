"""``python -m fvsvm.evaluate``."""

from dataclasses import replace
from typing import Any

from omegaconf import DictConfig

from fvsvm.cli.config import EvaluateCommand, build
from fvsvm.cli.job import Job
from fvsvm.cli.summary import format_summary
from fvsvm.data.manifest import Manifest
from fvsvm.model.io import model_checksum
from fvsvm.model.model import Model, load
from fvsvm.pipeline.datasets import require_model_takes
from fvsvm.pipeline.evaluate import choose_test, evaluate_model
from fvsvm.pipeline.reporting import PREDICTIONS, REPORT
from fvsvm.runtime.compute import computing


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Score a model on labelled samples. Print and return the metrics."""
    command = build(EvaluateCommand, config)
    source = command.source()
    command.require_no_folds("evaluate")

    def read() -> tuple[Model, Manifest, str]:
        model, listed = load(command.model, job.device), source.manifest()
        require_model_takes(model, listed, command.model)
        data = listed.fingerprint(), listed.hierarchy_fingerprint(), command.split, command.draw()
        return model, listed, command.run_id(model_checksum(model), *data)

    with command.ranks() as device:
        job = Job("evaluate", config, command, device)
        model, listed, run_id = job.on_every_rank(read)
        folder = job.place(listed, "evaluate", run_id, [REPORT, PREDICTIONS])

        def make() -> dict[str, Any]:
            with job.workspace() as workspace:
                found, draw = command.with_copies(listed, workspace), command.draw()
                test = job.on_every_rank(lambda: choose_test(model, found, command.split, draw))
                workspace = replace(workspace, tolerance=job.tolerance(test.manifest))
                return job.write_result(evaluate_model(model, test, workspace), test.manifest)

        metrics = folder.obtain(make)
        print(format_summary(metrics, folder.path, folder.files))
    return metrics
