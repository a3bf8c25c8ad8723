"""`encode`, `dtypes` and `row_index`."""

import datetime
import decimal
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import torch
from helpers import deal
from parquet_helpers import as_lists, numbered, read, write
from random_parquet import WRITERS
from scan_helpers import hash_of

import croupier as c
from croupier.rows.encoders import Encoder

rng = np.random.default_rng(0)
POOLS = {
    pa.string(): [
        "",
        "\0",
        "a",
        "a\0",
        "é" * 4,
        "12345678",
        "123456789",
        "-5",
        "-0",
        "007",
        "-",
        "1.5",
        "9" * 19,
        "9" * 20,
        *(f"{'user-' * (i % 5)}{i}" for i in range(3000)),
    ],
    pa.large_binary(): [b"", b"\xff" * 8, b"\xff" * 9, b"x" * 300],
    pa.binary(3): [b"abc", b"\0\0\0", b"xyz", b"uvw"],
    pa.int8(): [-128, -1, 0, 1, 127],
    pa.uint32(): [0, 2**31, 2**32 - 1, 7],
    pa.int64(): [-(2**63), -1, 0, *range(2**62, 2**62 + 2000)],
    pa.uint64(): [0, 2**63, 2**64 - 1, 5],
}
LAYOUTS = [
    {},
    {"use_dictionary": False, "data_page_size": 500},
    {"dictionary_pagesize_limit": 300, "data_page_size": 300, "write_batch_size": 50, "data_page_version": "2.0"},
]


def drawn(kind, n=2500):
    pool = [*POOLS[kind], None]
    return [pool[i] if i % 7 < 6 else None for i in rng.integers(len(pool), size=n)]


def ids_by(given):
    """Return the function from a value to its id."""
    if isinstance(given, int):
        return lambda value: 0 if value is None else hash_of(value) * given >> 64
    known = {value: 1 + i for i, value in enumerate(given) if value is not None}
    return lambda value: known.get(value, 0)


@pytest.mark.parametrize("kind", POOLS, ids=str)
@pytest.mark.parametrize("layout", [*LAYOUTS, "delta"], ids=["dictionary", "plain", "both", "delta"])
def test_ids_are_positions_or_hashes(tmp_path, kind, layout):
    values = drawn(kind)
    lists = [None if i % 9 == 0 else values[i : i + i % 4] for i in range(len(values))]
    if layout == "delta":
        encoding = "DELTA_BINARY_PACKED" if pa.types.is_integer(kind) else "DELTA_BYTE_ARRAY"
        layout = {"use_dictionary": False, "column_encoding": {"v": encoding}}
    columns = {"id": np.arange(len(values)), "v": pa.array(values, kind), "l": pa.array(lists, pa.list_(kind))}
    path = write(tmp_path / "a.parquet", columns, row_group_size=1300, **layout)
    for given in ([*POOLS[kind][::-2], None, POOLS[kind][-2]], [], 1000, 2**40):
        scan, id_of = c.scan_parquet(path, encode={"v": given, "l": given}, filter=pc.field("id") != 9), ids_by(given)
        batches = list(c.Loader(pickle.loads(pickle.dumps(scan)), 300, shuffle=True, seed=0, memory=60_000))
        assert (batches[0]["v"].dtype, batches[0]["l"].type.value_type) == (np.int64, pa.int64())
        for got in (as_lists(batches), scan.read().to_pydict()):
            assert got["v"] == [id_of(values[i]) for i in got["id"]]
            assert got["l"] == [list(map(id_of, lists[i] or [])) for i in got["id"]]


@pytest.mark.parametrize("writer", WRITERS)
def test_any_writers_text_and_categories(tmp_path, writer):
    values, words = drawn(pa.string(), 6000), POOLS[pa.string()][:2000]
    WRITERS[writer](pa.table({"v": values}), tmp_path / "a.parquet")
    pd.DataFrame({"v": pd.Categorical(values[:50])}).to_parquet(tmp_path / "b.parquet")
    write(tmp_path / "c.parquet", {"other": [1]})
    assert read(tmp_path, columns=["v"], encode={"v": words})["v"] == list(
        map(ids_by(words), [*values, *values[:50], None])
    )


