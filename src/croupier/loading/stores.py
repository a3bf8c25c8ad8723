"""Where a ShuffleBuffer keeps its rows. Each kind of store gives the same rows for the same draws."""

from collections import deque
from typing import Any

import numpy as np

from croupier.kernels.cpu.buffer import draw_out
from croupier.order.span import IN_ORDER, Span
from croupier.rows.base import Rows, join, rows_of
from croupier.rows.chain import chained
from croupier.rows.structure import Node, matching_values, open_node
from croupier.runtime.memory import Array, address, aligned
from croupier.runtime.optional import is_tensor

Draw = tuple[int, int, int, int]
"""The key, the number of rows drawn so far, the number to draw, and the number held."""


def check_form(form: str, wanted: str) -> None:
    if form != wanted:
        raise TypeError(f"Each chunk must be like the first, which was: {wanted}. This one is: {form}. Convert it.")


def _copy(rows: Rows) -> Any:
    return rows.take(Span(IN_ORDER, 0, rows.length))


class Store:
    def __init__(self, model: Any, capacity: int) -> None:
        self._form = rows_of(model).form()

    def checked(self, chunk: Any) -> tuple[int, Any]:
        """Raise unless the chunk can be added. Return its length, and the chunk as `append` takes it."""
        rows = rows_of(chunk)
        if rows.length:
            check_form(rows.form(), self._form)
        return rows.length, chunk

    def _checked_copy(self, chunk: Any) -> tuple[int, Any]:
        """`checked`, for a chunk that must be gathered first, such as a view."""
        return self.checked(_copy(rows_of(chunk))) if Store.checked(self, chunk)[0] else (0, chunk)

    def append(self, chunk: Any, size: int) -> None:
        """Copy a checked chunk in, after the `size` rows that are held."""
        raise NotImplementedError

    def remove(self, draw: Draw) -> Any:
        raise NotImplementedError

    def contents(self, size: int) -> Any:
        """A copy of the rows, in the order in which draws count them."""
        raise NotImplementedError


