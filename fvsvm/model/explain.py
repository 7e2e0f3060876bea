"""Take a score apart by patch or by tile, as numbers and as a heat map."""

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
from fvsvm.data.labels import Label
from fvsvm.features.encoder import joined
from fvsvm.model.answers import columns_named
from fvsvm.model.batching import input_kind
from fvsvm.model.encoding import encode_images
from fvsvm.model.inference import Channel, encoders_of, map_vectors, score_block
from fvsvm.model.tiles import TiledVector, encode_tiled
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_PIXELS

_SIDE = 480  # a heat map's longer side, in pixels
_RAISED, _LOWERED = (220, 30, 10), (10, 80, 230)  # red and blue
_FULL = 0.995  # the quantile of the heat that gets the full colour
_MARGIN, _LINE = 8, 20  # pixels around a panel, and of a line of text


class Explanation(NamedTuple):
    """Where in an image one class's score comes from. ``Model.explain`` returns it.

    Attributes
    ----------
    label : str, int, float or bool
        The class that is explained.
    score : float
        Its score, which is ``bias`` plus the sum of ``parts``.
    bias : float
        The part of the score that no patch has.
    parts : ndarray of shape (T,)
        The part of each patch or tile, channel after channel.
    boxes : ndarray of shape (T, 4)
        Each one's top, left, bottom and right, from 0 to 1.
    heat : ndarray of shape (height, width)
        Each part spread evenly over its box, so that it has the sum of ``parts``.
    picture : PIL.Image.Image
        The photo beside its heat.

    Examples
    --------
    >>> import numpy as np
    >>> import fvsvm
    >>> images = np.random.default_rng(0).random((8, 40, 40))
    >>> features = {"preset": "fv_small", "gaussians": 2, "pca_dim": 8}
    >>> model = fvsvm.ImageClassifier(features).fit(images, ["a", "b"] * 4).model_
    >>> why = model.explain(images[0], label="a")
    >>> bool(abs(why.bias + why.parts.sum() - why.score) < 0.01)
    True
    >>> why.picture.save("why.png")
    """

    label: Label
    score: float
    bias: float
    parts: np.ndarray
    boxes: np.ndarray
    heat: np.ndarray
    picture: Image.Image


class Tiles(NamedTuple):
    """The T tiles of a large image, with the part that each has in its scores."""

    boxes: np.ndarray  # (T, 4): each tile's top, left, bottom and right, in pixels
    parts: np.ndarray  # (T, C): its part of the scores

    def strongest(self, column: int) -> np.ndarray:
        """Return the box of the tile that raises this class's score the most."""
        return self.boxes[self.parts[:, column].argmax()]


class SampleScores(NamedTuple):
    """What a model makes of one sample."""

    scores: np.ndarray  # (C,)
    vector: np.ndarray  # (D,): the channels', side by side
    tiles: Tiles | None = None


def explain(
    channels: Sequence[Channel],
    classes: Sequence[Label],
    image: ImageLike,
    found: SampleScores,
    column: int | None,
) -> Explanation:
    """Take one of an image's scores apart: that in ``column``, or else the best.

    ``found`` is what ``gather_evidence`` gave for the image.
    """
    scores, _, tiles = found
    column = int(scores.argmax()) if column is None else column
    pieces = [
        encoder.attribute(input_kind(encoder.descriptor).read(image), share * weight[column])
        for encoder, weight, _, share in channels
        if encoder is not None and not encoder.poolings
    ]
    arrays = [tuple(each.numpy(force=True) for each in piece) for piece in pieces]
    reading, close_up = encoders_of(channels)[0].descriptor.reading, None
    photo = to_pillow(read_pixels(image, MAX_PIXELS if tiles else _SIDE**2, reading))
    lines = ["Red raised the score, and blue lowered it."]
    if tiles:
        arrays.append((tiles.parts[:, column], tiles.boxes / (photo.size[::-1] * 2)))
        top, left, bottom, right = tiles.strongest(column).tolist()
        close_up = photo.crop((left, top, right, bottom))
        lines[0] += f" The strongest tile, at x {left} and y {top}, is shown last."
    parts, boxes = map(np.concatenate, zip(*arrays, strict=True))
    bias = sum(channel.share * channel.bias[column].item() for channel in channels)
    label, score = classes[column], float(scores[column])
    width, height = (max(round(side * _SIDE / max(photo.size)), 1) for side in photo.size)
    heat, unit = _heat_map(parts, boxes, (height, width)), "tiles" if tiles else "patches"
    lines.insert(0, f"{label}: score {score:.2f} = bias {bias:.2f} + {unit} {parts.sum():.2f}")
    picture = _draw_picture(photo.resize((width, height)), heat, lines, close_up)
    return Explanation(label, score, bias, parts, boxes, heat, picture)


