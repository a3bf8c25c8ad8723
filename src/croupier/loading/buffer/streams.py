"""Shuffling a stream through a buffer of bounded bytes. Stored states depend on all of it: see docs/order.md."""

from collections.abc import Iterable, Iterator

from croupier.loading.buffer.stores import Store, store_for
from croupier.order.seeds import SeedTuple, derive_key
from croupier.rows.base import Rows, rows_of
from croupier.runtime.budget import StreamBudget

_PORTIONS, _MOST_PORTION_ROWS = 32, 1 << 14


def _cost(rows: Rows) -> int:
    """Return the bytes that rows take in a buffer, which has to copy them now and then."""
    return 2 * rows.nbytes() + 16 * rows.length


def _portions(rows: Rows, most: int) -> Iterator[tuple[Rows, int]]:
    """Cut a chunk into parts that cost at most `most`, or are single rows. Yield each with its cost."""
    cost = _cost(rows)
    if rows.length == 1 or (cost <= most and rows.length <= _MOST_PORTION_ROWS):
        yield rows, cost
        return
    step = max(1, min(_MOST_PORTION_ROWS, rows.length * most * 3 // (4 * cost)))
    for start in range(0, rows.length, step):
        yield from _portions(rows_of(rows.part(start, min(rows.length, start + step))), most)


def shuffled_stream(chunks: Iterable[Rows], memory: int, seed: SeedTuple) -> Iterator[Rows]:
    """Yield the rows of some chunks in portions, whose sizes do not depend on a loader's batch size."""
    key, size, drawn, used = derive_key(b"buffer", 0, seed), 0, 0, 0
    store: Store | None = None

    def remove(store: Store, count: int) -> Rows:
        nonlocal size, drawn, used
        rows = rows_of(store.remove((key, drawn, count, size)))
        size, drawn, used = size - count, drawn + count, used - used * count // size
        return rows

    count = 1
    for chunk in chunks:
        for rows, cost in _portions(chunk, memory // _PORTIONS):
            store = store or store_for(rows, memory * rows.length // cost + 1, True, StreamBudget(memory).part)
            store.append(store.prepared(rows), size)
            size, used = size + rows.length, used + cost
            while True:
                count = max(1, min(_MOST_PORTION_ROWS, size * memory // (_PORTIONS * max(used, 1))))
                if used <= memory:
                    break
                yield remove(store, count)
    while store and size:
        yield remove(store, min(count, size))
