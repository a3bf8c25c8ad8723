"""Launching the dense kernels on float32 or float64 images."""

from collections.abc import Callable

import numpy as np

from croupier.kernels.cpu import pooling as kernels
from croupier.kernels.cpu.intrinsics import LINE
from croupier.kernels.cpu.staging import Blocks, Planes
from croupier.ops.pooling.bands import Bands, bands, strips
from croupier.ops.pooling.geometry import Geometry
from croupier.runtime.memory import Array, address
from croupier.runtime.threads import parallel_ranges

_LEAST_STRIPPED_PIXELS = 1 << 11  # Each launch more takes as long as a band of this many.


def _planes(images: Array) -> Planes:
    image, channel, row, column = images.strides
    return address(images), image, channel, column if images.shape[3] > 1 else row


def pool(x: Array | None, grad: Array | None, out: Array, geometry: Geometry, maximum: bool, relu: bool) -> None:
    """Write the pooled `x` to `out`; or with `grad`, the gradient. An average's gradient needs no `x`."""
    if not out.size:
        return
    images, channels = out.shape[:2]
    width, planes = LINE // out.itemsize, images * channels
    backward = grad is not None
    kernel = (kernels.backward if backward else kernels.forward)(out.itemsize, maximum)
    source = out if x is None else x
    arrays = [source, out] if grad is None else [source, grad, out]
    addresses = list(map(_planes, arrays))
    small = 3 * planes <= 2 * width and source[0, 0].size >= _LEAST_STRIPPED_PIXELS * (images if channels > 1 else 1)
    cut = strips(geometry, backward, width) if small else None
    group = channels if out.strides[1] == out.itemsize and channels >= width else width
    rest = cut.edges if cut else bands(geometry, backward)
    _launch(kernel, addresses, (planes, channels, group), width, geometry, rest, relu)
    if cut is None:
        return
    # To the kernel, a plane is now an image, and its strips are that image's channels.
    shifts = [
        array.strides[2] * cut.rows * (1 if number == 1 else geometry.window.stride[0])
        for number, array in enumerate(arrays)
    ]
    count = channels if channels > 1 else images
    for image in range(planes // count):
        stripped = [
            (at + image * apart, beside if channels > 1 else apart, shift, pixel)
            for (at, apart, beside, pixel), shift in zip(addresses, shifts, strict=True)
        ]
        _launch(kernel, stripped, (count * cut.copies, cut.copies, width), width, geometry, cut.first, relu)


def _launch(
    kernel: Callable[..., None],
    addresses: list[Planes],
    blocks: Blocks,
    width: int,
    geometry: Geometry,
    some: Bands,
    relu: bool,
) -> None:
    planes, _, group = blocks
    arguments = *addresses, blocks, geometry.shape, geometry.down, geometry.across, some.table, relu
    if items := -(-planes // group) * -(-group // width) * len(some.table):
        parallel_ranges(lambda a, b: kernel(*arguments, np.empty(some.lines * LINE, np.uint8), a, b), items, some.cost)
