"""Tuples, dicts and dataclasses of containers that have equal lengths."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from croupier.order.span import Indices, Span
from croupier.rows.base import Rows, no_column, rows_of
from croupier.rows.chain import chained
from croupier.rows.structure import Node, matching_values, open_node
from croupier.runtime.lazy import cached_property
from croupier.runtime.memory import FRESH, Array, Memory

_SHARED_INDICES = 1 << 18  # Up to this many indices are evaluated once for all leaves; more would cost memory.


class NestedRows(Rows):
    def __init__(self, data: Any, name: str = "data") -> None:
        node = open_node(data)
        if node is None or not node.keys:
            raise ValueError(f"{name} is an empty {type(data).__name__}, so it has no rows. Put an array in it.")
        self.data = data
        self._node: Node = node
        self._fields = fields = [_field(value, name, key) for key, value in zip(node.keys, node.values, strict=True)]
        self.length, self.leaves, self.bulk = fields[0].length, 0, True
        for key, field in zip(node.keys, fields, strict=True):
            if field.length != self.length:
                raise ValueError(
                    f"All parts of the data must have the same number of rows, but {name}[{node.keys[0]!r}] has "
                    f"{self.length} and {name}[{key!r}] has {field.length}. Cut them to one length."
                )
            self.leaves += field.leaves
            self.bulk &= field.bulk
            self.on_gpu |= field.on_gpu

    @cached_property
    def row_bytes(self) -> int:  # type: ignore[override]
        return sum([field.row_bytes for field in self._fields])

    def _shared(self, indices: Indices) -> Indices:
        if isinstance(indices, Span) and not self.on_gpu and (len(indices) <= _SHARED_INDICES or self.leaves > 2):
            indices.share()
        return indices

    def take(self, indices: Indices, memory: Memory = FRESH) -> Any:
        indices = self._shared(indices)
        return self._node.build([field.take(indices, memory) for field in self._fields])

    def batch(self, indices: Indices, memory: Memory = FRESH) -> Any:
        indices = self._shared(indices)
        return self._node.build([field.batch(indices, memory) for field in self._fields])

    def row(self, index: int) -> Any:
        return self._node.build([field.row(index) for field in self._fields])

    def part(self, start: int, stop: int) -> Any:
        return self._node.build([field.part(start, stop) for field in self._fields])

    def zipped(self, of: Callable[[Rows], Iterable[Any]]) -> Iterable[Any]:
        """Build this structure again and again, from what `of` gives for each field."""
        tuples = zip(*map(of, self._fields), strict=True)
        return tuples if type(self.data) is tuple else map(self._node.build, tuples)

    def each(self) -> Iterable[Any]:
        return self.zipped(lambda field: field.each())

    def cut(self, size: int) -> Iterable[Any]:
        return self.zipped(lambda field: field.cut(size))

    def join(self, parts: list[Any], memory: Memory = FRESH) -> Any:
        columns = zip(*(matching_values(self._node, part, "Each part") for part in parts), strict=True)
        return self._node.build([f.join(list(column), memory) for f, column in zip(self._fields, columns, strict=True)])

    def column(self, key: Any) -> Rows:
        if key not in self._node.keys:
            raise no_column(key, self._node.keys)
        return self._fields[self._node.keys.index(key)]

    def sliding(self, size: int, stride: int) -> Rows | None:
        fields = [field.sliding(size, stride) for field in self._fields]
        return None if any(field is None for field in fields) else NestedRows(self._node.build(fields))

    def chain(self, parts: list[Rows]) -> Rows | None:
        if not all(isinstance(part, NestedRows) for part in parts):
            return None
        columns = zip(*(matching_values(self._node, part.data, "Each part") for part in parts), strict=True)
        return NestedRows(self._node.build([chained(list(map(rows_of, column))) for column in columns]))

    def size(self) -> int:
        return sum(field.size() for field in self._fields)

    def form(self) -> str:
        forms = (f"{key!r}: {field.form()}" for key, field in zip(self._node.keys, self._fields, strict=True))
        return "{" + ", ".join(sorted(forms)) + "}"

    def pair(self, out: Any, name: str) -> Iterator[tuple[Rows, Any, str]]:
        for key, field, part in zip(self._node.keys, self._fields, matching_values(self._node, out, name), strict=True):
            yield from field.pair(part, f"{name}[{key!r}]")

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        return [array for leaf, part, at in self.pair(out, name) for array in leaf.check_out(part, count, at)]

    def fill(self, indices: Indices, out: Any) -> None:
        indices = self._shared(indices)
        for leaf, part, _ in self.pair(out, "out"):
            leaf.fill(indices, part)

    def footprint(self) -> list[Array]:
        return [array for field in self._fields for array in field.footprint()]

    def children(self) -> Iterable[Rows]:
        return self._fields


def _field(value: Any, name: str, key: Any) -> Rows:
    if type(value) in (tuple, dict):
        return NestedRows(value, f"{name}[{key!r}]")
    try:
        return rows_of(value)
    except TypeError as error:
        hint = " A tuple holds columns: to index its items, make it a list." if isinstance(key, int) else ""
        raise TypeError(f"In {name}[{key!r}]: {error}{hint}") from None
