"""The packed store of rows that windows and spills share.

Narrow columns lie side by side in records of a cache line, so that gathering a row costs a few cache misses and not one
for each column. A packed table is an Arrow table with a column of bytes for each record, and then the loose columns,
which no record can hold.
"""

import itertools
import math
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.kernels.cpu import records as kernels
from croupier.kernels.cpu.intrinsics import LINE
from croupier.order.chunks import ChunkIndex
from croupier.order.span import Indices, index_array
from croupier.rows.arrow import ArrowRows, Overflow
from croupier.rows.arrow_types import fixed_width
from croupier.rows.base import Rows, join
from croupier.rows.layout import row_cost
from croupier.rows.text_references import REFERENCE, is_referenced, reference_type, resolved, texts
from croupier.runtime.memory import FRESH, Allocator, Array, address
from croupier.runtime.regions import Arena
from croupier.runtime.threads import parallel_ranges

_BYTE, _FLAGS = np.dtype(np.uint8), np.dtype(np.uint16)


class Field(NamedTuple):
    """A field is a column of fixed width. It is gathered as an Arrow array if it has a `kind`, and else for NumPy."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()
    kind: Any = None
    flagged: bool = False
    """A flagged field has a bit in its record that says if it is null."""

    @property
    def width(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def arrow_field(kind: Any, nullable: bool) -> Field | None:
    """Return the field for an Arrow type, if it can have one. Text is then held by reference."""
    if is_referenced(kind):
        return Field(REFERENCE, (), kind)
    width = 1 if pa.types.is_boolean(kind) else 0 if isinstance(kind, pa.BaseExtensionType) else fixed_width(kind)
    return Field(np.dtype(f"V{width}"), (), kind, nullable) if width else None


class RecordLayout:
    """A layout says where each field lies in the records, and what the loose columns are."""

    def __init__(self, fields: Mapping[str, Field], loose: Mapping[str, Any], by_reference: bool) -> None:
        """`loose` has the types of the loose columns, and `by_reference` says whether they hold their text so."""
        self.fields, self.loose, self.by_reference = dict(fields), dict(loose), by_reference
        self.places: dict[str | int, tuple[int, int]] = {}
        """This has the record and offset of each field, and under a record's number those of its flags."""
        self.bits: dict[str, int] = {}
        self.field_bytes: list[int] = []
        sizes = []
        for record, names in enumerate(_bundles(self.fields)):
            *offsets, size = itertools.accumulate((fields[name].width for name in names), initial=0)
            self.places |= {name: (record, offset) for name, offset in zip(names, offsets, strict=True)}
            self.field_bytes.append(size)
            if flagged := [name for name in names if fields[name].flagged]:
                self.bits |= {name: bit for bit, name in enumerate(flagged)}
                self.places[record], size = (record, size), size + _FLAGS.itemsize
            sizes.append(LINE if LINE - 8 < size < LINE else size)
        self.sizes = np.array(sizes, np.int64)
        self.columns = len(sizes) + len(loose)
        """A packed table has this many columns."""
        cells = {key: self.fields[key] if isinstance(key, str) else Field(_FLAGS) for key in self.places}
        self.gathered, order = table_of([(*self.places[key], cell.width) for key, cell in cells.items()])
        self.matrices: dict[tuple[np.dtype[Any], tuple[int, ...]], tuple[list[Any], list[int]]] = {}
        """Fields of one type are gathered into one matrix. This has their keys, and their columns in `gathered`."""
        for (key, cell), column in zip(cells.items(), np.argsort(order).tolist(), strict=True):
            keys, columns = self.matrices.setdefault(cell[:2], ([], []))
            keys.append(key)
            columns.append(column)
        self.texts = [name for name, field in fields.items() if field.kind is not None and is_referenced(field.kind)]
        self.in_arrow = [name for name, field in fields.items() if field.kind is not None and name not in self.texts]
        self.leaves = len(fields) + 3 * len(self.in_arrow) + 8 * len(self.texts) + 32 * len(loose)
        """A gather makes about as many calls as it would for so many NumPy arrays."""


