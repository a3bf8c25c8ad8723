"""Torch tensors. Plain ones on the CPU are gathered as arrays; the rest go through torch's own operations."""

from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from croupier.order.span import Indices, index_array
from croupier.rows.arrays import ArrayRows
from croupier.rows.base import Rows, resized, rows_of
from croupier.rows.chain import chained
from croupier.rows.runs import Runs
from croupier.rows.shortcuts import sliding
from croupier.rows.torch_internals import memory_holder
from croupier.rows.writable import Writable, mismatch, same_memory
from croupier.runtime.memory import FRESH, Allocator, Array

BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
"""`BITS` has an integer type of each size, to carry the types that NumPy or Triton lack."""

_IN_NUMPY = {
    *(torch.bool, torch.uint8, torch.uint16, torch.uint32, torch.uint64, torch.int8, torch.int16, torch.int32),
    *(torch.int64, torch.float16, torch.float32, torch.float64, torch.complex64, torch.complex128),
}


def is_plain(tensor: torch.Tensor) -> bool:
    """Return whether a tensor is nothing but strided bytes, with no gradient to track."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested or tensor.is_conj() or tensor.is_neg())
    )


def on_gpu(where: torch.Tensor | torch.device) -> bool:
    return where.is_cuda if isinstance(where, torch.Tensor) else where.type == "cuda"


def as_array(tensor: torch.Tensor) -> Array:
    """Return a plain CPU tensor's memory as an array. Types that NumPy lacks become integers of their size."""
    return (tensor if tensor.dtype in _IN_NUMPY else tensor.view(BITS[tensor.element_size()])).numpy()


def as_tensor(array: Array, dtype: torch.dtype) -> torch.Tensor:
    """Return a tensor of `dtype` on an array's memory, which undoes `as_array`."""
    tensor = torch.from_numpy(array)
    return tensor if dtype in _IN_NUMPY else tensor.view(dtype)


def as_tensors(arrays: Iterable[Array], dtype: torch.dtype) -> Iterable[torch.Tensor]:
    """Wrap arrays as tensors. Unlike slices, each has its own storage and autograd version, and saves at its size."""
    tensors = map(torch.from_numpy, arrays)
    return tensors if dtype in _IN_NUMPY else (tensor.view(dtype) for tensor in tensors)


def as_bits(tensor: torch.Tensor) -> torch.Tensor:
    """Return a plain tensor as integers. On a GPU torch cannot index some types, but any type's bits will do."""
    return tensor.view(BITS.get(tensor.element_size(), tensor.dtype))


def scatter_runs(target: torch.Tensor, shifts: Array, lengths: Array, values: torch.Tensor) -> None:
    """Write runs of `values` to `target`, each so many rows further on than it lies in `values`."""
    shifted, counts = (torch.tensor(part, device=values.device) for part in (shifts, lengths))
    places = shifted.repeat_interleave(counts, output_size=len(values)) + torch.arange(
        len(values), device=values.device
    )
    if is_plain(values):
        target, values = as_bits(target), as_bits(values)
    target[places] = values


