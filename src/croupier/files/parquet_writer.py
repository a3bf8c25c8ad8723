"""Writing Parquet. Each row group is encoded as a file of its own, on any thread, and the files are joined."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from croupier.files.footers import Joiner, RowGroup, only_group
from croupier.files.packing import Packing, UnpackingRows
from croupier.ops.unique import unique
from croupier.rows.arrow_types import (
    fixed_width,
    has_text,
    is_plain,
    is_text,
    storage,
    stored_bytes,
    view_of,
)
from croupier.rows.base import Rows
from croupier.rows.numeric import numbers_in
from croupier.runtime.budget import ShuffleBudget
from croupier.runtime.memory import Allocator, release_arrow_memory
from croupier.runtime.threads import get_num_threads
from croupier.sources.parquet.files import open_reader

_SAMPLE_ROWS = 8192
_HEADER_BYTES = 1024
_ROWS_FOR_EACH_NUMBER = 8  # With fewer, a code and its share of the dictionary save next to nothing.
_BATCH_ROWS = 1 << 14
_HEAP_BYTES = 1 << 28  # PyArrow's allocator holds up to a twelfth of this for a thread, beyond what is used.
_PAGE_BYTES = 1 << 20  # The writer's limit for a page, and for a dictionary.


def _rows_in(column: Any, size: int) -> int:
    return max(1, size * len(column) // max(1, stored_bytes(column)))


def _in_pages(column: Any) -> Any:
    """The writer looks at a page's size only after a batch, or at the end of a chunk. So long text gets chunks."""
    sliceable = has_text(column.type) and is_plain(column.type)  # Older PyArrow cannot write a slice of nested views.
    if not sliceable or (rows := _rows_in(column, _PAGE_BYTES // 2)) >= _BATCH_ROWS:
        return column
    return pa.chunked_array([chunk[at : at + rows] for chunk in column.chunks for at in range(0, len(chunk), rows)])


def _repeats_itself(column: Any) -> bool:
    """Return whether a dictionary would pay. Trying one on distinct values takes the writer longer than all else."""
    sample, numbers = column.chunk(0), numbers_in(column.type)
    # Lists of integers are mostly tokens, which repeat too rarely for a sample to show it, yet are worth a dictionary.
    while numbers and numbers.dtype.kind == "f" and (sample := storage(sample)).type.num_fields:
        sample = sample.flatten()
    width = fixed_width(sample.type)
    if not (is_text(sample.type) or width in (2, 4, 8)):
        return True
    fitting = _rows_in(sample, _PAGE_BYTES)
    most = max(1, min(fitting, len(sample) // (_ROWS_FOR_EACH_NUMBER if width else 1)))
    sample = sample[: min(_SAMPLE_ROWS, fitting + 1)]
    sample = sample.drop_null() if sample.null_count else sample
    distinct = len(unique(view_of(sample, np.dtype(f"i{width}"))) if width else sample.unique())
    return bool(distinct <= most * (1 - (1 - 1 / most) ** len(sample)))  # As many as `most` values would show.


class WriterOptions(NamedTuple):
    """The output takes these over from the inputs, by the names that PyArrow's writer has for it."""

    compression: str
    write_page_checksum: bool
    use_deprecated_int96_timestamps: bool


def empty_file(schema: Any, options: WriterOptions) -> Any:
    pq.ParquetWriter(sink := pa.BufferOutputStream(), schema, **options._asdict()).close()
    return sink.getvalue()


class ParquetWriter:
    """A writer of packed tables takes `empty`, has the schema and no rows, and gives the output its footer."""

    def __init__(
        self, schema: Any, empty: Any, packing: Packing, options: WriterOptions, budget: ShuffleBudget
    ) -> None:
        self._schema, self._empty, self._packing, self._options, self._budget = schema, empty, packing, options, budget
        self._paths = open_reader(pa.BufferReader(self._empty)).column_paths
        # Booleans would get run lengths, which are slow to write and which a shuffle leaves short.
        self._encodings = {field.name: "PLAIN" for field in schema if pa.types.is_boolean(field.type)}

    def rows(self, table: Any) -> Rows:
        return UnpackingRows(self._packing, table)

    def encode(self, gathered: Any, allocator: Allocator) -> RowGroup:
        # Codes and plain text go to the writer as they are, since the footer gives the file's own types.
        pairs = zip(self._schema, gathered.columns, strict=True)
        columns = [column.cast(field.type) if pa.types.is_dictionary(field.type) else column for field, column in pairs]
        schema = pa.schema([field.with_type(c.type) for field, c in zip(self._schema, columns, strict=True)])
        plain = {name for name, column in zip(schema.names, columns, strict=True) if not _repeats_itself(column)}
        table = pa.Table.from_arrays(list(map(_in_pages, columns)), schema=schema)
        dotted = {".".join(path) for path in self._paths if path[0] not in plain}
        options = {
            **self._options._asdict(),
            "use_dictionary": list(dotted - self._encodings.keys()),
            "column_encoding": self._encodings,
            "write_batch_size": _BATCH_ROWS,
            "write_page_index": False,  # It would have offsets of its own.
            "store_schema": False,
        }

        def written(sink: Any) -> Any:
            with pq.ParquetWriter(sink, schema, **options) as writer:
                writer.write_table(table, len(table))
            if self._budget.memory < _HEAP_BYTES * get_num_threads():  # There is no room for each thread's peak.
                release_arrow_memory()
            return sink

        # A buffer that grows would be copied each time, into fresh pages.
        size = table.get_total_buffer_size() * 9 // 8 + _HEADER_BYTES * len(self._paths)
        room = pa.py_buffer(allocator.empty((size,), np.dtype(np.uint8)))
        try:
            return only_group(room[: written(pa.FixedSizeBufferWriter(room)).tell()])
        except OSError:  # It is larger in Parquet than in Arrow.
            return only_group(written(pa.BufferOutputStream()).getvalue())

    @contextlib.contextmanager
    def open(self, stream: Any, folder: Path) -> Iterator[Callable[[RowGroup], None]]:
        with tempfile.TemporaryFile(dir=folder) as entries:
            joiner = Joiner(stream, entries)
            yield joiner.add
            joiner.finish(self._empty)
