"""Join saved models: weigh them on the data's validation part, and score the result."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fvsvm.data.hierarchy import read_tree
from fvsvm.data.labels import first_few
from fvsvm.data.manifest import Links, Manifest
from fvsvm.data.splits import draw_splits, reproduce_splits, split_provenance
from fvsvm.model.inference import encoders_of
from fvsvm.model.io import TrainedOn
from fvsvm.model.model import (
    Model,
    all_classes,
    expand_to_classes,
    fuse_models,
    hierarchy_of,
    trained_on,
    with_parts,
)
from fvsvm.model.novelty import NOTHING
from fvsvm.pipeline.datasets import ClassIndex, require_hierarchy_fits
from fvsvm.pipeline.evaluate import EvaluationSet, Hashes
from fvsvm.pipeline.identity import record_of
from fvsvm.pipeline.novelty import exact_profiles, held_out_matches
from fvsvm.pipeline.result import Result, find_skipped, ids_of
from fvsvm.pipeline.scoring import accumulator_factory, score_dataset, score_table
from fvsvm.pipeline.vectors import require_aligned
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.logging import log
from fvsvm.svm.calibration import tag_thresholds
from fvsvm.svm.fusion import Fusion, learn_fusion

_SEEN = 0.05  # of the weighed samples. A few copies in another set hardly move the weights
_SCORES = 1 << 23  # of each model, at most, decide the weights


class FusionPlan:
    """The samples on which saved models are weighed and scored.

    Building one refuses whatever can be refused, and does no long work.

    ``manifest`` has the splits that the models were trained under, or else those of ``draw``.
    """

    def __init__(
        self,
        names: Sequence[str],
        models: Sequence[Model],
        listed: Manifest,
        hashes: Hashes,
        draw: dict[str, Any],
    ) -> None:
        self._names, self._models, self._hashes = names, models, hashes
        require_hierarchy_fits(listed)
        self._own = [reproduce_splits(listed, model.origin) for model in models]
        self.manifest, rows = self._split(listed, draw)
        self._scored = self.manifest.with_splits(val=rows, test=self.manifest.rows("test"))
        self._numbering = ClassIndex(self._scored, classes := all_classes(models))
        self._numbering.warn_of_unknown("val", "test")
        self._weighed = (
            self._numbering.dataset("val").known().sample(max(_SCORES // len(classes), 1))
        )
        if not len(self._weighed) or self._weighed.labels.values.max() < 0:
            raise FvsvmError(
                "The data has no validation samples of the models' classes: weigh on other data, "
                "or on the models' own after training them with data.val_fraction above 0."
            )
        if unseen := sorted(set(map(str, classes)) - set(map(str, listed.classes_in(rows)))):
            log.warning(f"The weights come from data that lacks some classes: {first_few(unseen)}")
        refits = [model.origin.get("refit_on", []) for model in models]
        self._refit_on, own = sorted(set().union(*refits)), self.manifest.split_listing_hash("val")
        seen = [
            name
            for name, model, drawn, on in zip(names, models, self._own, refits, strict=True)
            if own in on or (drawn is None and self._has_seen_weighed(model))
        ]
        self._is_held_out = not seen
        if seen:
            log.warning(
                f"The weights stay equal, since the validation samples helped to train "
                f"{first_few(seen)}: train with sgd.refit=false, or weigh on other data"
            )

    def fuse(self, workspace: Workspace) -> tuple[Result, Manifest]:
        """Join the models. Return the result, and the manifest with the splits that were scored."""
        manifest, meters = self._scored, {}
        with workspace.stopwatch.stage("fusion"):
            fusion, matches = self._weigh(workspace)
            origin = split_provenance(self.manifest) | {"refit_on": self._refit_on}
            ids, (kind, sums) = self._weighed.ids, self._hashes
            records = [*map(trained_on, self._models), record_of(manifest, ids, kind, sums[ids])]
            model = fuse_models(self._models, fusion)
            encoders = encoders_of(model.channels)
            profiles = exact_profiles(encoders, self._weighed, manifest, workspace)
            model = with_parts(
                model,
                origin=origin,
                trained_on=TrainedOn.joined(records),
                novelty=profiles.novelty(matches, multilabel=manifest.multilabel),
                hierarchy=self._hierarchy(),
            )
        with workspace.stopwatch.stage("scoring"):
            for split in ("val", "test") if self._is_held_out else ("test",):
                data, new = self._numbering.dataset(split), accumulator_factory(model)
                (meters[split],) = score_dataset(model, split, data, manifest, workspace, new)
        shares = zip(self._names, fusion.shares.tolist(), strict=True)
        details: dict[str, Any] = {} if self._is_held_out else {"val": None}
        details["models"] = [{"name": name, "share": share} for name, share in shares]
        skipped = find_skipped(manifest, ids_of(meters), workspace.tolerance)
        result = Result(model, meters, skipped=skipped, details=details)
        if meters["test"].count:
            self._add_leaks(result)
        return result, manifest

    def _hierarchy(self) -> Links | None:
        """Return the data's hierarchy, or else that of the first model which has one."""
        if tree := self.manifest.hierarchy:
            return read_tree(tree, self._numbering.classes)
        return next(filter(None, map(hierarchy_of, self._models)), None)

    def _has_seen_weighed(self, model: Model) -> bool:
        """Return whether a model's record of its training has many of the weighed samples."""
        seen = EvaluationSet.of(
            model, self._scored.with_splits(test=self._weighed.ids), self._hashes
        ).seen
        return seen is not None and np.isin(self._weighed.ids, seen).mean() > _SEEN

    def _add_leaks(self, result: Result) -> None:
        """Note what any of the models knew of the test samples."""
        tests = [
            EvaluationSet.of(m, self._scored, self._hashes, own)
            for m, own in zip(self._models, self._own, strict=True)
        ]
        found = (w for m, test in zip(self._models, tests, strict=True) for w in test.warnings(m))
        seen = np.concatenate([self._weighed.ids, *(t.seen for t in tests if t.seen is not None)])
        result.warnings = list(dict.fromkeys(found))
        near = np.concatenate([seen, *(t.near for t in tests if t.near is not None)])
        result.leaks = [
            EvaluationSet(self._scored, seen, near=near).leaks(result.model, result.meters["test"])
        ]

    def _split(self, listed: Manifest, draw: dict[str, Any]) -> tuple[Manifest, np.ndarray]:
        """Return the manifest with its splits, and the rows to weigh on."""
        draws = {n: own for n, own in zip(self._names, self._own, strict=True) if own is not None}
        manifest = next(iter(draws.values()), None) or draw_splits(listed, **draw)
        are_alike = (
            own.draw == manifest.draw and (own.splits == manifest.splits).all()
            for own in draws.values()
        )
        if not all(are_alike):
            raise FvsvmError(
                f"{first_few(list(draws))} split this data differently, so each has trained on "
                "what another held out: train them again with the same seed, fractions and groups, "
                "or use other data."
            )
        if draws or len(listed.rows("val")):
            return manifest, manifest.rows("val")
        return manifest, np.flatnonzero(manifest.splits != "test")

    def _weigh(self, workspace: Workspace) -> tuple[Fusion, Tensor]:
        """Learn each model's share from the weighed samples. Also return their held-out matches."""
        models, classes = self._models, self._numbering.classes
        scored = [score_table(m, "val", self._weighed, self._scored, workspace) for m in models]
        tables, readable = zip(*scored, strict=True)
        require_aligned(self._scored, readable)
        if not len(readable[0]):
            raise FvsvmError("None of the validation samples can be read: check their files.")
        scores = [
            expand_to_classes(t.T, model, classes).T
            for t, model in zip(tables, models, strict=True)
        ]
        fusion = learn_fusion(
            scores,
            [model.calibration.slope for model in models],
            torch.stack(
                [expand_to_classes(torch.ones(len(m.classes)), m, classes) > 0 for m in models]
            ),
            labels := readable[0].labels,
            held_out=self._is_held_out,
        )
        if not self._is_held_out:
            return fusion, NOTHING
        if labels.multilabel:
            thresholds = tag_thresholds(fusion.apply(scores), labels, None)
            fusion = fusion._replace(shifts=fusion.shifts - thresholds)
        return fusion, held_out_matches(fusion.apply(scores), readable[0])
