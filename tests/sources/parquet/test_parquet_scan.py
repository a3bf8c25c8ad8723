"""What scan_parquet finds, and what its columns become."""

import datetime
import math
import shutil

import duckdb
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import torch
from optional import pl
from parquet_helpers import SAMPLES, as_lists, numbered, read, watch_reads, write

from croupier import Loader, Ragged, permutation, scan_parquet


def test_files_folders_globs_and_lists(tmp_path):
    for number, name in enumerate(["B.PARQUET", "a/10.parquet", "a/2.parquet", "a0 [x].parquet", "é/000000_0"]):
        write(tmp_path / name, {"n": [number]})
    (tmp_path / "README.md").write_text("notes")
    assert read(tmp_path) == read(f"{tmp_path}/") == read(tmp_path.as_uri()) == {"n": [0, 1, 2, 3, 4]}
    assert read(tmp_path / "**/*.parquet")["n"] == read(tmp_path / "a*")["n"] == [1, 2, 3]
    assert read(tmp_path / "?/[12]*")["n"] == [1, 2]
    assert read([tmp_path / "a0 [x].parquet", tmp_path / "B.PARQUET"])["n"] == [0, 3]
    assert scan_parquet(tmp_path / "a").files == [
        (tmp_path / "a" / name).as_posix() for name in ("10.parquet", "2.parquet")
    ]
    for missing in ("nothing", "*.pq"):
        with pytest.raises(FileNotFoundError, match=missing.lstrip("*")):
            scan_parquet(tmp_path / missing)
    with pytest.raises(ValueError, match="twice"):
        scan_parquet([tmp_path, tmp_path / "a"])


def test_a_hive_folder(tmp_path):
    write(tmp_path / "day=2024-01-01/a=01/n=1/0.parquet", {"v": [1]})
    write(tmp_path / "day=2024-01-01/a=1/n=-2/0.parquet", {"v": pa.array([], pa.string())})
    with pq.ParquetWriter(tmp_path / "day=2024-01-01/a=1/n=-2/1.parquet", pa.schema([("v", pa.int64())])) as writer:
        for values in ([], [2], []):
            writer.write_table(pa.table({"v": pa.array(values, pa.int64())}))
    write(tmp_path / "day=__HIVE_DEFAULT_PARTITION__/a=x%2Fy/n=3/0.parquet", {"v": [3]})
    write(tmp_path / "_temporary/0.parquet", {"other": [0]})
    for junk in ("_SUCCESS", ".part.crc"):
        (tmp_path / junk).write_text("x")
    assert read(tmp_path) == {
        "v": [1, 2, 3],
        "day": ["2024-01-01"] * 2 + [None],
        "a": ["01", "1", "x/y"],
        "n": [1, -2, 3],
    }
    assert read(tmp_path, columns=["n"], filter=pc.field("a") != "01") == {"n": [-2, 3]}
    assert read(tmp_path / "day=2024-01-01/a=01")["day"] == ["2024-01-01"]


def test_columns_are_matched_by_name_and_widened(tmp_path):
    write(tmp_path / "0.parquet", {"a": pa.array([1], pa.int32()), "b": ["x"], "c": pa.nulls(1), "d": [[1]]})
    write(
        tmp_path / "1.parquet",
        {
            "d": pa.array([[2]], pa.large_list(pa.int8())),
            "c": [0.5],
            "b": pa.array(["y"]).dictionary_encode(),
            "a": [2**40],
        },
    )
    (batch,) = Loader(scan_parquet(tmp_path), 2)
    assert batch["a"].dtype == np.int64
    assert repr(as_lists([batch])) == repr({"a": [1, 2**40], "b": ["x", "y"], "c": [math.nan, 0.5], "d": [[1], [2]]})


@pytest.mark.parametrize(
    "other", [{"A": [1]}, {"a": [0.5]}, {"a": ["1"]}, {"a": pa.array([1], pa.uint64())}, {"a": [True]}]
)
def test_a_file_that_does_not_match_is_named(tmp_path, other):
    write(tmp_path / "0.parquet", {"a": [2**53 + 1], "k": [0]})
    write(tmp_path / "odd.parquet", other | {"k": [1]})
    with pytest.raises(ValueError, match=r"odd\.parquet"):
        scan_parquet(tmp_path)
    assert read(tmp_path, columns=["k"]) == {"k": [0, 1]}


def test_damaged_files_are_named(tmp_path):
    path = write(
        tmp_path / "bad.parquet",
        {"a": np.arange(5000)},
        write_page_checksum=True,
        compression="none",
        use_dictionary=False,
    )
    good = path.read_bytes()
    for damaged in (good[:-20], b"", good[:9000] + b"\xff" + good[9001:]):
        path.write_bytes(damaged)
        with pytest.raises((OSError, ValueError), match=r"bad\.parquet"):
            read(tmp_path)
    path.write_bytes(good)
    scan = scan_parquet(path)
    write(path, {"a": [1]})
    with pytest.raises(ValueError, match=r"bad\.parquet.* changed"):
        list(Loader(scan, 5))


