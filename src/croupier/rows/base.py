"""What croupier needs of a container, and how it finds the adapter for one."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from croupier.order.span import IN_ORDER, Indices, Span
from croupier.runtime.memory import FRESH, Array, Memory, address


class Rows:
    """A container, seen as rows along its first axis. A subclass needs only `length` and `take`."""

    data: Any
    """The container itself."""
    length: int
    row_bytes = 64
    """About how large a gathered row is."""
    leaves = 1
    """How many separate gathers a `take` makes."""
    bulk = False
    """Whether any thread may gather many batches in one `take` and `cut` them apart. Never so for users' code."""
    on_gpu = False
    """Whether gathers only queue work on a GPU, which they must do on the consumer's thread and stream."""

    def take(self, indices: Indices, memory: Memory = FRESH) -> Any:
        """A copy of the given rows."""
        raise NotImplementedError

    def batch(self, indices: Indices, memory: Memory = FRESH) -> Any:
        """Like `take`, with lists of items collated."""
        return self.take(indices, memory)

    def row(self, index: int) -> Any:
        self.check()
        return self.data[index]

    def taken_row(self, index: int) -> Any:
        """`row`, for containers that cannot be indexed directly."""
        return rows_of(self.take(np.array([index], np.int64))).row(0)

    def items(self, indices: Indices) -> list[Any]:
        """The given rows, each as an object of its own."""
        return list(rows_of(self.take(indices)).each())

    def each(self) -> Iterable[Any]:
        return map(self.row, range(self.length))

    def part(self, start: int, stop: int) -> Any:
        """Consecutive rows. They may share memory with the container."""
        return self.take(Span(IN_ORDER, start, stop - start))

    def cut(self, size: int) -> Iterable[Any]:
        """Cut rows that were just gathered into batches, of which the last may be short."""
        return (self.part(start, min(start + size, self.length)) for start in range(0, self.length, size))

    def join(self, parts: list[Any], memory: Memory = FRESH) -> Any:
        """One container with the rows of `parts`, which are all of this kind. No value changes its type."""
        raise TypeError(f"Rows of type {type(self.data).__name__} cannot be joined. Use arrays, tensors or lists.")

    def chain(self, parts: list["Rows"]) -> "Rows | None":
        """The rows of `parts`, which have this one's form, end to end with no copy. `None` if there is no fast way."""
        return None

    def column(self, key: Any) -> "Rows":
        """One named column."""
        raise TypeError(f"Data of type {type(self.data).__name__} has no column {key!r}. Pass the values themselves.")

    def sliding(self, size: int, stride: int) -> "Rows | None":
        """Windows of consecutive rows, as rows themselves, with no copy. `None` if there is no fast way."""
        return None

    def numeric(self, name: str) -> Any:
        """The container with its numbers in arrays that torch can take over. A table becomes a dict of columns."""
        return self.data

    def size(self) -> int:
        """The bytes that the rows' values take. Stream orders depend on it, so it must never change."""
        return self.length * self.row_bytes

    def form(self) -> str:
        """A description of one row, equal for containers that can be joined."""
        return type(self.data).__name__

    def pair(self, out: Any, name: str) -> Iterator[tuple["Rows", Any, str]]:
        """Match each leaf of the container with its part of `out`, and that part's name."""
        yield self, out, name

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        """Raise unless `fill` can write `count` rows to `out`. Return the memory that it would write."""
        raise TypeError(
            f"{name} cannot be used with data of type {type(self.data).__name__}, which cannot be written in place. "
            "Leave out= out, and use the result."
        )

    def fill(self, indices: Indices, out: Any) -> None:
        """Write the given rows to `out`, which has passed `check_out`."""
        raise NotImplementedError

    def reorder(self, indices: Indices) -> None:
        """`fill`, where `out` is the container itself."""
        rows_of(self.take(indices)).fill(Span(IN_ORDER, 0, self.length), self.data)

    def footprint(self) -> list[Array]:
        """The memory that the rows are read from."""
        return []

    def stored_in(self, out: Any) -> bool:
        """Whether `out` is the very same rows."""
        return out is self.data

    def check(self) -> None:
        """Raise if the container, or any that it is made of, has been resized since it was wrapped."""
        for child in self.children():
            child.check()

    def hold(self) -> bool:
        """Keep the rows' memory alive whatever its owner does, for other threads to read. Say if that worked."""
        return all([child.hold() for child in self.children()])  # noqa: C419 (each must be called)

    def children(self) -> Iterable["Rows"]:
        """The containers that this one is made of."""
        return ()

    def facts(self) -> tuple[Any, ...]:
        """What decides which of its children's rows are where. A saved state holds a fingerprint of it."""
        return ()

    def __reduce__(self) -> Any:
        return rows_of, (self.data,)

    def walk(self) -> Iterator["Rows"]:
        yield self
        for child in self.children():
            yield from child.walk()


def mismatch(name: str, rule: str, wanted: object, got: object) -> str:
    return f"{name} must have {rule} {wanted}, but has {got}. Allocate it to match, or leave out= out."


def resized(then: Any, now: Any) -> ValueError:
    return ValueError(f"The data had {then} and now has {now}. Make a new view or Loader for it.")


def no_column(key: Any, names: Iterable[Any]) -> KeyError:
    return KeyError(f"The data has no column {key!r}. It has {list(names)[:20]}.")


Adapter = Callable[[Any], Rows]
adapters: dict[type, Adapter] = {}
"""The adapter for each type that has been met. `rows.kinds` chooses them."""


def rows_of(data: Any) -> Rows:
    """Wrap any supported container."""
    adapter = adapters.get(type(data))
    if adapter is None:
        from croupier.rows.kinds import adapter_for

        adapter = adapter_for(data)
        if len(adapters) < 256:  # Programs that make classes without end must not leak them here.
            adapters[type(data)] = adapter
    return adapter(data)


def join(parts: list[Any], memory: Memory = FRESH) -> Any:
    """Put gathered rows end to end."""
    return parts[0] if len(parts) == 1 else rows_of(parts[0]).join(parts, memory)


def same_memory(a: Array, b: Array) -> bool:
    """Whether two arrays are the same elements in the same places."""
    if a is b:
        return True
    if a.shape != b.shape or a.dtype != b.dtype or not np.may_share_memory(a, b):
        return False
    steps = all(x == y or size == 1 for x, y, size in zip(a.strides, b.strides, a.shape, strict=True))
    return steps and address(a) == address(b)
