"""`scan_parquet`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from croupier.runtime.lazy import cached_property
from croupier.sources.base import Scan
from croupier.sources.listing import bytewise, list_files
from croupier.sources.parquet.columns import Selection
from croupier.sources.parquet.files import ParquetFiles
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.source import ParquetSource
from croupier.sources.parquet.survey import Survey
from croupier.sources.parquet.widening import with_codes_for
from croupier.sources.storage import Paths, redacted


class ParquetScan(Scan):
    """A Parquet scan is some columns and rows of a set of Parquet files, as data for a `Loader`."""

    def __init__(self, columns: Columns, selection: Selection, expression: Any = None) -> None:
        self.columns, self.selection = columns, selection
        schema = columns.schema(selection.names)
        # Categories within lists and structs stay so in a batch, where those of many files meet.
        fields = (
            field.with_type(with_codes_for(field.type, 2**30)) if field.type.num_fields else field for field in schema
        )
        self.schema = pa.schema(fields, schema.metadata)
        """These are the chosen columns of the files, with the types that they all share."""
        selection.sources(self.schema)
        self.filter = None
        if expression is not None:
            from croupier.sources.parquet.filters import Filter  # PyArrow's compute functions are slow to import.

            self.filter = Filter(expression, columns)

    @property
    def files(self) -> list[str]:
        """The paths of the files, in the order in which their rows count."""
        return [file.path for file in self.columns.files.files]

    @cached_property
    def survey(self) -> Survey:
        return Survey(self.columns, self.filter)

    def source(self, tensors: bool) -> ParquetSource:
        return ParquetSource(self.survey, self.schema, self.selection, tensors)

    def __len__(self) -> int:
        """Return the number of rows that pass the filter."""
        return int(self.survey.rows.sum())

    def __repr__(self) -> str:
        root = redacted(self.columns.files.root)
        return f"scan_parquet({root!r}: {len(self.files)} files, {len(self.selection.columns)} columns)"


def scan_parquet(
    paths: Paths,
    *,
    columns: Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
    filter: Any = None,
    shapes: Mapping[str, int | Sequence[int]] | None = None,
    fill_null: Any = None,
    filesystem: Any = None,
) -> ParquetScan:
    """Parquet files of any size, as data for a `Loader`. Its batches are dicts of columns.

    Args:
        paths: a file, a folder, a glob or a URI, or a list of them. `key=value` folders become columns.
        columns: a list of names, or a dict such as `{"x": ["a", "b"], "y": "label"}`, which stacks `a` and `b` into a
            matrix. By default, all.
        filter: a PyArrow expression. Row groups that their statistics rule out are never read.
        shapes: for list columns whose lists all have one size, the shape of a row, by column.
        fill_null: what replaces nulls: a number for all columns of numbers, or a dict by column.
        filesystem: a PyArrow or fsspec file system.
    """
    listing = list_files(paths, filesystem, "parquet")
    found = Columns(ParquetFiles(listing._replace(files=sorted(listing.files, key=bytewise))))
    return ParquetScan(found, Selection(columns, shapes, fill_null, found.names), filter)
