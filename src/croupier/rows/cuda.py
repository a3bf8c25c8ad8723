"""Tensors on a GPU. Nothing here waits for the device.

Without Triton, the order comes from the CPU and the gather from torch, with the same results.
"""

import contextlib
import functools
import importlib.util
from collections.abc import Iterable
from typing import Any

import torch

from croupier.kernels.cpu.order import TABLE_LIMIT
from croupier.order.permutation import Permutation
from croupier.order.span import IN_ORDER, Indices, Span, index_array
from croupier.rows.tensors import BITS, TensorRows, is_plain
from croupier.runtime.memory import FRESH, Allocator, Array


@functools.cache
def has_triton() -> bool:
    return importlib.util.find_spec("triton") is not None


def current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which `device` is current, since Triton launches there wherever its tensors are."""
    elsewhere = device.type == "cuda" and device.index not in (None, torch.cuda.current_device())
    return torch.cuda.device(device) if elsewhere else contextlib.nullcontext()


def upload(array: Array, device: torch.device) -> torch.Tensor:
    """Start to copy indices to a device. torch keeps the pinned copy until the transfer is over."""
    staged = torch.empty(len(array), dtype=torch.int64, pin_memory=device.type == "cuda")
    staged.numpy()[:] = array
    return staged.to(device, non_blocking=True)


def _source(indices: Indices | torch.Tensor, device: torch.device) -> Any:
    from croupier.kernels.gpu import order as kernels

    count = len(indices)
    if isinstance(indices, Span):
        order, positions = indices.order, (count, indices.start, indices.run, indices.stride)
        if order is IN_ORDER:
            return kernels.Source(kernels.IDENTITY, torch.empty(1, dtype=torch.int64, device=device), *positions, 1)
        if isinstance(order, Permutation):
            mode = kernels.LOOKUP if order.n <= TABLE_LIMIT else kernels.INVERSE if order.inverted else kernels.NETWORK
            return kernels.Source(mode, upload(order.spec, device), *positions, order.n)
    table = indices if isinstance(indices, torch.Tensor) else upload(index_array(indices), device)
    return kernels.Source(kernels.LOOKUP, table, count, 0, count or 1, 0, 1)


def device_indices(indices: Indices, device: torch.device) -> torch.Tensor:
    """Return the indices as a tensor. A permutation is computed on the device."""
    if not (has_triton() and isinstance(indices, Span) and isinstance(indices.order, Permutation)):
        return upload(index_array(indices), device)
    from croupier.kernels.gpu import order as kernels

    with current(device):
        return kernels.indices(_source(indices, device))


def _as_matrix(tensor: torch.Tensor) -> torch.Tensor | None:
    """Return the tensor's rows as rows of integers, if each is one piece of memory."""
    if not tensor[:1].is_contiguous() or not tensor.numel():
        return None
    width = tensor.numel() // len(tensor)
    matrix = tensor.as_strided((len(tensor), width), (tensor.stride(0), 1))
    return matrix.view(BITS[min(8, tensor.element_size())])


class CudaTensorRows(TensorRows):
    """`CudaTensorRows` adapts a plain tensor on a GPU. Its work is queued on the caller's current stream."""

    pure = on_gpu = True

    def __init__(self, data: torch.Tensor) -> None:
        super().__init__(data)
        strides = data.stride()
        self._axes = sorted(range(1, data.ndim), key=lambda axis: -strides[axis])  # As for channels-last images.
        self._matrix = _as_matrix(data.permute(0, *self._axes)) if has_triton() else None

    def take(self, indices: Indices | torch.Tensor, allocator: Allocator = FRESH) -> Any:
        self.check()
        data, axes = self.data, self._axes
        if self._matrix is None:
            chosen = indices if isinstance(indices, torch.Tensor) else device_indices(indices, data.device)
            # torch has no index_select for some dtypes, but any dtype's bits will do.
            return data.view(BITS.get(data.element_size(), data.dtype)).index_select(0, chosen).view(data.dtype)
        out = data.new_empty((len(indices), *(data.shape[axis] for axis in axes)))
        if len(indices):
            self._gather(indices, _as_matrix(out))
        return out.permute(0, *(axes.index(axis) + 1 for axis in range(1, data.ndim))) if data.ndim > 2 else out

    def _gather(self, indices: Indices | torch.Tensor, target: Any) -> None:
        from croupier.kernels.gpu.gather import gather

        assert self._matrix is not None
        with current(self.data.device):
            gather(self._matrix, _source(indices, self.data.device), target)

    def fill(self, indices: Indices, out: Any) -> None:
        target = _as_matrix(out.permute(0, *self._axes)) if is_plain(out) else None
        if self._matrix is None or target is None:
            return super().fill(indices, out)
        self._gather(indices, target)
        torch.autograd.graph.increment_version(out)

    def cut(self, size: int) -> Iterable[Any]:
        # Unlike slices, these each have their own autograd version, and may be changed in place freely.
        return self.data.unsafe_split(size)
