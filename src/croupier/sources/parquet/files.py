"""A set of Parquet files, as their footers describe them."""

import hashlib
import io
import json
import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from croupier.kernels.cpu.parquet.footers import check_chunks
from croupier.runtime.memory import Array
from croupier.runtime.pool import TaskQueue
from croupier.runtime.threads import parallel_map, threads_at_hand
from croupier.sources.listing import File, Listing
from croupier.sources.parquet import thrift
from croupier.sources.parquet.errors import Damage, naming
from croupier.sources.parquet.footers import Footer, read_footer
from croupier.sources.parquet.partitions import partition_columns
from croupier.sources.storage import REQUESTS, Storage, Version, with_retries

# Once the tables of chunks take this much, short footers are read again when they are needed.
_KEPT_BYTES, _SHORT_FOOTER_GROUPS = 12 << 20, 16
_BATCH_ROWS = 1 << 14


class Layout(NamedTuple):
    """A layout is one of the distinct schemas that the files have."""

    schema: Any
    """This is the schema as PyArrow reads it, with INT96 timestamps in microseconds."""
    stored: Any
    """This is Parquet's own schema, whose columns are the leaves."""
    paths: list[tuple[str, ...]]
    """These names lead to each leaf."""
    leaves: dict[str, list[int]]
    """These are the leaves under each column."""
    is_list: Array
    """This says of each leaf whether it lies within a list."""
    digest: bytes
    """Layouts with the same digest are equal, even in other sets of files."""


class ParquetFile(NamedTuple):
    path: str
    version: Version
    layout: Layout
    group_rows: tuple[int, ...]
    chunks: Array | None
    """This is `None` if there was no room to keep it."""
    faults: Array | None
    """If the footer's word on some leaf cannot be used, this has a kernel's fault or 0 for each."""
    whole_rows: bool
    """This says whether its writer is known never to end a page within a row."""


def open_reader(stream: Any, int96_unit: str = "us", **options: Any) -> Any:
    """Return what `pq.ParquetFile` wraps. That class indexes every column's path in Python whenever it is made."""
    reader = pq.ParquetReader()
    reader.open(stream, arrow_extensions_enabled=True, coerce_int96_timestamp_unit=int96_unit, **options)
    return reader


def reader_of(footer: bytes, pages: bytes = b"") -> Any:
    """Return PyArrow's reader for a file in memory that has this footer."""
    return open_reader(
        pa.BufferReader(b"".join([thrift.MAGIC, pages, footer, len(footer).to_bytes(4, "little"), thrift.MAGIC]))
    )


