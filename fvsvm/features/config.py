"""The ``features.*`` settings, with their defaults. ``--help`` reads them, without torch."""

import dataclasses
import difflib
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from fvsvm.data.config import MAX_SLICE
from fvsvm.nn.config import ASSIGNMENTS, GRADIENTS, WINDOWS, grid_shape, parse_grids, some_of
from fvsvm.runtime.errors import FvsvmError, is_positive, require, require_between, require_one_of
from fvsvm.runtime.limits import MAX_BANDS, MAX_DESCRIPTORS, MAX_DIMENSION, MAX_TILE

# The classes are in `encoder.py`. Their names stand here too, since those import torch.
DESCRIPTOR_NAMES = ("sift", "color", "cnn", "symmetric_sift", "symmetric_color")
# For each coder that has a GMM: the values that a Gaussian adds to a region, for D dimensions.
_VALUES_PER_GAUSSIAN: dict[str, Callable[["ChannelSettings", int], int]] = {
    "fisher": lambda settings, d: sum(1 if name == "weight" else d for name in settings.gradients),
    "vlad": lambda settings, d: d,
    "bov": lambda settings, d: 1,
}
CODER_NAMES = (*_VALUES_PER_GAUSSIAN, "mean")
NETWORK_KEYS = ("network", "weights", "input_size", "layer", "tokens")
TOKENS = ("class", "patches", "max")
AUTO = "auto"  # the preset that compares the others, and the value of a key that it leaves to them
DEFAULT_PRESET = "standard"  # for images
TILE_PRESET = "fv_small"  # the default preset with `tile`: few images cannot fill more Gaussians
POOLINGS = ("spots", "max", "mean")
TILE_REGIONS = ["1x1", "3x1"]  # the three stripes stand for dark, plain and bright patches
IMAGE_KEYS = ("bands", "nodata", "slice", "tile")


class OwnNetwork:
    """A user's module or function as a setting, which is true, hashable and short to print."""

    def __init__(self, function: Any) -> None:
        name = name_of_network(function)
        require(not isinstance(function, type), "features", name, f"an instance, as in {name}()")
        self.function = function

    def __eq__(self, other: object) -> bool:
        return isinstance(other, OwnNetwork) and self.function == other.function

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return name_of_network(self.function)


def name_of_network(network: object) -> str:
    """Return a function's name, or that of a module's class."""
    return getattr(network, "__name__", type(network).__name__)


@dataclass
class PatchSettings:
    """The settings of a pyramid and its grid of 4×4-cell patches. The defaults are the paper's."""

    # A larger image is shrunk to this area.
    max_pixels: int = 100_000
    # A smaller image is enlarged to this area.
    min_pixels: int = 16_384
    # A taller image is shrunk to this height.
    max_height: int | None = None
    # The levels of the pyramid, √2 apart.
    scales: int = 5
    # The pixels between patches.
    stride: int = 4
    # A patch is 4×4 cells of this many pixels a side.
    cell_size: int = 6

    def __post_init__(self) -> None:
        _require_types(self)
        require_between("features.cell_size", self.cell_size, 2, 64)
        require_between("features.max_pixels", self.max_pixels, (4 * self.cell_size) ** 2, 1 << 24)
        require_between("features.min_pixels", self.min_pixels, 0, 1 << 24)
        if self.max_height is not None:
            require_between("features.max_height", self.max_height, 4 * self.cell_size, 1 << 16)
        require_between("features.scales", self.scales, 1, 32)
        require_between("features.stride", self.stride, 1, 1024)
        count = 2 * self.max_pixels // self.stride**2  # the levels below the top double it
        wanted = f"a wider one: {count:,} descriptors an image exceed {MAX_DESCRIPTORS:,}"
        require(count <= MAX_DESCRIPTORS, "features.stride", self.stride, wanted)


@dataclass
class SiftSettings(PatchSettings):
    """The settings of dense SIFT."""

    # A SIFT cell's window: `sift` is two cells wide, and `kornia` one.
    window: str = "sift"
    # A patch with less contrast gets a SIFT descriptor of zeros.
    contrast_threshold: float = 1e-4

    def __post_init__(self) -> None:
        super().__post_init__()
        require_one_of("features.window", self.window, WINDOWS)
        threshold = self.contrast_threshold
        require(0 <= threshold < 1, "features.contrast_threshold", threshold, "0 to below 1")


