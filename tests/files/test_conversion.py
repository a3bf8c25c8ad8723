"""JSON Lines and CSV to Parquet."""

import csv
import datetime as dt
import gzip
import json
import math
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from optional import pl

from croupier import permutation, shuffle_files, take


def converted(folder, name, data, **options):
    """Return the table for a file, with its rows back in the file's order."""
    (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
    done = shuffle_files(folder / name, folder / "out.parquet", seed=0, overwrite=True, **options)
    return pq.read_table(done.files[0]).take(permutation(done.records, seed=0).argsort())


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize("memory", ["1GiB", 40_000])
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("format", ["jsonl", "csv"])
def test_rows_are_in_a_text_shuffles_order_with_types_from_all_files(format, workers, memory, tmp_path):
    rows = [
        {"id": i, "zip": str(i) if i < 1400 else f"00{i}", "x": i if i < 1450 else i / 2, "text": f'é,"\n{i}'}
        for i in range(1500)
    ]
    (tmp_path / "in").mkdir()
    for number, opened in enumerate((open, gzip.open, open)):
        with opened(
            tmp_path / "in" / f"{number}.{format}{'.gz' * (number == 1)}", "wt", newline="", encoding="utf-8"
        ) as file:
            own = rows[500 * number :][:500]
            file.write(lines(own)) if format == "jsonl" else csv.writer(file).writerows(
                [list(own[0]), *map(dict.values, own)]
            )
    with ThreadPoolExecutor(2) as executor:
        options = {"seed": 4, "memory": memory, "shards": 3, "executor": executor if workers else None}
        done = shuffle_files(tmp_path / "in", tmp_path / "out", to="parquet", **options)
    expected = take(rows, permutation(1500, seed=4))
    assert pq.read_schema(done.files[0]).types == [pa.int64(), pa.string(), pa.float64(), pa.string()]
    assert pq.read_table(done.files).to_pylist() == pl.read_parquet(done.files).to_dicts() == expected
    assert duckdb.read_parquet(done.files).fetchall() == [tuple(row.values()) for row in expected]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


LATE_JSON = [
    (1, 2**53 + 1, pa.int64()),
    (1, 2**64 - 1, pa.uint64()),
    (-1, 2**64 - 1, pa.decimal128(20, 0)),
    (2**53, 0.5, pa.float64()),
    (1, float("-inf"), pa.float64()),
    (1e300, 7, pa.float64()),
    (None, True, pa.bool_()),
    (None, None, pa.null()),
    ("2020-01-01", "2020-01-01T10:00:00+02:00", pa.string()),
    ([], [None, 1], pa.list_(pa.int64())),
    ([None], [None, None], pa.list_(pa.null())),
    ([None, None], [[1.5], None], pa.list_(pa.list_(pa.float64()))),
    ([{"a": None}, None], [{"a": "2020-01-01"}], pa.list_(pa.struct({"a": pa.string()}))),
    ({"a": [1]}, {"a": [2**63]}, pa.struct({"a": pa.list_(pa.uint64())})),
]


@pytest.mark.parametrize(("early", "late", "kind"), LATE_JSON, ids=repr)
@pytest.mark.parametrize("count", [1, 600])
def test_json_values_are_kept_wherever_they_appear(early, late, kind, count, tmp_path):
    for values in ([early] * count + [late, None], [None, late] + [early] * count):
        table = converted(tmp_path, "a.jsonl", lines({"v": value} for value in values))
        assert (table["v"].type, table["v"].to_pylist()) == (kind, values)


def test_nan_as_python_writes_it(tmp_path):
    rows = [{"a": float("nan"), "b": {"c": [2**63], "d": {}}, "e": -1}, {"a": 1, "b": None, "e": 2**64 - 1}]
    got = converted(tmp_path, "a.jsonl", lines(rows)).to_pylist()
    assert math.isnan(got[0].pop("a"))
    assert got == [{"b": {"c": [2**63], "d": []}, "e": -1}, rows[1]]


def test_json_fields_may_come_late_and_objects_be_empty(tmp_path):
    records = [{"a": {"b": 1}, "meta": {}}] * 600 + [{}] * 600 + [{"c": [{}], "a": {"d": "x"}}]
    rows = converted(tmp_path, "a.jsonl", "\ufeff" + lines(records).replace("\n", "\r\n\r\n ")).to_pylist()
    assert rows[0] == {"a": {"b": 1, "d": None}, "meta": [], "c": None}
    assert rows[600:] == [dict.fromkeys(rows[0])] * 600 + [{"a": {"b": None, "d": "x"}, "meta": None, "c": [[]]}]


@pytest.mark.parametrize(
    ("bad", "words"),
    [
        (b'{"a": 1', "not valid JSON"),
        (b'{"a": 1} {"a": 2}', "not valid JSON"),
        (b"null", "no JSON object"),
        (b'{"a": 1, "a": 2}', "twice"),
        (b'{"b": "\xe9"}', "not UTF-8"),
        (b'{"b": "\\ud800"}', "cannot be read"),
        (b'{"a": "1"}', "'a' has integers and text"),
        (b'{"a": [1]}', "'a' has integers and lists"),
        (b'{"b": [0.5, 9007199254740993]}', r"'b\[\]' has .* keep 9007199254740993 exact"),
        (b'{"a": 1' + b"0" * 40 + b"}", "exact"),
        (b'{"b": ' + b"[" * 40 + b"]" * 40 + b"}", "nested more than"),
    ],
)
@pytest.mark.parametrize("memory", ["1GiB", 50_000])
def test_a_bad_json_record_is_named_by_file_and_line(bad, words, memory, tmp_path):
    with pytest.raises(ValueError, match=rf"a.jsonl', line 1401: .*{words}"):
        converted(tmp_path, "a.jsonl", b'{"a": 1}\n\n' * 700 + bad + b'\n{"a": 1}\n{"a": true}\n', memory=memory)
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


def test_keys_that_are_data_are_refused_unless_they_are_left_out(tmp_path):
    data = lines({"id": i, "counts": {f"word {i}": 1}, "odd": i % 2 or "x", "name": "n"} for i in range(20_000))
    with pytest.raises(ValueError, match="more than 5000 fields"):
        converted(tmp_path, "a.jsonl", data, columns=["counts"])
    table = converted(tmp_path, "a.jsonl", data, columns=["name", "id"])
    assert table.to_pydict() == {"name": ["n"] * 20_000, "id": list(range(20_000))}
    assert table.column_names == ["name", "id"]


UTC = dt.UTC
CSV_COLUMNS = [
    (["1", "", '""', "-9223372036854775808"], [1, None, None, -(2**63)]),
    (["1", "9007199254740993", "18446744073709551615"], [1, 2**53 + 1, 2**64 - 1]),
    (
        ["1", "1.50", ".5", "-2.", "1e-3", "-1.5E+300", "0.30000000000000004", "-inf"],
        [1.0, 1.5, 0.5, -2.0, 1e-3, -1.5e300, 0.1 + 0.2, -float("inf")],
    ),
    (["true", "", "False"], [True, None, False]),
    (["2020-02-29", ""], [dt.date(2020, 2, 29), None]),
    (
        ["2020-02-29 10:00", "2020-02-29T10:00:01.5"],
        [dt.datetime(2020, 2, 29, 10), dt.datetime(2020, 2, 29, 10, 0, 1, 500_000)],
    ),
    (
        ["2020-02-29T10:00:00Z", "2020-02-29 10:00:00+00:00", "2020-02-29 10:00:00+00", "2020-02-29T10:00:00.000+0000"],
        [dt.datetime(2020, 2, 29, 10, tzinfo=UTC)] * 4,
    ),
    (["1.5", "9500000000000000.0", "-9007199254740994.0", "3"], [1.5, 9.5e15, -(2.0**53) - 2, 3.0]),
    (["a", "", '""'], ["a", None, ""]),
]
CSV_TEXT = [
    *(["1", odd] for odd in ("00501", "+1", "NA", " 2", "-", ".", "1e", "1e999", "0x1F", "18446744073709551616")),
    ["0.5", "9007199254740993"], ["-1", "9223372036854775808"], ["1", "0.1234567890123456789"],
    ["0.5", "9007199254740993.0"], ["1", "true"], ["nan", "inf"], ["2020-01-01", "2021-02-29"],
    ["2020-01-01", "2020-01-01 10:00"],
    ["2020-01-01T10:00:00Z", "2020-01-01T10:00:00+02:00"], ["2020-01-01 10:00:00", "2020-01-01 10:00:00.123456789"],
]  # fmt: skip


@pytest.mark.parametrize(("cells", "values"), CSV_COLUMNS + [(own, own) for own in CSV_TEXT], ids=repr)
@pytest.mark.parametrize("count", [1, 600])
def test_a_csv_column_gets_a_type_only_if_that_keeps_all_its_values(cells, values, count, tmp_path):
    table = converted(tmp_path, "a.csv", "v\n" + "".join(f"{cell}\n" for cell in cells[:1] * count + cells))
    got = table["v"].to_pylist()[count:]
    assert (got, list(map(type, got))) == (values, list(map(type, values)))


def test_random_numerals_are_floats_only_if_they_print_as_they_were(tmp_path):
    rng = random.Random(0)
    floats = [repr(struct.unpack("d", rng.randbytes(8))[0]) for _ in range(100)] + [
        repr(rng.random() * 10 ** rng.randint(-4, 14)) for _ in range(100)
    ]
    others = ["".join(rng.choices("0123456789.-e+", k=rng.randint(1, 6))) for _ in range(600)]
    cells = floats + others
    (row,) = converted(tmp_path, "a.csv", ",".join(cells), header=False).to_pylist()
    for cell, value in zip(cells, row.values(), strict=True):
        assert value == cell or (type(value) is int and str(value) == cell) or repr(value) == repr(float(cell))
        assert type(value) is not float or cell in floats or Decimal(repr(value)) == Decimal(cell)
    assert all(type(value) is float or value == "nan" for value in list(row.values())[:200])


@pytest.mark.parametrize(
    ("name", "data", "options"),
    [
        ("a.CSV", '\ufeff\r\na;b\r\n1;"x;y"\r\n\r\n2;z', {}),
        ("a.csv", "a|b\r1|x;y\r2|z\r", {}),
        ("a.tsv", "a\tb\n1\tx;y\n2\tz\n", {"quotes": False}),
        ("a.dat", "b,c,a\nx;y,0,1\nz,,2\n", {"format": "csv", "columns": ["a", "b"]}),
    ],
)
def test_csv_as_people_save_it(name, data, options, tmp_path):
    assert converted(tmp_path, name, data, **options).to_pylist() == [{"a": 1, "b": "x;y"}, {"a": 2, "b": "z"}]


def test_a_header_alone_and_columns_without_names(tmp_path):
    assert converted(tmp_path, "a.csv", ",a\n").schema.names == ["column0", "a"]


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (b"a,b\n" + b'1,"x\ny"\n' * 400 + b"1,2,3\n", {}, "line 802: this row has 3 fields, and not 2"),
        (b"a,b\n" + b"1,2\n" * 400 + b"1,\xe9\n", {}, "line 402: this is not UTF-8"),
        (b"a,a\n1,2\n", {}, "line 1: the header has 'a' 2 times"),
        (b"a,b\n1,2\n", {"columns": ["c"]}, r"no column 'c'. Choose from \['a', 'b'\]"),
        (b"a,b\n1,2\n", {"columns": ["a", "a"]}, "each given once"),
        (b"a,b\n1,2\n", {"to": "jsonl"}, "converted only to parquet"),
        (b"", {}, "no fields"),
    ],
)
def test_csv_errors(data, options, words, tmp_path):
    with pytest.raises(ValueError, match=words):
        converted(tmp_path, "a.csv", data, **options)


