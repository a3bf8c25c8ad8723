"""What croupier needs of a container."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from croupier.order.span import IN_ORDER, Indices, Span
from croupier.rows.kinds import adapter_for
from croupier.runtime.memory import FRESH, Allocator


class Rows:
    """A `Rows` is an adapter that shows a container as rows along its first axis.

    A subclass needs only `length` and `take`, on which the other methods are built. It may also be `Writable`, and have
    the shortcuts that `chained`, `sliding`, `as_numeric` and `array_of` look for.
    """

    data: Any
    """`data` is the container itself."""
    length: int
    row_bytes = 64
    """A gathered row takes about this many bytes."""
    leaves = 1
    """A `take` makes this many separate gathers."""
    pure = False
    """Rows are pure if `take` only copies: it runs none of the caller's code, and tracks no gradient."""
    runs_code = False
    """This says whether `take` itself, apart from that of the children, calls the caller's code."""
    on_gpu = False
    """Rows are on a GPU if `take` only queues work there, which it must do on the consumer's thread and stream."""

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        """Return a copy of the given rows."""
        raise NotImplementedError

    def batch(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        """Return what `take` does, with lists of items collated."""
        return self.take(indices, allocator)

    def row(self, index: int) -> Any:
        return rows_of(self.take(np.array([index], np.int64))).row(0)

    def each(self) -> Iterable[Any]:
        return map(self.row, range(self.length))

    def part(self, start: int, stop: int) -> Any:
        """Return consecutive rows, which may share memory with the container."""
        return self.take(Span(IN_ORDER, start, stop - start))

    def cut(self, size: int) -> Iterable[Any]:
        """Cut rows that were just gathered into batches, of which the last may be short."""
        return (self.part(start, min(start + size, self.length)) for start in range(0, self.length, size))

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        """Return one container with the rows of `parts`, which are all of this kind. No value changes its type."""
        raise TypeError(f"Rows of type {type(self.data).__name__} cannot be joined. Use arrays, tensors or lists.")

    def column(self, key: Any) -> Rows:
        raise TypeError(f"Data of type {type(self.data).__name__} has no column {key!r}. Pass the values themselves.")

    def nbytes(self) -> int:
        """Return the bytes that the rows' values take. Stream orders depend on it, so it must never change."""
        return self.length * self.row_bytes

    def signature(self) -> str:
        """Describe one row, in words that are equal for containers that can be joined."""
        return type(self.data).__name__

    def children(self) -> Iterable[Rows]:
        """Return the containers that this one is made of."""
        return ()

    def callers_objects(self) -> Iterable[Any]:
        """Return the containers and functions that the caller gave for these rows, apart from the children's."""
        return () if self.children() else (getattr(self, "data", None),)

    def check(self) -> None:
        """Raise if the container, or any that it is made of, has been resized since it was wrapped."""
        for child in self.children():
            child.check()

    def hold(self) -> bool:
        """Keep the rows' memory alive whatever its owner does, for other threads to read. Say if that worked."""
        return all([child.hold() for child in self.children()])  # noqa: C419 (each must be called)

    def __reduce__(self) -> Any:
        return rows_of, (self.data,)


def rows_of(data: Any) -> Rows:
    """Wrap any supported container."""
    return data if isinstance(data, Rows) else adapter_for(data)(data)


def walk(rows: Rows) -> Iterator[Rows]:
    """Yield some rows, and all those that they are made of."""
    yield rows
    for child in rows.children():
        yield from walk(child)


def items(rows: Rows, indices: Indices) -> list[Any]:
    """Return the given rows, each as an object of its own."""
    return list(rows_of(rows.take(indices)).each())


def join(parts: list[Any], allocator: Allocator = FRESH) -> Any:
    """Put gathered rows end to end."""
    return parts[0] if len(parts) == 1 else rows_of(parts[0]).join(parts, allocator)


def copy_of(rows: Rows) -> Any:
    return rows.take(Span(IN_ORDER, 0, rows.length))


def resized(then: Any, now: Any) -> ValueError:
    return ValueError(f"The data had {then} and now has {now}. Make a new view or Loader for it.")


def no_column(key: Any, names: Iterable[Any]) -> KeyError:
    return KeyError(f"The data has no column {key!r}. It has {list(names)[:20]}.")
