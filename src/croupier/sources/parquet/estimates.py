"""What the window rule is told about row groups, from their footers alone. Stored states depend on all of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from croupier.kernels.cpu.parquet import tables as t
from croupier.order.windows import GroupSizes
from croupier.rows.arrow_types import fixed_width, is_number, plain_type
from croupier.runtime.memory import Array
from croupier.sources.parquet.schema import Columns

_REFERENCE_BYTES = _OFFSET_BYTES = 8


def constant_width(kind: Any) -> int | None:
    """Return the decoded bytes of each value, if all have the same."""
    if isinstance(kind, pa.BaseExtensionType):
        return constant_width(kind.storage_type)
    if types.is_fixed_size_list(kind):
        inner = constant_width(kind.value_type)
        return None if inner is None else inner * kind.list_size
    return 1 if types.is_boolean(kind) or types.is_null(kind) else fixed_width(kind) or None


def _leaf_types(kind: Any) -> list[Any]:
    kind = getattr(kind, "storage_type", kind)
    return [leaf for i in range(kind.num_fields) for leaf in _leaf_types(kind.field(i).type)] or [plain_type(kind)]


class Estimator:
    """An estimator works out the figures for some columns. One with a width counts as that many bytes for each row."""

    def __init__(self, columns: Columns, schema: Any, widths: Sequence[int | None]) -> None:
        self._columns, self._fields = columns, list(zip(schema, widths, strict=True))
        self._weights: dict[Any, tuple[int, Array]] = {}

    def sizes(self, groups: list[tuple[int, list[int]]], rows: Array, stored_rows: Array) -> GroupSizes:
        """`groups` has the numbers of row groups by file. Of each one's `stored_rows`, only `rows` pass the filter."""
        files, figures = self._columns.files, [np.empty((0, 4), np.int64)]
        batches: list[tuple[int, Array, list[Array]]] = []  # Files that are alike are worked on together.
        for (number, own), chunks in zip(groups, files.all_chunks([number for number, _ in groups]), strict=True):
            row_bytes, weights = self._weights_for(number)
            if not batches or batches[-1][1] is not weights or len(batches[-1][2]) > 256:
                figures += [_figures(*batch) for batch in batches]
                batches = [(row_bytes, weights, [])]
            batches[-1][2].append(chunks[own][:, weights[0]])
        row_bytes, variable, waste, slow = np.concatenate(figures + [_figures(*batch) for batch in batches]).T
        passing = (variable.astype(object) * rows // stored_rows).astype(np.int64)
        return GroupSizes(rows, np.maximum(rows, rows * row_bytes + passing), waste, slow)

    def _weights_for(self, number: int) -> tuple[int, Array]:
        """Return a file's fixed bytes for each row, and a column for each of its leaves that is read.

        That has the leaf's number, the bytes for each of its values, and whether it is text, is slow, and is flagged
        always or only if it may have nulls.
        """
        layout = self._columns.files.files[number].layout
        if (key := (id(layout), self._columns.blank_in(number))) not in self._weights:
            row_bytes, leaves = 0, []
            for field, width in self._fields:
                stored = self._columns.is_stored(number, field.name)
                row_bytes += width if width is not None else 0 if stored else _REFERENCE_BYTES
                kinds = _leaf_types(layout.schema.field(field.name).type) if stored else []
                for leaf, kind in zip(layout.leaves.get(field.name, ()), kinds, strict=False):
                    column = layout.stored.column(leaf)
                    text, lists = column.physical_type == "BYTE_ARRAY", column.max_repetition_level
                    each = 0 if width is not None else constant_width(kind) or _REFERENCE_BYTES
                    row_bytes += _OFFSET_BYTES * lists * (width is None)
                    flagged = column.max_definition_level and not (lists or text or types.is_floating(kind))
                    flags = flagged and not is_number(kind), flagged and is_number(kind)
                    leaves.append((leaf, each, text and width is None, text or lists > 0, *flags))
            self._weights[key] = row_bytes, np.array(leaves, np.int64).reshape(-1, 6).T
        return self._weights[key]


def _figures(row_bytes: int, weights: Array, tables: list[Array]) -> Array:
    """Return for each of some row groups its bytes for each row, its other bytes, its waste, and its slow waste."""
    chunks, (_, each, text, slow, always_flagged, flagged) = np.concatenate(tables), weights
    raw, pages, coded = chunks[..., t.CHUNK_RAW_SIZE], chunks[..., t.CHUNK_PAGES], chunks[..., t.CHUNK_CODED_PAGES]
    dictionary = (raw * (chunks[..., t.CHUNK_DICTIONARY_SIZE] / chunks[..., t.CHUNK_SIZE])).astype(np.int64)
    waste = (raw - dictionary) // pages + np.where(coded < 0, dictionary, dictionary * coded // pages)
    flags = always_flagged.sum() + (chunks[..., t.CHUNK_NULLS] != 0) @ flagged
    variable = chunks[..., t.CHUNK_VALUES] @ each + raw @ text
    return np.column_stack([row_bytes + 2 * -(-flags // 8), variable, waste.sum(axis=1), waste @ slow])
