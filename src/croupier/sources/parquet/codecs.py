"""Checking and decompressing pages.

Small pages are joined and decompressed in one call, since threads that passed the GIL for each would lose most of their
time to that. Zstandard's frames and gzip's members can simply follow each other, and so can Snappy's operations.
"""

import zlib
from collections.abc import Callable
from typing import Any

import cramjam
import numpy as np

from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.cursors import join_pages, measure_pages
from croupier.runtime.memory import Allocator, Array, address
from croupier.sources.parquet.errors import Damage
from croupier.sources.parquet.thrift import varint

_BYTE = np.dtype(np.uint8)


def _lz4(data: Any, out: Any) -> int:
    return cramjam.lz4.decompress_block_into(data, out, output_len=len(out))


def _hadoop_lz4(data: Array, out: Array) -> int:
    """Hadoop puts two sizes before each block. Some writers give this codec's number to a bare block."""
    blocks, at, done = [], 0, 0
    while at + 8 <= len(data):
        raw, size = data[at : at + 8].view(">u4").tolist()
        blocks.append((data[at + 8 : at + 8 + size], out[done : done + raw]))
        at, done = at + 8 + size, done + raw
    return sum(_lz4(*block) for block in blocks) if (at, done) == (len(data), len(out)) else _lz4(data, out)


_DECOMPRESSORS: dict[int, Callable[[Any, Any], int]] = {
    t.SNAPPY: cramjam.snappy.decompress_raw_into,
    t.GZIP: cramjam.gzip.decompress_into,
    t.BROTLI: cramjam.brotli.decompress_into,
    t.HADOOP_LZ4: _hadoop_lz4,
    t.ZSTD: cramjam.zstd.decompress_into,
    t.LZ4: _lz4,
}


def verify_checksums(pages: Array, stored: Array) -> None:
    """`stored` has the bodies of the pages."""
    signed = pages[(pages[:, t.PAGE_CRC] != t.ABSENT) & (pages[:, t.PAGE_BODY] != 0)]
    for body, size, checksum in signed[:, [t.PAGE_BODY, t.PAGE_SIZE, t.PAGE_CRC]].tolist():
        if zlib.crc32(stored[body - address(stored) :][:size].data) != checksum & 0xFFFFFFFF:
            raise Damage("a page does not match its checksum")


def decompress(
    leaves: Array, pages: Array, codec: int, destination: int, stored: Array, room: Allocator, scratch: Allocator
) -> Array:
    """Decompress the pages in `stored` that have a codec and a destination into memory from `room`, and return that."""
    raw, joined_raw, size = measure_pages(leaves, pages, codec, destination)
    out, calls = room.empty((raw + t.SLACK,), _BYTE), np.empty((len(pages), 4), np.int64)
    head = varint(joined_raw) if codec == t.SNAPPY else b""  # Each page started with its size, and now the whole must.
    joined, first, target = scratch.empty((len(head) + size,), _BYTE), address(stored), address(out)
    size, count = join_pages(
        leaves, pages, codec, destination, address(joined) + len(head), (target, target + joined_raw), calls
    )
    if joined_raw:
        joined.data[: len(head)] = head
        _call(codec, joined[: len(head) + size], out[:joined_raw])
    for start, size, at, raw in calls[:count].tolist():
        _call(codec, stored[start - first : start - first + size], out[at - target : at - target + raw])
    return out


def _call(codec: int, data: Array, out: Array) -> None:
    try:
        size = _DECOMPRESSORS[codec](data, out)
    except cramjam.DecompressionError as error:
        raise Damage(f"a page cannot be decompressed ({error})") from None
    if size != len(out):
        raise Damage("a page does not have the size that its header gives")
