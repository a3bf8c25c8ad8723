"""Text that repeats itself, which a window stores as codes."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.kernels.cpu.codes import SLACK, decode_codes, measure_codes
from croupier.rows.arrow import ArrowRows
from croupier.rows.arrow_types import is_text, numpy_type, offset_type, offsets_of, stored_bytes, view_of
from croupier.rows.numeric import filled, validity
from croupier.runtime.memory import Allocator, Array, address
from croupier.sources.parquet.reader import CODE

MOST_ROWS = 1 << 29
"""A codebook has at most two entries for each row of its window, and a code must reach them all."""

_BYTE = np.dtype(np.uint8)


class _Flat(NamedTuple):
    """Entries as the kernels take them."""

    bounds: Array
    text: Array
    longest: int
    offset: np.dtype[Any]
    """The type of the column's own offsets."""


class Entries(NamedTuple):
    """The values behind one column's codes. Code 0 stands for a null, or for what replaces it."""

    rows: ArrowRows
    flat: _Flat | None
    has_nulls: bool


class Codebook:
    """Collects a column's entries: the dictionaries of a window's blocks, end to end."""

    def __init__(self, kind: Any, fill: Any, lengths: Sequence[int]) -> None:
        self._type = kind.value_type if pa.types.is_dictionary(kind) else kind
        self._fill, self._lengths = fill, lengths
        self._chunks, self._count, self._has_nulls = [pa.nulls(1, self._type)], 1, False
        self._dictionaries: dict[int, tuple[Any, int]] = {}
        self._lock = threading.Lock()

    def encode(self, block: int, array: Any) -> Array:
        """The codes for a block's next values, which come with a dictionary or plain. Any thread may call it."""
        if not array.null_count:
            return self._encode(block, array)
        if self._fill is None:
            self._has_nulls = True
        return self._encode(block, array) * validity(array)

    def _encode(self, block: int, array: Any) -> Array:
        if type(array) is pa.DictionaryArray:
            dictionary = array.dictionary
            if block not in self._dictionaries and _is_small(dictionary, self._lengths[block]):
                self._dictionaries[block] = dictionary, self._add(dictionary)
            known, first = self._dictionaries.get(block, (None, 0))
            if known is not None and known.equals(dictionary):
                return np.add(view_of(array.indices, numpy_type(array.type.index_type)), first, dtype=CODE)
            array = array.dictionary_decode()
        first = self._add(array)
        return np.arange(first, first + len(array), dtype=CODE)

    def _add(self, entries: Any) -> int:
        entries = pa.concat_arrays([entries.cast(self._type)])  # The decoder's buffers have as much again to spare.
        with self._lock:
            self._chunks.append(entries)
            self._count += len(entries)
            return self._count - len(entries)

    def entries(self) -> Entries:
        """The finished book."""
        chunks = [filled(self._chunks[0], self._fill), *self._chunks[1:]]
        values = pa.chunked_array(chunks)
        if not (is_text(self._type) and _is_small(values, min(sum(self._lengths), MOST_ROWS // 2))):
            return Entries(ArrowRows(values, unchunk=True), None, self._has_nulls)
        whole = pa.concat_arrays(chunks)
        bounds = offsets_of(whole).astype(np.int32)
        text = np.zeros(bounds[-1] + SLACK, _BYTE)
        text[:-SLACK] = np.frombuffer(whole.buffers()[2], _BYTE, bounds[-1])
        flat = _Flat(bounds, text, int(np.diff(bounds).max()), offset_type(self._type))
        return Entries(ArrowRows(pa.chunked_array([whole]), unchunk=True), flat, self._has_nulls)


def decoded(
    entries: Mapping[str, Entries], codes: Mapping[str, Array], count: int, allocator: Allocator
) -> dict[str, Any]:
    """The Arrow arrays that some columns of `count` codes stand for."""
    flat = {name: own.flat for name, own in entries.items() if own.flat and own.flat.longest * count < 2**31}
    found = {name: entries[name].rows.take(codes[name].astype(np.int64), allocator) for name in entries.keys() - flat}
    if not flat:
        return found
    places = [(address(codes[n]), address(f.bounds), address(f.text), 0, 0, f.offset.itemsize) for n, f in flat.items()]
    table, sizes = np.array(places, np.int64), np.empty(len(flat), np.int64)
    measure_codes(table, count, sizes)
    offsets = [allocator.empty((count + 1,), own.offset) for own in flat.values()]
    texts = [allocator.empty((size + SLACK,), _BYTE) for size in sizes.tolist()]
    table[:, 3], table[:, 4] = list(map(address, offsets)), list(map(address, texts))
    decode_codes(table, count)
    for name, own_offsets, text in zip(flat, offsets, texts, strict=True):
        valid = pa.py_buffer(np.packbits(codes[name] != 0, bitorder="little")) if entries[name].has_nulls else None
        buffers = [valid, pa.py_buffer(own_offsets), pa.py_buffer(text[:-SLACK])]
        found[name] = pa.Array.from_buffers(entries[name].rows.data.type, count, buffers)
    return found


def _is_small(entries: Any, rows: int) -> bool:
    """A window's budget counts 8 bytes for each row beside its text, and its code takes half of them."""
    return stored_bytes(entries) <= CODE.itemsize * rows