def test_the_hash_is_pinned(tmp_path):
    path = write(tmp_path / "a.parquet", {"s": ["", "user-1", "a longer name, é"], "n": [0, -1, 2**40]})
    assert read(path, encode={"s": 10**9, "n": 10**9}) == {
        "s": [883310808, 867641147, 780239146],
        "n": [266645678, 926019095, 514971447],
    }


def test_a_dictionary_is_encoded_in_place_of_its_rows(tmp_path, monkeypatch):
    counts, real = [], Encoder.write
    monkeypatch.setattr(Encoder, "write", lambda self, values, out: counts.append(len(out)) or real(self, values, out))
    path = write(tmp_path / "a.parquet", {"v": ["a", "b", "c"] * 50_000})
    assert read(path, encode={"v": ["c", "a"]})["v"] == [2, 0, 1] * 50_000
    assert sum(counts) < 30


def test_encoded_columns_stack_rename_fill_and_become_tensors(tmp_path):
    write(
        tmp_path / "site=x" / "a.parquet", {"user": ["u", None, "v"], "item": [7, 8, None], "seen": [["v"], None, []]}
    )
    scan = c.scan_parquet(
        tmp_path,
        columns={"ids": ["user", "item", "site"], "seen": "seen", "small": "item"},
        encode={"user": np.array(["v", "?", "u"]), "item": torch.tensor([8]), "site": pd.Series(["x"]), "seen": ("v",)},
        fill_null={"user": "?"},
        dtypes={"small": torch.uint8},
    )
    (batch,) = c.Loader(scan, 3, device="cpu")
    assert (batch["ids"].dtype, batch["ids"].tolist()) == (torch.int64, [[3, 0, 1], [2, 1, 1], [1, 0, 1]])
    assert (batch["small"].dtype, batch["seen"].values.dtype) == (torch.uint8, torch.int64)
    assert [part.tolist() for part in batch["seen"]] == [[1], [0, 1, 1, 1]]
    both = read(
        tmp_path,
        columns={"id": "user", "name": "user"},
        encode={"id": c.unique(c.scan_parquet(tmp_path, columns="user"))},
    )
    assert both == {"id": [1, 0, 2], "name": ["u", None, "v"]}


def test_values_that_a_column_cannot_have_match_nothing(tmp_path):
    path = write(tmp_path / "a.parquet", {"u": pa.array([2**64 - 1, 3], pa.uint64()), "i": [-1, 3]})
    assert read(path, encode={"u": [-1, 3], "i": [2**64 - 1, 3]}) == {"u": [0, 2], "i": [0, 2]}


MOMENT = datetime.datetime(2020, 1, 2, 3, 4, 5)
CASTS = [
    (pa.array([0.1, None]), "float32", [np.float32(0.1), np.nan]),
    (pa.array([200, 3], pa.uint8()), "float32", [200, 3]),
    (pa.array([2**53 + 1, None]), "float64", [2**53, np.nan]),
    (pa.array([True, None]), "float16", [1, np.nan]),
    (pa.array([1.0, -7.0]), "int8", [1, -7]),
    (pa.array([1, 0]), "bool", [True, False]),
    (pa.array([decimal.Decimal("19.99"), None, decimal.Decimal("-0.07")]), "float64", [19.99, np.nan, -0.07]),
    (pa.array([decimal.Decimal("1e30") + 0, decimal.Decimal("-0.3")], pa.decimal128(38, 1)), "float64", [1e30, -0.3]),
    (pa.array([decimal.Decimal(2**60 + 1)], pa.decimal128(38, 0)), "int64", [2**60 + 1]),
    (pa.array([MOMENT], pa.timestamp("ms", "UTC")), "int64", [1577934245000]),
    (pa.array([MOMENT.date()]), "int64", [18263]),
    (pa.array([[1, 2], [3, 4]], pa.list_(pa.uint8(), 2)), "float32", [[1, 2], [3, 4]]),
    (pa.array([[1, 2], [3, 0.1]], pa.list_(pa.float64(), 2)), "float32", [[1, 2], [3, np.float32(0.1)]]),
    (pa.array([[1, None]], pa.list_(pa.int64(), 2)), "float32", [[1, np.nan]]),
]


