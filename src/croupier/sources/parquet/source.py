"""A Parquet scan as a source for the Loader: how its columns are stored in a window, and come out as a batch's."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.order.seeds import fingerprint
from croupier.order.span import Indices
from croupier.order.windows import Block
from croupier.rows.arrow_types import has_text, plain_type
from croupier.rows.base import Rows, rows_of
from croupier.rows.numeric import as_dense, filled
from croupier.rows.records import Field, PackedRows, RecordLayout, arrow_field
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.runtime.regions import RESERVE, Arena
from croupier.sources.parquet.blocks import BlockReader
from croupier.sources.parquet.columns import Column, Selection
from croupier.sources.parquet.estimates import constant_width
from croupier.sources.parquet.survey import Survey
from croupier.sources.parquet.targets import Target
from croupier.sources.storage import redacted

_SAMPLED_ROWS, _SAMPLED_BYTES = 256, 1 << 18


class ParquetSource:
    """This is the `Source` of a scan."""

    def __init__(self, survey: Survey, schema: Any, selection: Selection, tensors: bool) -> None:
        self.survey, self.schema, self._selection = survey, schema, selection
        survey.columns.check_chunks(schema.names)
        doubtful = selection.null_checks(schema, tensors)
        self.columns = selection.resolve(schema, survey.nullable([f for f in schema if f.name in doubtful]), tensors)
        fields, loose, self._targets = dict[str, Field](), dict[str, Any](), list[Target]()
        for column in self.columns:
            first, offset = schema.field(column.sources[0].name), 0
            kind = first.type.value_type if pa.types.is_dictionary(first.type) else first.type
            if column.dtype is not None and (len(column.sources) > 1 or not column.shape):
                fields[column.name] = Field(column.dtype, column.shape)
            elif field := arrow_field(kind, first.nullable):
                fields[column.name] = field
            else:
                loose[column.name] = kind
            for name, _, shape, fill in column.sources:
                read = schema.field(name).with_type(plain_type(schema.field(name).type))
                fill = (
                    0 if shape and column.dtype is None else fill
                )  # Its nulls keep it in Arrow, so they are no error.
                self._targets.append(Target(read, column.name, offset, shape or (), fill))
                offset += math.prod(shape or ()) * (column.dtype.itemsize if column.dtype else 0)
        self.layout = RecordLayout(fields, loose, by_reference=True)
        used = [
            (self.schema.field(source.name), _width(column, source.shape, schema))
            for column in self.columns
            for source in column.sources
        ]
        self.groups = survey.sizes(pa.schema([field for field, _ in used]), [width for _, width in used])

    def fingerprint(self) -> dict[str, Any]:
        files = self.survey.columns.files
        filled: list[Any] = [
            (files.relative(file), file.version.size, file.group_rows) for file in files.files if any(file.group_rows)
        ]
        length = int(self.groups.rows.sum())
        return {
            "files": fingerprint(*(value for entry in filled for value in entry)),
            "columns": fingerprint(*itertools.chain(*self._selection.columns.items())),
            "filter": fingerprint(*self.survey.passed) if length < sum(sum(rows) for *_, rows in filled) else None,
        }

    def name_of(self, group: int) -> str:
        return redacted(self.survey.columns.files.files[self.survey.groups[group].file].path)

    def reader(self, windows: Sequence[Sequence[Block]], budget: LoaderBudget) -> "_Reader":
        self.survey.room = budget.indexes
        return _Reader(self, BlockReader(self.survey, self.layout, self._targets, windows, budget, RESERVE))


def _width(column: Column, shape: tuple[int, ...] | None, schema: Any) -> int | None:
    """Return the bytes that one of a column's sources takes in each row, if that is constant."""
    if len(column.sources) > 1 and column.dtype is not None:
        return math.prod(shape or ()) * column.dtype.itemsize
    return constant_width(schema.field(column.sources[0].name).type)


class _Reader:
    def __init__(self, source: ParquetSource, blocks: BlockReader) -> None:
        self._source, self._blocks, self.close = source, blocks, blocks.close

    def read(self, number: int, arena: Arena, chosen: Array | None = None) -> Rows:
        packed = PackedRows(self._source.layout, self._blocks.read(number, arena, chosen), arena)
        return _Window(self._source, packed, arena.used)


class _Window(Rows):
    """A window's `take` gives a batch: a dict of the columns, in their order."""

    pure = True

    def __init__(self, source: ParquetSource, packed: PackedRows, size: int) -> None:
        self._packed, self._names, layout = packed, [column.name for column in source.columns], source.layout
        self._unfinished = [
            column
            for column in source.columns
            if column.name in layout.loose or (column.dtype is None and column.sources[0].fill is not None)
        ]
        self.length, self.leaves, self.row_bytes = packed.length, packed.leaves, size // max(1, packed.length)
        if self.length and (layout.texts or any(map(has_text, layout.loose.values()))):  # Rows may share their text.
            count = min(self.length, _SAMPLED_ROWS, _SAMPLED_BYTES // (self.row_bytes + 1) + 1)
            sample = packed.take(np.arange(count) * self.length // count)
            self.row_bytes = max(self.row_bytes, rows_of(sample).nbytes() // count)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        columns = self._packed.take(indices, allocator)
        for column in self._unfinished:
            columns[column.name] = _finished(column, columns[column.name])
        return {name: columns[name] for name in self._names}


def _finished(column: Column, array: Any) -> Any:
    if isinstance(array, pa.ChunkedArray):
        parts = [_finished(column, chunk) for chunk in array.chunks]
        return pa.chunked_array(parts) if column.dtype is None else np.concatenate(parts)
    name, _, _, fill = column.sources[0]
    if column.dtype is not None:
        dense = as_dense(array, column.shape, fill, name)
        return dense if dense.flags.writeable else dense.copy()
    return filled(array, fill)
