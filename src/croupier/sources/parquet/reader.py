"""The Parquet reader: some columns of one row group, as a stream of small batches in the set's schema."""

from collections import deque
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.rows.arrow_types import index_list, plain_type, view_of
from croupier.rows.base import rows_of
from croupier.rows.numeric import as_dense
from croupier.runtime.memory import Array
from croupier.sources.parquet.files import open_reader
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.widening import converted

CODE = np.dtype(np.int32)

_REMOTE_READ_BYTES = 1 << 20
_LOCAL_READ_BYTES = 1 << 16


def with_codes(field: Any) -> Any:
    """A field of text, as it is read from a file that is opened with its name in `coded`."""
    return field.with_type(pa.dictionary(pa.int32(), plain_type(field.type)))


class OpenFile:
    """A file that is opened when it is first read. It serves one thread at a time."""

    def __init__(
        self, columns: Columns, index: int, whole_chunks: bool, footer: Any = None, coded: Collection[str] = ()
    ) -> None:
        """With `whole_chunks`, a column of a row group is fetched in one request, and not page by page.

        The text columns in `coded` are left as a dictionary and codes, which takes a sixth of the time.
        """
        self.columns, self.index, self.part, self.coded = columns, index, columns.files.files[index], coded
        self._whole_chunks = whole_chunks
        self._footer = self.part.footer if footer is None else footer
        self._readers: dict[str, Any] = {}

    def batches(self, group: int, names: list[str], rows: int) -> Iterator[Any]:
        """PyArrow reads all INT96 timestamps in one unit, so those that need another have a reader of their own."""
        fine = [name for name in names if name in self.columns.in_nanoseconds]
        units = {"us": [name for name in names if name not in fine], "ns": fine}
        leaves = {
            unit: [leaf for name in some for leaf in self.part.layout.leaves[name]] for unit, some in units.items()
        }
        streams = [
            self._reader(u).iter_batches(rows, [group], some, use_threads=False) for u, some in leaves.items() if some
        ]
        return streams[0] if len(streams) == 1 else map(_side_by_side, *streams)

    def _reader(self, int96_unit: str) -> Any:
        if int96_unit not in self._readers:
            storage = self.columns.files.storage
            paged = _LOCAL_READ_BYTES if storage.local else _REMOTE_READ_BYTES
            self._readers[int96_unit] = open_reader(
                storage.system.open_input_file(self.part.path),
                int96_unit,
                metadata=self._footer,
                buffer_size=0 if self._whole_chunks else paged,
                pre_buffer=self._whole_chunks and not storage.local,
                page_checksum_verification=True,
                read_dictionary=[self.part.layout.leaves[name][0] for name in self.coded],
            )
        return self._readers[int96_unit]

    def close(self) -> None:
        self._readers = {}


def _side_by_side(a: Any, b: Any) -> Any:
    return pa.RecordBatch.from_arrays([*a.columns, *b.columns], schema=pa.schema([*a.schema, *b.schema]))


