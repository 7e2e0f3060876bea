"""A run's encoders: taken from a saved model, or learned from its training samples."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from torch import Tensor

from fvsvm.data.images.loading import UnreadableImageError
from fvsvm.data.images.normalization import ImageNormalization
from fvsvm.data.images.statistics import (
    beyond_rgb,
    fit_normalization,
    has_color,
    image_areas,
    image_statistics,
)
from fvsvm.data.inputs import BagInput, Input
from fvsvm.data.manifest import Sample, images_of
from fvsvm.features.config import IMAGE_KEYS, ChannelSettings, FeatureSettings
from fvsvm.features.descriptors.base import Descriptor, GivenDescriptors
from fvsvm.features.descriptors.group import Described, DescriptorGroup, group_descriptors
from fvsvm.features.descriptors.patches import DensePatches
from fvsvm.features.descriptors.symmetric import SymmetricColor
from fvsvm.features.encoder import Encoder, build_coder, descriptor_class, fingerprint_of
from fvsvm.features.tiling import pooled_dimension
from fvsvm.features.vocabulary import (
    Drawn,
    Vocabulary,
    draw_descriptors,
    fit_vocabulary,
    sample_bytes,
    sample_size,
)
from fvsvm.model.batching import describe_images, input_kind
from fvsvm.model.io import load_encoders
from fvsvm.nn.pooling import MeanCoder
from fvsvm.pipeline.datasets import require_input
from fvsvm.pipeline.workspace import Workspace
from fvsvm.runtime.errors import FvsvmError, require
from fvsvm.runtime.logging import log

_COLOR_BANDS = 16  # at most, under `adapt`. The time of their PCA grows with the cube of them
_Channel = tuple[Descriptor, ChannelSettings]


class EncoderPlan:
    """The descriptors and sizes of a run's channels, before their vocabularies are learned.

    Building one refuses whatever can be refused, and does no long work.
    """

    def __init__(
        self,
        settings: FeatureSettings,
        given: Input,
        samples: Sequence[Sample],
        device: torch.device,
        saved: Sequence[Encoder] = (),
    ) -> None:
        """Plan for the training ``samples``, which are of the ``given`` kind.

        An update has ``saved`` encoders, which are used in place.
        """
        self._samples, self._saved = samples, [each.to(device) for each in saved]
        self._channels: list[_Channel] = []
        if settings.from_model and not saved:
            network = getattr(settings.network, "function", None)  # if it is the user's own
            self._saved = load_encoders(settings.from_model, device, network)
            require_input(input_kind(self._saved[0].descriptor), given, settings.from_model)
            log.info(f"The features are those of {settings.from_model}, whatever the preset says")
        if self._saved:
            self.dimensions = [encoder.dimension for encoder in self._saved]
            self.coders = [encoder.coder.name for encoder in self._saved]
        else:
            self._channels = [(d.to(device), own) for d, own in _channels(settings, given, samples)]
            self.dimensions = [n for each, own in self._channels for n in _dimensions(each, own)]
            self.coders = [
                own.coder for each, own in self._channels for _ in _dimensions(each, own)
            ]
        if isinstance(given, BagInput):
            if settings.mirror:
                raise FvsvmError(
                    "features.mirror flips images, and these are bags: set it to false."
                )
            return
        lost = beyond_rgb(samples)
        for descriptor in self.descriptors():
            number = descriptor.reading.slice or settings.slice  # saved encoders take it too
            descriptor.set_normalization(replace(descriptor.reading, slice=number, beyond_rgb=lost))
        readings = {descriptor.reading for descriptor, _ in self._channels}
        if readings and all(image_statistics(samples, reading).is_blank for reading in readings):
            raise FvsvmError(
                "Most training images come out blank, in one flat colour: check the files, and for "
                "deep images features.bands and features.nodata."
            )

    def descriptors(self) -> list[Descriptor]:
        return [each.descriptor for each in self._saved] or [each for each, _ in self._channels]

    def vocabulary_bytes(self) -> int:
        """Return the memory that learning a vocabulary takes."""
        learned = [(each, own) for each, own in self._channels if own.coder != MeanCoder.name]
        return sum(sample_bytes(own, each.dimension) for each, own in learned)

    def encoders(self, workspace: Workspace, seed: int) -> list[Encoder]:
        """Return the saved encoders, or learn each channel's vocabulary."""
        settings = dict(self._channels)
        learned = [each for each, own in self._channels if own.coder != MeanCoder.name]
        vocabularies: dict[Descriptor, Vocabulary] = {}
        with workspace.stopwatch.stage("vocabulary"):
            for group in group_descriptors(learned):
                vocabularies |= _learn(group, settings, workspace, self._samples, seed)
        encoders = []
        for descriptor, own in self._channels:
            if descriptor in vocabularies:
                encoder = vocabularies[descriptor].encoder(descriptor, own)
            else:
                coder = build_coder(own, descriptor.dimension)
                encoder = Encoder(descriptor, None, coder).to(descriptor.device)
            encoders += [encoder.with_poolings(each) for each in own.poolings()] or [encoder]
        return self._saved or encoders


