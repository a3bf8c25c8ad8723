"""The bytes that row groups take in a shuffle, which holds each row's text in full."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.files.inputs import RECORD_BYTES
from croupier.kernels.cpu.parquet import tables as t
from croupier.rows.arrow_types import has_text, plain_type
from croupier.rows.text_references import text_bytes
from croupier.runtime.memory import Array
from croupier.sources.parquet.estimates import constant_width
from croupier.sources.parquet.groups import GroupReader, RowGroup
from croupier.sources.parquet.survey import Survey


def group_sizes(survey: Survey, schema: Any, coded: Collection[str]) -> Array:
    """Return each row group's bytes, if the `coded` columns are held as codes."""
    fields = [field.with_type(plain_type(field.type)) for field in schema]
    sizes = survey.sizes(
        pa.schema(fields), [4 if field.name in coded else constant_width(field.type) for field in fields]
    ).sizes
    texts = [field for field in fields if has_text(field.type) and field.name not in coded]

    def growth(group: RowGroup) -> int:
        reader = GroupReader(survey.columns, group)
        return sum(max(0, _growth(reader, field)) for field in texts)

    grown = np.array(survey.columns.files.each(growth, survey.groups), np.int64) if texts else 0
    return sizes + RECORD_BYTES * survey.rows + grown


def _growth(reader: GroupReader, field: Any) -> int:
    """Return how much larger a column's text is than its pages. Unless the footer says, its codes are read."""
    with reader.columns.files.naming(reader.file):
        if (nesting := reader.nesting(field)) is None:
            return sum(reader.rows * text_bytes(row, field.type) for row in reader.references(field, 0, 1, None))
        is_text = nesting.table[:, t.LEAF_TYPE] == t.BYTE_ARRAY
        raw, stated = reader.chunks[nesting.leaves][is_text][:, [t.CHUNK_RAW_SIZE, t.CHUNK_TEXT_SIZE]].T
        if (stated >= 0).all():
            return int((stated - raw).sum())
        cursor, size = reader.cursor(nesting.table), 0
        for array in reader.references(field, 0, reader.rows, cursor):
            size, leaves = size + text_bytes(array, field.type), cursor.leaves[is_text]
            if (leaves[:, t.LEAF_CODES] < leaves[:, t.LEAF_VALUES]).all() and t.HAS_PREFIXES not in stated:
                return size  # A writer that has given up on codes does not take them up again.
        return size - int(raw.sum())
