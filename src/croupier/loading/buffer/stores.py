"""Where a ShuffleBuffer keeps its rows. Each kind of store gives the same rows for the same draws."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from croupier.kernels.cpu.buffer import draw_out
from croupier.order.span import IN_ORDER, Span
from croupier.rows.base import Rows, copy_of, join, rows_of
from croupier.rows.chain import chained
from croupier.rows.nested import NestedRows
from croupier.rows.shortcuts import array_of
from croupier.rows.structure import Node
from croupier.runtime.memory import FRESH, Array, MappedPool, address, aligned, release_arrow_memory
from croupier.runtime.properties import cached_property

Draw = tuple[int, int, int, int]
"""A draw is given by the key, the number of rows drawn so far, the number to draw, and the number held."""
Cut = Callable[[Any], Iterable[Any]]


def check_signature(signature: str, wanted: str) -> None:
    if signature != wanted:
        raise TypeError(
            f"Each chunk must be like the first, which was: {wanted}. This one is: {signature}. Convert it."
        )


class Store:
    """A store holds a buffer's rows, which are all like those of a model chunk."""

    def prepared(self, rows: Rows) -> Any:
        """Return a chunk of the right signature as `append` takes it, or raise if it cannot be added after all."""
        return rows

    def append(self, chunk: Any, size: int) -> None:
        """Copy a prepared chunk in, after the `size` rows that are held."""
        raise NotImplementedError

    def remove(self, draw: Draw) -> Any:
        raise NotImplementedError

    def remove_batches(self, draw: Draw, cut: Cut) -> Iterable[Any]:
        """Remove several batches at once. `cut` cuts a container into them."""
        return cut(self.remove(draw))

    def contents(self, size: int) -> Any:
        """Return a copy of the rows, in the order in which draws count them."""
        raise NotImplementedError


