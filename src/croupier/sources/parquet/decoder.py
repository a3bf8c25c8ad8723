"""How the columns of Parquet scans are stored in a window, and come out as a batch's."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.order.span import Indices
from croupier.order.windows import Block
from croupier.rows.arrow_types import has_text, plain_type
from croupier.rows.base import Rows, rows_of
from croupier.rows.casts import cast, cast_flat, map_elements
from croupier.rows.numeric import as_dense, filled
from croupier.rows.records import Field, PackedRows, RecordLayout, arrow_field
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.runtime.regions import RESERVE, Arena
from croupier.sources.parquet.blocks import BlockReader
from croupier.sources.parquet.columns import Column
from croupier.sources.parquet.survey import Survey
from croupier.sources.parquet.targets import Target

_SAMPLED_ROWS, _SAMPLED_BYTES = 256, 1 << 18


class ParquetDecoder:
    """This is the `Decoder` of some sources, given each one's survey and its columns, which are alike."""

    def __init__(self, surveys: Sequence[Survey], columns: Sequence[Sequence[Column]]) -> None:
        self.columns, fields, loose = columns[0], dict[str, Field](), dict[str, Any]()
        for alike in zip(*columns, strict=True):
            column, nullable = alike[0], any(own.parts[0].field.nullable for own in alike)
            if column.dtype is not None and not all(own.stays_in_lists and own.kind == column.kind for own in alike):
                fields[column.name] = Field(column.dtype, column.shape)
            elif field := arrow_field(column.kind, nullable):
                fields[column.name] = field
            else:
                loose[column.name] = column.kind
        self.layout = RecordLayout(fields, loose, by_reference=True)
        # Scans with equal targets get the same list, and so share what a reader works out for it.
        targets = itertools.accumulate(map(_targets, columns), lambda before, own: before if before == own else own)
        self._origins = list(zip(surveys, targets, strict=True))

    def reader(self, windows: Sequence[Sequence[Block]], budget: LoaderBudget) -> _Reader:
        total = sum(int(survey.stored_rows.sum()) for survey, _ in self._origins) or 1
        for survey, _ in self._origins:
            survey.room = budget.indexes * int(survey.stored_rows.sum()) // total
        return _Reader(self, BlockReader(self._origins, self.layout, windows, budget, RESERVE))


def _targets(columns: Sequence[Column]) -> list[Target]:
    targets = []
    for column in columns:
        offset = 0
        for part in column.parts:
            read = part.field.with_type(plain_type(part.field.type))
            fill = 0 if part.shape and column.dtype is None else part.fill  # Nulls that keep it in Arrow are no error.
            own = part.shape or (), fill, part.convert, part.encoder, column.is_cast
            targets.append(Target(read, column.name, offset, *own))
            offset += math.prod(part.shape or ()) * (column.dtype.itemsize if column.dtype else 0)
    return targets


class _Reader:
    def __init__(self, decoder: ParquetDecoder, blocks: BlockReader) -> None:
        self._decoder, self._blocks, self.close = decoder, blocks, blocks.close

    def read(self, number: int, arena: Arena, chosen: Array | None = None) -> Rows:
        packed = PackedRows(self._decoder.layout, self._blocks.read(number, arena, chosen), arena)
        return _Window(self._decoder, packed, arena.used)


class _Window(Rows):
    """A window's `take` gives a batch: a dict of the columns, in their order."""

    pure = True

    def __init__(self, decoder: ParquetDecoder, packed: PackedRows, size: int) -> None:
        self._packed, self._names, layout = packed, [column.name for column in decoder.columns], decoder.layout
        self._unfinished = [
            column
            for column in decoder.columns
            if column.name in layout.loose or (column.dtype is None and column.parts[0].fill is not None)
        ]
        self._casts = [(column.name, column.late) for column in decoder.columns if column.late is not None]
        self.length, self.leaves, self.row_bytes = packed.length, packed.leaves, size // max(1, packed.length)
        if self.length and (layout.texts or self._casts or any(map(has_text, layout.loose.values()))):
            count = min(self.length, _SAMPLED_ROWS, _SAMPLED_BYTES // (self.row_bytes + 1) + 1)
            sample = self.take(np.arange(count) * self.length // count)  # Rows may share their text, or be widened.
            self.row_bytes = max(self.row_bytes, rows_of(sample).nbytes() // count)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        columns = self._packed.take(indices, allocator)
        for column in self._unfinished:
            columns[column.name] = _finished(column, columns[column.name])
        for name, dtype in self._casts:
            columns[name] = _widened(columns[name], dtype, name, allocator)
        return {name: columns[name] for name in self._names}

    def column(self, key: Any) -> Rows:
        return self._packed.column(key)


def _finished(column: Column, array: Any) -> Any:
    if isinstance(array, pa.ChunkedArray):
        parts = [_finished(column, chunk) for chunk in array.chunks]
        return pa.chunked_array(parts) if column.dtype is None else np.concatenate(parts)
    part = column.parts[0]
    if column.dtype is not None:
        dense = as_dense(array, column.shape, part.fill, part.field.name)
        return dense if dense.flags.writeable else dense.copy()
    return filled(array, part.fill)


def _widened(values: Any, dtype: np.dtype[Any], name: str, allocator: Allocator) -> Any:
    if isinstance(values, pa.ChunkedArray):
        return pa.chunked_array([_widened(chunk, dtype, name, allocator) for chunk in values.chunks])
    if isinstance(values, np.ndarray):
        return cast(values, dtype, name, allocator)
    return map_elements(partial(cast_flat, dtype, name, allocator=allocator), values)
