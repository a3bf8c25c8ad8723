"""One schema for files that differ, and values that PyArrow would not give exactly by itself."""

import datetime
import decimal
import math
import struct

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import SHARED
from parquet_helpers import read, shuffled_table, write

from croupier import Loader, scan_parquet

TIMES = [datetime.datetime(1, 1, 1), datetime.datetime(2020, 2, 3, 4, 5, 6, 7), datetime.datetime(9999, 12, 31), None]
INT96 = {"use_deprecated_int96_timestamps": True, "store_schema": False}


@pytest.fixture(params=["loader", "command"])
def values(request, tmp_path_factory):
    """A function from paths to all their columns, as lists."""
    if request.param == "loader":
        return read
    return lambda paths: shuffled_table(paths, tmp_path_factory.mktemp("out") / "out.parquet").to_pydict()


def test_int96_timestamps_are_exact(tmp_path, values):
    fine = pa.array([1, 10**18 + 1, -1, None], pa.timestamp("ns"))
    columns = {"far": TIMES, "nested": [[{"at": time}] for time in TIMES], "fine": fine}
    got = values(write(tmp_path / "a.parquet", columns, **INT96))
    assert got == columns | {"fine": fine.to_pylist()}
    write(tmp_path / "b.parquet", {"fine": TIMES}, **INT96)
    with pytest.raises(ValueError, match=r"'fine' has nanoseconds in .*a\.parquet.* years .*b\.parquet"):
        values(tmp_path)


def test_int96_before_1970_as_older_pyarrow_wrote_it(tmp_path):
    times = pa.array([-(10**15) - 5000, None, 7], pa.timestamp("ns"))
    path = write(tmp_path / "a.parquet", {"t": times}, compression="none", **INT96)
    day, time = divmod(times[0].value, day_length := 86_400 * 10**9)
    usual, older = (struct.pack("<qi", time - late * day_length, 2_440_588 + day + late) for late in (0, 1))
    path.write_bytes(data := path.read_bytes().replace(usual, older))
    assert older in data
    assert next(iter(Loader(scan_parquet(path), 3)))["t"].equals(times)


@pytest.mark.skipif(not SHARED.exists(), reason="needs parquet-testing")
def test_int96_from_spark():
    (batch,) = Loader(scan_parquet(SHARED / "parquet-testing/int96_from_spark.parquet"), 9)
    micros = [1704141296123456, 1704070800000000, 253402225200000000, 1735599600000000, None]
    assert batch["a"][:5].equals(pa.array(micros, pa.timestamp("us")))


@pytest.mark.parametrize(("times", "stored"), [(TIMES, "INT64"), (TIMES[1:2], "INT96")])
def test_int96_is_written_as_spark_can_read_it(tmp_path, times, stored):
    shuffled_table(write(tmp_path / "a.parquet", {"t": times}, **INT96), out := tmp_path / "out.parquet")
    column = pq.read_metadata(out).schema.column(0)
    assert column.physical_type == stored
    assert "nanoseconds" not in str(column.logical_type)


def test_columns_are_united_by_name(tmp_path, values):
    write(tmp_path / "0.parquet", {"id": [0], "s": [{"a": 1}], "__index_level_0__": [5]})
    write(tmp_path / "1.parquet", {"s": [{"b": "x", "a": 2}], "id": [1], "new": [2**60 + 1], "text": ["x"], "l": [[1]]})
    assert values(tmp_path) == {
        "id": [0, 1],
        "s": [{"a": 1, "b": None}, {"a": 2, "b": "x"}],
        "new": [None, 2**60 + 1],
        "text": [None, "x"],
        "l": [None, [1]],
    }
    assert read(tmp_path, columns=["new"], fill_null=0) == {"new": [0, 2**60 + 1]}
    assert read(tmp_path, columns=["id"], filter=pc.field("new").is_null()) == {"id": [0]}
    with pytest.raises(ValueError, match="'new' has nulls"):
        Loader(scan_parquet(tmp_path, columns=["new"]), 1, device="cpu")


def test_a_named_index_is_a_column_however_pandas_stored_it(tmp_path, values):
    pd.DataFrame({"v": [1, 2]}, pd.RangeIndex(10, 14, 2, name="key")).to_parquet(
        tmp_path / "0.parquet", row_group_size=1
    )
    pd.DataFrame({"v": [3, 4, 5]}, pd.Index([7, 3, 9], name="key")).to_parquet(tmp_path / "1.parquet")
    assert values(tmp_path) == {"v": [1, 2, 3, 4, 5], "key": [10, 12, 7, 3, 9]}


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize(
    ("first", "second", "wanted"),
    [
        ([1, 2], [3, None], [1.0, 2.0, 3.0, None]),
        ([2**60], [0.5], [2.0**60, 0.5]),
        ([[1]], [[0.5]], [[1.0], [0.5]]),
        ([math.nan], ["a"], [None, "a"]),
        ([True], [math.nan], [True, None]),
        ([2**53 + 1], [math.nan], [2**53 + 1, None]),
        ([[]], [["a"]], [[], ["a"]]),
    ],
)
def test_types_that_pandas_changes_from_file_to_file(tmp_path, values, first, second, wanted, statistics):
    for number, column in enumerate((first, second)):
        pd.DataFrame({"a": column}).to_parquet(tmp_path / f"{number}.parquet", write_statistics=statistics)
    assert repr([None if value != value else value for value in values(tmp_path)["a"]]) == repr(wanted)


