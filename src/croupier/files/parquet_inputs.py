"""Parquet for a shuffle: the pieces, through the Loader's reader, and the writer."""

import contextlib
import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from croupier.files.inputs import RECORD_BYTES, Piece, Scanned
from croupier.ops.unique import unique
from croupier.order.windows import WindowRule
from croupier.rows.arrow_types import fixed_width, view_of
from croupier.sources.blocks import BlockReader
from croupier.sources.columns import decoded_sizes
from croupier.sources.parquet import ParquetFiles
from croupier.sources.reader import GroupReader, OpenFile
from croupier.sources.survey import Group, survey

_MOST_GROUP_BYTES = 1 << 25  # Small enough that a Loader has many row groups to mix.
_MOST_CATEGORIES = 4096
_CODECS = {"UNCOMPRESSED": "none", "GZIP": "gzip", "ZSTD": "zstd", "BROTLI": "brotli", "LZ4": "lz4"}


def _read(
    files: ParquetFiles, schema: Any, groups: Sequence[Group], sizes: Sequence[int], memory: int
) -> Iterator[Any]:
    reader = BlockReader(files, schema, groups, None, memory // 2)
    rule = WindowRule([group.rows for group in groups], sizes, len(schema), memory // 3)
    return map(reader.table, rule.windows(None))


def _repeats_itself(column: Any) -> bool:
    """Whether a dictionary would pay. Trying one on distinct numbers takes the writer longer than all else."""
    if (width := fixed_width(column.type)) not in (2, 4, 8) or not column.num_chunks:
        return True
    sample = view_of(column.chunk(0)[:8192], np.dtype(f"i{width}"))
    return 2 * len(unique(sample)) < len(sample)


@contextlib.contextmanager
def _writer(schema: Any, codec: str, stream: Any) -> Iterator[Callable[[Any], None]]:
    with contextlib.ExitStack() as stack:
        writers: list[Any] = []

        def write(table: Any) -> None:
            if not writers:
                pq.write_table(pa.Table.from_batches([], schema), probe := pa.BufferOutputStream())
                leaves = pq.read_metadata(pa.BufferReader(probe.getvalue())).schema
                plain = {
                    name
                    for name, column in zip(schema.names, table.columns, strict=True)
                    if not _repeats_itself(column)
                }
                paths = [leaves.column(i).path for i in range(len(leaves))]
                options = {
                    "compression": codec,
                    "write_batch_size": 1 << 14,
                    "use_dictionary": [path for path in paths if path not in plain],
                }
                writers.append(stack.enter_context(pq.ParquetWriter(stream, schema, **options)))
            if len(table):
                writers[0].write_table(table if table.schema.equals(schema) else table.cast(schema), len(table))

        yield write
        write(pa.Table.from_batches([], schema))


def _for_sorting(files: ParquetFiles, schema: Any, first: Group) -> Any:
    """Categories keep their dictionary, and so their order. A large one would be copied with every few rows."""
    for index, field in enumerate(schema):
        if pa.types.is_dictionary(field.type) and not field.type.ordered:
            batch = next(GroupReader(OpenFile(files, first.file, False), first.number, pa.schema([field]), 1).read())
            if len(batch.column(0).dictionary) > _MOST_CATEGORIES:
                schema = schema.set(index, field.with_type(field.type.value_type))
    return schema


def scan_parquet_inputs(files: ParquetFiles, memory: int) -> Scanned:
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
        working = _for_sorting(files, schema, groups[0])
    for stop, group in enumerate(groups, 1):
        size += sizes[stop - 1]
        if size > memory or stop == len(groups):
            own = copy.copy(files)  # A task is sent only the footers that it needs.
            own.parts = {i: files.parts[i] for i in range(groups[start].file, group.file + 1)}  # type: ignore[assignment]
            read = partial(_read, own, working, groups[start:stop], sizes[start:stop], memory)
            pieces.append(Piece(sum(each.rows for each in groups[start:stop]), size, read))
            start, size = stop, 0
    return Scanned(pieces, partial(_writer, schema, codec), min(memory // 8, _MOST_GROUP_BYTES), len(schema))
