"""Reading a scan's rows in their order, as Arrow tables."""

import contextlib
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from croupier.order.span import Span, Then
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import FRESH
from croupier.runtime.regions import RESERVE, Arena
from croupier.scans.base import Source
from croupier.scans.choices import Section
from croupier.scans.windows import Layout, is_mixed

_MEMORY, _TABLE_BYTES = 1 << 28, 1 << 26


def tables_of(sources: list[Source], sections: list[Section], most: int = sys.maxsize) -> Iterator[Any]:
    """Yield up to `most` rows, a bounded part at a time. There is at least one table."""
    reach = [choice for section in sections for choice in section]
    windows = Layout(sources, reach, is_mixed(sections), _MEMORY).epoch(sections, None)
    firsts = list(itertools.accumulate(windows.lengths, initial=0))
    numbers = [number for number, length in enumerate(windows.lengths) if length and firsts[number] < most]
    decoder = sources[0].decoder(sources, "arrow")
    with contextlib.closing(decoder.reader(windows.blocks(numbers) or [[]], LoaderBudget(_MEMORY))) as reader:
        if not numbers:
            yield _table(reader.read(0, Arena(FRESH, 0, None)).take(np.empty(0, np.int64)))
        for turn, number in enumerate(numbers):
            contents, length = windows.contents(number), min(windows.lengths[number], most - firsts[number])
            kept, places = contents.rows()
            rows, order = reader.read(turn, Arena(RESERVE, windows.size, None), kept), contents.order(None)
            step = max(1, _TABLE_BYTES // (rows.row_bytes + 8))
            for start in range(0, length, step):
                yield _table(rows.take(Span(Then(order, places), start, min(step, length - start))))
            del rows


def _table(columns: dict[str, Any]) -> Any:
    import pyarrow as pa

    def as_arrow(values: Any) -> Any:
        if not isinstance(values, np.ndarray):
            return values
        array = pa.array(values.reshape(-1))
        for size in reversed(values.shape[1:]):
            array = pa.FixedSizeListArray.from_arrays(array, size)
        return array

    return pa.table({name: as_arrow(values) for name, values in columns.items()})


def read_table(sources: list[Source], sections: list[Section], most: int = sys.maxsize) -> Any:
    import pyarrow as pa

    return pa.concat_tables(tables_of(sources, sections, most))


def value_counts(sources: list[Source], sections: list[Section]) -> tuple[Any, Any]:
    """Return the distinct values in a scan's only column, or in its lists, and their counts. Nulls are left out.

    Values other than floats are sorted.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    from croupier.rows.arrow_types import plain_type
    from croupier.rows.numeric import element_type

    def merged(parts: list[Any]) -> Any:
        table = pa.Table.from_struct_array(pa.concat_arrays(parts))
        values, counts = table.group_by("values").aggregate([("counts", "sum")]).select(["values", "counts_sum"])
        return pa.StructArray.from_arrays([values.combine_chunks(), counts.combine_chunks()], ["values", "counts"])

    parts: list[Any] = []
    for table in tables_of(sources, sections):
        if table.num_columns != 1 or element_type(table.schema.types[0]).num_fields:
            raise ValueError(
                "unique takes a scan with one column, of plain values or lists of them, but this has "
                f"{[f'{field.name}: {field.type}' for field in table.schema][:9]}. Name one, as in "
                "scan_parquet(paths, columns=['user'])."
            )
        values = table[0].combine_chunks()
        while (values := getattr(values, "storage", values)).type.num_fields == 1:
            values = values.flatten()
        parts.append(values.cast(plain_type(values.type)).drop_null().value_counts())
        if sum(map(len, parts)) > 3 * len(parts[0]):
            parts = [merged(parts)]
    values, counts = merged(parts).flatten()
    order = np.arange(len(values)) if pa.types.is_floating(values.type) else pc.sort_indices(values)
    return values.take(order).to_numpy(False, True), counts.take(order).to_numpy(False, True)
