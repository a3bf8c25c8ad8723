"""The writer of a shuffle's Parquet output. It encodes row groups on any thread."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from croupier.files.writing.footer import FileWriter, RowGroup
from croupier.files.writing.levels import Levels, leaves_of
from croupier.files.writing.pages import Chunk, Options, encoded_chunk
from croupier.files.writing.values import Leaf, Values
from croupier.rows.base import Rows
from croupier.runtime.memory import Allocator
from croupier.sources.parquet.files import open_reader

_PHYSICAL = ["BOOLEAN", "INT32", "INT64", "INT96", "FLOAT", "DOUBLE", "BYTE_ARRAY", "FIXED_LEN_BYTE_ARRAY"]


def empty_file(schema: Any, options: Options) -> Any:
    """Return a Parquet file with a schema and no rows."""
    pq.ParquetWriter(sink := pa.BufferOutputStream(), schema, use_deprecated_int96_timestamps=options.int96).close()
    return sink.getvalue()


class ParquetWriter:
    """This is a `Writer` for files with the schema and the footer of `empty`."""

    def __init__(self, schema: Any, empty: Any, rows: Callable[[Any], Rows], options: Options) -> None:
        """`rows` wraps a table of records so that gathering gives the schema's columns, with text in any form."""
        self._schema, self._empty, self.rows, self._options = schema, empty, rows, options
        reader = open_reader(pa.BufferReader(empty))
        self._leaves = [
            Leaf(path, _PHYSICAL.index(column.physical_type), column.length)
            for path, column in zip(reader.column_paths, reader.metadata.schema, strict=True)
        ]

    def encode(self, gathered: Any, allocator: Allocator) -> list[RowGroup]:
        """Return one row group, unless a column has too much for one array."""
        return [RowGroup(len(batch), list(self._chunks(batch, allocator))) for batch in gathered.to_batches()]

    def _chunks(self, batch: Any, allocator: Allocator) -> Iterator[Chunk]:
        leaves = iter(self._leaves)
        for field, column in zip(self._schema, batch.columns, strict=True):
            has_categories = pa.types.is_dictionary(field.type) or field.type.num_fields > 0
            for levels, array in leaves_of(column, field, Levels(len(batch)), allocator):
                values = Values.of(array, leaf := next(leaves), has_categories, allocator)
                yield encoded_chunk(leaf, levels, values, self._options, allocator)

    @contextlib.contextmanager
    def open(self, stream: Any, folder: Path) -> Iterator[Callable[[list[RowGroup]], object]]:
        with tempfile.TemporaryFile(dir=folder) as entries:
            file = FileWriter(stream, entries)
            yield lambda groups: list(map(file.add, groups))
            file.finish(self._empty)
