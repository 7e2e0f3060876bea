"""The files of a run. docs/formats.md describes them."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fvsvm.data.labels import first_few
from fvsvm.model.io import FILE_NAME as MODEL
from fvsvm.model.io import read_tensors
from fvsvm.runtime import distributed
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import (
    back_up,
    file_checksum,
    remove_leftovers,
    replacing,
    require_writable,
)
from fvsvm.runtime.formats import CONFIG, MARK, METRICS, STATE, read_metrics, run_id_of
from fvsvm.runtime.logging import log, quiet

_LOCK = ".fvsvm-lock"
_SUM = "# checksum "  # begins a line of the config, before a checksum and the name of its file


class RunDir:
    """Where the run named ``run_id`` goes. The name stands for its settings and its data."""

    def __init__(
        self,
        path: Path,
        run_id: str,
        *,
        overwrite: bool,
        files: Sequence[str],
        optional: Sequence[str] = (),
    ) -> None:
        self.path, self.run_id, self._overwrite = path, run_id, overwrite
        self.files = [*files, METRICS, CONFIG]
        # Of a run that it replaces.
        self._outdated = [name for name in (*optional, STATE) if name not in files]
        self._damaged: set[str] = set()

    def obtain(
        self, make: Callable[[], dict[str, Any]], is_whole: Callable[[dict[str, Any]], bool] = bool
    ) -> dict[str, Any]:
        """The run's metrics: as they stand if it is finished, or else from ``make``.

        That writes the folder, which no other run can take meanwhile. ``is_whole`` may find, from
        its metrics, that a run ended before its time.
        """
        with ExitStack() as held:

            def claim() -> dict[str, Any] | None:
                if (metrics := self._finished()) and is_whole(metrics):
                    return metrics
                require_writable(self.path, "output_dir")
                held.enter_context(self._locked())
                with quiet(logging.ERROR):  # another may have finished it meanwhile
                    if (metrics := self._finished()) and is_whole(metrics):
                        return metrics
                self._replaceable()
                return None

            if not (metrics := distributed.run_on_rank_zero(claim)):
                return make()
        log.info("This run is already finished. Add overwrite=true to run it again.")
        return metrics

    def present(self) -> list[str]:
        return [name for name in self.files if (self.path / name).exists()]

    def _holds_run(self) -> bool:
        """Somebody's own config may begin with the comment ``# run`` too."""
        return bool(re.fullmatch("[0-9a-f]{32}", run_id_of(self.path) or ""))

    def _finished(self) -> dict[str, Any] | None:
        """This run's metrics if it is done, or None if it may start. Otherwise, refuse."""
        if not self._holds_run():
            return None
        if MODEL not in self.files and (self.path / MODEL).exists():
            raise FvsvmError(f"{self.path} holds a training run: choose another output_dir.")
        if self._overwrite:
            return None
        metrics = read_metrics(self.path)
        if run_id_of(self.path) != self.run_id:
            raise FvsvmError(
                f"{self.path} holds a run with other settings or data: "
                "choose another output_dir, or add overwrite=true to replace it."
            )
        is_complete = {*self.present(), STATE} >= {*self.files}
        return metrics if metrics and is_complete and self._has_sound_model() else None

    def _has_sound_model(self) -> bool:
        try:
            if MODEL in self.files:
                read_tensors(self.path / MODEL, "")
        except FvsvmError:
            log.warning(f"{self.path / MODEL} is damaged, and is made again")
            self._damaged.add(MODEL)
            return False
        return True

    def _replaceable(self) -> dict[str, bool]:
        """Return the files that must give way, each with whether it is surely as it was written.

        Refuse a file that no run wrote here, or that was edited since. Neither can be told of a
        damaged model, nor in a run without checksums, as those of releases 1 and 2 are.
        """
        is_run = self._holds_run()
        names = dict.fromkeys([METRICS, *self._outdated * is_run, *self.files])  # the config last
        present = [name for name in names if os.path.lexists(self.path / name)]
        config = (self.path / CONFIG).read_bytes() if is_run else b""
        written = _checksums_in(config)
        if is_run and not written:
            return dict.fromkeys(present, False)
        found = {name: file_checksum(self.path / name) for name in present if name in written}
        if found.get(CONFIG):  # whose checksum is that of its other lines
            found[CONFIG] = _checksum_of(config.replace(_line(written[CONFIG], CONFIG), b""))
        is_same = {name: found.get(name) == written.get(name, "") for name in present}
        if others := [name for name in present if not (is_same[name] or name in self._damaged)]:
            raise FvsvmError(
                f"{self.path} holds files that fvsvm did not write, or that were edited "
                f"({first_few(others)}): move them away, or choose another output_dir."
            )
        return is_same

    @contextmanager
    def _locked(self) -> Iterator[None]:
        new = [each for each in (self.path, *self.path.parents) if not each.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / _LOCK).acquire(timeout=1)
        except Timeout:
            raise FvsvmError(
                f"Another run is at work in {self.path}: wait for it, or choose another output_dir."
            ) from None
        with lock:
            try:
                remove_leftovers(self.path)
                yield
            finally:
                with suppress(OSError):
                    (self.path / _LOCK).unlink()
                    for folder in new:  # unless the run has written something
                        folder.rmdir()

    def write(
        self, config: str, fill: Callable[[dict[str, Path]], dict[str, Any]]
    ) -> dict[str, Any]:
        """``fill`` writes each file at a place aside, on the first rank, and returns the metrics.

        Then the files move in: the config first, and the metrics last.
        """

        def write() -> dict[str, Any]:
            with ExitStack() as stack:
                last_to_first = [METRICS, *(name for name in self.files if name != METRICS)]
                aside = {n: stack.enter_context(replacing(self.path / n)) for n in last_to_first}
                metrics = fill(aside)
                aside[METRICS].write_text(json.dumps(metrics, indent=2) + "\n")
                text = f"{MARK}{self.run_id}\n{config}".encode("utf-8", "backslashreplace")
                text += b"".join(_line(file_checksum(aside[n]), n) for n in aside if n != CONFIG)
                aside[CONFIG].write_bytes(text + _line(_checksum_of(text), CONFIG))
                # All go first, so that a kill leaves no file beside a config that does not list it.
                for name, is_unedited in self._replaceable().items():
                    (Path.unlink if is_unedited else back_up)(self.path / name)
            return metrics

        return distributed.run_on_rank_zero(write)


def _line(checksum: str | None, name: str) -> bytes:
    return f"{_SUM}{checksum} {name}\n".encode()


def _checksums_in(config: bytes) -> dict[str, str]:
    lines = re.findall(rf"(?m)^{_SUM}(\w+) (\S+)", config.decode(errors="replace"))
    return {name: checksum for checksum, name in lines}


def _checksum_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
