"""The spill file: an Arrow stream, in which the messages for any segments can be read as a stream of their own."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.rows.arrow_types import as_int64_array, view_of
from croupier.runtime.memory import FRESH, Allocator, Array

Placed = tuple[Any, Array]
"""`Placed` pairs a table with the position of each of its rows."""
Segments = list[tuple[Path, Array]]
"""`Segments` lists spill files, each with the (start, stop) bytes of some of its segments."""


def _dictionaries(batch: Any) -> bytes:
    """Return the dictionary messages that a batch needs before it."""
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), batch.schema) as writer:
        writer.write_batch(batch.slice(0, 1))
    messages = pa.ipc.MessageReader.open_stream(sink.getvalue())
    return b"".join(message.serialize() for message in messages if message.type == "dictionary")


class SegmentWriter(contextlib.ExitStack):
    def __init__(self, path: Path) -> None:
        super().__init__()
        # The writer makes several small writes for each batch.
        self._file = self.enter_context(pa.output_stream(str(path), None, buffer_size=1 << 18))
        self._writer: Any = None

    def start(self, table: Any) -> int:
        """Prepare for rows of a table, which has some. Return where the next segment starts."""
        if self._writer is None:
            batch = table.slice(0, 1).append_column("", as_int64_array(np.zeros(1, np.int64))).to_batches()[0]
            self._writer = self.enter_context(pa.ipc.new_stream(self._file, batch.schema))
            self._writer.write_batch(batch.slice(0, 0))  # The schema comes out with the first batch.
            self._coded = bool(_dictionaries(batch))
        return int(self._file.tell())

    def write(self, table: Any, positions: Array, bounds: list[int]) -> Iterator[int]:
        """Write the rows between each two `bounds` as a segment, and yield where it stops."""
        table = table.append_column("", as_int64_array(positions))
        for start, stop in itertools.pairwise(bounds):
            for batch in table.slice(start, stop - start).to_batches() if start < stop else ():
                if self._coded:
                    self._file.write(_dictionaries(batch))
                self._writer.write_batch(batch)
            yield self._file.tell()


def read_segments(segments: Segments, size: int, allocator: Allocator = FRESH) -> Iterator[Placed]:
    """Yield as many segments at a time as fit `size` bytes, or else one."""
    with pa.OSFile(str(segments[0][0])) as file:
        schema = pa.ipc.read_message(file).serialize()
    room, used = np.empty(0, np.uint8), 0
    for path, ranges in segments:
        with path.open("rb", buffering=0) as file:
            for start, stop in ranges[ranges[:, 0] < ranges[:, 1]].tolist():
                if used + stop - start > len(room):
                    yield from [_parsed(room[:used])] if used else ()
                    room, used = allocator.empty((len(schema) + max(size, stop - start),), room.dtype), len(schema)
                    room[:used] = np.frombuffer(schema, np.uint8)
                file.seek(start)
                while start < stop:
                    if not (got := file.readinto(room.data[used : used + stop - start])):
                        raise OSError(f"The spill file {str(path)!r} was cut short. Run again.")
                    start, used = start + got, used + got
    yield _parsed(room[:used])


def _parsed(stream: Array) -> Placed:
    table = pa.ipc.open_stream(pa.py_buffer(stream)).read_all()
    positions = view_of(table.columns[-1].combine_chunks(), np.dtype(np.int64))
    return table.remove_column(table.num_columns - 1), positions