class ArrayStore(Store):
    """One array. A row costs one cache miss at any capacity."""

    def __init__(self, model: Array, capacity: int) -> None:
        super().__init__(model, capacity)
        self._capacity, self._dtype, self._shape = capacity, model.dtype, model.shape[1:]
        self._array = np.empty((0, *self._shape), self._dtype)
        self._width = rows_of(model).row_bytes

    def checked(self, chunk: Any) -> tuple[int, Any]:
        if type(chunk) is np.ndarray and chunk.dtype == self._dtype and chunk.ndim and chunk.shape[1:] == self._shape:
            return len(chunk), chunk
        return super().checked(chunk) if isinstance(chunk, np.ndarray) else self._checked_copy(chunk)

    def append(self, chunk: Any, size: int) -> None:
        end = size + len(chunk)
        if end > len(self._array):
            # Pages that are never written cost nothing, so this takes the whole capacity unless that is absurd.
            wanted = min(self._capacity + len(chunk), max(4 * end, (1 << 30) // max(1, self._width)))
            rows, old = max(wanted, end + end // 8), self._array
            self._array = np.ndarray((rows, *self._shape), self._dtype, aligned(rows * self._width))
            self._array[:size], self._address = old[:size], address(self._array)
        self._array[size:end] = chunk

    def remove(self, draw: Draw) -> Any:
        out = np.empty((draw[2], *self._shape), self._dtype)
        draw_out(*draw, self._address, self._width, address(out))
        return out

    def contents(self, size: int) -> Any:
        return self._array[:size].copy()


class TensorStore(Store):
    """CPU tensors, in an `ArrayStore`."""

    def __init__(self, model: Any, capacity: int) -> None:
        from croupier.rows import tensors

        super().__init__(model, capacity)
        self._as_array, self._as_tensor = tensors.as_array, tensors.as_tensor
        self._facts, self._shape = (model.dtype, model.layout, True), tuple(model.shape[1:])
        self._arrays = ArrayStore(self._as_array(model), capacity)

    def checked(self, chunk: Any) -> tuple[int, Any]:
        if is_tensor(chunk) and (chunk.dtype, chunk.layout, chunk.is_cpu) == self._facts:
            if chunk.requires_grad:
                raise TypeError("This chunk requires a gradient, but the first did not. Detach it.")
            array = self._as_array(chunk.resolve_conj().resolve_neg())
            if array.ndim and array.shape[1:] == self._shape:
                return len(array), array
        return self._checked_copy(chunk)

    def append(self, chunk: Any, size: int) -> None:
        self._arrays.append(chunk, size)

    def remove(self, draw: Draw) -> Any:
        return self._as_tensor(self._arrays.remove(draw), self._facts[0])

    def contents(self, size: int) -> Any:
        return self._as_tensor(self._arrays.contents(size), self._facts[0])


class LogStore(Store):
    """Any container. Chunks go to a log, and only their row numbers are drawn.

    Short parts of the log are merged, so that there are few. When a third of it is dead, it is rewritten.
    """

    _FANOUT = 8

    def __init__(self, model: Any, capacity: int) -> None:
        super().__init__(model, capacity)
        self._numbers = ArrayStore(np.zeros(1, np.int64), capacity)
        self._log: list[Rows] = []
        self._logged = 0

    def append(self, chunk: Any, size: int) -> None:
        if self._logged > size + size // 2:
            self._log, self._logged = [rows_of(self.contents(size))] if size else [], size
            self._numbers.append(np.arange(size), 0)
        log, rows = self._log, rows_of(chunk)
        log.append(rows_of(_copy(rows)))
        self._numbers.append(np.arange(self._logged, self._logged + rows.length), size)
        self._logged += rows.length
        while len(log) >= self._FANOUT and log[-self._FANOUT].length <= sum(
            part.length for part in log[1 - self._FANOUT :]
        ):
            log[-self._FANOUT :] = [rows_of(join([part.data for part in log[-self._FANOUT :]]))]
        self._rows = chained(log.copy())

    def remove(self, draw: Draw) -> Any:
        return self._rows.take(self._numbers.remove(draw))

    def contents(self, size: int) -> Any:
        return self._rows.take(self._numbers.contents(size))


class QueueStore(Store):
    """Any container, first in, first out."""

    def __init__(self, model: Any, capacity: int) -> None:
        super().__init__(model, capacity)
        self._queue: deque[Rows] = deque()
        self._used = 0

    def append(self, chunk: Any, size: int) -> None:
        self._queue.append(rows_of(_copy(rows_of(chunk))))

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
    def __init__(self, node: Node, stores: list[Store]) -> None:
        self._node, self._stores = node._replace(values=()), stores

    def checked(self, chunk: Any) -> tuple[int, Any]:
        values = matching_values(self._node, chunk, "Each chunk")
        lengths, fields = zip(*[store.checked(v) for store, v in zip(self._stores, values, strict=True)], strict=True)
        return lengths[0] if len(set(lengths)) == 1 else rows_of(chunk).length, fields

    def append(self, chunk: Any, size: int) -> None:
        for store, field in zip(self._stores, chunk, strict=True):
            store.append(field, size)

    def remove(self, draw: Draw) -> Any:
        return self._node.build([store.remove(draw) for store in self._stores])

    def contents(self, size: int) -> Any:
        return self._node.build([store.contents(size) for store in self._stores])


def before_draw(draw: Draw, drawn: list[Any], left: list[Any]) -> Any:
    """The `contents` of a shuffling store before a draw, from the rows that it removed and those that it left."""
    numbers, size = ArrayStore(np.zeros(1, np.int64), draw[3]), draw[3]
    numbers.append(np.arange(size), 0)
    places = np.empty(size, np.int64)
    places[np.concatenate([numbers.remove(draw), numbers.contents(size - draw[2])])] = np.arange(size)
    return rows_of(join(drawn + left)).take(places)


def store_for(model: Any, capacity: int, shuffle: bool) -> Store:
    """The store for chunks that are like `model`, which has rows."""
    rows = rows_of(model)
    if list(rows.children()) and (node := open_node(model)) is not None:
        return NestedStore(node, [store_for(value, capacity, shuffle) for value in node.values])
    if not shuffle:
        return QueueStore(model, capacity)
    if type(model) in (np.ndarray, np.memmap) and not (model.dtype.hasobject or model.dtype.kind in "SU"):
        return ArrayStore(model, capacity)
    if is_tensor(model) and model.is_cpu and rows.bulk:
        return TensorStore(model, capacity)
    return LogStore(model, capacity)