def _bundles(fields: Mapping[str, Field]) -> list[list[str]]:
    """Share out the fields among records. Those of one width come together, so that they can be moved together."""
    bundles: list[list[str]] = []
    used = flags = LINE
    for name in sorted(fields, key=lambda name: -fields[name].width):
        used, flags = used + fields[name].width, flags + fields[name].flagged
        if used + _FLAGS.itemsize * bool(flags) > LINE or flags > 8 * _FLAGS.itemsize or not bundles:
            bundles.append([])
            used, flags = fields[name].width, fields[name].flagged
        bundles[-1].append(name)
    return bundles


def table_of(places: Sequence[tuple[int, int, int]]) -> tuple[Array, Array]:
    """Return the kernels' table for columns with the given record, offset and width, and their order in it."""
    order = sorted(range(len(places)), key=places.__getitem__)
    table, run, after = np.zeros((kernels.ROWS, len(places)), np.int64), 0, None
    for column in reversed(range(len(places))):
        record, offset, width = places[order[column]]
        run, after = run + 1 if after == (record, offset + width, width) else 1, (record, offset, width)
        table[1:, column] = offset, width, record, run
    return table, np.array(order, np.int64)


class Packer:
    """A packer has room in an arena for some rows, and fills it from any thread."""

    def __init__(self, layout: RecordLayout, length: int, arena: Arena) -> None:
        self.layout, self.arena, self._length = layout, arena, length
        self._stores = [arena.empty((length * size,), _BYTE) for size in layout.sizes.tolist()]
        self._bases = np.array(list(map(address, self._stores)), np.int64)
        self._locks = [threading.Lock() for _ in self._stores]
        self._chunks: dict[str, dict[int, Any]] = {name: {} for name in layout.loose}

    def write(self, table: Array, addresses: Any, at: int, count: int, entire: bool = False) -> None:
        """Copy `count` rows of the columns that a `table_of` describes, from their addresses to row `at` on.

        `entire` says that their records have no other columns.
        """
        table = table.copy()
        table[kernels.ADDRESS] = addresses
        kernels.pack_records(table, count, self._bases, self.layout.sizes, at, entire)

    def merge_flags(self, record: int, flags: Array, mask: int, at: int) -> None:
        """Write the bits in `mask` of a record's flags, from row `at` on, while other threads may write the others."""
        size = int(self.layout.sizes[record])
        with self._locks[record]:
            kernels.merge_flags(flags, mask, int(self._bases[record]) + at * size + self.layout.places[record][1], size)

    def add(self, name: str, at: int, array: Any) -> None:
        """Keep an array as the rows of a loose column from `at` on."""
        self.arena.count(buffer for buffer in array.buffers() if buffer is not None)
        self._chunks[name][at] = array

    def table(self) -> Any:
        pairs = zip(self.layout.sizes.tolist(), self._stores, strict=True)
        columns = [
            pa.Array.from_buffers(pa.binary(size), self._length, [None, pa.py_buffer(own)]) for size, own in pairs
        ]
        for kind, chunks in zip(self.layout.loose.values(), self._chunks.values(), strict=True):
            held = None if chunks else reference_type(kind) if self.layout.by_reference else kind
            columns.append(pa.chunked_array([chunks[at] for at in sorted(chunks)], held))
        return pa.Table.from_arrays(columns, list(map(str, range(len(columns)))))


