"""Refuse, before any long work, a model that an ONNX file cannot hold."""

from itertools import chain

from fvsvm._errors import FvsvmError
from fvsvm._progress import size_text
from fvsvm.exporting._coders import CODINGS
from fvsvm.exporting._encoder import PYRAMIDS
from fvsvm.features._descriptor import GivenDescriptors
from fvsvm.features._encoder import Encoder
from fvsvm.features._sift import DenseSift
from fvsvm.model._channels import encoders_of
from fvsvm.model._model import Model

_MAX_BYTES = 2_100_000_000  # protobuf's 2 GiB, less some room for the graph and the classes
_NOISE = 2e-5  # twice the magnitude that SIFT gives the faintest gradient


def require_exportable(model: Model, name: str) -> None:
    encoders = encoders_of(model.channels)
    for encoder in encoders:
        if reason := _obstacle(encoder):
            raise FvsvmError(f"Cannot export {name}, since {reason}: run it with fvsvm itself.")
    if lost := max((each.descriptor.reading.beyond_rgb for each in encoders), default=""):
        raise FvsvmError(
            f"Cannot export {name}, since it was trained on images with {lost}, for which Pillow's "
            "convert('RGB') gives other pixels: train on copies in plain RGB of 8 bits, or run it "
            "with fvsvm itself."
        )
    tensors = chain(
        *((channel.weight, channel.bias) for channel in model.channels),
        *(chain(encoder.parameters(), encoder.buffers()) for encoder in encoders),
    )
    if (size := sum(tensor.nbytes for tensor in tensors)) > _MAX_BYTES:
        raise FvsvmError(
            f"Cannot export {name}, since it takes {size_text(size)}, and an ONNX file holds "
            f"{size_text(_MAX_BYTES)}: train with fewer dimensions (features.gaussians), or run it "
            "with fvsvm itself."
        )


def _obstacle(encoder: Encoder) -> str | None:
    descriptor, reading = encoder.descriptor, encoder.descriptor.reading
    if isinstance(descriptor, GivenDescriptors):
        return "it takes bags of descriptors, and an exported model takes an image or a vector"
    if reading.tile:
        return "it cuts images into tiles (features.tile), and an exported model sees them whole"
    if reading.ranges or (reading.bands and (reading.band_count != 3 or max(reading.bands) > 3)):
        return f"it reads {reading}, and an exported model takes RGB in 8 bits"
    if (reading.slice or 1) > 1:
        return f"it reads slice {reading.slice} of a stack, and Pillow opens the first"
    if isinstance(descriptor, DenseSift) and descriptor.settings.contrast_threshold < _NOISE:
        return (
            f"its features.contrast_threshold is under {_NOISE:.5f}, which takes rounding noise "
            "for texture, and ONNX Runtime rounds differently"
        )
    if type(descriptor) not in PYRAMIDS:
        return f"the {descriptor.name} descriptor has no ONNX form"
    if type(encoder.coder) not in CODINGS:
        return f"the {encoder.coder.name} coder has no ONNX form"
    return None
