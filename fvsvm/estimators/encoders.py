"""MERGED: Fisher vectors of given descriptors, as a scikit-learn transformer.

Images to vectors, as a scikit-learn transformer.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from fvsvm.data.arrays.values import as_array
from fvsvm.data.inputs import ImageInput
from fvsvm.data.sources.bags import as_bag_list, read_bag
from fvsvm.estimators.arguments import seed_of, with_feature_keys, working
from fvsvm.estimators.samples import images_in, samples_of
from fvsvm.features.config import GRADIENTS, ChannelSettings
from fvsvm.features.descriptors.base import Batch, GivenDescriptors
from fvsvm.features.encoder import Encoder
from fvsvm.features.gmm import Gmm
from fvsvm.features.pca import Pca
from fvsvm.features.presets import settings_of
from fvsvm.features.vocabulary import Vocabulary, fit_vocabulary
from fvsvm.model.encoding import encode_to_matrix
from fvsvm.pipeline.encoders import EncoderPlan
from fvsvm.pipeline.warnings import warn_of_images
from fvsvm.pipeline.workspace import open_workspace
from fvsvm.runtime.compute import computing, parallel_map
from fvsvm.runtime.devices import find_device
from fvsvm.runtime.errors import FvsvmError, require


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
        with working(self, verbose=False), open_workspace(find_device(self.device)) as workspace:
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


_OWN = ("gmm", "verbose", "random_state", "device")  # the rest are `features.*` keys


class FisherVectorEncoder(TransformerMixin, BaseEstimator):
    """Turns each set of local descriptors into one Fisher vector.

    ``X`` is a sequence of sets, of any lengths. A set is an array or tensor (T, D), or a pair of
    that and its positions (T, 2), as y and x from 0 to 1. Without positions, the order stands for
    y. Most arguments are ``features.*`` config keys, and docs/reference.md explains each.
    Images go to ``ImageEncoder``: here the rows of a grey one would pass for descriptors.

    ``gmm`` is a fitted diagonal ``GaussianMixture`` to use as it is, with no PCA and no need to
    fit. The vectors are then laid out and signed as those of scikit-image's ``fisher_vector``.
    """

    def __init__(
        self,
        *,
        gaussians: int = ChannelSettings.gaussians,
        pca_dim: int | None = ChannelSettings.pca_dim,
        regions: str | Sequence[str] = ("1x1",),
        gradients: str | Sequence[str] = "auto",
        power: float = ChannelSettings.power,
        intra: bool = ChannelSettings.intra,
        l2: bool = ChannelSettings.l2,
        whiten: bool = ChannelSettings.whiten,
        position: bool = ChannelSettings.position,
        vocabulary_descriptors: int = ChannelSettings.vocabulary_descriptors,
        em_iterations: int = ChannelSettings.em_iterations,
        gmm: Any = None,
        verbose: bool = False,
        random_state: Any = None,
        device: str | torch.device = "auto",
    ) -> None:
        self.gaussians = gaussians
        self.pca_dim = pca_dim
        self.regions = regions
        self.gradients = gradients
        self.power = power
        self.intra = intra
        self.l2 = l2
        self.whiten = whiten
        self.position = position
        self.vocabulary_descriptors = vocabulary_descriptors
        self.em_iterations = em_iterations
        self.gmm = gmm
        self.verbose = verbose
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the PCA and the GMM, unless ``gmm`` is given."""
        with working(self, verbose=self.verbose, prefixes="features"):
            encoder = self._learn(as_bag_list(X)) if self.gmm is None else self._adopt()
        self._encoder, self.n_features_in_ = encoder.cpu(), encoder.descriptor.dimension
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Vectors (N, dimension), in float32. An empty set, or None, gives zeros."""
        check_is_fitted(self)
        with working(self, verbose=self.verbose, prefixes="features"):
            encoder = self._encoder if self.gmm is None else self._adopt()
            if (device := find_device(self.device)).type != "cpu":
                encoder = copy.deepcopy(encoder).to(device)
            sets = as_bag_list(X)
            vectors = np.empty((len(sets), encoder.dimension), np.float32)

            def code(number: int) -> Tensor:
                descriptors, positions = _described(encoder.descriptor, sets, number)
                return encoder.code(Batch.of([descriptors], [positions]))

            for row, vector in enumerate(parallel_map(code, range(len(sets)))):
                vectors[row] = vector.numpy(force=True)
        coder: Any = encoder.coder
        if self.gmm is not None and "variance" in coder.gradients:  # which comes last
            by_region = vectors.reshape(len(sets), len(coder.regions.membership), coder.width)
            by_region[..., -self.gmm.means_.size :] *= -1
        return vectors

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Learn the vocabulary from these sets, and return their vectors (N, dimension)."""
        sets = as_bag_list(X)  # an iterator can be read only once
        return self.fit(sets).transform(sets)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """A name for each dimension: ``fishervectorencoder0`` and so on."""
        width = self.transform([]).shape[1]
        return np.array([f"fishervectorencoder{n}" for n in range(width)], object)

    def __sklearn_is_fitted__(self) -> bool:
        return self.gmm is not None or hasattr(self, "_encoder")

    def __sklearn_clone__(self) -> Self:
        """Cloning would otherwise leave ``gmm`` unfitted."""
        return type(self)(**copy.deepcopy(self.get_params(deep=False)))

    def _settings(self) -> ChannelSettings:
        given = {k: v for k, v in self.get_params(deep=False).items() if k not in _OWN}
        given = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in given.items()}
        if given["gradients"] == "auto":
            given["gradients"] = ChannelSettings().gradients if self.gmm is None else GRADIENTS
        return ChannelSettings(**given)

    def _learn(self, sets: list[Any]) -> Encoder:
        settings = self._settings()
        shapes = [np.shape(_pair(each)[0]) for each in sets]
        if not (widths := [shape[1] for shape in shapes if len(shape) == 2 and all(shape)]):
            raise FvsvmError("X holds no descriptors: pass a list of arrays (T, D).")
        settings.dimension(widths[0])
        descriptor = GivenDescriptors(widths[0]).to(find_device(self.device))
        seed = seed_of(self.random_state)
        describe = partial(parallel_map, partial(_described, descriptor, sets))
        vocabulary = fit_vocabulary(describe, len(sets), descriptor, settings, seed)
        return vocabulary.encoder(descriptor, settings)

    def _adopt(self) -> Encoder:
        """About the mixture's centre, where float32 is precise enough."""
        gmm, wanted = self.gmm, "a fitted GaussianMixture with covariance_type='diag'"
        valid = getattr(gmm, "covariance_type", None) == "diag" and hasattr(gmm, "means_")
        require(valid, "gmm", type(gmm).__name__, wanted)
        for name in ("whiten", "position"):
            require(not getattr(self, name), name, True, "False with a given gmm")
        centre = (gmm.weights_ @ gmm.means_).astype(np.float32)
        parts = centre, gmm.weights_, gmm.means_ - centre, gmm.covariances_
        mean, *rest = (torch.tensor(part, dtype=torch.float32) for part in parts)
        vocabulary = Vocabulary(Pca(mean), Gmm(*rest))
        return vocabulary.encoder(GivenDescriptors(len(mean)), self._settings())


def _pair(item: Any) -> tuple[Any, Any]:
    if isinstance(item, tuple) and len(item) == 2 and (item[0] is None or np.ndim(item[0]) == 2):
        return item
    return item, None


def _described(descriptor: Any, sets: list[Any], number: int) -> tuple[Tensor, Tensor]:
    bag, given = _pair(sets[number])
    try:
        descriptors, positions = descriptor(read_bag(bag, descriptor.dimension))
    except FvsvmError as error:
        raise FvsvmError(f"In set {number} of X: {error}") from error
    if given is None or len(descriptors) == 0 == np.size(as_array(given)):
        return descriptors, positions
    given = as_array(given)
    if given.shape != positions.shape or not ((given >= 0) & (given <= 1)).all():
        raise FvsvmError(f"The positions of set {number} must be (T, 2): y and x, from 0 to 1.")
    return descriptors, torch.tensor(given.astype(np.float32), device=positions.device)
