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

# Below these numbers of elements, torch's forward pass is over before ours has been launched from Python.
_SMALL_PLANAR, _SMALL_CHANNELS_LAST = 1 << 15, 1 << 18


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


def has_simd_in_torch(x: Any) -> bool:
    """Return whether torch pools a tensor with SIMD: it must be channels-last, with enough channels."""
    return bool(x.ndim == 4 and x.stride(1) == 1 and x.size(1) >= 16)


def _is_small_tensor(x: Any, maximum: bool) -> bool:
    if not is_tensor(x) or x.layout is not sys.modules["torch"].strided or (size := x.numel()) >= _SMALL_CHANNELS_LAST:
        return False
    small = size < (_SMALL_PLANAR // 2 if maximum else _SMALL_PLANAR) or has_simd_in_torch(x)
    return small and x.ndim in (3, 4) and x.is_floating_point() and x.itemsize >= 4 and not x.requires_grad


def _forward(x: Any, shape: Window, maximum: bool, relu: bool, image_shape: Any) -> Any:
    image_shape = checked_image_shape(image_shape)
    if image_shape is None and _is_small_tensor(x, maximum):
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
    """Return each window's maximum, as torch does, in the kind and layout of `x`. `relu` raises it to at least 0."""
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
    """Return the gradient of `max_pool2d` with respect to `x`. It is CSR if `grad` is, or as `sparse` says."""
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
    """Return the average of each window, as torch gives it, in the kind and layout of `x`."""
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
    """Return `avg_pool2d`'s gradient for inputs of `image_shape`. It is CSR if `grad` is, or as `sparse` says."""
    if image_shape is None:
        raise TypeError("image_shape must be the (channels, height, width) of the forward pass's input, but is None.")
    return _backward(
        grad, None, window(kernel_size, stride, padding, 1, ceil_mode, count_include_pad), False, image_shape, sparse
    )
