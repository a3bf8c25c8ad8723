"""Tuples, dicts and dataclasses of containers that have equal lengths."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from croupier.order.span import Indices, Span
from croupier.rows.base import Rows, no_column, rows_of
from croupier.rows.chain import chained
from croupier.rows.shortcuts import sliding
from croupier.rows.structure import Node, matching_values, open_node
from croupier.rows.writable import Writable, writable
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.runtime.properties import cached_property

_SHARED_INDICES = 1 << 18  # Up to this many indices are evaluated once for all leaves; more would cost memory.


class NestedRows(Writable):
    def __init__(self, data: Any, name: str = "data") -> None:
        node = open_node(data)
        if node is None or not node.keys:
            raise ValueError(f"{name} is an empty {type(data).__name__}, so it has no rows. Put an array in it.")
        self.data = data
        self.node: Node = node
        self._fields = fields = [_field(value, name, key) for key, value in zip(node.keys, node.values, strict=True)]
        self.length, self.leaves, self.pure = fields[0].length, 0, True
        for key, field in zip(node.keys, fields, strict=True):
            if field.length != self.length:
                raise ValueError(
                    f"All parts of the data must have the same number of rows, but {name}[{node.keys[0]!r}] has "
                    f"{self.length} and {name}[{key!r}] has {field.length}. Cut them to one length."
                )
            self.leaves += field.leaves
            self.pure &= field.pure
            self.on_gpu |= field.on_gpu

    @cached_property
    def row_bytes(self) -> int:
        return sum([field.row_bytes for field in self._fields])

    def _shared(self, indices: Indices) -> Indices:
        if isinstance(indices, Span) and not self.on_gpu and (len(indices) <= _SHARED_INDICES or self.leaves > 2):
            indices.share()
        return indices

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        indices = self._shared(indices)
        return self.node.build([field.take(indices, allocator) for field in self._fields])

    def batch(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        indices = self._shared(indices)
        return self.node.build([field.batch(indices, allocator) for field in self._fields])

    def row(self, index: int) -> Any:
        return self.node.build([field.row(index) for field in self._fields])

    def part(self, start: int, stop: int) -> Any:
        return self.node.build([field.part(start, stop) for field in self._fields])

    def _zipped(self, of: Callable[[Rows], Iterable[Any]]) -> Iterable[Any]:
        """Build this structure again and again, from what `of` gives for each field."""
        tuples = zip(*map(of, self._fields), strict=True)
        return tuples if type(self.data) is tuple else map(self.node.build, tuples)

    def each(self) -> Iterable[Any]:
        return self._zipped(lambda field: field.each())

    def cut(self, size: int) -> Iterable[Any]:
        return self._zipped(lambda field: field.cut(size))

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        columns = zip(*(matching_values(self.node, part, "Each part") for part in parts), strict=True)
        return self.node.build(
            [f.join(list(column), allocator) for f, column in zip(self._fields, columns, strict=True)]
        )

    def column(self, key: Any) -> Rows:
        if key not in self.node.keys:
            raise no_column(key, self.node.keys)
        return self._fields[self.node.keys.index(key)]

    def sliding(self, size: int, stride: int) -> Rows | None:
        fields = [sliding(field, size, stride) for field in self._fields]
        return None if any(field is None for field in fields) else NestedRows(self.node.build(fields))

    def chain(self, parts: list[Rows]) -> Rows | None:
        if not all(isinstance(part, NestedRows) for part in parts):
            return None
        columns = zip(*(matching_values(self.node, part.data, "Each part") for part in parts), strict=True)
        return NestedRows(self.node.build([chained(list(map(rows_of, column))) for column in columns]))

    def nbytes(self) -> int:
        return sum(field.nbytes() for field in self._fields)

    def signature(self) -> str:
        signatures = (f"{key!r}: {field.signature()}" for key, field in zip(self.node.keys, self._fields, strict=True))
        return "{" + ", ".join(sorted(signatures)) + "}"

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        return [array for leaf, part, at in paired(self, out, name) for array in leaf.check_out(part, count, at)]

    def fill(self, indices: Indices, out: Any) -> None:
        indices = self._shared(indices)
        for leaf, part, _ in paired(self, out, "out"):
            leaf.fill(indices, part)

    def children(self) -> Iterable[Rows]:
        return self._fields


def paired(rows: Rows, out: Any, name: str) -> Iterator[tuple[Writable, Any, str]]:
    """Match each leaf of some rows with its part of `out`, and that part's name."""
    if not isinstance(rows, NestedRows):
        yield writable(rows, name), out, name
        return
    for key, field, part in zip(rows.node.keys, rows.children(), matching_values(rows.node, out, name), strict=True):
        yield from paired(field, part, f"{name}[{key!r}]")


def _field(value: Any, name: str, key: Any) -> Rows:
    if type(value) in (tuple, dict):
        return NestedRows(value, f"{name}[{key!r}]")
    try:
        return rows_of(value)
    except TypeError as error:
        hint = " A tuple holds columns: to index its items, make it a list." if isinstance(key, int) else ""
        raise TypeError(f"In {name}[{key!r}]: {error}{hint}") from None