@pytest.mark.parametrize(
    ("first", "second"),
    [([2**53 + 1], [0.5]), ([[2**63 - 1]], [[0.5]]), ([1.5, None], ["a"]), (TIMES, pa.array([1], pa.timestamp("ns")))],
)
def test_a_value_that_the_common_type_would_change_is_refused_at_the_start(tmp_path, first, second):
    for number, column in enumerate((first, second)):
        write(tmp_path / f"{number}.parquet", {"a": column})
    with pytest.raises(ValueError, match=r"'a' is .*\d\.parquet.* no type holds"):
        scan_parquet(tmp_path)


@pytest.mark.parametrize("other", [pa.int32(), pa.int64()])
def test_types_that_pyarrow_cannot_cast(tmp_path, values, other):
    rows = {"s": [None, {"a": 1}], "l": [[None] * 3, []], "m": [[("k", None)], None]}
    for day, kind in enumerate((pa.int32(), other)):
        types = [pa.struct([pa.field("a", kind, False)]), pa.list_(pa.null()), pa.map_(pa.string(), kind)]
        write(tmp_path / f"day={day}/a.parquet", pa.table(rows, pa.schema(zip(rows, types, strict=True))))
    assert values(tmp_path) == {name: column * 2 for name, column in rows.items()} | {"day": [0, 0, 1, 1]}


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", b'{"a": 1}\n', "is JSON Lines, not Parquet"),
        ("a.parquet", b'{"a": 1}\n', "is JSON Lines, not Parquet"),
        ("a.csv", b"a,b\n1,2\n", "is CSV, not Parquet"),
        ("a.parquet", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer, not Parquet"),
        ("a.parquet", b"", "is empty, not Parquet"),
        ("a.parquet", b"PAR1\x15" + bytes(99), "is damaged"),
    ],
)
def test_only_a_damaged_file_is_called_damaged(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises((ValueError, OSError), match=f"{name}' {message}"):
        scan_parquet(tmp_path)


def test_spark_vectors_become_a_matrix(tmp_path):
    fields = [
        ("type", pa.int8()),
        ("size", pa.int32()),
        ("indices", pa.list_(pa.int32())),
        ("values", pa.list_(pa.float64())),
    ]
    rows = [(1, None, None, [1, 2, 3]), (0, 3, [2], [5]), None, (0, 3, [], []), (1, None, None, [4, 5, 6])]
    path = write(tmp_path / "a.parquet", {"features": pa.array(rows, pa.struct(fields))})
    (batch,) = Loader(scan_parquet(path, shapes={"features": (3,)}), 9, device="cpu")
    np.testing.assert_equal(batch["features"].numpy(), [[1, 2, 3], [0, 0, 5], [math.nan] * 3, [0, 0, 0], [4, 5, 6]])
    with pytest.raises(ValueError, match="3 values where 4 belong"):
        read(path, shapes={"features": 4})


@pytest.mark.parametrize("lists", [[[1, 2], None], [[1, None]], [[1] * 20, None, []]])
def test_shapes_hold_for_lists_with_nulls(tmp_path, lists):
    with pytest.raises(ValueError, match="'h' is to have rows of shape"):
        read(write(tmp_path / "a.parquet", {"h": lists}), shapes={"h": 20})


@pytest.mark.parametrize(
    ("kind", "fill", "wanted"),
    [
        (pa.decimal128(5, 2), 0, decimal.Decimal(0)),
        (pa.decimal128(5, 2), 0.1, decimal.Decimal("0.1")),
        (pa.decimal128(5, 2), np.int64(3), decimal.Decimal(3)),
        (pa.list_(pa.decimal128(5, 2)), 1, [decimal.Decimal(1)]),
        (pa.list_(pa.string()), "none", ["none"]),
        (pa.list_(pa.bool_()), 0, [False]),
        (pa.date32(), datetime.date(2020, 1, 1), datetime.date(2020, 1, 1)),
        (pa.timestamp("ms"), datetime.datetime(2020, 1, 1), datetime.datetime(2020, 1, 1)),
        (pa.binary(2), b"ab", b"ab"),
    ],
)
def test_fill_null_on_any_type(tmp_path, kind, fill, wanted):
    path = write(tmp_path / "a.parquet", {"a": pa.array([[None] if kind.num_fields else None], kind)})
    assert read(path, fill_null={"a": fill}) == {"a": [wanted]}
    for bad in (0.001, 10**30, object()):
        with pytest.raises(ValueError, match="cannot hold"):
            read(path, fill_null={"a": bad})
