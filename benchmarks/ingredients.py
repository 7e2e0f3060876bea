"""What each ingredient of `fv_best` adds and costs. No test photo is read.

    python benchmarks/ingredients.py data=folder data.root=PHOTOS [--steps whiten=true ...]

Each step adds its `features.*` settings to those before it, starting from `fv`. The judge is ridge
regression, since its exact leave-one-out scores make every training photo a validation photo, and
so resolve smaller gains than a held-out part can. Channels are fused as in a run.
"""

import argparse
import time
import warnings
from collections.abc import Sequence

import numpy as np
import torch
from hydra import compose, initialize_config_dir
from sklearn.metrics import balanced_accuracy_score

from fvsvm._commands import catalog
from fvsvm._commands.config import TrainCommand, cache_path
from fvsvm._commands.schema import build
from fvsvm._conf import CONF
from fvsvm._labels import Labels
from fvsvm.data._inputs import ImageInput
from fvsvm.data._manifest import Manifest, images_of
from fvsvm.data._tolerance import Tolerance
from fvsvm.features._encoder import Encoder, fingerprint_of
from fvsvm.model._encoding import encode_images
from fvsvm.pipeline._encoders import EncoderPlan
from fvsvm.pipeline._workspace import Workspace
from fvsvm.store._cache import Cache
from fvsvm.svm._calibration import calibrate
from fvsvm.svm._fusion import learn_fusion

STEPS = (
    "whiten=true intra=true position=true",
    "descriptors=[sift,color]",
    "regions=[1x1,2x2] gaussians=160",
    "descriptors=[sift,symmetric_sift,color]",
)
RIDGE = 0.1


def held_out_scores(encoder: Encoder, manifest: Manifest) -> tuple[np.ndarray, float]:
    """Scores of the training photos and then of any validation photos, and CPU ms for one."""
    train = manifest.rows("train")
    samples = manifest.take(np.concatenate([train, manifest.rows("val")]))
    start = time.process_time()
    rows = encode_images(encoder, images_of(samples))
    x = torch.from_numpy(np.fromiter(rows, (np.float32, encoder.dimension), len(samples)))
    milliseconds = 1000 * (time.process_time() - start) / len(x)
    x -= x[: len(train)].mean(0)
    gram = x.numpy() @ x.numpy().T  # NumPy computes only half of it
    kernel = torch.from_numpy(gram[:, : len(train)]).double() + 1  # a constant feature, the bias
    kernel, others = kernel[: len(train)], kernel[len(train) :]
    targets = torch.eye(len(manifest.classes)).double()[manifest.labels(train).values]
    inverse = (kernel + RIDGE * torch.eye(len(train))).inverse()
    duals = inverse @ targets
    left_out = targets - duals / inverse.diagonal()[:, None]
    return torch.cat([left_out, others @ duals]).numpy(), milliseconds


def fused(tables: Sequence[np.ndarray], labels: Labels) -> np.ndarray:
    """With weights from the leave-one-out scores."""
    scores = list(map(torch.from_numpy, tables))
    left_out = [each[: len(labels)] for each in scores]
    slopes = [calibrate(each, labels, held_out=True).slope for each in left_out]
    known = torch.ones(len(scores), scores[0].shape[1], dtype=torch.bool)
    return learn_fusion(left_out, slopes, known, labels).apply(scores).numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="+")
    parser.add_argument("--steps", nargs="*", default=STEPS)
    overrides, steps = vars(parser.parse_args()).values()
    catalog.register()
    warnings.filterwarnings("ignore", "y_pred contains classes")
    known: dict[str, tuple[np.ndarray, float]] = {}
    print("| Step | Leave-one-out | Validation | Dimensions | ms a photo |\n|---|---|---|---|---|")
    for step in ["", *steps]:
        overrides += [f"features.{each}" for each in step.split()]
        with initialize_config_dir(str(CONF), version_base="1.3"):
            command = build(TrainCommand, compose("train", overrides))
        manifest = command.source().read()
        cache = Cache(cache_path(command.cache_dir))
        workspace = Workspace(command.start(), cache, tolerance=Tolerance())
        train, val = manifest.rows("train"), manifest.rows("val")
        plan = EncoderPlan(
            command.feature_settings(), ImageInput(), manifest.take(train), workspace.device
        )
        channels = []
        for encoder in plan.encoders(workspace, command.seed):
            if (name := fingerprint_of(encoder)) not in known:
                known[name] = held_out_scores(encoder, manifest)
            channels.append(known[name])
        tables, times = zip(*channels, strict=True)
        scores, milliseconds = fused(tables, manifest.labels(train)), sum(times)
        accuracies = [
            f"{100 * balanced_accuracy_score(manifest.labels(rows).values, part):.1f}"
            if len(rows)
            else ""
            for rows, part in zip(
                (train, val), np.split(scores.argmax(1), [len(train)]), strict=True
            )
        ]
        cells = step or "start", *accuracies, f"{sum(plan.dimensions):,}", f"{milliseconds:.0f}"
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
