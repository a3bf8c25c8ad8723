"""Pooling gradients that follow the stored entries of a CSR matrix, and CSR rows to and from dense ones."""

import numpy as np

from croupier.kernels.cpu.halves import widened
from croupier.kernels.cpu.intrinsics import address_of, i64, prefetch, trailing_zeros, u16, u64
from croupier.kernels.cpu.jit import inline, kernel
from croupier.kernels.cpu.pooling import COUNT, FIRST, PADDED, Shape, beats
from croupier.kernels.cpu.simd import lane_bits, load, scratch, splat, store, where
from croupier.runtime.memory import Array

Csr = tuple[Array, Array, Array]
"""A CSR matrix is passed as its offsets, columns and values."""

AVERAGE, DENSE_MAXIMUM, SPARSE_MAXIMUM = 0, 1, 2
_AHEAD = 12
_CACHED = 1 << 18


@kernel
def disorder(offsets: Array, columns: Array, width: int) -> int:
    """Return 0 for canonical rows, 1 if some are unsorted or repeat a column, and 2 if any entry is out of bounds."""
    if offsets[0] < 0 or offsets[-1] > len(columns):
        return 2
    worst = 0
    for row in range(len(offsets) - 1):
        if offsets[row] > offsets[row + 1]:
            return 2
        own = columns[offsets[row] : offsets[row + 1]]
        later, falls, outside = own[1:], 0, 0
        for i in range(len(later)):
            falls += later[i] <= own[i]
        for i in range(len(own)):
            outside += u64(own[i]) >= u64(width)
        worst = max(worst, 2 if outside else 1 if falls else 0)
    return worst


@inline
def _first_from(columns: Array, low: int, high: int, column: int) -> int:
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if columns[u64(middle)] < column else (low, middle)
    return low


@kernel
def densify(matrix: Csr, start: int, stop: int, first: int, out: Array) -> None:
    """Write rows `start` to `stop`, from column `first` on, into a matrix of zeros."""
    offsets, columns, values = matrix
    for row in range(start, stop):
        begin = _first_from(columns, i64(offsets[row]), i64(offsets[row + 1]), first)
        for j in range(begin, _first_from(columns, begin, i64(offsets[row + 1]), first + out.shape[1])):
            out[row - start, u64(columns[u64(j)] - first)] = values[u64(j)]


@kernel
def sparsify(dense: Array, first: int, lengths: Array, columns: Array, values: Array) -> int:
    """List the entries of `dense` that are not zero, in arrays with one place to spare. Return their number."""
    count = 0
    for row in range(len(dense)):
        own, before = dense[row], count
        whole = len(own) & -64
        for j in range(0, whole, 64):
            stored = lane_bits(load(own, j, 64) != 0)
            while stored:
                at = j + trailing_zeros(stored)
                columns[u64(count)], values[u64(count)] = first + at, own[u64(at)]
                count, stored = count + 1, stored & (stored - u64(1))
        for j in range(whole, len(own)):
            columns[u64(count)], values[u64(count)] = first + j, own[j]
            count += own[j] != 0
        lengths[row] = count - before
    return count


@inline
def _winner(
    x: Array, half: int, base: int, step: int, corner: int, tall: int, wide: int, shape: Shape, relu: bool
) -> int:
    """Return the pixel that gets a window's gradient, or -1."""
    best, winner = splat(-np.inf, 2), splat(corner if tall and wide else -1, 2)  # Lanes are chosen with no branch.
    for _ in range(tall):
        for k in range(wide):
            pixel = corner + k * shape[2]
            stored = x[u64(base + pixel * step)]
            value = splat(np.float64(widened(u16(stored), half) if half else stored), 2)
            wins = beats(value, best)
            best, winner = where(wins, value, best), where(wins, pixel, winner)
        corner += shape[1] * shape[0]
    chosen = scratch(2, i64)
    store(chosen, 0, where(best <= 0, -1, winner) if relu else winner)
    return chosen[0]


