"""``python -m fvsvm.fuse``."""

from typing import Any

from omegaconf import DictConfig

from fvsvm._commands.config import FuseCommand
from fvsvm._commands.job import Job
from fvsvm._commands.schema import build
from fvsvm._commands.summary import format_summary
from fvsvm._compute import computing
from fvsvm._files import digest
from fvsvm.model._file import FILE_NAME, model_checksum
from fvsvm.model._model import load
from fvsvm.pipeline._fusing import FusionPlan
from fvsvm.pipeline._reporting import PREDICTIONS, REPORT


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Weigh saved models on the data's validation part, and score the result on its test part."""
    command = build(FuseCommand, config)
    command.require_no_folds("fuse")
    source, job = command.source(), Job("fuse", config, command, command.start())
    models = [load(path, job.device) for path in command.models]
    plan = FusionPlan(command.models, models, source.manifest(), command.draw())
    manifest = plan.manifest
    names = manifest.fingerprint(), manifest.draw, manifest.hierarchy_fingerprint()
    run_id = digest([list(map(model_checksum, models)), names])
    folder = job.place(manifest, "fused", run_id, [REPORT, FILE_NAME, PREDICTIONS])

    def make() -> dict[str, Any]:
        with job.workspace() as workspace:
            return job.write_result(*plan.fuse(workspace))

    metrics = folder.obtain(make)
    print(format_summary(metrics, folder.path, folder.files))
    return metrics
