"""Torch tensors. Plain ones on the CPU are gathered as arrays; the rest go through torch's own operations."""

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from croupier.order.span import Indices, index_array
from croupier.rows.arrays import ArrayRows
from croupier.rows.base import Rows, mismatch, resized, same_memory
from croupier.rows.chain import chained
from croupier.rows.runs import Runs
from croupier.rows.torch_storage import memory_holder
from croupier.runtime.memory import FRESH, Array, Memory

BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
"""An integer type of each size, to carry the types that NumPy or Triton lack."""

_IN_NUMPY = {
    *(torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.int8, torch.int16, torch.int32),
    *(torch.int64, torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128),
}


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether a tensor is nothing but strided bytes, with no gradient to track."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )


def on_gpu(where: torch.Tensor | torch.device) -> bool:
    return where.is_cuda if isinstance(where, torch.Tensor) else where.type == "cuda"


def as_array(tensor: torch.Tensor) -> Array:
    """A plain CPU tensor's memory. Types that NumPy lacks become integers of their size."""
    return (tensor if tensor.dtype in _IN_NUMPY else tensor.view(BITS[tensor.element_size()])).numpy()


def as_tensor(array: Array, dtype: torch.dtype) -> torch.Tensor:
    """The inverse of `as_array`."""
    tensor = torch.from_numpy(array)
    return tensor if dtype in _IN_NUMPY else tensor.view(dtype)


def as_tensors(arrays: Iterable[Array], dtype: torch.dtype) -> Iterable[torch.Tensor]:
    """Unlike one tensor's slices, these each have their own storage and autograd version, and save at their size."""
    tensors = map(torch.from_numpy, arrays)
    return tensors if dtype in _IN_NUMPY else (tensor.view(dtype) for tensor in tensors)


