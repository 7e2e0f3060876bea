"""The vectors of a folder of photos, from the same cache and splits as `fvsvm.train`."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from platformdirs import user_cache_path

from fvsvm.data._folder import Folder
from fvsvm.data._inputs import ImageInput
from fvsvm.data._splits import draw_splits
from fvsvm.data._tolerance import Tolerance
from fvsvm.features._presets import settings_of
from fvsvm.pipeline._datasets import dataset_of
from fvsvm.pipeline._encoders import EncoderPlan
from fvsvm.pipeline._extraction import Extractor
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._cache import Cache


class Split(NamedTuple):
    x: np.ndarray
    y: np.ndarray

    def __add__(self, other: "Split") -> "Split":
        return Split(*map(np.concatenate, zip(self, other, strict=True)))


def photo_vectors(root: Path, preset: str, splits: str = "train val test") -> list[Split]:
    source = Folder("folder", root=str(root))
    manifest = draw_splits(source.read(), val_fraction=0.2, test_fraction=0.2, seed=0)
    cache, device = Cache(user_cache_path("fvsvm")), torch.device("cpu")
    with Workspace(device, cache, tolerance=Tolerance()) as workspace:
        train = manifest.take(manifest.rows("train"))
        plan = EncoderPlan(settings_of(preset), ImageInput(), train, device)
        (encoder,) = plan.encoders(workspace, seed=0)
        extractor = Extractor(encoder, manifest, workspace)
        sets = [extractor.extract("Vectors", dataset_of(manifest, s)) for s in splits.split()]
    return [Split(d.vectors.read(np.arange(len(d))).numpy(), d.labels.values) for d in sets]
