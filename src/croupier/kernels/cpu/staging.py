"""Moving a block of image planes side by side, so that a vector's lanes are planes, and back."""

from collections.abc import Callable

from croupier.kernels.cpu.intrinsics import LINE, i64, move, prefetch, u32, u64
from croupier.kernels.cpu.jit import factory, inline, kernel
from croupier.kernels.cpu.simd import load, scratch, transpose
from croupier.runtime.memory import Array

Planes = tuple[int, int, int, int]
"""`Planes` gives an array's address, and its bytes between images, channels and pixels."""
Blocks = tuple[int, int, int]
"""`Blocks` counts the planes, the channels, and the planes in a group. A block of planes stays within one group."""

_HALF = LINE // 2


@inline
def locate(planes: Planes, first: int, last: int, channels: int, pixel: int, lanes: Array) -> bool:
    """Write each lane's address of `pixel`. Spare lanes repeat the last plane. Return whether they are side by side."""
    image, channel = first // channels, first % channels
    packed = True
    for lane in range(len(lanes)):
        lanes[lane] = planes[0] + image * planes[1] + channel * planes[2] + pixel * planes[3]
        packed &= lanes[lane] == lanes[0] + lane * (LINE // len(lanes))
        if first + lane < last:
            image, channel = image + (channel + 1 == channels), 0 if channel + 1 == channels else channel + 1
    return packed


@inline
def block_of(item: int, blocks: Blocks, bands: int, width: int) -> tuple[int, int, int]:
    """Return an item's first and last plane, and its band. A group's blocks share cache lines, so come together."""
    planes, _, group = blocks
    count = -(-group // width)
    start = item // (count * bands) * group
    first = start + min(item % count * width, max(0, group - width))
    return first, min(planes, start + group, first + width) - 1, item // count % bands


@factory
def stager(size: int) -> Callable[[Array, int, int, int, bool], None]:
    side = _HALF // size
    bits = u32 if size == 4 else u64

    @kernel
    def stage(lanes: Array, step: int, staged: int, count: int, inwards: bool) -> None:
        """Copy `count` pixels, `step` bytes apart in each lane, to or from whole lines at `staged`."""
        if step == size and count >= side:
            lines = scratch(side, i64)
            for k in range(side):
                lines[k] = staged + k * LINE
            for pixel in range(0, count, side):
                at = min(pixel, count - side)
                for half in range(2):
                    rows, columns = (
                        load(lanes, half * side, side) + at * size,
                        load(lines, 0, side) + (at * LINE + half * _HALF),
                    )
                    transpose(columns if inwards else rows, rows if inwards else columns, bits)
                for k in range(side):
                    prefetch(lanes[u64((pixel & side) + k)] + at * size + 4 * LINE)
            return
        for half in range(2):
            first = lanes[half * side]
            together = True
            for k in range(side):
                together &= lanes[half * side + k] == first + k * size
            for pixel in range(count):
                line = staged + pixel * LINE + half * _HALF
                if together:
                    move(line if inwards else first + pixel * step, first + pixel * step if inwards else line, _HALF)
                    continue
                for k in range(side):
                    cell = lanes[u64(half * side + k)] + pixel * step
                    move(line + k * size if inwards else cell, cell if inwards else line + k * size, size)

    return stage
