"""``load_pickle``, which opens the pickles of releases 1 and 2 (formats 1 and 2).

Those name private classes that are gone. The unpickler reads each such object as an inert record,
and turns the records in an estimator or a model into the state that format 3 has. No other file
knows the old names.
"""

import copyreg
import io
import lzma
import os
import pickle
import struct
import zlib
from typing import IO, Any, ClassVar

import numpy as np
import torch
from joblib.numpy_pickle import NumpyUnpickler
from joblib.numpy_pickle_utils import _COMPRESSORS, _detect_compressor

from fvsvm.estimators.encoders import FisherVectorEncoder, ImageEncoder
from fvsvm.estimators.image_classifier import ImageClassifier
from fvsvm.estimators.pickling import PicklableEstimator, to_plain
from fvsvm.estimators.svm_classifier import SVMClassifier
from fvsvm.features.encoder import Encoder
from fvsvm.model.explain import Explanation
from fvsvm.model.inference import Channel
from fvsvm.model.io import TrainedOn, encoders_to_bytes
from fvsvm.model.model import Model
from fvsvm.runtime.errors import FvsvmError
from fvsvm.runtime.files import user_path
from fvsvm.svm.calibration import Calibration

_FORMAT = 3  # of the states that this file makes
# The fields of the old named tuples, by their names in format 3. The last ones may be missing.
_FIELDS = {
    "Calibration": ("slope", "offset", "multilabel"),
    "Candidate": ("eta", "weight_decay", "beta", "decaying", "loss"),
    "Moments": ("samples", "mean", "variance", "variances"),
    "Preconditioner": ("scales", "directions", "factors"),
    "Task": ("visits", "positives", "negatives", "costs", "replacement", "multilabel"),
    "TrainedOn": ("kind", "samples", "groups", "fingerprints"),
}
# The classes of release 1's encoders: their names in a model's file, and each coder's own settings.
_DESCRIPTORS = {
    "DenseSift": "sift",
    "DenseColor": "color",
    "NetworkFeatures": "cnn",
    "GivenDescriptors": "bags",
}
_CODERS = {
    "FisherCoder": ("fisher", ("gradients", "intra")),
    "BovCoder": ("bov", ("assignment",)),
    "MeanCoder": ("mean", ("width",)),
}
# What an unpickler or a decompressor raises on other bytes than it expects.
_DAMAGE = (
    pickle.UnpicklingError,
    EOFError,
    LookupError,
    ValueError,
    OSError,
    struct.error,
    zlib.error,
    lzma.LZMAError,
)


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """Open pickled estimators or models of any release. This can run code from the file.

    ``pickle.load`` and ``joblib.load`` cannot open those of releases 1 and 2. Open such a file
    here once, and pickle the result again. Open only files that you trust.

    Parameters
    ----------
    path : str or os.PathLike
        A file from ``pickle.dump`` or ``joblib.dump``, which may be compressed.

    Returns
    -------
    loaded : object
        What was pickled: an estimator, a ``Model``, or anything that holds them, such as a
        ``Pipeline``. They give the same scores as before, and ``partial_fit`` goes on.

    Examples
    --------
    >>> import joblib
    >>> import fvsvm
    >>> _ = joblib.dump([fvsvm.SVMClassifier(loss="mul")], "saved.joblib")
    >>> fvsvm.load_pickle("saved.joblib")
    [SVMClassifier(loss='mul')]
    """
    if not (file := user_path(path)).is_file():
        raise FvsvmError(f"There is no file {file}: give one that pickle or joblib wrote.")
    with file.open("rb") as stored:
        try:
            # None: no memory map in joblib 1.4, and no change of byte order from 1.5.
            return _Unpickler(str(file), _decompressed(stored), None).load()
        except FvsvmError:
            raise
        except _DAMAGE as error:
            raise FvsvmError(
                f"{file} is not a pickle, or is damaged ({error!r}): copy it again, or open a "
                "model's file with fvsvm.load."
            ) from error