@pytest.mark.parametrize(("array", "dtype", "wanted"), CASTS, ids=[f"{own.type} to {dtype}" for own, dtype, _ in CASTS])
def test_casts_alone_and_stacked(tmp_path, array, dtype, wanted):
    path, wanted = write(tmp_path / "a.parquet", {"v": array, "one": [1] * len(array)}), np.array(wanted, dtype)
    scan = c.scan_parquet(path, columns={"v": "v", "x": ["v", "one"]}, dtypes={"v": dtype, "x": dtype})
    for device in (None, "cpu"):
        (batch,) = c.Loader(scan, 9, device=device)
        np.testing.assert_array_equal(np.asarray(batch["v"]), wanted, strict=True)
        np.testing.assert_array_equal(
            np.asarray(batch["x"]), np.column_stack([wanted, np.ones(len(array), dtype)]), strict=True
        )
    assert str(getattr(kind := scan.read()["v"].type, "value_type", kind)) == str(pa.from_numpy_dtype(np.dtype(dtype)))


def test_casts_keep_nulls_and_lists(tmp_path):
    columns = {
        "n": [5, None],
        "tokens": pa.array([[1, 65535], None], pa.list_(pa.uint16())),
        "when": [None, MOMENT.date()],
    }
    path, dtypes = write(tmp_path / "a.parquet", columns), {"n": "int8", "tokens": "int64", "when": "int32"}
    (batch,) = c.Loader(c.scan_parquet(path, dtypes=dtypes), 2)
    assert [own.type for own in batch.values()] == [pa.int8(), pa.list_(pa.int64()), pa.int32()]
    assert as_lists([batch]) == {"n": [5, None], "tokens": [[1, 65535], None], "when": [None, 18263]}
    assert read(path, dtypes=dtypes, fill_null=0) == {"n": [5, 0], "tokens": [[1, 65535], []], "when": [0, 18263]}
    assert read(path, columns=["n"], dtypes={"n": "float32"}, fill_null=0.5) == {"n": [5, 0.5]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtypes": {"n": "int8"}}, "'n' to int8, which cannot hold its value 300"),
        ({"dtypes": {"n": "uint64"}}, "cannot hold its value -1"),
        ({"dtypes": {"f": "int64"}}, "cannot hold its value 0.5"),
        ({"dtypes": {"f": "float16"}}, "cannot hold its value 1000000"),
        ({"dtypes": {"s": "float32"}}, "use encode"),
        ({"dtypes": {"n": "str"}}, "types of numbers"),
        ({"dtypes": {"n": torch.bfloat16}}, "types of numbers"),
        ({"dtypes": {"m": "int8"}}, "not among the chosen"),
        ({"dtypes": {"n": "int8"}, "columns": {"x": ["n", "f"]}}, "stacked into 'x'"),
        ({"encode": {"f": 10}}, "text or integers"),
        ({"encode": {"s": 0}}, "from 1 to"),
        ({"encode": {"s": [1, 2]}}, "never has"),
        ({"encode": {"s": {"a"}}}, "sorted"),
        ({"encode": {"s": ["a", "a longer one", "a longer one"]}}, "'a longer one' twice"),
        ({"encode": {"n": [1, 2, 1]}}, "1 twice"),
        ({"row_index": "n"}, "no column has"),
    ],
)
def test_refusals(tmp_path, options, message):
    path = write(tmp_path / "a.parquet", {"n": [300, -1], "f": [0.5, 1e6], "s": ["a", "b"]})
    with pytest.raises((TypeError, ValueError), match=message):
        read(path, **options)


def test_row_index_counts_before_the_filter_and_no_option_changes_the_order(tmp_path):
    def loader(**options):
        scan = c.scan_parquet(
            tmp_path, columns={"id": "id", "x": ["x", "id"], "text": "text"}, filter=pc.field("id") > 420, **options
        )
        return c.Loader(c.split_rows(scan, 0.8, shuffle=True, seed=0)[0], 64, shuffle=True, seed=0, memory=9000)

    numbered(tmp_path)
    changed = list(loader(row_index="row", dtypes={"x": "float32"}, encode={"text": 100}))
    assert [batch["row"].tolist() for batch in changed] == deal(changed) == deal(loader())
