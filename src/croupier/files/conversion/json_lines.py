"""JSON Lines as tables. PyArrow's own inference would take text for times, and large integers for floats."""

import json
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as pj
from pyarrow import types

from croupier.files.conversion.base import EXACT_IN_FLOAT, FieldPath, Seen, Survey, Unfit
from croupier.files.text_inputs import bytes_of
from croupier.rows.arrow_types import offsets_of, types_in

_MOST_FIELDS, _MOST_DEPTH = 5000, 30
_KINDS = {bool: "bool", int: "int", float: "float", str: "text", list: "list", dict: "object"}
_WORDS = {"bool": "true or false", "int": "integers", "float": "fractions", "list": "lists", "object": "objects"}
_NO_FIELDS = pa.map_(pa.string(), pa.string())  # Parquet has no struct without fields, so `{}` becomes an empty map.
_LEAVE_OUT = "or leave it out with --columns (columns=)"


class JsonParser:
    def __init__(self, columns: list[str] | None) -> None:
        self._columns = columns

    def parse(self, records: Any, before: Survey) -> tuple[Any, Survey]:
        text, starts = bytes_of(records), offsets_of(records)[:-1]
        # Where PyArrow is told the types of text and of large integers, it need not be corrected.
        known = [field for field in _struct(before) if _is_hint(field.type)]
        all_objects = (np.frombuffer(text, np.uint8)[starts - starts[0]] == ord("{")).all()
        for hint in ([known, []] if known else [[]]) if all_objects else ():
            try:
                table = _read(text, len(records), pa.schema(hint), "infer")
                table = table.select([name for name in table.column_names if self._is_wanted(name)])
                survey = dict(entry for name in table.column_names for entry in _surveyed(table[name], (name,)))
                if any(types.is_timestamp(kind) for field in table.schema for kind in types_in(field.type)):
                    table = _read(text, len(records), pa.schema(_struct(survey)), "ignore")
                return table, survey
            except Unfit, _InDoubt:
                continue
        rows, not_finite = _loaded(records)
        schema = pa.schema(_struct(survey := self._surveyed_slowly(rows)))
        if not (not_finite and schema.names):
            return _read(text, len(records), schema, "ignore"), survey
        try:  # Python writes NaN and Infinity, which PyArrow's parser refuses.
            return pa.Table.from_pylist(rows, schema), survey
        except UnicodeError:
            raise Unfit("this has an escape that stands for no character. Repair or delete it") from None

    def _is_wanted(self, name: str) -> bool:
        return self._columns is None or name in self._columns

    def _surveyed_slowly(self, rows: list[dict[str, Any]]) -> Survey:
        """Look at each value in Python, whose integers are exact."""
        kinds, integers = defaultdict[FieldPath, set[str]](set), defaultdict[FieldPath, list[int]](lambda: [0])

        def note(value: Any, path: FieldPath) -> None:
            _check_limits(path, len(kinds))
            kinds[path].update(() if value is None else [_KINDS[type(value)]])
            if type(value) is int:
                integers[path].append(value)
            for key, inner in value.items() if type(value) is dict else ():
                note(inner, (*path, key))
            for inner in value if type(value) is list else ():
                note(inner, (*path, None))

        for value in rows:
            for name in filter(self._is_wanted, value):
                note(value[name], (name,))
        return {path: Seen(frozenset(own), min(integers[path]), max(integers[path])) for path, own in kinds.items()}

    def schema(self, survey: Survey) -> Any:
        return pa.schema(_struct(survey, _NO_FIELDS))

    def conformed(self, table: Any, schema: Any) -> Any:
        columns = [
            _conformed(
                table[field.name].combine_chunks() if table[field.name].num_chunks != 1 else table[field.name].chunk(0),
                field.type,
            )
            if field.name in table.column_names
            else pa.nulls(len(table), field.type)
            for field in schema
        ]
        return pa.Table.from_arrays(columns, schema=schema)


