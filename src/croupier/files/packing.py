"""A shuffle's Parquet rows as packed tables, so that spilling and gathering move whole records."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from croupier.files.vocabulary import Vocabulary, as_codes
from croupier.order.span import Indices
from croupier.order.windows import in_file_order
from croupier.rows.arrow_types import plain_type
from croupier.rows.records import PackedRows, RecordLayout, arrow_field
from croupier.rows.text_references import is_referenced
from croupier.runtime.budget import LoaderBudget, ShuffleBudget
from croupier.runtime.memory import FRESH, Allocator, Array, MappedPool
from croupier.runtime.regions import Arena, OutOfRoom
from croupier.sources.parquet.blocks import BlockReader
from croupier.sources.parquet.survey import Survey
from croupier.sources.parquet.targets import Target


class Packing:
    """A packing says how some columns are read and stored. One with a vocabulary is stored as its codes."""

    def __init__(self, schema: Any, vocabularies: Mapping[str, Vocabulary]) -> None:
        self.names, self.vocabularies, self._targets = schema.names, vocabularies, list[Target]()
        fields, loose = {}, {}
        for field in schema:
            # Views become plain text, which Parquet stores alike. So do categories that are too many for a vocabulary.
            kind, vocabulary = plain_type(field.type), vocabularies.get(field.name)
            if vocabulary is not None:
                self._targets.append(Target(as_codes(field), field.name, convert=vocabulary.codes))
                kind = pa.int32()
            else:
                self._targets.append(Target(field.with_type(kind), field.name))
            if not is_referenced(kind) and (own := arrow_field(kind, field.nullable)):
                fields[field.name] = own
            else:
                loose[field.name] = kind
        self.layout = RecordLayout(fields, loose, by_reference=False)

    def read(self, survey: Survey, sizes: Array, budget: ShuffleBudget) -> Iterator[Any]:
        """Yield all rows in their order as packed tables, given the bytes of each row group."""
        windows, pool = in_file_order(survey.rows, sizes, budget.table), MappedPool(2 * budget.table)
        reader = BlockReader([(survey, self._targets)], self.layout, windows, LoaderBudget(budget.memory), MappedPool())
        expected, limit = min(budget.table, int(sizes.sum())), 2 * budget.table + (1 << 20)
        try:
            for number, window in enumerate(windows):
                length = step = sum(stop - start for _, start, stop in window)
                start = 0
                while start < length:  # Rows that prove larger than their group's mean are read fewer at a time.
                    chosen = None if step == length else np.arange(length) // step == start // step
                    try:
                        tables = [reader.read(number, Arena(pool, expected, limit if step > 1 else None), chosen)]
                    except OutOfRoom:
                        step = 1 << (step - 1).bit_length() - 1
                    else:
                        start += step
                        yield tables.pop()
        finally:
            reader.close()


class UnpackingRows(PackedRows):
    """These are the rows of a packed table, whose `take` gives a table with the columns that were packed."""

    def __init__(self, packing: Packing, data: Any) -> None:
        super().__init__(packing.layout, data)
        self._packing = packing

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        columns = super().take(indices, allocator)
        columns |= {name: own.as_dictionary(columns[name]) for name, own in self._packing.vocabularies.items()}
        return pa.Table.from_arrays([columns[name] for name in self._packing.names], self._packing.names)