def _channels(settings: FeatureSettings, given: Input, samples: Sequence[Sample]) -> list[_Channel]:
    """Return each channel's descriptor, set up to read these samples, with its settings."""
    if isinstance(given, BagInput):  # whatever a preset would draw from an image
        if settings.channels:
            raise FvsvmError("Bags have one channel: set features.<key>, not features.channels.")
        for key in IMAGE_KEYS:
            value = getattr(settings, key)
            require(value is None, f"features.{key}", value, "it with images, and these are bags")
        return [(GivenDescriptors(given.dimension), settings.for_descriptor(GivenDescriptors.name))]

    @cache
    def reading(
        bands: tuple[int, ...], nodata: float | None, number: int | None, any_bands: bool
    ) -> ImageNormalization:
        found = fit_normalization(samples, bands, nodata, any_bands=any_bands, number=number)
        if str(found):
            log.info(f"Images are read with {found}")
        return replace(found, strict=True)

    channels = []
    for name in settings.descriptors:
        kind = descriptor_class(name, own := settings.channel(name))
        learned = reading(tuple(own.bands or ()), own.nodata, own.slice, kind.takes_any_bands)
        if settings.adapt and kind is SymmetricColor and name not in settings.channels:
            if len(settings.descriptors) > 1 and not has_color(samples, learned):
                log.info(f"The images are grey, so they get no {name} channel")
                continue
            if not own.bands and (step := math.ceil(len(learned.bands) / _COLOR_BANDS)) > 1:
                learned = reading(learned.bands[step // 2 :: step], own.nodata, own.slice, True)
        if settings.adapt and issubclass(kind, DensePatches) and not own.tile:
            own = own.for_sizes(image_areas(samples, learned))
        descriptor = kind.of(own)
        descriptor.set_normalization(replace(learned, tile=own.tile))
        channels.append((descriptor, own))
    return channels


def _dimensions(descriptor: Descriptor, settings: ChannelSettings) -> list[int]:
    """Return the length of a descriptor's vector, or of one for each pooling of its tiles."""
    whole, width = settings.dimension(descriptor.dimension), settings.width(descriptor.dimension)
    return [pooled_dimension(width, pooling) for pooling in settings.poolings()] or [whole]


def _learn(
    group: DescriptorGroup,
    settings: Mapping[Descriptor, ChannelSettings],
    workspace: Workspace,
    samples: Sequence[Sample],
    seed: int,
) -> dict[Descriptor, Vocabulary]:
    """Learn the vocabulary of each of a group's descriptors, or take it from the cache."""

    def describe(numbers: Sequence[int]) -> Iterator[Described | None]:
        described = describe_images(group, images_of([samples[number] for number in numbers]))
        for number, found in zip(numbers, described, strict=True):
            if isinstance(found, UnreadableImageError):
                workspace.tolerance.note(samples[number].path, found.reason)
                yield None  # it is dropped when the vectors are made
            else:
                yield found

    @cache
    def drawn() -> dict[Descriptor, Drawn]:
        sizes = [sample_size(settings[each], each.dimension) for each in group.members]
        found = draw_descriptors(describe, len(samples), sizes, seed)
        return dict(zip(group.members, found, strict=True))

    def vocabulary(descriptor: Descriptor) -> Vocabulary:
        own, draw = settings[descriptor], lambda: drawn().pop(descriptor)

        def learn(work: Path | None) -> dict[str, Tensor]:
            workspace.deadline.require(0)  # a vocabulary is never cut short
            return fit_vocabulary(draw, descriptor, own, seed, work).tensors()

        names = workspace.fingerprint(samples), fingerprint_of(descriptor), Vocabulary.inputs(own)
        inputs = [names, seed, descriptor.device.type, *descriptor.reading.spec().items()]
        return Vocabulary.restore(workspace.fetch_on_rank_zero("vocabularies", inputs, learn))

    return {each: vocabulary(each) for each in group.members}
