"""Putting records in order through spill files.

Each record has a position in the output. A run of records that fits memory is cut by position into buckets, which
are appended to a spill file as segments. A bucket's segments from all runs are then read together and put in order.
A bucket that is too large for that is spilled again, into finer ones.
"""

import itertools
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from croupier.files.inputs import RECORD_BYTES
from croupier.files.segments import Placed, Segments, SegmentWriter, read_segments
from croupier.order.chunks import ChunkIndex
from croupier.order.maps import Lookup
from croupier.order.span import Order
from croupier.rows.tables import TableRows
from croupier.runtime.budget import ShuffleBudget
from croupier.runtime.memory import Array, MappedPool, release_arrow_memory
from croupier.runtime.prefetch import one_ahead


class Bucket(NamedTuple):
    """A bucket holds the records for `length` consecutive positions, which count from 0."""

    length: int
    segments: Segments

    @property
    def size(self) -> int:
        return (
            sum(int((ranges[:, 1] - ranges[:, 0]).sum()) for _, ranges in self.segments)
            + RECORD_BYTES // 2 * self.length
        )


def bucket_lengths(length: int, size: int, budget: ShuffleBudget, most: int) -> list[int]:
    """Cut positions, whose records take `size` bytes, into at most `most` buckets that should each fit memory."""
    count = max(1, min(most, length, -(-size // budget.bucket)))
    return [length * (i + 1) // count - length * i // count for i in range(count)]


def fan_out(budget: ShuffleBudget, columns: int) -> int:
    """Return the most buckets to cut a run into. With more, a segment would be too small to be worth its calls."""
    return min(1024, max(8, budget.bucket // ((1 << 15) + (columns << 12))))


def _runs(tables: Iterable[Placed], size: int) -> Iterator[Placed]:
    held: list[Placed] = []
    used = 0
    for table, positions in itertools.chain(tables, [(None, np.empty(0))]):
        if table is not None and len(table):
            held.append((table, positions))
            used += table.nbytes + RECORD_BYTES * len(table)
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


def scatter(tables: Iterable[Placed], lengths: Sequence[int], budget: ShuffleBudget, path: Path) -> Array:
    """Write a spill file, whole or not at all. Return, for each run, the bytes that bound the buckets' segments."""
    buckets, index, pool = ChunkIndex(lengths), [], MappedPool(budget.run)
    draft = path.with_name(uuid.uuid4().hex)
    with SegmentWriter(draft) as file:
        for table, positions in one_ahead(_runs(tables, budget.run)):
            bounds, local, moved = buckets.sort(positions)
            rows, order, marks = TableRows(table), _inverted(moved), [file.start(table)]
            # Many segments are gathered together, to spare calls.
            cuts = np.unique(bounds.searchsorted(np.arange(3) * len(order) // 3)).tolist()
            for first, last in itertools.pairwise([*cuts, len(lengths)]):
                some = slice(bounds[first], bounds[last])
                ends = (bounds[first : last + 1] - bounds[first]).tolist()
                marks += file.write(rows.take(order[some], pool), local[some], ends)
            index.append(np.array(marks, np.int64))
            del table, rows
    release_arrow_memory()
    draft.replace(path)
    return np.array(index, np.int64).reshape(-1, len(lengths) + 1)


def buckets_in(lengths: Sequence[int], spills: Sequence[tuple[Path, Array]]) -> list[Bucket]:
    return [Bucket(length, [(path, index[:, i : i + 2]) for path, index in spills]) for i, length in enumerate(lengths)]


def ordered(buckets: Iterable[Bucket], budget: ShuffleBudget, folder: Path) -> Iterator[tuple[Any, Order]]:
    """Yield each bucket as a table, with the order of its rows. The next is read while the caller works on one."""
    return one_ahead(_loaded(buckets, budget, folder, MappedPool(budget.idle)))


def _loaded(
    buckets: Iterable[Bucket], budget: ShuffleBudget, folder: Path, pool: MappedPool
) -> Iterator[tuple[Any, Order]]:
    most = budget.largest_bucket
    for bucket in buckets:
        if bucket.length > 1 and bucket.size > most:
            segments = read_segments(bucket.segments, budget.run // 8)
            first = next(segments)
            lengths = bucket_lengths(bucket.length, bucket.size * 9 // 8, budget, fan_out(budget, first[0].num_columns))
            path = folder / uuid.uuid4().hex
            pool.drop(pool.spare)  # Spilling needs that room.
            index = scatter(itertools.chain([first], segments), lengths, budget.halved(), path)
            yield from _loaded(buckets_in(lengths, [(path, index)]), budget, folder, pool)
            path.unlink()
        elif bucket.length:
            # Buffers of one size can be reused.
            (placed,) = read_segments(bucket.segments, max(bucket.size, most), pool)
            yield placed[0], Lookup(_inverted(placed[1]))
            del placed
