"""Parquet for a shuffle: the pieces, through the Loader's reader."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from croupier.files.annotations import annotated
from croupier.files.categories import united_categories
from croupier.files.inputs import RECORD_BYTES, Piece, Scanned
from croupier.files.metadata import index_column, with_metadata
from croupier.files.packing import Packing
from croupier.files.parquet_writer import ParquetWriter, WriterOptions, empty_file
from croupier.files.vocabulary import Vocabulary, vocabularies
from croupier.order.windows import WindowRule
from croupier.rows.arrow_types import plain_type, types_in
from croupier.runtime.memory import MappedPool
from croupier.sources.listing import Listing
from croupier.sources.parquet import thrift
from croupier.sources.parquet.blocks import BlockReader
from croupier.sources.parquet.columns import decoded_sizes
from croupier.sources.parquet.files import ParquetFile, ParquetFiles
from croupier.sources.parquet.partitions import keys_and_values
from croupier.sources.parquet.schema import Columns
from croupier.sources.parquet.survey import Group, survey

_MOST_GROUP_BYTES = 1 << 25  # Small enough that a Loader has many row groups to mix.
_CODECS = {"UNCOMPRESSED": "none", "GZIP": "gzip", "ZSTD": "zstd", "BROTLI": "brotli", "LZ4": "lz4"}


def _read(
    columns: Columns, packing: Packing, groups: Sequence[Group], sizes: Sequence[int], memory: int
) -> Iterator[Any]:
    reader = BlockReader(columns, packing.schema, groups, None, memory // 2, frozenset(packing.vocabularies))
    rule = WindowRule([group.rows for group in groups], sizes, len(packing.schema), memory // 3)
    pool = MappedPool(memory // 4)
    return (packing.read(reader, blocks, min(rule.capacity, sum(sizes)), pool) for blocks in rule.windows(None))


def _output_names(columns: Columns, folder: str) -> list[str]:
    """A partition column is left out if the output's own folders say the same of every row."""
    own, partitions = keys_and_values(folder), columns.files.partitions
    implied = {key for key in own.keys() & partitions if set(partitions[key].cast("string").to_pylist()) == {own[key]}}
    stored = {name for layout in columns.files.layouts for name in layout.leaves}
    return [name for name in columns.names if name not in implied - stored] + index_column(columns)


def _has_checksums(files: ParquetFiles, file: ParquetFile) -> bool:
    """A page's header has its type and its two sizes, and then its checksum if it has one."""
    chunk = files.footer(file).row_group(next(i for i, rows in enumerate(file.group_rows) if rows)).column(0)

    def read() -> bytes:
        with files.storage.system.open_input_file(file.path) as stream:
            return bytes(stream.read_at(32, chunk.dictionary_page_offset or chunk.data_page_offset))

    header, at = files.reading(file, read) + bytes(32), 0
    for _ in range(3):
        at = thrift.number(header, at + 1)[1]
    return header[at] == header[0]


def _is_all_int96(columns: Columns, schema: Any) -> bool:
    """Spark reads nanoseconds only as INT96, and PyArrow writes either all timestamps so or none."""
    times = {field.name for field in schema if any(map(pa.types.is_timestamp, types_in(field.type)))}
    return times <= columns.in_nanoseconds


def _writer_options(columns: Columns, schema: Any) -> WriterOptions:
    files = columns.files
    filled = [file for file in files.files if any(file.group_rows) and file.layout.paths]
    codec = files.footer(filled[0]).row_group(0).column(0).compression if filled else "SNAPPY"
    int96 = bool(columns.in_nanoseconds) and _is_all_int96(columns, schema)
    return WriterOptions(_CODECS.get(codec, "snappy"), any(files.each(partial(_has_checksums, files), filled)), int96)


def scan_parquet_inputs(listing: Listing, folder: str, memory: int, in_tasks: bool) -> Scanned:
    """`folder` is the one that will hold the output."""
    columns = Columns(ParquetFiles(listing))
    schema = columns.schema(_output_names(columns, folder))
    if columns.in_nanoseconds and not _is_all_int96(columns, schema):
        columns = Columns(columns.files, prefer_microseconds=True)
        schema = columns.schema(schema.names)
    united = [united_categories(columns, field) for field in schema]
    categories = {field.name: values for field, values in united if values is not None}
    schema = with_metadata(
        pa.schema([field for field, _ in united]), columns, {n: len(v) for n, v in categories.items()}
    )
    groups = survey(columns, schema, (), None).groups
    sizes = [
        size + RECORD_BYTES * group.rows for size, group in zip(decoded_sizes(schema, groups), groups, strict=True)
    ]
    coded = vocabularies(columns, schema, groups, memory)
    coded |= {name: Vocabulary(name, values, whole=True) for name, values in categories.items()}
    # Views become plain text, which Parquet stores alike. So do categories that are too many to be moved as codes.
    moved = [field if field.name in categories else field.with_type(plain_type(field.type)) for field in schema]
    packing, pieces, start, size = Packing(pa.schema(moved), coded), [], 0, 0
    for stop, group in enumerate(groups, 1):
        size += sizes[stop - 1]
        if (in_tasks and size > memory) or stop == len(groups):
            own = columns.of_files(range(groups[start].file, group.file + 1)) if in_tasks else columns
            read = partial(_read, own, packing, groups[start:stop], sizes[start:stop], memory)
            pieces.append(Piece(sum(each.rows for each in groups[start:stop]), size, read))
            start, size = stop, 0
    options = _writer_options(columns, schema)
    writer = ParquetWriter(schema, annotated(empty_file(schema, options), schema, columns), packing, options, memory)
    return Scanned(pieces, writer, min(memory // 8, _MOST_GROUP_BYTES), packing.columns)
