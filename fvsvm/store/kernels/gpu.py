"""The Triton kernel that decodes product codes. ``codecs/pq.py`` defines and checks it."""

import torch
import triton
import triton.language as tl
from torch import Tensor

ROWS, COLUMNS = 8, 512  # of a program's tile, whose 128 threads each take four values of every row


def decode_centred(
    out: Tensor, places: Tensor, codes: Tensor, centroids: Tensor, centre: Tensor
) -> None:
    """Run ``pq.decode_centred`` as one kernel. ``out`` must be contiguous."""
    (rows, parts), group = codes.shape, centroids.shape[2]
    programs = triton.cdiv(rows, ROWS) * triton.cdiv(parts, COLUMNS // group)
    given = (each.contiguous() for each in (places, codes, centroids, centre))
    with torch.cuda.device_of(out):  # Triton launches on the current device
        look_up[(programs,)](out, *given, rows, parts, group, ROWS, COLUMNS // group)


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
    """Decode one tile of ``ROWS`` rows and ``PARTS`` codes, writing each value once.

    Programs that run together go down the same columns, so those centroids stay in the cache, and
    the codebook too is read from memory only once.
    """
    row_tiles, program = (rows + ROWS - 1) // ROWS, tl.program_id(0)
    row = (program % row_tiles * ROWS + tl.arange(0, ROWS)).to(tl.int64)
    part = (program // row_tiles * PARTS + tl.arange(0, PARTS)).to(tl.int64)
    inside = (row < rows)[:, None] & (part < parts)[None, :]
    code = tl.load(codes + row[:, None] * parts + part[None, :], mask=inside, other=0)
    place = tl.load(places + row, mask=row < rows, other=0)

    within = tl.arange(0, GROUP)[None, None, :]
    source = (part[None, :] * 256 + code.to(tl.int64))[:, :, None] * GROUP + within
    target = (place[:, None] * parts + part[None, :])[:, :, None] * GROUP + within
    column = part[None, :, None] * GROUP + within
    values = tl.load(centroids + source, mask=inside[:, :, None])
    shift = tl.load(centre + column, mask=(part < parts)[None, :, None])
    tl.store(out + target, values.to(shift.dtype) - shift, mask=inside[:, :, None])
