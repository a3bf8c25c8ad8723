"""Parquet files as the source of a scan."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from croupier.order.masks import mask_between, rows_ranked
from croupier.order.seeds import fingerprint
from croupier.order.windows import GroupSizes
from croupier.rows.arrow_types import plain_type
from croupier.rows.numeric import filled
from croupier.runtime.memory import Array
from croupier.runtime.properties import cached_property
from croupier.sources.parquet.alike import alike_columns
from croupier.sources.parquet.damage import damaged_rows
from croupier.sources.parquet.decoder import ParquetDecoder
from croupier.sources.parquet.groups import GroupReader
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.selection import Selection
from croupier.sources.parquet.survey import Survey
from croupier.sources.storage import redacted


class ParquetSource:
    """This is a `Source`: some columns of a set of Parquet files, and the rows that pass a filter."""

    def __init__(self, columns: Columns, selection: Selection, expression: Any = None) -> None:
        self.columns, self.selection, self.schema, self.filter = columns, selection, selection.schema, None
        if expression is not None:
            from croupier.sources.parquet.filters import Filter  # PyArrow's compute functions are slow to import.

            self.filter = Filter(expression, columns)

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.columns, self.filter)

    @property
    def rows(self) -> Array:
        return self.survey.rows

    @property
    def stored_rows(self) -> Array:
        return self.survey.stored_rows

    @cached_property
    def groups(self) -> GroupSizes:
        fields, widths = zip(*self.selection.widths(), strict=True)
        return self.survey.sizes(pa.schema(fields), widths)

    def decoder(self, sources: Sequence[ParquetSource], form: str) -> ParquetDecoder:
        for source in sources:
            source.columns.check_chunks(source.schema.names)
        nullable = [source.survey.nullable(source.selection.null_checks(form)) for source in sources]
        columns = alike_columns([source.selection for source in sources], nullable, form)
        return ParquetDecoder([source.survey for source in sources], columns)

    def check_alike(self, sources: Sequence[ParquetSource]) -> dict[str, Any]:
        columns = alike_columns([source.selection for source in sources], [frozenset()] * len(sources), "arrays")[0]
        return {column.name: column.delivered for column in columns}

    def list_counts(self, column: str) -> Array:
        return self.survey.list_counts(self.selection.stored_name(column))

    def _field(self, column: str) -> Any:
        field = self.columns.schema([self.selection.stored_name(column)]).field(0)
        return field.with_type(plain_type(field.type))

    def column_type(self, column: str) -> Any:
        self.columns.check_chunks([(field := self._field(column)).name])
        return field.type

    def values(self, column: str, group: int) -> Iterator[Any]:
        field = self._field(column)
        return (filled(array, self.selection.stored_fill(field.name)) for array in self.survey.values(group, field))

    def each[T](self, read: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
        return self.columns.files.each(read, items)

    def remembered[T](self, key: Hashable, make: Callable[[], T]) -> T:
        return self.survey.remembered(key, make)

    def _filled(self) -> list[Any]:
        files = self.columns.files
        return [(files.relative(f), f.version.size, f.group_rows) for f in files.files if any(f.group_rows)]

    def fingerprint(self) -> dict[str, Any]:
        filled = self._filled()
        encodings = sorted((*key, own.fingerprint) for key, own in self.selection.encoders.items())
        is_filtered = self.rows.sum() < sum(sum(rows) for *_, rows in filled)
        return {
            "files": fingerprint(*itertools.chain(*filled)),
            "columns": fingerprint(*itertools.chain(*self.selection.columns.items())),
            "filter": fingerprint(*self.survey.passed) if is_filtered else None,
        } | ({"encode": fingerprint(*encodings)} if encodings else {})

    def files(self) -> list[tuple[str, str]]:
        return [(redacted(name), fingerprint(*rest)) for name, *rest in self._filled()]

    def paths(self) -> list[str]:
        return [file.path for file in self.columns.files.files]

    def name_of(self, group: int) -> str:
        return redacted(self.columns.files.files[self.survey.groups[group].file].path)

    def _stored(self, group: int, rows: list[int]) -> list[int]:
        (bits,) = self.survey.masks([group])
        return rows if bits is None else rows_ranked(bits, rows)

    def place_of(self, group: int, row: int) -> tuple[str, int]:
        return f"row group {self.survey.groups[group].number} of {self.name_of(group)!r}", self._stored(group, [row])[0]

    def damaged_rows(self, group: int, start: int, stop: int) -> list[tuple[int, int]]:
        reader, (bits,) = GroupReader(self.columns, self.survey.groups[group]), self.survey.masks([group])
        first, last = self._stored(group, [start, stop - 1])
        fields = (field.with_type(plain_type(field.type)) for field in self.schema)
        found = sorted(own for field in fields for own in damaged_rows(reader, field, first, last + 1))
        if bits is None:
            return found
        return [(int(mask_between(bits, 0, a).sum()), int(mask_between(bits, 0, b).sum())) for a, b in found]

    def __repr__(self) -> str:
        files = self.columns.files
        return (
            f"scan_parquet({redacted(files.root)!r}: {len(files.files)} files, {len(self.selection.columns)} columns)"
        )
