"""The tree of a PyArrow expression. PyArrow shows it only in the form in which it pickles one."""

import ctypes
from collections.abc import Iterator
from typing import Any, NamedTuple

import pyarrow as pa

from croupier.rows.arrow_types import capsule_pointer

Path = tuple[str, ...]
"""A path is the names that lead to a column, or to a field within one."""


class Call(NamedTuple):
    """This is a function's call. Each argument is another call, an Arrow scalar, or the `Path` of a field."""

    function: str
    arguments: list[Any]
    options: Any = None


def tree_of(expression: Any) -> Any:
    """Return the root of an expression's tree, or `None` if this PyArrow does not store it in the known way."""
    try:
        literals = pa.ipc.open_file(expression.__reduce__()[1][0]).get_batch(0)
        entries = _metadata(literals.schema)
        tree = _node(*next(entries), entries, literals)
        return tree if next(entries, None) is None else None
    except pa.ArrowException, LookupError, TypeError, ValueError, StopIteration:
        return None


def fields_in(node: Any) -> set[Path]:
    if isinstance(node, Call):
        return set().union(*map(fields_in, node.arguments))
    return {node} if type(node) is tuple else set()


def _node(key: str, value: str, entries: Iterator[tuple[str, str]], literals: Any) -> Any:
    if key in ("literal", "options"):
        return literals.column(int(value))[0]
    if key == "field_ref":
        return (value,)
    if key == "nested_field_ref":
        return tuple([next(entries)[1] for _ in range(int(value))])
    if key != "call":
        raise ValueError(key)
    call = Call(value, [])
    while (entry := next(entries))[0] != "end":
        node = _node(*entry, entries, literals)
        call = (
            call._replace(options=node) if entry[0] == "options" else call._replace(arguments=[*call.arguments, node])
        )
    return call


def _metadata(schema: Any) -> Iterator[tuple[str, str]]:
    """Return a schema's metadata through Arrow's C interface, since a dict would lose the keys that repeat."""
    capsule = schema.__arrow_c_schema__()
    at = (ctypes.c_size_t * 3).from_address(capsule_pointer(capsule, b"arrow_schema"))[2]
    if not at:
        return iter(())
    count, at, texts = ctypes.c_int32.from_address(at).value, at + 4, []
    for _ in range(2 * count):
        size = ctypes.c_int32.from_address(at).value
        texts.append(ctypes.string_at(at + 4, size).decode())
        at += 4 + size
    return zip(texts[::2], texts[1::2], strict=True)