class ArrayStore(Store):
    """An array store holds rows that are plain bytes in one array, so a row costs one cache miss at any capacity."""

    def __init__(self, model: Rows, capacity: int) -> None:
        empty: Any = rows_of(model.take(np.empty(0, np.int64)))
        self._from_array = empty.from_array
        self._array, self._capacity, self._width = empty.as_array(), capacity, model.row_bytes

    def prepared(self, rows: Rows) -> Any:
        if (array := array_of(rows)) is None and (array := array_of(rows := rows_of(copy_of(rows)))) is None:
            if not isinstance(rows.data, np.ndarray):
                raise TypeError("This chunk requires a gradient, but the first did not. Detach it.")
            return rows.data
        return array

    def append(self, chunk: Any, size: int) -> None:
        end, old = size + len(chunk), self._array
        if end > len(old):
            # Pages that are never written cost nothing, so this takes the whole capacity unless that is absurd.
            wanted = min(self._capacity + len(chunk), max(4 * end, (1 << 30) // max(1, self._width)))
            rows = max(wanted, end + end // 8)
            self._array = np.ndarray((rows, *old.shape[1:]), old.dtype, aligned(rows * self._width))
            self._array[:size] = old[:size]
        self._array[size:end] = chunk

    def _drawn(self, draw: Draw) -> Array:
        out = np.empty((draw[2], *self._array.shape[1:]), self._array.dtype)
        draw_out(*draw, address(self._array), self._width, address(out))
        return out

    def remove(self, draw: Draw) -> Any:
        return self._from_array(self._drawn(draw))

    def remove_batches(self, draw: Draw, cut: Cut) -> Iterable[Any]:
        return map(self._from_array, cut(self._drawn(draw)))

    def contents(self, size: int) -> Any:
        return self._from_array(self._array[:size].copy())


def _numbers(capacity: int) -> ArrayStore:
    return ArrayStore(rows_of(np.zeros(1, np.int64)), capacity)


class LogStore(Store):
    """A log store holds any container. Chunks go to a log, and only their row numbers are drawn.

    Short parts of the log are merged, so that there are few. When a third of it is dead, it is rewritten.
    """

    _FANOUT, _PARTS_IN_POOL = 8, 24

    def __init__(self, capacity: int, part_bytes: int | None) -> None:
        """With `part_bytes`, no more than that is copied at a time, so the log is never held twice."""
        self._numbers, self._part_bytes = _numbers(capacity), part_bytes or 0
        self._log: list[Any] = []
        self._bytes: list[int] = []  # Without a limit these are not measured.
        self._logged, self._pool = 0, MappedPool(self._PARTS_IN_POOL * part_bytes) if part_bytes else FRESH

    @cached_property
    def _rows(self) -> Rows:
        return chained(self._log.copy())

    def append(self, chunk: Any, size: int) -> None:
        vars(self).pop("_rows", None)
        if self._logged > size + size // 2:
            self._rewrite(size)
        log, sizes, first = self._log, self._bytes, -self._FANOUT
        log.append(self._copy(chunk))
        sizes.append(self._part_bytes and chunk.nbytes())
        self._numbers.append(np.arange(self._logged, self._logged + chunk.length), size)
        self._logged += chunk.length
        while len(log) >= self._FANOUT and log[first].length <= sum(part.length for part in log[first + 1 :]):
            if sum(sizes[first:]) > self._part_bytes:
                break
            log[first:], sizes[first:] = [self._copy(chained(log[first:]))], [sum(sizes[first:])]

    def _copy(self, rows: Rows) -> Rows:
        return rows_of(rows.take(Span(IN_ORDER, 0, rows.length), self._pool))

    def _rewrite(self, size: int) -> None:
        numbers, alive = self._numbers.contents(size), np.zeros(self._logged, bool)
        alive[numbers] = True
        log, sizes, first, total, at = [], [], 0, 0, 0
        for stop, own in enumerate(self._bytes, 1):
            total += own
            if stop == len(self._bytes) or total + self._bytes[stop] > self._part_bytes:
                parts = chained(self._log[first:stop])
                if len(kept := np.flatnonzero(alive[at : at + parts.length])):
                    log.append(rows_of(parts.take(kept, self._pool)))
                    sizes.append(total * len(kept) // parts.length)
                self._log[first:stop] = [None] * (stop - first)
                first, total, at = stop, 0, at + parts.length
                if self._part_bytes:
                    release_arrow_memory()
        self._log, self._bytes, self._logged = log, sizes, size
        self._numbers.append(alive.cumsum()[numbers] - 1, 0)

    def remove(self, draw: Draw) -> Any:
        return self._rows.take(self._numbers.remove(draw), self._pool)

    def contents(self, size: int) -> Any:
        return self._rows.take(self._numbers.contents(size))


class QueueStore(Store):
    """A queue store holds any container, and gives its rows first in, first out."""

    def __init__(self) -> None:
        self._queue: deque[Rows] = deque()
        self._used = 0

    def append(self, chunk: Any, size: int) -> None:
        self._queue.append(rows_of(copy_of(chunk)))

    def remove(self, draw: Draw) -> Any:
        parts, wanted = [], draw[2]
        while wanted:
            rows, start = self._queue[0], self._used
            self._used = min(rows.length, start + wanted)
            parts.append(rows.take(Span(IN_ORDER, start, self._used - start)))
            wanted -= self._used - start
            if self._used == rows.length:
                self._queue.popleft()
                self._used = 0
        return join(parts)

    def contents(self, size: int) -> Any:
        first, *rest = self._queue
        return join([first.take(Span(IN_ORDER, self._used, first.length - self._used)), *(rows.data for rows in rest)])


class NestedStore(Store):
    """A nested store has a store for each field of a structure."""

    def __init__(self, node: Node, stores: list[Store]) -> None:
        self._node, self._stores = node._replace(values=()), stores

    def prepared(self, rows: Rows) -> Any:
        nested: Any = rows if isinstance(rows, NestedRows) else rows_of(copy_of(rows))
        return [store.prepared(nested.column(key)) for store, key in zip(self._stores, self._node.keys, strict=True)]

    def append(self, chunk: Any, size: int) -> None:
        for store, field in zip(self._stores, chunk, strict=True):
            store.append(field, size)

    def remove(self, draw: Draw) -> Any:
        return self._node.build([store.remove(draw) for store in self._stores])

    def remove_batches(self, draw: Draw, cut: Cut) -> Iterable[Any]:
        return map(self._node.build, zip(*[store.remove_batches(draw, cut) for store in self._stores], strict=True))

    def contents(self, size: int) -> Any:
        return self._node.build([store.contents(size) for store in self._stores])


def before_draw(draw: Draw, drawn: list[Any], left: list[Any]) -> Any:
    """Rebuild a shuffling store's `contents` before a draw, from the rows that it removed and those that it left."""
    numbers, size = _numbers(draw[3]), draw[3]
    numbers.append(np.arange(size), 0)
    places = np.empty(size, np.int64)
    places[np.concatenate([numbers.remove(draw), numbers.contents(size - draw[2])])] = np.arange(size)
    return rows_of(join(drawn + left)).take(places)


def store_for(model: Rows, capacity: int, shuffle: bool, part_bytes: int | None = None) -> Store:
    """Return the store for chunks that are like `model`, which has rows. `part_bytes` is for a `LogStore`."""
    if isinstance(model, NestedRows):
        return NestedStore(model.node, [store_for(field, capacity, shuffle, part_bytes) for field in model.children()])
    if not shuffle:
        return QueueStore()
    return LogStore(capacity, part_bytes) if array_of(model) is None else ArrayStore(model, capacity)
