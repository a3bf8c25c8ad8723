"""Keeping the Parquet types that Arrow has no type for, such as INTERVAL, ENUM, or a TIME with a time zone.

PyArrow reads such a column as its plain values, and would write it so. Its annotation is copied into the new footer.
"""

from typing import Any

import pyarrow as pa

from croupier.sources.parquet import thrift
from croupier.sources.parquet.schema import Columns
from croupier.sources.storage import redacted

# The numbers of fields in parquet.thrift.
_SCHEMA = 2
_TYPE, _LENGTH, _NAME, _CHILDREN, _CONVERTED, _SCALE, _PRECISION, _LOGICAL = 1, 2, 4, 5, 6, 7, 8, 10
_ANNOTATION = (_CONVERTED, _SCALE, _PRECISION, _LOGICAL)
# These converted types say more than the Arrow type which they are read as.
_ENUM, _TIME_MILLIS, _TIME_MICROS, _BSON, _INTERVAL = 4, 7, 8, 20, 21
_BEYOND_ARROW = {thrift.varint(2 * converted) for converted in (_ENUM, _TIME_MILLIS, _TIME_MICROS, _BSON, _INTERVAL)}
# These logical types do not: STRING, MAP, LIST, DECIMAL, DATE, TIMESTAMP, INTEGER, UNKNOWN and FLOAT16.
_LOGICAL_IN_ARROW = {1, 2, 3, 5, 6, 8, 10, 11, 15}


def annotated(empty: Any, schema: Any, columns: Columns) -> Any:
    """Return `empty`, a Parquet file with `schema` and no rows, with the annotations that the inputs have."""
    footer = thrift.fields_of(thrift.parts_of(empty)[1])
    root, *elements = thrift.structs_in(footer[_SCHEMA][1])
    ours, wanted = _by_column(elements), dict[tuple[str, int], tuple[Any, str]]()
    for file in {id(file.layout): file for file in columns.files.files if any(file.group_rows)}.values():
        # PyArrow's copy of a footer has lost the types that it does not know.
        theirs = _by_column(thrift.structs_in(columns.files.read_again(file).schema)[1:])
        for name in theirs.keys() & ours.keys() - columns.files.partitions.keys():
            alike = list(map(_shape, theirs[name])) == list(map(_shape, ours[name]))
            alike = alike and file.layout.schema.field(name).type == schema.field(name).type
            for place, element in enumerate(theirs[name]):
                if alike and not _agree((first := wanted.setdefault((name, place), (element, file.path)))[0], element):
                    raise ValueError(
                        f"Column {name!r} has one Parquet type in {redacted(first[1])!r} and another in "
                        f"{redacted(file.path)!r}, so no type would be right for the output. Rewrite one of them."
                    )
                if not alike and element.get(_CONVERTED, (0, b""))[1] == thrift.varint(2 * _INTERVAL):
                    raise ValueError(
                        f"Column {name!r} of {redacted(file.path)!r} has an INTERVAL, which the output could not keep "
                        "there. Convert it to a number."
                    )
    for (name, place), (element, _) in wanted.items():
        for key in _ANNOTATION if _is_special(element) else ():
            ours[name][place].pop(key, None)
            ours[name][place] |= {key: element[key]} if key in element else {}
    footer[_SCHEMA] = footer[_SCHEMA][0], thrift.list_of([root, *elements])
    data = thrift.struct_of(footer)
    return pa.py_buffer(thrift.MAGIC + data + len(data).to_bytes(4, "little") + thrift.MAGIC)


def _by_column(elements: list[thrift.Fields]) -> dict[str, list[thrift.Fields]]:
    """Cut the elements of a schema, which are in depth-first order, into those of each column."""
    columns: dict[str, list[thrift.Fields]] = {}
    missing = 0
    for element in elements:
        if not missing:
            name, missing = element[_NAME][1], 1
            own = columns[name[thrift.number(name, 0)[1] :].decode(errors="replace")] = []
        own.append(element)
        missing += _shape(element)[0] - 1
    return columns


def _shape(element: thrift.Fields) -> tuple[int, ...]:
    """Return an element's number of children, its physical type, and the length of a type that has one."""
    children, kind, length = (
        thrift.number(element.get(key, (0, b"\0"))[1], 0)[0] >> 1 for key in (_CHILDREN, _TYPE, _LENGTH)
    )
    return (children,) if children else (0, kind, length * (kind == 7))


def _is_special(element: thrift.Fields) -> bool:
    if _LOGICAL in element:
        return not thrift.fields_of(element[_LOGICAL][1]).keys() <= _LOGICAL_IN_ARROW
    return _CONVERTED in element and element[_CONVERTED][1] in _BEYOND_ARROW


def _agree(a: thrift.Fields, b: thrift.Fields) -> bool:
    """Old writers give only the converted type, so the logical one counts only if both elements have it."""
    key = _LOGICAL if _LOGICAL in a and _LOGICAL in b else _CONVERTED
    return a.get(key) == b.get(key) or not (_is_special(a) or _is_special(b))
