"""NumPy arrays of any dtype and layout, and memmaps."""

import functools
import itertools
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from croupier.order.chunks import ChunkIndex
from croupier.order.permutation import Permutation
from croupier.order.span import Indices, Span, index_array
from croupier.rows import layout
from croupier.rows.base import Rows, no_column, resized
from croupier.rows.writable import Writable, mismatch, same_memory
from croupier.runtime.memory import FRESH, Allocator, Array, address, owner_of

COPIED_BYTES = 1 << 17
"""An array of up to this size is shuffled in place through a copy."""

_named = functools.lru_cache(64)(str)  # NumPy builds a dtype's name in Python, which is slow.


class ArrayRows(Writable):
    pure = True

    def __init__(self, data: Array) -> None:
        if not data.ndim:
            raise TypeError("A 0-dimensional array has no rows. Give it a first axis, as with np.atleast_1d.")
        self.data = data
        self.length = len(data)
        self.row_bytes = data.nbytes // (self.length or 1)
        self._pin = weakref.ref(owner_of(data))  # NumPy then refuses to move the memory, even with refcheck=False.

    def check(self) -> None:
        if self.data.shape[:1] != (self.length,):
            raise resized(f"{self.length} rows", f"the shape {self.data.shape}")

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        self.check()
        data, count = self.data, len(indices)
        if data.dtype.hasobject:  # On StringDType, threads that are in `take` together queue for each element.
            taken = data.dtype.kind != "T" and _is_packed(data)
            return data.take(index_array(indices), 0) if taken else data[index_array(indices)]
        out = self.empty(count, allocator)
        self._gather(indices, out, allocator is FRESH)
        return out

    def empty(self, count: int, allocator: Allocator = FRESH) -> Array:
        """Allocate `count` rows. Within a row the axes keep their order in memory, as in channels-last images."""
        data = self.data
        if data.ndim < 3 or data[:1].flags.c_contiguous:
            return allocator.empty((count, *data.shape[1:]), data.dtype)
        axes = sorted(range(1, data.ndim), key=lambda axis: -abs(data.strides[axis]))
        if data[:1].transpose(0, *axes).flags.c_contiguous:
            out = allocator.empty((count, *(data.shape[axis] for axis in axes)), data.dtype)
            return out.transpose(np.argsort([0, *axes]))
        return allocator.empty((count, *data.shape[1:]), data.dtype)

    def fill(self, indices: Indices, out: Any) -> None:
        self.check()
        if self.data.dtype.hasobject:
            out[...] = self.data[index_array(indices)]
        else:
            self._gather(indices, np.asarray(out), False)

    def _gather(self, indices: Indices, out: Array, fresh: bool) -> None:
        if self.row_bytes < 64 and isinstance(indices, Span) and (rows := indices.as_slice()):
            out[...] = self.data[rows]
        else:
            layout.gather(self.data, indices, out, fresh=fresh)

    def reorder(self, indices: Indices) -> None:
        order = indices.order if isinstance(indices, Span) else None
        if self.data.nbytes <= COPIED_BYTES or self.data.dtype.hasobject or not isinstance(order, Permutation):
            self.data[...] = self.take(indices)
        else:
            layout.permute_in_place(self.data, order)

    def row(self, index: int) -> Any:
        self.check()
        return self.data[index]

    def each(self) -> Iterable[Any]:
        return iter(self.data)

    def part(self, start: int, stop: int) -> Any:
        return self.data[start:stop]

    def cut(self, size: int) -> Iterable[Any]:
        return cut_array(self.data, size)

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        dtype = np.result_type(*parts) if self.data.dtype.kind in "SU" else self.data.dtype
        out = allocator.empty((sum(map(len, parts)), *self.data.shape[1:]), dtype)
        return np.concatenate(parts, out=out, casting="safe" if dtype.kind in "SU" else "no")

    def column(self, key: Any) -> Rows:
        if self.data.dtype.names is None:
            return super().column(key)
        if key not in self.data.dtype.names:
            raise no_column(key, self.data.dtype.names)
        return ArrayRows(self.data[key])

    def sliding(self, size: int, stride: int) -> Rows | None:
        return None if self.data.dtype.hasobject else _SlidingRows(self, size, stride)

    def as_array(self) -> Array | None:
        return None if self.data.dtype.hasobject or self.data.dtype.kind in "SU" else self.data

    def from_array(self, array: Array) -> Any:
        return array

    def chain(self, parts: list[Rows]) -> Rows | None:
        arrays = [part.data for part in parts]
        alike = all(isinstance(part, ArrayRows) for part in parts) and len({array.dtype for array in arrays}) == 1
        packed = alike and not self.data.dtype.hasobject and all(array[:1].flags.c_contiguous for array in arrays)
        return ChainedArrays(parts) if packed else None

    def signature(self) -> str:
        dtype = self.data.dtype
        name = dtype.type.__name__ if dtype.kind in "SU" else _named(dtype)
        return f"{name} array with rows of shape {self.data.shape[1:]}"

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        if not isinstance(out, np.ndarray) or isinstance(out, np.ma.MaskedArray):
            raise TypeError(mismatch(name, "type", "ndarray", type(out).__name__))
        if out.dtype != self.data.dtype:
            raise TypeError(mismatch(name, "dtype", self.data.dtype, out.dtype))
        if out.shape != (count, *self.data.shape[1:]):
            raise ValueError(mismatch(name, "shape", (count, *self.data.shape[1:]), out.shape))
        if not out.flags.writeable:
            raise ValueError(f"{name} is read-only. Pass a writable array, or leave out= out.")
        return [out]

    def footprint(self) -> list[Array]:
        return [self.data]

    def stored_in(self, out: Any) -> bool:
        return same_memory(self.data, out)


