"""Arrow arrays, chunked or not. Common layouts are gathered straight from their buffers, the rest by PyArrow."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.kernels.cpu.columns import gather_bits
from croupier.order.chunks import Addresses, ChunkIndex
from croupier.order.span import Indices, index_array
from croupier.rows import layout
from croupier.rows.arrow_types import (
    as_int64_array,
    decoded_bytes,
    fixed_width,
    is_list,
    is_text,
    offset_type,
    own_values,
    plain_type,
)
from croupier.rows.base import Rows
from croupier.rows.numeric import as_numbers
from croupier.rows.runs import Offsets, Runs
from croupier.runtime.memory import FRESH, Allocator, Array, address
from croupier.runtime.properties import cached_property

SMALL_ROWS = 2048
_CACHED_ROWS, _CACHED_BYTES = 1 << 16, 1 << 20

_BYTE = np.dtype(np.uint8)
_ALL_VALID = np.ones(1, _BYTE)


class Overflow(ValueError):
    """`Overflow` is raised when the rows taken are too many for 32-bit offsets."""


def checked_take(data: Any, indices: Array) -> Any:
    """Call PyArrow's own `take`, and raise `Overflow` where it lets the offsets of lists and maps wrap around."""
    try:
        taken = data.take(as_int64_array(indices))
        if taken.get_total_buffer_size() >= 2**31 // 8:
            taken.validate(full=True)
    except (pa.ArrowInvalid, pa.ArrowCapacityError) as error:
        if len(indices) < 2:
            raise
        raise Overflow(str(error)) from error
    return taken


class ArrowRows(Rows):
    pure = True

    def __init__(self, data: Any, *, unchunk: bool = False) -> None:
        """Wrap an array. With `unchunk`, rows of a chunked one are taken as a plain array, unless they overflow it."""
        self.data, self.length, self._unchunk = data, len(data), unchunk
        self._chunked = isinstance(data, pa.ChunkedArray)

    @cached_property
    def row_bytes(self) -> int:
        return fixed_width(self.data.type) or (sample := self.data[:4096]).nbytes // (len(sample) or 1) + 1

    @cached_property
    def _column(self) -> _Column:
        if not self._chunked:
            return _Column([self.data])
        chunks = self.data.unify_dictionaries().chunks if pa.types.is_dictionary(self.data.type) else self.data.chunks
        return _Column([chunk for chunk in chunks if len(chunk)] or [pa.nulls(0, self.data.type)])

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        chunks = self.take_chunks(index_array(indices), allocator)
        if self._chunked and not (self._unchunk and len(chunks) == 1):
            return pa.chunked_array(chunks)
        if len(chunks) > 1:
            raise ValueError(f"These rows overflow one {self.data.type} array. Pass a ChunkedArray, or a large type.")
        return chunks[0]

    def take_chunks(self, indices: Array, allocator: Allocator = FRESH) -> list[Any]:
        """Return the rows as one array, or as several where 32-bit offsets would overflow."""
        try:
            return [self._column.take(indices, allocator)]
        except Overflow:
            half = len(indices) // 2
            return self.take_chunks(indices[:half], allocator) + self.take_chunks(indices[half:], allocator)

    def row(self, index: int) -> Any:
        return self.data[index].as_py()

    def each(self) -> Iterable[Any]:
        return self.data.to_pylist()

    def part(self, start: int, stop: int) -> Any:
        return super().part(start, stop) if self._unchunk else self.data.slice(start, stop - start)

    def cut(self, size: int) -> Iterable[Any]:
        return super().cut(size) if self._unchunk else map(self.data.slice, range(0, self.length, size), repeat(size))

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        joined = _chunked(parts, self.data.type)
        return joined if self._chunked or joined.nbytes >= 2**31 else pa.concat_arrays(joined.chunks)

    def chain(self, parts: list[Rows]) -> Rows | None:
        if not all(isinstance(part, ArrowRows) for part in parts):
            return None
        joined = _chunked([part.data for part in parts], self.data.type)
        return ArrowRows(joined, unchunk=self._unchunk or not self._chunked)

    def numeric(self, name: str) -> Any:
        return as_numbers(self.data, name)

    def nbytes(self) -> int:
        return decoded_bytes(self.data)

    def signature(self) -> str:
        return f"Arrow array of {self.data.type}"