class PackedRows(Rows):
    """These rows are those of a packed table. `take` gives a dict of the fields and the loose columns, in any order."""

    pure = True

    def __init__(self, layout: RecordLayout, data: Any, arena: Arena | None = None) -> None:
        """`arena` has the memory that the table's references point to."""
        self._layout, self.data, self.length, self._arena = layout, data, len(data), arena
        self.leaves, count = layout.leaves, len(layout.sizes)
        batches = [batch for batch in data.select(range(count)).to_batches() if len(batch)] if count else []
        self._index = ChunkIndex(list(map(len, batches)) or [0])
        firsts = [[own.buffers()[1].address + own.offset * own.type.byte_width for own in b.columns] for b in batches]
        self._bases = np.array(firsts or [[0] * count], np.int64).T.copy() - np.outer(layout.sizes, self._index.starts)
        self._loose = {
            name: ArrowRows(own, unchunk=True) for name, own in zip(layout.loose, data.columns[count:], strict=True)
        }

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        indices = index_array(indices)
        try:
            return self._take(indices, allocator)
        except Overflow:  # There is too much text for one array, so it comes in chunks.
            if len(indices) < 2:
                raise
            return join([self.take(half, allocator) for half in np.array_split(indices, 2)])

    def column(self, key: Any) -> Rows:
        """Return a loose column."""
        return self._loose[key] if key in self._loose else super().column(key)

    def _take(self, indices: Array, allocator: Allocator) -> dict[Any, Any]:
        layout = self._layout
        columns = self._gather(indices, allocator) if layout.fields else {}
        if layout.texts:
            kinds = [layout.fields[name].kind for name in layout.texts]
            columns.update(zip(layout.texts, texts([columns[n] for n in layout.texts], kinds, allocator), strict=True))
        valid = self._validity(columns, len(indices)) if layout.bits else {}
        for name in layout.in_arrow:
            kind, values = layout.fields[name].kind, columns[name].view(_BYTE)
            values = np.packbits(values, bitorder="little") if pa.types.is_boolean(kind) else values
            columns[name] = pa.Array.from_buffers(kind, len(indices), [valid.get(name), pa.py_buffer(values)])
        for name, rows in self._loose.items():
            taken = rows.take(indices, allocator)
            if layout.by_reference and isinstance(taken, pa.ChunkedArray):
                raise Overflow
            columns[name] = resolved(taken, layout.loose[name], allocator) if layout.by_reference else taken
        return columns

    def _gather(self, indices: Array, allocator: Allocator) -> dict[Any, Any]:
        layout, count, table, columns = self._layout, len(indices), self._layout.gathered.copy(), dict[Any, Any]()
        apart = allocator.is_overdrawn()  # The consumer keeps some columns, which must not keep the others alive.
        for (dtype, shape), (keys, places) in layout.matrices.items():
            size = count * math.prod(shape) * dtype.itemsize
            if apart and dtype != _FLAGS:
                own = [np.empty((count, *shape), dtype) for _ in keys]
                table[kernels.ADDRESS, places] = list(map(address, own))
            else:
                pitch = -(-size // LINE) * LINE | LINE  # An odd number of lines keeps columns in different cache sets.
                room = allocator.empty((len(keys) * pitch + 2 * LINE,), _BYTE)
                matrix = room[: len(keys) * pitch].reshape(len(keys), pitch)[:, :size]
                own = matrix.view(dtype).reshape(len(keys), count, *shape)  # type: ignore[assignment]
                table[kernels.ADDRESS, places] = range(address(room), address(room) + len(keys) * pitch, pitch)
            columns.update(zip(keys, own, strict=True))

        def gather(a: int, b: int) -> None:
            kernels.gather_records(*self._index.search, self._bases, layout.sizes, indices[a:b], table, a)

        if count:
            parallel_ranges(gather, count, row_cost(int(layout.sizes.sum())) + table.shape[1] / 4)
        return columns

    def _validity(self, columns: dict[Any, Any], count: int) -> dict[str, Any]:
        """Return the validity buffer of each flagged field that has a null among some rows."""
        layout = self._layout
        flags = np.array([address(columns[layout.places[name][0]]) for name in layout.bits])
        bitmaps, nulls = np.empty((len(flags), -(-count // 64)), np.uint64), np.empty(len(flags), bool)
        kernels.validity_bitmaps(flags, np.array(list(layout.bits.values())), count, bitmaps, nulls)
        for record in range(len(layout.sizes)):
            columns.pop(record, None)
        pairs = itertools.compress(zip(layout.bits, bitmaps, strict=True), nulls.tolist())
        return {name: pa.py_buffer(bitmap) for name, bitmap in pairs}