@dataclass
class ChannelSettings(SiftSettings):
    """The settings of one channel: a descriptor with its own PCA, GMM and coder."""

    # The image's bands to read, counted from 1, as in `[4,3,2]`.
    bands: Any = None
    # A value that marks missing pixels.
    nodata: float | None = None
    # The slice to take from each stack of images, counted from 1.
    slice: int | None = None
    # Cut images into tiles with this side, from 32 to 4,096 pixels, and never scale them.
    tile: int | None = None
    # How tiles are pooled: `mean`, `max` for evidence in one tile, or `spots` for small marks.
    # `auto` makes a channel of each.
    pooling: str = AUTO
    # For `cnn`: a timm model's name, or `hf-hub:<owner>/<model>`.
    network: Any = None
    # A safetensors or torch file of the network's weights, in place of a download.
    weights: str | None = None
    # Stretch the network's images to a square of this side.
    input_size: int | None = None
    # Take a vision transformer's tokens after this block, counted from 1.
    layer: int | None = None
    # A vision transformer's tokens: some of `class`, `patches` and `max`. `max`, or `class` alone,
    # needs the `mean` coder.
    tokens: Any = None
    # The most dimensions that PCA keeps of a descriptor. `null` only centres it.
    pca_dim: int | None = 64
    # Divide each axis of PCA by the root of its standard deviation, then give the descriptor unit
    # length.
    whiten: bool = False
    # Append y and x after PCA. `null` does so unless the descriptor is symmetric.
    position: bool | None = False
    # The Gaussians, or words, of the vocabulary.
    gaussians: int = 256
    # The most descriptors that the vocabulary is learned from.
    vocabulary_descriptors: int = 1_000_000
    # The most iterations of EM.
    em_iterations: int = 30
    # `fisher`, `vlad`, `bov` for a histogram of words, or `mean`, which needs no vocabulary.
    coder: str = "fisher"
    # For `fisher`: some of `weight`, `mean` and `variance`.
    gradients: Any = field(default_factory=lambda: ["mean", "variance"])
    # For `vlad` and `bov`: `soft` by posterior, or `hard` to the likeliest word.
    assignment: str = "soft"
    # Grids from `1x1` to `8x8`, as rows × columns. `null` is `[1x1,2x2]`, or `[1x1,3x1]` for a
    # symmetric descriptor.
    regions: Any = field(default_factory=lambda: ["1x1", "3x1"])
    # α in sign(z) |z|^α, above 0 and up to 1, which changes nothing.
    power: float = 0.5
    # For `fisher` and `vlad`: give each Gaussian's part of a region unit length. `null` does so
    # unless the descriptor is symmetric.
    intra: bool | None = False
    # Give each region unit length, and then the whole vector.
    l2: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.bands = None if self.bands is None else _parse_bands(self.bands)
        if self.slice is not None:
            require_between("features.slice", self.slice, 1, MAX_SLICE)
        if self.tile is not None:
            require_between("features.tile", self.tile, max(4 * self.cell_size, 32), MAX_TILE)
        require_one_of("features.pooling", self.pooling, (AUTO, *POOLINGS))
        valid = self.tile is not None or self.pooling == AUTO
        require(valid, "features.pooling", self.pooling, "it with features.tile")
        self._check_network()
        if self.input_size is not None:
            require_between("features.input_size", self.input_size, 16, 1 << 12)
        if self.layer is not None:
            require_between("features.layer", self.layer, 1, 1 << 10)
        if self.pca_dim is not None:
            require_between("features.pca_dim", self.pca_dim, 1, 1 << 16)
        valid = self.pca_dim is not None or not self.whiten
        require(valid, "features.pca_dim", "null", "a number, or it with features.whiten=false")
        require_between("features.gaussians", self.gaussians, 1, 1 << 14)
        require_between(
            "features.vocabulary_descriptors", self.vocabulary_descriptors, self.gaussians, 10**7
        )
        require_between("features.em_iterations", self.em_iterations, 1, 10_000)
        require_one_of("features.coder", self.coder, CODER_NAMES)
        chosen = some_of("features.gradients", self.gradients, GRADIENTS)
        self.gradients = [name for name in GRADIENTS if name in chosen]
        wanted = "false, without VLAD or gradients of means or variances"
        require(self._has_blocks() or not self.intra, "features.intra", "true", wanted)
        require_one_of("features.assignment", self.assignment, ASSIGNMENTS)
        self.regions = (
            None if self.regions is None else parse_grids("features.regions", self.regions)
        )
        valid = is_positive(self.power) and self.power <= 1
        require(valid, "features.power", self.power, "a number above 0, up to 1 for no change")
        if self.tokens is not None:
            chosen = some_of("features.tokens", self.tokens, TOKENS)
            self.tokens = [name for name in TOKENS if name in chosen]

    def keys_of(self, schema: type[PatchSettings]) -> dict[str, Any]:
        """Return this channel's values for the fields of ``schema``."""
        return {each.name: getattr(self, each.name) for each in dataclasses.fields(schema)}

    def for_descriptor(self, name: str) -> "ChannelSettings":
        """Return the settings with a value for each of the three keys of layout that is None.

        A plain descriptor then says where things are, as objects need. A symmetric one says what
        there is and how much of it, as textures and scenes do. Validation weighs the two.
        """
        is_plain = not name.startswith("symmetric_")
        layout: dict[str, Any] = {
            "position": is_plain,
            "intra": is_plain and self._has_blocks(),
            "regions": ["1x1", "2x2" if is_plain else "3x1"],
        }
        unset = {key: value for key, value in layout.items() if getattr(self, key) is None}
        return dataclasses.replace(self, **unset)

    def for_tiles(self) -> "ChannelSettings":
        """Return the settings as they apply to a tile, if ``tile`` is set.

        A tile is never scaled, and where something lies within it says nothing.
        """
        if self.tile is None:
            return self
        sizes: dict[str, Any] = {"max_pixels": self.tile**2, "min_pixels": 0, "max_height": None}
        return dataclasses.replace(self, **sizes, regions=TILE_REGIONS, position=False)

    def for_sizes(self, areas: Collection[int]) -> "ChannelSettings":
        """Return the settings with their range of pixels narrowed to that of these images.

        A new image is then seen at a size that training knew. Those within the range keep their
        scale, which may be all that tells two textures apart.
        """
        least = max(self.min_pixels, (4 * self.cell_size) ** 2)
        low, high = (min(max(pick(areas), least), self.max_pixels) for pick in (min, max))
        return dataclasses.replace(self, min_pixels=low, max_pixels=high)

    def is_embedding(self) -> bool:
        """Return True if the vector is the plain mean of an image's descriptors."""
        return self.coder == "mean" and self.regions == ["1x1"]

    def poolings(self) -> tuple[str, ...]:
        """Return the poolings of the tiles, if any. Each becomes a channel of the model."""
        if self.tile is None:
            return ()
        return POOLINGS if self.pooling == AUTO else (self.pooling,)

    def width(self, descriptor: int) -> int:
        """Return the dimension of one region's vector, given that of the ``descriptor``."""
        if self.coder == "mean":
            return descriptor
        local = min(self.pca_dim or descriptor, descriptor) + 2 * bool(self.position)
        return self.gaussians * _VALUES_PER_GAUSSIAN[self.coder](self, local)

    def dimension(self, descriptor: int) -> int:
        """Return the dimension of the whole vector, given that of the ``descriptor``."""
        total = self.width(descriptor) * sum(math.prod(grid_shape(grid)) for grid in self.regions)
        wanted = f"fewer Gaussians or regions: {total:,} dimensions exceed {MAX_DIMENSION:,}"
        require(total <= MAX_DIMENSION, "features.gaussians", self.gaussians, wanted)
        return total

    def _check_network(self) -> None:
        """Wrap a module or a function, and refuse with it the keys that are for timm's networks."""
        if callable(self.network):
            self.network = OwnNetwork(self.network)
        if isinstance(self.network, OwnNetwork):
            for key in ("weights", "layer", "tokens"):
                wanted = "it with a timm model's name: your own network is taken as it is"
                require(not getattr(self, key), f"features.{key}", getattr(self, key), wanted)
        else:
            wanted = "a timm model's name or, in Python, a module or a function"
            require(isinstance(self.network, str | None), "features.network", self.network, wanted)

    def _has_blocks(self) -> bool:
        """Return True if each Gaussian has several values. ``intra`` would turn one into ±1."""
        values = _VALUES_PER_GAUSSIAN.get(self.coder)
        return values is not None and values(self, 2) > 1


