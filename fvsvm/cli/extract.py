"""``python -m fvsvm.extract``: write the samples' vectors for other programs."""

import logging
from typing import Any

from omegaconf import DictConfig

from fvsvm.cli.config import ExtractCommand
from fvsvm.cli.job import Job
from fvsvm.cli.schema import build
from fvsvm.cli.summary import format_summary
from fvsvm.data.manifest import Manifest
from fvsvm.data.sources.folder import Folder
from fvsvm.data.splits import draw_splits
from fvsvm.pipeline.extract import GROUPS, extract_all, files_of, write_arrays
from fvsvm.pipeline.plan import plan_extraction
from fvsvm.runtime import distributed
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import quiet


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Write the vector of every readable sample, split after split."""
    command = build(ExtractCommand, config)
    command.require_no_folds("extract")
    source, features = command.source(), command.feature_settings()
    if features is None:
        raise FvsvmError("data=vectors is already extracted: give photos or bags.")

    def drawn(listed: Manifest) -> Manifest:
        return draw_splits(listed, **command.split_arguments())

    with command.ranks() as device:
        job = Job("extract", config, command, device)
        with distributed.failing_together():
            # These splits ignore near-copies, which take the samples' contents to find.
            listed = None
            if not (draft := source.unlabelled() if isinstance(source, Folder) else None):
                draft = drawn(listed := source.samples())
            inputs = draft.fingerprint(), command.feature_files_fingerprint()
        folder = job.open_folder("extract", draft, inputs, files_of(draft), optional=[GROUPS])

        def extract() -> dict[str, Any]:
            with job.workspace() as workspace:
                with quiet(logging.ERROR):  # a refusal need not wait for the near-copies
                    plan_extraction(draft, features, workspace)
                manifest = drawn(command.with_copies(listed, workspace)) if listed else draft
                folder.files = [*dict.fromkeys([*files_of(manifest), *folder.files])]
                encoders, stored = extract_all(manifest, features, command.seed, workspace)
                return job.write(
                    lambda files: write_arrays(files, manifest, encoders, stored, workspace)
                )

        metrics = folder.run_once(extract)
        print(format_summary(metrics, folder.path, folder.files))
    return metrics
