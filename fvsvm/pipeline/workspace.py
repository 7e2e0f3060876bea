"""Where the stages of a run work: the device, and the cache as the ranks of a job share it."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self, TypeVar

import torch

from fvsvm.data.images.loading import NoTolerance, Tolerance
from fvsvm.data.manifest import Sample
from fvsvm.pipeline.hashing import Keyed, SampleKeys
from fvsvm.runtime import distributed
from fvsvm.runtime.checkpoints import NO_CHECKPOINTS, Checkpoints
from fvsvm.runtime.clock import Forecast
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import digest, require_writable
from fvsvm.runtime.logging import Stopwatch
from fvsvm.store.cache import Cache, remove_own

_TRIALS = "trials 4"  # changes with the search, whose earlier checkpoints would be misread

T = TypeVar("T")


class Workspace:
    """Use it in a ``with`` block. Without a ``cache``, stored vectors last as long as that.

    ``output`` is the run's folder, if it has one. ``check_resources`` refuses a run that would
    not fit. Unless there is a ``tolerance``, the first unreadable sample raises its error.
    """

    def __init__(
        self,
        device: torch.device,
        cache: Cache | None = None,
        *,
        tolerance: Tolerance | None = None,
        stopwatch: Stopwatch | None = None,
        output: Path | None = None,
        check_resources: bool = False,
    ) -> None:
        self.device, self.cache, self.output = device, cache, output
        self.tolerance, self.stopwatch = tolerance or NoTolerance(), stopwatch or Stopwatch()
        self.check_resources, self.checkpoints = check_resources, NO_CHECKPOINTS
        self.forecast = Forecast()  # of the training that is under way
        self._keys = SampleKeys(cache)
        self._exits = ExitStack()
        self._temporary: Cache | None = None

    def __enter__(self) -> Self:
        if self.cache:
            _require_shared(self.cache.folder)
            if self.cache.is_anonymous:  # which makes it live
                self._exits.enter_context(self.resumable(self.cache.job, 0))
        return self

    def __exit__(self, error: object, *_: object) -> None:
        self._exits.close()
        if self.cache and distributed.is_rank_zero():
            self.cache.trim(is_finished=error is None)

    @contextmanager
    def resumable(self, run: object, share: float) -> Iterator[None]:
        """Keep a run's checkpoints until the block succeeds. SGD's get a ``share`` of its time."""
        cache = self._store()
        with self.entry("checkpoints", [_TRIALS, run, distributed.world_size()]) as entry:
            self.checkpoints = Checkpoints(entry, share) if share else NO_CHECKPOINTS
            try:
                yield
            except BaseException:
                if distributed.is_rank_zero() and not any(entry.iterdir()):
                    cache.discard(entry)
                raise
            distributed.run_on_rank_zero(lambda: cache.discard(entry))

    @property
    def is_resumable(self) -> bool:
        return self.checkpoints.folder is not None

    def remember(self, step: object, make: Callable[[], T]) -> T:
        """What ``make`` gives, which is not made again if the run is cut short and goes on."""
        return self.checkpoints.remember(digest(step), make)

    @contextmanager
    def entry(self, kind: str, inputs: object) -> Iterator[Path]:
        """Yield the cache's folder for ``inputs``, which another job must wait for meanwhile."""
        cache = self._store()
        name = distributed.broadcast(cache.name_of(inputs))
        with ExitStack() as held:
            distributed.run_on_rank_zero(lambda: held.enter_context(cache.holding(kind, name)))
            yield cache.folder / kind / name

    def fetch(self, kind: str, inputs: object, make: Callable[[Path], Any]) -> Any:
        """The tensors and plain values that all ranks ``make`` together, made only once.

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

    def fetch_alone(self, kind: str, inputs: object, make: Callable[[Path | None], Any]) -> Any:
        """Likewise for what the first rank makes by itself. Without a cache it gets no folder."""
        if self.cache is None:
            return make(None)
        return self.fetch(
            kind, inputs, lambda work: distributed.run_on_rank_zero(lambda: make(work))
        )

    def alone(self, work: Callable[[], T]) -> T:
        """What the first rank makes or decides by itself, on every rank."""
        return distributed.run_on_rank_zero(work)

    @contextmanager
    def apart(self, name: str) -> Iterator[None]:
        """For a training on the side, whose checkpoints and forecast are not the run's own."""
        before = self.checkpoints, self.forecast
        self.checkpoints = self.checkpoints.within(name)
        try:
            yield
        finally:
            self.checkpoints, self.forecast = before

    def fingerprint(self, samples: Sequence[Sample]) -> str:
        """Name some samples for the cache. Within a single run, their names are enough."""
        if self.cache is None:
            return digest([each.name for each in samples])
        return hashlib.sha256(self.keys(samples).keys.tobytes()).hexdigest()

    def keys(self, samples: Sequence[Sample]) -> Keyed:
        return self._keys.of(samples)

    def note_unreadable(self, reasons: Iterable[tuple[Sample, str]]) -> None:
        """If that makes too many for one rank, it stops them all."""
        with distributed.failing_together():
            for sample, reason in reasons:
                self.tolerance.note(sample.path, reason)

    def _store(self) -> Cache:
        if self.cache:
            return self.cache
        if self._temporary is None:  # Windows cannot remove a shard that is still mapped
            folder = tempfile.TemporaryDirectory(prefix="fvsvm-", ignore_cleanup_errors=True)
            self._temporary = Cache(Path(self._exits.enter_context(folder)))
        return self._temporary


def _remove_work(folder: Path) -> None:
    with suppress(OSError):  # Windows cannot remove a shard that is still mapped
        remove_own(folder)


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