@dataclass
class FeatureSettings(ChannelSettings):
    """All ``features.*`` settings.

    Each of ``descriptors`` is a channel. Its entry in ``channels`` overrides the shared keys.
    """

    # Some of `sift`, `color`, `symmetric_sift`, `symmetric_color` and `cnn`. Each is a channel with
    # its own classifier. A symmetric one ignores mirroring.
    descriptors: Any = field(default_factory=lambda: ["sift"])
    # One channel's own values for the keys before `descriptors`, as in
    # `features.channels.color.gaussians=16`.
    channels: Any = field(default_factory=dict)
    # Narrow the range of sizes to the training images', and drop `symmetric_color` if they are
    # grey.
    adapt: bool = False
    # Also train on each image's mirror image.
    mirror: bool = False
    # A run or extraction whose features and vocabulary replace the preset's.
    from_model: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.descriptors = some_of("features.descriptors", self.descriptors, DESCRIPTOR_NAMES)
        wanted = "a channel's own keys, as in features.channels.color.gaussians=64"
        require(isinstance(self.channels, Mapping), "features.channels", self.channels, wanted)
        for name, own in self.channels.items():
            require(isinstance(own, Mapping), f"features.channels.{name}", own, wanted)
            self._require_own_keys(name, own)
        if "cnn" in self.descriptors:
            wanted = "a timm model's name, such as resnet18.a1_in1k"
            require(bool(self.channel("cnn").network), "features.network", "null", wanted)
        else:
            for key in NETWORK_KEYS:
                value, wanted = getattr(self, key), "it with features=cnn or features=fv_cnn"
                require(not value, f"features.{key}", value, wanted)

    def channel(self, name: str) -> ChannelSettings:
        """Return the settings of the channel whose descriptor is ``name``."""
        shared = self.keys_of(ChannelSettings)
        try:
            own = ChannelSettings(**{**shared, **self.channels.get(name, {})})
            return own.for_descriptor(name).for_tiles()
        except FvsvmError as error:
            raise FvsvmError(
                str(error).replace("features.", f"features.channels.{name}.")
            ) from None

    def changed(self, **changes: Any) -> "FeatureSettings":
        """Return a copy with these values for every channel, whatever its own were."""
        names = changes.get("descriptors", self.descriptors)
        channels = {
            name: {key: value for key, value in own.items() if key not in changes}
            for name, own in self.channels.items()
            if name in names
        }
        unused: dict[str, Any] = {} if "cnn" in names else dict.fromkeys(NETWORK_KEYS)
        return dataclasses.replace(self, channels=channels, **unused, **changes)

    def _require_own_keys(self, name: str, own: Mapping[str, Any]) -> None:
        prefix = f"features.channels.{name}"
        if name not in self.descriptors:
            raise FvsvmError(
                f"{prefix} is no channel of these features, which have "
                f"{', '.join(self.descriptors)}: add it to features.descriptors, or leave it out."
            )
        for key in own:
            if hasattr(self, str(key)) and not hasattr(ChannelSettings(), key):
                raise FvsvmError(f"{prefix}.{key} cannot differ by channel: use features.{key}.")
            if key in NETWORK_KEYS and name != "cnn":
                raise FvsvmError(f"{prefix}.{key} is for the cnn channel: leave it out.")
        require_known_keys(ChannelSettings, own, prefix)
        self.channel(name)