class ParquetFiles:
    """These are Parquet files in a given order. Making the set reads only their footers."""

    def __init__(self, listing: Listing) -> None:
        self.storage, self.root = listing.storage, listing.root
        if any(file.size < 0 for file in listing.files):
            raise ValueError("Parquet cannot be read from standard input or a pipe. Save it to a file first.")
        self.layouts: list[Layout] = []
        self.files: list[ParquetFile] = []
        self._footer_bytes, kept, known = 1 << 16, 0, dict[bytes, Layout]()
        for path, version, footer in self._in_batches(self._first_open, listing.files):
            with naming(self.storage, path, version):
                key = hashlib.blake2b(footer.schema + footer.metadata, digest_size=16).digest()
                layout = known[key] = known.get(key) or self._layout_of(footer, key)
                faults = np.zeros(len(layout.paths), np.int64)
                if len(footer.group_rows) and footer.chunks.shape[1] != len(faults):
                    raise Damage("its row groups do not have the columns of its schema")
            check_chunks(footer.chunks, footer.group_rows, layout.is_list, version.size, faults)
            kept, rows = kept + footer.chunks.nbytes, tuple(footer.group_rows.tolist())  # The file's total can lie.
            chunks = footer.chunks if kept <= _KEPT_BYTES or len(rows) > _SHORT_FOOTER_GROUPS else None
            whole_rows = footer.writer.startswith(b"DuckDB")
            self.files.append(
                ParquetFile(path, version, layout, rows, chunks, faults if faults.any() else None, whole_rows)
            )
        self.partitions = partition_columns([posixpath.dirname(self.relative(file)) for file in self.files])
        for name in [name for name in self.partitions if all(name in layout.leaves for layout in self.layouts)]:
            del self.partitions[name]  # The files hold it themselves, with its true type.

    def each[T](self, read: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        """Call `read` for each item: on all cores, or many more at a time where each waits for a network."""
        if self.storage.local:
            return parallel_map(lambda i: read(items[i]), len(items))
        queue = TaskQueue(REQUESTS)
        return [task.result() for task in [queue.submit(partial(read, item)) for item in items]]

    def _in_batches[T](self, read: Callable[[Any], T], items: Sequence[Any]) -> Iterator[T]:
        """Yield what `each` would return, without holding many results at a time."""
        together = 4 * threads_at_hand() if self.storage.local else REQUESTS
        for start in range(0, len(items), together):
            yield from self.each(read, items[start : start + together])

    def _first_open(self, file: File) -> tuple[str, Version, Footer]:
        version = with_retries(file.path, partial(self.storage.version, file.path))
        return file.path, version, self._read_footer(file.path, version)

    def _read_footer(self, path: str, version: Version) -> Footer:
        with naming(self.storage, path, version):
            footer = read_footer(self.storage, path, version.size, min(self._footer_bytes, version.size // 50))
        self._footer_bytes = len(footer.data) * 5 // 4
        return footer

    def _layout_of(self, footer: Footer, digest: bytes) -> Layout:
        """PyArrow gets the footer without its row groups, which are most of the work."""
        fields = {1: thrift.int32(1), 2: (thrift.LIST, footer.schema), 3: thrift.int64(0), 4: thrift.structs([])}
        reader = reader_of(thrift.struct_of(fields | ({5: (thrift.LIST, footer.metadata)} if footer.metadata else {})))
        schema, stored = reader.schema_arrow, reader.metadata.schema
        for layout in reversed(self.layouts):
            if layout.schema.equals(schema) and layout.stored == stored:
                return layout
        is_list = np.array([column.max_repetition_level > 0 for column in stored], bool)
        layout = Layout(schema, stored, list(map(tuple, reader.column_paths)), {}, is_list, digest)
        self.layouts.append(layout)
        for leaf, names in enumerate(layout.paths):
            layout.leaves.setdefault(names[0], []).append(leaf)
        return layout

    def naming(self, file: ParquetFile) -> AbstractContextManager[None]:
        """Return a context in which an error from reading a file comes to name the file and the cause."""
        return naming(self.storage, file.path, file.version)

    def check_unchanged(self, files: Sequence[ParquetFile]) -> None:
        def check(file: ParquetFile) -> None:
            self.storage.check_unchanged(file.path, file.version)

        list(map(check, files)) if self.storage.local else self.each(check, files)

    def read_again(self, file: ParquetFile) -> Footer:
        footer = self._read_footer(file.path, file.version)
        self.check_unchanged([file])
        return footer

    def chunks(self, file: ParquetFile) -> Array:
        """Return a file's table of chunks, which has a row of `CHUNK_` columns for each row group and leaf."""
        return self.read_again(file).chunks if file.chunks is None else file.chunks

    def all_chunks(self, numbers: Sequence[int]) -> Iterator[Array]:
        files = [self.files[number] for number in numbers]
        again = self._in_batches(self.chunks, [file for file in files if file.chunks is None])
        return (next(again) if file.chunks is None else file.chunks for file in files)

    def footer(self, file: ParquetFile) -> Any:
        """Return a file's footer as PyArrow parses it."""
        with self.naming(file):
            return reader_of(self.read_again(file).data).metadata

    def own_schema(self, file: ParquetFile, int96_unit: str = "us") -> Any:
        """Return a file's schema, with the metadata that it may not share with others of its layout."""
        return open_reader(pa.BufferReader(b""), int96_unit, metadata=self.footer(file)).schema_arrow

    def range_index(self, file: ParquetFile) -> tuple[str | None, range] | None:
        """Return the name and labels of a pandas index that is only described in the metadata."""
        metadata = self.footer(file).metadata
        try:
            (index,) = json.loads(metadata[b"pandas"])["index_columns"]
            name, labels = index["name"], range(index["start"], index["stop"], index["step"])
        except KeyError, TypeError, ValueError:
            return None
        # pandas, too, ignores a range that does not fit the rows.
        return (None if name is None else str(name), labels) if len(labels) == sum(file.group_rows) else None

    def arrays(
        self,
        file: ParquetFile,
        leaves: list[int],
        int96_unit: str = "us",
        group: int | None = None,
        rows: int = _BATCH_ROWS,
    ) -> Iterator[Any]:
        """Have PyArrow decode some leaves of one column, in one row group or in all, without a united type."""
        with self.naming(file):
            stream = pa.PythonFile(_Stream(self.storage, file), "r")
            reader = open_reader(stream, int96_unit, metadata=self.footer(file), buffer_size=1 << 20)
            groups = list(range(len(file.group_rows))) if group is None else [group]
            for batch in reader.iter_batches(rows, groups, leaves, use_threads=False):
                yield batch.column(0)

    def relative(self, file: ParquetFile) -> str:
        return file.path[len(self.root) :].lstrip("/")


class _Stream(io.BytesIO):
    """This shows PyArrow a file whose reads are retried, and never go further than was asked."""

    def __init__(self, storage: Storage, file: ParquetFile) -> None:
        self._read, self._size, self._at = partial(storage.read, file.path), file.version.size, 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def tell(self) -> int:
        return self._at

    def read(self, size: Any = 0) -> bytes:
        start, self._at = min(self._at, self._size), min(self._at + size, self._size)
        return self._read(start, self._at).tobytes()
