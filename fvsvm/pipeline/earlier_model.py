"""What a model's own file keeps of its training, and what a warm start makes of that.

This is all that an update has of a model that was fitted in Python. ``earlier_run.py`` adds what
a run's folder holds.
"""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.images.fingerprints import no_fingerprints
from fvsvm.data.manifest import Manifest
from fvsvm.model.io import TrainingState
from fvsvm.model.model import Model, hierarchy_of, novelty_of, training_state
from fvsvm.model.novelty import NO_ESTIMATE, NOTHING
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.fitting import Inherited, KeptCalibration, Trained
from fvsvm.pipeline.identity import SampleTable, with_repeats_numbered
from fvsvm.pipeline.result import Result
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.logging import log
from fvsvm.store.gram import SavedGram
from fvsvm.store.index import find
from fvsvm.svm.config import AutoSettings
from fvsvm.svm.fusion import Fusion
from fvsvm.training.warm_start import WarmStart


def make_training_state(
    trained: Trained,
    settings: Settings,
    contents: np.ndarray,
    labels: np.ndarray,
    workspace: Workspace,
) -> TrainingState:
    """Return what a model keeps for a warm start.

    ``contents`` and ``labels`` (N,) are checksums of the samples that its weights were trained on.
    A channel's weights times its entry of ``scales`` are as SGD left them, and so is its bias times
    that, less its row of ``shifts``.
    """
    order, scales, shifts = np.lexsort((labels, contents)), [], []
    for channel, fitted in zip(trained.model.channels, trained.fits, strict=True):
        # Fusion scales the weights in the model, and calibration shifts the bias.
        scale = (norm_of(fitted.weight) / norm_of(channel.weight)).nan_to_num(1).item()
        scales.append(scale)
        shifts.append(channel.bias * scale - (fitted.bias - fitted.shift))
    header = {
        "settings": _plain(settings),
        "selected": [each.selected for each in trained.fits],
        "drift": trained.drift,
        "cut_short": bool(workspace.deadline.cuts) or trained.fits[0].stopped_in is not None,
    }
    tensors = {
        "contents": torch.from_numpy(contents[order]),
        "labels": torch.from_numpy(labels[order]),
        "sizes": torch.from_numpy(trained.sizes),
        "matches": trained.matches,
        "scales": torch.tensor(scales, dtype=torch.float64),
        "shifts": torch.stack(shifts).cpu(),
    }
    return TrainingState(header, tensors)


def cache_for_update(result: Result, workspace: Workspace) -> None:
    """Keep each channel's Gram matrix and quantizer in the cache, which spare an update time."""
    if not workspace.cache:
        return
    for number, (channel, fitted) in enumerate(zip(result.channels, result.fits, strict=True)):

        def parts(_: object, channel: Any = channel, basis: Any = fitted.basis) -> dict[str, Any]:
            codec = channel.splits.train.vectors.parts[0][1]
            found = {"quantizer": {name: each.cpu() for name, each in codec.state_dict().items()}}
            return found | {"gram": [*basis.to_save()] if basis and basis.is_worth_keeping else []}

        workspace.fetch_on_rank_zero("results", _cache_key(result.model, number), parts)