@inline
def _flush(
    sums: Array, marks: Array, low: int, high: int, first: int, columns: Array, values: Array, count: int
) -> int:
    """List and clear the marked sums of the pixels from `low` to `high`."""
    for w in range(low >> 6, (high + 63) >> 6):
        word = marks[u64(w)]
        if high < 64 * w + 64:
            word &= (u64(1) << u64(high & 63)) - u64(1)
        marks[u64(w)] ^= word
        while word:
            pixel = u64(64 * w + trailing_zeros(word))
            columns[u64(count)], values[u64(count)] = first + i64(pixel), sums[pixel]
            count += sums[pixel] != 0
            sums[pixel], word = 0, word & (word - u64(1))
    return count


@kernel
def unpool(
    mode: int,
    grad: Csr,
    x: Array,
    strides: tuple[int, int, int],
    half: int,
    x_offsets: Array,
    x_columns: Array,
    x_values: Array,
    shape: Shape,
    down: Array,
    across: Array,
    reach: int,
    relu: bool,
    sums: Array,
    marks: Array,
    start: int,
    stop: int,
    out: Csr,
) -> int:
    """Write the gradient's rows `start` to `stop` to `out`, whose first part gets their lengths. Return the entries.

    A dense `x` is flat, with `strides` in elements. For a sparse one, `x` is a plane of zeros to expand planes into.
    `sums` and `marks` are a plane of zeros and its bitmap. No window starts more than `reach` pixels before an
    earlier one, so pixels further back are final.
    """
    offsets, columns, values = grad
    pixels, outputs, count = len(sums), len(down) * len(across), 0
    for image in range(start, stop):
        j, end, before = i64(offsets[image]), i64(offsets[image + 1]), count
        while j < end:
            channel = columns[j] // outputs
            base, origin, low, high = image * strides[0] + channel * strides[1], channel * pixels, pixels, 0
            begin = until = 0
            if mode == SPARSE_MAXIMUM:
                begin = _first_from(x_columns, i64(x_offsets[image]), i64(x_offsets[image + 1]), origin)
                until = _first_from(x_columns, begin, i64(x_offsets[image + 1]), origin + pixels)
            for k in range(begin, until):
                x[x_columns[k] - origin] = x_values[k]
            while j < end and columns[u64(j)] < (channel + 1) * outputs:
                place = u64(columns[u64(j)] - channel * outputs)
                if mode == DENSE_MAXIMUM and len(x) > _CACHED:
                    later = u64(columns[u64(min(j + _AHEAD, end - 1))])
                    plane, line, spot = (
                        later // u64(outputs),
                        later % u64(outputs) // u64(len(across)),
                        later % u64(len(across)),
                    )
                    at = (
                        image * strides[0]
                        + i64(plane) * strides[1]
                        + (down[line, FIRST] * shape[0] + across[spot, FIRST]) * strides[2]
                    )
                    for k in range(min(3, down[line, COUNT])):
                        prefetch(address_of(x) + (at + k * shape[1] * shape[0] * strides[2]) * x.itemsize)
                row, column = place // u64(len(across)), place % u64(len(across))
                corner, tall, wide = (
                    down[row, FIRST] * shape[0] + across[column, FIRST],
                    down[row, COUNT],
                    across[column, COUNT],
                )
                final = down[row, FIRST] * shape[0] - reach
                if tall and low < final:
                    count = _flush(sums, marks, low, min(high, final), origin, out[1], out[2], count)
                    low = pixels if high <= final else final
                share = values[u64(j)]
                if mode == AVERAGE:
                    share /= type(values[0])(down[row, PADDED] * across[column, PADDED])
                else:
                    corner = _winner(x, half, base, strides[2], corner, tall, wide, shape, relu)
                    tall = wide = i64(corner >= 0)
                for down_by in range(tall):
                    for pixel in range(corner + down_by * shape[0], corner + down_by * shape[0] + wide):
                        sums[u64(pixel)] += share
                        marks[u64(pixel >> 6)] |= u64(1) << u64(pixel & 63)
                        low, high = min(low, pixel), max(high, pixel + 1)
                j += 1
            count = _flush(sums, marks, low, high, origin, out[1], out[2], count)
            for k in range(begin, until):
                x[x_columns[k] - origin] = 0
        out[0][image - start] = count - before
    return count
