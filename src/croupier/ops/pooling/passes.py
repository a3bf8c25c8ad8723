"""The forward and backward passes, once the arguments are checked: with our kernels, or with torch's."""

import sys
from typing import Any

from croupier.ops.pooling.geometry import Window, geometry
from croupier.ops.pooling.operands import Operand
from croupier.ops.pooling.routes import Job, run
from croupier.runtime.arguments import check_bool


def forward(x: Any, shape: Window, maximum: bool, relu: bool, image_shape: tuple[int, ...] | None) -> Any:
    operand = Operand(x, "x", image_shape)
    return run(Job(operand, None, geometry(shape, *operand.shape[2:]), maximum, relu), operand.sparse is not None)


def backward(
    grad: Any, x: Any, shape: Window, relu: bool, image_shape: tuple[int, ...] | None, sparse: bool | None
) -> Any:
    """Return the gradient of the maximum, or without `x` that of the average."""
    source = None if x is None else Operand(x, "x", image_shape)
    channels, *size = source.shape[1:] if source else image_shape or ()
    windows = geometry(shape, *size)
    gradient = Operand(grad, "grad", (channels, *windows.output))
    if source and (gradient.shape[0], gradient.dtype, gradient.tensor) != (
        source.shape[0],
        source.dtype,
        source.tensor,
    ):
        found, wanted = (
            f"{type(o.given).__name__} of {o.dtype} with shape {tuple(o.given.shape)}" for o in (gradient, source)
        )
        raise ValueError(f"grad must have x's number of images, dtype and library, but is {found}, and x is {wanted}.")
    sparse = gradient.sparse is not None if sparse is None else check_bool("sparse", sparse)
    return run(Job(source, gradient, windows, source is not None, relu), sparse)


def with_torch(images: Any, shape: Window, maximum: bool, relu: bool) -> Any:
    functional = sys.modules["torch.nn.functional"]
    if not maximum:
        return functional.avg_pool2d(images, *shape[:3], shape.ceil_mode, shape.count_include_pad)
    pooled = functional.max_pool2d(images, *shape[:5])
    return pooled.relu() if relu else pooled
