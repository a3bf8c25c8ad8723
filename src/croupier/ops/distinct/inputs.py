"""The array that `unique` works on. NumPy's own conversion can merge distinct values, or pad each to the longest."""

from typing import Any

import numpy as np

from croupier.rows.base import items, rows_of
from croupier.rows.structure import open_node
from croupier.runtime.memory import Array
from croupier.runtime.optional import is_instance

_EXACT_IN_FLOATS = 2**53
_MOST_PADDING, _SPARE_CHARACTERS = 8, 1 << 18


def exact_array(x: Any) -> Array:
    """Return `np.asarray(x)` where that keeps all values apart, and else an array that does, or raise an error."""
    if isinstance(x, np.ndarray):
        return x if isinstance(x, np.ma.MaskedArray) else np.asarray(x)
    first = x
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if first is not x and isinstance(first, str | bytes):
        return _of_text(x)
    if is_instance(x, "polars", "Series") and str(x.dtype) == "String" and not x.has_nulls():
        return _of_text(x.to_list()) if len(x) else np.asarray(x)
    array = np.asarray(x)
    if first is not x and array.dtype.kind in "SU" and not isinstance(first, np.ndarray):
        return _of_text(x)
    if array.dtype.kind != "f" or not array.ndim or "float" in str(getattr(x, "dtype", "")).lower():
        return array
    large = (np.abs(array) >= np.float64(_EXACT_IN_FLOATS)) & np.isfinite(array)
    rows = np.flatnonzero(large.any(axis=tuple(range(1, array.ndim))))
    if not len(rows) or not _rounded(items(rows_of(list(x) if first is not x else x), rows)):
        return array
    if first is x or np.isnan(array).any():
        raise ValueError(
            "x has integers above 2**53 beside nulls or floats, and as floats they would not stay distinct. Drop or "
            "fill the nulls, or pass the integers by themselves."
        )
    values = np.array(x, object)
    integers = all(isinstance(value, int | np.integer) and 0 <= value < 2**64 for value in values.flat)
    return values.astype(np.uint64) if integers else values


def _rounded(value: Any) -> bool:
    """Return whether there is an integer within a value that a float cannot hold."""
    if isinstance(value, int | np.integer):
        return int(float(value)) != int(value)
    if isinstance(value, list | np.ndarray):
        return any(map(_rounded, value))
    return (node := open_node(value)) is not None and any(map(_rounded, node.values))


def _of_text(x: Any) -> Array:
    """Return text as an array, of objects where a fixed width would drop trailing NULs or pad too much."""
    objects = np.array(x, object)
    texts = objects.ravel().tolist()
    if not (kinds := set(map(type, texts))) <= {str, np.str_} and not kinds <= {bytes, np.bytes_}:
        names = " and ".join(sorted(kind.__name__ for kind in kinds))
        raise TypeError(f"x must hold values of one kind, but has {names}. Convert them, or leave out the others.")
    lengths = np.fromiter(map(len, texts), np.int64, len(texts))
    if lengths.max() * len(texts) > _MOST_PADDING * lengths.sum() + _SPARE_CHARACTERS:
        return objects
    array = objects.astype(f"{'U' if isinstance(texts[0], str) else 'S'}{max(1, lengths.max())}")
    return array if np.array_equal(np.strings.str_len(array).ravel(), lengths) else objects
