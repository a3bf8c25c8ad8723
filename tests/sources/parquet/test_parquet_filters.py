"""A filter keeps the rows that `Table.filter` keeps, whatever the statistics rule out."""

import datetime
import decimal
import math
import operator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from parquet_helpers import read, write

from croupier import scan_parquet

VALUES = {
    "f": [math.nan, -0.0, 0.0, 1.0, 1.5, math.inf],
    "i": [-1, 0, 1, 2, 5],
    "u": [np.uint64(1), np.uint64(2**63 + 1)],
    "s": ["", "a", "é", "z"],
    "b": [False, True],
    "d": [decimal.Decimal("-1.5"), decimal.Decimal("2.0")],
    "t": [datetime.datetime(year, 1, 1) for year in (1, 2020, 9999)],
}
COMPARISONS = [operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne]


def choose(rng, options):
    return options[rng.integers(len(options))]


def expression(rng, depth):
    if depth:
        a, b = expression(rng, depth - 1), expression(rng, rng.integers(depth))
        return choose(rng, [a & b, a | b, ~a, a == pc.scalar(False), pc.and_not(a, b), pc.xor(a, b), a.is_null()])
    name = choose(rng, list(VALUES))
    field, literals = choose(rng, [pc.field(name), pc.field("nested", name)]), VALUES[name]
    literal = pc.scalar(choose(rng, VALUES["f"] if name == "i" and rng.random() < 0.3 else literals))
    some = pa.array([choose(rng, literals), choose(rng, [*literals, None])])
    compare = choose(rng, COMPARISONS)
    tests = [field.is_valid(), field.is_null(nan_is_null=bool(rng.integers(2))), field.isin(some), pc.field("b")]
    return choose(rng, [compare(field, literal), compare(literal, field), choose(rng, tests)])


@pytest.mark.parametrize("seed", range(4))
def test_random_filters(tmp_path, seed):
    rng = np.random.default_rng(seed)
    columns = {name: pa.array([choose(rng, [*values, None]) for _ in range(24)]) for name, values in VALUES.items()}
    table = pa.table(columns | {"nested": pa.table(columns).to_struct_array(), "id": np.arange(24)})
    path, ruled_out = write(tmp_path / "a.parquet", table, row_group_size=seed + 1), 0
    for _ in range(150):
        where = expression(rng, rng.integers(4))
        scan = scan_parquet(path, columns=["id"], filter=where)
        candidates = scan.source.filter.candidates(0)
        assert {row // (seed + 1) for row in table.filter(where)["id"].to_pylist()} <= set(candidates), where
        assert len(scan) == len(table.filter(where))
        ruled_out += 24 // (seed + 1) - len(candidates)
    assert ruled_out > 50


def test_statistics_do_not_hide_nan(tmp_path):
    path, x = write(tmp_path / "a.parquet", {"x": [2.0, math.nan], "n": [0, 1]}), pc.field("x")
    for where in (x != 2, ~(x < 5), x.is_nan(), (x > 1) == False, x.is_null(nan_is_null=True)):  # noqa: E712
        assert read(path, filter=where)["n"] == [1]
    assert read(path, filter=~(pc.field("n") < math.nan))["n"] == [0, 1]


def test_a_filter_whose_tree_is_not_known_reads_everything(tmp_path):
    assert read(write(tmp_path / "a.parquet", {"a": [1, 2], "b": [3, 4]}), filter=pc.field(1) > 3) == {
        "a": [2],
        "b": [4],
    }


@pytest.mark.parametrize(
    "where",
    [
        pc.field("day") == datetime.date(2024, 2, 1),
        pc.field("day") == "2024-02-01",
        pc.field("day") > datetime.datetime(2024, 1, 31, 12),
        pc.field("day").isin([datetime.date(2024, 2, 1)]),
        (pc.field("day") > datetime.date(2024, 1, 1)) & (pc.field("month") == 2) & (pc.field("n") == "1"),
        pc.field("at") >= datetime.datetime(2024, 1, 1, 11),
        pc.field("ok"),
        pc.starts_with(pc.field("day"), "2024-02"),
    ],
)
def test_a_filter_reads_a_partition_as_its_literal_asks(tmp_path, where):
    write(tmp_path / "day=2024-01-31/month=01/n=0/ok=false/at=2024-01-01 10%3A00%3A00/a.parquet", {"id": [0]})
    write(tmp_path / "day=2024-02-01/month=02/n=1/ok=true/at=2024-01-01 11%3A00%3A00/a.parquet", {"id": [1]})
    assert read(tmp_path, columns=["id", "day"], filter=where) == {"id": [1], "day": ["2024-02-01"]}
    assert scan_parquet(tmp_path, filter=where).source.filter.candidates(0) == []


def test_a_filter_that_cannot_work_says_why(tmp_path):
    path = write(tmp_path / "a.parquet", {"time": pa.array([1, 2], pa.timestamp("us", "UTC"))})
    with pytest.raises(ValueError, match=r"filter .*time.* fails on rows of .*a\.parquet.*timezone"):
        len(scan_parquet(path, filter=pc.field("time") > pa.scalar(0, pa.timestamp("us"))))
    with pytest.raises(ValueError, match=r"'tim'.*Similar.*'time'"):
        scan_parquet(path, filter=pc.field("tim").is_valid())
