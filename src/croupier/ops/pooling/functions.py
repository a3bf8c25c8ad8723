"""The pooling functions.

Their inputs are (N, C, H, W) or (C, H, W) arrays or tensors, in either layout; or with `image_shape=(C, H, W)`,
N × (C·H·W) matrices: dense, SciPy CSR or torch CSR.
"""

import sys
from typing import Any

from croupier.ops.pooling.geometry import Window, window
from croupier.ops.pooling.operands import checked_image_shape
from croupier.ops.pooling.passes import backward, forward, with_torch
from croupier.runtime.arguments import check_bool
from croupier.runtime.optional import is_tensor

Size = int | tuple[int, int]
Shape = tuple[int, int, int]

# Below this number of elements, torch's forward pass is over before ours has been launched from Python.
_SMALL = 1 << 15
# From this number on, torch's gradients and places of maxima get fresh pages each time, which ours spare or halve.
_HUGE = 1 << 24


def _needs_torch(*tensors: Any) -> bool:
    """Return whether torch must see this call: for autograd, for its compiler, or for data on another device."""
    if not all(map(is_tensor, tensors)):
        return False
    torch = sys.modules["torch"]
    if any(tensor.layout is not torch.strided for tensor in tensors):
        return False
    return (
        not tensors[0].is_cpu or (tensors[0].requires_grad and torch.is_grad_enabled()) or torch.compiler.is_compiling()
    )


def is_quicker_in_torch(x: Any, maximum: bool) -> bool:
    """Return whether torch pools a tensor near the speed of memory, as it does many channels that come last.

    Its threads then win, since in a model they are still awake from the operation before, and hold the other cores.
    """
    has_simd = x.ndim == 4 and x.stride(1) == 1 and x.size(1) >= 16
    return has_simd and (x.numel() < _HUGE or x.itemsize < 4 or not (maximum or x.requires_grad))


def _goes_to_torch(x: Any, maximum: bool) -> bool:
    if not is_tensor(x) or x.layout is not sys.modules["torch"].strided or not x.is_floating_point():
        return False
    small = x.numel() < (_SMALL // 2 if maximum else _SMALL) and x.ndim in (3, 4) and x.itemsize >= 4
    return (small and not x.requires_grad) or is_quicker_in_torch(x, maximum)


def _forward(x: Any, shape: Window, maximum: bool, relu: bool, image_shape: Any) -> Any:
    image_shape = checked_image_shape(image_shape)
    if image_shape is None and _goes_to_torch(x, maximum):
        try:
            return with_torch(x, shape, maximum, relu)
        except RuntimeError:  # Our own checks say what is wrong.
            pass
    if not _needs_torch(x):
        if is_tensor(x) and x.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise ValueError("Autograd cannot follow a sparse x. Detach it, and call the backward function yourself.")
        return forward(x, shape, maximum, relu, image_shape)
    from croupier.ops.pooling.autograd import pool

    return pool(x, shape, maximum, relu, image_shape)


def _backward(grad: Any, x: Any, shape: Window, relu: bool, image_shape: Any, sparse: bool | None) -> Any:
    image_shape = checked_image_shape(image_shape)
    if sparse or not is_tensor(grad) or grad.is_cpu or not _needs_torch(grad, grad if x is None else x):
        return backward(grad, x, shape, relu, image_shape, sparse)
    from croupier.ops.pooling.autograd import unpool_on_device

    return unpool_on_device(grad, x, shape, relu, image_shape)


def max_pool2d[Images](
    x: Images,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    *,
    ceil_mode: bool = False,
    relu: bool = False,
    image_shape: Shape | None = None,
) -> Images:
    """Return each window's maximum, as torch does, in the kind and layout of `x`.

    Args:
        x: images of float16, bfloat16, float32 or float64, as an array or tensor: (N, C, H, W) in either layout, or (C,
            H, W).
        kernel_size: the window's height and width, or one number for both, as for the other sizes.
        stride: the distance between windows. By default it is `kernel_size`.
        padding: the pixels added on each side, at most half a window.
        dilation: the distance between a window's pixels.
        ceil_mode: round the output's size up, so that a last window may be partial.
        relu: raise each maximum to at least 0.
        image_shape: the (C, H, W) of an `x` that is an N × (C·H·W) matrix: dense, SciPy CSR or torch CSR.
    """
    return _forward(
        x, window(kernel_size, stride, padding, dilation, ceil_mode), True, check_bool("relu", relu), image_shape
    )


def max_pool2d_backward(
    grad: Any,
    x: Any,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    dilation: Size = 1,
    *,
    ceil_mode: bool = False,
    relu: bool = False,
    image_shape: Shape | None = None,
    sparse: bool | None = None,
) -> Any:
    """Return the gradient of `max_pool2d` with respect to `x`.

    Args:
        grad: the gradient of the maxima, dense or as a CSR matrix with a row for each image.
        x, kernel_size, stride, padding, dilation, ceil_mode, relu, image_shape: as in the forward pass.
        sparse: whether to return a CSR matrix. By default it is one if `grad` is.
    """
    if x is None:
        raise TypeError("x must be the input of the forward pass, but is None.")
    return _backward(
        grad,
        x,
        window(kernel_size, stride, padding, dilation, ceil_mode),
        check_bool("relu", relu),
        image_shape,
        sparse,
    )


def avg_pool2d[Images](
    x: Images,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    image_shape: Shape | None = None,
) -> Images:
    """Return the average of each window, as torch does, in the kind and layout of `x`.

    Args:
        x, kernel_size, stride, padding, ceil_mode, image_shape: as for `max_pool2d`.
        count_include_pad: count the padding's zeros in each average.
    """
    return _forward(x, window(kernel_size, stride, padding, 1, ceil_mode, count_include_pad), False, False, image_shape)


def avg_pool2d_backward(
    grad: Any,
    image_shape: Shape,
    kernel_size: Size,
    stride: Size | None = None,
    padding: Size = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    sparse: bool | None = None,
) -> Any:
    """Return the gradient of `avg_pool2d` with respect to its input.

    Args:
        grad: the gradient of the averages, dense or as a CSR matrix with a row for each image.
        image_shape: the (C, H, W) of the input.
        kernel_size, stride, padding, ceil_mode, count_include_pad: as in the forward pass.
        sparse: whether to return a CSR matrix. By default it is one if `grad` is.
    """
    if image_shape is None:
        raise TypeError("image_shape must be the (channels, height, width) of the forward pass's input, but is None.")
    return _backward(
        grad, None, window(kernel_size, stride, padding, 1, ceil_mode, count_include_pad), False, image_shape, sparse
    )
