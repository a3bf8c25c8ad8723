"""The Parquet files that a shuffle writes."""

import decimal
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from optional import pl
from parquet_helpers import write
from random_parquet import random_table

from croupier import permutation, scan_parquet, set_num_threads, shuffle_files, take
from croupier.files.vocabulary import Vocabulary
from croupier.files.writing import pages

rng = np.random.default_rng(0)


def statistics_of(chunk):
    stats = chunk.statistics
    return stats and (stats.null_count, stats.has_min_max and (stats.min_raw, stats.max_raw))


@pytest.mark.parametrize("seed", range(40))
def test_random_types_are_written_as_pyarrow_would(seed, tmp_path, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(pages, "_PAGE_ROWS", int(rng.choice([7, 100, 1000])))
    table, codec = (
        random_table(rng, int(rng.choice([1, 9, 300, 700])), 4),
        ["none", "snappy", "zstd", "gzip", "lz4", "brotli"][seed % 6],
    )
    pq.write_table(table, path := tmp_path / "in.parquet", compression=codec, write_page_checksum=seed % 4 == 0)
    shuffle_files(path, out := tmp_path / "out.parquet", seed=0)
    order = permutation(len(table), seed=0)
    for read in (
        lambda path: pq.read_table(path, page_checksum_verification=True),
        lambda path: scan_parquet(path).read(),
        by_duckdb,
        by_polars,
    ):
        try:
            expected = read(path)
        except Exception:  # No reader knows every type.
            continue
        got = read(out)
        assert got.schema == expected.schema
        assert repr(got.to_pylist()) == repr(take(expected.to_pylist(), order))
    ours, theirs = (pq.read_metadata(own).row_group(0) for own in (out, path))
    for chunk, reference in ((ours.column(i), theirs.column(i)) for i in range(ours.num_columns)):
        assert (chunk.num_values, chunk.compression) == (reference.num_values, reference.compression)
        assert chunk.has_offset_index
        if (found := statistics_of(chunk)) and (expected := statistics_of(reference)) and found[1] and expected[1]:
            assert found[1] == expected[1] or (chunk.physical_type == "BYTE_ARRAY" and chunk.has_dictionary_page)


def by_duckdb(path):
    return duckdb.sql(f"FROM '{path}'").to_arrow_table()


def by_polars(path):
    return pl.read_parquet(path).to_arrow()


@pytest.mark.parametrize("longest", [1, 3, 40, 900])
@pytest.mark.parametrize("nulls", [0, 0.002, 0.5])
def test_levels_of_any_run_lengths(longest, nulls, tmp_path):
    def lists(values):
        ends = np.r_[0, rng.integers(0, longest + 1, len(values)).cumsum()]
        ends = np.r_[ends[ends < len(values)], len(values)].astype(np.int32)
        return pa.ListArray.from_arrays(ends, values, mask=pa.array(rng.random(len(ends) - 1) < nulls))

    values = pa.array(rng.integers(0, 2**17, 30_000), mask=rng.random(30_000) < nulls)
    for number, column in enumerate([lists(values), lists(lists(values))]):
        table = pa.table({"x": pa.array(column.to_pylist(), column.type)})
        shuffle_files(write(tmp_path / "in.parquet", table), out := tmp_path / f"{number}.parquet", seed=0)
        assert pq.read_table(out)["x"].to_pylist() == take(table["x"].to_pylist(), permutation(len(table), seed=0))


def mixed_table(n, columns):
    def gaps(i):
        return rng.random(n) < (0, 0.001, 0.5, 1)[i % 4]

    kinds = ["i1", "f4", "i8", "u2", "f8", "M8[us]", "i4"]
    table = {f"c{i}": pa.array(rng.integers(0, 100, n).astype(kinds[i % 7]), mask=gaps(i)) for i in range(columns)}
    table["flag"] = pa.array(rng.random(n) < 0.5, mask=gaps(2))
    table["hash"] = pa.array([rng.bytes(300) if i % 9 else None for i in range(n)], pa.binary(300))
    table["price"] = [decimal.Decimal(i) / 4 if i % 5 else None for i in range(n)]
    table["text"] = np.arange(n).astype(str)
    table["word"] = pa.array((np.arange(n) // 200).astype(str), mask=gaps(1))
    return pa.table(table)


@pytest.mark.parametrize("memory", ["1GiB", 400_000])
@pytest.mark.parametrize("columns", [0, 9, 300])
def test_nulls_stay_with_their_rows_in_any_reader(tmp_path, columns, memory):
    table = mixed_table(2000, columns)
    source = write(tmp_path / "in.parquet", table, row_group_size=450, write_statistics=False)
    shuffle_files(source, out := tmp_path / "out.parquet", seed=1, memory=memory)
    expected = write(tmp_path / "expected.parquet", table.take(permutation(2000, seed=1)))
    assert pq.read_table(out).equals(pq.read_table(expected))
    assert pl.read_parquet(out).equals(pl.read_parquet(expected))
    assert duckdb.read_parquet(str(out)).fetchall() == duckdb.read_parquet(str(expected)).fetchall()


@pytest.mark.parametrize("memory", [3_000_000, 400_000])
def test_any_number_of_threads_writes_the_same_bytes(tmp_path, memory):
    source, outputs = write(tmp_path / "in.parquet", mixed_table(5000, 9), row_group_size=450), set()
    try:
        for threads in (1, 2, 7):
            set_num_threads(threads)
            shuffle_files(source, out := tmp_path / f"{threads}.parquet", seed=1, memory=memory)
            outputs.add(out.read_bytes())
    finally:
        set_num_threads(None)
    assert len(outputs) == 1
    assert pq.read_metadata(out).num_row_groups > 4


def test_lists_get_a_dictionary_where_their_values_repeat(tmp_path):
    columns = {
        "a.varied": pa.FixedSizeListArray.from_arrays(rng.random(4000, np.float32), 8),
        "repeated": [[[0.0, 1.0], None]] * 500,
        "empty": pa.array([[], None] * 250, pa.list_(pa.float64())),
        "tokens": rng.integers(0, 300, (500, 8)).tolist(),
    }
    shuffle_files(path := write(tmp_path / "in.parquet", columns), out := tmp_path / "out.parquet", seed=0)
    assert pq.read_table(out).equals(pq.read_table(path).take(permutation(500, seed=0)))
    group = pq.read_metadata(out).row_group(0)
    assert [group.column(i).has_dictionary_page for i in (0, 1, 3)] == [False, True, True]


def few_words(n, kind=None, nulls=0.0, count=40):
    words = np.array(["", "é", *(f"word {i}" for i in range(count - 2))])
    return pa.array(words[rng.integers(0, count, n)], mask=rng.random(n) < nulls).cast(kind or pa.string())


def coded_columns(monkeypatch):
    """The names of the columns that shuffles have moved as codes."""
    names, codes = set(), Vocabulary.codes
    monkeypatch.setattr(Vocabulary, "codes", lambda self, array: names.add(self.name) or codes(self, array))
    return names


@pytest.mark.parametrize(("memory", "workers"), [("1GiB", 0), (1_500_000, 0), (1_500_000, 2)])
def test_text_with_few_values_is_moved_as_codes(tmp_path, monkeypatch, memory, workers):
    n, names = 30_007, coded_columns(monkeypatch)
    columns = {str(kind): few_words(n, kind, 0.2) for kind in (pa.large_string(), pa.binary(), pa.string_view())}
    columns |= {f"{count} words": few_words(n, count=count) for count in (2, 255, 256, 257)}
    columns |= {"256 and nulls": few_words(n, nulls=0.1, count=256), "nulls": few_words(n, nulls=1)}
    columns["rare"] = pa.array(["here"] + [None] * (n - 1))
    columns["sorted"] = pa.array((np.arange(n) // 100).astype(str))
    table = pa.table(columns | {"id": np.arange(n), "many": np.arange(n).astype(str)})
    source, out = tmp_path / "in.parquet", tmp_path / "out.parquet"
    pq.write_table(table, source, row_group_size=10_000)
    with ThreadPoolExecutor(2) as pool:
        done = shuffle_files(source, out, seed=1, memory=memory, executor=pool if workers else None)
    assert names == set(columns)
    assert bool(done.spilled_bytes) == (memory != "1GiB")
    pq.write_table(take(table, permutation(n, seed=1)), expected := tmp_path / "expected.parquet")
    assert pq.read_table(out).equals(pq.read_table(expected), check_metadata=True)
    assert pl.read_parquet(out).equals(pl.read_parquet(expected))
    assert duckdb.read_parquet(str(out)).fetchall() == duckdb.read_parquet(str(expected)).fetchall()


def test_a_row_group_has_statistics_and_a_dictionary_of_just_its_own_values(tmp_path, monkeypatch):
    names, text = coded_columns(monkeypatch), ["a", None, "z"] + ["m", None, "n"] * 3000
    source = write(tmp_path / "in.parquet", pa.table([text], pa.schema([("text", pa.string())])))
    done = shuffle_files(source, tmp_path / "out", seed=1, shards=5)
    assert names == {"text"}
    for path in done.files:
        column = pq.read_table(path, read_dictionary=["text"])["text"].chunk(0)
        present, facts = sorted(set(column.to_pylist()) - {None}), pq.read_metadata(path).row_group(0).column(0)
        assert column.dictionary.to_pylist() == present
        assert (facts.statistics.min, facts.statistics.max) == (present[0], present[-1])
        assert facts.statistics.null_count == column.null_count


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False}, {"dictionary_pagesize_limit": 16}])
def test_codes_cover_files_that_store_their_text_in_other_ways(tmp_path, options):
    parts = [few_words(9000), pa.array([f"only here {i % 7}" for i in range(9000)]), pa.array([b"\xff"]).view("string")]
    for number, part in enumerate(parts):
        write(tmp_path / f"in/{number}.parquet", {"text": part}, write_batch_size=50, **(options if number else {}))
    shuffle_files(tmp_path / "in", out := tmp_path / "out.parquet", seed=1)
    assert pq.read_table(out)["text"].equals(pa.chunked_array(parts).take(permutation(18_001, seed=1)))


def test_a_value_that_appears_after_the_first_scan_is_an_error():
    with pytest.raises(ValueError, match="'text' has changed while it was read"):
        Vocabulary("text", pa.array(["a"])).codes(pa.array(["a", "b"]).dictionary_encode())


def test_numbers_get_a_dictionary_where_the_whole_group_repeats_them(tmp_path):
    n = 200_000
    columns = {"ids": rng.integers(0, 10_000, n), "keys": rng.integers(0, n, n), "flag": rng.random(n) < 0.5}
    shuffle_files(write(tmp_path / "in.parquet", columns), out := tmp_path / "out.parquet", seed=0)
    assert pq.read_table(out).equals(pa.table(columns).take(permutation(n, seed=0)))
    group = pq.read_metadata(out).row_group(0)
    assert [group.column(i).has_dictionary_page for i in range(3)] == [True, False, False]


def test_distinct_text_goes_without_a_dictionary(tmp_path):
    images = [rng.bytes(10_000) if i % 3 else None for i in range(600)]
    columns = {"image": images, "name": np.arange(600).astype(str), "label": [str(i % 200) for i in range(600)]}
    shuffle_files(path := write(tmp_path / "in.parquet", columns), out := tmp_path / "out.parquet", seed=0)
    assert pq.read_table(out).equals(pq.read_table(path).take(permutation(600, seed=0)))
    group = pq.read_metadata(out).row_group(0)
    assert [group.column(i).has_dictionary_page for i in range(3)] == [False, False, True]


def test_long_views_keep_their_type(tmp_path):
    views = pa.array([rng.bytes(2000).hex() if i % 3 else None for i in range(600)], pa.string_view())
    table = pa.table({"view": views, "nested": pa.StructArray.from_arrays([views], ["text"])})
    shuffle_files(write(tmp_path / "in.parquet", table), out := tmp_path / "out.parquet", seed=0)
    assert pq.read_table(out).schema == table.schema
    assert pq.read_table(out).to_pylist() == take(table.to_pylist(), permutation(600, seed=0))


@pytest.mark.parametrize("nested", [False, True])
def test_long_text_is_written_in_small_pages(tmp_path, nested):
    images = [rng.bytes(40_000) if i % 3 else None for i in range(900)]
    columns = {"image": [image and [{"bytes": image, "width": 1}] for image in images] if nested else images}
    shuffle_files(path := write(tmp_path / "in.parquet", columns), out := tmp_path / "out.parquet", seed=0)
    assert pq.read_table(out).equals(pq.read_table(path).take(permutation(900, seed=0)))
    held = pa.total_allocated_bytes()
    batches = pq.ParquetFile(out, buffer_size=4096, pre_buffer=False).iter_batches(1)
    next(batches)
    assert pa.total_allocated_bytes() - held < out.stat().st_size // 3