def column_to_explain(
    channels: Sequence[Channel], classes: Sequence[Label], label: Label | None
) -> int | None:
    """Return the label's column. Refuse a model that sees no patches, and a class that it lacks."""
    if channels[0].input != ImageInput():
        raise FvsvmError("A heat map needs a model that was trained on photos.")
    if all(getattr(encoder.descriptor, "pooled", False) for encoder in encoders_of(channels)):
        raise FvsvmError(
            "This model sees a photo as one embedding, with no patches to tell apart: train "
            "with features=dinov2, features=fv_cnn or a network that returns a map, for heat maps."
        )
    return None if label is None else columns_named([label], classes)[0]


def has_tiles(channels: Sequence[Channel]) -> bool:
    """Return whether a model cuts its images into tiles."""
    return any(encoder.poolings for encoder in encoders_of(channels))


def gather_evidence(
    channels: Sequence[Channel], samples: Any
) -> Iterator[SampleScores | UnreadableImageError]:
    """Yield what the model makes of each sample, or the reason why it cannot be read."""
    if has_tiles(channels):
        return _tile_evidence(channels, samples)
    return map_vectors(
        channels, samples, lambda x: map(SampleScores, score_block(channels, x).sum(1), x)
    )


def _tile_evidence(
    channels: Sequence[Channel], images: Sequence[ImageLike]
) -> Iterator[SampleScores | UnreadableImageError]:
    """Yield each image's scores and their parts by tile, from one pass over its tiles."""
    weight = torch.cat([each.share * each.weight for each in channels], 1).numpy(force=True)
    streams: list[Iterator[TiledVector | np.ndarray | UnreadableImageError]] = []
    for encoder in joined(encoders_of(channels)):
        own, weight = np.hsplit(weight, [encoder.dimension])
        if encoder.poolings:
            streams.append(encode_tiled(encoder, images, weight=own))
        else:
            streams.append(encode_images([encoder], images))
    for found in zip(*streams, strict=True):
        if errors := [each for each in found if isinstance(each, UnreadableImageError)]:
            yield errors[0]
            continue
        vector = np.concatenate([e.vector if isinstance(e, TiledVector) else e for e in found])
        scores = score_block(channels, vector[None])
        tiled = [each for each in found if isinstance(each, TiledVector)]
        boxes, places = np.unique(np.vstack([e.boxes for e in tiled]), axis=0, return_inverse=True)
        parts = np.zeros((len(boxes), scores.shape[2]))
        np.add.at(parts, places.ravel(), np.vstack([each.parts for each in tiled]))
        yield SampleScores(scores[0].sum(0), vector, Tiles(boxes, parts))


def _heat_map(parts: np.ndarray, boxes: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    """Spread each part evenly over its box, by running sums over marks at the boxes' corners."""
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


def _draw_picture(
    photo: Image.Image, heat: np.ndarray, lines: list[str], close_up: Image.Image | None
) -> Image.Image:
    """Draw the lines of text above the photo, its heat and the ``close_up`` of a tile, if any."""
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
    """Load matplotlib's font, since Pillow's own has few letters beyond English.

    matplotlib is not imported, because that needs a home folder.
    """
    matplotlib: Any = find_spec("matplotlib")
    fonts = Path(matplotlib.origin).parent / "mpl-data/fonts/ttf"
    return ImageFont.truetype(fonts / "DejaVuSans.ttf", 14)
