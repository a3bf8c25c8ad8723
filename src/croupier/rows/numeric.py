"""Arrow columns of numbers as NumPy arrays, exactly."""

import math
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.rows.arrow_types import (
    is_list,
    is_number,
    numpy_type,
    offsets_of,
    own_values,
    plain_type,
    storage,
    view_of,
)
from croupier.rows.ragged import Ragged
from croupier.runtime.memory import Array


class Numbers(NamedTuple):
    """A type that is a number within some levels of lists."""

    dtype: np.dtype[Any]
    sizes: tuple[int | None, ...]
    """This has the size of each level, or `None` where it varies."""

    @property
    def shape(self) -> tuple[int, ...] | None:
        return None if None in self.sizes else tuple(size or 0 for size in self.sizes)


def numbers_in(kind: Any) -> Numbers | None:
    """How a type holds numbers, if it holds nothing else."""
    if isinstance(kind, pa.FixedShapeTensorType) and not kind.permutation and is_number(kind.value_type):
        return Numbers(numpy_type(kind.value_type), tuple(kind.shape))
    if isinstance(kind, pa.BaseExtensionType) and kind.storage_type.num_fields:
        inner, shape = numbers_in(kind.storage_type), getattr(kind, "shape", None)  # As Hugging Face's Array2D has.
        return inner._replace(sizes=tuple(shape)) if inner and shape and len(shape) == len(inner.sizes) else inner
    if is_list(kind) or types.is_fixed_size_list(kind):
        inner = numbers_in(kind.value_type)
        return inner and Numbers(inner.dtype, (getattr(kind, "list_size", None), *inner.sizes))
    return Numbers(numpy_type(kind), ()) if is_number(kind) else None


def has_nulls(array: Any) -> bool:
    """Return whether a column of numbers has a null, at any level, that NaN cannot stand for."""
    if isinstance(array, pa.ChunkedArray):
        return any(map(has_nulls, array.chunks))
    numbers, array = numbers_in(array.type), storage(array)
    if numbers is not None and numbers.dtype.kind == "f":
        return numbers.shape is None and bool(array.null_count)
    return bool(array.null_count or (array.type.num_fields == 1 and has_nulls(array.flatten())))


def needs_fill(name: str) -> ValueError:
    return ValueError(
        f"Column {name!r} has nulls, which an array or tensor of its type cannot hold. Replace them, as with "
        f"scan_parquet's fill_null={{{name!r}: 0}}, or leave the column out."
    )


def _bits(buffer: Any, array: Any) -> Array:
    skip = array.offset % 8
    packed = np.frombuffer(buffer, np.uint8, (skip + len(array) + 7) // 8, array.offset // 8)
    return np.unpackbits(packed, bitorder="little")[skip : skip + len(array)].view(bool)


def validity(array: Any) -> Array:
    """Which rows of an array that has nulls are not null."""
    return _bits(array.buffers()[0], array)


def missing(array: Any) -> Array:
    """Return which of a flat array's values are null or NaN."""
    if types.is_floating(array.type):
        return np.isnan(_flat(array, None, ""))
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count > 0)
    return ~validity(array)


def _null_value(dtype: np.dtype[Any], fill: Any, name: str) -> Any:
    if fill is None and dtype.kind != "f":
        raise needs_fill(name)
    return dtype.type(np.nan if fill is None else fill)


def _flat(array: Any, fill: Any, name: str) -> Array:
    dtype = numpy_type(array.type)
    if not len(array):
        return np.empty(0, dtype)
    values = _bits(array.buffers()[1], array) if dtype.kind == "b" else view_of(array, dtype)
    if not array.null_count:
        return values
    return np.where(validity(array), values, _null_value(dtype, fill, name))


def is_spark_vector(kind: Any) -> bool:
    """Return whether a type is the struct in which Spark ML stores a vector, dense or sparse."""
    named = types.is_struct(kind) and [field.name for field in kind] == ["type", "size", "indices", "values"]
    return bool(named and is_list(kind["indices"].type) and is_list(kind["values"].type))


def element_type(kind: Any) -> Any:
    """Return the type of the values within any levels of lists."""
    while is_list(kind := getattr(kind, "storage_type", kind)) or types.is_fixed_size_list(kind):
        kind = kind.value_type
    return plain_type(kind)


def fill_value(kind: Any, fill: Any) -> Any:
    """Return `fill` as an Arrow scalar of a type. It raises `ValueError` or `TypeError` if the type cannot hold it."""
    fill = fill.item() if isinstance(fill, np.number | np.bool_) else fill
    if types.is_decimal(kind) and isinstance(fill, int | float):
        fill = Decimal(str(fill))
    if types.is_temporal(kind) and isinstance(fill, float):  # PyArrow would cut it short.
        raise TypeError(fill)
    return pa.scalar(numpy_type(kind).type(fill) if is_number(kind) else fill, kind)


