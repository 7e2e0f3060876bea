"""A run's encoders: taken from a saved model, or learned from its training samples."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from fvsvm._errors import FvsvmError
from fvsvm._progress import log
from fvsvm.data._images import UnreadableImageError
from fvsvm.data._inputs import BagInput, Input
from fvsvm.data._manifest import Sample, images_of
from fvsvm.features._coder import MeanCoder
from fvsvm.features._descriptor import Descriptor, GivenDescriptors
from fvsvm.features._encoder import DESCRIPTORS, Encoder, fingerprint_of
from fvsvm.features._settings import ChannelSettings, FeatureSettings
from fvsvm.features._vocabulary import Vocabulary, fit_vocabulary, sample_bytes
from fvsvm.model._batching import describe_images, input_of
from fvsvm.model._file import load_encoders
from fvsvm.pipeline._datasets import require_input
from fvsvm.pipeline._timing import foresee_encoding
from fvsvm.pipeline._workspace import Workspace


class EncoderPlan:
    """Building one refuses whatever can be refused, and does no long work."""

    def __init__(self, settings: FeatureSettings, given: Input, device: torch.device) -> None:
        self._saved: list[Encoder] = []
        self._channels: list[tuple[Descriptor, ChannelSettings]] = []
        if settings.from_model:
            self._saved = load_encoders(settings.from_model, device)
            self.dimensions = [encoder.dimension for encoder in self._saved]
            self.coders = [encoder.coder.name for encoder in self._saved]
            require_input(input_of(self._saved[0].descriptor), given, settings.from_model)
            log.info(f"The features are those of {settings.from_model}, whatever the preset says")
        else:
            self._channels = [(each.to(device), own) for each, own in _channels(settings, given)]
            self.dimensions = [own.dimension(each.dimension) for each, own in self._channels]
            self.coders = [own.coder for _, own in self._channels]
        if isinstance(given, BagInput) and settings.mirror:
            raise FvsvmError("features.mirror flips images, and these are bags: set it to false.")

    def vocabulary_bytes(self) -> int:
        """The memory that learning takes."""
        learned = [(each, own) for each, own in self._channels if own.coder != MeanCoder.name]
        return max((sample_bytes(own, each.dimension) for each, own in learned), default=0)

    def encoders(self, workspace: Workspace, samples: Sequence[Sample], seed: int) -> list[Encoder]:
        learned, stage = [], workspace.forecast.vocabulary
        stage.units = len(self._channels)
        with workspace.stopwatch.stage("vocabulary"):
            for descriptor, settings in self._channels:
                learned.append(_learn(descriptor, settings, workspace, samples, seed))
                stage.skip(1)
        return self._saved or learned


def _channels(settings: FeatureSettings, given: Input) -> list[tuple[Descriptor, ChannelSettings]]:
    if isinstance(given, BagInput):  # whatever a preset would draw from an image
        if settings.channels:
            raise FvsvmError("Bags have one channel: set features.<key>, not features.channels.")
        return [(GivenDescriptors(given.dimension), settings)]
    own = {name: settings.channel(name) for name in settings.descriptors}
    return [(DESCRIPTORS[name].of(each), each) for name, each in own.items()]


def _learn(
    descriptor: Descriptor,
    settings: ChannelSettings,
    workspace: Workspace,
    samples: Sequence[Sample],
    seed: int,
) -> Encoder:
    if settings.coder == MeanCoder.name:
        coder = MeanCoder(descriptor.dimension, **MeanCoder.options(settings))
        return Encoder(descriptor, None, coder).to(descriptor.device)

    def describe(numbers: Sequence[int]) -> Iterator[tuple[Tensor, Tensor] | None]:
        described = describe_images(descriptor, images_of([samples[number] for number in numbers]))
        for number, found in zip(numbers, described, strict=True):
            if isinstance(found, UnreadableImageError):
                workspace.tolerance.note(samples[number].path, found.reason)
                yield None  # it is dropped when the vectors are made
            else:
                yield found

    def count(numbers: Sequence[int]) -> list[int]:
        return [0 if found is None else len(found[0]) for found in describe(numbers)]

    def learn(work: Path | None) -> dict[str, Tensor]:
        if (forecast := workspace.forecast).fits:
            shape = len(samples), settings, descriptor.dimension
            foresee_encoding(forecast, count, *shape, descriptor.device)
            forecast.require_time()
            forecast.tell()
        return fit_vocabulary(describe, len(samples), descriptor, settings, seed, work).tensors()

    names = workspace.fingerprint(samples), fingerprint_of(descriptor), Vocabulary.inputs(settings)
    tensors = workspace.fetch_alone("vocabularies", [names, seed, descriptor.device.type], learn)
    return Vocabulary.restore(tensors).encoder(descriptor, settings)
