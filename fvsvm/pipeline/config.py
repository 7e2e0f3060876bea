"""All the settings that decide a model."""

from collections.abc import Sequence
from typing import NamedTuple

from fvsvm.features.config import FeatureSettings
from fvsvm.features.encoder import Encoder
from fvsvm.store.compression import CompressionSettings
from fvsvm.svm.config import LossSettings
from fvsvm.training.config import SgdSettings


class Settings(NamedTuple):
    """The settings of each stage, and the seed that they share."""

    loss: LossSettings
    sgd: SgdSettings
    seed: int
    features: FeatureSettings | None = None  # None for ready-made vectors
    compression: CompressionSettings = CompressionSettings("auto")
    encoders: Sequence[Encoder] = ()  # an earlier model's, which take the place of `features`
    hierarchy: str | None = None  # a hash of the one that gives the loss its costs

    @property
    def mirrors(self) -> bool:
        """Whether mirror images train too."""
        return self.features is not None and self.features.mirror
