"""Hugging Face Datasets, read through Arrow as a dict of columns that are typed as for Parquet."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from croupier.order.span import Indices, index_array
from croupier.rows.arrays import ArrayRows
from croupier.rows.arrow import ArrowRows
from croupier.rows.arrow_types import offsets_of, own_values, storage
from croupier.rows.base import Rows, rows_of
from croupier.rows.items import ItemRows
from croupier.rows.nested import NestedRows
from croupier.rows.numeric import as_dense, has_nulls, numbers_in
from croupier.runtime.memory import FRESH, Allocator, Array

_ARRAY_FORMATS = ("torch", "numpy", "jax", "tensorflow")  # In these, a dataset stacks lists that have one length.
_CHECKED_ROWS = 1024  # The lists of a selection are measured this many rows at a time, so that little is copied.


class DatasetRows(Rows):
    pure = True

    def __init__(self, data: Any) -> None:
        self.data, self.length = data, len(data)
        # `select`, `shuffle` and `filter` leave the table whole, and keep a list of its rows.
        self._chosen = None if data._indices is None else data._indices.column(0).to_numpy().astype(np.int64)
        shown = data.column_names if data.format["output_all_columns"] else data.format["columns"]
        self._columns = NestedRows({name: self._column(name) for name in data.column_names if name in shown})
        self.row_bytes, self.leaves = self._columns.row_bytes, self._columns.leaves

    def _column(self, name: str) -> Rows:
        rows = ArrowRows(self.data.data.column(name), unchunk=True)
        numbers = numbers_in(rows.data.type)
        shape = numbers and numbers.shape
        if numbers is not None and shape is None and self.data.format["type"] in _ARRAY_FORMATS:
            shape = self._common_shape(rows, len(numbers.sizes))
        if shape is None:
            return rows
        if has_nulls(rows.data) and (self._chosen is None or has_nulls(rows.take(self._chosen))):
            return rows
        return _DenseColumn(rows, shape, name)

    def _common_shape(self, rows: ArrowRows, levels: int) -> tuple[int, ...] | None:
        """Return the shape of a column's lists, if all of the dataset's rows have the same one."""
        shape = _shape_of(getattr(rows.data, "chunks", [rows.data]), levels)
        if shape is not None or self._chosen is None:
            return shape
        parts = (self._chosen[start : start + _CHECKED_ROWS] for start in range(0, self.length, _CHECKED_ROWS))
        return _shape_of((chunk for part in parts for chunk in rows.take_chunks(part)), levels)

    def _in_table(self, indices: Indices) -> Indices:
        return indices if self._chosen is None else ArrayRows(self._chosen).take(indices)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        return self._columns.take(index_array(self._in_table(indices)), allocator)

    def column(self, key: Any) -> Rows:
        column = self._columns.column(key)
        return column if self._chosen is None else rows_of(column.take(self._chosen))

    def signature(self) -> str:
        return self._columns.signature()


class _DenseColumn(Rows):
    pure = True

    def __init__(self, rows: ArrowRows, shape: tuple[int, ...], name: str) -> None:
        self.data, self._rows, self._shape, self._name = rows.data, rows, shape, name
        self.length, self.row_bytes = rows.length, rows.row_bytes

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        chunks = self._rows.take_chunks(index_array(indices), allocator)
        parts: list[Array] = [as_dense(chunk, self._shape, None, self._name) for chunk in chunks]
        return parts[0] if len(parts) == 1 and parts[0].flags.writeable else np.concatenate(parts)

    def signature(self) -> str:
        return rows_of(self.take(np.empty(0, np.int64))).signature()


def _shape_of(chunks: Iterable[Any], levels: int) -> tuple[int, ...] | None:
    """Return the length of the lists at each level, unless one is null, they differ, or there are none."""
    lengths: list[set[int]] = [set() for _ in range(levels)]
    for lists in chunks:
        for found in lengths:
            if not len(lists := storage(lists)):
                break
            size = getattr(lists.type, "list_size", None)
            sizes = np.diff(offsets_of(lists)) if size is None else np.array([size])
            found.update((int(sizes.min()), int(sizes.max())))
            if lists.null_count or len(found) > 1:
                return None
            lists = own_values(lists)
    return tuple(found.pop() for found in lengths) if all(lengths) else None


def _is_decoded(feature: Any) -> bool:
    """Return whether the table holds some of a feature's values only encoded, as for images and audio."""
    if isinstance(feature, dict | list):
        return any(map(_is_decoded, feature.values() if isinstance(feature, dict) else feature))
    return _is_decoded(feature.feature) if hasattr(feature, "feature") else bool(getattr(feature, "decode", False))


def dataset_rows(data: Any) -> Rows:
    """Adapt a dataset. One that decodes or transforms its rows, or has no `_indices`, is read item by item."""
    shown = [feature for name, feature in data.features.items() if name in data.format["columns"]]
    by_item = data.format["type"] == "custom" or _is_decoded(shown) or not hasattr(data, "_indices")
    return ItemRows(data) if by_item else DatasetRows(data)
