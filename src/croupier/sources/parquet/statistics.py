"""What a footer's statistics say about a column of plain values."""

from typing import Any, NamedTuple

import pyarrow as pa
from pyarrow import types

from croupier.rows.arrow_types import plain_type
from croupier.sources.parquet.files import ParquetFile


class Bounds(NamedTuple):
    """Bounds are a column's statistics in each row group of a file. NaN is a value that lies outside any bounds."""

    least: Any
    most: Any
    """Both are Arrow arrays of the column's type, with a null where the statistics give no bound."""
    has_nulls: list[bool]
    has_values: list[bool]
    """Both are true wherever the statistics leave room for it."""


def bounds_of(file: ParquetFile, footer: Any, path: tuple[str, ...]) -> Bounds | None:
    """Return the bounds of a column, or of a field in structs. Anything else, such as a list, has none."""
    if file.layout.paths.count(path) != 1:
        return None
    leaf, kind = file.layout.paths.index(path), file.layout.schema.field(path[0]).type
    column = file.layout.stored.column(leaf)
    for name in path[1:]:
        kind = kind.field(name).type if types.is_struct(kind) else pa.null()
    if column.max_repetition_level or types.is_null(kind) or isinstance(kind, pa.BaseExtensionType):
        return None
    kind, ends, has_nulls, has_values = plain_type(kind), [], [], []
    for group, rows in enumerate(file.group_rows):
        statistics = footer.row_group(group).column(leaf).statistics
        nulls = statistics.null_count if statistics is not None and statistics.has_null_count else None
        has_nulls.append(nulls != 0)
        has_values.append(nulls != rows)
        ends.append(_ends(statistics, kind) if column.physical_type != "INT96" else pa.nulls(2, kind))
    both = pa.concat_arrays(ends) if ends else pa.nulls(0, kind)
    return Bounds(both[::2], both[1::2], has_nulls, has_values)


def _ends(statistics: Any, kind: Any) -> Any:
    try:
        if statistics is not None and statistics.has_min_max:
            if types.is_temporal(kind):  # Python's own times have too few digits, and too few years.
                return pa.array([statistics.min_raw, statistics.max_raw], f"int{kind.bit_width}").view(kind)
            if statistics.min <= statistics.max:
                return pa.array([statistics.min, statistics.max], kind)
    except ValueError, TypeError, pa.ArrowException:  # Such as text that was cut short within a character.
        pass
    return pa.nulls(2, kind)
