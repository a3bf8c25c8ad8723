"""Decoding a range of rows of some leaves, from the pages that a cursor holds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet import values as kernels
from croupier.kernels.cpu.parquet.pages import locate_rows
from croupier.rows.arrow_types import fixed_width, numpy_type, plain_type
from croupier.rows.text_references import REFERENCE, is_referenced, texts
from croupier.runtime.memory import FRESH, Allocator, Array, address
from croupier.runtime.regions import Arena
from croupier.sources.parquet.errors import Damage, check
from croupier.sources.parquet.pages import PageCursor

_BYTE = np.dtype(np.uint8)
_PHYSICAL_TYPES = ("BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY")
_WIDTHS = (1, 4, 8, 12, 4, 8, REFERENCE.itemsize)
_EPOCH_DAY, _DAY_NANOSECONDS = 2_440_588, 86_400 * 10**9


def leaf_row(number: int, column: Any, kind: Any, slot_level: int = 0, fill: Any = None) -> list[int]:
    """Return a leaf's row for the kernels' table, from its number, its Parquet column and its Arrow type.

    A null's slot gets `fill`, or else NaN or zeros.
    """
    physical, row = _PHYSICAL_TYPES.index(column.physical_type), [0] * t.LEAF_COLUMNS
    width = _WIDTHS[physical] if physical < len(_WIDTHS) else column.length
    if not 0 < width < 2**28 or column.max_definition_level > 127:
        raise Damage("its schema has a type that cannot be")
    row[: t.LEAF_WANTS_CODES] = (
        *(number, physical, width, column.max_repetition_level, column.max_definition_level, slot_level),
        *(not column.max_repetition_level, min(width, kind.byte_width) if types.is_integer(kind) else width, 0),
    )
    row[t.LEAF_WANTS_CODES] = types.is_dictionary(kind)
    if types.is_floating(kind) or fill is not None:
        bits = np.array(np.nan if fill is None else fill).astype(numpy_type(kind)).tobytes()
        row[t.LEAF_FILL] = int.from_bytes(bits, "little", signed=len(bits) == 8)
    return row


def is_stored_as_it_is(row: Sequence[int], kind: Any) -> bool:
    """Return whether a leaf's cells are the values of its Arrow type, with bytes for booleans and text by reference."""
    if row[t.LEAF_TYPE] in (t.BOOLEAN, t.BYTE_ARRAY):
        return bool(types.is_boolean(kind) or is_referenced(kind))
    return not (types.is_decimal(kind) or types.is_dictionary(kind)) and fixed_width(kind) == row[t.LEAF_CELL_WIDTH]