@pytest.mark.parametrize("statistics", [True, False])
def test_a_columns_type_is_the_same_in_every_batch(tmp_path, statistics):
    columns = {
        "i": [1, 2, 2**53 + 1, None],
        "b": [True, False, None, True],
        "f": [1.0, 2.0, None, 4.0],
        "k": [1, 2, 3, 4],
    }
    path = write(tmp_path / "a.parquet", columns, row_group_size=2, write_statistics=statistics)
    batches = list(Loader(scan_parquet(path), 2))
    for batch in batches:
        assert [type(value) for value in batch.values()] == [pa.Int64Array, pa.BooleanArray, np.ndarray, np.ndarray]
    assert repr(as_lists(batches)) == repr(columns | {"f": [1.0, 2.0, math.nan, 4.0]})
    assert read(path, fill_null=0) == {
        "i": [1, 2, 2**53 + 1, 0],
        "b": [1, 0, 0, 1],
        "f": [1, 2, 0, 4],
        "k": [1, 2, 3, 4],
    }
    with pytest.raises(ValueError, match=r"'b' has nulls.*fill_null"):
        Loader(scan_parquet(path, fill_null={"i": -1}), 2, device="cpu")
    (batch,) = Loader(scan_parquet(path, columns=["i"], filter=pc.field("i").is_valid()), 9, device="cpu")
    assert batch["i"].tolist() == [1, 2, 2**53 + 1]


def test_lists(tmp_path):
    columns = {
        "fixed": pa.array([[1, 2], [3, None], [5, 6]], pa.list_(pa.float32(), 2)),
        "flat": [[1, 2, 3, 4]] * 3,
        "nested": [[[1], [2]]] * 3,
        "ragged": [[1, 2], [], [3]],
        "holes": [None, [1, None], [2]],
        "text": ["a", None, "c"],
    }
    path = write(tmp_path / "a.parquet", columns)
    scan = scan_parquet(path, shapes={"flat": (2, 2), "nested": (2, 1)}, fill_null={"holes": 9, "text": "?"})
    (batch,) = Loader(scan, 3)
    assert [batch[name].shape for name in ("fixed", "flat", "nested")] == [(3, 2), (3, 2, 2), (3, 2, 1)]
    assert np.isnan(batch["fixed"][1, 1])
    assert (batch["ragged"].to_pylist(), batch["text"].to_pylist()) == (columns["ragged"], ["a", "?", "c"])
    batch = next(iter(Loader(scan, 3, device="cpu")))
    assert isinstance(batch["ragged"], Ragged)
    assert [part.tolist() for part in (*batch["ragged"], *batch["holes"])] == [
        [1, 2, 3],
        [0, 2, 2, 3],
        [1, 9, 2],
        [0, 0, 2, 3],
    ]
    with pytest.raises(ValueError, match=r"a\.parquet.*'ragged' is to have rows of shape"):
        read(path, shapes={"ragged": 2})
    with pytest.raises(ValueError, match="'holes' has nulls"):
        Loader(scan_parquet(path), 3, device="cpu")


@pytest.mark.parametrize("statistics", [True, False])
def test_a_null_list_of_floats_is_refused_before_the_first_batch(tmp_path, statistics):
    columns = {"gaps": [[1.0], [], [None, 2.0], [3.0]], "holes": [[1.0], [2.0], [3.0], None]}
    path = write(tmp_path / "a.parquet", columns, row_group_size=2, write_statistics=statistics)
    with pytest.raises(ValueError, match=r"'holes' has nulls.*fill_null"):
        Loader(scan_parquet(path), 1, device="cpu")
    (batch,) = Loader(scan_parquet(path, fill_null={"holes": 0}), 4, device="cpu")
    np.testing.assert_equal(batch["gaps"].values.numpy(), [1, math.nan, 2, 3])
    assert batch["holes"].offsets.tolist() == [0, 1, 2, 3, 3]
    assert read(path) == columns


def test_lists_that_no_tensor_could_hold_pass_through(tmp_path):
    deep = [[[1, None]], None]
    (batch,) = Loader(scan_parquet(write(tmp_path / "a.parquet", {"deep": deep})), 2, device="cpu")
    assert batch["deep"].to_pylist() == deep


