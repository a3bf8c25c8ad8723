"""Containers end to end, with no copy."""

from collections.abc import Iterable
from typing import Any

from croupier.order.chunks import ChunkIndex
from croupier.order.span import Indices
from croupier.rows.base import Rows, join, rows_of
from croupier.rows.writable import Writable, writable
from croupier.runtime.memory import FRESH, Allocator, Array


def chained(parts: list[Rows]) -> Rows:
    """Return the rows of `parts` end to end. The parts must all have one signature."""
    first = parts[0]  # An adapter's own `chain` may know a way to read them all in one gather.
    fast: Rows | None = first if len(parts) == 1 else first.chain(parts) if hasattr(first, "chain") else None
    return ChainedRows(parts) if fast is None else fast


class ChainedRows(Writable):
    """`ChainedRows` chains any containers: each gathers its own rows, which are then joined and put in order."""

    def __init__(self, parts: list[Rows]) -> None:
        self.data = self._rows = parts
        self._index = ChunkIndex([part.length for part in parts])
        self.length, self.pure = self._index.length, all(part.pure for part in parts)
        self.on_gpu = parts[0].on_gpu
        self.row_bytes, self.leaves = max(part.row_bytes for part in parts), parts[0].leaves

    def _sorted(self, indices: Indices) -> tuple[Rows, Array]:
        shares, moved = self._index.partition(indices)
        taken = [self._rows[part].take(local) for part, local in shares]
        return rows_of(join(taken or [self._rows[0].take(moved)])), moved

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        rows, moved = self._sorted(indices)
        return rows.take(moved, allocator)

    def batch(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        rows, moved = self._sorted(indices)
        return rows.batch(moved, allocator)

    def row(self, index: int) -> Any:
        part, local = self._index.locate(index)
        return self._rows[part].row(local)

    def signature(self) -> str:
        return self._rows[0].signature()

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        return writable(self._rows[0], name).check_out(out, count, name)

    def fill(self, indices: Indices, out: Any) -> None:
        shares, moved = self._index.partition(indices)
        if len(only := list(shares)) == 1:
            writable(self._rows[only[0][0]]).fill(only[0][1], out)
        else:
            rows, moved = self._sorted(indices)
            writable(rows).fill(moved, out)

    def children(self) -> Iterable[Rows]:
        return self._rows
