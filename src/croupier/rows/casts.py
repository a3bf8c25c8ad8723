"""The casts that a caller asks for. Floats may be rounded; no value is wrapped, cut short or made infinite."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.rows.arrow_types import is_list, offsets_of, own_values, storage, view_of
from croupier.rows.numeric import as_dense, validity
from croupier.runtime.memory import FRESH, Allocator, Array


def checked_dtype(argument: str, given: Any) -> np.dtype[Any]:
    try:
        dtype = np.dtype(str(given).removeprefix("torch.") if str(given).startswith("torch.") else given)
    except TypeError:
        dtype = np.dtype(object)
    if given is None or dtype.kind not in "biuf" or dtype.itemsize > 8 or not dtype.isnative:
        raise TypeError(
            f"{argument} must be one of NumPy's types of numbers, such as 'float32', but got {given!r:.80}."
        )
    return dtype


def cast(values: Array, dtype: np.dtype[Any], name: str, allocator: Allocator = FRESH) -> Array:
    if values.dtype == dtype:
        return values
    out = allocator.empty(values.shape, dtype)
    with np.errstate(all="ignore"):
        np.copyto(out, values, "unsafe")
        if np.can_cast(values.dtype, dtype):
            return out
        if dtype.kind == "f":
            lost = np.isinf(out)
            lost = lost & np.isfinite(values) if lost.any() else lost
        else:
            lost = out != values
            if values.dtype.kind == "f" and dtype.kind != "b":  # The greatest integer may round to a float beyond it.
                lost |= values >= np.float64(np.iinfo(dtype).max + 1)
    if lost.any():
        raise ValueError(
            f"dtypes casts {name!r} to {dtype}, which cannot hold its value {values[lost][0]}. Choose another type, or "
            "leave such rows out with a filter."
        )
    return out


def with_element(kind: Any, element: Any) -> Any:
    """Return a type with the same levels of lists, around other values."""
    kind = getattr(kind, "storage_type", kind)
    if not (is_list(kind) or types.is_fixed_size_list(kind)):
        return element
    inner = with_element(kind.value_type, element)
    return pa.large_list(inner) if types.is_large_list(kind) else pa.list_(inner, getattr(kind, "list_size", -1))


def map_elements(function: Callable[[Any], Any], array: Any) -> Any:
    """Return an array with the same levels of lists, around what a function makes of its flat values."""
    if not (array := storage(array)).type.num_fields:
        return function(array)
    inner = map_elements(function, own_values(array))
    buffers = [_validity_buffer(array)]
    if is_list(array.type):
        buffers.append(pa.py_buffer(offsets_of(array) - offsets_of(array)[0]))
    kind = (
        pa.large_list(inner.type)
        if types.is_large_list(array.type)
        else pa.list_(inner.type, getattr(array.type, "list_size", -1))
    )
    return pa.Array.from_buffers(kind, len(array), buffers, children=[inner])


def _validity_buffer(array: Any) -> Any:
    return pa.py_buffer(np.packbits(validity(array), bitorder="little")) if array.null_count else None


def with_values(array: Any, values: Array) -> Any:
    """Return some numbers as an Arrow array that has the nulls of another."""
    data = np.packbits(values, bitorder="little") if values.dtype.kind == "b" else np.ascontiguousarray(values)
    buffers = [_validity_buffer(array), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(array), buffers)


def cast_flat(dtype: np.dtype[Any], name: str, array: Any, allocator: Allocator = FRESH) -> Any:
    """Cast a flat Arrow array of numbers, decimals or times. A time counts in its own unit."""
    kind = array.type
    if types.is_decimal(kind):
        values = _decimals(array, dtype)
    elif types.is_temporal(kind):
        values = view_of(array, np.dtype(f"i{kind.byte_width}"))
        values = values * validity(array) if array.null_count else values
    else:
        values = as_dense(array, (), 0, name)
    return with_values(array, cast(values, dtype, name, allocator))


def _decimals(array: Any, dtype: np.dtype[Any]) -> Array:
    """Return the nearest floats, or integers if those are wanted and exact. Arrow's cast can miss by a last place."""
    kind, width = array.type, min(8, array.type.byte_width)
    if not len(array):
        return np.empty(0)
    words = np.frombuffer(array.buffers()[1], f"i{width}").reshape(-1, kind.byte_width // width)
    words = words[array.offset :][: len(array)]
    words = words * validity(array)[:, None] if array.null_count else words
    low = words[:, 0].astype(np.int64)
    small = (words[:, 1:] == low[:, None] >> 63).all(axis=1)
    if dtype.kind != "f" and small.all() and kind.scale <= 18 and not (low % 10**kind.scale).any():
        return low // 10**kind.scale
    values = low / 10.0**kind.scale
    if len(others := np.flatnonzero(~small | (np.abs(low) > 2**53) | (kind.scale > 22))):
        values[others] = [float(value or 0) for value in array.take(others).to_pylist()]
    return values
