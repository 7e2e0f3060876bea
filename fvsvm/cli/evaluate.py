"""``python -m fvsvm.evaluate``: measure a saved model on labelled samples."""

from dataclasses import replace
from typing import Any

from omegaconf import DictConfig

from fvsvm.cli.config import EvaluateCommand
from fvsvm.cli.job import Job
from fvsvm.cli.schema import build
from fvsvm.cli.summary import format_summary
from fvsvm.model.io import model_checksum
from fvsvm.model.model import load
from fvsvm.pipeline.datasets import require_model_takes
from fvsvm.pipeline.evaluate import choose_test, evaluate_model, hashes_of
from fvsvm.pipeline.reporting import PREDICTIONS, REPORT
from fvsvm.runtime import distributed
from fvsvm.runtime.compute import computing


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Score a model on labelled samples. Print and return the metrics."""
    command = build(EvaluateCommand, config)
    source = command.source()
    command.require_no_folds("evaluate")

    with command.ranks() as device:
        job = Job("evaluate", config, command, device)
        with distributed.failing_together():
            model, listed = load(command.model, device), source.manifest()
            require_model_takes(model, listed, command.model)
            inputs = model_checksum(model), listed.fingerprint(), listed.hierarchy_fingerprint()
        folder = job.open_folder("evaluate", listed, inputs, [REPORT, PREDICTIONS])

        def evaluate() -> dict[str, Any]:
            with job.workspace() as workspace:
                found = command.with_copies(listed, workspace)
                hashes, draw = hashes_of(found, workspace), command.split_arguments()
                with distributed.failing_together():
                    test = choose_test(model, found, hashes, command.split, draw)
                workspace = replace(workspace, tolerance=job.tolerance(test.manifest))
                return job.write_result(evaluate_model(model, test, workspace), test.manifest)

        metrics = folder.run_once(evaluate)
        print(format_summary(metrics, folder.path, folder.files))
    return metrics
