"""Checking and decompressing pages.

Small pages are joined and decompressed in one call, since threads that passed the GIL for each would lose most of their
time to that. Zstandard's frames and gzip's members can simply follow each other, and so can Snappy's operations.
"""

import zlib
from collections.abc import Callable
from typing import Any

import cramjam
import numpy as np

from croupier.kernels.cpu.columns import gather_runs
from croupier.kernels.cpu.parquet import tables as t
from croupier.runtime.memory import Allocator, Array, address
from croupier.sources.parquet.errors import Damage, Unsupported
from croupier.sources.parquet.thrift import varint

_BYTE = np.dtype(np.uint8)
_SNAPPY, _GZIP, _BROTLI, _HADOOP_LZ4, _ZSTD, _LZ4 = 1, 2, 4, 5, 6, 7
_JOINED_BYTES = 1 << 18  # A larger page is worth a call of its own, which saves copying it.
_MOST_JOINED_BYTES = 1 << 30

NAMES = {0: "none", _SNAPPY: "snappy", _GZIP: "gzip", _BROTLI: "brotli", _HADOOP_LZ4: "lz4", _ZSTD: "zstd", _LZ4: "lz4"}
"""PyArrow's writer knows the codecs by these names."""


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
    _SNAPPY: cramjam.snappy.decompress_raw_into,
    _GZIP: cramjam.gzip.decompress_into,
    _BROTLI: cramjam.brotli.decompress_into,
    _HADOOP_LZ4: _hadoop_lz4,
    _ZSTD: cramjam.zstd.decompress_into,
    _LZ4: _lz4,
}


def verify_checksums(pages: Array, stored: Array) -> None:
    """`stored` has the bodies of the pages."""
    signed = pages[(pages[:, t.PAGE_CRC] != t.ABSENT) & (pages[:, t.PAGE_BODY] != 0)]
    for body, size, checksum in signed[:, [t.PAGE_BODY, t.PAGE_SIZE, t.PAGE_CRC]].tolist():
        if zlib.crc32(stored[body - address(stored) :][:size].data) != checksum & 0xFFFFFFFF:
            raise Damage("a page does not match its checksum")


def decompress(
    codec: int, starts: Array, sizes: Array, raw_sizes: Array, stored: Array, out: Array, scratch: Allocator
) -> None:
    """Decompress the sections of `stored` that are at the addresses `starts`, end to end into `out`."""
    if codec not in _DECOMPRESSORS:
        raise Unsupported(f"the codec number {codec}")
    joinable = codec in (_SNAPPY, _GZIP, _ZSTD) and len(starts) > 1 and len(out) < _MOST_JOINED_BYTES
    if joinable and sizes.sum() < _JOINED_BYTES * len(starts):
        return _call(codec, _joined(codec, starts, sizes, raw_sizes, stored, scratch), out)
    done = 0
    for start, size, raw_size in zip(
        (starts - address(stored)).tolist(), sizes.tolist(), raw_sizes.tolist(), strict=True
    ):
        _call(codec, stored[start : start + size], out[done : done + raw_size])
        done += raw_size


def _joined(codec: int, starts: Array, sizes: Array, raw_sizes: Array, stored: Array, scratch: Allocator) -> Array:
    head = b""
    if codec == _SNAPPY:  # Each page starts with its size as a varint, and now only the whole must.
        first_bytes = stored[(starts - address(stored))[:, None] + np.arange(10)]
        skipped, head = (first_bytes < 128).argmax(axis=1) + 1, varint(int(raw_sizes.sum()))
        starts, sizes = starts + skipped, sizes - skipped
    offsets = np.concatenate([[len(head)], sizes]).cumsum()
    joined = scratch.empty((int(offsets[-1]),), _BYTE)
    joined.data[: len(head)] = head
    gather_runs(starts, offsets, 1, address(joined))
    return joined


def _call(codec: int, data: Array, out: Array) -> None:
    try:
        size = _DECOMPRESSORS[codec](data, out)
    except cramjam.DecompressionError as error:
        raise Damage(f"a page cannot be decompressed ({error})") from None
    if size != len(out):
        raise Damage("a page does not have the size that its header gives")
