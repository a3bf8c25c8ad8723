"""Many narrow columns, stored side by side, so that gathering a row costs one cache miss and not one a column."""

import math
from collections.abc import Mapping
from operator import itemgetter
from typing import Any

import numpy as np

from croupier.kernels.cpu import records as kernels
from croupier.order.span import Indices
from croupier.rows.arrays import ArrayRows
from croupier.rows.base import Rows
from croupier.rows.layout import INDEX_BLOCK, row_cost
from croupier.runtime.memory import FRESH, Memory, address
from croupier.runtime.threads import parallel_ranges

Field = tuple[tuple[int, ...], np.dtype[Any]]
"""The shape and dtype of a column's rows."""

MOST_BYTES = 1 << 10
"""With wider records, a tile of them would not stay in the L1 cache while it is cut up."""

Piece = tuple[int, int, int]
"""The address of a packed column, its offset in the record, and its width."""


def field_bytes(field: Field) -> int:
    return math.prod(field[0]) * field[1].itemsize


class Records(Rows):
    """Room for `length` records of at most MOST_BYTES. `take` gives a dict of arrays, each in memory of its own."""

    bulk = True

    def __init__(self, fields: Mapping[str, Field], length: int, memory: Memory = FRESH) -> None:
        fields = dict(sorted(fields.items(), key=lambda item: -field_bytes(item[1])))  # Like widths move together.
        self.fields, self.length, self.leaves = fields, length, len(fields)
        widths = [field_bytes(field) for field in fields.values()]
        self.row_bytes = sum(widths)
        self._table = np.array([[0] * len(widths), np.cumsum(widths) - widths, widths, widths], np.int64)
        self.offsets = dict(zip(fields, self._table[1].tolist(), strict=True))
        self.data = memory.empty((length, self.row_bytes), np.dtype(np.uint8))

    def write(self, at: int, count: int, pieces: list[Piece]) -> None:
        """Store `count` rows of some columns, from record `at` on."""
        table = np.empty((4, len(pieces)), np.int64)
        table.T[:, :3] = sorted(pieces, key=itemgetter(1))
        kernels.pack_records(table, count, address(self.data) + at * self.row_bytes, self.row_bytes)

    def take(self, indices: Indices, memory: Memory = FRESH) -> Any:
        count, source, size = len(indices), address(self.data), self.row_bytes
        if self.leaves == 1:
            ((name, (shape, dtype)),) = self.fields.items()
            return {name: ArrayRows(np.ndarray((self.length, *shape), dtype, self.data)).take(indices, memory)}
        out = {name: memory.empty((count, *shape), dtype) for name, (shape, dtype) in self.fields.items()}
        table = self._table.copy()
        table[0] = [address(column) for column in out.values()]
        cost = row_cost(size) + self.leaves / 4
        if size:
            parallel_ranges(
                lambda a, b: kernels.gather_records(source, size, indices[a:b], table, a), count, cost, INDEX_BLOCK
            )
        return out
