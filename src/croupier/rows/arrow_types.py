"""Questions about Arrow's types and layouts."""

import ctypes
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.runtime.memory import Array

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
"""Gives the address of the struct in a capsule of Arrow's C interface."""


def is_text(kind: Any) -> bool:
    """Strings or bytes, laid out as offsets and data."""
    return kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def is_list(kind: Any) -> bool:
    """Lists of varying length, laid out as offsets and a child."""
    return bool(types.is_list(kind) or types.is_large_list(kind))


def is_number(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def fixed_width(kind: Any) -> int:
    """The bytes of each value, for types whose values are whole bytes in one buffer. For others, 0."""
    whole = types.is_primitive(kind) or types.is_decimal(kind) or types.is_fixed_size_binary(kind)
    return kind.bit_width // 8 if whole and not types.is_null(kind) else 0


def offset_type(kind: Any) -> np.dtype[Any]:
    large = types.is_large_list(kind) or kind in (pa.large_string(), pa.large_binary())
    return np.dtype(np.int64 if large else np.int32)


def numpy_type(kind: Any) -> np.dtype[Any]:
    """Return the dtype for a type that `is_number`."""
    letter = "f" if types.is_floating(kind) else "i" if types.is_signed_integer(kind) else "u"
    return np.dtype(bool if types.is_boolean(kind) else f"{letter}{kind.bit_width // 8}")


def plain_type(kind: Any) -> Any:
    """Return the type of the values behind a dictionary or a view."""
    if types.is_dictionary(kind):
        return plain_type(kind.value_type)
    return (
        pa.large_string() if types.is_string_view(kind) else pa.large_binary() if types.is_binary_view(kind) else kind
    )


def types_in(kind: Any) -> list[Any]:
    """Return a type's storage, and that of every field within it."""
    kind = getattr(kind, "storage_type", kind)
    return [kind, *(inner for i in range(kind.num_fields) for inner in types_in(kind.field(i).type))]


def has_text(kind: Any) -> bool:
    return any(is_text(plain_type(inner)) for inner in types_in(kind))


def is_plain(kind: Any) -> bool:
    """Return whether a type has no dictionary or view in it."""
    return all(plain_type(inner) == inner for inner in types_in(kind))


def storage(array: Any) -> Any:
    return array.storage if isinstance(array, pa.ExtensionArray) else array


def view_of(array: Any, dtype: np.dtype[Any], extra: int = 0) -> Array:
    """Return an array's first buffer after its validity, as a NumPy view: its values, or with `extra=1` its offsets."""
    if not len(array):
        return np.zeros(extra, dtype)
    return np.frombuffer(array.buffers()[1], dtype, len(array) + extra, array.offset * dtype.itemsize)


def offsets_of(array: Any) -> Array:
    return view_of(array, offset_type(array.type), 1)


def own_values(array: Any) -> Any:
    """The child elements of just these lists, the null ones' included."""
    if types.is_fixed_size_list(array.type):
        size = array.type.list_size
        return array.values.slice(array.offset * size, len(array) * size)
    offsets = offsets_of(array)
    return array.values.slice(int(offsets[0]), int(offsets[-1] - offsets[0]))


def as_int64_array(values: Array, valid: Any = None) -> Any:
    """Wrap int64 values and their validity buffer as an Arrow array. Unlike `pa.array`, this does not import pandas."""
    return pa.Array.from_buffers(pa.int64(), len(values), [valid, pa.py_buffer(values)])


def decoded_bytes(array: Any) -> int:
    """Return the bytes of an array's values, by a rule that no PyArrow release changes. Saved states depend on it.

    A value of fixed width counts that width, and a boolean 1. A string or list counts 8 and its contents. An entry of
    a dictionary counts as its value.
    """
    if isinstance(array, pa.ChunkedArray):
        return sum(map(decoded_bytes, array.chunks))
    array = storage(array)
    kind = array.type
    if types.is_dictionary(kind) and is_text(kind.value_type):
        if not len(array.dictionary):  # Under a null parent, PyArrow's reader leaves codes that stand for nothing.
            return 8 * len(array)
        codes = view_of(array.indices.drop_null() if array.null_count else array.indices, numpy_type(kind.index_type))
        return 8 * len(array) + int(np.diff(offsets_of(array.dictionary)).take(codes).sum())
    if plain_type(kind) != kind:
        return decoded_bytes(array.cast(plain_type(kind)))
    if is_text(kind):
        offsets = offsets_of(array)
        return 8 * len(array) + int(offsets[-1] - offsets[0])
    if types.is_struct(kind):
        return sum(decoded_bytes(array.field(i)) for i in range(kind.num_fields))
    if types.is_fixed_size_list(kind):
        return decoded_bytes(own_values(array))
    if is_list(kind) or types.is_map(kind):
        return 8 * len(array) + decoded_bytes(own_values(array))
    if types.is_list_view(kind) or types.is_large_list_view(kind):
        return 8 * len(array) + decoded_bytes(array.flatten())
    return len(array) * (fixed_width(kind) or 1)
