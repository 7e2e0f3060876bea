"""``python -m fvsvm.fuse``: join saved models into one."""

from dataclasses import replace
from typing import Any

from omegaconf import DictConfig

from fvsvm.cli.config import FuseCommand
from fvsvm.cli.job import Job
from fvsvm.cli.schema import build
from fvsvm.cli.summary import format_summary
from fvsvm.model.io import model_checksum
from fvsvm.model.model import load
from fvsvm.pipeline.datasets import require_same_kind
from fvsvm.pipeline.evaluate import hashes_of
from fvsvm.pipeline.fuse import FusionPlan
from fvsvm.pipeline.reporting import PREDICTIONS, REPORT
from fvsvm.runtime.compute import computing
from fvsvm.runtime.formats import MODEL_FILE


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Weigh saved models on the data's validation part, and score the result on its test part."""
    command = build(FuseCommand, config)
    command.require_no_folds("fuse")
    source, job = command.source(), Job("fuse", config, command, command.start())
    models = [load(path, job.device) for path in command.models]
    listed = source.manifest()
    for name, model in zip(command.models, models, strict=True):
        require_same_kind(model, listed, name)
    inputs = [*map(model_checksum, models)], listed.fingerprint(), listed.hierarchy_fingerprint()
    folder = job.open_folder("fused", listed, inputs, [REPORT, MODEL_FILE, PREDICTIONS])

    def fuse() -> dict[str, Any]:
        with job.workspace() as workspace:
            found = command.with_copies(listed, workspace)
            hashes = hashes_of(found, workspace)
            plan = FusionPlan(command.models, models, found, hashes, command.split_arguments())
            workspace = replace(workspace, tolerance=job.tolerance(plan.manifest))
            return job.write_result(*plan.fuse(workspace))

    metrics = folder.run_once(fuse)
    print(format_summary(metrics, folder.path, folder.files))
    return metrics
