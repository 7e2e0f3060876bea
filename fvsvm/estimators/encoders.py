"""The two scikit-learn transformers: from images to vectors, and from sets of descriptors."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from fvsvm.data.arrays.values import as_array
from fvsvm.data.inputs import ImageInput
from fvsvm.data.sources.bags import as_bag_list, read_bag
from fvsvm.estimators.arguments import estimator_call, seed_of, with_feature_keys
from fvsvm.estimators.pickling import ENCODER, ENCODERS, PicklableEstimator
from fvsvm.estimators.samples import read_image_list, samples_of
from fvsvm.features.config import DEFAULT_PRESET, ChannelSettings
from fvsvm.features.descriptors.base import Batch, GivenDescriptors
from fvsvm.features.encoder import Encoder
from fvsvm.features.presets import parse_preset
from fvsvm.features.vocabulary import Vocabulary, draw_descriptors, fit_vocabulary, sample_size
from fvsvm.model.encoding import encode_to_matrix
from fvsvm.model.image_warnings import warn_of_images
from fvsvm.nn.config import GRADIENTS
from fvsvm.nn.gmm import GaussianMixture
from fvsvm.nn.pca import restore_pca
from fvsvm.pipeline.encoders import EncoderPlan
from fvsvm.pipeline.workspace import open_workspace
from fvsvm.runtime.compute import computing
from fvsvm.runtime.devices import find_device
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.threads import parallel_map

# The arguments of a `FisherVectorEncoder` that are no `features.*` keys.
_OWN_ARGUMENTS = ("gmm", "verbose", "random_state", "device")


class ImageEncoder(TransformerMixin, PicklableEstimator):
    """A transformer from each image to one vector, such as its Fisher vector.

    The vectors are those that ``fvsvm.extract`` writes.

    Parameters
    ----------
    features : str, dict, torch.nn.Module or function
        As for ``ImageClassifier``, but without ``"auto"`` and without the key ``mirror``.
    random_state : int, RandomState or None
        The seed. None draws from NumPy's global generator.
    device : str or torch.device
        ``"cpu"``, ``"cuda"``, ``"cuda:<number>"``, or ``"auto"`` for a GPU if one works.

    Examples
    --------
    >>> import numpy as np
    >>> import fvsvm
    >>> images = np.random.default_rng(0).random((5, 48, 48))
    >>> encoder = fvsvm.ImageEncoder({"preset": "fv_small", "gaussians": 2, "pca_dim": 8})
    >>> encoder.fit_transform(images).shape  # 4 regions × 2 gradients × 2 Gaussians × 8
    (5, 128)
    """

    __module__ = "fvsvm"  # the name that a pickle stores
    _converters: ClassVar = {"_encoders": ENCODERS}

    def __init__(
        self,
        features: str | dict[str, Any] | Callable[[Tensor], Any] = DEFAULT_PRESET,
        random_state: Any = None,
        device: str | torch.device = "auto",
    ) -> None:
        self.features = features
        self.random_state = random_state
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the vocabulary: each channel's PCA and GMM.

        Parameters
        ----------
        X : images
            The samples, as in ``ImageClassifier.fit``.
        y : None
            Not used. scikit-learn's pipelines pass it.

        Returns
        -------
        self : ImageEncoder
        """
        with (
            estimator_call(self, verbose=False),
            open_workspace(find_device(self.device)) as workspace,
        ):
            settings = parse_preset(self.features)
            wanted = "it in ImageClassifier, since a transformer gives one row for each image"
            require(not settings.mirror, "features.mirror", True, wanted)
            samples = samples_of(X)
            plan = EncoderPlan(settings, ImageInput(), samples, workspace.device)
            warn_of_images(plan.descriptors(), samples)
            self._encoders = plan.encoders(workspace, seed_of(self.random_state))
        return self

    @computing()
    def transform(self, X: Any) -> np.ndarray:
        """Encode each sample as one vector.

        Parameters
        ----------
        X : images
            The samples, as in ``fit``.

        Returns
        -------
        vectors : ndarray of shape (N, dimension), in float32
            Several channels stand side by side.
        """
        check_is_fitted(self)
        device = find_device(self.device)
        return encode_to_matrix([each.to(device) for each in self._encoders], read_image_list(X))

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Learn the vocabulary, and encode the samples.

        Parameters
        ----------
        X : images
            The samples, as in ``fit``.
        y : None
            Not used. scikit-learn's pipelines pass it.

        Returns
        -------
        vectors : ndarray of shape (N, dimension), in float32
            Several channels stand side by side.
        """
        images = read_image_list(X)  # an iterator can be read only once
        return self.fit(images).transform(images)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each dimension of the vectors.

        Parameters
        ----------
        input_features : None
            Not used. scikit-learn's pipelines pass it.

        Returns
        -------
        names : ndarray of shape (dimension,)
            ``imageencoder0``, ``imageencoder1`` and so on.
        """
        check_is_fitted(self)
        width = sum(encoder.dimension for encoder in self._encoders)
        return np.array([f"imageencoder{number}" for number in range(width)], object)

    def set_params(self, **params: Any) -> Self:
        """Set arguments, such as ``features__gaussians``.

        Parameters
        ----------
        **params : dict
            ``features__gaussians`` sets one key of ``features``.

        Returns
        -------
        self : ImageEncoder
        """
        return super().set_params(**with_feature_keys(self.features, params))

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_encoders")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        tags.input_tags.string = True
        return tags


