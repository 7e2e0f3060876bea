"""Studies of the features, from the XRCE slides: normalisation and compression."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from fvsvm.model.inference import encoders_of
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.logging import log
from fvsvm.store.compression import CompressionSettings
from fvsvm.store.dataset import Dataset, Splits
from fvsvm.store.reader import block_slices
from fvsvm.store.vectors import VectorSet
from fvsvm.studies.figures import Panel
from fvsvm.studies.lab import (
    ACCURACY_TITLE,
    Findings,
    Lab,
    Row,
    Study,
    accuracies,
    map_parts,
    means,
)

_PLAIN = {"power": 1.0, "l2": False, "regions": ["1x1"], "intra": False}
_SWITCHES: dict[str, Row] = {
    "power": {"power": 0.5},
    "L2": {"l2": True},
    "regions": {"regions": ["1x1", "3x1", "2x2"]},
}
_ALL = {key: value for switch in _SWITCHES.values() for key, value in switch.items()}
_CODECS = {1: "none", 4: "sq8", 16: "pq", 32: "pq", 64: "pq"}  # by compression ratio
_BLOCK = 256


@dataclass
class NormalisationStudy(Study):
    """Each improvement of the Fisher vector alone, and all three, by channel and fused."""

    descriptors: list[str]

    def run(self, lab: Lab) -> Findings:
        def train(changes: Row) -> Row:
            result = lab.run_pipeline(descriptors=self.descriptors, **_PLAIN | changes)
            names = [encoder.descriptor.name for encoder in encoders_of(result.model.channels)]
            tests = dict(zip(names, (meters["test"] for meters in result.alone), strict=False))
            tests["fused" if tests else names[0]] = result.meters["test"]
            found = {name: accuracies(meter)["top1"] for name, meter in tests.items()}
            return {"top1": [*found.values()][-1], "by_channel": found}

        trials = []
        for name, changes in {"none": {}, **_SWITCHES, "all three": _ALL}.items():
            key = {"normalisation": name, "descriptors": "+".join(self.descriptors)}
            for channel, top1 in lab.trial(key, partial(train, changes))["by_channel"].items():
                trials.append({"normalisation": name, "channel": channel, "top1": top1})
        panel = Panel(trials, "normalisation", "top1", "channel", "", ACCURACY_TITLE, "kinds")
        return Findings("Normalising the Fisher vector", trials, trials, [panel])


@dataclass
class CompressionStudy(Study):
    """Quantization against feature hashing, at the same number of bytes."""

    ratios: list[int]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            {*self.ratios} <= {*_CODECS}, "study.ratios", self.ratios, "some of 1, 4, 16, 32, 64"
        )

    def run(self, lab: Lab) -> Findings:
        def fit(method: str, ratio: int) -> Row:
            if ratio == 1:
                return lab.fit(lab.data("none"), "ovr")
            if method == "hashing":
                return lab.fit(hashed(lab.data("none"), ratio, lab.seed), "ovr")
            return lab.fit(lab.quantized(_compression(ratio)), "ovr")

        def is_possible(ratio: int) -> bool:
            vectors = lab.data("none").train.vectors
            try:
                _compression(ratio).require_trainable(len(vectors), vectors.dimension)
            except FvsvmError as error:
                log.warning(f"The ratio {ratio} is left out. {str(error).partition(':')[0]}.")
                return False
            return True

        if not (ratios := list(filter(is_possible, sorted(self.ratios)))):
            raise FvsvmError("None of these ratios suits the data: add 1 and 4 to study.ratios.")
        trials = [
            lab.trial({"method": method, "ratio": ratio}, partial(fit, method, ratio))
            for method in ("quantization", "hashing")
            for ratio in ratios
        ]
        table = means(trials, ["method", "ratio"], ["top5"])
        panel = Panel(table, "ratio", "top1", "method", "Times smaller", ACCURACY_TITLE, "steps")
        return Findings("Quantization against hashing", table, trials, [panel])


def _compression(ratio: int) -> CompressionSettings:
    return CompressionSettings(_CODECS[ratio], max(ratio, 16))


def hashed(splits: Splits, ratio: int, seed: int) -> Splits:
    """Apply Weinberger's hash kernel: add each dimension to one of fewer, with a random sign."""
    dimension, random = splits.train.vectors.dimension, np.random.default_rng(seed)
    width = max(dimension // ratio, 1)
    buckets = torch.tensor(random.permutation(dimension) % width)
    signs = torch.tensor(random.choice([-1, 1], dimension), dtype=torch.float32)

    def fold(data: Dataset) -> Dataset:
        rows = np.arange(len(data))
        folded = torch.zeros(len(rows), width)
        for cut in block_slices(len(rows), _BLOCK):
            folded[cut].index_add_(1, buckets, data.vectors.read(rows[cut]).float() * signs)
        return data.with_vectors(VectorSet.of(folded.numpy()))

    return map_parts(splits, fold)
