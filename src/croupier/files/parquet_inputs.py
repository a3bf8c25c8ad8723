"""Parquet for a shuffle: the pieces, through the Loader's reader."""

from functools import partial
from typing import Any

import pyarrow as pa

from croupier.files.annotations import annotated
from croupier.files.categories import united_categories
from croupier.files.inputs import Piece, Scanned
from croupier.files.metadata import index_column, with_metadata
from croupier.files.packing import Packing, UnpackingRows
from croupier.files.parquet_sizes import group_sizes
from croupier.files.vocabulary import Vocabulary, vocabularies
from croupier.files.writing.pages import Options
from croupier.files.writing.writer import ParquetWriter, empty_file
from croupier.kernels.cpu.parquet import tables as t
from croupier.rows.arrow_types import types_in
from croupier.runtime.budget import ShuffleBudget
from croupier.runtime.memory import Array
from croupier.sources.listing import Listing
from croupier.sources.parquet import thrift
from croupier.sources.parquet.files import ParquetFile, ParquetFiles
from croupier.sources.parquet.partitions import keys_and_values
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.survey import Survey


def _output_names(columns: Columns, folder: str) -> list[str]:
    """A partition column is left out if the output's own folders say the same of every row."""
    own, partitions = keys_and_values(folder), columns.files.partitions
    implied = {key for key in own.keys() & partitions if set(partitions[key].cast("string").to_pylist()) == {own[key]}}
    stored = {name for layout in columns.files.layouts for name in layout.leaves}
    return [name for name in columns.names if name not in implied - stored] + index_column(columns)


def _first_chunk(files: ParquetFiles, file: ParquetFile) -> Array:
    return files.chunks(file)[next(i for i, rows in enumerate(file.group_rows) if rows), 0]


def _has_checksums(files: ParquetFiles, file: ParquetFile) -> bool:
    """A page's header has its type and its two sizes, and then its checksum if it has one."""
    start = int(_first_chunk(files, file)[t.CHUNK_START])
    with files.naming(file):
        header, at = files.storage.read(file.path, start, min(start + 32, file.version.size)).tobytes() + bytes(32), 0
    for _ in range(3):
        at = thrift.number(header, at + 1)[1]
    return header[at] == header[0]


def _is_all_int96(columns: Columns, schema: Any) -> bool:
    """Spark reads nanoseconds only as INT96, and PyArrow writes either all timestamps so or none."""
    times = {field.name for field in schema if any(map(pa.types.is_timestamp, types_in(field.type)))}
    return times <= columns.in_nanoseconds


def _writer_options(columns: Columns, schema: Any) -> Options:
    files = columns.files
    filled = [file for file in files.files if any(file.group_rows) and file.layout.paths]
    codec = int(_first_chunk(files, filled[0])[t.CHUNK_CODEC]) if filled else t.SNAPPY
    int96 = bool(columns.in_nanoseconds) and _is_all_int96(columns, schema)
    return Options(
        t.LZ4 if codec == t.HADOOP_LZ4 else codec, any(files.each(partial(_has_checksums, files), filled)), int96
    )


def scan_parquet_inputs(
    listing: Listing, names: list[str] | None, folder: str, budget: ShuffleBudget, in_tasks: bool
) -> Scanned:
    """`folder` is the one that will hold the output."""
    columns = Columns(ParquetFiles(listing))
    schema = columns.schema(names or _output_names(columns, folder))
    if columns.in_nanoseconds and not _is_all_int96(columns, schema):
        columns = Columns(columns.files, prefer_microseconds=True)
        schema = columns.schema(schema.names)
    united = [united_categories(columns, field) for field in schema]
    categories = {field.name: values for field, values in united if values is not None}
    schema = with_metadata(
        pa.schema([field for field, _ in united]), columns, {n: len(v) for n, v in categories.items()}
    )
    columns.check_chunks(schema.names)
    survey = Survey(columns, None)
    coded = vocabularies(survey, schema, budget.vocabularies)
    coded |= {name: Vocabulary(name, values) for name, values in categories.items()}
    packing, sizes, pieces, start, size = Packing(schema, coded), group_sizes(survey, schema, coded), [], 0, 0
    for stop in range(1, len(sizes) + 1):
        size += int(sizes[stop - 1])
        if (in_tasks and size > budget.memory) or stop == len(sizes):
            own = survey.part(start, stop) if in_tasks else survey
            pieces.append(Piece(int(own.rows.sum()), size, partial(packing.read, own, sizes[start:stop], budget)))
            start, size = stop, 0
    options = _writer_options(columns, schema)
    writer = ParquetWriter(
        schema, annotated(empty_file(schema, options), schema, columns), partial(UnpackingRows, packing), options
    )
    return Scanned(pieces, writer, budget.row_group, packing.layout.columns)