def _decompressed(file: IO[bytes]) -> IO[bytes]:
    """Undo joblib's compression, if the file has any."""
    compressor = _COMPRESSORS.get(_detect_compressor(file))
    return io.BufferedReader(compressor.decompressor_file(file)) if compressor else file


class _Record:
    """An object of an old private class: its attributes, or the ``values`` of a named tuple."""

    values: tuple[Any, ...]
    restore = Encoder.restore  # through which release 2 pickled an encoder

    def __new__(cls, *values: Any) -> "_Record":
        record = super().__new__(cls)
        record.values = values
        return record


class _OldModel:
    """Makes a ``Model``. Release 2 pickled its arguments, and release 1 sets its state later."""

    def __new__(cls, *arguments: Any) -> Any:
        return _model(*arguments) if arguments else Model.__new__(Model)


class _Unpickler(NumpyUnpickler):
    """joblib's unpickler, which reads plain pickles too, with the old names mapped."""

    dispatch: ClassVar = dict(NumpyUnpickler.dispatch)
    public: ClassVar[dict[str, type]] = {
        "Explanation": Explanation,
        "FisherVectorEncoder": FisherVectorEncoder,
        "FvsvmError": FvsvmError,
        "ImageClassifier": ImageClassifier,
        "ImageEncoder": ImageEncoder,
        "Model": _OldModel,
        "SVMClassifier": SVMClassifier,
    }

    def find_class(self, module: str, name: str) -> Any:
        if module.startswith("fvsvm.") and "._" in module:  # every old module was private
            return self.public.get(name) or type(name, (_Record,), {})
        found = super().find_class(module, name)
        return _reconstruct if found is copyreg._reconstructor else found  # type: ignore[attr-defined]

    def load_build(self) -> None:
        """Set an object's state, which is migrated first if it is an old one of fvsvm's."""
        instance, state = self.stack[-2:]
        if isinstance(state, dict) and "format_version" not in state:
            if isinstance(instance, PicklableEstimator):
                self.stack[-1] = _estimator_state(instance, dict(state))
            elif isinstance(instance, Model):
                parts = (state[key] for key in ("_classes", "_channels", "_calibration", "_origin"))
                self.stack[-1] = _model(*parts).__getstate__()
        super().load_build()

    dispatch[pickle.BUILD[0]] = load_build


def _reconstruct(kind: Any, base: type, values: Any) -> Any:
    """Make an object as pickle's protocols 0 and 1 do, where a record may stand for a tuple."""
    if issubclass(kind, _Record | _OldModel):
        return kind(*(values or ()))
    return copyreg._reconstructor(kind, base, values)  # type: ignore[attr-defined]


def _fields(record: Any) -> Any:
    """Return an old named tuple as a dictionary of plain values. None stays None."""
    if record is None:
        return None
    return to_plain(dict(zip(_FIELDS[type(record).__name__], record.values, strict=False)))


def _estimator_state(estimator: PicklableEstimator, old: dict[str, Any]) -> dict[str, Any]:
    """Return the state of format 3, from an old estimator's arguments and attributes."""
    if isinstance(estimator, SVMClassifier) and "_stream" in old:
        weight, bias = old.pop("_head")
        shift = old.get("_shift", 0.0)
        old["_stream"] = _stream(old["_stream"], (weight, bias - shift))
        old["_shift"] = to_plain(shift)
        old["_calibration"] = _fields(old["_calibration"])
        old["_trained_on"] = _fields(old.get("_trained_on"))
        old.setdefault("_minus_one", "no")
    elif isinstance(estimator, ImageClassifier):
        old.pop("_sketches", None)  # of vectors, whereas near-copies are now found by their pixels
    elif isinstance(estimator, ImageEncoder) and "_encoders" in old:
        old["_encoders"] = encoders_to_bytes(old["_encoders"])
    elif isinstance(estimator, FisherVectorEncoder) and "_encoder" in old:
        old["_encoder"] = encoders_to_bytes([_encoder(old["_encoder"])])
    return {"format_version": _FORMAT, "arguments": {}, "attributes": old}


