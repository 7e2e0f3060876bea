"""Held-out samples that are not new to the model, since a copy or their group trained it."""

from collections.abc import Iterator

import numpy as np

from fvsvm._labels import some
from fvsvm.data._manifest import Manifest
from fvsvm.evaluation._metric_names import SPLIT_TITLES, WITHOUT_COPIES
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.evaluation._near_copies import abound, connect
from fvsvm.pipeline._warnings import Caveat, flatters, with_and_without

_TRAINED_WITH = {"test": ["train", "val"], "val": ["train"]}


class Leaks:
    """Those of the samples that a ``card`` scores in a ``split`` of the manifest."""

    def __init__(
        self, manifest: Manifest, split: str, card: Scorecard, seen: np.ndarray | None = None
    ) -> None:
        """``seen`` are the ids that trained the model, unless the manifest's splits tell."""
        self._manifest, self._split, self._card = manifest, split, card
        count, ids = len(manifest.samples), card.data.ids
        if split == "cv" and manifest.folds is not None:
            self._sides = manifest.folds + 1
        else:
            self._sides = np.zeros(count, int)  # 0 is neither, 1 has trained, and 2 is scored
            self._sides[ids] = 2
            self._sides[
                np.isin(manifest.splits, _TRAINED_WITH[split]) if seen is None else seen
            ] = 1
        is_loose, is_close = (
            self._crosses(connect(np.arange(count), manifest.copies[:stop]), ids)
            for stop in (None, manifest.close_copies)
        )
        self.is_copy = is_close | (is_loose & abound(is_loose, card.labels.strata()))
        self.is_akin = np.zeros(len(ids), bool)
        if manifest.groups is not None:
            self.is_akin = self._crosses(manifest.groups, ids)
        self.is_seen = np.isin(ids, () if seen is None else seen)

    def pairs(self) -> np.ndarray:
        """Return the near-copies (P, 2) that cross the split, the held-out sample first."""
        sides = self._sides[pairs := self._manifest.copies]
        crosses = sides.all(1) & (sides[:, 0] != sides[:, 1])
        crosses &= np.isin(pairs, self._card.data.ids[self.is_copy]).any(1)
        return np.where(sides[:, :1] > sides[:, 1:], pairs, pairs[:, ::-1])[crosses]

    def clean_card(self) -> dict[str, Scorecard]:
        """Return the card of the other samples under its name, or none if nothing leaks."""
        is_known = self.is_copy | self.is_akin | self.is_seen
        return {self._split + WITHOUT_COPIES: self._card.part(~is_known)} if is_known.any() else {}

    def warnings(self) -> Iterator[Caveat]:
        card, is_akin = self._card, self.is_akin & ~self.is_seen
        whole = f"of the {card.count:,} {SPLIT_TITLES[self._split]} samples"
        if self.is_seen.any():
            yield Caveat(
                "trained_on",
                f"The model was trained on {self.is_seen.sum():,} of these {card.count:,} samples, "
                f"or on copies of them. {with_and_without(card, self.is_seen)}",
            )
        if is_akin.any() and (groups := self._manifest.groups) is not None:
            names = [
                self._manifest.group_names[g] for g in np.unique(groups[card.data.ids[is_akin]])
            ]
            yield Caveat(
                "shared_groups",
                f"{is_akin.sum():,} {whole} share a group with the training data ({some(names)}). "
                f"{with_and_without(card, is_akin)}",
            )
        if flatters(card, is_copy := self.is_copy & ~is_akin & ~self.is_seen):
            place = "another fold" if self._split == "cv" else "the training data"
            yield Caveat(
                "leak",
                f"{is_copy.sum():,} {whole} have a near-copy in {place}. "
                f"{with_and_without(card, is_copy)}",
            )

    def _crosses(self, groups: np.ndarray, ids: np.ndarray) -> np.ndarray:
        """Whether each of these samples has its group on another side too."""
        (used,) = self._sides.nonzero()
        met = np.unique(groups[used] * (self._sides.max() + 1) + self._sides[used])
        return np.bincount(met // (self._sides.max() + 1), minlength=len(groups))[groups[ids]] > 1


def conflicts_in(manifest: Manifest) -> np.ndarray:
    """Return the near-copies (P, 2) whose labels differ."""
    signatures = manifest.labels().signatures()[manifest.copies]
    return manifest.copies[signatures[:, 0] != signatures[:, 1]]
