"""How accurate and how quick is training with no settings, beside a user's own script?

    python benchmarks/trainer.py VECTORS [ROW ...] [--threads N] [--loop ETA PASSES]

docs/benchmarks.md says how to fill the folder VECTORS. fvsvm's time includes its search, refit and
calibration. A peer's is that of one run, at settings that were chosen on validation data.
"""

import argparse
import ast
import resource
import tempfile
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import peers
import torch
from sklearn.metrics import average_precision_score, f1_score

from fvsvm import SVMClassifier
from fvsvm.data.labels import Labels
from fvsvm.estimators.arguments import training_settings
from fvsvm.pipeline.channels import ChannelData
from fvsvm.pipeline.config import Settings
from fvsvm.pipeline.fitting import train_channels
from fvsvm.pipeline.workspace import open_workspace
from fvsvm.runtime.compute import computing
from fvsvm.runtime.threads import limit_threads
from fvsvm.store.codecs.pq import ProductCodec
from fvsvm.store.compression import TRAINING_VECTORS
from fvsvm.store.dataset import Dataset, Splits, stratified_sample
from fvsvm.store.vectors import VectorSet

BLOCK = 256
Scores = Iterable[np.ndarray]  # of the test samples, in blocks


class Problem(NamedTuple):
    """Training and test vectors, with class numbers (N,) or a matrix of tags (N, C)."""

    x: np.ndarray
    y: np.ndarray
    test: np.ndarray
    truth: np.ndarray

    def judge(self, name: str, train: Callable[[], Scores]) -> None:
        """Print the accuracy that ``train`` reaches, and its time."""
        start = time.perf_counter()
        blocks = train()
        seconds = time.perf_counter() - start
        if self.truth.ndim == 1:
            is_right = np.concatenate([each.argmax(1) for each in blocks]) == self.truth
            by_class = np.bincount(self.truth, is_right)[(sizes := np.bincount(self.truth)) > 0]
            figure = f"{100 * np.mean(by_class / sizes[sizes > 0]):.2f}"
        else:
            known = self.truth.any(0) & self.y.any(0)
            scores, truth = np.concatenate([*blocks])[:, known], self.truth[:, known]
            figure = f"mAP {100 * average_precision_score(truth, scores):.2f}, "
            figure += f"macro-F1 {f1_score(truth, scores > 0, average='macro'):.3f}"
        print(f"  {name:20} {figure} in {seconds:.2f} s", flush=True)

    def scores(self, weight: np.ndarray, bias: np.ndarray) -> Scores:
        starts = range(0, len(self.test), BLOCK)
        return (self.test[start : start + BLOCK] @ weight.T + bias for start in starts)

    def as_command(self, vectors: VectorSet | None = None, **given: Any) -> Scores:
        """Train as ``fvsvm.train`` does: on stored ``vectors``, with an exact fifth held out."""
        names = range(self.y.max() + 1 if self.y.ndim == 1 else self.y.shape[1])
        exact = Dataset.of(self.x, Labels.of(self.y, names))
        whole = exact.with_vectors(vectors or exact.vectors)
        is_val = ~stratified_sample(exact.labels.strata(), 0, fraction=0.8)
        splits = Splits(whole.take(~is_val), exact.take(is_val), whole)
        svm = SVMClassifier(**given)
        settings = training_settings(svm, np.array(names), multilabel=self.y.ndim == 2)
        with computing(), open_workspace(torch.device("cpu")) as workspace:
            channels = [ChannelData(None, splits)]
            (fitted,) = train_channels(channels, Settings(*settings, 0), workspace).fits
        print(f"  {fitted.selected}")
        return self.scores(fitted.weight.numpy(), fitted.bias.numpy())

    def as_estimator(self, **given: Any) -> Scores:
        svm = SVMClassifier(random_state=0, device="cpu", **given).fit(self.x, self.y)
        print(f"  {svm.selected_}")
        return self.scores(svm.coef_, svm.intercept_)


def extraction(folder: Path) -> Problem:
    """Read what ``fvsvm.extract`` wrote. Its validation samples count as training ones."""
    x, y = np.load(folder / "vectors.npy", "c"), np.load(folder / "labels.npy")
    y = np.unique(y, return_inverse=True)[1] if y.ndim == 1 else y
    count = np.count_nonzero(np.load(folder / "splits.npy") != "test")
    x.sum(0)  # brings the file into the system's cache
    return Problem(x[:count], y[:count], x[count:], y[count:])


def embeddings(path: Path) -> Problem:
    """Read what ``embed.py`` wrote."""
    arrays = np.load(path)
    names, y = np.unique(arrays["y_train"], return_inverse=True)
    return Problem(arrays["x_train"], y, arrays["x_test"], names.searchsorted(arrays["y_test"]))


