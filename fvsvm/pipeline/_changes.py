"""How the data differs from an earlier run's, and what that did to the accuracy."""

from typing import Any

import numpy as np

from fvsvm._errors import FvsvmError
from fvsvm.data._manifest import Manifest
from fvsvm.data._settings import SPLITS, UNASSIGNED
from fvsvm.data._splits import draw_folds, extend_splits
from fvsvm.evaluation._metrics import Scorecard
from fvsvm.model._trained_on import TrainedOn
from fvsvm.pipeline._identity import name_checksums
from fvsvm.pipeline._sample_table import TEST, SampleTable, split_numbers
from fvsvm.pipeline._warnings import Caveat


class Changes:
    """From the samples of the run called ``name`` to those of ``now``."""

    def __init__(
        self, name: str, before: SampleTable, now: SampleTable, *, are_vectors: bool
    ) -> None:
        self._name, self._before, self._now = name, before, now
        self._match = rows, is_kept = before.match(now)
        self._then = before.take(rows)  # which means nothing for a new sample
        self._is_changed = is_kept & (self._then.contents != now.contents)
        self._is_relabelled = is_kept & (self._then.labels != now.labels)
        self._is_same = is_kept & ~self._is_changed & ~self._is_relabelled
        # Vectors that have all changed may be another network's, which the weights do not suit.
        if not (is_kept & ~(self._is_changed & are_vectors) & (self._then.splits != TEST)).any():
            raise FvsvmError(
                f"None of the samples that trained {name} is in this data: check data.root, or "
                "train a new model."
            )

    def split(self, listed: Manifest, draw: dict[str, Any], folds: int | None) -> Manifest:
        """Each old sample keeps its split, whatever the source says now."""
        held = self._before.splits_for(self._now, self._match, by_name=not listed.matrices)
        if not folds:
            return extend_splits(listed, held, **draw)
        given = extend_splits(listed, held, **draw | {"val_fraction": 0, "test_fraction": 0})
        return draw_folds(given, folds, draw["seed"])

    def table(self, manifest: Manifest) -> SampleTable:
        """Of the ``manifest``'s samples, and then of those that are gone."""
        now = self._now._replace(splits=split_numbers(manifest.splits))
        return now.concat(self._before.gone_from(now))

    def new_ids(self) -> np.ndarray:
        """Of the samples that the earlier weights have not seen as they are now."""
        return np.flatnonzero(~self._is_same)

    def has_removal(self, record: TrainedOn | None) -> bool:
        """Whether any contents are gone that trained or tuned the earlier model."""
        before = self._before
        seen = before.contents[(before.present == 1) & (before.splits != TEST)]
        if record is not None:
            seen = record.samples
        return not np.isin(seen, self._now.contents).all()

    def counts(self) -> dict[str, int]:
        kept = int(self._match.is_kept.sum())
        return {
            "new": len(self._now.names) - kept,
            "changed": int(self._is_changed.sum()),
            "relabelled": int(self._is_relabelled.sum()),
            "removed": int(self._before.present.sum()) - kept,
        }

    def common(self, card: Scorecard) -> np.ndarray:
        """Which (N,) of a card's samples the earlier run held out too, with the same contents."""
        return (self._match.is_kept & ~self._is_changed & (self._then.predicted != 0))[
            card.data.ids
        ]

    def movement(self, card: Scorecard) -> dict[str, Any]:
        """Top-1 before and after on such samples, by today's labels."""
        labels, guesses = card.labels, self._then.predicted[card.data.ids]
        rows, classes = labels.positives()
        was_right = (
            np.bincount(rows, guesses[rows] == name_checksums(labels.names)[classes], len(labels))
            > 0
        )
        is_right = card.column("rank")[:, 0] == 0
        return {
            "metric": "top1",
            "before": was_right.mean().item(),
            "after": is_right.mean().item(),
            "gained": int((is_right & ~was_right).sum()),
            "lost": int((was_right & ~is_right).sum()),
        }

    def warnings(self, listed: Manifest, manifest: Manifest) -> list[Caveat]:
        """Of samples that the source now has in another split than the one that they keep."""
        given = [
            s for s in SPLITS[1:] if s in listed.splits and (s == "test" or not manifest.fold_count)
        ]
        is_odd = (listed.splits != manifest.splits) & (listed.splits != UNASSIGNED)
        is_odd &= np.isin(listed.splits, given) | np.isin(manifest.splits, given)
        if not is_odd.any():
            return []
        first = manifest.samples[np.flatnonzero(is_odd)[0]].path
        return [
            Caveat(
                "kept_splits",
                f"Samples stay in the split that they, a copy or their group had in {self._name}, "
                f"though the data now says otherwise: {is_odd.sum():,}, as {first}.",
            )
        ]
