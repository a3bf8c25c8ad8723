"""A set of Parquet files, as their footers describe them."""

import json
import posixpath
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from croupier.runtime.pool import TaskQueue
from croupier.runtime.threads import parallel_map, threads_at_hand
from croupier.sources.listing import File, Listing
from croupier.sources.parquet.errors import with_retries
from croupier.sources.parquet.partitions import partition_columns
from croupier.sources.storage import Version

T = TypeVar("T")

_REMOTE_REQUESTS = 16
CHUNK_FOOTER_BYTES = 1 << 10
"""About what a footer takes in memory for each column chunk."""
# Beyond this many chunks, short footers are read again when needed.
_KEPT_CHUNKS = 4096
_SHORT_FOOTER_GROUPS = 16
_BATCH_ROWS = 1 << 14


class Layout(NamedTuple):
    """One of the distinct schemas that the files have."""

    schema: Any
    """As PyArrow reads it, with INT96 timestamps in microseconds."""
    stored: Any
    """Parquet's own schema, whose columns are the leaves."""
    paths: list[tuple[str, ...]]
    """The names that lead to each leaf."""
    leaves: dict[str, list[int]]
    """The leaves under each column."""


class ParquetFile(NamedTuple):
    path: str
    version: Version
    layout: Layout
    group_rows: tuple[int, ...]
    footer: Any
    """It is `None` if there was no room to keep it."""


def open_reader(stream: Any, int96_unit: str = "us", **options: Any) -> Any:
    """Return what `pq.ParquetFile` wraps. That class indexes every column's path in Python whenever it is made."""
    reader = pq.ParquetReader()
    reader.open(stream, arrow_extensions_enabled=True, coerce_int96_timestamp_unit=int96_unit, **options)
    return reader


class ParquetFiles:
    """Parquet files in a given order. Making one reads only their footers."""

    def __init__(self, listing: Listing) -> None:
        self.storage, self.root = listing.storage, listing.root
        if any(file.size < 0 for file in listing.files):
            raise ValueError("Parquet cannot be read from standard input or a pipe. Save it to a file first.")
        self.layouts: list[Layout] = []
        self.files: list[ParquetFile] = []
        self._chunks = 0
        together = 4 * (threads_at_hand() if self.storage.local else _REMOTE_REQUESTS)  # Their footers exist at once.
        for start in range(0, len(listing.files), together):
            for opened in self.each(self._first_open, listing.files[start : start + together]):
                self._add(*opened)
        self.partitions = partition_columns([posixpath.dirname(self.relative(file)) for file in self.files])
        for name in [name for name in self.partitions if all(name in layout.leaves for layout in self.layouts)]:
            del self.partitions[name]  # The files hold it themselves, with its true type.

    def each(self, read: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Call `read` for each item: on all cores, or many more at a time where each waits for a network."""
        if self.storage.local:
            return parallel_map(lambda i: read(items[i]), len(items))
        queue = TaskQueue(_REMOTE_REQUESTS)
        return [task.result() for task in [queue.submit(partial(read, item)) for item in items]]

    def _first_open(self, file: File) -> tuple[str, Version, Any]:
        def read() -> tuple[str, Version, Any]:
            version = self.storage.version(file.path)
            with self.storage.system.open_input_file(file.path) as stream:
                return file.path, version, open_reader(stream)

        return with_retries(read, self.storage, file.path)

    def _add(self, path: str, version: Version, reader: Any) -> None:
        schema, footer = reader.schema_arrow, reader.metadata
        alike = (own for own in reversed(self.layouts) if own.schema.equals(schema) and own.stored == footer.schema)
        if (layout := next(alike, None)) is None:
            layout = Layout(schema, footer.schema, list(map(tuple, reader.column_paths)), {})
            for leaf, names in enumerate(layout.paths):
                layout.leaves.setdefault(names[0], []).append(leaf)
            self.layouts.append(layout)
        rows = tuple(footer.row_group(i).num_rows for i in range(footer.num_row_groups))  # The file's total can lie.
        self._chunks += len(rows) * footer.num_columns
        keep = self._chunks <= _KEPT_CHUNKS or len(rows) > _SHORT_FOOTER_GROUPS
        self.files.append(ParquetFile(path, version, layout, rows, footer if keep else None))

    def reading(self, file: ParquetFile, read: Callable[[], T]) -> T:
        """Make a call that reads from a file. An error names the file and the cause."""
        return with_retries(read, self.storage, file.path, file.version)

    def check_unchanged(self, file: ParquetFile) -> None:
        self.reading(file, lambda: self.storage.check_unchanged(file.path, file.version))

    def footer(self, file: ParquetFile) -> Any:
        def read() -> Any:
            with self.storage.system.open_input_file(file.path) as stream:
                footer = open_reader(stream).metadata
            self.storage.check_unchanged(file.path, file.version)
            return footer

        return self.reading(file, read) if file.footer is None else file.footer

    def own_schema(self, file: ParquetFile, int96_unit: str = "us") -> Any:
        """Return a file's schema, with the metadata that it may not share with others of its layout."""
        return open_reader(pa.BufferReader(b""), int96_unit, metadata=self.footer(file)).schema_arrow

    def range_index(self, file: ParquetFile) -> tuple[str | None, range] | None:
        """Return the name and labels of a pandas index that is only described in the metadata."""
        try:
            (index,) = json.loads(self.footer(file).metadata[b"pandas"])["index_columns"]
            name, labels = index["name"], range(index["start"], index["stop"], index["step"])
        except (KeyError, TypeError, ValueError):
            return None
        # pandas, too, ignores a range that does not fit the rows.
        return (None if name is None else str(name), labels) if len(labels) == sum(file.group_rows) else None

    def arrays(self, file: ParquetFile, leaves: list[int], int96_unit: str = "us") -> Iterator[Any]:
        """Decode some leaves of one column from first row to last, to settle what the footer leaves in doubt."""
        with self.reading(file, lambda: self.storage.system.open_input_file(file.path)) as stream:
            reader = open_reader(stream, int96_unit, metadata=self.footer(file), buffer_size=1 << 20)
            batches = reader.iter_batches(_BATCH_ROWS, list(range(len(file.group_rows))), leaves, use_threads=False)
            while (batch := self.reading(file, lambda: next(batches, None))) is not None:
                yield batch.column(0)

    def relative(self, file: ParquetFile) -> str:
        return file.path[len(self.root) :].lstrip("/")
