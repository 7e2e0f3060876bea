"""A run's folder: whether it holds this run already, and how its files are written safely.

docs/formats.md describes the files.
"""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock, Timeout

from fvsvm.data.labels import first_few
from fvsvm.model.io import read_tensors
from fvsvm.runtime import distributed
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import (
    back_up,
    checksum,
    file_checksum,
    remove_leftovers,
    replacing,
    require_writable,
)
from fvsvm.runtime.formats import CONFIG, METRICS, RUN_MARK, UPDATE_FILE, read_metrics, run_id_of
from fvsvm.runtime.formats import MODEL_FILE as MODEL
from fvsvm.runtime.logging import log, quiet

_LOCK = ".fvsvm-lock"
# These begin comments of the config: its second line, and one at its end for each file.
_DATA_MARK, _CHECKSUM_MARK = "# data ", "# checksum "


class RunIdentity(NamedTuple):
    """What tells one run from another."""

    run_id: str  # a hash of `data_id` and of the settings that decide the result
    data_id: str  # a hash of the samples and the other input files, as they are now
    has_same_settings: Callable[[Path], bool]  # whether a saved config decides the same result


class RunDir:
    """The folder of one run. ``files`` are those that it writes beside its config and metrics."""

    def __init__(
        self,
        path: Path,
        identity: RunIdentity,
        *,
        overwrite: bool,
        files: Sequence[str],
        optional: Sequence[str] = (),
    ) -> None:
        self.path, self.run_id = path, identity.run_id
        self._identity, self._overwrite = identity, overwrite
        self.files = [*files, METRICS, CONFIG]
        # What a run that it replaces may have written, and this one does not.
        self._outdated = [name for name in (*optional, UPDATE_FILE) if name not in files]
        self._damaged: set[str] = set()

    def run_once(
        self, make: Callable[[], dict[str, Any]], is_whole: Callable[[dict[str, Any]], bool] = bool
    ) -> dict[str, Any]:
        """Return the saved metrics if the run is finished, and otherwise those of ``make``.

        ``make`` writes the folder, which no other run can take meanwhile. ``is_whole`` may find,
        from its metrics, that a saved run ended before its time.
        """
        with ExitStack() as held:

            def claim() -> dict[str, Any] | None:
                # A run that was killed at its very end left its lock, which taking it removes.
                has_lock = (self.path / _LOCK).exists() and os.access(self.path, os.W_OK)
                if (metrics := self._finished_metrics()) and is_whole(metrics) and not has_lock:
                    return metrics
                require_writable(self.path, "output_dir")
                held.enter_context(self._locked())
                with quiet(logging.ERROR):  # another may have finished it meanwhile
                    if (metrics := self._finished_metrics()) and is_whole(metrics):
                        return metrics
                self._files_to_replace()
                return None

            if not (metrics := distributed.run_on_rank_zero(claim)):
                return make()
        log.info("This run is already finished. Add overwrite=true to run it again.")
        return metrics

    def present_files(self) -> list[str]:
        """Return the names of the run's files that are in the folder."""
        return [name for name in self.files if (self.path / name).exists()]

    def _holds_any_run(self) -> bool:
        """Return whether fvsvm wrote the config here. A user's own may begin with ``# run`` too."""
        return bool(re.fullmatch("[0-9a-f]{32}", run_id_of(self.path) or ""))

    def _finished_metrics(self) -> dict[str, Any] | None:
        """Return this run's metrics if it is done, or None if it may start. Otherwise, refuse."""
        if not self._holds_any_run():
            return None
        if MODEL not in self.files and (self.path / MODEL).exists():
            raise FvsvmError(f"{self.path} holds a training run: choose another output_dir.")
        if self._overwrite:
            return None
        metrics = read_metrics(self.path)
        self._require_same_run()
        is_complete = {*self.present_files(), UPDATE_FILE} >= {*self.files}  # that is optional
        return metrics if metrics and is_complete and self._has_sound_model() else None

    def _require_same_run(self) -> None:
        """Refuse the folder's run unless it has the same data and the same settings as this one.

        Its id differs once a release has added a key, so its config is compared too, if unedited.
        """
        if run_id_of(self.path) == self.run_id:
            return
        config = (self.path / CONFIG).read_bytes()
        data = re.search(rf"(?m)^{_DATA_MARK}(\w+)", config.decode(errors="replace"))
        is_same_data = data is not None and data[1] == self._identity.data_id
        is_comparable = is_same_data and _is_unedited(config)
        if is_comparable and self._identity.has_same_settings(self.path / CONFIG):
            return
        run = "a run with other settings or data"
        if data is None:
            run = "a run of an earlier release, which may have had other settings or data"
        raise FvsvmError(
            f"{self.path} holds {run}: choose another output_dir, or add overwrite=true to "
            "replace it."
        )

    def _has_sound_model(self) -> bool:
        try:
            if MODEL in self.files:
                read_tensors(self.path / MODEL, "")
        except FvsvmError:
            log.warning(f"{self.path / MODEL} is damaged, and is made again")
            self._damaged.add(MODEL)
            return False
        return True

    def _files_to_replace(self) -> dict[str, bool]:
        """Return the files that must give way, each with whether it is surely as it was written.

        Refuse a file that no run wrote here, or that was edited since. Neither can be told of a
        damaged model, nor in a run without checksums, as those of releases 1 and 2 are.
        """
        is_run = self._holds_any_run()
        names = dict.fromkeys([METRICS, *self._outdated * is_run, *self.files])  # the config last
        present = [name for name in names if os.path.lexists(self.path / name)]
        config = (self.path / CONFIG).read_bytes() if is_run else b""
        written = _checksums_in(config)
        if is_run and not written:
            return dict.fromkeys(present, False)
        found = {name: file_checksum(self.path / name) for name in present if name in written}
        is_same = {name: found.get(name) == written.get(name, "") for name in present}
        if found.get(CONFIG):
            is_same[CONFIG] = _is_unedited(config)
        if others := [name for name in present if not (is_same[name] or name in self._damaged)]:
            raise FvsvmError(
                f"{self.path} holds files that fvsvm did not write, or that were edited "
                f"({first_few(others)}): move them away, or choose another output_dir."
            )
        return is_same

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Keep other runs out of the folder, and remove it afterwards if it is new and empty."""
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
        """Write the run's files on the first rank, and return its metrics.

        ``fill`` gets a temporary path for each file, writes them, and returns the metrics. Then the
        files move in: the config first, and the metrics last.
        """

        def write() -> dict[str, Any]:
            with ExitStack() as stack:
                last_to_first = [METRICS, *(name for name in self.files if name != METRICS)]
                aside = {n: stack.enter_context(replacing(self.path / n)) for n in last_to_first}
                metrics = fill(aside)
                aside[METRICS].write_text(json.dumps(metrics, indent=2) + "\n")
                ids = f"{RUN_MARK}{self.run_id}\n{_DATA_MARK}{self._identity.data_id}\n"
                text = (ids + config).encode("utf-8", "backslashreplace")
                text += b"".join(
                    _checksum_line(file_checksum(aside[n]), n) for n in aside if n != CONFIG
                )
                aside[CONFIG].write_bytes(text + _checksum_line(checksum(text), CONFIG))
                # All go first, so that a kill leaves no file beside a config that does not list it.
                for name, is_unedited in self._files_to_replace().items():
                    (Path.unlink if is_unedited else back_up)(self.path / name)
            return metrics

        return distributed.run_on_rank_zero(write)


def _checksum_line(value: str | None, name: str) -> bytes:
    return f"{_CHECKSUM_MARK}{value} {name}\n".encode()


def _checksums_in(config: bytes) -> dict[str, str]:
    """Return the checksums that end a config, by the names of their files."""
    lines = re.findall(rf"(?m)^{_CHECKSUM_MARK}(\w+) (\S+)", config.decode(errors="replace"))
    return {name: value for value, name in lines}


def _is_unedited(config: bytes) -> bool:
    """Return whether a config has its own checksum, which is that of its other lines."""
    written = _checksums_in(config).get(CONFIG)
    return written == checksum(config.replace(_checksum_line(written, CONFIG), b""))
