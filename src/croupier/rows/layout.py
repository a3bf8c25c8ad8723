"""Launching the gather and the in-place walk on an array's bytes, whatever its strides."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from croupier.kernels.cpu import cycles
from croupier.kernels.cpu import gather as kernels
from croupier.order.permutation import Permutation
from croupier.order.span import Indices
from croupier.runtime.memory import Array, address
from croupier.runtime.threads import parallel_map, parallel_ranges, threads_at_hand

INDEX_BLOCK = 1 << 16
"""A lazy order is evaluated this many rows at a time, so that the indices stay in the cache."""

_STREAMED_BYTES = 3 << 20  # A larger result would not stay in a core's share of the cache anyway.
_STREAMED_WIDTH = 256
_THREADED_COLUMN_ROWS = 1 << 14  # With fewer, threads would spend their time passing the GIL.
_STRIP_BYTES = 1 << 14  # In place, wider rows are permuted a strip at a time, so that enough can be set aside.
_SPARE_BYTES = 1 << 18

Axis = tuple[int, int, int]
"""An axis is a number of pieces, and their distance in bytes in the source and in the target."""


class Sliced(Protocol):
    """A `Sliced` is anything whose slices are int64 arrays."""

    def __getitem__(self, part: slice, /) -> Array: ...


def _plan(source: Array, target: Array) -> tuple[int, list[Axis]]:
    """Describe a row as pieces that are contiguous in both arrays: their width, and their axes, innermost first."""
    width = source.itemsize
    axes: list[Axis] = []
    inner = zip(source.shape[1:], source.strides[1:], target.strides[1:], strict=True)
    for size, gap, pitch in sorted(inner, key=lambda axis: abs(axis[2])):
        if size == 1:
            continue
        if not axes and gap == pitch == width:
            width *= size
        elif axes and (gap, pitch) == (axes[-1][0] * axes[-1][1], axes[-1][0] * axes[-1][2]):
            axes[-1] = (axes[-1][0] * size, *axes[-1][1:])
        else:
            axes.append((size, gap, pitch))
    return width, axes


def gather(source: Array, indices: Indices, target: Array, *, fresh: bool = False) -> None:
    """Do `target[:] = source[indices]` on threads, for arrays that hold no Python objects.

    A `fresh` target is about to be faulted in, which leaves it in the cache.
    """
    count = len(target)
    if not target.nbytes:
        return
    row_bytes = target.nbytes // count
    width, axes = (row_bytes, []) if source.flags.c_contiguous and target.flags.c_contiguous else _plan(source, target)
    base, stride, to, step = address(source), source.strides[0], address(target), target.strides[0]
    if not axes:
        return gather_bytes(base, stride, indices, target, fresh=fresh)

    def work(a: int, b: int) -> None:
        if len(axes) == 1:
            pieces, gap, pitch = axes[0]
            kernels.gathers(width).pieces(base, stride, gap, to + a * step, step, pitch, pieces, width, indices[a:b])
        else:
            target[a:b] = source[indices[a:b]]

    most = INDEX_BLOCK if len(axes) == 1 else max(1, min(INDEX_BLOCK, _SPARE_BYTES // row_bytes))
    parallel_ranges(work, count, row_cost(width) * (row_bytes // width), most)


def gather_bytes(base: int, stride: int, indices: Sliced, target: Array, *, fresh: bool = False) -> None:
    """Fill each row of `target`, which is one piece, from the address `base + index * stride`."""
    if not target.nbytes:
        return
    width, to, step = target.nbytes // len(target), address(target), target.strides[0]
    streaming = width >= _STREAMED_WIDTH and target.nbytes >= _STREAMED_BYTES and not fresh
    kernel = kernels.gather_streaming if streaming else kernels.gathers(width).whole
    parallel_ranges(
        lambda a, b: kernel(base, stride, to + a * step, step, width, indices[a:b]),
        len(target),
        row_cost(width),
        INDEX_BLOCK,
    )


def each_column[T](take: Callable[[Any], T], columns: Sequence[Any], count: int) -> list[T]:
    """Gather `count` rows of each column. Where there are enough columns, each thread takes whole ones."""
    if count < _THREADED_COLUMN_ROWS or len(columns) < 4 * threads_at_hand():
        return [take(column) for column in columns]
    return parallel_map(lambda i: take(columns[i]), len(columns))


def row_cost(width: float) -> float:
    """Estimate the nanoseconds that gathering a row of `width` bytes takes."""
    return 2 + width / 12


def _strips(array: Array) -> Iterator[cycles.Strip]:
    width, axes = _plan(array, array)
    axes.sort(reverse=True)
    (pieces, gap, _), outer = axes[0] if axes else (1, 0, 0), axes[1:]
    together = max(1, _STRIP_BYTES // width) if abs(gap) < abs(array.strides[0]) else 1
    for offsets in itertools.product(*([i * apart for i in range(size)] for size, apart, _ in outer)):
        for piece, byte in itertools.product(range(0, pieces, together), range(0, width, _STRIP_BYTES)):
            base = address(array) + sum(offsets) + piece * gap + byte
            yield base, array.strides[0], min(together, pieces - piece), gap, min(_STRIP_BYTES, width - byte)


def permute_in_place(array: Array, order: Permutation) -> None:
    """Do `array[:] = array[order[:]]`, with one bit a row and a fixed amount of extra memory."""
    n = len(array)
    strips = list(_strips(array))

    def permute_strips(first: int, last: int) -> None:
        seen, spare = np.empty(-(-n // 8), np.uint8), np.empty(_SPARE_BYTES, np.uint8)
        aside = address(spare)
        for strip in strips[first:last]:
            size = strip[2] * strip[4]
            cuts = min(n, 4096, _SPARE_BYTES // size)
            seen[:] = 0
            cycles.set_aside(strip, 0, cuts, aside)
            walk = partial(cycles.walk_segments, n, order.spec, strip, cuts, aside, seen)
            contended = size < 32 and n < 1 << 22  # Threads would spend their time on each other's marks.
            parallel_ranges(walk, cuts, 0 if contended else row_cost(size) * n / cuts)
            cycles.walk_the_rest(n, order.spec, strip, cuts, aside, seen)

    if n <= _SPARE_BYTES and len(strips) > 2:  # The marks are small enough for each thread to have its own.
        parallel_ranges(permute_strips, len(strips), array.nbytes / len(strips) / 12)
    else:
        permute_strips(0, len(strips))
