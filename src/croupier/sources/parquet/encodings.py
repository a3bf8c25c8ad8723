"""The encodings that the kernels leave to PyArrow. It gets a small file in memory that has just one page's values."""

from typing import Any

import numpy as np
import pyarrow as pa

from croupier.kernels.cpu.parquet import tables as t
from croupier.kernels.cpu.parquet.levels import count_level
from croupier.rows.arrow_types import view_of
from croupier.rows.text_references import REFERENCE, by_reference
from croupier.runtime.memory import Array, Holder, bytes_at
from croupier.sources.parquet import thrift
from croupier.sources.parquet.errors import Damage, check
from croupier.sources.parquet.files import reader_of

_BYTE = np.dtype(np.uint8)


def make_plain(leaf: Array, page: Array) -> Array:
    """Change a page to the plain encoding. Return the memory that it then has its values in."""
    count, level = int(page[t.PAGE_ENTRIES]), int(leaf[t.LEAF_DEFINITION])
    if level:
        place = page[t.PAGE_DEFINITIONS], page[t.PAGE_DEFINITIONS_SIZE]
        passed, count = count_level(*place, level.bit_length(), level, count, count)
        check(t.BAD_LEVELS if passed < 0 else 0)
    if leaf[t.LEAF_TYPE] in (t.BOOLEAN, t.INT96) or page[t.PAGE_KIND] == t.DICTIONARY_PAGE:
        raise Damage(f"a page has the encoding number {page[t.PAGE_ENCODING]}, which its values cannot have")
    values = _decoded(leaf, page, count) if count else pa.array([], pa.binary())
    if pa.types.is_fixed_size_binary(values.type) or not pa.types.is_binary(values.type):
        size = count * int(leaf[t.LEAF_WIDTH])
        plain = np.concatenate([np.frombuffer(values.buffers()[1], _BYTE, size), np.zeros(t.SLACK, _BYTE)])
    else:
        view_of(by_reference(values, holder := Holder()), REFERENCE)
        (plain,) = holder.arrays
    page[t.PAGE_VALUES_HOME] = plain.ctypes.data
    page[[t.PAGE_ENCODING, t.PAGE_VALUES, t.PAGE_VALUES_SIZE]] = t.PLAIN, plain.ctypes.data, len(plain) - t.SLACK
    return plain


def _decoded(leaf: Array, page: Array, count: int) -> Any:
    """The numbers of the fields are those of parquet.thrift."""
    kind, encoding, data = (
        int(leaf[t.LEAF_TYPE]),
        int(page[t.PAGE_ENCODING]),
        bytes_at(*page[[t.PAGE_VALUES, t.PAGE_VALUES_SIZE]]),
    )
    i32, i64, struct, structs = thrift.int32, thrift.int64, thrift.struct, thrift.structs
    details = struct({1: i32(count), 2: i32(encoding), 3: i32(t.RLE), 4: i32(t.RLE)})
    pages = thrift.struct_of({1: i32(t.DATA_PAGE), 2: i32(len(data)), 3: i32(len(data)), 5: details}) + data.tobytes()
    column = {1: i32(kind), 3: i32(0), 4: thrift.binary(b"v")}
    column |= {2: i32(int(leaf[t.LEAF_WIDTH]))} if kind == t.FIXED_LEN_BYTE_ARRAY else {}
    chunk = {1: i32(kind), 2: thrift.NO_INTEGERS, 3: thrift.NO_BINARIES, 4: i32(0), 5: i64(count)}
    chunk |= {6: i64(len(pages)), 7: i64(len(pages)), 9: i64(len(thrift.MAGIC))}
    group = {1: structs([{2: i64(0), 3: struct(chunk)}]), 2: i64(len(pages)), 3: i64(count)}
    root = {4: thrift.binary(b"schema"), 5: i32(1)}
    footer = thrift.struct_of({1: i32(1), 2: structs([root, column]), 3: i64(count), 4: structs([group])})
    values = reader_of(footer, pages).read_column(0).combine_chunks()
    if len(values) != count:
        raise Damage("a page has fewer values than its header gives")
    return values
