"""Pooling as torch custom operators, for autograd and torch.compile. Other devices get torch's own kernels."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from croupier.ops.pooling import passes
from croupier.ops.pooling.geometry import Window
from croupier.ops.pooling.operands import batch_shape


def _numbers(shape: Window) -> list[int]:
    return [
        *shape.size,
        *shape.stride,
        *shape.padding,
        *shape.dilation,
        int(shape.ceil_mode),
        int(shape.count_include_pad),
    ]


def _window(n: list[int]) -> Window:
    return Window((n[0], n[1]), (n[2], n[3]), (n[4], n[5]), (n[6], n[7]), bool(n[8]), bool(n[9]))


def _like(model: Tensor, height: int, width: int) -> Tensor:
    """Return an empty result, laid out as the kernels lay it out."""
    n, c = model.shape[:2]
    if not model.is_contiguous() and model.permute(0, 2, 3, 1).is_contiguous():
        return model.new_empty(n, height, width, c).permute(0, 3, 1, 2)
    return model.new_empty(n, c, height, width)


@torch.library.custom_op("croupier::pool2d", mutates_args=(), device_types="cpu")
def pool2d(x: Tensor, window: list[int], maximum: bool, relu: bool) -> Tensor:
    return passes.forward(x, _window(window), maximum, relu, None)


@torch.library.custom_op("croupier::pool2d_backward", mutates_args=(), device_types="cpu")
def pool2d_backward(grad: Tensor, x: Tensor | None, height: int, width: int, window: list[int], relu: bool) -> Tensor:
    return passes.backward(grad, x, _window(window), relu, (grad.shape[1], height, width), False)


@pool2d.register_fake
def _(x: Tensor, window: list[int], maximum: bool, relu: bool) -> Tensor:
    return _like(x, *_window(window).output_size(x.shape[2], x.shape[3]))


@pool2d_backward.register_fake
def _(grad: Tensor, x: Tensor | None, height: int, width: int, window: list[int], relu: bool) -> Tensor:
    return _like(grad if x is None else x, height, width)


def _remember_forward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, ctx.window, maximum, ctx.relu = inputs
    ctx.size = x.shape[2:]
    ctx.save_for_backward(x if maximum else None)  # Finding the maxima again costs less than storing where they are.


def _first_derivative(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return pool2d_backward(grad, *ctx.saved_tensors, *ctx.size, ctx.window, ctx.relu), None, None, None


def _remember_backward(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, x, _, _, ctx.window, ctx.relu = inputs
    ctx.save_for_backward(x)


def _second_derivative(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (x,), shape = ctx.saved_tensors, _window(ctx.window)
    if x is None:
        return pool2d(grad, ctx.window, False, False), *[None] * 5
    maxima, places = functional.max_pool2d_with_indices(x.detach(), *shape[:5])
    picked = grad.flatten(2).gather(2, places.flatten(2)).view(places.shape)
    return picked.masked_fill(maxima <= 0, 0) if ctx.relu else picked, *[None] * 5


pool2d.register_autograd(_first_derivative, setup_context=_remember_forward)
pool2d_backward.register_autograd(_second_derivative, setup_context=_remember_backward)


class _Eager(torch.autograd.Function):
    """`_Eager` is `pool2d` without the dispatcher, which costs as much as pooling a small batch."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, window: list[int], maximum: bool, relu: bool) -> Tensor:
        _remember_forward(ctx, (x, window, maximum, relu), x)
        return passes.forward(x, _window(window), maximum, relu, None)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled() or type(grad) is not Tensor:
            return _first_derivative(ctx, grad)
        shape = (grad.shape[1], *ctx.size)
        return (
            passes.backward(grad, ctx.saved_tensors[0], _window(ctx.window), ctx.relu, shape, False),
            None,
            None,
            None,
        )


def _shaped_like(images: Tensor, model: Tensor) -> Tensor:
    return images if model.ndim == 4 else images[0] if model.ndim == 3 else images.flatten(1)


def pool(x: Tensor, shape: Window, maximum: bool, relu: bool, image_shape: tuple[int, ...] | None) -> Tensor:
    images = x if x.ndim == 4 and image_shape is None else x.reshape(batch_shape(tuple(x.shape), "x", image_shape))
    if not x.is_cpu:
        return _shaped_like(passes.with_torch(images, shape, maximum, relu), x)
    operator = pool2d if torch.compiler.is_compiling() or type(x) is not Tensor else _Eager.apply
    return _shaped_like(operator(images, _numbers(shape), maximum, relu), x)


def unpool_on_device(grad: Tensor, x: Tensor | None, shape: Window, relu: bool, image_shape: Any) -> Tensor:
    if x is None:
        outputs = batch_shape(tuple(grad.shape), "grad", (image_shape[0], *shape.output_size(*image_shape[1:])))
        images = grad.new_zeros(outputs[0], *image_shape)
    else:
        images = x.detach().reshape(batch_shape(tuple(x.shape), "x", image_shape))
    with torch.enable_grad():
        pooled = passes.with_torch(images.requires_grad_(), shape, x is not None, relu)
    given = grad.reshape(batch_shape(tuple(grad.shape), "grad", tuple(pooled.shape[1:])))
    return _shaped_like(torch.autograd.grad(pooled, images, given)[0], grad if x is None else x)
