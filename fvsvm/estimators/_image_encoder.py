"""Images to vectors, as a scikit-learn transformer."""

from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fvsvm._compute import computing
from fvsvm._devices import find_device
from fvsvm._errors import require
from fvsvm.data._inputs import ImageInput
from fvsvm.estimators._arguments import seed_of, with_feature_keys, working
from fvsvm.estimators._image_samples import images_in, samples_of
from fvsvm.features._presets import settings_of
from fvsvm.model._encoding import encode_to_matrix
from fvsvm.model._looks import warn_of_images
from fvsvm.pipeline._encoders import EncoderPlan
from fvsvm.pipeline._workspace import Workspace


class ImageEncoder(TransformerMixin, BaseEstimator):
    """Turns each image into one vector, as ``fvsvm.extract`` does.

    The images ``X`` and ``features`` are as for ``ImageClassifier``, but ``features`` can neither
    be ``auto`` nor set ``mirror``. ``random_state`` seeds the vocabulary, and ``device`` is
    ``auto``, ``cpu``, ``cuda`` or ``cuda:<number>``.
    """

    def __init__(
        self,
        features: str | dict[str, Any] = "fv",
        random_state: Any = None,
        device: str | torch.device = "auto",
    ) -> None:
        self.features = features
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn each channel's PCA and GMM."""
        with working(self, verbose=False), Workspace(find_device(self.device)) as workspace:
            settings = settings_of(self.features)
            wanted = "it in ImageClassifier, since a transformer gives one row for each image"
            require(not settings.mirror, "features.mirror", True, wanted)
            samples = samples_of(X)
            plan = EncoderPlan(settings, ImageInput(), samples, workspace.device)
            warn_of_images(plan.descriptors(), samples)
            self._encoders = plan.encoders(workspace, seed_of(self.random_state))
        return self

    @computing()
    def transform(self, X: Any) -> np.ndarray:
        """Vectors (N, D), in float32. Several channels stand side by side."""
        check_is_fitted(self)
        device = find_device(self.device)
        return encode_to_matrix([each.to(device) for each in self._encoders], images_in(X))

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Learn the vocabulary from these images, and return their vectors (N, D)."""
        images = images_in(X)  # an iterator can be read only once
        return self.fit(images).transform(images)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each dimension (D,): ``imageencoder0`` and so on."""
        check_is_fitted(self)
        width = sum(encoder.dimension for encoder in self._encoders)
        return np.array([f"imageencoder{number}" for number in range(width)], object)

    def set_params(self, **params: Any) -> Self:
        """``features__gaussians`` sets that key of ``features``."""
        return super().set_params(**with_feature_keys(self.features, params))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_encoders")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.string = True
        return tags
