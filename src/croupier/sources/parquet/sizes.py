"""`decoded_bytes` of a row group's column, worked out from the size statistics in its footer."""

import re
from collections import deque
from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import types

from croupier.rows.arrow_types import fixed_width, is_list, is_text, plain_type
from croupier.sources.parquet import thrift

# Orders depend on these figures, and other writers have got them wrong. So has this one, for DELTA_BYTE_ARRAY.
_TRUSTED_WRITER = re.compile(r"parquet-cpp-arrow version [2-9]\d\.")

_CHUNK: thrift.Plan = {16: "statistics"}
_STATISTICS: thrift.Plan = {1: "text", 2: "repetitions", 3: "definitions"}


class _Leaf(NamedTuple):
    text: int | None
    """The bytes of all its strings."""
    repetitions: list[int]
    definitions: list[int]
    """How many values have each level."""


class _Unknown(Exception):
    pass


def has_sizes(footer: Any) -> bool:
    return bool(_TRUSTED_WRITER.match(footer.created_by or ""))


class StatedSizes:
    """The size statistics of a file that `has_sizes`."""

    def __init__(self, footer: Any) -> None:
        footer.write_metadata_file(sink := pa.BufferOutputStream())
        self._data, self._columns = thrift.parts_of(sink.getvalue())[1], footer.num_columns
        found: thrift.Spans = []
        thrift.walk(self._data, 0, thrift.STRUCT, {4: {1: {3: _CHUNK}}}, found)
        starts = [start for entry, start, _ in found if entry == "statistics"]
        self._starts = starts if len(starts) == footer.num_row_groups * self._columns else None

    def size(self, group: int, rows: int, field: Any, leaves: list[int]) -> int | None:
        """For a field of the file's own schema, or `None` if the statistics do not settle it."""
        if self._starts is None:
            return None
        try:
            return _size(field, rows, 0, 0, deque(self._leaf(self._starts[group * self._columns + i]) for i in leaves))
        except _Unknown:
            return None

    def _leaf(self, start: int) -> _Leaf:
        found: thrift.Spans = []
        thrift.walk(self._data, start, thrift.STRUCT, _STATISTICS, found)
        at = {name: start for name, start, _ in found}
        levels = (thrift.counts(self._data, at[name]) if name in at else [] for name in ("repetitions", "definitions"))
        return _Leaf(thrift.number(self._data, at["text"])[0] >> 1 if "text" in at else None, *levels)


def _size(field: Any, length: int, repetition: int, definition: int, leaves: deque[_Leaf]) -> int:
    """The bytes of `length` values of a field, whose parent has the given levels. It uses up its own leaves."""
    kind, definition = plain_type(getattr(field.type, "storage_type", field.type)), definition + field.nullable
    if types.is_struct(kind):
        return sum(_size(child, length, repetition, definition, leaves) for child in kind)
    if is_list(kind) or types.is_map(kind):
        _, repetitions, definitions = leaves[0]
        if not (repetitions and definitions):
            raise _Unknown
        # Each value that is defined this deep starts an element, unless it goes on with a list further in.
        elements = sum(definitions[definition + 1 :]) - sum(repetitions[repetition + 2 :])
        return 8 * length + _size(kind.field(0), elements, repetition + 1, definition + 1, leaves)
    text, _, definitions = leaves.popleft()
    if kind.num_fields or len(definitions) not in (0, definition + 1):
        raise _Unknown
    if not is_text(kind):
        return length * (fixed_width(kind) or 1)
    # Under a null parent, a dictionary that cannot be null itself is read as its first entry.
    if text is None or (definition and types.is_dictionary(field.type) and not field.nullable):
        raise _Unknown
    return 8 * length + text
