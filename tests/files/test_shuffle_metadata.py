"""What a shuffle's Parquet output says about itself."""

import json
import os

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from optional import pl
from parquet_helpers import read, shuffled_table, write

from croupier import shuffle_files

SPARK = b"org.apache.spark.sql.parquet.row.metadata"


@pytest.mark.parametrize("shards", [None, 2])
@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(101, 105),
        pd.RangeIndex(8, 0, -2),
        pd.RangeIndex(4, name="key"),
        pd.Index([0, 1, 9, 5])[::-1],
        pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
    ],
)
def test_pandas_finds_each_label_with_its_row(tmp_path, index, shards):
    frame = pd.DataFrame({"v": range(4), "n": pd.array([1, None, 2**60 + 1, 4], "Int64")}, index)
    (tmp_path / "in").mkdir()
    frame[:2].to_parquet(tmp_path / "in/0.parquet")
    frame[2:].to_parquet(tmp_path / "in/1.parquet")
    done = shuffle_files(tmp_path / "in", tmp_path / "out", seed=1, shards=shards)
    got = pd.concat(map(pd.read_parquet, done.files))
    assert got["v"].tolist() != [0, 1, 2, 3]
    pd.testing.assert_frame_equal(got.sort_values("v"), frame, check_index_type=False)


def test_an_index_that_only_counts_is_no_column(tmp_path):
    (tmp_path / "day=1").mkdir()
    pd.DataFrame({0: [1, 2]}).to_parquet(tmp_path / "day=1/a.parquet")
    shuffle_files(tmp_path / "day=1", out := tmp_path / "out.parquet")
    assert pq.read_schema(out).names == ["0", "day"]
    assert pd.read_parquet(out).index.tolist() == [0, 1]


def test_no_metadata_is_stale(tmp_path):
    for day in (1, 2):
        geo = {
            "version": "1.1.0",
            "columns": {"g": {"encoding": "WKB", "geometry_types": ["Point"], "bbox": [day] * 4}},
        }
        metadata = {
            SPARK: json.dumps({"type": "struct", "fields": [{"name": "g", "type": "binary", "metadata": {"a": 1}}]}),
            "parquet.avro.schema": '{"fields": [{"name": "g"}]}',
            "huggingface": json.dumps({"info": {"features": {"g": {"_type": "Value"}}}, "fingerprint": "0f"}),
            "geo": json.dumps(geo),
            "origin": "test",
            "part": str(day),
        }
        write(tmp_path / f"in/day={day}/a.parquet", pa.table({"g": [b""]}, metadata=metadata))
    shuffle_files(tmp_path / "in", out := tmp_path / "out.parquet")
    got = pq.read_metadata(out).metadata
    assert got.keys() == {b"ARROW:schema", SPARK, b"huggingface", b"geo", b"origin"}
    assert [(field["name"], field["type"], field["metadata"]) for field in json.loads(got[SPARK])["fields"]] == [
        ("g", "binary", {"a": 1}),
        ("day", "long", {}),
    ]
    assert json.loads(got[b"huggingface"]) == {"info": {"features": {"g": {"_type": "Value"}}}}
    assert json.loads(got[b"geo"])["columns"] == {"g": {"encoding": "WKB", "geometry_types": ["Point"]}}


def test_a_part_of_a_partitioned_set_keeps_its_columns(tmp_path):
    for day in (1, 2):
        write(tmp_path / f"set/day={day}/shop=a%2Fb/part-00000.parquet", {"v": [day, 0]})
    first, second = sorted(tmp_path.glob("set/*/*/*"))
    shuffle_files(first, first, overwrite=True)
    shuffle_files(second.parent, second.parent, shards=2, overwrite=True)
    assert {tuple(pq.read_schema(path).names) for path in tmp_path.glob("set/*/*/*")} == {("v",)}
    assert (
        sorted(pq.read_table(tmp_path / "set")["v"].to_pylist()) == sorted(read(tmp_path / "set")["v"]) == [0, 0, 1, 2]
    )
    assert shuffled_table(tmp_path / "set", tmp_path / "day=1/shop=a%2Fb/all.parquet").column_names == ["v", "day"]


