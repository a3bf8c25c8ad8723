"""Text files as Arrow arrays of records. A record keeps its bytes, with its line end."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.kernels.cpu import text as kernels
from croupier.rows.arrow import ArrowRows
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.sources.text.dialect import Dialect

SPARE_BYTES = kernels.PADDING + 2  # And room for a last line end.
_BYTE = np.dtype(np.uint8)


class Chunk(NamedTuple):
    records: Any
    """The records are a large_binary array."""
    size: int
    """The chunk stands for this many bytes of the file."""
    line_of: Callable[[int], int]
    """This gives the line on which a record starts."""


class TextReader:
    """A text reader splits a stream into records, from the start of one. `pending` holds bytes already read from it."""

    def __init__(
        self,
        stream: Any,
        name: str,
        dialect: Dialect,
        limit: int,
        pending: bytes = b"",
        line_end: bytes = b"",
        line: int = 1,
    ) -> None:
        """Allow records of up to `limit` bytes. A last line with no end gets `line_end`, or else the first's."""
        self._stream, self._name, self.dialect, self._limit = stream, name, dialect, limit
        self._pending: Array = np.frombuffer(pending, _BYTE)
        self.line_end, self._line = line_end, line

    def chunks(self, size: int, allocator: Allocator = FRESH) -> Iterator[Chunk]:
        """Yield chunks of about `size` bytes of text, and of no more than that in offsets."""
        ends, last = np.zeros(max(2, size // 16), np.int64), False
        while not last or len(self._pending):
            held = len(self._pending)
            wanted = size if held < size else min(2 * held, max(held, self._limit) + 2)
            text = allocator.empty((wanted + SPARE_BYTES,), _BYTE)
            text[:held] = self._pending
            while held < wanted and not last:
                got = self._stream.readinto(text[held:wanted].data)
                held, last = held + got, not got
            yield from self._split(text, held, last, ends)

    def all_chunks(self, text: Array, size: int) -> Iterator[Chunk]:
        """Yield the chunks of a whole text that is already in memory, with SPARE_BYTES after it."""
        return self._split(text, size, True, np.zeros(1 << 18, np.int64))

    def _split(self, text: Array, size: int, last: bool, ends: Array) -> Iterator[Chunk]:
        dialect, full = self.dialect, True
        while full:
            count, lines, verdict, opened = kernels.split(text, size, last, dialect.newline, dialect.separator, ends)
            offsets, full = ends[: count + 1].copy(), count + 1 == len(ends)
            used = int(offsets[-1])
            if verdict == kernels.STRAY_QUOTE or (
                verdict == kernels.OPEN_QUOTE and (last or size - used > self._limit)
            ):
                raise ValueError(
                    f"{self._name!r}, line {self._line + opened}: a quote opens a field, and is not closed at a "
                    f"field's end within {self._limit} bytes. Close it; or if quotes mean nothing in this file, pass "
                    "--no-quotes (quotes=False)."
                )
            if size > self._limit:
                self._check_lengths(text, offsets if full else np.append(offsets, size))
            if count and not self.line_end:
                self.line_end = (
                    b"\r\n" if text[: offsets[1]][-2:].tobytes() == b"\r\n" else text[offsets[1] - 1].tobytes()
                )
            if last and not full and used < size:
                ending = b"\n" if text[size - 1] == 13 else self.line_end or bytes([dialect.newline])
                text[size : size + len(ending)] = np.frombuffer(ending, _BYTE)
                offsets, used = np.append(offsets, size + len(ending)), size
            if dialect.doubtful_tabs is not None and lines > count:
                self._check_quotes(text, offsets, dialect.doubtful_tabs)
            if used:
                yield self._chunk(text, offsets, used)
            self._line += lines
            text, size = text[used:], size - used
        self._pending = text[:size]

    def _check_lengths(self, text: Array, offsets: Array) -> None:
        if len(long := np.flatnonzero(np.diff(offsets) > self._limit)):
            line = self._line + np.count_nonzero(text[: offsets[long[0]]] == self.dialect.newline)
            raise ValueError(
                f"{self._name!r}, line {line}: a record is longer than {self._limit} bytes, a sixteenth of memory. "
                "Raise memory, or check the file's line ends."
            )

    def _check_quotes(self, text: Array, offsets: Array, tabs: int) -> None:
        if (record := kernels.find_joined_rows(text, offsets, tabs)) >= 0:
            line = self._line + np.count_nonzero(text[: offsets[record]] == self.dialect.newline)
            raise ValueError(
                f"{self._name!r}, line {line}: a quote joins this line to later ones, which would also be whole rows "
                "by themselves. Pass --quotes (quotes=True) if they are one row, or --no-quotes (quotes=False) if "
                "quotes mean nothing in this file."
            )

    def _chunk(self, text: Array, offsets: Array, size: int) -> Chunk:
        count, starts, line, newline = len(offsets) - 1, offsets, self._line, self.dialect.newline
        records = pa.Array.from_buffers(
            pa.large_binary(), count, [None, pa.py_buffer(offsets), pa.py_buffer(text[: offsets[-1]])]
        )
        if self.dialect.padding is not None:
            filled = np.empty(count, np.int64)
            if (kept := kernels.list_filled(text, offsets, self.dialect.padding, filled)) < count:
                records, starts = ArrowRows(records).take(filled[:kept]), offsets[filled[:kept]]
        return Chunk(records, size, lambda record: line + int(np.count_nonzero(text[: starts[record]] == newline)))
