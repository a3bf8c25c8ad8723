"""NumPy arrays of any dtype and layout, and memmaps."""

import functools
import itertools
import weakref
from collections.abc import Iterable
from typing import Any

import numpy as np

from croupier.order.permutation import Permutation
from croupier.order.span import Indices, Span, index_array
from croupier.rows import layout
from croupier.rows.base import Rows, mismatch, no_column, resized, same_memory
from croupier.rows.parts import Parts
from croupier.runtime.memory import FRESH, Array, Memory, address, owner_of

# Up to here a call of NumPy's own `take` is over before ours has found its addresses.
FEW_ROWS, FEW_BYTES = 1024, 1 << 17
# On data that is in the cache NumPy keeps that lead for longer, most of all at the widths that it has loops for.
_CACHED_BYTES, _CACHED_RESULT_BYTES, _CACHED_ROWS = 1 << 21, 1 << 19, 4096
_NUMPY_ROWS = dict.fromkeys((1, 2, 4, 8, 16, 32), 1 << 16)

_named = functools.lru_cache(64)(str)  # A dtype spells its name in Python.


class ArrayRows(Rows):
    bulk = True
    _base: Rows | None = None  # The rows that these are windows of.

    def __init__(self, data: Array) -> None:
        if not data.ndim:
            raise TypeError("A 0-dimensional array has no rows. Give it a first axis, as with np.atleast_1d.")
        self.data = data
        self.length = len(data)
        self.row_bytes = data.nbytes // (self.length or 1)
        self._pin = weakref.ref(owner_of(data))  # NumPy then refuses to move the memory, even with refcheck=False.

    def check(self) -> None:
        if self._base is not None:
            self._base.check()
        if self.data.shape[:1] != (self.length,):
            raise resized(f"{self.length} rows", f"the shape {self.data.shape}")

    def take(self, indices: Indices, memory: Memory = FRESH) -> Any:
        self.check()
        data, count = self.data, len(indices)
        if memory is FRESH and is_left_to_numpy(data, count):
            rows = type(indices) is Span and indices.as_slice()
            return data[rows].copy() if rows else data.take(index_array(indices), 0)
        if data.dtype.hasobject:  # On StringDType, threads that are in `take` together queue for each element.
            taken = data.dtype.kind != "T" and _is_packed(data)
            return data.take(index_array(indices), 0) if taken else data[index_array(indices)]
        out = self.empty(count, memory)
        self._gather(indices, out, memory is FRESH)
        return out

    def empty(self, count: int, memory: Memory = FRESH) -> Array:
        """Room for `count` rows. Within a row the axes keep their order in memory, as in channels-last images."""
        data = self.data
        if data.ndim < 3 or data[:1].flags.c_contiguous:
            return memory.empty((count, *data.shape[1:]), data.dtype)
        axes = sorted(range(1, data.ndim), key=lambda axis: -abs(data.strides[axis]))
        if data[:1].transpose(0, *axes).flags.c_contiguous:
            out = memory.empty((count, *(data.shape[axis] for axis in axes)), data.dtype)
            return out.transpose(np.argsort([0, *axes]))
        return memory.empty((count, *data.shape[1:]), data.dtype)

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
        if self.data.nbytes <= FEW_BYTES or self.data.dtype.hasobject or not isinstance(order, Permutation):
            self.data[...] = ArrayRows.take(self, indices)
        else:
            layout.permute_in_place(self.data, order)

    def each(self) -> Iterable[Any]:
        return iter(self.data)

    def part(self, start: int, stop: int) -> Any:
        return self.data[start:stop]

    def cut(self, size: int) -> Iterable[Any]:
        data, (count, rest) = self.data, divmod(self.length, size)
        if not rest:
            return iter(data.reshape(count, size, *data.shape[1:]))
        return itertools.chain(data[:-rest].reshape(count, size, *data.shape[1:]), (data[-rest:],))

    def join(self, parts: list[Any], memory: Memory = FRESH) -> Any:
        dtype = np.result_type(*parts) if self.data.dtype.kind in "SU" else self.data.dtype
        out = memory.empty((sum(map(len, parts)), *self.data.shape[1:]), dtype)
        return np.concatenate(parts, out=out, casting="safe" if dtype.kind in "SU" else "no")

    def column(self, key: Any) -> Rows:
        if self.data.dtype.names is None:
            return super().column(key)
        if key not in self.data.dtype.names:
            raise no_column(key, self.data.dtype.names)
        return ArrayRows(self.data[key])

    def sliding(self, size: int, stride: int) -> Rows | None:
        if type(self) is not ArrayRows or self.data.dtype.hasobject:
            return None
        rows = ArrayRows(np.moveaxis(np.lib.stride_tricks.sliding_window_view(self.data, size, 0), -1, 1)[::stride])
        rows._base = self
        return rows

    def chain(self, parts: list[Rows]) -> Rows | None:
        arrays = [part.data for part in parts]
        alike = all(type(part) is ArrayRows for part in parts) and len({array.dtype for array in arrays}) == 1
        packed = alike and not self.data.dtype.hasobject and all(array[:1].flags.c_contiguous for array in arrays)
        return ChainedArrays(parts) if packed else None

    def form(self) -> str:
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