def categorical(tmp_path, lists, ordered):
    (tmp_path / "in").mkdir()
    for number, names in enumerate(lists):
        pd.DataFrame({"c": pd.Categorical(names[::-1], names, ordered)}).to_parquet(tmp_path / f"in/{number}.parquet")
    return tmp_path / "in"


@pytest.mark.parametrize("memory", ["1GiB", 100_000])
@pytest.mark.parametrize(("each", "codes"), [(50, pa.int8()), (100, pa.int16()), (20_000, pa.int32())])
def test_categories_that_differ_between_files_get_wider_codes(tmp_path, each, codes, memory):
    lists = [[f"{file} {i}" for i in range(each)] for file in range(2)]
    shuffle_files(categorical(tmp_path, lists, False), out := tmp_path / "out.parquet", memory=memory)
    assert pq.read_schema(out).types == [pa.dictionary(codes, pa.string())]
    assert sorted(pd.read_parquet(out)["c"]) == sorted(pl.read_parquet(out)["c"]) == sorted(lists[0] + lists[1])


def test_categories_within_lists_get_wider_codes(tmp_path):
    for file in range(2):
        names = pa.array([f"{file} {i}" for i in range(100)]).cast(pa.dictionary(pa.int8(), pa.string()))
        write(tmp_path / f"in/{file}.parquet", {"c": pa.ListArray.from_arrays(list(range(101)), names)})
    assert shuffled_table(tmp_path / "in", tmp_path / "out.parquet").to_pydict() == read(tmp_path / "in")


def test_ordered_categories_keep_an_order_that_agrees_with_all(tmp_path):
    folder = categorical(tmp_path, [["lo", "hi"], ["lo", "mid", "hi"], ["none", "lo"]], True)
    for path in shuffle_files(folder, tmp_path / "out", shards=4).files:
        assert pd.read_parquet(path)["c"].dtype == pd.CategoricalDtype(["none", "lo", "mid", "hi"], ordered=True)
    pd.DataFrame({"c": pd.Categorical(["lo"], ["hi", "none", "lo"], True)}).to_parquet(folder / "odd.parquet")
    with pytest.raises(ValueError, match=r"'c' has ordered categories.* disagree"):
        shuffle_files(folder, tmp_path / "other.parquet")


@pytest.mark.parametrize("checksums", [False, True])
def test_checksums_are_kept(tmp_path, checksums):
    path = write(tmp_path / "a.parquet", {"s": [b"needle"]}, compression="none", write_page_checksum=checksums)
    shuffle_files(path, out := tmp_path / "out.parquet")
    out.write_bytes(out.read_bytes().replace(b"needle", b"noodle", 1))
    if checksums:
        with pytest.raises(OSError, match="CRC"):
            pq.read_table(out, page_checksum_verification=True)
    else:
        assert pq.read_table(out, page_checksum_verification=True)["s"].to_pylist() == [b"noodle"]


def test_types_that_arrow_lacks_are_kept(tmp_path):
    columns = (
        "i, to_days(i::INT) AS span, TIMETZ '10:00:00+00' AS tz, TIME '10:00' AS t, [to_hours(i)] AS spans, uuid() AS u"
    )
    duckdb.sql(f"SELECT {columns} FROM range(9) r(i)").write_parquet(source := str(tmp_path / "a.parquet"))
    shuffle_files(source, out := str(tmp_path / "out.parquet"))
    before, after = (duckdb.read_parquet(path).order("i") for path in (source, out))
    assert after.types == before.types
    assert after.select("COLUMNS(*)::TEXT").fetchall() == before.select("COLUMNS(*)::TEXT").fetchall()
    duckdb.sql("SELECT TIME '10:00' AS tz").write_parquet(other := str(tmp_path / "b.parquet"))
    with pytest.raises(ValueError, match="'tz' has one Parquet type"):
        shuffle_files([source, other], tmp_path / "both.parquet")
    assert sorted(os.listdir(tmp_path)) == ["a.parquet", "b.parquet", "out.parquet"]
