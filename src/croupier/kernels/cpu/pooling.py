"""Dense pooling. A vector's lanes are planes, so one loop serves every window, and both layouts.

A band of rows of a block of planes is staged with its planes side by side, pooled, and written back. Where the planes
already lie side by side, as in channels-last images, they are used where they are.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from croupier.kernels.cpu.intrinsics import LINE, address_of, i64, u64
from croupier.kernels.cpu.jit import factory, inline, kernel
from croupier.kernels.cpu.simd import Vector, load_at, scratch, splat, store, store_at, where
from croupier.kernels.cpu.staging import Blocks, Planes, block_of, locate, stager
from croupier.runtime.memory import Array

Shape = tuple[int, int, int]
"""A shape is the width of the input, and the dilation down and across."""

FIRST, COUNT, PADDED = 0, 1, 2
"""For each output row or column, a table has its window's first row or column inside the image, how many are inside,
and how many count towards an average."""


@inline
def beats(value: Any, best: Any) -> Any:
    """Return whether `value` is a new maximum, for numbers or lanes: the first of equals stays, and a NaN wins."""
    return (value > best) | (value != value)


@factory
def _reducer(size: int, maximum: bool, lines: int) -> Callable[..., None]:
    width = lines * LINE // size
    real: Any = np.float32 if size == 4 else np.float64

    @inline
    def reduce(
        corner: int, tall: int, wide: int, next_row: int, next_column: int, divisor: int, relu: bool, to: int
    ) -> None:
        """Pool one window, for some cache lines of planes."""
        result = splat(real(-np.inf if maximum else 0), width)
        for _ in range(tall):
            at, end = corner, corner + wide * next_column
            while at != end:
                value = load_at(at, width, real)
                result = where(beats(value, result), value, result) if maximum else result + value
                at += next_column
            corner += next_row
        if not maximum:
            result = result / real(divisor)
        elif relu:
            result = where(result < 0, 0, result)
        store_at(to, result)

    return reduce


@factory
def forward(size: int, maximum: bool) -> Callable[..., None]:
    """Return the forward kernel for floats of `size` bytes."""
    width, stage = LINE // size, stager(size)
    reduce_one, reduce_two = _reducer(size, maximum, 1), _reducer(size, maximum, 2)

    @kernel
    def pool(
        x: Planes,
        y: Planes,
        blocks: Blocks,
        shape: Shape,
        down: Array,
        across: Array,
        bands: Array,
        relu: bool,
        room: Array,
        start: int,
        stop: int,
    ) -> None:
        """Pool some bands. `bands` has their first and last output row, and input row; `room` has lines for both."""
        sources, targets = scratch(width, i64), scratch(width, i64)
        # Where nothing needs staging, a group's first block does the whole group, so that memory is read in order.
        depth = blocks[2] * size if x[2] == y[2] == size and blocks[1] == blocks[2] else LINE
        for item in range(start, stop):
            first, last, band = block_of(item, blocks, len(bands), width)
            if depth > LINE and item % -(-blocks[2] // width):
                continue
            top, bottom, high, low = bands[band, 0], bands[band, 1], bands[band, 2], bands[band, 3]
            pixels = (low - high) * shape[0]
            source, step = address_of(room) + -address_of(room) % LINE, LINE
            target, pitch = source + pixels * LINE, LINE
            if locate(x, first, last, blocks[1], high * shape[0], sources):
                source, step = sources[0], x[3]
            else:
                stage(sources, x[3], source, pixels, True)
            direct = locate(y, first, last, blocks[1], top * len(across), targets)
            if direct:
                target, pitch = targets[0], y[3]
            to, next_row, next_column = target, shape[1] * shape[0] * step, shape[2] * step
            for row in range(top, bottom):
                line, tall = source + (down[u64(row), FIRST] - high) * shape[0] * step, down[u64(row), COUNT]
                for column in range(len(across)):
                    corner, wide = line + across[column, FIRST] * step, across[column, COUNT]
                    divisor, done = down[u64(row), PADDED] * across[column, PADDED], 0
                    while done + 2 * LINE <= depth:
                        reduce_two(corner + done, tall, wide, next_row, next_column, divisor, relu, to + done)
                        done += 2 * LINE
                    while done < depth:
                        done = min(done, depth - LINE)
                        reduce_one(corner + done, tall, wide, next_row, next_column, divisor, relu, to + done)
                        done += LINE
                    to += pitch
            if not direct:
                stage(targets, y[3], target, (bottom - top) * len(across), False)

    return pool


@factory
def backward(size: int, maximum: bool) -> Callable[..., None]:
    """Return the backward kernel for floats of `size` bytes. It adds a pixel's gradients in the outputs' order."""
    width, stage = LINE // size, stager(size)
    real: Any = np.float32 if size == 4 else np.float64
    number: Any = np.int32 if size == 4 else np.int64

    @inline
    def route(
        gradient: Vector,
        source: int,
        step: int,
        corner: int,
        tall: int,
        wide: int,
        shape: Shape,
        relu: bool,
        sums: int,
        gap: int,
        own: int,
    ) -> None:
        """Add each lane's gradient at its maximum, if that is among the first `own` pixels."""
        best, winner = splat(real(-np.inf), width), splat(number(corner), width)
        for _ in range(tall):
            pixel = corner
            while pixel != corner + wide * shape[2]:
                value = load_at(source + pixel * step, width, real)
                wins = beats(value, best)
                best, winner = where(wins, value, best), where(wins, pixel, winner)
                pixel += shape[2]
            corner += shape[1] * shape[0]
        winners, shares, outside = scratch(width, number), scratch(width, real), (winner < 0) | (winner >= own)
        store(winners, 0, where(outside, 0, winner))
        store(shares, 0, where(outside | (best <= 0) if relu else outside, 0, gradient))
        for lane in range(width):
            cell = sums + winners[lane] * gap + lane * size
            store_at(cell, load_at(cell, 1, real) + shares[lane])

    @kernel
    def unpool(
        x: Planes,
        grad: Planes,
        out: Planes,
        blocks: Blocks,
        shape: Shape,
        down: Array,
        across: Array,
        bands: Array,
        relu: bool,
        room: Array,
        start: int,
        stop: int,
    ) -> None:
        """Write some bands' gradients. `bands` also has the rows each writes; every window touching them is pooled."""
        lanes, line_pixels = scratch(width, i64), shape[0]
        direct = x[2] == grad[2] == out[2] == size and blocks[1] == blocks[2] and blocks[2] % width == 0
        depth = blocks[2] * size if direct else LINE
        for item in range(start, stop):
            first, last, band = block_of(item, blocks, len(bands), width)
            if direct and item % (blocks[2] // width):
                continue
            top, bottom, high, low, own, end = (
                bands[band, 0],
                bands[band, 1],
                bands[band, 2],
                bands[band, 3],
                bands[band, 4],
                bands[band, 5],
            )
            pixels, owned = (low - high) * line_pixels, (end - own) * line_pixels
            sums, gap = address_of(room) + -address_of(room) % LINE, LINE
            source, step, given, pitch = sums + pixels * LINE, LINE, sums + 2 * pixels * LINE, LINE
            if maximum:
                if locate(x, first, last, blocks[1], high * line_pixels, lanes):
                    source, step = lanes[0], x[3]
                else:
                    stage(lanes, x[3], source, pixels, True)
                source += (own - high) * line_pixels * step  # From here on, pixels count from the band's own first.
            if locate(grad, first, last, blocks[1], top * len(across), lanes):
                given, pitch = lanes[0], grad[3]
            else:
                stage(lanes, grad[3], given, (bottom - top) * len(across), True)
            locate(out, first, last, blocks[1], own * line_pixels, lanes)
            if direct:
                sums, gap = lanes[0], depth
            cleared = sums
            for row in range(top, bottom + 1):
                upper, tall = (down[u64(row), FIRST] - own, down[u64(row), COUNT]) if row < bottom else (end, 0)
                # Sums are cleared just before their first use, while they stay in the L1 cache.
                while cleared < sums + min(owned, max(1, upper + tall * shape[1]) * line_pixels) * gap:
                    store_at(cleared, splat(real(0), width))
                    cleared += LINE
                for column in range(len(across) if row < bottom else 0):
                    left, wide = across[column, FIRST], across[column, COUNT]
                    for deep in range(0, depth if tall and wide else 0, LINE):
                        gradient = load_at(given + deep, width, real)
                        if maximum:
                            route(
                                gradient,
                                source + deep,
                                step,
                                upper * line_pixels + left,
                                tall,
                                wide,
                                shape,
                                relu,
                                sums + deep,
                                gap,
                                owned,
                            )
                            continue
                        share = gradient / real(down[u64(row), PADDED] * across[column, PADDED])
                        for line in range(max(0, upper), min(end - own, upper + tall)):
                            at = sums + (line * line_pixels + left) * gap + deep
                            past = at + wide * gap
                            while at != past:
                                store_at(at, load_at(at, width, real) + share)
                                at += gap
                    given += pitch
            if not direct:
                stage(lanes, out[3], sums, owned, False)

    return unpool
