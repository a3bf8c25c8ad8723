"""Containers end to end, with no copy."""

from collections.abc import Iterable
from typing import Any

from croupier.order.span import Indices
from croupier.rows.base import Rows, join, rows_of
from croupier.rows.parts import Parts
from croupier.runtime.memory import FRESH, Array, Memory


def chained(parts: list[Rows]) -> Rows:
    """The rows of `parts`, which all have one form."""
    fast = parts[0] if len(parts) == 1 else parts[0].chain(parts)
    return ChainedRows(parts) if fast is None else fast


class ChainedRows(Rows):
    """Any containers: each gathers its own rows, which are then joined and put in order."""

    def __init__(self, parts: list[Rows]) -> None:
        self.data = self._rows = parts
        self._parts = Parts([part.length for part in parts])
        self.length, self.bulk = self._parts.length, all(part.bulk for part in parts)
        self.on_gpu = parts[0].on_gpu
        self.row_bytes, self.leaves = max(part.row_bytes for part in parts), parts[0].leaves

    def _sorted(self, indices: Indices) -> tuple[Rows, Array]:
        shares, moved = self._parts.partition(indices)
        taken = [self._rows[part].take(local) for part, local in shares]
        return rows_of(join(taken or [self._rows[0].take(moved)])), moved

    def take(self, indices: Indices, memory: Memory = FRESH) -> Any:
        rows, moved = self._sorted(indices)
        return rows.take(moved, memory)

    def batch(self, indices: Indices, memory: Memory = FRESH) -> Any:
        rows, moved = self._sorted(indices)
        return rows.batch(moved, memory)

    def row(self, index: int) -> Any:
        part, local = self._parts.locate(index)
        return self._rows[part].row(local)

    def form(self) -> str:
        return self._rows[0].form()

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        return self._rows[0].check_out(out, count, name)

    def fill(self, indices: Indices, out: Any) -> None:
        shares, moved = self._parts.partition(indices)
        if len(only := list(shares)) == 1:
            self._rows[only[0][0]].fill(only[0][1], out)
        else:
            rows, moved = self._sorted(indices)
            rows.fill(moved, out)

    def footprint(self) -> list[Array]:
        return [array for part in self._rows for array in part.footprint()]

    def children(self) -> Iterable[Rows]:
        return self._rows
