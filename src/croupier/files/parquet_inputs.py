"""Parquet for a shuffle: the pieces, through the Loader's reader."""

import copy
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from croupier.files.inputs import RECORD_BYTES, Piece, Scanned
from croupier.files.packing import Packing
from croupier.files.parquet_writer import ParquetWriter
from croupier.files.vocabulary import vocabularies
from croupier.order.windows import WindowRule
from croupier.rows.arrow_types import plain_type
from croupier.runtime.memory import MappedRecycler
from croupier.sources.parquet.blocks import BlockReader
from croupier.sources.parquet.columns import decoded_sizes
from croupier.sources.parquet.files import ParquetFiles
from croupier.sources.parquet.reader import GroupReader, OpenFile
from croupier.sources.parquet.survey import Group, survey

_MOST_GROUP_BYTES = 1 << 25  # Small enough that a Loader has many row groups to mix.
_MOST_CATEGORIES = 4096
_CODECS = {"UNCOMPRESSED": "none", "GZIP": "gzip", "ZSTD": "zstd", "BROTLI": "brotli", "LZ4": "lz4"}


def _read(
    files: ParquetFiles, packing: Packing, groups: Sequence[Group], sizes: Sequence[int], memory: int
) -> Iterator[Any]:
    reader = BlockReader(files, packing.schema, groups, None, memory // 2, frozenset(packing.vocabularies))
    rule = WindowRule([group.rows for group in groups], sizes, len(packing.schema), memory // 3)
    recycler = MappedRecycler(memory // 4)
    return (packing.read(reader, blocks, min(rule.capacity, sum(sizes)), recycler) for blocks in rule.windows(None))


def _for_sorting(files: ParquetFiles, schema: Any, first: Group) -> Any:
    """Views become plain text, which Parquet stores alike. Categories keep their dictionary, and so their order, but a
    large one would be copied with every few rows."""
    for index, field in enumerate(schema):
        if field.type in (pa.string_view(), pa.binary_view()):
            schema = schema.set(index, field.with_type(plain_type(field.type)))
        elif pa.types.is_dictionary(field.type) and not field.type.ordered:
            batch = next(GroupReader(OpenFile(files, first.file, False), first.number, pa.schema([field]), 1).read())
            if len(batch.column(0).dictionary) > _MOST_CATEGORIES:
                schema = schema.set(index, field.with_type(field.type.value_type))
    return schema


def scan_parquet_inputs(files: ParquetFiles, memory: int, in_tasks: bool) -> Scanned:
    schema = files.schema(files.names)
    groups = survey(files, schema, (), None).groups
    sizes = [
        size + RECORD_BYTES * group.rows for size, group in zip(decoded_sizes(schema, groups), groups, strict=True)
    ]
    codec, pieces, start, size = "snappy", [], 0, 0
    if groups:
        codec = _CODECS.get(
            files.footer(files.parts[groups[0].file]).row_group(groups[0].number).column(0).compression, codec
        )
    packing = Packing(
        _for_sorting(files, schema, groups[0]) if groups else schema, vocabularies(files, schema, groups, memory)
    )
    for stop, group in enumerate(groups, 1):
        size += sizes[stop - 1]
        if (in_tasks and size > memory) or stop == len(groups):
            own = copy.copy(files)  # A task is sent only the footers that it needs.
            own.parts = {i: files.parts[i] for i in range(groups[start].file, group.file + 1)}  # type: ignore[assignment]
            read = partial(_read, own, packing, groups[start:stop], sizes[start:stop], memory)
            pieces.append(Piece(sum(each.rows for each in groups[start:stop]), size, read))
            start, size = stop, 0
    writer = ParquetWriter(schema, packing, codec, memory)
    return Scanned(pieces, writer, min(memory // 8, _MOST_GROUP_BYTES), packing.columns)
