"""A finished run, as an update finds it. docs/formats.md describes ``update.safetensors``."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fvsvm._formats import FORMAT_VERSION, STATE, run_id_of, training_metrics
from fvsvm._labels import Label
from fvsvm.data._manifest import Sample, fingerprint
from fvsvm.features._encoder import with_prefix
from fvsvm.model._file import FILE_NAME
from fvsvm.model._model import load
from fvsvm.model._tensor_file import read_tensors, write_tensors
from fvsvm.pipeline._identity import name_checksums
from fvsvm.pipeline._result import Result
from fvsvm.pipeline._sample_table import SampleTable
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._codec import Codec
from fvsvm.store._compression import CompressionSettings
from fvsvm.store._keys import find
from fvsvm.store._known_gram import KnownGram
from fvsvm.training._fitted import Linear


@dataclass
class State:
    """What an update needs beside the model. Making one takes all the ranks."""

    header: dict[str, Any]
    tensors: dict[str, Tensor]

    @classmethod
    def of(cls, result: Result, samples: SampleTable, *, run: str, job: str) -> "State":
        """``run`` is the run's name, and ``job`` that under which the cache notes its entries."""
        samples = samples.with_guesses(result.held_out())
        tensors = {f"samples.{name}": each for name, each in samples.tensors().items()}
        for number, (channel, fitted) in enumerate(zip(result.channels, result.fits, strict=True)):
            _, codec = channel.splits.train.vectors.parts[0]
            own = {f"quantizer.{name}": each for name, each in codec.state_dict().items()}
            # Fusion scales the weights in the model, and calibration shifts the bias.
            own |= {"norm": _norm(fitted.weight), "bias": fitted.bias - fitted.shift}
            if fitted.tuned and channel.splits.refit is not None:
                own["tuned.weight"], own["tuned.bias"] = fitted.tuned.plain()
            tensors |= {f"channels.{number}.{name}": each for name, each in own.items()}
        return cls({"format_version": FORMAT_VERSION, "run": run, "job": job}, tensors)

    def save(self, path: Path) -> None:
        write_tensors(path, self.header, self.tensors)


def keep_grams(result: Result, run: str, workspace: Workspace) -> None:
    """In the cache, for an update of the run of this name."""
    for number, fitted in enumerate(result.fits):
        if fitted.gram:
            _kept_gram(run, number, workspace, fitted.gram)


def _kept_gram(
    run: str | None, channel: int, workspace: Workspace, make: Callable[[], Sequence[Tensor]]
) -> list[Tensor]:
    return workspace.fetch_alone("results", ["gram", run, channel], lambda _: list(make()))


class EarlierRun:
    """Building one refuses a folder that cannot be updated. Those of old releases have no state."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.metrics = folder, training_metrics(folder)
        self.model, self._state = load(folder / FILE_NAME), None
        if (folder / STATE).exists():
            state = State(*read_tensors(folder / STATE, "copy it again, or delete it"))
            if state.header["run"] == run_id_of(folder):  # or an old release has replaced its run
                self._state = state

    def is_at(self, path: Path) -> bool:
        return path.exists() and path.samefile(self.folder)

    def fingerprint(self) -> str:
        return fingerprint([Sample("", self.folder / FILE_NAME)])

    @property
    def preset(self) -> str | None:
        """The one that ``features=auto`` chose."""
        compared, update = self.metrics.get("features"), self.metrics.get("update", {})
        return compared["chosen"] if compared else update.get("preset")

    @property
    def job(self) -> str | None:
        return self._state.header["job"] if self._state else None

    def samples(self) -> SampleTable | None:
        if self._state is None:
            return None
        return SampleTable.restore(with_prefix(self._state.tensors, "samples."))

    def selected(self) -> list[dict[str, Any]]:
        """The settings that training chose, for each channel."""
        channels = self.metrics.get("channels") or [self.metrics]
        return [{"precondition": "none"} | each["selected"] for each in channels]  # as in release 1

    def codecs(self, kind: CompressionSettings) -> list[Codec | None]:
        """Each channel's quantizer, if it has one and that was saved."""
        saved = (with_prefix(self._of(n), "quantizer.") for n in range(len(self.model.channels)))
        return [kind.restore(tensors) if tensors else None for tensors in saved]

    def gram(self, number: int, workspace: Workspace) -> KnownGram | None:
        kept = _kept_gram(run_id_of(self.folder), number, workspace, tuple)
        return KnownGram(*kept) if kept else None

    def weights(
        self, number: int, classes: Sequence[Label], *, refits: bool
    ) -> tuple[Linear | None, Linear | None]:
        """One channel's, as SGD left them after and before the refit, with rows for ``classes``.

        Without a state, fusion's scale and the shift of the bias cannot be undone.
        """
        weight, own = self.model.channels[number].weight.cpu(), self._of(number)
        if not (own and (norm := _norm(weight))):
            return None, None
        rows = find(name_checksums(classes), name_checksums(self.model.classes))
        final = _rows_of((weight * (own["norm"] / norm).item(), own["bias"]), rows)
        if "tuned.weight" in own:
            return final, _rows_of((own["tuned.weight"], own["tuned.bias"]), rows)
        has_seen_val = refits and "folds" not in self.metrics and self.metrics["samples"]["val"]
        return final, None if has_seen_val else final

    def _of(self, channel: int) -> Mapping[str, Tensor]:
        return with_prefix(self._state.tensors, f"channels.{channel}.") if self._state else {}


def _norm(weight: Tensor) -> Tensor:
    """Row by row, and on the CPU, so that equal weights give the same number on any device."""
    return torch.tensor(
        np.linalg.norm(np.linalg.norm(weight.numpy(force=True), axis=1).astype(float))
    )


def _rows_of(linear: Linear, rows: np.ndarray) -> Linear:
    """A new class, at -1, starts as the mean of the old ones: no better than any, and no worse."""
    weight, bias = (torch.cat([each, each.mean(0, keepdim=True)])[rows] for each in linear)
    return weight, bias