def _chunked(parts: list[Any], kind: Any) -> Any:
    return pa.chunked_array([chunk for part in parts for chunk in getattr(part, "chunks", [part])], kind)


class _Column:
    """A column is Arrow arrays of one type, end to end, from whose buffers rows are gathered."""

    def __init__(self, chunks: list[Any]) -> None:
        self._chunks, self._type = chunks, chunks[0].type

    @cached_property
    def _index(self) -> ChunkIndex:
        return ChunkIndex([len(chunk) for chunk in self._chunks])

    def _addresses(self, buffer: int, width: int, scale: int = 1) -> Addresses:
        """Return each row's address in one of the chunks' buffers. With a `scale` of 8, addresses count bits."""
        buffers = [chunk.buffers()[buffer] for chunk in self._chunks]
        firsts = [
            address(_ALL_VALID) * scale if own is None else own.address * scale + chunk.offset * width
            for own, chunk in zip(buffers, self._chunks, strict=True)
        ]
        return self._index.addresses(firsts, [0 if own is None else width for own in buffers])

    @cached_property
    def _validity(self) -> Addresses | None:
        return self._addresses(0, 1, 8) if any(chunk.null_count for chunk in self._chunks) else None

    @cached_property
    def _main(self) -> Addresses:
        """Return the addresses of the values, or of the offsets."""
        kind = self._type
        if pa.types.is_boolean(kind):
            return self._addresses(1, 1, 8)
        return self._addresses(1, fixed_width(kind) or offset_type(kind).itemsize)

    @cached_property
    def _children(self) -> list[_Column]:
        kind, chunks = self._type, self._chunks
        if isinstance(kind, pa.BaseExtensionType):
            return [_Column([chunk.storage for chunk in chunks])]
        if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
            return [_Column([chunk.cast(plain_type(kind)) for chunk in chunks])]
        if pa.types.is_dictionary(kind):
            same = all(chunk.dictionary.equals(chunks[0].dictionary) for chunk in chunks[1:])
            return [_Column([chunk.indices for chunk in chunks])] if same else []
        if pa.types.is_struct(kind):
            return [_Column([chunk.field(i) for chunk in chunks]) for i in range(kind.num_fields)]
        return [_Column([own_values(chunk) if pa.types.is_fixed_size_list(kind) else chunk.values for chunk in chunks])]

    @cached_property
    def _flat(self) -> tuple[Array, int] | None:
        """Return the address of each chunk's element 0, and an element's width, if elements are plain bytes."""
        if is_text(self._type):
            return np.array([getattr(chunk.buffers()[2], "address", 0) for chunk in self._chunks], np.int64), 1
        child = self._children[0]
        width = fixed_width(child._type)
        if not width or child._validity is not None:
            return None
        return child._main.bases + child._index.starts * child._main.strides, width

    @cached_property
    def _offsets(self) -> Offsets:
        origins, width = self._flat or (self._children[0]._index.starts, 1)
        return Offsets.in_chunks(self._main, offset_type(self._type).itemsize, origins, width)

    def take(self, indices: Array, allocator: Allocator) -> Any:
        kind, count, types = self._type, len(indices), pa.types
        if count and (types.is_string_view(kind) or types.is_binary_view(kind)):
            return self._children[0].take(indices, allocator).cast(kind)
        if not count or (len(self._chunks) == 1 and allocator is FRESH and is_small(self._chunks[0], count)):
            return self._take_with_pyarrow(indices)
        if isinstance(kind, pa.BaseExtensionType):
            return pa.ExtensionArray.from_storage(kind, self._children[0].take(indices, allocator))
        if types.is_dictionary(kind) and self._children:
            codes = self._children[0].take(indices, allocator)
            return pa.DictionaryArray.from_buffers(kind, count, codes.buffers(), self._chunks[0].dictionary)
        buffers: list[Any] = []
        children = None
        if types.is_boolean(kind):
            buffers = [_bits(self._main, indices)]
        elif width := fixed_width(kind):
            buffers = [_gather(self._main, indices, allocator.empty((count, width), _BYTE))]
        elif types.is_struct(kind):
            children = [child.take(indices, allocator) for child in self._children]
        elif types.is_fixed_size_list(kind):
            children = [self._take_fixed_lists(indices, allocator)]
        elif is_text(kind) or is_list(kind):
            buffers, children = self._take_runs(indices, allocator)
        else:
            return self._take_with_pyarrow(indices)
        validity = self._validity and _bits(self._validity, indices)
        buffers = [None if buffer is None else pa.py_buffer(buffer) for buffer in (validity, *buffers)]
        return pa.Array.from_buffers(kind, count, buffers, children=children)

    def _take_fixed_lists(self, indices: Array, allocator: Allocator) -> Any:
        size = self._type.list_size
        if self._flat is None:
            return self._children[0].take((indices[:, None] * size + np.arange(size)).ravel(), allocator)
        origins, width = self._flat
        addresses = self._index.addresses(origins, size * width)
        return self._elements(_gather(addresses, indices, allocator.empty((len(indices), size * width), _BYTE)), width)

    def _take_runs(self, indices: Array, allocator: Allocator) -> tuple[list[Any], list[Any] | None]:
        offset, width = offset_type(self._type), self._offsets.width
        runs = Runs(self._offsets, indices)
        if offset.itemsize == 4 and runs.total >= 2**31:
            raise Overflow
        offsets = runs.offsets.astype(offset, copy=False)
        if self._flat is None:
            return [offsets], [self._children[0].take(runs.indices(), allocator)]
        values = runs.copy(runs.starts, (width,), _BYTE, allocator)
        return ([offsets, values], None) if is_text(self._type) else ([offsets], [self._elements(values, width)])

    def _elements(self, values: Array, width: int) -> Any:
        return pa.Array.from_buffers(self._children[0]._type, values.nbytes // width, [None, pa.py_buffer(values)])

    def _take_with_pyarrow(self, indices: Array) -> Any:
        def take(chunk: Any, wanted: Array) -> Any:
            try:
                return checked_take(chunk, wanted)
            except pa.ArrowNotImplementedError:  # Run-end encoded arrays, and views within other types.
                return pa.concat_arrays([chunk.slice(i, 1) for i in wanted.tolist()] or [chunk.slice(0, 0)])

        if len(self._chunks) == 1 or not len(indices):
            return take(self._chunks[0], indices)
        shares, moved = self._index.partition(indices)
        return take(pa.concat_arrays([take(self._chunks[part], local) for part, local in shares]), moved)


def is_small(array: Any, count: int) -> bool:
    """Return whether PyArrow's own `take`, on one thread, would be over before ours has set up."""
    if count > _CACHED_ROWS:
        return False
    size = array.get_total_buffer_size()
    return size * count <= _CACHED_BYTES * len(array) and (count <= SMALL_ROWS or size <= _CACHED_BYTES)


def _gather(addresses: Addresses, indices: Array, out: Array) -> Array:
    if len(addresses.bases) == 1:
        layout.gather_bytes(int(addresses.bases[0]), int(addresses.strides[0]), indices, out)
    else:
        layout.gather_bytes(0, 1, addresses.of(indices), out)
    return out


def _bits(addresses: Addresses, indices: Array) -> Array:
    out = np.empty(-(-len(indices) // 8), _BYTE)
    gather_bits(addresses.at(indices), out)
    return out
