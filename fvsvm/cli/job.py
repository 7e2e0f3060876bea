"""What the commands that write a folder share: their ranks, their folder and their workspace."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from omegaconf import DictConfig, OmegaConf

from fvsvm.cli.arguments import command_line, literal
from fvsvm.cli.config import RunCommand, cache_path
from fvsvm.data.images.loading import Tolerance
from fvsvm.data.manifest import Manifest
from fvsvm.pipeline.earlier_run import UpdateFile
from fvsvm.pipeline.reporting import write_result
from fvsvm.pipeline.result import Result
from fvsvm.pipeline.run_dir import RunDir
from fvsvm.pipeline.workspace import Workspace, open_workspace
from fvsvm.runtime import distributed
from fvsvm.runtime.clock import NO_DEADLINE, Deadline, Stopwatch
from fvsvm.runtime.errors import SharedError
from fvsvm.runtime.files import user_path
from fvsvm.runtime.formats import STATE
from fvsvm.store.cache import Cache

T = TypeVar("T")


class Job:
    """One run of the command ``name``, on one rank."""

    folder: RunDir

    def __init__(
        self, name: str, config: DictConfig, command: RunCommand, device: torch.device
    ) -> None:
        self._name, self._config, self._command, self.device = name, config, command, device
        self.stopwatch = Stopwatch()

    def on_every_rank(self, prepare: Callable[[], T]) -> T:
        """If one rank is refused, all end with its error."""
        with distributed.failing_together():
            return prepare()

    def place(
        self,
        manifest: Manifest,
        title: str,
        run_id: str,
        files: Sequence[str],
        *,
        optional: Sequence[str] = (),
    ) -> RunDir:
        """Choose the folder for the run named ``run_id``, which works on ``manifest``.

        ``optional`` files are those that only some runs of this command write.
        """
        if (
            distributed.world_size() > 1
            and len(set(distributed.all_gather(manifest.listing()))) > 1
        ):
            raise SharedError("The ranks find different samples: give every machine the same data.")
        run_id, given = distributed.broadcast(run_id), self._command.output_dir
        path = user_path(given) if given else Path("runs", f"{title}-{run_id[:8]}")
        self.folder = RunDir(
            path, run_id, overwrite=self._command.overwrite, files=files, optional=optional
        )
        self._manifest = manifest
        return self.folder

    def tolerance(self, manifest: Manifest) -> Tolerance:
        """For the unreadable files among the samples that are in a split."""
        return Tolerance(len(manifest.used_rows()), self._command.max_unreadable)

    @contextmanager
    def workspace(
        self,
        vectors: str | None = None,
        *,
        callbacks: object = None,
        checkpoint_share: float = 1,
        deadline: Deadline = NO_DEADLINE,
    ) -> Iterator[Workspace]:
        """``vectors`` names those that the run needs, if other runs may have made them."""
        command, folder = self._command, self.folder
        opened = open_workspace(
            self.device,
            Cache(cache_path(command.cache_dir), vectors or folder.run_id, command.cache_limit),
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
        values = literal(OmegaConf.to_container(self._config, resolve=True))
        return self.folder.write(OmegaConf.to_yaml(values), fill)

    def write_result(
        self, result: Result, manifest: Manifest, state: UpdateFile | None = None
    ) -> dict[str, Any]:
        def fill(files: dict[str, Path]) -> dict[str, Any]:
            metrics = result.metrics(manifest, self.stopwatch.seconds())
            title, typed = str(self.folder.path.absolute()), command_line(self._name)
            root = getattr(self._command.source(), "root", None)
            write_result(files, result, manifest, metrics, title=title, command=typed, root=root)
            if state:
                state.save(files[STATE])
            return metrics

        return self.write(fill)
