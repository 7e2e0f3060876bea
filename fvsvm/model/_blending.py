"""Several models as one."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fvsvm._labels import Label, joined_names
from fvsvm.features._encoder import fingerprint_of
from fvsvm.model._channels import Channel
from fvsvm.model._model import Model
from fvsvm.svm._fusion import Fusion


def all_classes(models: Sequence[Model]) -> list[Label]:
    return joined_names(*(model.classes for model in models))


def widen(values: Tensor, model: Model, classes: Sequence[Label]) -> Tensor:
    """From a row for each of the model's classes to one for each of ``classes``, with zeros."""
    numbers = {str(name): number for number, name in enumerate(classes)}
    rows = values.new_zeros(len(classes), *values.shape[1:])
    rows[[numbers[str(name)] for name in model.classes]] = values
    return rows


def blend(models: Sequence[Model], fusion: Fusion) -> Model:
    """Channels with the same encoder become one, so that a sample is encoded once."""
    classes = all_classes(models)
    channels: dict[str | None, Channel] = {}
    members = zip(models, fusion.shares.tolist(), fusion.gains, fusion.shifts, strict=True)
    for model, share, gain, shift in members:
        for encoder, weight, bias, part in model.channels:
            weight = widen(weight, model, classes) * gain.to(weight)[:, None]
            bias = widen(bias, model, classes) * gain.to(bias) + shift.to(bias)
            channel = Channel(encoder, weight, bias, share * part)
            key = None if encoder is None else fingerprint_of(encoder)
            channels[key] = _merged(channels[key], channel) if key in channels else channel
    return Model(classes, list(channels.values()), fusion.calibration, {})


def _merged(first: Channel, second: Channel) -> Channel:
    share = first.share + second.share
    weight, bias = (
        torch.lerp(a, b.to(a), second.share / share)
        for a, b in ((first.weight, second.weight), (first.bias, second.bias))
    )
    return Channel(first.encoder, weight, bias, share)