def _is_packed(array: Array) -> bool:
    """NumPy's `take` copies any other array whole before it starts."""
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def is_left_to_numpy(array: Array, count: int) -> bool:
    """Whether NumPy's `take` gathers `count` rows sooner than ours."""
    width = array.nbytes // (len(array) or 1)
    if count > FEW_ROWS or count * width > FEW_BYTES:
        cached = array.nbytes <= _CACHED_BYTES and count * width <= _CACHED_RESULT_BYTES
        if not cached or count > _NUMPY_ROWS.get(width, _CACHED_ROWS):
            return False
    return _is_packed(array)


class SubclassRows(ArrayRows):
    """Record arrays, matrices, arrays with units: the result is dressed as its class sees fit."""

    def __init__(self, data: Array) -> None:
        super().__init__(np.asarray(data))
        self._dressed = data

    def take(self, indices: Indices, memory: Memory = FRESH) -> Any:
        return self._dress(super().take(indices, memory))

    def join(self, parts: list[Any], memory: Memory = FRESH) -> Any:
        return self._dress(super().join([np.asarray(part) for part in parts], memory))

    def _dress(self, plain: Array) -> Any:
        dressed = plain.view(type(self._dressed))
        dressed.__array_finalize__(self._dressed)
        return dressed

    def row(self, index: int) -> Any:
        return self._dressed[index]

    def part(self, start: int, stop: int) -> Any:
        return self._dressed[start:stop]

    def __reduce__(self) -> Any:
        return SubclassRows, (self._dressed,)

    each = Rows.each
    cut = Rows.cut


class ChainedArrays(Rows):
    """Arrays end to end. One gather reads them all, by address."""

    bulk = True

    def __init__(self, parts: list[Rows]) -> None:
        self._rows = parts  # They keep the addresses good.
        self.data = arrays = [part.data for part in parts]
        self._parts = Parts([len(array) for array in arrays])
        self._places = self._parts.places([address(a) for a in arrays], [a.strides[0] for a in arrays])
        self._model = ArrayRows(np.empty((1, *arrays[0].shape[1:]), arrays[0].dtype))
        self.length, self.row_bytes = self._parts.length, self._model.row_bytes

    def check(self) -> None:
        for part in self._rows:
            part.check()

    def take(self, indices: Indices, memory: Memory = FRESH) -> Any:
        self.check()
        out = self._model.empty(len(indices), memory)
        layout.gather_bytes(0, 1, self._places.of(indices), out, fresh=memory is FRESH)
        return out

    row = Rows.taken_row

    def form(self) -> str:
        return self._model.form()

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        return self._model.check_out(out, count, name)

    def fill(self, indices: Indices, out: Any) -> None:
        if out[:1].flags.c_contiguous:
            layout.gather_bytes(0, 1, self._places.of(indices), out)
        else:
            out[...] = self.take(indices)

    def footprint(self) -> list[Array]:
        return list(self.data)


def array_rows(data: Array) -> Rows:
    if type(data) is np.ndarray:
        return ArrayRows(data)
    return ArrayRows(np.asarray(data)) if isinstance(data, np.memmap) else SubclassRows(data)
