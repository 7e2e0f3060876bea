"""What the commands that write a folder share: their ranks, their folder and their workspace."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from omegaconf import DictConfig, OmegaConf

from fvsvm import _ranks
from fvsvm._commands.arguments import command_line
from fvsvm._commands.config import RunCommand, cache_path
from fvsvm._commands.literals import literal
from fvsvm._errors import SharedError
from fvsvm._files import user_path
from fvsvm._formats import STATE
from fvsvm._progress import Stopwatch
from fvsvm.data._manifest import Manifest
from fvsvm.data._tolerance import Tolerance
from fvsvm.pipeline._earlier import State
from fvsvm.pipeline._reporting import write_result
from fvsvm.pipeline._result import Result
from fvsvm.pipeline._run_folder import RunFolder
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._cache import Cache

T = TypeVar("T")


class Job:
    """One run of the command ``name``, on one rank."""

    folder: RunFolder

    def __init__(
        self, name: str, config: DictConfig, command: RunCommand, device: torch.device
    ) -> None:
        self._name, self._config, self._command, self.device = name, config, command, device
        self.stopwatch = Stopwatch()

    def on_every_rank(self, prepare: Callable[[], T]) -> T:
        """If one rank is refused, all end with its error."""
        with _ranks.together():
            return prepare()

    def place(
        self,
        manifest: Manifest,
        title: str,
        run_id: str,
        files: Sequence[str],
        *,
        optional: Sequence[str] = (),
    ) -> RunFolder:
        """Choose the folder for the run named ``run_id``, which works on ``manifest``.

        ``optional`` files are those that only some runs of this command write.
        """
        if _ranks.count() > 1 and len(set(_ranks.gather(manifest.listing()))) > 1:
            raise SharedError("The ranks find different samples: give every machine the same data.")
        run_id, given = _ranks.agree(run_id), self._command.output_dir
        path = user_path(given) if given else Path("runs", f"{title}-{run_id[:8]}")
        self.folder = RunFolder(
            path, run_id, overwrite=self._command.overwrite, files=files, optional=optional
        )
        self._manifest = manifest
        return self.folder

    def tolerance(self, manifest: Manifest) -> Tolerance:
        """For the unreadable files among the samples that are in a split."""
        return Tolerance(len(manifest.used_rows()), self._command.max_unreadable)

    @contextmanager
    def workspace(
        self, vectors: str | None = None, *, callbacks: object = None, checkpoint_share: float = 1
    ) -> Iterator[Workspace]:
        """``vectors`` names those that the run needs, if other runs may have made them."""
        command, folder = self._command, self.folder
        workspace = Workspace(
            self.device,
            Cache(cache_path(command.cache_dir), vectors or folder.run_id, command.cache_limit),
            tolerance=self.tolerance(self._manifest),
            stopwatch=self.stopwatch,
            output=folder.path,
            check_resources=getattr(command, "check_resources", False),
        )
        run = folder.run_id, str(folder.path.resolve()), callbacks
        with workspace, workspace.resumable(run, checkpoint_share):
            yield workspace

    def write(self, fill: Callable[[dict[str, Path]], dict[str, Any]]) -> dict[str, Any]:
        values = literal(OmegaConf.to_container(self._config, resolve=True))
        return self.folder.write(OmegaConf.to_yaml(values), fill)

    def write_result(
        self, result: Result, manifest: Manifest, state: State | None = None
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
