"""Keeping decoded Arrow columns, outside the decoder's own memory.

Its buffers have as much again to spare, and those that live long pin the pages of its threads' heaps.
"""

import itertools
import threading
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from croupier.rows.arrow_types import is_plain
from croupier.runtime.memory import Array

_LEAST_MOVED_BYTES = 1 << 14  # Less is not worth the calls.


class Chunks:
    """Collects columns from any thread. They are copied into `room`, an array of bytes, for as long as it lasts."""

    def __init__(self, names: Iterable[str], blocks: int, room: Array) -> None:
        self._chunks: dict[str, list[list[Any]]] = {name: [[] for _ in range(blocks)] for name in names}
        self._room, self._lock = room, threading.Lock()

    def add(self, name: str, block: int, array: Any) -> None:
        # What is gathered from a dictionary or a view shares its memory, and would keep the whole room alive.
        movable = array.get_total_buffer_size() >= _LEAST_MOVED_BYTES and is_plain(array.type)
        moved = self._moved(pa.RecordBatch.from_arrays([array], [""])) if movable else None
        self._chunks[name][block].append(pa.concat_arrays([array]) if moved is None else moved)

    def _moved(self, batch: Any) -> Any:
        size = _written(batch, pa.MockOutputStream()).size()
        with self._lock:
            if size > len(self._room):
                return None
            place, self._room = pa.py_buffer(self._room[:size]), self._room[size:]
        _written(batch, pa.FixedSizeBufferWriter(place))
        return pa.ipc.open_stream(place).read_next_batch().column(0)

    def joined(self) -> dict[str, Any]:
        return {name: pa.chunked_array(itertools.chain(*blocks)) for name, blocks in self._chunks.items()}


def _written(batch: Any, sink: Any) -> Any:
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return sink
