"""The window geometry that every pooling path uses. The conventions are torch's."""

import functools
from typing import Any, NamedTuple

import numpy as np

from croupier.runtime.arguments import check_bool, check_int
from croupier.runtime.memory import Array

Pair = tuple[int, int]


def _pair(name: str, value: Any, least: int) -> Pair:
    if type(value) is int and value >= least:
        return value, value
    values = value if isinstance(value, tuple | list | np.ndarray) else (value,)
    if len(values) not in (1, 2):
        raise ValueError(f"{name} must be an int or a pair of them, but got {value!r}.")
    return check_int(name, values[0], least), check_int(name, values[-1], least)


class Window(NamedTuple):
    size: Pair
    stride: Pair
    padding: Pair
    dilation: Pair
    ceil_mode: bool
    count_include_pad: bool

    def output_size(self, height: int, width: int) -> Pair:
        counts = []
        for length, size, stride, padding, dilation in zip((height, width), *self[:4], strict=True):
            room = length + 2 * padding - dilation * (size - 1) - 1
            count = (room + (stride - 1) * self.ceil_mode) // stride + 1
            if self.ceil_mode and (count - 1) * stride >= length + padding:  # No window starts in the padding.
                count -= 1
            counts.append(count)
        if counts[0] < 1 or counts[1] < 1 or height < 1 or width < 1:
            raise ValueError(
                f"A window of {self.size} with padding {self.padding} and dilation {self.dilation} does not fit an "
                f"image of {(height, width)}: the output would be {tuple(counts)}. Use a smaller window."
            )
        return counts[0], counts[1]


def window(
    size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any, count_include_pad: Any = True
) -> Window:
    """Check the arguments that describe a window."""
    size, padding = _pair("kernel_size", size, 1), _pair("padding", padding, 0)
    if 2 * padding[0] > size[0] or 2 * padding[1] > size[1]:
        raise ValueError(f"padding must be at most half of kernel_size, {size}, but got {padding}.")
    stride = size if stride is None or (isinstance(stride, list | tuple) and not stride) else _pair("stride", stride, 1)
    flags = check_bool("ceil_mode", ceil_mode), check_bool("count_include_pad", count_include_pad)
    return Window(size, stride, padding, _pair("dilation", dilation, 1), *flags)


class Geometry:
    """A geometry describes the windows over images of one size, as the tables that the kernels read."""

    def __init__(self, window: Window, height: int, width: int) -> None:
        self.window, self.input = window, (height, width)
        self.output = window.output_size(height, width)
        self.down, self.across = self._table(0), self._table(1)
        self.shape = width, *window.dilation
        self.reach = (window.dilation[0] - 1) * width

    def _table(self, axis: int) -> Array:
        length, (size, stride, padding, dilation) = self.input[axis], (pair[axis] for pair in self.window[:4])
        starts = np.arange(self.output[axis], dtype=np.int64) * stride - padding
        skipped = -(np.minimum(starts, 0) // dilation)
        counts = np.maximum(np.minimum(size, -((starts - length) // dilation)) - skipped, 0)
        padded = np.minimum(starts + size, length + padding) - starts if self.window.count_include_pad else counts
        return np.stack([np.minimum(starts + skipped * dilation, length - 1), counts, padded], axis=1)


geometry = functools.lru_cache(64)(Geometry)
