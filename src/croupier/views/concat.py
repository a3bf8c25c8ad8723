"""`concat`."""

import itertools
from collections.abc import Iterable
from typing import Any

from croupier.order.chunks import ChunkIndex
from croupier.order.maps import ByEpoch, EachEpoch, Piecewise
from croupier.order.span import IN_ORDER, Indices, through
from croupier.rows.base import Rows, rows_of
from croupier.rows.chain import chained
from croupier.rows.writable import writable
from croupier.runtime.memory import FRESH, Allocator
from croupier.scans.scan import ConcatScan, Scan
from croupier.views.base import View, describe, over_epochs
from croupier.views.subset import Subset, beneath


class Concat(View):
    """`Concat` puts parts end to end. Their subsets fold into one order, so one gather reads what lies beneath all."""

    def __init__(self, parts: list[Rows]) -> None:
        self._parts = parts
        sources, orders = zip(*map(beneath, [part for part in parts if part.length] or parts[:1]), strict=True)
        lengths = [part.length for part in parts if part.length] or [0]
        self._stand_on(chained(list(sources)), sum(lengths))
        offsets = list(itertools.accumulate((source.length for source in sources), initial=0))
        plain = all(order is IN_ORDER for order in orders)
        self._order = IN_ORDER if plain else Piecewise(lengths, orders, offsets)
        self._numbered = ChunkIndex([part.length for part in parts])

    def _in_source(self, indices: Indices) -> Indices:
        return indices if self._order is IN_ORDER else through(indices, self._order)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self.source.take(self._in_source(indices), allocator)

    def batch(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self.source.batch(self._in_source(indices), allocator)

    def fill(self, indices: Indices, out: Any) -> None:
        writable(self.source).fill(self._in_source(indices), out)

    def row(self, index: int) -> Any:
        part, local = self._numbered.locate(index)
        return self._parts[part].row(local)

    def column(self, key: Any) -> Rows:
        return Concat([part.column(key) for part in self._parts])

    def children(self) -> Iterable[Rows]:
        return self._parts

    def over_epochs(self, first: int, count: int) -> Rows | None:
        later = [over_epochs(part, first, count) for part in self._parts]
        if all(rows is None for rows in later):
            return None
        parts = [
            _repeated(part, count) if rows is None else rows for rows, part in zip(later, self._parts, strict=True)
        ]
        order = ByEpoch([part.length for part in self._parts], count)
        return Concat(parts) if count == 1 else Subset(Concat(parts), order, self.length * count, "concat")

    def order_inputs(self) -> tuple[Any, ...]:
        return "concat", tuple(part.length for part in self._parts)

    def __reduce__(self) -> Any:
        return Concat, (self._parts,)

    def __repr__(self) -> str:
        more = f", and {len(self._parts) - 3} more" * (len(self._parts) > 3)
        return f"concat({', '.join(map(describe, self._parts[:3]))}{more})"


def _repeated(rows: Rows, count: int) -> Rows:
    return rows if count == 1 else Subset(rows, EachEpoch(IN_ORDER, rows.length, 0), rows.length * count, "repeated")


def parts_of(datasets: Any) -> list[Any]:
    """Return the scans, or else the `Rows`, that an argument lists."""
    if not isinstance(datasets, Iterable) or hasattr(datasets, "shape") or isinstance(datasets, dict | View):
        hint = " Pass its .values()." * isinstance(datasets, dict)
        raise TypeError(f"datasets must be a list of data sets, but got {type(datasets).__name__}.{hint}")
    if not (given := list(datasets)):
        raise ValueError("datasets is empty. Pass at least one data set.")
    if all(scans := [isinstance(data, Scan) for data in given]):
        return given
    if any(scans):
        raise TypeError(
            f"Data set number {scans.index(True)} is a scan, and number {scans.index(False)} is not, so they cannot be "
            "read together. Load the scan with .read(), or write the other to Parquet."
        )
    parts = list(map(rows_of, given))
    signatures = [(number, part.signature()) for number, part in enumerate(parts) if part.length]
    for number, signature in signatures:
        if signature != signatures[0][1]:
            raise TypeError(
                f"All datasets must have one signature, but number {signatures[0][0]} is: {signatures[0][1]}. "
                f"Number {number} is: {signature}. Convert it."
            )
    return parts


def concat(datasets: Iterable[Any]) -> Any:
    """Return a view of data sets end to end.

    Args:
        datasets: data sets whose rows have the same types and shapes, or scans whose batches do. Scans give a scan.
    """
    parts = parts_of(datasets)
    return ConcatScan(parts) if isinstance(parts[0], Scan) else Concat(parts)
