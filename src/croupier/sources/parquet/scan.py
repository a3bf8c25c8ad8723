"""`scan_parquet`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from croupier.sources.parquet.columns import Selection
from croupier.sources.parquet.files import ParquetFiles, open_files
from croupier.sources.parquet.survey import Filter, Survey, survey
from croupier.sources.paths import Paths


class ParquetScan:
    """Some columns and rows of a set of Parquet files, as data for a `Loader`."""

    def __init__(self, files: ParquetFiles, selection: Selection, expression: Any = None) -> None:
        self.source, self.selection = files, selection
        self.schema = files.schema(selection.names)
        """The chosen columns of the files, with the types that they all share."""
        selection.sources(self.schema)
        self.filter = None if expression is None else _bind(expression, files)
        self._surveys: dict[frozenset[str], Survey] = {}

    @property
    def files(self) -> list[str]:
        """The paths of the files, in the order in which their rows count."""
        return [part.path for part in self.source.parts]

    def survey(self, null_checks: frozenset[str] = frozenset()) -> Survey:
        if null_checks not in self._surveys:
            self._surveys[null_checks] = survey(self.source, self.schema, null_checks, self.filter)
        return self._surveys[null_checks]

    def __len__(self) -> int:
        """The number of rows that pass the filter."""
        if self.filter is None:
            return sum(sum(part.group_rows) for part in self.source.parts)
        known = next(iter(self._surveys.values()), None) or self.survey(self.selection.null_checks(self.schema, False))
        return sum(group.rows for group in known.groups)

    def __repr__(self) -> str:
        return (
            f"scan_parquet({self.source.root!r}: {len(self.source.parts)} files, {len(self.selection.columns)} columns)"
        )


def _bind(expression: Any, files: ParquetFiles) -> Filter:
    import pyarrow.compute as pc

    if not isinstance(expression, pc.Expression):
        raise TypeError(
            f"filter must be a PyArrow expression, such as pc.field('day') > 3, but got {expression!r:.80}."
        )

    def error_with(names: list[str]) -> Exception | None:
        try:
            pa.Table.from_batches([], files.schema(names)).filter(expression)
        except pa.ArrowException as error:
            return error
        return None

    needed = [name for name in files.names if name in str(expression)]
    if error := error_with(needed):
        raise ValueError(f"The filter {expression} does not fit the columns {files.names[:20]}: {error}")
    for name in list(needed):  # A name can be in the text by chance.
        if len(needed) > 1 and not error_with([other for other in needed if other != name]):
            needed.remove(name)
    return Filter(expression, files.schema(needed))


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
    files = open_files(paths, filesystem)
    return ParquetScan(files, Selection(columns, shapes, fill_null, files.names), filter)
