"""Random Arrow tables, and many ways of writing them as Parquet."""

from decimal import Decimal

import duckdb
import fastparquet
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from optional import MISSING, pl
from pyarrow import types

NUMBERS = [pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()]
NUMBERS += [pa.float16(), pa.float32(), pa.float64(), pa.bool_()]
TEXTS = [pa.string(), pa.large_string(), pa.binary(), pa.large_binary()]
OTHERS = [pa.date32(), pa.timestamp("ms"), pa.timestamp("us", "UTC"), pa.timestamp("ns"), pa.time64("us"), pa.null()]
OTHERS += [pa.duration("s"), pa.binary(3), pa.binary(20), pa.decimal128(5, 2), pa.decimal128(17, 0)]
OTHERS += [pa.decimal128(30, 4), pa.decimal256(50, 1), pa.dictionary(pa.int32(), pa.string())]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_type(rng, depth=0):
    if depth < 3 and rng.random() < 0.35:
        inner = random_field(rng, "element", depth + 1)
        return pick(
            rng,
            [
                lambda: pa.list_(inner),
                lambda: pa.list_(inner),
                lambda: pa.large_list(inner),
                lambda: pa.list_(inner, 3),
                lambda: pa.struct([random_field(rng, name, depth + 1) for name in "abc"[: rng.integers(1, 4)]]),
                lambda: pa.map_(pa.string(), inner.type),
            ],
        )()
    return pick(rng, pick(rng, [NUMBERS, NUMBERS, TEXTS, OTHERS]))


def random_field(rng, name, depth=0):
    kind = random_type(rng, depth)
    return pa.field(name, kind, types.is_null(kind) or has_fixed_lists(kind) or rng.random() < 0.7)


def has_fixed_lists(kind):
    return types.is_fixed_size_list(kind) or any(has_fixed_lists(kind.field(i).type) for i in range(kind.num_fields))


def random_values(rng, kind, count):
    """The values are distinct or few, and come in runs or not."""
    distinct = pick(rng, [1, 2, 5, 300, 10**6])
    numbers = rng.integers(distinct, size=count).repeat(pick(rng, [1, 1, 20]))[:count]
    if types.is_dictionary(kind):
        return random_values(rng, kind.value_type, count).dictionary_encode()
    if kind in TEXTS:
        longest = pick(rng, [2, 12, 150])
        return pa.array([(f"é{i}" * 40)[: i * 7 % longest] for i in numbers.tolist()], pa.string()).cast(kind)
    if types.is_decimal(kind):
        digits = [(i * 7919**9 % 10**kind.precision) * (-1) ** i for i in numbers.tolist()]
        return pa.array([Decimal(f"{i}e-{kind.scale}") for i in digits], kind)
    if types.is_boolean(kind):
        return pa.array(numbers % 2 == 1)
    if types.is_floating(kind):
        return pa.array((numbers % 2000 / 8 - 9).astype(f"f{kind.byte_width}"))
    if types.is_temporal(kind):
        return pa.array(numbers.astype(f"i{kind.byte_width}")).view(kind)
    spread = (numbers.astype(np.uint64)[:, None] * np.array([0x9E3779B97F4A7C15] * 3, np.uint64)).view(np.uint8)
    return pa.Array.from_buffers(kind, count, [None, pa.py_buffer(spread[:, : kind.byte_width].copy())])


def random_array(rng, field, count):
    kind = field.type
    if types.is_null(kind):
        return pa.nulls(count)
    # PyArrow cannot read its own files if a list of fixed size is null, or lies within a null.
    share = pick(rng, [0, 0, 0.02, 0.5, 1]) if field.nullable and not has_fixed_lists(kind) else 0
    nulls = (rng.random(count) < share).repeat(pick(rng, [1, 30]))[:count]
    if not kind.num_fields:
        return random_values(rng, kind, count).take(pa.array(np.arange(count), mask=nulls))
    mask = pa.array(nulls)
    if types.is_struct(kind):
        return pa.StructArray.from_arrays([random_array(rng, f, count) for f in kind], fields=list(kind), mask=mask)
    if types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(random_array(rng, kind.value_field, 3 * count), type=kind)
    lengths = rng.integers(pick(rng, [1, 3, 6, 40 if count < 500 else 4]), size=count) * ~nulls
    offsets = np.r_[0, lengths.cumsum()]
    if types.is_map(kind):
        keys, items = random_values(rng, pa.string(), offsets[-1]), random_array(rng, kind.item_field, offsets[-1])
        return pa.MapArray.from_arrays(offsets, keys, items, kind, mask=mask)
    make = pa.LargeListArray if types.is_large_list(kind) else pa.ListArray
    return make.from_arrays(offsets, random_array(rng, kind.value_field, offsets[-1]), kind, mask=mask)


