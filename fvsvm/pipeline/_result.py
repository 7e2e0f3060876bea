"""What training, evaluation and fusion give, and its form in ``metrics.json``."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fvsvm._formats import FORMAT_VERSION
from fvsvm.data._manifest import Manifest
from fvsvm.data._tolerance import Tolerance
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.model._channels import encoders_of
from fvsvm.model._model import Model
from fvsvm.training._fit import Fitted

_HELD_OUT = ("val", "test")


@dataclass
class Result:
    """``cards`` are the model's by split, and ``alone`` those of each of several channels."""

    model: Model
    cards: dict[str, Scorecard]
    fits: Sequence[Fitted] = ()  # one for each channel, if the model was trained here
    alone: Sequence[Mapping[str, Scorecard]] = ()
    skipped: dict[int, str] = field(default_factory=dict)  # why these ids have no scores
    details: dict[str, Any] = field(default_factory=dict)  # further entries of the metrics

    def metrics(self, manifest: Manifest, seconds: dict[str, float]) -> dict[str, Any]:
        metrics = _summaries(self.cards)
        if self.fits:
            metrics |= _choices(self.fits[0])
        if self.alone:
            metrics["overrides"] = None  # each channel has its own
            channels = self.model.channels
            metrics["channels"] = [
                {"name": encoder.descriptor.name, "share": channel.share}
                | _summaries(cards)
                | _choices(fitted)
                for encoder, channel, cards, fitted in zip(
                    encoders_of(channels), channels, self.alone, self.fits, strict=True
                )
            ]
        return (
            metrics
            | self.details
            | {
                "seconds": seconds,
                "format_version": FORMAT_VERSION,
                "samples": {split: card.count for split, card in self.cards.items()},
                "skipped": list_skipped(manifest, self.skipped),
            }
        )


def find_skipped(
    manifest: Manifest, kept: Mapping[str, np.ndarray], tolerance: Tolerance
) -> dict[int, str]:
    """The reason for each row of these splits that is not among their ``kept`` ids."""
    missing = [np.setdiff1d(manifest.rows(split), ids).tolist() for split, ids in kept.items()]
    return {row: tolerance.reasons[manifest.samples[row].path] for each in missing for row in each}


def list_skipped(manifest: Manifest, skipped: Mapping[int, str]) -> list[dict[str, str]]:
    return [{"path": manifest.samples[row].path, "reason": why} for row, why in skipped.items()]


def ids_of(cards: Mapping[str, Scorecard]) -> dict[str, np.ndarray]:
    return {split: card.data.ids for split, card in cards.items()}


def _summaries(cards: Mapping[str, Scorecard]) -> dict[str, Any]:
    return {split: cards[split].summary() for split in _HELD_OUT if split in cards}


def _choices(fitted: Fitted) -> dict[str, Any]:
    """The settings that were chosen, and the arguments that train with them and no search."""
    keys = {"loss": "loss", "beta": "loss.beta", "epochs": "sgd.max_epochs"}
    overrides = " ".join(
        f"{keys.get(name, f'sgd.{name}')}={str(value).lower().removesuffix('.0')}"
        for name, value in (fitted.selected | {"early_stopping": False}).items()
        if value is not None
    )
    return {"selected": fitted.selected, "overrides": overrides}
