"""h5py and Zarr arrays. They are asked for sorted, distinct rows, and give NumPy arrays."""

import math
from typing import Any

import numpy as np

from croupier.order.span import Indices, index_array
from croupier.rows.arrays import ArrayRows
from croupier.rows.writable import Writable
from croupier.runtime.memory import FRESH, Allocator, Array

_SKIPPED_BYTES = 1 << 13  # Reading this much that is not wanted costs less than selecting one more row.
_READ_BYTES = 1 << 24


class StoredRows(Writable):
    pure = True

    def __init__(self, data: Any) -> None:
        if not data.shape:
            raise TypeError("A 0-dimensional array has no rows. Give it a first axis.")
        self.data, self.length = data, data.shape[0]
        self._model = ArrayRows(np.empty((0, *data.shape[1:]), data.dtype))
        self.row_bytes = max(1, math.prod(data.shape[1:]) * self._model.data.itemsize)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        out = self._model.empty(len(indices), allocator)
        self.fill(indices, out)
        return out

    def fill(self, indices: Indices, out: Any) -> None:
        if not len(indices):
            return
        wanted, inverse = np.unique(index_array(indices), return_inverse=True)
        if (int(wanted[-1] - wanted[0]) + 1 - len(wanted)) * self.row_bytes > _SKIPPED_BYTES * len(wanted):
            return ArrayRows(self.data[wanted]).fill(inverse, out)
        distinct = self._model.empty(len(wanted))
        done, step = 0, max(1, _READ_BYTES // self.row_bytes)
        while done < len(wanted):
            first = int(wanted[done])
            upto = int(wanted.searchsorted(first + step))
            ArrayRows(self.data[first : int(wanted[upto - 1]) + 1]).fill(wanted[done:upto] - first, distinct[done:upto])
            done = upto
        ArrayRows(distinct).fill(inverse, out)

    def signature(self) -> str:
        return self._model.signature()

    def check_out(self, out: Any, count: int, name: str) -> list[Array]:
        return self._model.check_out(out, count, name)
