"""MERGED: A score taken apart by patch, as numbers and as a picture.

Where in a large image a tiled model finds its evidence.
"""

import difflib
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps

from fvsvm.data.images.loading import ImageLike, UnreadableImageError, read_pixels
from fvsvm.data.images.pixels import to_pillow
from fvsvm.data.inputs import ImageInput
from fvsvm.data.labels import Label, first_few
from fvsvm.features.encoder import joined
from fvsvm.model.encoding import Tiled, encode_images, encode_tiled, input_of
from fvsvm.model.inference import Channel, encoders_of, score_samples, score_vectors
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_PIXELS


class TileEvidence(NamedTuple):
    scores: np.ndarray  # (C,)
    boxes: np.ndarray  # (T, 4): each tile's top, left, bottom and right, in pixels
    parts: np.ndarray  # (T, C): its part of the scores

    def strongest(self, column: int) -> np.ndarray:
        """The box of the tile that raises this class's score the most."""
        return self.boxes[self.parts[:, column].argmax()]


def has_tiles(channels: Sequence[Channel]) -> bool:
    return any(encoder.poolings for encoder in encoders_of(channels))


def find_evidence(
    channels: Sequence[Channel], images: Sequence[ImageLike]
) -> Iterator[TileEvidence | UnreadableImageError]:
    """With one pass over each image's tiles."""
    weight = torch.cat([each.share * each.weight for each in channels], 1).numpy(force=True)
    streams: list[Iterator[Tiled | np.ndarray | UnreadableImageError]] = []
    for encoder in joined(encoders_of(channels)):
        own, weight = np.hsplit(weight, [encoder.dimension])
        if encoder.poolings:
            streams.append(encode_tiled(encoder, images, weight=own))
        else:
            streams.append(encode_images(encoder, images))
    for found in zip(*streams, strict=True):
        if errors := [each for each in found if isinstance(each, UnreadableImageError)]:
            yield errors[0]
            continue
        vector = np.concatenate([e.vector if isinstance(e, Tiled) else e for e in found])
        scores = score_vectors(channels, [torch.from_numpy(vector[None])]).numpy(force=True)
        tiled = [each for each in found if isinstance(each, Tiled)]
        boxes, places = np.unique(np.vstack([e.boxes for e in tiled]), axis=0, return_inverse=True)
        parts = np.zeros((len(boxes), scores.shape[2]))
        np.add.at(parts, places.ravel(), np.vstack([each.parts for each in tiled]))
        yield TileEvidence(scores[0].sum(0), boxes, parts)


def scores_or_evidence(
    channels: Sequence[Channel], samples: Any
) -> Iterator[np.ndarray | TileEvidence | UnreadableImageError]:
    """Each sample's scores (C,), with their places if the model has tiles."""
    return (find_evidence if has_tiles(channels) else score_samples)(channels, samples)


_SIDE = 480  # the longer one of a heat map
_RAISED, _LOWERED = (220, 30, 10), (10, 80, 230)
_FULL = 0.995  # the quantile of the heat that gets the full colour
_MARGIN, _LINE = 8, 20


class Explanation(NamedTuple):
    """``score`` is ``bias`` plus the sum of ``parts``, and ``heat`` has that sum too."""

    label: Label
    score: float
    bias: float
    parts: np.ndarray  # (T,), one for each patch of each channel, or for each tile
    boxes: np.ndarray  # (T, 4): top, left, bottom and right, from 0 to 1
    heat: np.ndarray  # (H, W): each part, spread evenly over its box
    picture: Image.Image  # the photo beside the heat


def explainable_column(
    channels: Sequence[Channel], classes: Sequence[Label], label: Label | None
) -> int | None:
    """The label's column. Refuse a model that sees no patches, and a class that it lacks."""
    if channels[0].input != ImageInput():
        raise FvsvmError("A heat map needs a model that was trained on photos.")
    if all(getattr(encoder.descriptor, "pooled", False) for encoder in encoders_of(channels)):
        raise FvsvmError(
            "This model sees a photo as one embedding, with no patches to tell apart: train "
            "with features=fv_cnn or features=dinov2_tokens for heat maps."
        )
    names = list(map(str, classes))
    if label is not None and str(label) not in names:
        close = difflib.get_close_matches(str(label), names) or names
        raise FvsvmError(f"The model has no class {label}: use one such as {first_few(close)}.")
    return None if label is None else names.index(str(label))