def cut_array(array: Array, size: int) -> Iterable[Array]:
    """Cut an array into views of `size` rows. NumPy iterates over one more axis sooner than it slices."""
    count, rest = divmod(len(array), size)
    if not rest:
        return iter(array.reshape(count, size, *array.shape[1:]))
    return itertools.chain(array[:-rest].reshape(count, size, *array.shape[1:]), (array[-rest:],))


def _is_packed(array: Array) -> bool:
    """Return whether an array is contiguous and aligned. NumPy's `take` first copies any other whole."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned


class _SlidingRows(ArrayRows):
    """Sliding rows are the windows of an array's rows, with no copy."""

    def __init__(self, source: ArrayRows, size: int, stride: int) -> None:
        super().__init__(np.moveaxis(np.lib.stride_tricks.sliding_window_view(source.data, size, 0), -1, 1)[::stride])
        self._source = source

    def check(self) -> None:
        self._source.check()


class SubclassRows(Writable):
    """`SubclassRows` adapts record arrays, matrices and arrays with units. Their class finishes each result."""

    pure = True

    def __init__(self, data: Array) -> None:
        self.data, self._plain = data, ArrayRows(np.asarray(data))
        self.length, self.row_bytes = self._plain.length, self._plain.row_bytes

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self._wrap(self._plain.take(indices, allocator))

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        return self._wrap(self._plain.join([np.asarray(part) for part in parts], allocator))

    def _wrap(self, plain: Array) -> Any:
        wrapped = plain.view(type(self.data))
        wrapped.__array_finalize__(self.data)
        return wrapped

    def row(self, index: int) -> Any:
        return self.data[index]

    def part(self, start: int, stop: int) -> Any:
        return self.data[start:stop]

    def column(self, key: Any) -> Rows:
        return self._plain.column(key)

    def signature(self) -> str:
        return self._plain.signature()

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        return self._plain.check_out(out, count, name)

    def fill(self, indices: Indices, out: Any) -> None:
        self._plain.fill(indices, out)

    def reorder(self, indices: Indices) -> None:
        self._plain.reorder(indices)

    def footprint(self) -> list[Array]:
        return self._plain.footprint()

    def stored_in(self, out: Any) -> bool:
        return self._plain.stored_in(out)


class ChainedArrays(Writable):
    """`ChainedArrays` puts arrays end to end. One gather reads them all, by address."""

    pure = True

    def __init__(self, parts: list[Rows]) -> None:
        self._rows = parts  # They keep the addresses good.
        self.data = arrays = [part.data for part in parts]
        self._index = ChunkIndex([len(array) for array in arrays])
        self._addresses = self._index.addresses([address(a) for a in arrays], [a.strides[0] for a in arrays])
        self._model = ArrayRows(np.empty((1, *arrays[0].shape[1:]), arrays[0].dtype))
        self.length, self.row_bytes = self._index.length, self._model.row_bytes

    def check(self) -> None:
        for part in self._rows:
            part.check()

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        self.check()
        out = self._model.empty(len(indices), allocator)
        layout.gather_bytes(0, 1, self._addresses.of(indices), out, fresh=allocator is FRESH)
        return out

    def signature(self) -> str:
        return self._model.signature()

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        return self._model.check_out(out, count, name)

    def fill(self, indices: Indices, out: Any) -> None:
        if out[:1].flags.c_contiguous:
            layout.gather_bytes(0, 1, self._addresses.of(indices), out)
        else:
            out[...] = self.take(indices)

    def footprint(self) -> list[Array]:
        return list(self.data)


def array_rows(data: Array) -> Rows:
    if type(data) is np.ndarray:
        return ArrayRows(data)
    return ArrayRows(np.asarray(data)) if isinstance(data, np.memmap) else SubclassRows(data)