def random_table(rng, rows, columns):
    """The first column, `id`, numbers the rows."""
    fields = [random_field(rng, f"c{i}") for i in range(columns)]
    arrays = [pa.array(np.arange(rows)), *(random_array(rng, field, rows) for field in fields)]
    return pa.Table.from_arrays(arrays, schema=pa.schema([pa.field("id", pa.int64()), *fields]))


def _other_encodings(rng, table):
    pq.write_table(table[:0], sink := pa.BufferOutputStream())
    choices = {
        "INT32": ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
        "INT64": ["DELTA_BINARY_PACKED", "BYTE_STREAM_SPLIT"],
        "FLOAT": ["BYTE_STREAM_SPLIT"],
        "DOUBLE": ["BYTE_STREAM_SPLIT"],
        "BOOLEAN": ["RLE", "PLAIN"],
        "BYTE_ARRAY": ["DELTA_LENGTH_BYTE_ARRAY", "DELTA_BYTE_ARRAY"],
        "FIXED_LEN_BYTE_ARRAY": ["DELTA_BYTE_ARRAY", "BYTE_STREAM_SPLIT"],
    }
    coded = "dictionary" in str(table.schema)  # PyArrow reads categories only from plain and dictionary pages.
    leaves = pq.read_metadata(pa.BufferReader(sink.getvalue())).schema
    return {
        c.path: pick(rng, choices[c.physical_type]) for c in leaves if not (coded and c.physical_type == "BYTE_ARRAY")
    }


def write_randomly(rng, table, path):
    options = {
        "row_group_size": max(1, len(table) // pick(rng, [1, 1, 2, 7])),
        "data_page_size": pick(rng, [1, 200, 4000, 1 << 20]),
        "write_batch_size": pick(rng, [7, 64, 1024]),
        "data_page_version": pick(rng, ["1.0", "2.0"]),
        "compression": pick(rng, ["none", "snappy", "snappy", "zstd", "gzip", "lz4", "brotli"]),
        "dictionary_pagesize_limit": pick(rng, [50, 1000, 1 << 20]),
        "use_dictionary": rng.random() < 0.6,
        "write_statistics": rng.random() < 0.7,
        "write_page_index": rng.random() < 0.4,
        "write_page_checksum": rng.random() < 0.3,
    }
    if not options["use_dictionary"] and rng.random() < 0.4:
        options["column_encoding"] = _other_encodings(rng, table)
    pq.write_table(table, path, **options)
    return options


def everyday_table(rows):
    rng = np.random.default_rng(0)
    missing, lengths = rng.random(rows) < 0.1, rng.integers(9, size=rows)
    offsets = np.r_[0, lengths.cumsum()].astype(np.int32)
    words = pa.array([f"word {i}" for i in rng.zipf(1.3, offsets[-1]) % 5000])
    return pa.table(
        {
            "id": np.arange(rows),
            "key": pa.array(rng.zipf(1.2, rows) % 1000, mask=missing),
            "small": rng.integers(100, size=rows).astype(np.int16),
            "x": pa.array(rng.random(rows, np.float32), mask=missing[::-1]),
            "flag": pa.array(rng.random(rows) < 0.3, mask=missing),
            "city": pa.array([f"city {i}" for i in rng.integers(40, size=rows)], mask=missing),
            "text": [f"text {i} " * (i % 9) for i in range(rows)],
            "time": pa.array(rng.integers(10**15, size=rows), pa.timestamp("us")),
            "tokens": pa.ListArray.from_arrays(offsets, rng.integers(50000, size=offsets[-1]).astype(np.int32)),
            "words": pa.ListArray.from_arrays(offsets, words),
        }
    )


def by_duckdb(options):
    def write(table, path):
        duckdb.from_arrow(table).create_view("rows", replace=True)
        duckdb.execute(f"copy rows to '{path}' (format parquet, {options})")

    return write


def by_fastparquet(table, path):
    frame = table.select([field.name for field in table.schema if not field.type.num_fields]).to_pandas(
        types_mapper={pa.bool_(): pd.BooleanDtype()}.get
    )
    frame = frame.astype({field.name: object for field in table.schema if field.type == pa.string()})
    fastparquet.write(str(path), frame, row_group_offsets=2500, write_index=False)


WRITERS = {
    "pandas": lambda table, path: table.to_pandas().to_parquet(path),
    "old pyarrow": lambda table, path: pq.write_table(table, path, version="1.0", data_page_version="1.0"),
    "polars": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "polars with small pages": lambda table, path: pl.from_arrow(table).write_parquet(
        path, compression="lz4", data_page_size=2000, row_group_size=2500
    ),
    "duckdb": by_duckdb("row_group_size 2048"),
    "duckdb version 2": by_duckdb("parquet_version v2, compression zstd"),
    "fastparquet": by_fastparquet,
}
WRITERS = {name: write for name, write in WRITERS.items() if name.split()[0] not in MISSING}
