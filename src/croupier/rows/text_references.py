"""Arrow arrays whose text is held by reference, as the address of each value in memory that someone else keeps alive.

In such an array each text is an int64, a map is a list of structs, and an extension type is its storage.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.kernels.cpu import references as kernels
from croupier.rows.arrow import Overflow
from croupier.rows.arrow_types import (
    as_int64_array,
    is_list,
    is_text,
    offset_type,
    offsets_of,
    own_values,
    plain_type,
    storage,
    view_of,
)
from croupier.rows.numeric import validity
from croupier.runtime.memory import Allocator, Array, address
from croupier.runtime.regions import Arena
from croupier.runtime.threads import parallel_ranges

REFERENCE = np.dtype(np.int64)
_BYTE = np.dtype(np.uint8)


def is_referenced(kind: Any) -> bool:
    """Return whether values of a type are text that is held by reference. A dictionary's are held as codes."""
    return not types.is_dictionary(kind) and is_text(plain_type(kind))


def reference_type(kind: Any) -> Any:
    kind = getattr(kind, "storage_type", kind)
    if is_referenced(kind):
        return pa.int64()
    if types.is_map(kind):
        entry = [("key", reference_type(kind.key_type)), ("value", reference_type(kind.item_type))]
        return pa.list_(pa.struct(entry))
    fields = [pa.field(kind.field(i).name, reference_type(kind.field(i).type)) for i in range(kind.num_fields)]
    if types.is_struct(kind):
        return pa.struct(fields)
    if types.is_large_list(kind) or types.is_large_list_view(kind):
        return pa.large_list(fields[0])
    return pa.list_(fields[0], getattr(kind, "list_size", -1)) if fields else kind


def _rebuilt(array: Any, own: Any, kind: Any, leaf: Callable[[Any, Any], Any], as_references: bool) -> Any:
    """Return an array like this one, with `leaf` applied to each text. `own` is its type with the text in it."""
    array, inner = storage(array), getattr(own, "storage_type", own)
    if inner is not own and not as_references:
        return pa.ExtensionArray.from_storage(own, _rebuilt(array, inner, inner, leaf, False))
    if not inner.num_fields:
        return leaf(array, inner) if is_referenced(inner) else array
    if types.is_list_view(array.type) or types.is_large_list_view(array.type):
        array = array.cast(
            pa.large_list(array.type.value_field)
            if offset_type(kind).itemsize == 8
            else pa.list_(array.type.value_field)
        )
    parts = [array.field(i) for i in range(inner.num_fields)] if types.is_struct(inner) else [own_values(array)]
    children = [_rebuilt(p, inner.field(i).type, kind.field(i).type, leaf, as_references) for i, p in enumerate(parts)]
    valid = np.packbits(validity(array), bitorder="little") if array.null_count and array.offset else None
    buffers = [array.buffers()[0] if valid is None else pa.py_buffer(valid)] if array.null_count else [None]
    if is_list(array.type) or types.is_map(array.type):
        offsets = offsets_of(array)
        buffers.append(pa.py_buffer(offsets - offsets[0] if offsets[0] else offsets))
        if types.is_list_view(kind) or types.is_large_list_view(kind):
            buffers.append(pa.py_buffer(np.diff(offsets)))
    return pa.Array.from_buffers(kind, len(array), buffers, children=children)


def references_in(array: Any) -> Array:
    """Return the references of an array that has nothing else, with 0 for a null."""
    references = view_of(array, REFERENCE)
    return references * validity(array) if array.null_count else references


def _with_references(array: Any, references: Array) -> Any:
    valid = pa.py_buffer(np.packbits(references != 0, bitorder="little")) if array.null_count else None
    return as_int64_array(references, valid)