def _outline(tensor: torch.Tensor) -> Array:
    """An array at a tensor's addresses, on whichever device, for overlap tests. It must never be read."""
    size = tensor.element_size()
    strides = tuple(stride * size for stride in tensor.stride())
    facts = {"data": (tensor.data_ptr() or 1, True), "shape": tuple(tensor.shape), "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__={**facts, "typestr": f"|V{size}", "version": 3}))


class TensorRows(Rows):
    """Any tensor. Gradients flow as through `index_select`."""

    def __init__(self, data: torch.Tensor) -> None:
        self.data = data
        self.length, self._shape = data.size(0), data.shape
        self.row_bytes = data.element_size() * data.numel() // (self.length or 1)

    def check(self) -> None:
        if self.data.shape != self._shape:
            raise resized(f"the shape {tuple(self._shape)}", tuple(self.data.shape))

    def take(self, indices: Indices, memory: Memory = FRESH) -> Any:
        self.check()
        return self.data.index_select(0, torch.tensor(index_array(indices), device=self.data.device))

    def part(self, start: int, stop: int) -> Any:
        return self.data[start:stop] if self.data.layout is torch.strided else super().part(start, stop)

    def join(self, parts: list[Any], memory: Memory = FRESH) -> Any:
        return torch.cat(parts)

    def sliding(self, size: int, stride: int) -> Rows | None:
        return (
            tensor_rows(self.data.unfold(0, size, stride).movedim(-1, 1)) if self.data.layout is torch.strided else None
        )

    def form(self) -> str:
        data = self.data
        return f"{data.dtype} {data.layout} tensor on {data.device} with rows of shape {tuple(data.shape[1:])}"

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        data = self.data
        if not isinstance(out, torch.Tensor):
            raise TypeError(mismatch(name, "type", "Tensor", type(out).__name__))
        if out.dtype != data.dtype:
            raise TypeError(mismatch(name, "dtype", data.dtype, out.dtype))
        if out.device != data.device:
            raise ValueError(mismatch(name, "device", data.device, out.device))
        if out.shape != (count, *data.shape[1:]):
            raise ValueError(mismatch(name, "shape", (count, *data.shape[1:]), tuple(out.shape)))
        if torch.is_grad_enabled() and (data.requires_grad or out.requires_grad):
            raise ValueError(f"{name} cannot carry a gradient. Leave out= out, or call under torch.no_grad().")
        if data.layout is not torch.strided or out.layout is not torch.strided:
            raise TypeError(f"{name} cannot be used with sparse tensors. Leave out= out, and use the result.")
        if out.is_inference() and not torch.is_inference_mode_enabled():
            raise ValueError(f"{name} is read-only outside torch.inference_mode(). Pass a clone of it.")
        return [_outline(out)]

    def fill(self, indices: Indices, out: Any) -> None:
        out.copy_(self.take(indices))

    def reorder(self, indices: Indices) -> None:
        self.data.copy_(self.take(indices))

    def footprint(self) -> list[Array]:
        return [_outline(self.data)] if self.data.layout is torch.strided else []

    def stored_in(self, out: Any) -> bool:
        return out is self.data or same_memory(_outline(self.data), _outline(out))


class HostTensorRows(TensorRows):
    """A plain tensor on the CPU, which is gathered as an array. That is made anew if the tensor gets other memory."""

    bulk = True

    def __init__(self, data: torch.Tensor) -> None:
        super().__init__(data)
        self._dtype, self._holding = data.dtype, False
        self._seen: tuple[Any, Any, Any] = None, None, None  # Where the values were, their rows, and their holder.

    @property
    def _rows(self) -> Rows:
        return self._current()[1]

    def _current(self) -> tuple[Any, Any, Any]:
        self.check()
        data, seen = self.data, self._seen
        if seen[0] != (place := (data.data_ptr(), data.stride(), data.dtype)):
            if data.dtype is not self._dtype or not data.is_cpu:
                raise resized(f"{self._dtype} values on the CPU", f"{data.dtype} values on {data.device}")
            holder = memory_holder(data) if self._holding else None
            rows = ArrayRows(as_array(data.detach()))
            vars(rows)["holder"] = holder  # Whoever has the rows, such as a gather in progress, holds their memory.
            self._seen = seen = place, rows, holder
        return seen

    def hold(self) -> bool:
        self._holding, self._seen = True, (None, None, None)
        return self._current()[2] is not None

    def take(self, indices: Indices, memory: Memory = FRESH) -> Any:
        return as_tensor(self._rows.take(indices, memory), self._dtype)

    def each(self) -> Iterable[Any]:
        return as_tensors((self._rows.part(at, at + 1)[0, ...] for at in range(self.length)), self._dtype)

    def part(self, start: int, stop: int) -> Any:
        return as_tensor(self._rows.part(start, stop), self._dtype)

    def cut(self, size: int) -> Iterable[Any]:
        return as_tensors(self._rows.cut(size), self._dtype)

    def chain(self, parts: list[Rows]) -> Rows | None:
        tensors = [part for part in parts if isinstance(part, HostTensorRows)]
        return _derived(tensors, lambda arrays: arrays[0].chain(arrays)) if len(tensors) == len(parts) else None

    def sliding(self, size: int, stride: int) -> Rows | None:
        return _derived([self], lambda arrays: arrays[0].sliding(size, stride))

    def fill(self, indices: Indices, out: Any) -> None:
        if not is_plain(out):
            return super().fill(indices, out)
        self._rows.fill(indices, as_array(out))
        torch.autograd.graph.increment_version(out)

    def reorder(self, indices: Indices) -> None:
        self._rows.reorder(indices)
        torch.autograd.graph.increment_version(self.data)

    def footprint(self) -> list[Array]:
        return self._rows.footprint()


class DerivedTensorRows(HostTensorRows):
    """Rows that are made of tensors' arrays, with no copy. Its `data` is an empty tensor of their form."""

    def __init__(self, parts: list[HostTensorRows], derive: Callable[[list[Rows]], Any]) -> None:
        self._parts, self._derive, self._seen = parts, derive, (None, None, None)
        rows, self._dtype = self._rows, parts[0]._dtype
        self.data = self.take(np.empty(0, np.int64))
        self.length, self.row_bytes = rows.length, rows.row_bytes

    def _current(self) -> tuple[Any, Any, Any]:
        arrays, seen = [part._rows for part in self._parts], self._seen
        if arrays != seen[0]:
            rows = self._derive(arrays) or chained(arrays)
            vars(rows)["holder"] = arrays
            self._seen = seen = arrays, rows, None
        return seen

    def children(self) -> Iterable[Rows]:
        return self._parts

    check = Rows.check
    hold = Rows.hold
    row = Rows.taken_row
    stored_in = Rows.stored_in


def _derived(parts: list[HostTensorRows], derive: Callable[[list[Rows]], Any]) -> Rows | None:
    return None if derive([part._rows for part in parts]) is None else DerivedTensorRows(parts, derive)


class SparseTensorRows(TensorRows):
    """A CSR matrix, for which torch has no `index_select`."""

    def take(self, indices: Indices, memory: Memory = FRESH) -> Any:
        self.check()
        data = self.data
        parts = data.values(), data.col_indices(), data.crow_indices()
        runs = Runs.of(parts[2].cpu().numpy(), indices)
        chosen = runs.indices()
        values, columns = (tensor_rows(part).take(chosen) for part in parts[:2])
        offsets = torch.from_numpy(runs.offsets).to(data.device)
        shape = (len(indices), *data.shape[1:])
        return torch.sparse_csr_tensor(offsets, columns.long(), values, shape, check_invariants=False)

    def join(self, parts: list[Any], memory: Memory = FRESH) -> Any:
        return torch.cat([part.to_sparse_coo() for part in parts]).to_sparse_csr()


def tensor_rows(data: torch.Tensor) -> Rows:
    if not data.ndim:
        raise TypeError("A 0-dimensional tensor has no rows. Give it a first axis, as with torch.atleast_1d.")
    if data.layout is torch.sparse_csr and data.ndim == 2:
        return SparseTensorRows(data)
    if on_gpu(data) and is_plain(data):
        from croupier.rows.cuda import CudaTensorRows

        return CudaTensorRows(data)
    return HostTensorRows(data) if data.is_cpu and is_plain(data) else TensorRows(data)
