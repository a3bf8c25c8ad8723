"""The order that a stream has under format version 1, whose buffer is sized from the first chunk's rows."""

from collections.abc import Iterable, Iterator
from typing import Any

from croupier.order.seeds import SeedTuple
from croupier.rows.base import Rows, rows_of


def old_stream_order(chunks: Iterable[Rows], memory: int, seed: SeedTuple, make_buffer: Any) -> Iterator[Rows]:
    buffer = None
    for rows in chunks:
        if buffer is None:
            capacity = max(1, memory // (2 * -(-rows.nbytes() // rows.length) + 16))
            buffer = make_buffer(capacity, max(1, min(capacity // 32, 1 << 14)), seed=seed)
        for start in range(0, rows.length, buffer.batch_size):
            buffer.add_rows(rows.part(start, min(rows.length, start + buffer.batch_size)))
            while buffer.can_retrieve():
                yield rows_of(buffer.retrieve())
    if buffer is not None:
        buffer.finish()
        while buffer.can_retrieve():
            yield rows_of(buffer.retrieve())
