"""The type that holds the values of two others, and converting arrays to it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.rows.arrow_types import is_list, is_number, numpy_type, offset_type, offsets_of, own_values, plain_type


def exact_common_dtype(dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any] | None:
    """Return the dtype that holds every value of each of `dtypes`, if there is one."""
    common = np.result_type(*dtypes)
    rounds = common.kind == "f" and any(d.kind in "iu" and d.itemsize >= common.itemsize for d in dtypes)
    return None if rounds else common


def widened(a: Any, b: Any) -> Any:
    """Return the type that can hold the values of both, or `None`. Where it `may_lose` some, they must be checked."""
    if a == b or types.is_null(b):
        return a
    if types.is_null(a):
        return b
    if types.is_dictionary(a) and types.is_dictionary(b):
        codes, values = widened(a.index_type, b.index_type) or pa.int64(), widened(a.value_type, b.value_type)
        return values and pa.dictionary(codes, values, a.ordered and b.ordered)
    if (plain_type(a), plain_type(b)) != (a, b):
        return widened(plain_type(a), plain_type(b))
    if is_number(a) or is_number(b):
        if not (is_number(a) and is_number(b)) or pa.bool_() in (a, b):
            return None
        common = np.result_type(numpy_type(a), numpy_type(b))
        floats = types.is_floating(a) or types.is_floating(b)
        return pa.from_numpy_dtype(common) if floats or common.kind != "f" else None
    if a.num_fields or b.num_fields:
        return _widened_nested(a, b)
    try:
        return pa.unify_schemas([pa.schema([("", a)]), pa.schema([("", b)])], promote_options="permissive").types[0]
    except pa.ArrowInvalid, pa.ArrowTypeError:
        return None


def _widened_nested(a: Any, b: Any) -> Any:
    if types.is_struct(a) and types.is_struct(b):
        ours, theirs = ({field.name: field.type for field in kind} for kind in (a, b))
        fields = [(name, widened(ours.get(name, pa.null()), theirs.get(name, pa.null()))) for name in ours | theirs]
        return None if any(kind is None for _, kind in fields) else pa.struct(fields)
    if types.is_map(a) and types.is_map(b):
        keys, items = widened(a.key_type, b.key_type), widened(a.item_type, b.item_type)
        return None if keys is None or items is None else pa.map_(keys, items)
    if not (_is_any_list(a) and _is_any_list(b)) or (inner := widened(a.value_type, b.value_type)) is None:
        return None
    if types.is_large_list(a) or types.is_large_list(b):
        return pa.large_list(inner)
    sizes = {getattr(kind, "list_size", -1) for kind in (a, b)}
    return pa.list_(inner, sizes.pop() if len(sizes) == 1 else -1)


def _is_any_list(kind: Any) -> bool:
    return is_list(kind) or bool(types.is_fixed_size_list(kind))


def with_codes_for(kind: Any, count: int) -> Any:
    """Return a type in which each dictionary can number `count` values."""
    if types.is_dictionary(kind):
        fitting = (
            own for own in (kind.index_type, pa.int8(), pa.int16(), pa.int32()) if count < 2 ** (own.bit_width - 1)
        )
        return pa.dictionary(next(fitting), kind.value_type, kind.ordered)
    fields = [kind.field(i).with_type(with_codes_for(kind.field(i).type, count)) for i in range(kind.num_fields)]
    if types.is_struct(kind):
        return pa.struct(fields)
    if types.is_map(kind):
        return pa.map_(*fields[0].type, kind.keys_sorted)
    if is_list(kind) or types.is_fixed_size_list(kind):
        return (
            pa.large_list(*fields) if types.is_large_list(kind) else pa.list_(*fields, getattr(kind, "list_size", -1))
        )
    return kind


def may_lose(own: Any, wide: Any) -> bool:
    """Return whether `wide` cannot hold some values of a type that was widened to it."""
    if own == wide:
        return False
    if types.is_struct(own):
        return any(may_lose(field.type, wide.field(field.name).type) for field in own)
    if own.num_fields:
        return may_lose(own.field(0).type, wide.field(0).type)
    rounds = types.is_integer(own) and types.is_floating(wide) and own.bit_width == 64
    return bool(rounds or (types.is_temporal(own) and getattr(own, "unit", None) != getattr(wide, "unit", None)))


def converted(array: Any, kind: Any) -> Any:
    """Return an array in a type that its own was widened to. A value that would change raises `ArrowInvalid`.

    PyArrow's cast is used only for leaves, since it breaks lists of nulls and refuses a null struct's required fields.
    """
    own = array.type
    if own == kind:
        return array
    if types.is_null(own):
        return pa.nulls(len(array), kind)
    if types.is_integer(own) and types.is_floating(kind):  # A safe cast refuses all large integers, even exact ones.
        floats = array.cast(kind, safe=False)
        if not floats.cast(own).equals(array):
            raise pa.ArrowInvalid(f"{kind} would round some integers")
        return floats
    if not own.num_fields:
        return array.cast(kind)
    mask = array.is_null() if array.null_count else None
    if types.is_struct(own):
        found = {field.name: array.field(i) for i, field in enumerate(own)}
        fields = [converted(found.get(field.name, pa.nulls(len(array))), field.type) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=mask)
    values = converted(own_values(array), kind.field(0).type)
    if types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(values, type=kind, mask=mask)
    offsets = np.arange(len(array) + 1) * own.list_size if types.is_fixed_size_list(own) else offsets_of(array)
    offsets = (offsets - offsets[0]).astype(offset_type(kind))
    if types.is_map(kind):
        return pa.MapArray.from_arrays(offsets, values.field(0), values.field(1), kind, mask=mask)
    return (pa.LargeListArray if types.is_large_list(kind) else pa.ListArray).from_arrays(
        offsets, values, kind, mask=mask
    )