class Decoded:
    """These are some rows of a cursor's leaves. The cursor's table says where each leaf's cells and levels are."""

    def __init__(self, cursor: PageCursor, start: int, stop: int, scratch: Allocator) -> None:
        self.leaves, self._pages, self._scratch = cursor.leaves, cursor.pages, scratch
        check(locate_rows(self.leaves, self._pages, start, stop))

    def keep_dictionaries(self, arena: Arena, share: float = 1) -> None:
        """Copy each dictionary of text into an arena, if that takes less than copying a share of the rows' values."""
        if size := kernels.keep_dictionaries(self.leaves, self._pages, share, 0):
            kernels.keep_dictionaries(self.leaves, self._pages, share, address(arena.empty((size + t.SLACK,), _BYTE)))

    def keep_text(self, count: int, arena: Arena) -> None:
        """Copy into an arena whatever the first `count` cells of flat leaves refer to outside it."""
        if size := kernels.keep_text(self.leaves, self._pages, count, kept := arena.ranges, 0):
            kernels.keep_text(self.leaves, self._pages, count, kept, address(arena.empty((size + t.SLACK,), _BYTE)))

    def run(self, allocator: Allocator) -> None:
        """Decode the cells into memory from `allocator`, and all the levels."""
        size, *offsets = kernels.lay_out(self.leaves, True)
        self._cells = allocator.empty((size,), _BYTE)
        self._decode(self.leaves[:, t.LEAF_CELLS] + address(self._cells), *offsets)

    def run_into(self, cells: Array) -> None:
        """Decode the cells to some addresses. Only the leaves with nulls get levels."""
        self._decode(cells, *kernels.lay_out(self.leaves, False)[1:])

    def _decode(self, cells: Array, dense: int, references: int, size: int) -> None:
        self._others, self.has_levels = self._scratch.empty((size,), _BYTE), dense > t.SLACK
        check(kernels.decode(self.leaves, self._pages, cells, address(self._others), dense, references))

    def cells(self, leaf: int, count: int) -> Array:
        """Return the bytes of a leaf's first `count` cells."""
        start = self.leaves[leaf, t.LEAF_CELLS] - address(self._cells)
        return self._cells[start : start + count * self.leaves[leaf, t.LEAF_CELL_WIDTH]]

    def levels(self, leaf: int, column: int) -> Array:
        """Return a leaf's levels of one kind, with slack after them. Those that the leaf does not have are zeros."""
        place, count = self.leaves[leaf, column], self.leaves[leaf, t.LEAF_ENTRIES] + t.SLACK
        greatest = self.leaves[leaf, column - t.LEAF_REPETITIONS + t.LEAF_REPETITION]
        return self._others[place - address(self._others) :][:count] if greatest else np.zeros(count, _BYTE)

    def array(self, leaf: int, kind: Any, count: int, valid: Any) -> Any:
        """Return a leaf's `count` slots as an Arrow array, with text by reference. `valid` is its validity buffer."""
        row, cells = self.leaves[leaf].tolist(), self.cells(leaf, count)
        if types.is_null(kind):
            return pa.nulls(count)
        if types.is_dictionary(kind):
            return self._with_dictionary(leaf, kind, count, valid)
        if types.is_boolean(kind):
            cells = np.packbits(cells, bitorder="little")
        elif not is_stored_as_it_is(row, kind):
            cells = _reencoded(cells, row, kind)
        return pa.Array.from_buffers(pa.int64() if is_referenced(kind) else kind, count, [valid, pa.py_buffer(cells)])

    def _with_dictionary(self, leaf: int, kind: Any, count: int, valid: Any) -> Any:
        cells, pages = self.cells(leaf, count), self._pages
        if not self.leaves[leaf, t.LEAF_AS_CODES]:
            return texts([cells.view(REFERENCE)], [plain_type(kind)], FRESH)[0].dictionary_encode().cast(kind)
        references = np.empty(self.leaves[leaf, t.LEAF_DICTIONARY], REFERENCE)
        for page in pages[(pages[:, t.PAGE_LEAF] == leaf) & (pages[:, t.PAGE_KIND] == t.DICTIONARY_PAGE)][-1:]:
            check(kernels.refer_to_text(page[t.PAGE_VALUES], page[t.PAGE_VALUES_SIZE], 0, references))
        codes = pa.Array.from_buffers(pa.int32(), count, [valid, pa.py_buffer(cells)]).cast(kind.index_type)
        values = texts([references], [kind.value_type], FRESH)[0]
        return pa.DictionaryArray.from_arrays(codes, values, ordered=kind.ordered, safe=False)


def int96_as(unit: str, cells: Array) -> Array:
    """Return INT96 timestamps in microseconds or nanoseconds. A time of day may be negative."""
    parts, step = cells.view([("time", "<i8"), ("day", "<i4")]), 1000 if unit == "us" else 1
    return (parts["day"].astype(np.int64) - _EPOCH_DAY) * (_DAY_NANOSECONDS // step) + parts["time"] // step


def _reencoded(cells: Array, row: list[int], kind: Any) -> Array:
    """Return the bytes that Arrow has for values which Parquet stores in another way."""
    physical, width = row[t.LEAF_TYPE], row[t.LEAF_CELL_WIDTH]
    if physical == t.INT96 and types.is_timestamp(kind):
        return int96_as(kind.unit, cells)
    if physical == t.INT32 and types.is_date64(kind):
        return cells.view(np.int32) * np.int64(_DAY_NANOSECONDS // 10**6)
    if not types.is_decimal(kind):
        raise Damage(f"its schema gives a column the type {kind}, which its values cannot have")
    if physical == t.BYTE_ARRAY:
        values = texts([cells.view(REFERENCE)], [pa.large_binary()], FRESH, False)[0].to_pylist()
        mask = 2**kind.bit_width - 1
        numbers = (int.from_bytes(value, signed=True) & mask for value in values)
        return np.frombuffer(b"".join(number.to_bytes(kind.byte_width, "little") for number in numbers), _BYTE)
    digits = cells.reshape(-1, width)[:, :: -1 if physical == t.FIXED_LEN_BYTE_ARRAY else 1]
    out = (digits[:, -1:].view(np.int8) >> 7).view(_BYTE).repeat(kind.byte_width, axis=1)
    out[:, :width] = digits[:, : kind.byte_width]
    return out
