"""``python -m fvsvm.extract``."""

import logging
from typing import Any

from omegaconf import DictConfig

from fvsvm.cli.config import ExtractCommand, build
from fvsvm.cli.job import Job
from fvsvm.cli.recipes import keep_earlier_recipe
from fvsvm.cli.summary import format_summary
from fvsvm.data.manifest import Manifest
from fvsvm.data.sources.folder import Folder
from fvsvm.data.splits import draw_splits
from fvsvm.pipeline.extract import GROUPS, extract_all, files_of, write_arrays
from fvsvm.pipeline.plan import plan_extraction
from fvsvm.runtime.compute import computing
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import quiet


@computing()
def run(config: DictConfig) -> dict[str, Any]:
    """Write the vector of every readable sample, split after split."""
    keep_earlier_recipe(config)
    command = build(ExtractCommand, config)
    command.require_no_folds("extract")
    source, features = command.source(), command.feature_settings()
    if features is None:
        raise FvsvmError("data=vectors is already extracted: give photos or bags.")

    def drawn(listed: Manifest) -> Manifest:
        return draw_splits(listed, **command.draw())

    def read() -> tuple[Manifest | None, Manifest, str]:
        """The splits ignore near-copies, until ``make`` has read the samples' contents."""
        listed = None
        if not (manifest := source.unlabelled() if isinstance(source, Folder) else None):
            manifest = drawn(listed := source.samples())
        names = manifest.fingerprint(), manifest.splits.tolist(), command.seed
        return listed, manifest, command.run_id(*names, command.features_name())

    with command.ranks() as device:
        job = Job("extract", config, command, device)
        listed, named, run_id = job.on_every_rank(read)
        folder = job.place(named, "extract", run_id, files_of(named), optional=[GROUPS])

        def make() -> dict[str, Any]:
            with job.workspace() as workspace:
                with quiet(logging.ERROR):  # a refusal need not wait for the near-copies
                    plan_extraction(named, features, workspace)
                manifest = drawn(command.with_copies(listed, workspace)) if listed else named
                folder.files = [*dict.fromkeys([*files_of(manifest), *folder.files])]
                encoders, stored = extract_all(manifest, features, command.seed, workspace)
                return job.write(
                    lambda files: write_arrays(files, manifest, encoders, stored, workspace)
                )

        metrics = folder.obtain(make)
        print(format_summary(metrics, folder.path, folder.files))
    return metrics
