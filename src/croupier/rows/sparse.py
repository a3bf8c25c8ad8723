"""SciPy CSR matrices and arrays."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from scipy import sparse

from croupier.order.span import Indices
from croupier.rows.base import Rows, resized
from croupier.rows.runs import Runs
from croupier.runtime.memory import FRESH, Allocator


class CsrRows(Rows):
    pure = True

    def __init__(self, data: Any) -> None:
        if data.format != "csr" or data.ndim != 2:
            raise TypeError(f"Sparse data must be a CSR matrix, but is {data.ndim}-D {data.format}. Call .tocsr().")
        self.data, self.length = data, data.shape[0]
        self.row_bytes = 4 + (data.data.nbytes + data.indices.nbytes) // (self.length or 1)
        self.leaves, self._shape = 2, data.shape

    def check(self) -> None:
        self._check(self.data)

    def _check(self, data: Any) -> None:
        whole = len(data.indptr) == self.length + 1 and data.indptr[-1] <= min(len(data.data), len(data.indices))
        if data.shape != self._shape or not whole:
            raise resized(f"the shape {self._shape}", data.shape if whole else "other rows")

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        data = copy.copy(self.data)  # SciPy replaces a matrix's arrays one by one, maybe on another thread.
        self._check(data)
        runs = Runs.of(data.indptr, indices)
        values, columns = (runs.take(np.ascontiguousarray(part), allocator) for part in (data.data, data.indices))
        offsets = runs.offsets.astype(columns.dtype) if runs.total < 2**31 else runs.offsets
        return type(data)((values, columns, offsets), (len(indices), data.shape[1]))

    def row(self, index: int) -> Any:
        return self.part(index, index + 1)

    def cut(self, size: int) -> Iterable[Any]:
        """Make batches by copying and refilling one empty matrix, since the constructor costs more than a gather."""
        data = self.data
        offsets = data.indptr[np.arange(0, self.length - size + 1, size)[:, None] + np.arange(size + 1)]
        bounds = offsets[:, ::size].tolist()
        offsets -= offsets[:, :1].copy()
        model = type(data)((data.data[:0], data.indices[:0], np.zeros(size + 1, offsets.dtype)), (size, data.shape[1]))

        def batches() -> Iterator[Any]:
            for (start, stop), indptr in zip(bounds, offsets, strict=True):
                batch = copy.copy(model)
                batch.data, batch.indices, batch.indptr = data.data[start:stop], data.indices[start:stop], indptr
                yield batch
            if rest := self.length % size:
                yield data[-rest:]

        return batches()

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        return sparse.vstack(parts, format="csr")

    def nbytes(self) -> int:
        return 8 * self.length + (4 + self.data.dtype.itemsize) * int(self.data.nnz)

    def signature(self) -> str:
        return f"{self.data.dtype} {type(self.data).__name__} with {self.data.shape[1]} columns"
