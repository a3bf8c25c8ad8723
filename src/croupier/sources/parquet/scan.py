"""`scan_parquet`."""

from collections.abc import Mapping, Sequence
from typing import Any

from croupier.scans.scan import SourceScan
from croupier.sources.listing import bytewise, list_files
from croupier.sources.parquet.files import ParquetFiles
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.selection import Selection
from croupier.sources.parquet.source import ParquetSource
from croupier.sources.storage import Paths


def scan_parquet(
    paths: Paths,
    *,
    columns: Sequence[str] | Mapping[str, str | Sequence[str]] | None = None,
    filter: Any = None,
    shapes: Mapping[str, int | Sequence[int]] | None = None,
    fill_null: Any = None,
    dtypes: Mapping[str, Any] | None = None,
    encode: Mapping[str, Any] | None = None,
    row_index: str | None = None,
    filesystem: Any = None,
) -> SourceScan:
    """Return Parquet files of any size as a scan: data for a `Loader`, whose batches are dicts of columns.

    `concat`, `mix`, `split_rows`, `kfolds`, `grouped` and `unique` take scans too. `.head(n)` and `.read()` give
    Arrow tables.

    Args:
        paths: a file, a folder, a glob or a URI, or a list of them. `key=value` folders become columns.
        columns: a list of names, or a dict such as `{"x": ["a", "b"], "y": "label"}`, which stacks `a` and `b` into a
            matrix. By default, all.
        filter: a PyArrow expression. Row groups that their statistics rule out are never read.
        shapes: for list columns whose lists all have one size, the shape of a row, by column.
        fill_null: what replaces nulls: a number for all columns of numbers, or a dict by column.
        dtypes: the NumPy type to cast to, by a batch's column. Decimals and times can be cast too.
        encode: by column of text or integers, how to make int64 ids of it. With a list of values, the id is 1 + a
            value's position, and 0 for a null or another value. With a number `n`, it is a hash from 0 to `n - 1`.
        row_index: the name for a column with each row's number in the files, counted before the filter.
        filesystem: a PyArrow or fsspec file system.
    """
    listing = list_files(paths, filesystem, "parquet")
    found = Columns(ParquetFiles(listing._replace(files=sorted(listing.files, key=bytewise))))
    selection = Selection(found, columns, shapes, fill_null, dtypes, encode, row_index)
    return SourceScan(ParquetSource(found, selection, filter))