class GroupReader:
    """Reads forwards through a row group. PyArrow cannot seek, so rows that are skipped are decoded all the same."""

    def __init__(self, file: OpenFile, group: int, schema: Any, batch_rows: int, kept: Array | None = None) -> None:
        """`kept` has one bit for each row, and only rows whose bit is set exist."""
        self._file, self._group, self._schema, self._batch_rows, self._kept = file, group, schema, batch_rows, kept
        self._total = file.part.group_rows[group]
        self._stored = [name for name in schema.names if file.columns.is_stored(file.index, name)]
        self._stream: Iterator[Any] | None = None
        self._streamed = self._decoded = 0  # Rows that the stream has given, and rows that have been used.
        self._held: deque[Any] = deque()
        self._position = 0
        self._conforms: bool | None = None
        self._dictionaries: list[str] = []

    def read(self, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        """The rows from `start` to `stop`, neither of which may lie behind those already read."""
        while self._position < stop if stop is not None else self._decoded < self._total:
            batch = self._held.popleft() if self._held else self._decode()
            first = self._position
            if stop is not None and first + len(batch) > stop:
                self._held.appendleft(batch.slice(stop - first))
                batch = batch.slice(0, stop - first)
            self._position += len(batch)
            if self._position > max(start, first):
                yield batch.slice(start - first) if first < start else batch

    def decode_the_rest(self) -> None:
        """Hold the rows that are left, and no longer the pages that they come from."""
        while self._decoded < self._total:
            self._held.append(pa.concat_batches([self._decode()]))

    def _decode(self) -> Any:
        batch = self._conform(self._file.columns.files.reading(self._file.part, self._checked_batch))
        first, self._decoded = self._decoded, self._decoded + len(batch)
        if self._decoded == self._total:
            self._stream = None
        if self._kept is None:
            return batch
        bits = np.unpackbits(self._kept[first // 8 : self._decoded // 8 + 1])[first % 8 :][: len(batch)]
        return batch if bits.all() else rows_of(batch).take(np.flatnonzero(bits))

    def _checked_batch(self) -> Any:
        batch = self._next_stored()
        if self._conforms is None:
            self._conforms = bool(self._stored) and batch.schema.equals(self._schema)
            kinds = zip(batch.schema.names, batch.schema.types, strict=True)
            self._dictionaries = [name for name, kind in kinds if type(kind) is pa.DictionaryType]
        for name in self._dictionaries:
            _check_codes(batch.column(name), name)
        return batch

    def _next_stored(self) -> Any:
        if not self._stored:
            return pa.record_batch([pa.nulls(min(self._batch_rows, self._total - self._decoded))], [""])
        try:
            if self._stream is None:
                self._stream, self._streamed = self._file.batches(self._group, self._stored, self._batch_rows), 0
            for batch in self._stream:
                self._streamed += len(batch)
                if self._streamed > self._decoded:  # After a failure the stream starts again from the top.
                    used = len(batch) - (self._streamed - self._decoded)
                    return batch.slice(used) if used else batch
        except OSError:
            self._stream = None
            self._file.close()
            raise
        raise pa.ArrowInvalid(f"row group {self._group} ends after {self._streamed} of its {self._total} rows")

    def _conform(self, batch: Any) -> Any:
        if self._conforms:
            return batch
        file = self._file
        first = sum(file.part.group_rows[: self._group]) + self._decoded
        columns = [
            converted(batch.column(field.name), field.type)
            if field.name in self._stored
            else file.columns.supplied(file.index, field, first, len(batch))
            for field in self._schema
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)


def _check_codes(array: Any, name: str) -> None:
    """PyArrow's reader passes on whatever codes a damaged page holds."""
    codes = as_dense(array.indices, (), 0, name)
    largest = codes.view(f"u{codes.itemsize}").max(initial=0)
    if largest >= len(array.dictionary) and array.null_count < len(array):
        raise pa.ArrowInvalid(f"column {name!r} has the code {largest}, which is not in its dictionary")


def passing(file: OpenFile, group: int, schema: Any, expression: Any, batch_rows: int = 1 << 14) -> Array:
    """One bit for each row of a group, set where `expression`, which needs the columns of `schema`, is true."""
    number = "#" * (1 + max(map(len, schema.names), default=0))  # No column has this name.
    bits, done = np.zeros(-(-file.part.group_rows[group] // 8), np.uint8), 0
    for batch in GroupReader(file, group, schema, batch_rows).read():
        numbers = index_list(np.arange(done % 8, done % 8 + len(batch), dtype=np.int64))
        table = pa.table([*batch.columns[: len(schema)], numbers], [*schema.names, number])
        mask = np.zeros(done % 8 + len(batch), bool)
        for chunk in table.filter(expression).column(number).chunks:
            mask[view_of(chunk, np.dtype(np.int64))] = True
        packed = np.packbits(mask)
        bits[done // 8 : done // 8 + len(packed)] |= packed
        done += len(batch)
    return bits