def test_stacked_columns(tmp_path):
    columns = {
        "a": np.float32([1, 2]),
        "b": np.int16([3, 4]),
        "v": pa.array([[5, 6], [7, 8]], pa.list_(pa.uint8(), 2)),
        "big": [2**53 + 1, 0],
        "n": [1, 2],
    }
    path = write(tmp_path / "a.parquet", columns)
    (batch,) = Loader(scan_parquet(path, columns={"x": ["b", "a", "v"], "y": "b", "z": ["n", "a"]}), 2, device="cpu")
    assert [value.dtype for value in batch.values()] == [torch.float32, torch.int16, torch.float64]
    assert as_lists([batch]) == {"x": [[3, 1, 5, 6], [4, 2, 7, 8]], "y": [3, 4], "z": [[1, 1], [2, 2]]}
    with pytest.raises(ValueError, match=r"'big'.*exactly"):
        read(path, columns={"x": ["a", "big"]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["ID"]}, "no column 'ID'"),
        ({"columns": ["id", "id"]}, "twice"),
        ({"columns": []}, "at least one"),
        ({"columns": {"x": ["id", "text"]}}, "cannot stack 'text'"),
        ({"shapes": {"id": 3}}, "cannot have"),
        ({"shapes": {"nope": 3}}, "not among"),
        ({"fill_null": 0.5}, "cannot hold"),
        ({"filter": "id > 3"}, "PyArrow expression"),
        ({"filter": pc.field("nope") > 3}, "no column 'nope'"),
        ({"filter": pc.field("text") > 3}, "does not fit"),
    ],
)
def test_bad_arguments(tmp_path, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        read(numbered(tmp_path, 1), **options)


def test_a_filter_skips_row_groups_by_their_statistics(tmp_path, monkeypatch):
    opened = watch_reads(monkeypatch)
    scan = scan_parquet(numbered(tmp_path), columns=["text"], filter=(pc.field("id") >= 490) & (pc.field("x") < 255))
    assert len(scan) == 20
    assert as_lists(Loader(scan, 7)) == {"text": [f"row {i}" for i in range(490, 510)]}
    assert set(opened) == {(1, 1), (1, 2)}
    assert read(tmp_path, filter=pc.field("id") < 0) == {}


def check_all_values(path):
    table = pq.read_table(path, partitioning=None)
    got = as_lists(Loader(scan_parquet(path), 1000, shuffle=True, seed=0))
    wanted = table.take(permutation(table.num_rows, seed=(0, 0))).to_pydict()
    for name, kind in zip(table.column_names, table.schema.types, strict=True):
        values = (
            [math.nan if value is None else value for value in wanted[name]]
            if pa.types.is_floating(kind)
            else wanted[name]
        )
        assert repr(got.get(name, [])) == repr(values), name


@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_files_from_many_writers(path):
    check_all_values(path)


def test_files_from_pandas_polars_and_duckdb(tmp_path):
    frame = pd.DataFrame(
        {
            "n": pd.array([1, None, 3], "Int64"),
            "c": pd.Categorical(["b", "a", "b"]),
            "t": pd.date_range("2020", periods=3, tz="Asia/Tokyo"),
            "s": ["x", None, "z"],
            "l": [[1], [], [2, 3]],
            "d": [datetime.date(2020, 1, 1)] * 3,
        }
    )
    frame.set_index("s").to_parquet(tmp_path / "pandas.parquet")
    pl.from_pandas(frame).write_parquet(tmp_path / "polars.parquet")
    duckdb.read_parquet(str(tmp_path / "pandas.parquet")).write_parquet(str(tmp_path / "duckdb.parquet"))
    for path in tmp_path.iterdir():
        check_all_values(path)


def test_an_fsspec_file_system(tmp_path):
    memory = fsspec.filesystem("memory")
    memory.put(str(numbered(tmp_path)), "/numbered", recursive=True)
    assert read("memory://numbered/*.parquet", filesystem=memory) == read(tmp_path)


def test_the_same_files_anywhere_are_the_same_data(tmp_path):
    def make(paths, memory=9000, **options):
        return Loader(scan_parquet(paths, **options), 32, shuffle=True, seed=0, memory=memory)

    first = make(numbered(tmp_path / "here"))
    batches = iter(first)
    next(batches), next(batches)
    moved = shutil.copytree(tmp_path / "here", tmp_path / "there")
    second = make(sorted(moved.iterdir(), reverse=True))
    second.load_state_dict(state := first.state_dict())
    assert as_lists(second) == as_lists(batches)
    others = {
        "memory": make(moved, 9001),
        "columns": make(moved, columns=["id"]),
        "filter": make(moved, filter=pc.field("id") > 0),
        "files": make(moved / "part-[01]*"),
    }
    for name, other in others.items():
        with pytest.raises(ValueError, match=f"another '{name}'"):
            other.load_state_dict(state)