def _loaded(records: Any) -> tuple[list[dict[str, Any]], bool]:
    """Return the records as Python reads them, and whether any has NaN or an infinity."""
    rows, constants = [], list[str]()

    def constant(name: str) -> float:
        constants.append(name)
        return float(name)

    decoder = json.JSONDecoder(parse_constant=constant)
    for record in records.to_pylist():
        try:
            rows.append(decoder.decode(record.decode()))
        except UnicodeDecodeError:
            raise Unfit("this is not UTF-8. Save the file as UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise Unfit(f"this is not valid JSON ({getattr(error, 'msg', error)}). Repair or delete it") from None
        if type(rows[-1]) is not dict:
            raise Unfit("this is no JSON object, so it has no columns. Repair or delete it")
    return rows, bool(constants)


class _InDoubt(Exception):
    """Some floats are so large that they may have been integers."""


def _read(text: Any, count: int, schema: Any, others: str) -> Any:
    try:
        options = pj.ParseOptions(schema, unexpected_field_behavior=others)
        table = pj.read_json(pa.BufferReader(text), pj.ReadOptions(False, len(text) + 1), options)
        table.validate(full=True)
    except pa.ArrowException as error:
        raise Unfit(f"this cannot be read ({str(error).partition(' in row ')[0]:.300}). Repair or delete it") from None
    if len(table) != count and table.num_columns:
        raise Unfit("this is not one JSON object. Repair or delete it")
    return table if table.num_columns else pa.table({"": pa.nulls(count)}).select([])


def _is_hint(kind: Any) -> bool:
    leaves = {inner for inner in types_in(kind) if not inner.num_fields}
    return bool(leaves & {pa.string(), pa.uint64()}) and all(
        own == pa.string() or (types.is_primitive(own) and own != pa.null()) for own in leaves
    )


def _check_limits(path: FieldPath, fields: int) -> None:
    if len(path) > _MOST_DEPTH:
        raise Unfit(f"the field {path[0]!r} is nested more than {_MOST_DEPTH} deep. Store it as text, {_LEAVE_OUT}")
    if fields > _MOST_FIELDS:
        raise Unfit(
            f"there are more than {_MOST_FIELDS} fields, such as {_named(path)}. If its keys are data, store them as a "
            f"list of pairs, {_LEAVE_OUT}"
        )


def _surveyed(array: Any, path: FieldPath) -> Iterator[tuple[FieldPath, Seen]]:
    _check_limits(path, 0)
    kind, (least, most) = array.type, (0, 0)
    if types.is_integer(kind) or types.is_floating(kind):
        least, most = (value or 0 for value in pc.min_max(array).as_py().values())
    if types.is_floating(kind) and max(-least, most) >= EXACT_IN_FLOAT:
        raise _InDoubt
    name = {"int64": "int", "uint64": "int", "double": "float", "bool": "bool", "null": None}.get(str(kind), "text")
    name = "object" if types.is_struct(kind) else "list" if types.is_list(kind) else name
    yield path, Seen(frozenset(filter(None, [name])), *((min(0, least), max(0, most)) if name == "int" else ()))
    if name == "object":
        for field, inner in zip(kind, array.flatten(), strict=True):
            yield from _surveyed(inner, (*path, field.name))
    elif name == "list":
        yield from _surveyed(pc.list_flatten(array), (*path, None))


def _named(path: FieldPath) -> str:
    return f"{''.join('[]' if name is None else f'.{name}' for name in path)[1:]!r:.200}"


def _struct(survey: Survey, without_fields: Any = None) -> list[Any]:
    """Return the top-level fields that hold all of a survey's values."""
    children = defaultdict[FieldPath, list[Any]](list)
    for count, path in enumerate(survey, 1):
        _check_limits(path, count)
        children[path[:-1]].append(path[-1])

    def fields(path: FieldPath) -> list[Any]:
        return [pa.field(name, type_of((*path, name))) for name in children[path]]

    def type_of(path: FieldPath) -> Any:
        seen = survey.get(path, Seen())
        if seen.kinds == {"object"}:
            return pa.struct(fields(path)) if children[path] or without_fields is None else without_fields
        if seen.kinds == {"list"}:
            return pa.list_(type_of((*path, None)))
        return _leaf_type(seen, path)

    return fields(())


def _leaf_type(seen: Seen, path: FieldPath) -> Any:
    if seen.kinds in (set(), {"bool"}, {"text"}):
        return pa.null() if not seen.kinds else pa.bool_() if "bool" in seen.kinds else pa.string()
    if (kind := seen.number_type()) is not None:
        return kind
    widest = max(seen.least, seen.most, key=abs)
    if seen.kinds == {"int"} and seen.least >= -(2**63) and seen.most < 2**64:
        return pa.decimal128(20, 0)
    kinds = " and ".join(_WORDS.get(own, own) for own in sorted(seen.kinds))
    if seen.kinds <= {"int", "float"}:
        kinds += f", and no type of number would keep {widest!r:.60} exact"
    raise Unfit(f"the field {_named(path)} has {kinds}. Give it one type, such as text, {_LEAVE_OUT}")


def _conformed(array: Any, kind: Any) -> Any:
    if array.type == kind:
        return array
    if types.is_null(array.type):
        return pa.nulls(len(array), kind)
    mask = array.is_null() if array.null_count else None
    if kind == _NO_FIELDS:
        return pc.if_else(array.is_null(), pa.nulls(1, kind)[0], pa.scalar([], kind))
    if types.is_struct(kind):
        own = dict(zip(array.type.names, array.flatten(), strict=True))
        inner = [_conformed(own.get(field.name, pa.nulls(len(array))), field.type) for field in kind]
        return pa.StructArray.from_arrays(inner, fields=list(kind), mask=mask)
    if types.is_list(kind):
        return pa.ListArray.from_arrays(array.offsets, _conformed(array.values, kind.value_type), kind, mask=mask)
    return array.cast(kind)