def gaussians(means: np.ndarray, each: int, tests: int, *, unit: bool = False) -> Problem:
    """Draw ``each`` vectors around every mean, and ``tests`` in all, with a noise of 1."""
    random, parts = np.random.default_rng(1), []
    for y in (np.arange(len(means)).repeat(each), random.integers(len(means), size=tests)):
        x = random.standard_normal((len(y), means.shape[1]), np.float32)
        for start in range(0, len(y), BLOCK):
            x[start : start + BLOCK] += means[y[start : start + BLOCK]]
        parts += [x / np.linalg.norm(x, axis=1, keepdims=True) if unit else x, y]
    return Problem(*parts)


def codes_of(x: np.ndarray, path: Path) -> VectorSet:
    """Return the vectors under product quantization. The codes are kept at ``path``."""
    if not path.exists():
        sample = Dataset.of(x, Labels.of(np.zeros(len(x), int), [0])).sample(TRAINING_VECTORS)
        with tempfile.TemporaryDirectory() as work:
            codec = ProductCodec.from_vectors(sample.vectors, 0, Path(work))
        codes = torch.cat([codec.encode(block) for block in torch.from_numpy(x).split(BLOCK)])
        np.savez(path, codes=codes, centroids=codec.centroids)
    arrays = np.load(path)
    codec = ProductCodec(torch.from_numpy(arrays["centroids"]))
    return VectorSet([(arrays["codes"], codec)], x.shape[1])


def tiny_imagenet(options: argparse.Namespace, *, as_codes: bool) -> None:
    problem = extraction(options.vectors / "tiny")
    codes = codes_of(problem.x, options.vectors / "tiny_codes.npz") if as_codes else None
    problem.judge("fvsvm", partial(problem.as_command, codes, **options.given))
    if options.peers:  # on codes, the peer gets them decoded for free
        x = codes.read(np.arange(len(codes))).numpy() if codes else problem.x
        eta, passes = options.loop or peers.tune_plain_loop(x, problem.y)
        given = x, problem.y, problem.test, eta, int(passes)
        problem.judge(f"plain_loop {eta:g} {passes:g}", lambda: [peers.plain_loop(*given)])


def omniglot(options: argparse.Namespace) -> None:
    problem = extraction(options.vectors / "omniglot")
    problem.judge("fvsvm", partial(problem.as_command, **options.given))


def corel(options: argparse.Namespace) -> None:
    problem = extraction(options.vectors / "corel")
    problem.judge("fvsvm", partial(problem.as_command, **options.given))
    if options.peers:
        problem.judge("ridge", lambda: [peers.ridge(*problem[:3])])


def caltech(options: argparse.Namespace) -> None:
    problem = extraction(options.vectors / "caltech")
    for loss in ("ovr", "mul", "rnk", "war"):
        problem.judge(f"fvsvm {loss}", partial(problem.as_command, loss=loss, **options.given))


def resnet(options: argparse.Namespace) -> None:
    for name in ("tiny", "omniglot"):
        problem = embeddings(options.vectors / f"{name}_resnet.npz")
        problem.judge(f"fvsvm {name}", partial(problem.as_estimator, **options.given))


def many_classes(options: argparse.Namespace, classes: int) -> None:
    """The classes are the leaves of a tree, in which each node has ten children."""
    random, means = np.random.default_rng(0), np.zeros((1, 128), np.float32)
    while len(means) < classes:
        means = means.repeat(10, 0) + 0.42 * random.standard_normal((10 * len(means), 128), "f")
    problem = gaussians(means, 12, 20_000)
    problem.judge("fvsvm", partial(problem.as_estimator, **options.given))
    print(f"  peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6:.2f} GB")
    if options.peers:
        problem.judge("shrunk_lda", partial(peers.shrunk_lda, *problem[:3]))


def noisy(options: argparse.Namespace) -> None:
    means = np.random.default_rng(0).standard_normal((40, 256), np.float32) / 5
    problem = gaussians(means, 200, 40_000, unit=True)
    problem.judge("fvsvm", partial(problem.as_estimator, **options.given))
    if options.peers:
        cost = peers.tune_linear_svc(problem.x, problem.y)
        problem.judge(f"LinearSVC {cost:g}", lambda: [peers.linear_svc(*problem[:3], cost)])


ROWS: dict[str, Callable[[argparse.Namespace], None]] = {
    "floats": partial(tiny_imagenet, as_codes=False),
    "codes": partial(tiny_imagenet, as_codes=True),
    "omniglot": omniglot,
    "corel": corel,
    "resnet": resnet,
    "caltech": caltech,
    "noisy": noisy,
    "10000": partial(many_classes, classes=10_000),
    "100000": partial(many_classes, classes=100_000),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("vectors", type=Path)
    parser.add_argument("rows", nargs="*", default=[*ROWS], help=" ".join(ROWS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--loop", type=float, nargs=2, help="plain_loop's settings, if known")
    parser.add_argument("--no-peers", dest="peers", action="store_false")
    parser.add_argument("--given", type=ast.literal_eval, default={}, help="{'loss': 'softmax'}")
    options = parser.parse_args()
    limit_threads(options.threads)
    gaussians(np.eye(64, 2048, dtype=np.float32), 20, 1).as_estimator()  # loads the kernels
    for row in options.rows:
        print(row, flush=True)
        ROWS[row](options)


if __name__ == "__main__":
    main()
