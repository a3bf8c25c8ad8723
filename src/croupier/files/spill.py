"""Putting records in order through spill files.

Each record has a position in the output. A run of records that fits memory is cut by position into buckets, which
are appended to a spill file as segments. A bucket's segments from all runs are then read together and put in order.
A bucket that is too large for that is spilled again, into finer ones.
"""

import itertools
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.files.inputs import RECORD_BYTES
from croupier.order.maps import Lookup
from croupier.order.span import Order, Span
from croupier.rows.arrow_types import index_list, stored_bytes, view_of
from croupier.rows.parts import Parts
from croupier.rows.tables import TableRows
from croupier.runtime.ahead import ahead
from croupier.runtime.memory import Array, Recycler
from croupier.runtime.pool import Lanes

Placed = tuple[Any, Array]
"""A table, and the position of each of its rows."""

_INT64 = np.dtype(np.int64)


class Bucket(NamedTuple):
    """The records for `length` consecutive positions, which count from 0."""

    length: int
    segments: list[tuple[Path, Array]]
    """Spill files, each with the (start, stop) bytes of this bucket's segments."""

    @property
    def size(self) -> int:
        return (
            sum(int((ranges[:, 1] - ranges[:, 0]).sum()) for _, ranges in self.segments)
            + RECORD_BYTES // 2 * self.length
        )


def bucket_lengths(length: int, size: int, memory: int, most: int) -> list[int]:
    """Cut positions, whose records take `size` bytes, into at most `most` buckets that should each fit memory."""
    count = max(1, min(most, length, -(-size * 3 // memory)))
    return [length * (i + 1) // count - length * i // count for i in range(count)]


def fan_out(memory: int, columns: int) -> int:
    """The most buckets to cut a run into. With more, a segment would be too small to be worth its calls."""
    return min(1024, max(8, memory // 3 // ((1 << 15) + (columns << 12))))


def _runs(tables: Iterable[Placed], size: int) -> Iterator[Placed]:
    held: list[Placed] = []
    used = 0
    for table, positions in itertools.chain(tables, [(None, np.empty(0))]):
        if table is not None and len(table):
            held.append((table, positions))
            used += stored_bytes(table) + RECORD_BYTES * len(table)
        if held and (table is None or used >= size):
            yield _joined(held)
            held, used = [], 0


def _joined(parts: list[Placed]) -> Placed:
    joined = pa.concat_tables([table for table, _ in parts]), np.concatenate([positions for _, positions in parts])
    parts.clear()
    return joined


def _inverted(positions: Array) -> Array:
    order = np.empty(len(positions), np.int64)
    order[positions] = np.arange(len(positions))
    return order


def _one_ahead(items: Iterator[Any]) -> Iterator[Any]:
    """Make the next item on another thread while the caller works on this one."""
    lanes = Lanes(1)
    task = lanes.submit(partial(next, items, None))
    try:
        while (item := task.result()) is not None:
            task = lanes.submit(partial(next, items, None))
            yield item
            del item
    finally:
        task.cancel()
        task.wait()


def scatter(tables: Iterable[Placed], lengths: Sequence[int], memory: int, path: Path) -> Array:
    """Write a spill file, whole or not at all. Return, for each run, the bytes that bound the buckets' segments."""
    buckets, index, recycler = Parts(lengths), [], Recycler(memory // 8)
    draft = path.with_name(uuid.uuid4().hex)
    with pa.OSFile(str(draft), "wb") as file:
        for table, positions in _one_ahead(_runs(tables, memory // 4)):
            shares, moved = buckets.partition(positions)
            rows, order, done, lot = TableRows(table), _inverted(moved), 0, table.slice(0, 0)
            marks = np.full(len(lengths) + 1, file.tell(), np.int64)
            for bucket, local in shares:
                if len(lot) < len(local):  # Many segments are gathered together, to spare calls.
                    lot = rows.take(order[done : done + max(len(local), len(order) // 3)], recycler)
                segment, lot = lot.slice(0, len(local)).append_column("", index_list(local)), lot.slice(len(local))
                with pa.ipc.new_stream(file, segment.schema) as writer:
                    writer.write_table(segment)
                done, marks[bucket + 1 :] = done + len(local), file.tell()
            index.append(marks)
            del table, rows, lot
    pa.default_memory_pool().release_unused()
    draft.replace(path)
    return np.array(index, np.int64).reshape(-1, len(lengths) + 1)


def buckets_in(lengths: Sequence[int], spills: Sequence[tuple[Path, Array]]) -> list[Bucket]:
    return [Bucket(length, [(path, index[:, i : i + 2]) for path, index in spills]) for i, length in enumerate(lengths)]


def _segments(bucket: Bucket, room: Array | None) -> Iterator[Placed]:
    """They are read into `room`, if there is one."""
    for path, ranges in bucket.segments:
        with path.open("rb") as file:
            for start, stop in ranges.tolist():
                if start < stop:
                    data = np.empty(stop - start, np.uint8) if room is None else room[: stop - start]
                    room = None if room is None else room[stop - start :]
                    file.seek(start)
                    if file.readinto(data.data) < stop - start:
                        raise OSError(f"The spill file {str(path)!r} was cut short. Run again.")
                    table = pa.ipc.open_stream(pa.py_buffer(data)).read_all()
                    positions = np.concatenate([view_of(chunk, _INT64) for chunk in table.columns[-1].chunks])
                    yield table.remove_column(table.num_columns - 1), positions


def ordered(buckets: Iterable[Bucket], memory: int, folder: Path) -> Iterator[tuple[Any, Order]]:
    """Each bucket as a table, with the order of its rows. The next is read while the caller works on this one."""
    return _one_ahead(_loaded(buckets, memory, folder, Recycler(memory // 2)))


def _loaded(buckets: Iterable[Bucket], memory: int, folder: Path, recycler: Recycler) -> Iterator[tuple[Any, Order]]:
    most = memory * 2 // 5
    for bucket in buckets:
        if bucket.length > 1 and bucket.size > most:
            segments = _segments(bucket, None)
            first = next(segments)
            lengths = bucket_lengths(bucket.length, bucket.size * 9 // 8, memory, fan_out(memory, first[0].num_columns))
            path = folder / uuid.uuid4().hex
            index = scatter(itertools.chain([first], segments), lengths, memory // 2, path)
            yield from _loaded(buckets_in(lengths, [(path, index)]), memory, folder, recycler)
            path.unlink()
        elif bucket.length:
            room = recycler.empty((max(bucket.size, most),), np.dtype(np.uint8))  # One size, so that it can be reused.
            table, positions = _joined(list(_segments(bucket, room)))
            yield table, Lookup(_inverted(positions))
            del table, room


def in_lots(parts: Iterable[tuple[Any, Order, int, int]], size: int) -> Iterator[Any]:
    """Gather positions `start` to `stop` of each (table, order, start, stop), about `size` bytes at a time."""
    recycler, lanes = Recycler(size), Lanes(1)
    for table, order, start, stop in parts:
        rows, step = TableRows(table), max(1, size * len(table) // (stored_bytes(table) + RECORD_BYTES * len(table)))
        spans = (Span(order, at, min(step, stop - at)) for at in range(start, stop, step))
        yield from ahead((partial(rows.take, span, recycler) for span in spans), lanes, 1, helping=False)
        del table, rows
