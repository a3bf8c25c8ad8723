"""Reading columns of one row group as Arrow arrays, from any row on and a bounded part at a time."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.kernels.cpu.parquet import tables as t
from croupier.rows.arrow_types import has_text, plain_type
from croupier.rows.numeric import as_dense
from croupier.rows.text_references import by_reference, resolved, text_bytes
from croupier.runtime.memory import FRESH, Allocator, Array, Holder
from croupier.runtime.properties import cached_property
from croupier.runtime.regions import Arena
from croupier.sources.parquet.index import PageIndex
from croupier.sources.parquet.leaves import Decoded
from croupier.sources.parquet.nesting import Nesting
from croupier.sources.parquet.pages import Access, PageCursor
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.widening import converted
from croupier.sources.storage import redacted

_ROUND_BYTES = 1 << 21
_LOCAL_SKIPPED_BYTES, _REMOTE_SKIPPED_BYTES = 1 << 14, 1 << 20


class RowGroup(NamedTuple):
    """This names a row group of a set of files."""

    file: int
    number: int


class GroupReader:
    """A group reader gets at the pages of one row group."""

    def __init__(
        self, columns: Columns, group: RowGroup, scratch: Allocator = FRESH, round_bytes: int = _ROUND_BYTES
    ) -> None:
        self.columns, self.group, self.file = columns, group, columns.files.files[group.file]
        self.rows, storage = self.file.group_rows[group.number], columns.files.storage
        skipped = _LOCAL_SKIPPED_BYTES if storage.local else _REMOTE_SKIPPED_BYTES
        self.access = Access(partial(storage.read_into, self.file.path), scratch, round_bytes, skipped)

    @cached_property
    def chunks(self) -> Array:
        return self.columns.files.chunks(self.file)[self.group.number]

    @contextlib.contextmanager
    def naming(self) -> Iterator[None]:
        """Name the file and the row group in an error that comes from reading."""
        try:
            with self.columns.files.naming(self.file):
                yield
        except (ValueError, OSError) as error:
            error.add_note(f"The error came from row group {self.group.number} of {redacted(self.file.path)!r}.")
            raise

    def cursor(self, leaves: Array, index: PageIndex | None = None) -> PageCursor:
        return PageCursor(leaves, self.chunks, self.rows, self.file.whole_rows, index)

    def rounds(self, cursor: PageCursor, start: int, stop: int, row_bytes: float) -> Iterator[tuple[int, int]]:
        """Yield ranges of rows, which take `row_bytes` each when decoded, and have the cursor hold each one's pages."""
        while start < stop:
            # Finding a row in a page takes a while, so one that is huge is decoded in only a few parts.
            end = cursor.advance(start, stop, self.access)
            most = max(1, int(max(2 * self.access.round_bytes, cursor.nbytes / 8) / row_bytes))
            end = start + -(-(end - start) // -(-(end - start) // most))
            yield start, end
            start = end

    def nesting(self, field: Any) -> Nesting | None:
        """Return how to read a column, or `None` if the file does not store it."""
        if not self.columns.is_stored(self.group.file, field.name):
            return None
        key = id(self.file.layout), field.name, field.type
        if (nesting := self.columns.plans.get(key)) is None:
            nesting = self.columns.plans[key] = Nesting(self.file.layout, self._as_read(field), field.type)
        return nesting

    def _as_read(self, field: Any) -> Any:
        """Return the file's own field, as text or as a dictionary just as `field` is."""
        own = self.columns.own_field(self.group.file, field.name)
        if pa.types.is_dictionary(field.type) and has_text(plain_type(own.type)):
            return own.with_type(field.type)
        return own.with_type(plain_type(own.type))

    def references(
        self, field: Any, start: int, stop: int, cursor: PageCursor | None, arena: Arena | None = None
    ) -> Iterator[Any]:
        """Yield some rows of a column with text by reference, in the memory of `arena` as far as that costs nothing.

        An array's references are good only until the next is asked for.
        """
        holder, nesting = Holder(), self.nesting(field)
        if nesting is None or cursor is None:
            first, step = sum(self.file.group_rows[: self.group.number]), self.access.round_bytes // 64 + 1
            for at in range(start, stop, step):
                supplied = self.columns.supplied(self.group.file, field, first + at, min(step, stop - at))
                yield by_reference(supplied, holder := Holder())
            return
        allocator = arena if arena is not None and nesting.is_as_wanted else self.access.scratch
        row_bytes = float(cursor.leaves[:, t.LEAF_MOST_VALUES] / self.rows @ (nesting.table[:, t.LEAF_WIDTH] + 2))
        for a, b in self.rounds(cursor, start, stop, row_bytes):
            decoded = Decoded(cursor, a, b, self.access.scratch)
            if allocator is arena and nesting.has_text:
                decoded.keep_dictionaries(arena)
            decoded.run(allocator)
            array = nesting.array(decoded, b - a, allocator)
            if not nesting.is_as_wanted:
                array = by_reference(converted(resolved(array, nesting.kind, FRESH), field.type), holder := Holder())
            yield array
        del holder

    def arrays(self, field: Any, start: int = 0, stop: int | None = None) -> Iterator[Any]:
        """Yield some rows of a column, by default all."""
        with self.naming():
            nesting = self.nesting(field)
            cursor = self.cursor(nesting.table, PageIndex(len(nesting.table)) if start else None) if nesting else None
            for array in self.references(field, start, self.rows if stop is None else stop, cursor):
                size = text_bytes(array, field.type) if has_text(field.type) else 0  # Many rows may share a long text.
                step = max(1, len(array) * 4 * _ROUND_BYTES // max(size, 4 * _ROUND_BYTES))
                for at in range(0, len(array), step):
                    yield resolved(array[at : at + step], field.type, FRESH)

    def passing(self, schema: Any, expression: Any) -> Array:
        """Return a bit for each row, which is set where `expression` is true. It needs the columns of `schema`."""
        import pyarrow.dataset as ds

        filler = "#" * (1 + max(map(len, schema.names), default=0))  # It gives rows to a table with no other column.
        bits, done = np.zeros(-(-self.rows // 8), np.uint8), 0
        streams, held = [self.arrays(field) for field in schema], [pa.nulls(0)] * len(schema)
        while done < self.rows:
            held = [own if len(own) else next(stream) for own, stream in zip(held, streams, strict=True)]
            count = min(map(len, held), default=min(self.rows - done, _ROUND_BYTES // 8))
            table = pa.table([*(own[:count] for own in held), pa.nulls(count)], [*schema.names, filler])
            try:
                values = ds.dataset(table).to_table({"values": expression}, use_threads=False)[0]
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError, pa.ArrowIndexError) as error:
                name = redacted(self.file.path)
                raise ValueError(f"The filter {expression} fails on rows of {name!r}: {error}. Correct it.") from None
            mask = np.r_[np.zeros(done % 8, bool), as_dense(values.combine_chunks().cast(pa.bool_()), (), False, "")]
            bits[done // 8 :][: -(-len(mask) // 8)] |= np.packbits(mask)
            held, done = [own[count:] for own in held], done + count
        return bits