def explain(
    channels: Sequence[Channel],
    classes: Sequence[Label],
    image: ImageLike,
    found: np.ndarray | TileEvidence,
    column: int | None,
) -> Explanation:
    """One of an image's scores (C,), or of its evidence: that in ``column``, or else the best."""
    scores = found.scores if isinstance(found, TileEvidence) else found
    column = int(scores.argmax()) if column is None else column
    pieces = [
        encoder.attribute(input_of(encoder.descriptor).read(image), share * weight[column])
        for encoder, weight, _, share in channels
        if encoder is not None and not encoder.poolings
    ]
    arrays = [tuple(each.numpy(force=True) for each in piece) for piece in pieces]
    reading, close_up = encoders_of(channels)[0].descriptor.reading, None
    is_tiled = isinstance(found, TileEvidence)
    photo = to_pillow(read_pixels(image, MAX_PIXELS if is_tiled else _SIDE**2, reading))
    lines = ["Red raised the score, and blue lowered it."]
    if isinstance(found, TileEvidence):
        arrays.append((found.parts[:, column], found.boxes / (photo.size[::-1] * 2)))
        top, left, bottom, right = found.strongest(column).tolist()
        close_up = photo.crop((left, top, right, bottom))
        lines[0] += f" The strongest tile, at x {left} and y {top}, is shown last."
    parts, boxes = map(np.concatenate, zip(*arrays, strict=True))
    bias = sum(channel.share * channel.bias[column].item() for channel in channels)
    label, score = classes[column], float(scores[column])
    width, height = (max(round(side * _SIDE / max(photo.size)), 1) for side in photo.size)
    heat, unit = _spread(parts, boxes, (height, width)), "tiles" if is_tiled else "patches"
    lines.insert(0, f"{label}: score {score:.2f} = bias {bias:.2f} + {unit} {parts.sum():.2f}")
    picture = _picture(photo.resize((width, height)), heat, lines, close_up)
    return Explanation(label, score, bias, parts, boxes, heat, picture)


def _spread(parts: np.ndarray, boxes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Mark the corners of each box, so that running sums fill it."""
    starts = np.minimum((boxes[:, :2] * shape).round(), np.subtract(shape, 1)).astype(int)
    ends = np.maximum((boxes[:, 2:] * shape).round(), starts + 1).astype(int)
    corners, each = np.zeros(np.add(shape, 1)), parts / (ends - starts).prod(1)
    for rows, columns, sign in (
        (starts, starts, 1),
        (starts, ends, -1),
        (ends, starts, -1),
        (ends, ends, 1),
    ):
        np.add.at(corners, (rows[:, 0], columns[:, 1]), sign * each)
    return corners.cumsum(0).cumsum(1)[:-1, :-1]


def _picture(
    photo: Image.Image, heat: np.ndarray, lines: list[str], close_up: Image.Image | None
) -> Image.Image:
    strength = (abs(heat) / (np.quantile(abs(heat), _FULL) or 1)).clip(0, 1)[..., None]
    faint = 150 + 0.4 * np.asarray(photo.convert("L"))[..., None]
    colours = np.where(heat[..., None] > 0, _RAISED, _LOWERED)
    overlay = Image.fromarray((faint + 0.85 * strength * (colours - faint)).astype(np.uint8))
    panels = [photo, overlay]
    if close_up is not None:
        panels.append(ImageOps.contain(close_up, (_SIDE, max(photo.height, _SIDE // 2))))
    lefts = np.cumsum([_MARGIN, *(panel.width + _MARGIN for panel in panels)]).tolist()
    top = 2 * _MARGIN + _LINE * len(lines)
    size = max(lefts[-1], _SIDE), top + max(panel.height for panel in panels) + _MARGIN
    page = Image.new("RGB", size, "white")
    for panel, left in zip(panels, lefts, strict=False):
        page.paste(panel, (left, top))
    for number, line in enumerate(lines):
        text = " ".join(line.encode(errors="replace").decode().split())
        ImageDraw.Draw(page).text((_MARGIN, _MARGIN + _LINE * number), text, "black", _font())
    return page


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Pillow's own has few letters beyond English. To import matplotlib takes a home folder."""
    matplotlib: Any = find_spec("matplotlib")
    fonts = Path(matplotlib.origin).parent / "mpl-data/fonts/ttf"
    return ImageFont.truetype(fonts / "DejaVuSans.ttf", 14)
