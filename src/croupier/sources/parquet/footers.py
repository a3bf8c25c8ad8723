"""Reading a footer, and picking from it what the page reader needs: a table of the column chunks."""

from typing import NamedTuple

import numpy as np

from croupier.kernels.cpu.parquet import footers as kernels
from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.thrift import extract
from croupier.runtime.memory import Array
from croupier.sources.parquet import thrift
from croupier.sources.parquet.errors import Damage, Unsupported, check
from croupier.sources.storage import Storage


class Footer(NamedTuple):
    """A footer has been parsed only as far as this."""

    data: bytes
    schema: bytes
    metadata: bytes
    """These two are the encoded lists of the schema's elements, and of the keys and values."""
    writer: bytes
    group_rows: Array
    chunks: Array
    """This has a row of `CHUNK_` columns for each row group and leaf."""


def read_footer(storage: Storage, path: str, size: int, guess: int) -> Footer:
    """Read a file's footer, in one request if it has no more than `guess` bytes."""
    if size < 12:
        raise Damage("it is too short to have a footer")
    tail = storage.read(path, max(0, size - guess - 8), size)
    length = int.from_bytes(tail[-8:-4].tobytes(), "little")
    if tail[-4:].tobytes() == b"PARE":
        raise Unsupported("encryption")
    if tail[-4:].tobytes() != thrift.MAGIC or length > size - 12:
        raise Damage("it does not end with a footer, so it may have been cut short")
    if length > len(tail) - 8:
        tail = np.concatenate([storage.read(path, size - 8 - length, size - len(tail)), tail])
    return parsed(tail[len(tail) - 8 - length : -8].tobytes())


def parsed(data: bytes) -> Footer:
    array = np.frombuffer(data, np.uint8).copy()
    entries = extracted(array, kernels.FOOTER, kernels.COLUMNS)
    _, schema, schema_stop, metadata, metadata_stop, writer, *_ = np.maximum(entries[0], 0).tolist()
    kinds = np.bincount(entries[1:, 0], minlength=3).tolist()
    group_rows = np.empty(kinds[kernels.GROUP], np.int64)
    chunks = np.empty((len(group_rows), kinds[kernels.CHUNK] // max(1, len(group_rows)), t.CHUNK_COLUMNS), np.int64)
    check(kernels.list_chunks(array, entries, group_rows, chunks))
    name = data[writer + 1 : writer + 9] if writer else b""
    return Footer(data, data[schema:schema_stop], data[metadata:metadata_stop], name, group_rows, chunks)


def extracted(data: Array, plan: Array, columns: int) -> Array:
    """Return the rows that a plan picks from a Thrift struct."""
    out = np.empty((len(data) // 16 + 1, columns), np.int64)
    stop, rows = extract(data, 0, plan, out, 0)
    if check(stop) and rows > len(out):
        extract(data, 0, plan, out := np.empty((rows, columns), np.int64), 0)
    return out[:rows]
