"""A leaf's pages in one row group, and what the footer says of them."""

import zlib
from typing import Any, NamedTuple

import pyarrow as pa

from croupier.files.writing.levels import Levels
from croupier.files.writing.values import Leaf, Values
from croupier.kernels.cpu.parquet import tables as t
from croupier.runtime.memory import Allocator, Array
from croupier.sources.parquet import thrift
from croupier.sources.parquet.thrift import Fields, int32, int64

_PAGE_BYTES, _PAGE_ROWS = 1 << 19, 1 << 16  # A reader that seeks decompresses a whole page at each end of a range.
_SAMPLE_BYTES = 1 << 14
_CODECS = {
    t.SNAPPY: ("snappy",),
    t.GZIP: ("gzip", 6),
    t.BROTLI: ("brotli", 5),
    t.ZSTD: ("zstd", 1),
    t.LZ4: ("lz4_raw",),
}
_LEAST_GAINS = dict.fromkeys((t.SNAPPY, t.LZ4), (1 / 9, 1 / 9))  # These are chosen for speed, and look back little.


class Options(NamedTuple):
    """The output takes these over from the inputs."""

    codec: int
    checksums: bool = False
    int96: bool = False


class Chunk(NamedTuple):
    """A chunk is a leaf's pages in one row group."""

    parts: list[Any]
    """These are its bytes."""
    pages: list[tuple[int, int, int]]
    """Each data page has its offset in the chunk, its size and its first row."""
    size: int
    raw_size: int
    metadata: Fields
    """This is its `ColumnMetaData`, without the offsets."""


def _compressed(data: Array, codec: int) -> Any:
    return pa.Codec(*_CODECS[codec]).compress(data) if codec else data


def _smaller(data: Array, codec: int) -> Any:
    """Return values compressed, unless that gains too little to be worth any reader's time, as a sample may show."""
    gain, gain_on_sample = _LEAST_GAINS.get(codec, (1 / 32, 1 / 64))
    sample = data[len(data) // 2 :][:_SAMPLE_BYTES]
    if len(data) > 4 * _SAMPLE_BYTES and len(_compressed(sample, codec)) > (1 - gain_on_sample) * len(sample):
        return data
    return small if len(data) and len(small := _compressed(data, codec)) < (1 - gain) * len(data) else data


class _Pages:
    def __init__(self, options: Options) -> None:
        self.parts, self.size, self.raw_size, self._options = list[Any](), 0, 0, options

    def add(self, kind: int, details: Fields, levels: bytes, values: Any, raw: int) -> None:
        if max(raw, len(values)) + len(levels) >= 2**31:
            raise ValueError("A row takes 2 GiB or more in one column, which no Parquet page can hold. Split it.")
        header = {1: int32(kind), 2: int32(len(levels) + raw), 3: int32(len(levels) + len(values))}
        header[7 if kind == t.DICTIONARY_PAGE else 8] = thrift.struct(details)
        if self._options.checksums:
            header[4] = int32((zlib.crc32(values, zlib.crc32(levels)) ^ 2**31) - 2**31)
        self.parts += (start := thrift.struct_of(header) + levels), values
        self.size, self.raw_size = self.size + len(start) + len(values), self.raw_size + len(start) + raw


def encoded_chunk(leaf: Leaf, levels: Levels, values: Values, options: Options, allocator: Allocator) -> Chunk:
    out, codec, pages, first_row, entries, filled = _Pages(options), options.codec, [], 0, 0, 0
    encoding = t.PLAIN if values.codes is None else t.RLE_DICTIONARY
    if values.codes is not None:
        plain = values.stored.plain(slice(0, values.stored.count), allocator)
        details = {1: int32(values.stored.count), 2: int32(t.PLAIN)}
        out.add(t.DICTIONARY_PAGE, details, b"", _compressed(plain, codec), len(plain))
    for page in levels.pages(min(levels.rows, max(values.nbytes // _PAGE_BYTES, (levels.rows - 1) // _PAGE_ROWS) + 1)):
        start, count, plain = out.size, page.values.stop - page.values.start, values.encoded(page.values, allocator)
        numbers = page.entries, page.entries - count, page.rows, encoding, len(page.definitions), len(page.repetitions)
        stored = _smaller(plain, codec)
        details = dict(enumerate(map(int32, numbers), 1)) | {7: thrift.boolean(stored is not plain)}
        out.add(t.DATA_PAGE_V2, details, page.repetitions + page.definitions, stored, len(plain))
        pages.append((start, out.size - start, first_row))
        first_row, entries, filled = first_row + page.rows, entries + page.entries, filled + count
    statistics = {3: int64(entries - filled)}
    if filled and (bounds := values.stored.bounds()):
        statistics |= {5: thrift.binary(bounds[1]), 6: thrift.binary(bounds[0])}
    kinds = [(t.DICTIONARY_PAGE, t.PLAIN, 1)] * (values.codes is not None) + [(t.DATA_PAGE_V2, encoding, len(pages))]
    metadata = {
        1: int32(leaf.physical),
        2: thrift.list_value([int32(own) for own in sorted({t.PLAIN, t.RLE, encoding})]),
        3: thrift.list_value([thrift.binary(name.encode()) for name in leaf.path]),
        4: int32(codec),
        5: int64(entries),
        6: int64(out.raw_size),
        7: int64(out.size),
        12: thrift.struct(statistics),
        13: thrift.structs([dict(enumerate(map(int32, kind), 1)) for kind in kinds]),
    }
    if values.text_bytes is not None:
        metadata[16] = thrift.struct({1: int64(values.text_bytes)})
    return Chunk(out.parts, pages, out.size, out.raw_size, metadata)
