"""Turning a list of rows into a batch, and back."""

import struct
import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np

from croupier.rows.base import rows_of
from croupier.rows.structure import matching_values, open_node
from croupier.runtime.memory import FRESH, Allocator, Array
from croupier.runtime.optional import is_tensor

_PYTHON_NUMBERS = {bool: np.bool_, int: np.int64, float: np.float64, complex: np.complex128}
_NUMERIC = (int, float, complex, np.number, np.bool_, np.datetime64, np.timedelta64, np.void, np.ndarray)
_KINDS: tuple[Any, ...] = ((int, float, complex, np.number, np.bool_), str, bytes, Mapping)
_PACKED_AT_ONCE = 4096  # A call passes over its arguments several times, so they should stay in the cache.
_LEAST_PLACED_BYTES = 1 << 11  # Smaller rows are stacked quicker in fresh memory, even if that is then copied.
_dtype_of = attrgetter("dtype")


class ListOfRows(list[Any]):
    """A `ListOfRows` is an item that is itself some rows, as a window is. Its entries are never taken for fields."""


def collate(rows: Iterable[Any]) -> Any:
    """Stack rows into one batch.

    Numbers, arrays and lists of numbers become a NumPy array, and tensors a tensor. Tuples, dicts and dataclasses keep
    their structure, with each field collated, and a list of fields such as `[image, label]` becomes a tuple. Anything
    else, such as text, stays a list. No value is rounded: rows whose types have no exact common type are an error.

    Args:
        rows: the rows, all of one structure.
    """
    return collate_into(rows if isinstance(rows, list) else list(rows), FRESH)


def collate_into(rows: list[Any], allocator: Allocator) -> Any:
    """Do as `collate` does. Arrays and tensors are stacked in the allocator's memory, if it is budgeted."""
    if not rows:
        raise ValueError("collate needs at least one row, to know the batch's types, but got none.")
    return _collate(rows, "row", allocator)


def unbatch(batch: Any) -> list[Any]:
    """Return the rows of a batch as a list, which undoes `collate`.

    Args:
        batch: any container of rows.
    """
    return list(rows_of(batch).each())


def _collate(rows: Sequence[Any], name: str, allocator: Allocator = FRESH, kinds: set[type] | None = None) -> Any:
    """Collate rows that errors call `name`. `kinds` are their types, if those are known."""
    first = rows[0]
    kind = type(first)
    if kind is str:
        return list(rows)
    if kind is int and (values := _as_int64(rows)) is not None:
        return values
    if kind not in _PYTHON_NUMBERS and is_tensor(first):
        return _stack_tensors(rows, name, allocator)
    alike = (kinds or set(map(type, rows))) == {kind}
    if alike and kind in _PYTHON_NUMBERS:
        try:
            return np.fromiter(rows, _PYTHON_NUMBERS[kind], len(rows))
        except OverflowError:
            return _stack_exactly(rows, name)
    if isinstance(first, _NUMERIC):
        plain = alike and (kind is np.ndarray or not isinstance(first, np.ndarray))
        if plain and len(set(map(_dtype_of, rows))) == 1:
            return _stack(rows, name, allocator)
        if all(isinstance(row, _NUMERIC) for row in rows):
            return _stack_exactly(rows, name)
    elif alike and kind is ListOfRows:
        return _collate([_collate(own, name) for own in rows], name)
    elif isinstance(first, list) and (alike or all(isinstance(row, list) for row in rows)):
        return _collate_lists(rows, name, allocator)
    elif (node := open_node(first)) is not None:
        columns = _columns(rows, node.keys) if alike and kind in (tuple, dict) else None
        if columns is None:
            columns = zip(*(matching_values(node, row, f"Each {name}") for row in rows), strict=True)
        return node.build(
            [_collate(own, f"{name}[{key!r}]", allocator) for key, own in zip(node.keys, columns, strict=True)]
        )
    return list(rows)


def _as_int64(values: Sequence[Any]) -> Array | None:
    """Return integers as int64, or `None` unless all fit. NumPy would need a pass over the types, as it cuts floats."""
    out = np.empty(len(values), np.int64)
    try:
        for at in range(0, len(values), _PACKED_AT_ONCE):
            some = values if len(values) <= _PACKED_AT_ONCE else values[at : at + _PACKED_AT_ONCE]
            struct.pack_into(f"{len(some)}q", out.data, 8 * at, *some)
    except struct.error, TypeError:
        return None
    return out


def _columns(rows: Sequence[Any], keys: tuple[Any, ...]) -> Iterable[Sequence[Any]] | None:
    """Return the fields of plain tuples or dicts as columns, quickly, or `None` if the rows' fields differ."""
    if set(map(len, rows)) != {len(keys)}:
        return None
    try:
        return [list(map(itemgetter(key), rows)) for key in keys]
    except KeyError:
        return None


def flattened(lists: Iterable[Iterable[Any]]) -> list[Any]:
    flat: list[Any] = []
    deque(map(flat.extend, lists), 0)  # Three times as fast as a comprehension.
    return flat


