"""What the commands that write a folder share: that folder, and the workspace of their run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fvsvm.cli.arguments import command_line, literal
from fvsvm.cli.config import RunCommand, cache_path
from fvsvm.cli.schema import build
from fvsvm.data.images.loading import UnreadableLimit
from fvsvm.data.manifest import Manifest
from fvsvm.pipeline.commands import Invocation
from fvsvm.pipeline.earlier_run import UpdateFile
from fvsvm.pipeline.reporting import write_result
from fvsvm.pipeline.result import Result
from fvsvm.pipeline.run_dir import RunDir, RunIdentity
from fvsvm.pipeline.workspace import Workspace, open_workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.clock import NO_DEADLINE, Deadline, Stopwatch
from fvsvm.runtime.errors import FvsvmError, SharedError
from fvsvm.runtime.files import digest, user_path
from fvsvm.runtime.formats import UPDATE_FILE
from fvsvm.store.cache import Cache


class Job:
    """One run of the command ``name``, on one rank."""

    folder: RunDir

    def __init__(
        self, name: str, config: DictConfig, command: RunCommand, device: torch.device
    ) -> None:
        self._name, self._config, self._command, self.device = name, config, command, device
        self.stopwatch = Stopwatch()

    def open_folder(
        self,
        title: str,
        manifest: Manifest,
        inputs: object,
        files: Sequence[str],
        *,
        optional: Sequence[str] = (),
    ) -> RunDir:
        """Return the run's folder: ``output_dir``, or else ``runs/<title>-<hash>``.

        Args:
            title: The start of the default folder's name.
            manifest: The samples that the run works on.
            inputs: Fingerprints of the data and of every other file that the run reads.
            files: The names of the files that it writes, beside its config and its metrics.
            optional: Those that only some runs of this command write.
        """
        if (
            distributed.world_size() > 1
            and len(set(distributed.all_gather(manifest.listing()))) > 1
        ):
            raise SharedError("The ranks find different samples: give every machine the same data.")
        command = self._command
        data_id = distributed.broadcast(digest([self._name, inputs]))
        run_id = distributed.broadcast(digest([data_id, command.result_settings()]))
        given = command.output_dir
        self.folder = RunDir(
            user_path(given) if given else Path("runs", f"{title}-{run_id[:8]}"),
            RunIdentity(run_id, data_id, self._has_same_settings),
            overwrite=command.overwrite,
            files=files,
            optional=optional,
        )
        self._manifest = manifest
        return self.folder

    def _has_same_settings(self, config_file: Path) -> bool:
        """Return whether a saved config, with defaults for the keys it lacks, has this result."""
        try:
            saved = build(type(self._command), OmegaConf.load(config_file))
            return saved.result_settings() == self._command.result_settings()
        except (FvsvmError, OmegaConfBaseException):  # its release had other keys or values
            return False

    def tolerance(self, manifest: Manifest) -> UnreadableLimit:
        """Return the tolerance for unreadable files among the samples that are in a split."""
        return UnreadableLimit(len(manifest.used_rows()), self._command.max_unreadable)

    @contextmanager
    def workspace(
        self,
        cache_job: str | None = None,
        *,
        callbacks: object = None,
        checkpoint_share: float = 1,
        deadline: Deadline = NO_DEADLINE,
    ) -> Iterator[Workspace]:
        """Yield the run's workspace, with its cache and its checkpoints.

        The cache notes the run's entries under ``cache_job``, which defaults to the run's id.
        """
        command, folder = self._command, self.folder
        opened = open_workspace(
            self.device,
            Cache(cache_path(command.cache_dir), cache_job or folder.run_id, command.cache_limit),
            tolerance=self.tolerance(self._manifest),
            stopwatch=self.stopwatch,
            deadline=deadline,
            output=folder.path,
            check_resources=getattr(command, "check_resources", False),
        )
        run = folder.run_id, str(folder.path.resolve()), callbacks
        with opened as plain, plain.resumable(run, checkpoint_share) as workspace:
            yield workspace

    def write(self, fill: Callable[[dict[str, Path]], dict[str, Any]]) -> dict[str, Any]:
        """Write the config, and the files that ``fill`` makes. Return the metrics that it gives."""
        values = literal(OmegaConf.to_container(self._config, resolve=True))
        return self.folder.write(OmegaConf.to_yaml(values), fill)

    def write_result(
        self, result: Result, manifest: Manifest, update_file: UpdateFile | None = None
    ) -> dict[str, Any]:
        """Write a model's result and its report, and return its metrics."""

        def fill(files: dict[str, Path]) -> dict[str, Any]:
            metrics = result.metrics(manifest, self.stopwatch.seconds())
            invocation = Invocation(
                command_line(self._name),
                str(self.folder.path),
                getattr(self._command, "model", None),
                getattr(self._command.source(), "root", None),
            )
            write_result(files, result, manifest, metrics, invocation)
            if update_file:
                update_file.save(files[UPDATE_FILE])
            return metrics

        return self.write(fill)
