"""Cutting images into the bands of rows that the dense kernels work on.

Going forward, bands share out the output's rows; going backward, the input's.
"""

import functools
import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from croupier.kernels.cpu.pooling import COUNT, FIRST
from croupier.ops.pooling.geometry import Geometry
from croupier.runtime.memory import Array

_BAND_PIXELS = 1024  # A staged pixel is a cache line, and the backward pass stages a band twice. That fits any L2.


class Bands(NamedTuple):
    table: Array
    """Each band has its first and last output row, and input row; going backward, also the rows that it writes."""
    lines: int
    """Staging a band takes this many cache lines."""
    cost: float
    """A band takes about this many nanoseconds, for one vector of planes."""


class Strips(NamedTuple):
    """Strips are bands that differ only in where they lie. Where planes are few, strips fill a vector's lanes."""

    first: Bands
    copies: int
    rows: int
    """One strip starts this many output rows after another."""
    edges: Bands
    """The edges are the bands above and below the strips."""


def _extent(geometry: Geometry) -> int:
    return geometry.window.dilation[0] * (geometry.window.size[0] - 1) + 1


def _band_height(geometry: Geometry) -> int:
    """Return a band's height in input rows. Rows that two bands share are read twice, so a band has many more."""
    stride = geometry.window.stride[0]
    return max(_BAND_PIXELS // geometry.input[1], 12 * (_extent(geometry) - stride), stride)


def _described(geometry: Geometry, backward: bool, shares: Iterable[tuple[int, int]]) -> Bands:
    firsts = geometry.down[:, FIRST]
    ends = firsts + np.maximum((geometry.down[:, COUNT] - 1) * geometry.window.dilation[0] + 1, 0)
    bands = []
    for start, stop in shares:
        if start < stop and not backward:
            bands.append([start, stop, firsts[start:stop].min(), ends[start:stop].max()])
        elif start < stop:
            touching = np.flatnonzero((firsts < stop) & (ends > start))
            top, bottom = (touching[0], touching[-1] + 1) if len(touching) else (0, 0)
            high, low = firsts[top:bottom].min(initial=start), ends[top:bottom].max(initial=stop)
            bands.append([top, bottom, high, low, start, stop])
    table = np.array(bands, np.int64).reshape(-1, 6 if backward else 4)
    inputs = 2 * (table[:, 3] - table[:, 2]) * geometry.input[1]
    outputs, (tall, wide) = (table[:, 1] - table[:, 0]) * geometry.output[1], geometry.window.size
    cost = int((inputs + outputs * tall * wide).sum()) / max(1, len(table))
    return Bands(table, 1 + int((inputs + outputs).max(initial=0)), cost)


@functools.lru_cache(128)
def bands(geometry: Geometry, backward: bool) -> Bands:
    height = geometry.input[0]
    count, rows = max(1, height // _band_height(geometry)), height if backward else geometry.output[0]
    return _described(geometry, backward, itertools.pairwise(rows * band // count for band in range(count + 1)))


@functools.lru_cache(128)
def strips(geometry: Geometry, backward: bool, lanes: int) -> Strips | None:
    """Cut an image into strips, or return `None` if too few windows lie wholly between its top and bottom."""
    height, stride, padding = geometry.input[0], geometry.window.stride[0], geometry.window.padding[0]
    extent, rows = _extent(geometry), geometry.output[0]
    start, stop, unit = -(-padding // stride), min(rows, (height + padding - extent) // stride + 1), 1
    if backward:  # The input rows that no other windows would touch, even if the image went on.
        start, stop = max(0, (start - 1) * stride - padding + extent), min(height, stop * stride - padding)
        rows, unit = height, stride
    steps = (stop - start) // unit
    if steps < lanes:
        return None
    wanted = -(-steps * stride // (_band_height(geometry) * lanes)) * lanes
    step = -(-steps // wanted)
    copies = steps // step
    first = _described(geometry, backward, [(start, start + step * unit)])
    edges = _described(geometry, backward, [(0, start), (start + copies * step * unit, rows)])
    return Strips(first, copies, step, edges)