def require_known_keys(schema: type, given: Collection[str], prefix: str) -> None:
    """Refuse a key that is no field of the dataclass ``schema``, and suggest the nearest."""
    known = [each.name for each in dataclasses.fields(schema)]
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, 1)
            cure = f"did you mean {close[0]}?" if close else f"use one of {', '.join(known)}."
            raise FvsvmError(f"There is no setting {prefix}.{key}: {cure}")


def _parse_bands(value: Any) -> list[int]:
    bands = list(value) if isinstance(value, list | tuple | range) else [value]
    valid = 0 < len(bands) <= MAX_BANDS and all(type(b) is int and b >= 1 for b in bands)
    require(valid, "features.bands", value, "numbers from 1, as in [4,3,2]")
    return bands


def _require_types(settings: PatchSettings) -> None:
    """Check the fields' types. Hydra checks shared keys, but not a channel's or Python's."""
    for each in dataclasses.fields(settings):
        key, value = f"features.{each.name}", getattr(settings, each.name)
        if each.type is bool or (each.type == bool | None and value is not None):
            require(value in (True, False), key, value, "true or false")
            setattr(settings, each.name, bool(value))
        elif each.type in (int, int | None):  # in quotes, a number would look right
            require(not isinstance(value, str), key, repr(value), "a whole number")
        elif each.type is float or (each.type == float | None and value is not None):
            require(type(value) in (int, float), key, value, "a number")
            setattr(settings, each.name, float(value))
        elif each.type == str | None:
            require(value is None or isinstance(value, str), key, value, "text")