def _outline(tensor: torch.Tensor) -> Array:
    """Return an array at a tensor's addresses, on whichever device, for overlap tests. It must never be read."""
    size = tensor.element_size()
    strides = tuple(stride * size for stride in tensor.stride())
    interface = {"data": (tensor.data_ptr() or 1, True), "shape": tuple(tensor.shape), "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__={**interface, "typestr": f"|V{size}", "version": 3}))


class TensorRows(Writable):
    """`TensorRows` adapts any tensor. Gradients flow as through `index_select`."""

    def __init__(self, data: torch.Tensor) -> None:
        self.data = data
        self.length, self._shape = data.size(0), data.shape
        self.row_bytes = data.element_size() * data.numel() // (self.length or 1)

    def check(self) -> None:
        super().check()
        if self.data.shape != self._shape:
            raise resized(f"the shape {tuple(self._shape)}", tuple(self.data.shape))

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        self.check()
        return self.data.index_select(0, torch.tensor(index_array(indices), device=self.data.device))

    def row(self, index: int) -> Any:
        self.check()
        return self.data[index]

    def part(self, start: int, stop: int) -> Any:
        return self.data[start:stop] if self.data.layout is torch.strided else super().part(start, stop)

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        return torch.cat(parts)

    def sliding(self, size: int, stride: int) -> Rows | None:
        return rows_of(self.data.unfold(0, size, stride).movedim(-1, 1)) if self.data.layout is torch.strided else None

    def signature(self) -> str:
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


class _ArrayTensorRows(TensorRows):
    """`_ArrayTensorRows` is the base for CPU tensors that are gathered as arrays."""

    pure = True

    def arrays(self) -> Writable:
        """Return the rows as arrays, on the memory that the tensors have now."""
        raise NotImplementedError

    def from_array(self, array: Array) -> Any:
        return as_tensor(array, self.data.dtype)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self.from_array(self.arrays().take(indices, allocator))

    def row(self, index: int) -> Any:
        return self.part(index, index + 1)[0]

    def part(self, start: int, stop: int) -> Any:
        return self.from_array(self.arrays().part(start, stop))

    def cut(self, size: int) -> Iterable[Any]:
        return as_tensors(self.arrays().cut(size), self.data.dtype)

    def chain(self, parts: list[Rows]) -> Rows | None:
        tensors = [part for part in parts if isinstance(part, _ArrayTensorRows)]
        return _DerivedTensorRows(tensors, chained) if len(tensors) == len(parts) else None

    def sliding(self, size: int, stride: int) -> Rows | None:
        if sliding(self.arrays(), size, stride) is None:
            return None
        return _DerivedTensorRows([self], lambda arrays: sliding(arrays[0], size, stride))

    def fill(self, indices: Indices, out: Any) -> None:
        if not is_plain(out):
            return super().fill(indices, out)
        self.arrays().fill(indices, as_array(out))
        torch.autograd.graph.increment_version(out)

    def footprint(self) -> list[Array]:
        return self.arrays().footprint()


class _HeldRows(ArrayRows):
    """Held rows carry what holds their memory, so whoever has them, such as a gather in progress, keeps it alive."""

    def __init__(self, tensor: torch.Tensor, hold: bool) -> None:
        self.holder, self.place = memory_holder(tensor) if hold else None, _place_of(tensor)
        super().__init__(as_array(tensor.detach()))


def _place_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.data_ptr(), tensor.stride(), tensor.dtype


class HostTensorRows(_ArrayTensorRows):
    """`HostTensorRows` adapts a plain CPU tensor. Its array is made anew if the tensor gets other memory."""

    def __init__(self, data: torch.Tensor) -> None:
        super().__init__(data)
        self._arrays, self._holding = _HeldRows(data, False), False

    def arrays(self) -> _HeldRows:
        self.check()
        data, arrays = self.data, self._arrays
        if arrays.place != _place_of(data):
            if data.dtype is not arrays.place[2] or not data.is_cpu:
                raise resized(f"{arrays.place[2]} values on the CPU", f"{data.dtype} values on {data.device}")
            self._arrays = arrays = _HeldRows(data, self._holding)
        return arrays

    def hold(self) -> bool:
        if not self._holding:
            self.arrays()
            self._arrays, self._holding = _HeldRows(self.data, True), True
        return self.arrays().holder is not None

    def as_array(self) -> Array:
        return self.arrays().data

    def each(self) -> Iterable[Any]:
        return iter(self.data)

    def reorder(self, indices: Indices) -> None:
        self.arrays().reorder(indices)
        torch.autograd.graph.increment_version(self.data)


class _DerivedTensorRows(_ArrayTensorRows):
    """Derived rows are made of other tensors' arrays, with no copy. Their `data` is an empty tensor like them."""

    def __init__(self, parts: list[_ArrayTensorRows], derive: Callable[[list[Rows]], Any]) -> None:
        self._parts, self._derive = parts, derive
        self._derived: tuple[list[Rows], Any] = [], None
        rows = self.arrays()
        super().__init__(as_tensor(rows.take(np.empty(0, np.int64)), parts[0].data.dtype))
        self.length, self.row_bytes = rows.length, rows.row_bytes

    def arrays(self) -> Writable:
        sources: list[Rows] = [part.arrays() for part in self._parts]
        if (derived := self._derived)[0] != sources:
            self._derived = derived = sources, self._derive(sources)
        return derived[1]

    def children(self) -> Iterable[Rows]:
        return self._parts


class SparseTensorRows(TensorRows):
    """`SparseTensorRows` adapts a CSR tensor, for which torch has no `index_select`."""

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        self.check()
        data = self.data
        parts = data.values(), data.col_indices(), data.crow_indices()
        runs = Runs.of(parts[2].cpu().numpy(), indices)
        chosen = runs.indices()
        values, columns = (rows_of(part).take(chosen) for part in parts[:2])
        offsets = torch.from_numpy(runs.offsets).to(data.device)
        shape = (len(indices), *data.shape[1:])
        return torch.sparse_csr_tensor(
            offsets, columns.long(), values, shape, device=data.device, check_invariants=False
        )

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        return torch.cat([part.to_sparse_coo() for part in parts]).to_sparse_csr()
