"""Many narrow columns, stored side by side, so that gathering a row costs one cache miss and not one a column."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from croupier.kernels.cpu import columns as kernels
from croupier.order.span import Indices
from croupier.rows.arrays import ArrayRows
from croupier.rows.base import Rows
from croupier.rows.layout import INDEX_BLOCK, row_cost
from croupier.runtime.memory import FRESH, Array, Memory, address
from croupier.runtime.threads import parallel_ranges

Field = tuple[tuple[int, ...], np.dtype[Any]]
"""The shape and dtype of a column's rows."""

MOST_BYTES = kernels.TILE_BYTES // 4


def field_bytes(field: Field) -> int:
    return math.prod(field[0]) * field[1].itemsize


class Records(Rows):
    """Room for `length` records of at most MOST_BYTES. `take` gives a dict of arrays, each in memory of its own."""

    bulk = True

    def __init__(self, fields: Mapping[str, Field], length: int, memory: Memory = FRESH) -> None:
        self.fields, self.length, self.leaves = fields, length, len(fields)
        widths = [field_bytes(field) for field in fields.values()]
        self.row_bytes = sum(widths)
        self._table = np.array([[0] * len(widths), np.cumsum(widths) - widths, widths], np.int64).T.copy()
        self._offsets = dict(zip(fields, self._table[:, 1].tolist(), strict=True))
        self.data = memory.empty((length, self.row_bytes), np.dtype(np.uint8))

    def write(self, at: int, pieces: list[tuple[str, int, Array]]) -> None:
        """From record `at` on, store equally long arrays, each at some byte of a field."""
        arrays = [np.ascontiguousarray(values) for _, _, values in pieces]
        count = len(arrays[0])
        if count:
            table = [
                (address(values), self._offsets[name] + byte, values.nbytes // count)
                for (name, byte, _), values in zip(pieces, arrays, strict=True)
            ]
            kernels.pack_records(np.array(table, np.int64), count, address(self.data[at:]), self.row_bytes)

    def take(self, indices: Indices, memory: Memory = FRESH) -> Any:
        count, source, size = len(indices), address(self.data), self.row_bytes
        if self.leaves == 1:
            ((name, (shape, dtype)),) = self.fields.items()
            return {name: ArrayRows(np.ndarray((self.length, *shape), dtype, self.data)).take(indices, memory)}
        out = {name: memory.empty((count, *shape), dtype) for name, (shape, dtype) in self.fields.items()}
        table = self._table.copy()
        table[:, 0] = [address(column) for column in out.values()]
        cost = row_cost(size) + self.leaves / 2
        if size:
            parallel_ranges(lambda a, b: kernels.gather_records(source, size, indices[a:b], table, a), count, cost, INDEX_BLOCK)
        return out
