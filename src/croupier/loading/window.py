"""A window: decoded rows, laid out for gathering."""

import itertools
import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.loading.codebook import Codebook, decoded
from croupier.order.span import Indices, index_array
from croupier.rows import records
from croupier.rows.arrow import ArrowRows
from croupier.rows.base import Rows
from croupier.rows.numeric import as_dense, filled
from croupier.runtime.memory import FRESH, Allocator, Array, address
from croupier.sources.parquet.chunks import Chunks
from croupier.sources.parquet.columns import Column, Source
from croupier.sources.parquet.reader import CODE


class _Use(NamedTuple):
    """Where a column of the files goes."""

    column: Column
    source: Source
    home: int | None
    """Which record, if any."""
    offset: int
    width: int
    as_stored: bool
    """Whether its bytes need no conversion, nulls aside."""


class Layout:
    """How all of a loader's windows store their columns."""

    def __init__(self, columns: list[Column], row_bytes: int, coded: dict[str, Any]) -> None:
        """`coded` has the types of the files' text columns that are stored as codes."""
        self.names, self.row_bytes = [column.name for column in columns], row_bytes
        firsts = {column.name: column.sources[0] for column in columns}
        self.coded = {name: (coded[first.name], first.fill) for name, first in firsts.items() if first.name in coded}
        fields = {c.name: (c.shape, c.dtype) for c in columns if c.dtype is not None}
        fields |= dict.fromkeys(self.coded, ((), CODE))
        self.records = records.bundled(fields)
        self.in_arrow = [name for name in self.names if name not in fields]
        homes = {name: home for home, record in enumerate(self.records) for name in record.fields}
        self.uses: dict[str, list[_Use]] = defaultdict(list)
        for column in columns:
            home = homes.get(column.name)
            offset = 0 if home is None else self.records[home].offsets[column.name]
            for source in column.sources:
                width = math.prod(source.shape or ()) * (0 if home is None else fields[column.name][1].itemsize)
                as_stored = home is not None and source.shape == () and source.dtype == column.dtype != np.dtype(bool)
                self.uses[source.name].append(_Use(column, source, home, offset, width, as_stored))
                offset += width
        self._plans: dict[tuple[str, ...], tuple[records.Packer, list[int]]] = {}

    def plan(self, names: tuple[str, ...], batch: Any) -> tuple[records.Packer, list[int]]:
        """For batches like this one: how the columns that need no conversion are stored, and which the others are."""
        if names not in self._plans:
            places, others = [], []
            for number, (name, kind) in enumerate(zip(names, batch.schema.types, strict=True)):
                if all(use.as_stored for use in self.uses[name]) and not pa.types.is_dictionary(kind):
                    places += [(number, use.home or 0, use.offset, use.width) for use in self.uses[name]]
                else:
                    others.append(number)
            self._plans[names] = records.Packer(self.records, places), others
        return self._plans[names]


class Window(Rows):
    """Room for the rows of some blocks. `store` fills it, from any thread; after `close`, `take` gives dicts."""

    pure = True

    def __init__(self, layout: Layout, lengths: list[int], room: tuple[int, int], allocator: Allocator) -> None:
        """An epoch's windows all have the same `room`, in rows and bytes, so that each can reuse another's memory."""
        self._layout = layout
        self.length, self.row_bytes, self.leaves = sum(lengths), layout.row_bytes, len(layout.names)
        self._starts = list(itertools.accumulate(lengths, initial=0))
        self._codebooks = {name: Codebook(kind, fill, lengths) for name, (kind, fill) in layout.coded.items()}
        self._stores, rest = records.room_for(layout.records, *room, allocator)
        self._chunks = Chunks(layout.in_arrow, len(lengths), rest)

    def store(self, block: int, at: int, names: tuple[str, ...], batch: Any) -> None:
        packer, others = self._layout.plan(names, batch)
        pieces: dict[int, list[records.Piece]] = defaultdict(list)
        alive = []
        for number in {*others, *packer.write(batch, self._stores, self._starts[block] + at)}:
            name, array = names[number], batch.column(number)
            for column, source, home, offset, width, _ in self._layout.uses[name]:
                if home is None:
                    if source.shape:  # Its nulls keep it in Arrow, but its lists must have that shape all the same.
                        as_dense(array, source.shape, 0, name)
                    self._chunks.add(column.name, block, filled(_plain(array), source.fill))
                    continue
                if column.name in self._codebooks:
                    values = self._codebooks[column.name].encode(block, array)
                else:
                    values = _widened(as_dense(_plain(array), source.shape or (), source.fill, name), column, name)
                alive.append(values := np.ascontiguousarray(values))
                pieces[home].append((address(values), offset, width))
        for home, some in pieces.items():
            self._layout.records[home].write(address(self._stores[home][self._starts[block] + at :]), len(batch), some)

    def close(self) -> None:
        self._arrow = {name: ArrowRows(column, unchunk=True) for name, column in self._chunks.joined().items()}
        self._entries = {name: self._codebooks.pop(name).entries() for name in self._layout.coded}

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        if len(self._stores) + len(self._arrow) > 1:
            indices = index_array(indices)
        found = {name: rows.take(indices, allocator) for name, rows in self._arrow.items()}
        for record, store in zip(self._layout.records, self._stores, strict=True):
            found |= record.gather(address(store), record.size, indices, len(indices), allocator)
        if self._entries:
            found |= decoded(self._entries, found, len(indices), allocator)
        return {name: found[name] for name in self._layout.names}


def _plain(array: Any) -> Any:
    """A dictionary's codes would mean other things in other row groups."""
    return array.dictionary_decode() if type(array) is pa.DictionaryArray else array


def _widened(values: Array, column: Column, name: str) -> Array:
    if values.dtype == column.dtype:
        return values
    wide = values.astype(column.dtype)
    if values.dtype.kind in "iu" and values.itemsize == 8 and wide.dtype.kind == "f":
        suspects = np.abs(wide) >= 2**53
        if values[suspects].tolist() != wide[suspects].tolist():
            raise ValueError(
                f"columns[{column.name!r}] stacks {name!r} as {column.dtype}, which cannot hold all its values "
                "exactly. Give that column an entry of its own."
            )
    return wide
