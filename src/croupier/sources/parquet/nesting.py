"""Putting a column's Arrow array together from its leaves, whatever its lists and structs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.levels import nest
from croupier.rows.arrow_types import has_text, offset_type
from croupier.rows.text_references import reference_type
from croupier.runtime.memory import Allocator
from croupier.sources.parquet.errors import Damage, Unsupported
from croupier.sources.parquet.files import Layout
from croupier.sources.parquet.leaves import Decoded, leaf_row

_NEVER = 255  # No definition level is this high.
_NOTHING = np.empty(0, np.uint8)


class _Node(NamedTuple):
    """A node is a list, a struct or a leaf within a column's type."""

    kind: Any
    reference_kind: Any
    levels: tuple[int, int, int, int]
    """These are as the kernel `nest` takes them."""
    leaf: int
    """This is the first leaf under it, whose levels say where the node's slots are."""
    children: list[_Node]


class Nesting:
    """A nesting describes one column of a layout of files, as it is to be read."""

    def __init__(self, layout: Layout, field: Any, wanted: Any) -> None:
        """`field` is the files' own, but it may have text where they have a dictionary, or the other way round."""
        self.kind, self.has_text = field.type, has_text(field.type)
        self.is_as_wanted = reference_type(field.type) == reference_type(wanted)
        """This says whether its arrays need no converting to serve as those of the type `wanted`."""
        self.leaves = layout.leaves[field.name]
        self._rows: list[list[int]] = []
        columns = iter([layout.stored.column(leaf) for leaf in self.leaves])
        self._root = self._node(field, columns, 0, 0, 0)
        if next(columns, None) is not None:
            raise Unsupported(f"the nesting of column {field.name!r}")
        self.table = np.array(self._rows, np.int64)

    def _node(self, field: Any, columns: Iterator[Any], depth: int, slot: int, level: int) -> _Node:
        kind, level, leaf = getattr(field.type, "storage_type", field.type), level + field.nullable, len(self._rows)
        if types.is_struct(kind) and kind.num_fields:
            return _Node(
                kind,
                reference_type(kind),
                (depth, slot, level, _NEVER),
                leaf,
                [self._node(f, columns, depth, slot, level) for f in kind],
            )
        if kind.num_fields:
            child = self._node(kind.field(0), columns, depth + 1, level + 1, level + 1)
            return _Node(kind, reference_type(kind), (depth, slot, level, level + 1), leaf, [child])
        column = next(columns, None)
        if column is None or (column.max_repetition_level, column.max_definition_level) != (depth, level):
            raise Unsupported(f"the nesting of field {field.name!r}")
        self._rows.append(leaf_row(self.leaves[leaf], column, kind, slot))
        if types.is_dictionary(kind) and column.physical_type != "BYTE_ARRAY":
            raise Unsupported(f"the categories of field {field.name!r}")
        return _Node(kind, reference_type(kind), (depth, slot, level, _NEVER), leaf, [])

    def array(self, decoded: Decoded, rows: int, allocator: Allocator) -> Any:
        """Return the array, with text by reference, for `rows` rows that were decoded with their levels."""
        return _array(self._root, decoded, rows, allocator)


def _array(node: _Node, decoded: Decoded, count: int, allocator: Allocator) -> Any:
    (depth, slot_level, valid_level, _), leaf, kind = node.levels, decoded.leaves[node.leaf], node.reference_kind
    is_list = bool(node.children) and not types.is_struct(kind)
    may_be_null = (valid_level > slot_level or types.is_dictionary(kind)) and leaf[t.LEAF_VALUES] < leaf[t.LEAF_ENTRIES]
    room = np if types.is_fixed_size_list(kind) else allocator
    offsets = room.empty((count + 1,), offset_type(kind)) if is_list else _NOTHING.view(np.int32)
    flags = np.empty(count, np.uint8) if may_be_null else _NOTHING
    slots, elements = leaf[t.LEAF_ENTRIES], 0
    if is_list or leaf[t.LEAF_VALUES] < slots or depth < leaf[t.LEAF_REPETITION]:
        repetitions, definitions = (decoded.levels(node.leaf, own) for own in (t.LEAF_REPETITIONS, t.LEAF_DEFINITIONS))
        slots, elements = nest(repetitions, definitions, node.levels, offsets, flags)
    if slots != count or elements >= 2**31:
        raise Damage("the fields of a column do not have the same rows")
    valid = pa.py_buffer(np.packbits(flags, bitorder="little")) if may_be_null and not flags.all() else None
    if not node.children:
        return decoded.array(node.leaf, node.kind, count, valid)
    children = [_array(child, decoded, elements if is_list else count, allocator) for child in node.children]
    if not is_list:
        return pa.Array.from_buffers(kind, count, [valid], children=children)
    offsets[-1] = elements
    if types.is_map(node.kind):  # Its entries have the names that `reference_type` gives them.
        children = [pa.Array.from_buffers(kind.value_type, elements, [None], children=children[0].flatten())]
    if types.is_fixed_size_list(kind) and valid is None and (np.diff(offsets) == kind.list_size).all():
        return pa.Array.from_buffers(kind, count, [None], children=children)
    if types.is_fixed_size_list(kind) and not elements:  # PyArrow pads null lists with the first element, unchecked.
        children = [pa.nulls(1, kind.value_type)]
    lists = pa.list_(kind.value_field) if types.is_fixed_size_list(kind) else kind
    array = pa.Array.from_buffers(lists, count, [valid, pa.py_buffer(offsets)], children=children)
    return array if lists is kind else array.cast(kind)