def test_files_that_disagree(tmp_path):
    for name, text in {
        "a.csv": "a,b\n1,2\n",
        "b.csv": "b,a\n1,2\n",
        "a.jsonl": '{"a": 1}',
        "b.jsonl": '{"a": "x"}',
    }.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=r"b.csv' has the columns"):
        shuffle_files(tmp_path / "*.csv", tmp_path / "out.parquet")
    with ThreadPoolExecutor(1) as pool:
        for executor in (None, pool):
            with pytest.raises(ValueError, match=r"b.jsonl'.* has integers and text"):
                shuffle_files(tmp_path / "*.jsonl", tmp_path / "out.parquet", executor=executor)
    with pytest.raises(ValueError, match="Only Parquet output"):
        shuffle_files(tmp_path / "a.csv", tmp_path / "out.csv", columns=["a"])


def test_columns_of_parquet(tmp_path):
    table = pa.table({"a": range(9), "b": list("abcdefghi"), "c": [[1]] * 9})
    table.to_pandas().to_parquet(tmp_path / "in.parquet")
    assert (
        converted(tmp_path, "a.parquet", (tmp_path / "in.parquet").read_bytes(), columns=["c", "a"])
        .to_pandas()
        .equals(table.select(["c", "a"]).to_pandas())
    )
    with pytest.raises((KeyError, ValueError), match="no column 'd'"):
        shuffle_files(tmp_path / "in.parquet", tmp_path / "x.parquet", columns=["d"])
