"""Decode product codes in torch, or on a GPU with a Triton kernel that has matched torch there."""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from fvsvm._errors import first_line
from fvsvm._out_of_memory import is_gpu_full
from fvsvm._progress import log

Decoder = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], None]
# Rows and codes a row. Triton compiles one kernel for multiples of 16 codes, and one for the rest.
_CHECKED = (19, 144), (11, 135)


def decode_centred(
    out: Tensor, places: Tensor, codes: Tensor, centroids: Tensor, centre: Tensor
) -> None:
    """The definition: ``out[places]`` becomes the centroids of ``codes``, less the ``centre``.

    ``codes`` are (B, M), ``centroids`` (M, 256, group) and the ``centre`` (M · group,).
    """
    # On a GPU, `embedding`, `index_select` and a gather in two dimensions all launch a block of
    # threads for each centroid. This gather takes a thread for each value.
    picks = codes.long()[:, :, None, None].expand(-1, -1, 1, centroids.shape[2])
    vectors = centroids.expand(len(codes), -1, -1, -1).gather(2, picks).flatten(1)
    out.index_copy_(0, places, vectors - centre)


@cache
def decoder_for(device: torch.device, dtype: torch.dtype, group: int) -> Decoder:
    if device.type != "cuda":
        return decode_centred
    try:
        from fvsvm.store._triton_kernels import decode_centred as kernel

        if all(agrees(kernel, device, dtype, (*shape, group)) for shape in _CHECKED):
            return kernel
        fault = "its results are wrong"
    except Exception as error:  # Triton may lack a C compiler or the card, or be missing itself
        if is_gpu_full(error):
            raise
        fault = first_line(error)
    log.warning(f"The Triton kernel for decoding cannot be used ({fault}): torch does it, slower")
    return decode_centred


def agrees(
    decoder: Decoder, device: torch.device, dtype: torch.dtype, shape: tuple[int, int, int]
) -> bool:
    """Whether it gives the definition's bits for random codes, and leaves other rows alone."""
    (rows, parts, group), random = shape, torch.Generator().manual_seed(0)
    given = (
        torch.randn(rows + 3, parts * group, generator=random, dtype=dtype),
        torch.randperm(rows + 3, generator=random)[:rows],
        torch.randint(256, (rows, parts), generator=random, dtype=torch.uint8),
        torch.randn(parts, 256, group, generator=random, dtype=torch.float32),
        torch.randn(parts * group, generator=random, dtype=dtype),
    )
    found, *rest = (each.to(device, copy=True) for each in given)
    decoder(found, *rest)
    decode_centred(*given)
    return torch.equal(found.cpu(), given[0])
