"""What the stages of a run share: the device, the cache, the checkpoints and the clock."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache as cached
from pathlib import Path
from typing import Any

import torch

from fvsvm.data.images.loading import RaiseOnUnreadable, UnreadableLimit
from fvsvm.data.manifest import Sample
from fvsvm.pipeline.hashing import ContentKeys, SampleKeys
from fvsvm.runtime import distributed
from fvsvm.runtime.checkpoints import NO_CHECKPOINTS, Checkpoints
from fvsvm.runtime.clock import NO_DEADLINE, Deadline, Stopwatch
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import digest, require_writable
from fvsvm.store.cache import Cache, remove_cache_files

_CHECKPOINT_VERSION = 8  # raise it with any change to what training saves


@dataclass(frozen=True)
class Workspace:
    """``open_workspace`` makes one. A stage with its own deadline or checkpoints gets a copy."""

    device: torch.device
    cache: Cache | None  # that outlasts the run
    store: Callable[[], Cache]  # that cache, or else a temporary one
    keys: Callable[[Sequence[Sample]], ContentKeys]  # hashes the samples' contents, each once
    tolerance: UnreadableLimit  # for unreadable samples
    stopwatch: Stopwatch
    deadline: Deadline
    output: Path | None  # the run's folder, if it has one
    check_resources: bool  # whether a run that would not fit is refused
    checkpoints: Checkpoints = NO_CHECKPOINTS

    @contextmanager
    def resumable(self, run: object, share: float) -> Iterator["Workspace"]:
        """Yield a workspace with the checkpoints of ``run``, which stay until the block succeeds.

        SGD may spend a ``share`` of its time on writing them.
        """
        inputs = [_CHECKPOINT_VERSION, run, distributed.world_size()]
        with self.entry("checkpoints", inputs) as entry:
            try:
                yield replace(self, checkpoints=Checkpoints(entry if share else None, share))
            except BaseException:
                if distributed.is_rank_zero() and not any(entry.iterdir()):
                    self.store().discard(entry)
                raise
            distributed.run_on_rank_zero(lambda: self.store().discard(entry))

    @contextmanager
    def entry(self, kind: str, inputs: object) -> Iterator[Path]:
        """Yield the cache's folder for ``inputs``, which another job must wait for meanwhile."""
        cache = self.store()
        name = distributed.broadcast(cache.name_of(inputs))
        with ExitStack() as held:
            distributed.run_on_rank_zero(lambda: held.enter_context(cache.holding(kind, name)))
            yield cache.folder / kind / name

    def fetch(self, kind: str, inputs: object, make: Callable[[Path], Any]) -> Any:
        """Return cached tensors and plain values, or have all ranks ``make`` them together.

        They get a folder for their work in progress, which stays until they have succeeded.
        """
        with self.entry(kind, inputs) as entry:
            kept, work = Checkpoints(entry), entry / "work"
            found = kept.read("result")
            if not all(distributed.all_gather(found is not None)):
                found = make(work)
                distributed.all_gather(None)  # nobody reads the work any longer
                distributed.run_on_rank_zero(lambda: kept.write("result", found))
            distributed.run_on_rank_zero(lambda: _remove_work(work))
        return found

    def fetch_on_rank_zero(
        self, kind: str, inputs: object, make: Callable[[Path | None], Any]
    ) -> Any:
        """Like ``fetch``, for what one rank makes by itself. Without a cache it gets no folder."""
        if self.cache is None:
            return make(None)
        return self.fetch(kind, inputs, lambda at: distributed.run_on_rank_zero(lambda: make(at)))

    def fingerprint(self, samples: Sequence[Sample]) -> str:
        """Return a name for these samples in the cache. Within one run, their names are enough."""
        if self.cache is None:
            return digest([each.name for each in samples])
        return hashlib.sha256(self.keys(samples).keys.tobytes()).hexdigest()

    def note_unreadable(self, reasons: Iterable[tuple[Sample, str]]) -> None:
        """Record unreadable samples. If that makes too many for one rank, it stops them all."""
        with distributed.failing_together():
            for sample, reason in reasons:
                self.tolerance.note(sample.path, reason)


@contextmanager
def open_workspace(
    device: torch.device,
    cache: Cache | None = None,
    *,
    tolerance: UnreadableLimit | None = None,
    stopwatch: Stopwatch | None = None,
    deadline: Deadline = NO_DEADLINE,
    output: Path | None = None,
    check_resources: bool = False,
) -> Iterator[Workspace]:
    """Yield a workspace. Without a ``cache``, stored vectors last as long as the block.

    Without a ``tolerance``, the first unreadable sample raises its error.
    """
    with ExitStack() as exits:

        @cached
        def store() -> Cache:
            if cache:
                return cache
            # Windows cannot remove a shard that is still mapped.
            folder = tempfile.TemporaryDirectory(prefix="fvsvm-", ignore_cleanup_errors=True)
            return Cache(Path(exits.enter_context(folder)))

        tolerance, stopwatch = tolerance or RaiseOnUnreadable(), stopwatch or Stopwatch()
        keys = SampleKeys(cache).of
        workspace = Workspace(
            device, cache, store, keys, tolerance, stopwatch, deadline, output, check_resources
        )
        if cache:
            _require_shared(cache.folder)
            if distributed.is_rank_zero():
                exits.push(lambda error, *_: cache.trim(is_finished=error is None))
            if cache.is_anonymous:  # an entry of checkpoints marks its job as live
                exits.enter_context(workspace.resumable(cache.job, 0))
        yield workspace


def _remove_work(folder: Path) -> None:
    with suppress(OSError):  # Windows cannot remove a shard that is still mapped
        remove_cache_files(folder)


def _require_shared(folder: Path) -> None:
    """Refuse a cache that some rank cannot write in, or that the ranks do not share."""
    with distributed.failing_together():
        require_writable(folder, "cache_dir")
    if distributed.world_size() > 1:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, prefix=".") as own:
            leaders = folder / distributed.broadcast(Path(own.name).name)
            with distributed.failing_together():
                if not leaders.exists():
                    raise FvsvmError(
                        f"Rank {distributed.rank()} does not see the cache of rank 0: set "
                        "cache_dir to a folder that all the machines share."
                    )
