"""Tensors on a GPU. Nothing here waits for the device.

Without Triton, the order comes from the CPU and the gather from torch, with the same results.
"""

import contextlib
import importlib.util
import warnings
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any

import torch

from croupier.kernels.cpu.order import TABLE_LIMIT
from croupier.order.permutation import Permutation
from croupier.order.span import IN_ORDER, Indices, Span, index_array
from croupier.rows.tensors import BITS, TensorRows, as_bits, is_plain
from croupier.runtime.memory import FRESH, Allocator, Array

_without_triton: set[torch.device] = set()


def with_triton[T](device: torch.device, module: str, launch: Callable[[ModuleType], T]) -> T | None:
    """Call `launch` with a module of kernels. Return `None` if Triton is missing, or cannot build for this card."""
    if device in _without_triton:
        return None
    try:
        with current(device):
            return launch(importlib.import_module(f"croupier.kernels.gpu.{module}"))
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # A missing C compiler or header, an old card and a failed ptxas all differ in type.
        _without_triton.add(device)
        if importlib.util.find_spec("triton"):
            message = f"Triton cannot run on {device}, so torch's slower operations are used: {error!r:.300}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        return None


def current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which `device` is current, since Triton launches there wherever its tensors are."""
    elsewhere = device.type == "cuda" and device.index not in (None, torch.cuda.current_device())
    return torch.cuda.device(device) if elsewhere else contextlib.nullcontext()


def pinned(size: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.empty(size, dtype=dtype, device="cpu", pin_memory=torch.cuda.is_available())


def upload(array: Array, device: torch.device) -> torch.Tensor:
    """Start to copy indices to a device. torch keeps the pinned copy until the transfer is over."""
    staged = pinned(len(array), torch.int64)
    staged.numpy()[:] = array
    return staged.to(device, non_blocking=True)


def _source(indices: Indices | torch.Tensor, device: torch.device) -> Any:
    from croupier.kernels.gpu import order as kernels

    count = len(indices)
    if isinstance(indices, Span):
        order, positions = indices.order, (count, indices.start, indices.run, indices.stride)
        if order is IN_ORDER:
            return kernels.Source(kernels.IDENTITY, None, *positions)
        if isinstance(order, Permutation) and order.n > TABLE_LIMIT:
            mode = kernels.INVERSE if order.inverted else kernels.NETWORK
            return kernels.Source(mode, None, *positions, order.n, order.key)
    table = indices if isinstance(indices, torch.Tensor) else upload(index_array(indices), device)
    return kernels.Source(kernels.LOOKUP, table, count, 0, count, 0)


def device_indices(indices: Indices, device: torch.device) -> torch.Tensor:
    """Return the indices as a tensor. A permutation that is no table is computed on the device."""
    order = indices.order if isinstance(indices, Span) and len(indices) else None
    if isinstance(order, Permutation) and order.n > TABLE_LIMIT:
        out = torch.empty(len(indices), dtype=torch.int64, device=device)
        if with_triton(out.device, "order", lambda own: own.indices(_source(indices, device), out)) is not None:
            return out
    return upload(index_array(indices), device)


def _as_matrix(tensor: torch.Tensor, axes: list[int]) -> torch.Tensor | None:
    """Return the tensor's rows as rows of integers, if each is one piece of memory with its axes in this order."""
    shape, strides, width = tensor.shape, tensor.stride(), 1
    for axis in reversed(axes[1:]):
        if strides[axis] != width and shape[axis] != 1:
            return None
        width *= shape[axis]
    if not shape[0] * width:
        return None
    return tensor.as_strided((shape[0], width), (strides[0], 1)).view(BITS[min(8, tensor.element_size())])


class CudaTensorRows(TensorRows):
    """`CudaTensorRows` adapts a plain tensor on a GPU. Its work is queued on the caller's current stream."""

    pure = on_gpu = True

    def _axes(self) -> list[int]:
        """Return the first axis, and then the others in their order in memory, as for channels-last images."""
        strides = self.data.stride()
        return [0, *sorted(range(1, len(strides)), key=lambda axis: -strides[axis])]

    def take(self, indices: Indices | torch.Tensor, allocator: Allocator = FRESH) -> Any:
        self.check()
        data = self.data
        out = torch.empty_permuted((len(indices), *data.shape[1:]), self._axes(), dtype=data.dtype, device=data.device)
        if not out.numel() or self._gather(indices, out):
            return out
        del out
        chosen = indices if isinstance(indices, torch.Tensor) else device_indices(indices, data.device)
        return as_bits(data).index_select(0, chosen).view(data.dtype)

    def _gather(self, indices: Indices | torch.Tensor, out: torch.Tensor) -> bool:
        """Gather with the kernel, and say if that was possible."""
        axes, device = self._axes(), self.data.device
        matrix, target = _as_matrix(self.data, axes), _as_matrix(out, axes)
        if matrix is None or target is None:
            return False
        return with_triton(device, "gather", lambda own: own.gather(matrix, _source(indices, device), target)) is target

    def fill(self, indices: Indices, out: Any) -> None:
        if not (is_plain(out) and self._gather(indices, out)):
            return super().fill(indices, out)
        torch.autograd.graph.increment_version(out)

    def part(self, start: int, stop: int) -> Any:
        return self.data[start:stop].data  # Unlike a slice, this has its own autograd version.

    def cut(self, size: int) -> Iterable[Any]:
        # Unlike slices, these each have their own autograd version, and may be changed in place freely.
        return self.data.unsafe_split(size)