class EarlierModel:
    """A ``model`` that is to be continued, which messages call by its ``name``.

    It must have a ``training_state``, unless a subclass has other sources.
    """

    preset: str | None = None  # that `features=auto` chose
    job: str | None = None  # the name under which the cache notes its entries
    corrected: Sequence[int] = ()  # checksums of the names in its `data.corrections`

    def __init__(self, name: str, model: Model) -> None:
        self.name, self.model, self._state = name, model, training_state(model)
        self.hierarchy = hierarchy_of(model)  # which an update keeps, unless it is given another

    @property
    def given(self) -> dict[str, Any]:
        """The settings that it was trained with, as plain values."""
        assert self._state is not None
        return self._state.header["settings"]

    def compression(self, settings: Settings) -> str:
        """Return how an update is to store its vectors. ``auto`` keeps an earlier quantizer."""
        before, today = self.given["compression"]["name"], settings.compression.name
        return before if today == "auto" and before != "none" else today

    def trained_samples(self) -> tuple[np.ndarray, np.ndarray]:
        """Return checksums (N,) of the contents and the labels that its weights have seen."""
        assert self._state is not None
        return self._state.tensors["contents"].numpy(), self._state.tensors["labels"].numpy()

    def samples(self, listed: Manifest, now: SampleTable, workspace: Workspace) -> SampleTable:
        """Return its samples, all of which trained it. Those that are still there get a name."""
        contents, labels = self.trained_samples()
        places = find(
            with_repeats_numbered(contents + labels),
            with_repeats_numbered(now.contents + now.labels),
        )
        names, none = np.r_[now.names, 0][places], np.zeros_like(contents)
        return SampleTable(
            names, contents, labels, none, none, none, none + 1, no_fingerprints(len(none))
        )

    def channels(
        self, settings: Settings, new_ids: np.ndarray, workspace: Workspace
    ) -> list[Inherited]:
        """Return what each channel hands on, or nothing if the settings need a new search."""
        assert self._state is not None
        (header, tensors), today, found = self._state, _plain(settings), []
        is_same = all(today[key] == self.given[key] for key in ("loss", "sgd", "hierarchy"))
        if header["cut_short"] or not is_same:
            cause = "was cut short" if is_same else "had other settings"
            log.info(f"The training of {self.name} {cause}, so this one starts with a search")
            return []
        is_same_codec = today["compression"] == self.given["compression"]
        for number, (_, weight, bias, _) in enumerate(self.model.channels):
            scale, shift = tensors["scales"][number].item(), tensors["shifts"][number]
            start = weight.cpu() * scale, bias.cpu() * scale - shift
            gram, quantizer = self._cached(number, workspace)
            found.append(
                Inherited(
                    header["selected"][number],
                    settings.compression.restore(quantizer)
                    if quantizer and is_same_codec
                    else None,
                    WarmStart(new_ids, self.model.classes, start, start, gram),
                    self._calibration(),
                )
            )
        return found

    def _has_other_costs(self, settings: Settings) -> bool:
        """Return whether the loss is known to have had another hierarchy's costs, or none."""
        return bool(self._state) and self.given["hierarchy"] != _plain(settings)["hierarchy"]

    def _calibration(self) -> KeptCalibration | None:
        """Return what the model learned from held-out scores, if it had any and was not cut."""
        if not self._state:
            return None
        header, tensors = self._state
        if header["drift"] is None or header["cut_short"]:
            return None
        shares = torch.tensor([each.share for each in self.model.channels], dtype=torch.float64)
        gains = 1 / tensors["scales"][:, None].expand_as(tensors["shifts"])
        fusion = Fusion(shares, gains, gains * tensors["shifts"], self.model.calibration)
        novelty = novelty_of(self.model)
        known = (tensors["matches"], novelty.caught) if novelty else (NOTHING, NO_ESTIMATE)
        return KeptCalibration(fusion, tensors["sizes"].numpy(), header["drift"], *known)

    def _cached(
        self, channel: int, workspace: Workspace
    ) -> tuple[SavedGram | None, dict[str, Tensor]]:
        """Return a channel's Gram matrix and its quantizer's tensors, if the cache has them."""
        key = _cache_key(self.model, channel)
        found = workspace.fetch_on_rank_zero("results", key, lambda _: {})
        gram: Sequence[Tensor] = found.get("gram", ())
        return SavedGram(*gram) if gram else None, found.get("quantizer", {})


def norm_of(weight: Tensor) -> Tensor:
    """Return ‖W‖, summed by rows on the CPU, so that it is the same number on any device."""
    rows = np.linalg.norm(weight.numpy(force=True), axis=1)
    return torch.tensor(np.linalg.norm(rows.astype(float)))


def _cache_key(model: Model, channel: int) -> list[object]:
    """Return what names a channel of this model in the cache, wherever the model is kept."""
    _, weight, bias, _ = model.channels[channel]
    return ["update", channel, weight.shape, norm_of(weight).item(), bias.tolist()]


def _plain(settings: Settings) -> dict[str, Any]:
    """Return the settings as a model's file has them. Its encoders stand for the features."""
    sgd = asdict(replace(settings.sgd, refit=True))  # which concerns only a validation split
    keys = {"loss": asdict(settings.loss), "sgd": sgd, "compression": asdict(settings.compression)}
    keys = json.loads(json.dumps(keys, default=str))
    has_costs = keys["loss"].get("cost") == "auto" and not isinstance(settings.loss, AutoSettings)
    hierarchy = settings.hierarchy if has_costs else None
    return keys | {"seed": settings.seed, "mirror": settings.mirrors, "hierarchy": hierarchy}
