"""What a container needs so that its rows can be written to the caller's `out`."""

from typing import Any

import numpy as np

from croupier.order.span import IN_ORDER, Indices, Span
from croupier.rows.base import Rows, rows_of
from croupier.runtime.memory import Array, address


class Writable(Rows):
    """Writable rows can be gathered into memory that the caller gives."""

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        """Raise unless `fill` can write `count` rows to `out`. Return the memory that it would write."""
        raise NotImplementedError

    def fill(self, indices: Indices, out: Any) -> None:
        """Write the given rows to `out`, which has passed `check_out`."""
        raise NotImplementedError

    def reorder(self, indices: Indices) -> None:
        """Do what `fill` does, where `out` is the container itself."""
        writable(rows_of(self.take(indices))).fill(Span(IN_ORDER, 0, self.length), self.data)

    def footprint(self) -> list[Array]:
        """Return the memory that the rows are read from."""
        return [array for child in self.children() if isinstance(child, Writable) for array in child.footprint()]

    def stored_in(self, out: Any) -> bool:
        """Return whether `out` is the very same rows."""
        return out is self.data


def writable(rows: Rows, name: str = "out") -> Writable:
    if not isinstance(rows, Writable):
        raise unwritable(rows, name)
    return rows


def unwritable(rows: Rows, name: str) -> TypeError:
    return TypeError(
        f"{name} cannot be used with data of type {type(rows.data).__name__}, which cannot be written in place. "
        "Leave out= out, and use the result."
    )


def mismatch(name: str, rule: str, wanted: object, got: object) -> str:
    return f"{name} must have {rule} {wanted}, but has {got}. Allocate it to match, or leave out= out."


def same_memory(a: Array, b: Array) -> bool:
    """Return whether two arrays are the same elements at the same addresses."""
    if a is b:
        return True
    if a.shape != b.shape or a.dtype != b.dtype or not np.may_share_memory(a, b):
        return False
    steps = all(x == y or size == 1 for x, y, size in zip(a.strides, b.strides, a.shape, strict=True))
    return steps and address(a) == address(b)
