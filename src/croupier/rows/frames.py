"""pandas and Polars frames and series, through the indexing that both share. Rows go by position."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from croupier.order.span import Indices, index_array
from croupier.rows.base import Rows, no_column, resized, rows_of
from croupier.rows.shortcuts import as_numeric
from croupier.runtime.memory import FRESH, Allocator
from croupier.runtime.optional import is_instance
from croupier.runtime.properties import cached_property


class FrameRows(Rows):
    pure = True

    def __init__(self, data: Any) -> None:
        self.data, self.length = data, len(data)
        self._pandas = is_instance(data, "pandas", "DataFrame", "Series")
        self._by_position = data.iloc if self._pandas else data
        self._is_series = len(data.shape) == 1
        self.leaves = 1 if self._is_series else data.shape[1]
        self.row_bytes = 8 * self.leaves

    def check(self) -> None:
        if len(self.data) != self.length:
            raise resized(f"{self.length} rows", len(self.data))

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        self.check()
        rows = index_array(indices)
        return self.data.take(rows) if self._pandas else self.data[rows]

    def row(self, index: int) -> Any:
        """Return a series' value, or a frame's row as a dict, since a series would give all its values one type."""
        return (
            self._by_position[index] if self._is_series else next(iter(FrameRows(self.part(index, index + 1)).each()))
        )

    def each(self) -> Iterable[Any]:
        if self._is_series:
            return self.data.to_list()
        return self.data.to_dict("records") if self._pandas else self.data.to_dicts()

    def part(self, start: int, stop: int) -> Any:
        return self._by_position[start:stop]

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        return sys.modules["pandas" if self._pandas else "polars"].concat(parts)

    def column(self, key: Any) -> Rows:
        if self._is_series or key not in self.data.columns:
            raise no_column(key, getattr(self.data, "columns", ()))
        return FrameRows(self.data[key])

    @cached_property
    def _columns(self) -> dict[Any, Any]:
        if self._is_series:
            return {self.data.name: self.data}
        if len(set(names := list(self.data.columns))) < len(names):
            raise ValueError(f"Column {max(names, key=names.count)!r} occurs twice. Rename it.")
        return {name: self.data[name] for name in names}

    def _as_plain(self, series: Any) -> Rows:
        """Return a column as a NumPy array if that is how it is stored, and else in Arrow."""
        import pyarrow as pa

        if isinstance(series.dtype, np.dtype):
            return rows_of(series.to_numpy())
        return rows_of(pa.array(series) if self._pandas else series.to_arrow())

    def numeric(self, name: str) -> Any:
        columns = {key: as_numeric(self._as_plain(series).data, key or name) for key, series in self._columns.items()}
        return next(iter(columns.values())) if self._is_series else columns

    def nbytes(self) -> int:
        plain = (self._as_plain(series) for series in self._columns.values())
        return sum(
            rows_of(rows.data.tolist()).nbytes() if getattr(rows.data, "dtype", None) == "O" else rows.nbytes()
            for rows in plain
        )

    def signature(self) -> str:
        def kind(dtype: Any) -> str:  # pandas would join categoricals that differ as plain objects.
            return f"{dtype} of {list(dtype.categories)}" if str(dtype) == "category" else str(dtype)

        columns = ", ".join(f"{key!r}: {kind(series.dtype)}" for key, series in self._columns.items())
        return f"{'pandas' if self._pandas else 'Polars'} {type(self.data).__name__} with {columns}"