def _stream(old: Any, fitted: tuple[torch.Tensor, torch.Tensor]) -> dict[str, Any]:
    """Return where ``partial_fit`` goes on from. ``fitted`` has W and the bias of the last call."""
    chosen, steps, weights, mean = None, 0, fitted, None
    if old._earlier is not None:  # there was a `fit`
        loss, searched, candidate, _, _, _, steps, *_ = old._earlier.values
        chosen = _attributes(loss), searched, _fields(candidate)
    if old._svm is not None:  # there was a `partial_fit`
        modules = old._svm._modules
        steps = modules["schedule"].taken
        weights = _uncentred(modules["weights"], old._centre)
        if modules.get("averaged") is not None:
            mean = _uncentred(modules["averaged"], old._centre)
    moments = _fields(old._moments)
    if moments.get("variances") is None:  # release 1 kept only their sum
        columns = len(moments["mean"])
        moments["variances"] = np.full(columns, moments["variance"] / columns)
    return {
        "seed": old._seed,
        "epochs": old._passes,
        "steps": steps,
        "moments": moments,
        "counts": _fields(old._task),
        "preconditioner": _fields(getattr(old, "_preconditioner", None)),
        "chosen": chosen,
        "weights": to_plain(tuple(weights)),
        "mean": to_plain(mean),
    }


def _uncentred(weights: Any, centre: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
    """Return W and the bias for the vectors as they are, from those for x − ``centre``."""
    matrix, bias = weights._buffers["matrix"], weights._buffers["bias"]
    return matrix, bias if centre is None else bias - matrix @ centre


def _attributes(record: _Record) -> dict[str, Any]:
    """Return the fields of an old dataclass."""
    return {name: value for name, value in vars(record).items() if name != "values"}


def _model(
    classes: list[Any], channels: list[Any], calibration: Any, origin: Any, trained_on: Any = None
) -> Model:
    """Build a model on the CPU from the records of an old one."""
    parts = [
        Channel(encoder and _encoder(encoder), weight.cpu(), bias.cpu(), share)
        for encoder, weight, bias, share in (channel.values for channel in channels)
    ]
    record = trained_on and TrainedOn(**_fields(trained_on))
    return Model(classes, parts, Calibration(**_fields(calibration)), origin, record)


def _encoder(old: Any) -> Encoder:
    """Build an encoder from the tree of modules that release 1 pickled. Release 2's is one."""
    if isinstance(old, Encoder):
        return old
    descriptor, coder = old._modules["descriptor"], old._modules["coder"]
    coder_name, own_keys = _CODERS[type(coder).__name__]
    coder_settings = {key: getattr(coder, key) for key in ("power", "l2", *own_keys)}
    coder_settings["regions"] = coder._modules["regions"].grids
    spec = {
        "descriptor": _descriptor_spec(descriptor),
        "position": old.position,
        "coder": {"name": coder_name, "settings": coder_settings},
    }
    return Encoder.restore(spec, _state_dict(old))


def _descriptor_spec(old: Any) -> dict[str, Any]:
    """Return the name and the settings of release 1's descriptor, as a model's file has them."""
    name = _DESCRIPTORS[type(old).__name__]
    if name == "bags":
        settings = {"dimension": old.dimension}
    elif name == "cnn":
        settings = {
            "architecture": old._architecture,
            "mean": old._colors[0],
            "std": old._colors[1],
            "fixed_size": old._fixed_size,
            "max_pixels": old.max_pixels,
            "scales": old._scales,
            "pooled": old.pooled,
        }
    else:
        settings = _attributes(old.settings)
    return {"name": name, "settings": settings}


def _state_dict(module: Any, prefix: str = "") -> dict[str, torch.Tensor]:
    """Collect the tensors of a module or of its record, as ``nn.Module.state_dict`` does."""
    tensors = {
        prefix + name: tensor.detach().cpu()
        for name, tensor in (module._parameters | module._buffers).items()
        if tensor is not None and name not in module._non_persistent_buffers_set
    }
    for name, child in module._modules.items():
        if child is not None:
            tensors |= _state_dict(child, f"{prefix}{name}.")
    return tensors
