"""Checking the indices that users pass."""

import operator
from typing import Any

import numpy as np

from croupier.kernels.cpu.order import all_below, extremes
from croupier.runtime.memory import Array
from croupier.runtime.optional import is_tensor

_INT64 = np.dtype(np.int64)


def out_of_bounds(index: int, n: int) -> IndexError:
    valid = f"Indices must be from {-n} to {n - 1}." if n else "No index is valid."
    return IndexError(f"Index {index} is out of bounds for {n} rows. {valid}")


def checked_index(index: Any, n: int) -> int:
    """Check one index against `n` rows, and return it counted from the front."""
    if isinstance(index, bool | np.bool_):
        raise TypeError(f"An index must be an integer, but got {index!r}.")
    index = operator.index(index)
    if not -n <= index < n:
        raise out_of_bounds(index, n)
    return int(index + n if index < 0 else index)


def checked_indices(indices: Any, n: int) -> Array:
    """Return indices of any shape as a contiguous int64 array, counted from the front. It may be the caller's own."""
    if type(indices) is not np.ndarray or indices.dtype is not _INT64:
        indices = _as_int64(indices, n)
    if not indices.flags.carray:
        indices = indices.copy()
    if all_below(indices.ravel(), n):
        return indices
    least, most = extremes(indices.ravel())
    if least < -n or most >= n:
        raise out_of_bounds(least if least < -n else most, n)
    return np.where(indices < 0, indices + n, indices) if least < 0 else indices


def checked_on_device(indices: Any, n: int) -> Any:
    """Do as `checked_indices` does, for a tensor that stays on its device. Only its two extremes are read back."""
    least, most = (int(end) for end in indices.aminmax()) if len(indices) else (0, -1)
    if least < -n or most >= n:
        raise out_of_bounds(least if least < -n else most, n)
    indices = indices.long().contiguous()
    return indices % n if least < 0 else indices


def _as_int64(indices: Any, n: int) -> Array:
    if isinstance(indices, slice):
        indices = range(n)[indices]
    if isinstance(indices, range):
        for end in (*indices[:1], *indices[-1:]):
            checked_index(end, n)
        return np.arange(len(indices), dtype=np.int64) * indices.step + indices.start
    if type(indices) is not np.ndarray and is_tensor(indices):
        indices = indices.numpy(force=True)
    elif np.ma.is_masked(indices):
        raise TypeError("Some indices are masked. Fill or drop them first.")
    array = np.asarray(indices)
    if array.dtype.kind in "fO" and isinstance(indices, list | tuple) and all(type(i) is int for i in indices):
        return np.array([checked_index(i, n) for i in indices], np.int64)  # There are none, or some are huge.
    if array.dtype.kind not in "iu":
        repair = "For a mask, pass np.flatnonzero(mask)." if array.dtype.kind == "b" else "Convert them to int64."
        raise TypeError(f"Indices must be integers, but got {array.dtype}. {repair}")
    if array.dtype.kind == "u" and array.size and int(array.max()) >= n:
        raise out_of_bounds(int(array.max()), n)
    return array.astype(np.int64, copy=False)