def by_reference(array: Any, allocator: Allocator) -> Any:
    """Return an array with its text copied to memory from `allocator`, which must keep that alive."""

    def refer(text: Any, kind: Any) -> Any:
        text, references = text.cast(plain_type(kind)), np.empty(len(text), REFERENCE)
        offsets = offsets_of(text).astype(np.int64)
        room = allocator.empty((4 * len(text) + int(offsets[-1] - offsets[0]) + 2 * kernels.SLACK,), _BYTE)
        kernels.add_lengths(offsets, getattr(text.buffers()[2], "address", 0), address(room), references)
        return _with_references(text, references * validity(text) if text.null_count else references)

    return _rebuilt(array, array.type, reference_type(array.type), refer, True)


def keep_text(references: Array, arena: Arena) -> None:
    """Copy the values that lie outside an arena into it, and change their references in place."""
    if size := kernels.move_text(references, kept := arena.ranges, 0):
        kernels.move_text(references, kept, address(arena.empty((size + kernels.SLACK,), _BYTE)))


def with_text_in(array: Any, kind: Any, arena: Arena) -> Any:
    """Return an array of references, to values of the type `kind`, that needs no memory outside an arena."""

    def keep(leaf: Any, _: Any) -> Any:
        references = references_in(leaf)
        if not arena.has(address(references)):
            references, elsewhere = arena.empty((len(leaf),), REFERENCE), references
            references[:] = elsewhere
        keep_text(references, arena)
        return _with_references(leaf, references)

    return _rebuilt(array, kind, array.type, keep, True)


def text_bytes(array: Any, kind: Any) -> int:
    """Return the bytes of the text, in values of the type `kind`, that an array of references stands for."""
    sizes = []

    def measure(leaf: Any, _: Any) -> Any:
        sizes.append(kernels.move_text(references_in(leaf), np.empty((0, 2), np.int64), 0))
        return leaf

    _rebuilt(array, kind, array.type, measure, True)
    return sum(sizes)


def resolved(array: Any, kind: Any, allocator: Allocator) -> Any:
    """Return the array of the type `kind` that an array of references stands for."""
    if array.type == kind:
        return array

    def resolve(leaf: Any, own: Any) -> Any:
        return texts([references_in(leaf)], [own], allocator, bool(leaf.null_count))[0]

    return _rebuilt(array, kind, kind, resolve, False)


@lru_cache
def _layout_of(kind: Any) -> tuple[Any, int]:
    """Return the plain type of some text, and the size of its offsets."""
    return (plain := plain_type(kind)), offset_type(plain).itemsize


def texts(columns: Sequence[Array], kinds: Sequence[Any], allocator: Allocator, nullable: bool = True) -> list[Any]:
    """Return the Arrow arrays that some columns of references, all of one length, stand for."""
    count, plain = len(columns[0]), list(map(_layout_of, kinds))
    offsets = allocator.several([(count + 1) * size for _, size in plain])
    table = np.array([[address(c), address(o), p[1], 0, 0, 0] for c, o, p in zip(columns, offsets, plain, strict=True)])
    kernels.measure_text(table, count)
    sizes, nulls = table[:, kernels.BYTES :].T.tolist()
    if any(size >= 2**31 and own == 4 for size, (_, own) in zip(sizes, plain, strict=True)):
        raise Overflow
    values = allocator.several([size + kernels.SLACK for size in sizes])
    table[:, kernels.TEXT] = list(map(address, values))
    parallel_ranges(lambda a, b: kernels.copy_text(table[a:b], count), len(table), sum(sizes) / len(table) / 8)
    arrays = []
    for i, kind in enumerate(kinds):
        valid = pa.py_buffer(np.packbits(columns[i] != 0, bitorder="little")) if nulls[i] and nullable else None
        buffers = [valid, pa.py_buffer(offsets[i]), pa.py_buffer(values[i][: sizes[i]])]
        array = pa.Array.from_buffers(plain[i][0], count, buffers)
        arrays.append(array if plain[i][0] == kind else array.cast(kind))
    return arrays
