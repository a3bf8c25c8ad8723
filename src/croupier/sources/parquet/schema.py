"""One schema for many Parquet files: columns matched by name, types widened without loss, hive partitions."""

import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.rows.arrow_types import is_number, numpy_type, plain_type

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions(folders: Sequence[str]) -> dict[str, Any]:
    """The columns that `key=value` folders give, as Arrow arrays with one value for each of `folders`.

    A column is int64 if each of its values is an integer in its one plain spelling, and else text, so that `01` and
    `1` stay distinct.
    """
    pairs = [dict(part.split("=", 1) for part in folder.split("/") if "=" in part[1:]) for folder in folders]
    columns = {}
    for key in dict.fromkeys(key for found in pairs for key in found):
        for found, folder in zip(pairs, folders, strict=True):
            if key not in found:
                raise ValueError(
                    f"Some files are in {key}=... folders, but those in {folder or '.'!r} are not. Move them, or pass "
                    "only the partitioned files."
                )
        values = [None if found[key] == _HIVE_NULL else unquote(found[key]) for found in pairs]
        whole = all(value is None or re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value) for value in values)
        columns[unquote(key)] = pa.array(values, pa.string()).cast(pa.int64() if whole else pa.string())
    return columns


def exact_common_dtype(dtypes: Sequence[np.dtype[Any]]) -> np.dtype[Any] | None:
    """The dtype that holds every value of each of `dtypes`, if there is one."""
    common = np.result_type(*dtypes)
    rounds = common.kind == "f" and any(d.kind in "iu" and d.itemsize >= common.itemsize for d in dtypes)
    return None if rounds else common


def widened(a: Any, b: Any) -> Any:
    """The type that holds the values of both, or `None`."""
    if a == b or types.is_null(b):
        return a
    if types.is_null(a):
        return b
    if not (types.is_dictionary(a) and types.is_dictionary(b)) and (plain_type(a), plain_type(b)) != (a, b):
        return widened(plain_type(a), plain_type(b))
    if is_number(a) and is_number(b):
        common = exact_common_dtype([numpy_type(a), numpy_type(b)])
        return None if common is None or pa.bool_() in (a, b) else pa.from_numpy_dtype(common)
    if not _may_merge(a, b):
        return None
    try:
        return pa.unify_schemas([pa.schema([("", a)]), pa.schema([("", b)])], promote_options="permissive").types[0]
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return None


def _may_merge(a: Any, b: Any) -> bool:
    """PyArrow would also merge integers into floats, and fill a struct's missing fields with nulls."""
    if a.num_fields != b.num_fields or is_number(a) != is_number(b):
        return False
    if types.is_struct(a) and types.is_struct(b):
        return all(b.get_field_index(f.name) >= 0 and widened(f.type, b.field(f.name).type) is not None for f in a)
    return all(widened(a.field(i).type, b.field(i).type) is not None for i in range(a.num_fields))


def common_field(name: str, schemas: Sequence[tuple[Any, str]]) -> Any:
    """The field for a column, given each distinct schema and a file that has it."""
    field, origin = None, next(path for schema, path in schemas if schema.get_all_field_indices(name))
    for schema, path in schemas:
        found = schema.get_all_field_indices(name)
        if len(found) != 1:
            raise ValueError(
                f"{path!r} has {len(found) or 'no'} column{'s' * bool(found)} {name!r}"
                f"{'' if found else f', which {origin!r} has'}. Choose other columns, or leave that file out."
            )
        own = schema.field(found[0])
        kind = own.type if field is None else widened(field.type, own.type)
        if kind is None:
            assert field is not None
            raise ValueError(
                f"Column {name!r} is {own.type} in {path!r} but {field.type} in {origin!r}, and no type holds both "
                "exactly. Rewrite one of them, or leave the column out."
            )
        field = own if field is None else field.with_type(kind).with_nullable(field.nullable or own.nullable)
    return field
