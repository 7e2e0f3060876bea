"""Check a written ONNX file against its model, through ONNX Runtime, on generated samples."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from PIL import Image

from fvsvm.model.inference import encoders_of
from fvsvm.model.model import Model, novelty_of
from fvsvm.runtime.errors import FvsvmError, first_line, is_host_oom
from fvsvm.runtime.logging import log

# Between them they are enlarged, kept, shrunk, stretched to hold a patch, and short of levels.
_SIZES = (19, 14), (75, 101), (225, 301), (333, 187), (40, 900), (1100, 9), (1201, 1603)
_VECTORS = 8
_TOLERANCE, _NOVELTY_TOLERANCE = 0.02, 0.05
# Rounding can tip a posterior over its threshold, which moves one sample's vector by a few percent.
# A wrong graph fails on every sample of a size.
_TRIES = 3
_ROUNDING = 1e-5  # of float32 results, relative to their size
_GRAINS = 2, 5, 17, 60, 200  # the sides of the noise that makes up an image


def check(file: Path, model: Model, threads: int) -> list[float]:
    """Return the file's relative error on each sample, or raise if one is too large."""
    random, differences = np.random.default_rng(0), []
    try:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4  # it raises anyway
        session = onnxruntime.InferenceSession(file, options, ["CPUExecutionProvider"])
        for title, draw in _samples(model, random):
            for _ in range(_TRIES):
                if (difference := _difference(session, model, draw())) <= _TOLERANCE:
                    break
            else:
                raise ValueError(f"its results for {title} are {difference:.0%} off the model's")
            differences.append(difference)
    except Exception as error:  # ONNX Runtime raises many types
        if is_host_oom(error):
            raise MemoryError from error
        raise FvsvmError(
            f"The ONNX file failed its check, and was not kept ({first_line(error)}): upgrade "
            "onnxruntime, or run the model with fvsvm itself."
        ) from error
    if not all(each.descriptor.reading.strict for each in encoders_of(model.channels)):
        log.warning(
            "The model does not record the kinds of image that trained it. Pillow's convert('RGB') "
            "gives its pixels only for images of 8 bits without transparency"
        )
    return differences


def _difference(session: onnxruntime.InferenceSession, model: Model, sample: np.ndarray) -> float:
    """Return the scores' difference, relative to what the sample adds to the biases.

    Probabilities that do not follow from the file's own scores raise an error. A novelty that is
    far off gives its own difference.
    """
    given = {session.get_inputs()[0].name: sample}
    scores, probabilities = session.run(["scores", "probabilities"], given)
    (wanted,) = model.decision_function(sample)
    slack = _ROUNDING * (1 + model.calibration.slope * np.abs(wanted).max())
    chances = model.calibration.probabilities(torch.from_numpy(scores)).numpy()
    if not np.allclose(probabilities, chances, rtol=0, atol=slack):
        raise ValueError("its probabilities do not follow from its scores")
    if novelty := novelty_of(model):
        gap = abs(session.run(["novelty"], given)[0] - model.novelty(sample)).item()
        if not gap <= _NOVELTY_TOLERANCE + 1 / len(novelty.reference):
            return gap
    biases = sum(channel.share * channel.bias.numpy() for channel in model.channels)
    least = _ROUNDING / _TOLERANCE * np.linalg.norm(wanted) or 1  # for weights that are all zero
    return float(np.linalg.norm(scores - wanted) / max(np.linalg.norm(wanted - biases), least))


def _samples(
    model: Model, random: np.random.Generator
) -> list[tuple[str, Callable[[], np.ndarray]]]:
    """Return each kind of sample's title, and a function that draws one."""
    if not (encoders := encoders_of(model.channels)):
        shape, dtype = (model.channels[0].dimension,), model.channels[0].weight.numpy().dtype
        return [("a vector", lambda: random.standard_normal(shape, dtype))] * _VECTORS
    marks = {encoder.descriptor.reading.nodata for encoder in encoders}
    gaps = [int(mark) for mark in marks if mark is not None and mark in range(256)]
    return [
        (f"an image of {width}×{height}", partial(_noise_image, (height, width), random, gaps))
        for height, width in _SIZES
    ]


def _noise_image(size: tuple[int, int], random: np.random.Generator, gaps: list[int]) -> np.ndarray:
    """Return noise of several grains, with boxes of black and of each of the ``gaps``.

    Black stays exactly flat when it is resized. Any other flat colour gets rounding noise, which
    differs between two programs and which SIFT magnifies.
    """
    pixels = np.full((*size, 3), 128, np.float32)
    for grain in _GRAINS:
        noise = Image.fromarray(random.integers(256, size=(grain, grain, 3), dtype=np.uint8))
        layer = np.asarray(noise.resize(size[::-1], Image.Resampling.BICUBIC), np.float32)
        pixels += (layer - 128) * random.uniform(0.1, 0.5)
    pixels = pixels.clip(1, 254)
    for value in (0, *gaps):
        top, left = (random.integers(side - side // 4) for side in size)
        pixels[top : top + size[0] // 4, left : left + size[1] // 4] = value
    return pixels.astype(np.uint8)