def filled(array: Any, fill: Any) -> Any:
    """Nulls replaced: in a list, the null elements with `fill`, and null lists with empty ones."""
    if fill is None:
        return array
    if isinstance(array, pa.ExtensionArray):
        return pa.ExtensionArray.from_storage(array.type, filled(array.storage, fill))
    if types.is_fixed_size_list(array.type):
        return pa.FixedSizeListArray.from_arrays(filled(own_values(array), fill), type=array.type)
    if not is_list(array.type):
        kind = plain_type(array.type)
        return array.cast(kind).fill_null(fill_value(kind, fill)).cast(array.type)
    lengths = array.value_lengths().fill_null(0).to_numpy()
    offsets = np.concatenate([[0], lengths.cumsum()])
    return type(array).from_arrays(offsets, filled(array.flatten(), fill), array.type)


def _wrong_length(name: str, shape: tuple[int, ...], size: int, wanted: int) -> ValueError:
    return ValueError(
        f"Column {name!r} is to have rows of shape {shape}, but has a list of {size} values where {wanted} belong. "
        "Correct its entry in shapes, or leave that out."
    )


def _spark_vectors(array: Any, shape: tuple[int, ...], fill: Any, name: str) -> Array:
    """A dense vector has only values. A sparse one also has its size, and the index of each value."""
    is_sparse, values = _flat(array.field("type"), None, name) == 0, array.field("values")
    if not is_sparse.any():
        return as_dense(values, shape, fill, name)
    width, sparse = math.prod(shape), array.filter(is_sparse)
    sizes, (indices, offsets) = _flat(sparse.field("size"), 0, name), as_ragged(sparse.field("indices"), (), 0, name)
    if (sizes != width).any():
        raise _wrong_length(name, shape, sizes[np.argmax(sizes != width)], width)
    stored = as_ragged(sparse.field("values"), (), 0 if fill is None else fill, name)
    if not np.array_equal(stored.offsets, offsets) or (indices < 0).any() or (indices >= width).any():
        raise ValueError(f"Column {name!r} has a sparse vector whose indices do not fit it. Write the file again.")
    dense = np.zeros((len(array), width), stored.values.dtype)
    dense[~is_sparse] = as_dense(values.filter(~is_sparse), (width,), fill, name)
    dense[np.flatnonzero(is_sparse).repeat(np.diff(offsets)), indices] = stored.values
    return dense.reshape(len(array), *shape)


def as_dense(array: Any, shape: tuple[int, ...], fill: Any, name: str) -> Array:
    """A column as an array with rows of `shape`, which may share its memory. A null is `fill`, or else NaN."""
    array = storage(array)
    if not array.type.num_fields:
        return _flat(array, fill, name).reshape(len(array), *shape)
    if array.null_count:
        present = as_dense(array.drop_null(), shape, fill, name)
        dense = np.full((len(array), *shape), _null_value(present.dtype, fill, name))
        dense[validity(array)] = present
        return dense
    if types.is_struct(array.type):
        return _spark_vectors(array, shape, fill, name)
    inner = own_values(array)
    nested = bool(storage(inner).type.num_fields)
    size = getattr(array.type, "list_size", None)
    wanted = shape[0] if nested else math.prod(shape)
    if size is None and len(array):
        lengths = np.diff(offsets_of(array))
        size = int(lengths[np.argmax(lengths != wanted)])
    if len(array) and size != wanted:
        raise _wrong_length(name, shape, size or 0, wanted)
    return as_dense(inner, shape[1:] if nested else (), fill, name).reshape(len(array), *shape)


def as_ragged(array: Any, shape: tuple[int, ...], fill: Any, name: str) -> Ragged:
    """A column of lists whose elements have `shape`. With a `fill`, a null list is empty."""
    array = storage(array)
    lengths = np.diff(offsets_of(array))
    if array.null_count:
        if fill is None:
            raise needs_fill(name)
        lengths *= validity(array)
    offsets = np.zeros(len(array) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return Ragged(as_dense(array.flatten(), shape, fill, name), offsets)


def as_numbers(array: Any, name: str, fill: Any = None) -> Any:
    """A column as an array or a `Ragged` where its type allows, and else as it is."""
    if isinstance(array, pa.ChunkedArray):
        if numbers_in(array.type) is None:
            return array.chunk(0) if array.num_chunks == 1 else array
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    numbers = numbers_in(array.type)
    if numbers is not None and numbers.shape is not None:
        return as_dense(array, numbers.shape, fill, name)
    if numbers is not None and (inner := Numbers(numbers.dtype, numbers.sizes[1:]).shape) is not None:
        return as_ragged(array, inner, fill, name)
    return array
