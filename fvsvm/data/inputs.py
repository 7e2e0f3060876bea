"""The kinds of sample that a model can take: images, bags of descriptors, or vectors."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from fvsvm.data.arrays.values import as_numbers, as_stored, is_numeric, require_matrix
from fvsvm.data.images.loading import as_image_list, read_pixels
from fvsvm.data.images.normalization import PLAIN, ImageNormalization
from fvsvm.data.manifest import Manifest
from fvsvm.data.paths import locate
from fvsvm.data.sources.bags import as_bag_list, find_bags, read_bag
from fvsvm.data.sources.folder import list_photos
from fvsvm.data.sources.image_arrays import find_images, holds_many_images
from fvsvm.data.sources.vectors import read_vectors
from fvsvm.data.tables.parquet import parquet_images
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.limits import MAX_PIXELS
from fvsvm.runtime.logging import log


class Input(ABC):
    """The kind of sample that a model takes. Two are equal if their samples are interchangeable."""

    noun: ClassVar[str]

    @staticmethod
    def of(manifest: Manifest) -> "Input":
        """Return the kind of the manifest's samples."""
        if manifest.matrices:
            return VectorInput(manifest.matrices.arrays[0].shape[1])
        return BagInput(manifest.bag_dimension) if manifest.bag_dimension else ImageInput()

    @abstractmethod
    def collect(self, given: Any) -> Any:
        """Return what a Python caller passes as a sequence of samples."""

    @abstractmethod
    def find(self, path: Path) -> tuple[Sequence[object], Any]:
        """Return the names and the samples in a file or a folder, which needs no labels."""


@dataclass(frozen=True)
class ImageInput(Input):
    """Images, with the size and the normalization at which the model reads them."""

    noun = "photos"
    max_pixels: int = field(default=MAX_PIXELS, compare=False)  # the most that is looked at
    reading: ImageNormalization = field(default=PLAIN, compare=False)

    def __str__(self) -> str:
        return self.noun

    def collect(self, given: Any) -> Any:
        return as_image_list(given, self.reading.band_count)

    def find(self, path: Path) -> tuple[Sequence[object], Any]:
        cure = "set input to a photo, or a folder of photos"
        if not (place := locate(path)).exists():
            raise FvsvmError(f"{path} does not exist: {cure}.")
        photos: list[Any] = [place]
        if place.is_dir():
            files = list_photos(place)
            photos = [files.place("/".join(parts)) for parts in files.found]
            for note in files.left_out:
                log.warning(note)
        elif place.suffix.lower() == ".parquet":
            photos = parquet_images(place)
        elif isinstance(place, Path) and holds_many_images(place, self.reading.band_count):
            photos = find_images(place)
        if not photos:
            raise FvsvmError(f"{path} holds no photos: {cure}.")
        return list(map(str, photos)), photos

    def read(self, sample: Any) -> np.ndarray:
        return read_pixels(sample, self.max_pixels, self.reading)


@dataclass(frozen=True)
class BagInput(Input):
    """Bags: a matrix of local descriptors (T, ``dimension``) for each sample."""

    noun = "bags"
    dimension: int

    def __str__(self) -> str:
        return f"bags of {self.dimension} dimensions"

    def collect(self, given: Any) -> Any:
        return as_bag_list(given)

    def find(self, path: Path) -> tuple[Sequence[object], Any]:
        return find_bags(path)

    def read(self, sample: Any) -> np.ndarray:
        return read_bag(sample, self.dimension)


@dataclass(frozen=True)
class VectorInput(Input):
    """Ready-made vectors, such as embeddings, which need no encoder."""

    noun = "vectors"
    dimension: int

    def __str__(self) -> str:
        return f"vectors of {self.dimension} dimensions"

    def collect(self, given: Any) -> Any:
        matrix = as_numbers(as_stored(given))
        if matrix.ndim == 1 and is_numeric(matrix):
            matrix = matrix[None] if len(matrix) else matrix.reshape(0, self.dimension)
        require_matrix(matrix, "x, for a model that was trained on vectors,", self.dimension)
        return matrix

    def find(self, path: Path) -> tuple[Sequence[object], Any]:
        matrices = read_vectors(path, self.dimension)
        return range(len(matrices)), matrices