class FisherVectorEncoder(TransformerMixin, PicklableEstimator):
    """A transformer from each set of local descriptors to one Fisher vector.

    Images go to ``ImageEncoder``: here the rows of a grey one would pass for descriptors.

    Parameters
    ----------
    gaussians : int
        K, the Gaussians of the vocabulary.
    pca_dim : int or None
        The most dimensions that PCA keeps of a descriptor. None only centres it.
    regions : str or sequence of str
        Grids over the positions, as rows × columns.

        Each cell adds a vector of its own.
    gradients : str or sequence of str
        Some of ``"weight"``, ``"mean"`` and ``"variance"``. ``"auto"`` is the last two, or all
        three with ``gmm``.
    power : float
        α in sign(z) |z|^α, above 0. 1 changes nothing.
    intra : bool
        Give each Gaussian's values in a region unit length.
    l2 : bool
        Give each region unit length, and then the whole vector.
    whiten : bool
        Divide each axis of PCA by the root of its standard deviation, and then give the descriptor
        unit length.
    position : bool
        Append y and x to each descriptor after PCA.
    vocabulary_descriptors : int
        The most descriptors that the vocabulary is learned from.
    em_iterations : int
        The most iterations of EM.
    gmm : GaussianMixture or None
        A fitted diagonal mixture to use as it is, with no PCA and no need to fit.

        The vectors are then laid out and signed as those of scikit-image's ``fisher_vector``.
        ``whiten`` and ``position`` must be False.
    verbose : bool
        Show the progress.
    random_state : int, RandomState or None
        The seed. None draws from NumPy's global generator.
    device : str or torch.device
        ``"cpu"``, ``"cuda"``, ``"cuda:<number>"``, or ``"auto"`` for a GPU if one works.

    Attributes
    ----------
    n_features_in_ : int
        D, the number of values in a descriptor.

    Examples
    --------
    >>> import numpy as np
    >>> import fvsvm
    >>> random = np.random.default_rng(0)
    >>> sets = [random.normal(size=(length, 5)) for length in (40, 90, 60)]
    >>> fvsvm.FisherVectorEncoder(gaussians=3).fit_transform(sets).shape  # 2 K D
    (3, 30)
    """

    __module__ = "fvsvm"  # the name that a pickle stores
    _converters: ClassVar = {"_encoder": ENCODER}

    def __init__(
        self,
        *,
        gaussians: int = ChannelSettings.gaussians,
        pca_dim: int | None = ChannelSettings.pca_dim,
        regions: str | Sequence[str] = ("1x1",),
        gradients: str | Sequence[str] = "auto",
        power: float = ChannelSettings.power,
        intra: bool = False,
        l2: bool = ChannelSettings.l2,
        whiten: bool = ChannelSettings.whiten,
        position: bool = False,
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
        """Learn the vocabulary, a PCA and a GMM, unless ``gmm`` is given.

        Parameters
        ----------
        X : sequence of N sets
            A set is an array or tensor (T, D) of any length T, or a pair of that and its positions
            (T, 2), as y and x from 0 to 1. Without positions, the order stands for y.
        y : None
            Not used. scikit-learn's pipelines pass it.

        Returns
        -------
        self : FisherVectorEncoder
        """
        with estimator_call(self, verbose=self.verbose, prefixes="features"):
            encoder = (
                self._fit_encoder(as_bag_list(X)) if self.gmm is None else self._encoder_of_gmm()
            )
        self._encoder, self.n_features_in_ = encoder.cpu(), encoder.descriptor.dimension
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Encode each sample as one vector.

        Parameters
        ----------
        X : sequence of N sets
            The samples, as in ``fit``.

        Returns
        -------
        vectors : ndarray of shape (N, dimension), in float32
            An empty set, or None, gives zeros.
        """
        check_is_fitted(self)
        with estimator_call(self, verbose=self.verbose, prefixes="features"):
            encoder = self._encoder if self.gmm is None else self._encoder_of_gmm()
            if (device := find_device(self.device)).type != "cpu":
                encoder = copy.deepcopy(encoder).to(device)
            sets = as_bag_list(X)
            vectors = np.empty((len(sets), encoder.dimension), np.float32)

            def code(number: int) -> Tensor:
                descriptors, positions = _read_set(encoder.descriptor, sets, number)
                return encoder.code(Batch.of([descriptors], [positions]))

            for row, vector in enumerate(parallel_map(code, range(len(sets)))):
                vectors[row] = vector.numpy(force=True)
        coder: Any = encoder.coder
        if self.gmm is not None and "variance" in coder.gradients:
            # scikit-image gives that gradient, which comes last, the other sign.
            by_region = vectors.reshape(len(sets), len(coder.regions.membership), coder.width)
            by_region[..., -self.gmm.means_.size :] *= -1
        return vectors

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Learn the vocabulary, and encode the samples.

        Parameters
        ----------
        X : sequence of N sets
            The samples, as in ``fit``.
        y : None
            Not used. scikit-learn's pipelines pass it.

        Returns
        -------
        vectors : ndarray of shape (N, dimension), in float32
            An empty set, or None, gives zeros.
        """
        sets = as_bag_list(X)  # an iterator can be read only once
        return self.fit(sets).transform(sets)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name each dimension of the vectors.

        Parameters
        ----------
        input_features : None
            Not used. scikit-learn's pipelines pass it.

        Returns
        -------
        names : ndarray of shape (dimension,)
            ``fishervectorencoder0``, ``fishervectorencoder1`` and so on.
        """
        width = self.transform([]).shape[1]
        return np.array([f"fishervectorencoder{n}" for n in range(width)], object)

    def __sklearn_is_fitted__(self) -> bool:
        return self.gmm is not None or hasattr(self, "_encoder")

    def __sklearn_clone__(self) -> Self:
        """Copy the arguments whole, since scikit-learn's way would leave ``gmm`` unfitted."""
        return type(self)(**copy.deepcopy(self.get_params(deep=False)))

    def _settings(self) -> ChannelSettings:
        """Return the arguments as the ``features.*`` settings of one channel."""
        given = {k: v for k, v in self.get_params(deep=False).items() if k not in _OWN_ARGUMENTS}
        given = {k: v.tolist() if hasattr(v, "tolist") else v for k, v in given.items()}
        if given["gradients"] == "auto":
            given["gradients"] = ChannelSettings().gradients if self.gmm is None else GRADIENTS
        return ChannelSettings(**given).for_descriptor(GivenDescriptors.name)

    def _fit_encoder(self, sets: list[Any]) -> Encoder:
        """Learn the PCA and the GMM from the sets, and return their encoder."""
        settings = self._settings()
        shapes = [np.shape(_with_positions(each)[0]) for each in sets]
        if not (widths := [shape[1] for shape in shapes if len(shape) == 2 and all(shape)]):
            raise FvsvmError("X holds no descriptors: pass a list of arrays (T, D).")
        settings.dimension(widths[0])
        descriptor = GivenDescriptors(widths[0]).to(find_device(self.device))
        seed = seed_of(self.random_state)
        describe = partial(parallel_map, lambda number: [_read_set(descriptor, sets, number)])
        size = sample_size(settings, descriptor.dimension)
        (drawn,) = draw_descriptors(describe, len(sets), [size], seed)
        vocabulary = fit_vocabulary(lambda: drawn, descriptor, settings, seed)
        return vocabulary.encoder(descriptor, settings)

    def _encoder_of_gmm(self) -> Encoder:
        """Build the encoder of ``gmm``, about the mixture's centre so that float32 suffices."""
        gmm, wanted = self.gmm, "a fitted GaussianMixture with covariance_type='diag'"
        valid = getattr(gmm, "covariance_type", None) == "diag" and hasattr(gmm, "means_")
        require(valid, "gmm", type(gmm).__name__, wanted)
        for name in ("whiten", "position"):
            require(not getattr(self, name), name, True, "False with a given gmm")
        centre = (gmm.weights_ @ gmm.means_).astype(np.float32)
        parts = centre, gmm.weights_, gmm.means_ - centre, gmm.covariances_
        mean, *rest = (torch.tensor(part, dtype=torch.float32) for part in parts)
        vocabulary = Vocabulary(restore_pca(mean), GaussianMixture.from_parameters(*rest))
        return vocabulary.encoder(GivenDescriptors(len(mean)), self._settings())


def _with_positions(item: Any) -> tuple[Any, Any]:
    """Return a set's descriptors, and its positions or None."""
    if isinstance(item, tuple) and len(item) == 2 and (item[0] is None or np.ndim(item[0]) == 2):
        return item
    return item, None


def _read_set(descriptor: Any, sets: list[Any], number: int) -> tuple[Tensor, Tensor]:
    """Check one of the sets, and return its descriptors (T, D) and their positions (T, 2)."""
    bag, given = _with_positions(sets[number])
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
