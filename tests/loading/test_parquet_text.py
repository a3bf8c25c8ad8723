"""Text that repeats itself, whose rows share a window's copy of their dictionary."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from croupier import Loader, scan_parquet

rng = np.random.default_rng(0)
ROWS = 12_000
WORDS = ["", "é", "a" * 31, "b" * 32, "c" * 33, "d" * 200, *map(str, range(20))]


def words(count=ROWS, nulls=0.0):
    return pa.array(np.array(WORDS)[rng.integers(0, len(WORDS), count)], mask=rng.random(count) < nulls)


def save(path, text, first=0, **options):
    table = pa.table({"id": np.arange(first, first + len(text)), "text": text})
    pq.write_table(table, path, **{"row_group_size": 2000} | options)


def check(scan, wanted, kind, memory="1GiB"):
    loader = Loader(scan, 500, shuffle=True, seed=0, memory=memory)
    batches = list(loader)
    for batch in batches:
        batch["text"].validate(full=True)
        assert batch["text"].type == kind
        assert batch["text"].to_pylist() == [wanted[i] for i in batch["id"]]


@pytest.mark.parametrize("memory", ["1GiB", "400kB", "60kB"])
@pytest.mark.parametrize("nulls", [0, 0.3])
@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.binary(), pa.string_view()], ids=str)
def test_each_type_arrives_as_it_was(tmp_path, kind, nulls, memory):
    save(tmp_path / "a.parquet", (text := words(nulls=nulls).cast(kind)))
    check(scan_parquet(tmp_path), text.to_pylist(), kind, memory)


@pytest.mark.parametrize("fill", [None, "unknown"])
def test_a_stored_dictionary_with_nulls_and_a_group_of_nothing_else(tmp_path, fill):
    text = pa.concat_arrays([words(nulls=0.1), pa.nulls(2000, pa.string())])
    save(tmp_path / "a.parquet", text.dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string())))
    wanted = [fill if word is None else word for word in text.to_pylist()]
    check(scan_parquet(tmp_path, fill_null=fill and {"text": fill}), wanted, pa.string(), "400kB")


def test_narrow_stored_codes_reach_the_entries_of_many_groups(tmp_path):
    text = words(2 * ROWS, 0.1).dictionary_encode().cast(pa.dictionary(pa.int8(), pa.string()))
    save(tmp_path / "a.parquet", text[:-2000])
    save(tmp_path / "b.parquet", text[-2000:], 2 * ROWS - 2000, use_dictionary=False)
    check(scan_parquet(tmp_path), text.to_pylist(), pa.string())


def test_nothing_but_nulls(tmp_path):
    save(tmp_path / "a.parquet", pa.nulls(ROWS, pa.string()))
    check(scan_parquet(tmp_path), [None] * ROWS, pa.string())


@pytest.mark.parametrize("fill", [None, "unknown"])
@pytest.mark.parametrize(
    "options",
    [
        {"use_dictionary": False},
        {"use_dictionary": False, "column_encoding": {"text": "DELTA_BYTE_ARRAY"}},
        {"dictionary_pagesize_limit": 16, "write_batch_size": 64},
        {"data_page_version": "2.0"},
    ],
    ids=["plain", "delta", "falls back", "version 2"],
)
def test_files_that_store_it_otherwise(tmp_path, options, fill):
    first, second = words(), pa.array([f"w{i}" if i % 5 == 0 else None for i in range(3000)], pa.large_string())
    save(tmp_path / "a.parquet", first)
    save(tmp_path / "b.parquet", second, ROWS, **options)
    wanted = [fill if word is None else word for word in first.to_pylist() + second.to_pylist()]
    for memory in ("1GiB", "100kB"):
        check(scan_parquet(tmp_path, fill_null=fill and {"text": fill}), wanted, pa.large_string(), memory)


def test_a_dictionary_that_gives_way_to_plain_pages(tmp_path):
    text = pa.array([str(i) if i % 9 == 0 else None for i in range(ROWS)])
    save(tmp_path / "a.parquet", text, row_group_size=ROWS, dictionary_pagesize_limit=16, write_batch_size=64)
    check(scan_parquet(tmp_path), text.to_pylist(), pa.string())


@pytest.mark.parametrize("where", [pc.field("text") != "7", pc.field("text") == "é", pc.field("id") > 5990], ids=str)
def test_filters(tmp_path, where):
    save(tmp_path / "a.parquet", (text := words(nulls=0.1)))
    columns = {"id": "id", "text": "text", "again": "text"}
    check(scan_parquet(tmp_path, filter=where, columns=columns), text.to_pylist(), pa.string(), "200kB")
    assert len(scan_parquet(tmp_path, filter=where)) == len(pq.read_table(tmp_path).filter(where))


def test_a_code_past_the_dictionary_names_the_file(tmp_path):
    text = pa.array(["a"] * 1000 + ["b"] * 1000 + ["c"] * 1000)
    save(path := tmp_path / "a.parquet", text, row_group_size=3000, compression="none")
    run = bytes([0xD0, 0x0F])  # The header of a run of 1000 equal codes.
    assert path.read_bytes().count(run + b"\x02") == 1
    path.write_bytes(path.read_bytes().replace(run + b"\x02", run + b"\x03"))
    with pytest.raises((ValueError, OSError), match=r"a\.parquet"):
        list(Loader(scan_parquet(path), 100))
