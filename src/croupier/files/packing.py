"""A table's columns of fixed width as a few columns of records, so that spilling and gathering move whole rows."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.files.vocabulary import Vocabulary
from croupier.order.span import Indices, index_array
from croupier.order.windows import Block
from croupier.rows import records
from croupier.rows.arrow import ArrowRows
from croupier.rows.arrow_types import fixed_width
from croupier.rows.base import Rows
from croupier.rows.numeric import validity
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.sources.parquet.blocks import BlockReader
from croupier.sources.parquet.chunks import Chunks

_BYTE = np.dtype(np.uint8)


class Packing:
    """A packed table has the records, then one bit for each of their fields that is null, then the other columns."""

    def __init__(self, schema: Any, vocabularies: Mapping[str, Vocabulary]) -> None:
        """Columns that have a vocabulary are packed as codes, and come out as dictionary arrays."""
        self.schema, self.vocabularies = schema, vocabularies
        self.types = {field.name: pa.int32() if field.name in vocabularies else field.type for field in schema}
        widths = {name: fixed_width(kind) for name, kind in self.types.items()}
        self.records = records.bundled({name: ((width,), _BYTE) for name, width in widths.items() if width})
        self.null_bits = {name: bit for bit, name in enumerate(name for name in widths if widths[name])}
        self.loose = [field for field in schema if not widths[field.name]]
        self.columns = len(self.records) + bool(self.records) + len(self.loose)
        self._plans: dict[tuple[str, ...], tuple[records.Packer, list[int]]] = {}
        self._homes = {
            name: (number, offset, widths[name])
            for number, record in enumerate(self.records)
            for name, offset in record.offsets.items()
        }

    def _plan(self, names: tuple[str, ...]) -> tuple[records.Packer, list[int]]:
        """For batches of these columns: how they are packed, and which are not."""
        if names not in self._plans:
            places = [(column, *self._homes[name]) for column, name in enumerate(names) if name in self._homes]
            loose = [column for column, name in enumerate(names) if name not in self._homes]
            self._plans[names] = records.Packer(self.records, places), loose
        return self._plans[names]

    def _coded(self, name: str, array: Any) -> Any:
        return self.vocabularies[name].codes(array) if name in self.vocabularies else array

    def read(self, reader: BlockReader, blocks: Sequence[Block], size: int, allocator: Allocator) -> Any:
        """Some blocks, of about `size` bytes, as a packed table."""
        starts = list(itertools.accumulate((stop - start for _, start, stop in blocks), initial=0))
        stores, rest = records.room_for(self.records, starts[-1], size if self.loose else 0, allocator)
        chunks = Chunks((field.name for field in self.loose), len(blocks), rest)
        gaps: list[tuple[int, int, Array]] = []

        def store(block: int, at: int, names: tuple[str, ...], batch: Any) -> None:
            packer, loose = self._plan(names)
            if not self.vocabularies.keys().isdisjoint(names):
                batch = pa.RecordBatch.from_arrays(list(map(self._coded, names, batch.columns)), names)
            for column in packer.write(batch, stores, starts[block] + at):
                if (array := batch.column(column)).null_count:
                    gaps.append((self.null_bits[names[column]], starts[block] + at, ~validity(array)))
            for column in loose:
                chunks.add(names[column], block, batch.column(column))

        reader.read_all(blocks, store)
        nulls = np.zeros((starts[-1], -(-len(self.null_bits) // 8)), _BYTE)
        for bit, first, missing in gaps:  # Threads must not write to one byte.
            nulls[first : first + len(missing), bit // 8] |= missing.view(_BYTE) << bit % 8
        columns = [_as_binary(array) for array in (*stores, nulls) if stores] + list(chunks.joined().values())
        return pa.Table.from_arrays(columns, list(map(str, range(len(columns)))))


def _as_binary(rows: Array) -> Any:
    return pa.Array.from_buffers(pa.binary(rows.shape[1]), len(rows), [None, pa.py_buffer(rows)])


class PackedRows(Rows):
    """A packed table, whose `take` gives a table with the columns that were packed."""

    def __init__(self, packing: Packing, data: Any) -> None:
        self._packing, self.data, self.length = packing, data, len(data)
        columns, count = data.columns, len(packing.records)
        self._places = [ArrowRows(column).places() for column in columns[:count]]
        self._nulls = ArrowRows(columns[count]) if count else None
        self._loose = [ArrowRows(column) for column in columns[count + bool(count) :]]

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        packing, indices, count = self._packing, index_array(indices), len(indices)
        found = {
            field.name: rows.take(indices, allocator) for field, rows in zip(packing.loose, self._loose, strict=True)
        }
        valid = self._validity(indices)
        for record, places in zip(packing.records, self._places, strict=True):
            for name, values in record.gather(0, 1, places.of(indices), count, allocator).items():
                buffers = [valid.get(name), pa.py_buffer(values)]
                found[name] = pa.Array.from_buffers(packing.types[name], count, buffers)
        found |= {name: vocabulary.as_dictionary(found[name]) for name, vocabulary in packing.vocabularies.items()}
        return pa.Table.from_arrays([found[name] for name in packing.types], list(packing.types))

    def _validity(self, indices: Array) -> dict[str, Any]:
        """The validity buffer of each field that has a null among these rows."""
        if self._nulls is None:
            return {}
        (taken,) = self._nulls.take_chunks(indices)
        bits = np.frombuffer(taken.buffers()[1], _BYTE, len(indices) * taken.type.byte_width)
        if not bits.any():
            return {}
        by_byte = bits.reshape(len(indices), -1).T.copy()
        anywhere = np.bitwise_or.reduce(by_byte, axis=1).tolist()
        return {
            name: pa.py_buffer(np.packbits(by_byte[bit // 8] & 1 << bit % 8 == 0, bitorder="little"))
            for name, bit in self._packing.null_bits.items()
            if anywhere[bit // 8] >> bit % 8 & 1
        }
