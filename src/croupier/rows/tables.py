"""Arrow tables and record batches."""

import contextlib
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from croupier.order.span import Indices, index_array
from croupier.rows.arrow import SMALL_ROWS, ArrowRows, Overflow, checked_take, is_small
from croupier.rows.base import Rows, no_column
from croupier.rows.layout import each_column
from croupier.runtime.memory import FRESH, Allocator
from croupier.runtime.properties import cached_property


class TableRows(Rows):
    pure = True

    def __init__(self, data: Any) -> None:
        self.data, self.length, self.leaves = data, data.num_rows, data.num_columns

    @cached_property
    def _columns(self) -> list[ArrowRows]:
        return [ArrowRows(column) for column in self.data.columns]

    @cached_property
    def row_bytes(self) -> int:
        return sum(column.row_bytes for column in self._columns)

    def take(self, indices: Indices, allocator: Allocator = FRESH) -> Any:
        data, indices = self.data, index_array(indices)
        if not self.leaves:
            return type(data).from_arrays([pa.nulls(len(indices))], [""], metadata=data.schema.metadata).select([])
        # PyArrow joins a column's chunks before it takes from them.
        if not allocator.budgeted and self.length <= max(SMALL_ROWS, len(indices)) and is_small(data, len(indices)):
            with contextlib.suppress(pa.ArrowNotImplementedError, Overflow):
                return checked_take(data, indices)
        columns = each_column(lambda column: column.take(indices, allocator), self._columns, len(indices))
        return type(data).from_arrays(columns, schema=data.schema)

    def row(self, index: int) -> Any:
        return self.data.slice(index, 1).to_pylist()[0]

    def each(self) -> Iterable[Any]:
        return self.data.to_pylist()

    def part(self, start: int, stop: int) -> Any:
        return self.data.slice(start, stop - start)

    def join(self, parts: list[Any], allocator: Allocator = FRESH) -> Any:
        if isinstance(self.data, pa.Table):
            return pa.concat_tables(parts)
        return pa.concat_batches(parts)

    def chain(self, parts: list[Rows]) -> Rows | None:
        tables = all(type(part) is TableRows and isinstance(part.data, pa.Table) for part in parts)
        return TableRows(pa.concat_tables([part.data for part in parts])) if tables else None

    def column(self, key: Any) -> Rows:
        if key not in self.data.schema.names:
            raise no_column(key, self.data.schema.names)
        return ArrowRows(self.data.column(key))

    def numeric(self, name: str) -> Any:
        names = self.data.schema.names
        if len(set(names)) < len(names):
            raise ValueError(
                f"Column {max(names, key=names.count)!r} occurs twice, so a dict would lose one. Rename it."
            )
        return {name: column.numeric(name) for name, column in zip(names, self._columns, strict=True)}

    def nbytes(self) -> int:
        return sum(column.nbytes() for column in self._columns)

    def signature(self) -> str:
        fields = (f"{field.name!r}: {field.type}{'' if field.nullable else ' not null'}" for field in self.data.schema)
        return f"Arrow {type(self.data).__name__} with columns {', '.join(fields)}"
