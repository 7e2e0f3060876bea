"""Stores of product-quantized codes with class structure, and timed passes, for `gpu.py`."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule

from fvsvm.data.labels import Labels
from fvsvm.nn.quantizer import CENTROIDS
from fvsvm.store.codecs.pq import ProductCodec
from fvsvm.store.dataset import Dataset, Splits, sample_rows
from fvsvm.store.shards import Layout, fill_shards
from fvsvm.store.vectors import VectorSet
from fvsvm.svm.config import LossSettings
from fvsvm.training.config import Observers, SgdSettings
from fvsvm.training.fit import FitResult, fit

GROUP = 8
_BLOCK, _HELD_OUT = 256, 64


def write_store(
    folder: Path, count: int, classes: int, dimension: int, signal: float = 0.05
) -> Dataset:
    """Unit vectors, sorted by class. A code is its class's own at the rate ``signal``."""
    random, width = np.random.default_rng(0), dimension // GROUP
    own = random.integers(CENTROIDS, size=(classes, width), dtype=np.uint8)
    labels = np.arange(count) * classes // count

    def rows() -> Iterator[np.ndarray]:
        for start in range(0, count, _BLOCK):
            block = own[labels[start : start + _BLOCK]]
            noise, lots = random.integers(CENTROIDS, size=(2, *block.shape), dtype=np.uint8)
            yield from np.where(lots < signal * CENTROIDS, block, noise)

    shards = fill_shards(folder, Layout(count, width, np.uint8), lambda _: rows())
    centroids = random.standard_normal((width, CENTROIDS, GROUP), np.float32) / dimension**0.5
    codec = ProductCodec(torch.from_numpy(centroids))
    vectors, ids = (
        VectorSet([(codes, codec) for codes in shards.arrays], dimension),
        np.arange(count),
    )
    return Dataset(vectors, Labels.of(labels, range(classes)), ids, ids)


def repeated(data: Dataset, count: int) -> Dataset:
    """A store of ``count`` samples in the same files. Each repeat moves the labels on by one."""
    ids, classes = np.arange(count), data.labels.classes
    parts = [(codes, codec) for _ in ids[:: len(data)] for codes, codec in data.vectors.parts]
    labels = (data.labels.values[ids % len(data)] + ids // len(data)) % classes
    vectors = VectorSet(parts, data.vectors.dimension).take(ids)
    return Dataset(vectors, Labels.of(labels, range(classes)), ids, ids)


class Clock(Callback):
    def __init__(self) -> None:
        self.seconds: list[float] = []

    def on_train_epoch_start(self, *_: object) -> None:
        self.start = time.perf_counter()

    def on_train_epoch_end(self, _: object, module: LightningModule) -> None:
        if module.device.type == "cuda":
            torch.cuda.synchronize()
        self.seconds.append(time.perf_counter() - self.start)


def timed_passes(data: Dataset, device: torch.device, passes: int) -> tuple[list[float], FitResult]:
    """The seconds of each pass of softmax, in the minibatches that a default fit chooses.

    A few samples are held out, or folds would make further passes.
    """
    is_held_out = np.isin(np.arange(len(data)), sample_rows(len(data), _HELD_OUT))
    splits, clock = Splits(data.take(~is_held_out), data.take(is_held_out)), Clock()
    settings = LossSettings("softmax"), SgdSettings(min_epochs=passes, max_epochs=passes)
    fitted = fit(splits, *settings, seed=0, device=device, observers=Observers([clock]))
    return clock.seconds, fitted
