"""A GPU's kernel for product codes. ``_pq_decoding.py`` has its definition, and checks it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

# A program's tile. Its 32 codes of a row fill one sector of the GPU's memory.
ROWS, PARTS = 16, 32


def decode_centred(
    out: Tensor, places: Tensor, codes: Tensor, centroids: Tensor, centre: Tensor
) -> None:
    """``out`` must be contiguous."""
    (rows, parts), group = codes.shape, centroids.shape[2]
    programs = triton.cdiv(rows, ROWS) * triton.cdiv(parts, PARTS)
    given = (each.contiguous() for each in (places, codes, centroids, centre))
    with torch.cuda.device_of(out):  # Triton launches on the current device
        look_up[(programs,)](out, *given, rows, parts, group, ROWS, PARTS)


@triton.jit(do_not_specialize=["rows"])
def look_up(
    out: tl.tensor,
    places: tl.tensor,
    codes: tl.tensor,
    centroids: tl.tensor,
    centre: tl.tensor,
    rows: int,
    parts: int,
    GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    PARTS: tl.constexpr,
) -> None:
    """It writes each value once.

    Programs that run together go down the same columns, so those centroids stay in the cache, and
    the codebook too is read from memory only once.
    """
    row_tiles = tl.cdiv(rows, ROWS)
    row = (tl.program_id(0) % row_tiles * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None, None]
    part = (tl.program_id(0) // row_tiles * PARTS + tl.arange(0, PARTS)).to(tl.int64)[None, :, None]
    within = tl.arange(0, GROUP)[None, None, :]
    inside, column = (row < rows) & (part < parts), part * GROUP + within

    code = tl.load(codes + row * parts + part, mask=inside, other=0).to(tl.int64)
    values = tl.load(centroids + (part * 256 + code) * GROUP + within, mask=inside)
    shift = tl.load(centre + column, mask=part < parts)
    place = tl.load(places + row, mask=row < rows, other=0)
    tl.store(out + place * parts * GROUP + column, values.to(shift.dtype) - shift, mask=inside)