def _collate_lists(rows: Sequence[Any], name: str, allocator: Allocator) -> Any:
    """Collate lists of numbers as an array, and those like `[image, label]` by field. Leave others as they are."""
    flat = flattened(rows)
    values = _as_int64(flat) if flat and type(flat[0]) is int else None
    if values is None:
        kinds = set(map(type, flat))
        nested = kinds == {list} and not _has_fields(flat[0])
        if nested or (kinds and all(issubclass(kind, _KINDS[0]) for kind in kinds)):
            values = _collate(flat, name, allocator, kinds)
    if not isinstance(values, np.ndarray):
        if not any(map(_has_fields, rows)):
            return list(rows)
        if len(lengths := set(map(len, rows))) > 1:
            raise ValueError(
                f"Each {name} is a list of fields, but they have from {min(lengths)} to {max(lengths)}. Give them one "
                "length, or pass a collate_fn, such as collate_fn=list to keep them apart."
            )
        return tuple(_collate(field, f"{name}[{i}]", allocator) for i, field in enumerate(zip(*rows, strict=True)))
    if len(set(map(len, rows))) > 1:
        raise _ragged(name, {(len(row),) for row in rows})
    return values.reshape(len(rows), -1, *values.shape[1:])


def _has_fields(row: list[Any]) -> bool:
    """Return whether a list has fields: values of several kinds, or arrays. Tokens or chat turns are of one kind."""
    examples = {type(value): value for value in row if value is not None}.values()
    kinds = {next((kind for kind in _KINDS if isinstance(value, kind)), type(value)) for value in examples}
    return len(kinds) > 1 or any(map(_holds_array, examples))


def _holds_array(value: Any) -> bool:
    node = open_node(value)
    inner = value[:1] if isinstance(value, list) else () if node is None else node.values
    return isinstance(value, np.ndarray) or is_tensor(value) or any(map(_holds_array, inner))


def _ragged(name: str, shapes: set[tuple[int, ...]]) -> ValueError:
    return ValueError(
        f"Each {name} must have one shape to be stacked, but there are {min(shapes)} and {max(shapes)}. "
        "Pass a collate_fn that pads them, as with pad_sequences, or collate_fn=list to keep them apart."
    )


def _stack(rows: Sequence[Any], name: str, allocator: Allocator) -> Array:
    first, dtype = rows[0], rows[0].dtype
    try:
        if allocator.budgeted and first.nbytes >= _LEAST_PLACED_BYTES:
            return np.stack(rows, out=allocator.empty((len(rows), *first.shape), dtype))
        return np.stack(rows) if dtype.hasobject else np.array(rows, dtype)
    except ValueError:
        raise _ragged(name, set(map(np.shape, rows))) from None


def _stack_exactly(rows: Sequence[Any], name: str) -> Array:
    """Stack numbers or arrays of several types in their common type, if that keeps every value."""
    if all(type(row) is int and 0 <= row < 2**64 for row in rows):
        return np.array(rows, np.uint64)
    arrays = [np.asanyarray(row) for row in rows]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise _ragged(name, shapes)
    stacked: Array = (np.ma.stack if any(map(np.ma.isMaskedArray, arrays)) else np.stack)(arrays)
    for array, row in zip(arrays, stacked, strict=True):
        whole = array.dtype.kind in "iu" and stacked.dtype.kind in "fc"
        if (whole and array.tolist() != row.tolist()) or (stacked.dtype.kind in "SU") != (array.dtype.kind in "SU"):
            raise ValueError(
                f"The values of {name} have several types, and their common type, {stacked.dtype}, cannot hold "
                f"{array.tolist()} exactly. Give them one type."
            )
    return stacked


def _stack_tensors(rows: Sequence[Any], name: str, allocator: Allocator) -> Any:
    torch, first, out = sys.modules["torch"], rows[0], None
    if allocator.budgeted and _is_plain(first) and first.nbytes >= _LEAST_PLACED_BYTES and all(map(_is_plain, rows)):
        room = allocator.empty((len(rows) * first.nbytes,), np.dtype(np.uint8))
        out = torch.frombuffer(room, dtype=first.dtype).view(len(rows), *first.shape)
    try:
        stacked = torch.stack(rows, out=out)
    except RuntimeError:
        _check_one_dtype(rows, name)
        if len(shapes := {tuple(row.shape) for row in rows}) > 1:
            raise _ragged(name, shapes) from None
        raise
    _check_one_dtype(rows, name)
    return stacked


def _check_one_dtype(tensors: Sequence[Any], name: str) -> None:
    if len(dtypes := set(map(_dtype_of, tensors))) > 1:
        raise TypeError(f"Each {name} must have one dtype, but there are {sorted(map(str, dtypes))}. Convert them.")


def _is_plain(tensor: Any) -> bool:
    torch = sys.modules["torch"]
    dense = type(tensor) is torch.Tensor and tensor.layout is torch.strided and not tensor.is_quantized
    return dense and tensor.is_cpu and not tensor.requires_grad
