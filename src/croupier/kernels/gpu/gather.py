"""The gather on the GPU. It computes the order as it goes, so there is no sort and no index array."""

import torch
import triton
import triton.language as tl

from croupier.kernels.gpu.order import POSITION_ARGUMENTS, Source, rows_at

_TILE_BYTES = 1 << 14  # With 4 warps that is eight 16-byte loads in flight for each thread.
_MOST_ROWS = 512
_MOST_COLUMN_BYTES = 1 << 11  # Wider rows are cut up, so that a tile has several rows to share its order's cost.


@triton.jit(do_not_specialize=POSITION_ARGUMENTS)
def gather_kernel(
    source,
    target,
    source_step,
    target_step,
    width,
    table,
    count,
    start,
    run,
    stride,
    n,
    key: tl.int64,
    bits,
    height,
    MODE: tl.constexpr,
    STRIDED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):
    tile, across = tl.program_id(0).to(tl.int64), tl.cdiv(width, COLUMNS)
    results = tile // across * ROWS + tl.arange(0, ROWS)
    columns = (tile % across * COLUMNS + tl.arange(0, COLUMNS))[None, :]
    rows = rows_at(results, table, count, start, run, stride, n, key, bits, height, MODE, STRIDED)
    wanted = (results < count)[:, None] & (columns < width)
    values = tl.load(source + rows[:, None] * source_step + columns, wanted)
    tl.store(target + results[:, None] * target_step + columns, values, wanted)


def gather(matrix: torch.Tensor, source: Source, out: torch.Tensor) -> torch.Tensor:
    """Gather rows of `matrix` into `out`.

    Both are matrices of integers whose rows are contiguous. Triton widens its loads where their strides allow.
    """
    width, size = matrix.shape[1], matrix.element_size()
    columns = min(triton.next_power_of_2(width), _MOST_COLUMN_BYTES // size)
    rows = min(_MOST_ROWS, _TILE_BYTES // (columns * size))
    grid = (triton.cdiv(source.count, rows) * triton.cdiv(width, columns),)
    layout = matrix, out, matrix.stride(0), out.stride(0), width
    gather_kernel[grid](*layout, *source.arguments(), **source.constants(), ROWS=rows, COLUMNS=columns)
    return out
