"""Sizes from a footer's statistics must be those that decoding finds, since orders depend on them."""

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import SHARED

from croupier import Loader, scan_parquet
from croupier.sources.parquet import survey

TEXTS = [pa.string(), pa.large_binary(), pa.dictionary(pa.int32(), pa.string())]
OPTIONS = [{}, {"data_page_version": "2.0"}, {"dictionary_pagesize_limit": 40, "write_batch_size": 7}]


def random_field(rng, name, depth, text=True):
    """With `text`, at least one leaf is."""
    shape = rng.integers(0, 5) if depth else 0

    def inner(name, text=text):
        return random_field(rng, name, depth - 1, text)

    leaves = TEXTS if text else [*TEXTS, pa.bool_(), pa.int16(), pa.timestamp("ms")]
    kind = [
        lambda: leaves[rng.integers(len(leaves))],
        lambda: pa.list_(inner("element")),
        lambda: pa.large_list(inner("element")),
        lambda: pa.struct([inner("a", False), inner("b"), inner("c", False)]),
        lambda: pa.map_(pa.string(), inner("value", False)),
    ][shape]()
    return pa.field(name, kind, bool(rng.random() < 0.7) or pa.types.is_dictionary(kind))


def random_value(rng, field):
    kind = field.type
    if field.nullable and rng.random() < 0.2:
        return None
    if pa.types.is_struct(kind):
        return {child.name: random_value(rng, child) for child in kind}
    if pa.types.is_map(kind):
        return [(str(i), random_value(rng, kind.item_field)) for i in range(rng.integers(3))]
    if kind.num_fields:
        return [random_value(rng, kind.value_field) for _ in range(rng.integers(4))]
    return "é" * rng.integers(12) if kind in TEXTS else True if kind == pa.bool_() else 7


def both_ways(monkeypatch, path):
    """Assert that the two ways agree. Return the columns that the footers did not settle."""
    files, decoded, decode = scan_parquet(path).columns, set(), survey._decoded
    schema = files.schema(files.names)
    with monkeypatch.context() as patch:
        patch.setattr(survey, "has_sizes", lambda footer: False)
        wanted = survey.survey(files, schema, (), None)
    monkeypatch.setattr(survey, "_ENTRY_BYTES", 0)
    monkeypatch.setattr(survey, "_decoded", lambda *arguments: decoded.add(arguments[3]) or decode(*arguments))
    assert survey.survey(files, schema, (), None) == wanted
    return decoded


@pytest.mark.parametrize("seed", range(30))
def test_any_nesting_is_measured_without_decoding(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    schema = pa.schema([random_field(rng, f"depth {depth}", depth) for depth in range(5)])
    table = pa.table([[random_value(rng, field) for _ in range(150)] for field in schema], schema)
    with pq.ParquetWriter(tmp_path / "a.parquet", schema, **OPTIONS[seed % 3]) as writer:
        for part in (table[:1], table[1:]):
            writer.write_table(part)
    assert both_ways(monkeypatch, tmp_path) == set()


def test_awkward_columns(tmp_path, monkeypatch):
    words = pa.array(["ab", None, "cde", "ab"] * 50)
    codes = pa.array([0, 1, None, 2] * 50)
    columns = {
        "view": words.cast(pa.string_view()),
        "json": pa.array(['{"a": 1}', None] * 100, pa.json_()),
        "nulls": pa.nulls(200, pa.string()),
        "no elements": pa.array([[], None] * 100, pa.list_(pa.string())),
        "twice in the dictionary": pa.DictionaryArray.from_arrays(codes, ["a", "bcd", "a", "unused"]),
        "two dictionaries": pa.chunked_array([words[:2].dictionary_encode(), words[2:].dictionary_encode()]),
        "pairs": pa.FixedSizeListArray.from_arrays(pa.concat_arrays([words, words]), 2),
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert both_ways(monkeypatch, tmp_path) == {"pairs"}


def test_a_required_dictionary_under_a_null_struct(tmp_path, monkeypatch):
    kind = pa.struct([pa.field("word", TEXTS[2], False)])
    rows = [None] * 4 + [{"word": "abc"}, None] * 4
    with pq.ParquetWriter(tmp_path / "a.parquet", pa.schema([("x", kind)])) as writer:
        for part in (rows[:4], rows[4:]):
            writer.write_table(pa.table({"x": pa.array(part, kind)}))
    assert both_ways(monkeypatch, tmp_path) == {"x"}
    assert [row for batch in Loader(scan_parquet(tmp_path), 5) for row in batch["x"].to_pylist()] == rows


@pytest.mark.parametrize("case", ["delta", "another writer", "another type"])
def test_statistics_that_may_be_wrong_are_not_used(tmp_path, monkeypatch, case):
    table, path = pa.table({"text": ["same", "same", "sane"] * 100}), tmp_path / "a.parquet"
    if case == "delta":
        pq.write_table(table, path, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    elif case == "another writer":
        pl.from_arrow(table).write_parquet(path)
    else:
        pq.write_table(table, path)
        pq.write_table(table.cast(pa.schema([("text", pa.large_string())])), tmp_path / "b.parquet")
    assert both_ways(monkeypatch, tmp_path) == {"text"}


@pytest.mark.parametrize("path", sorted(SHARED.glob("parquet-testing/*.parquet")), ids=lambda path: path.stem)
def test_files_from_many_writers(monkeypatch, path):
    both_ways(monkeypatch, path)


def test_a_loader_over_long_text_starts_without_decoding_it(tmp_path, monkeypatch):
    texts = [np.random.default_rng(i).bytes(1000 + i).hex() for i in range(400)]
    pq.write_table(pa.table({"id": range(400), "text": texts}), tmp_path / "a.parquet", row_group_size=40)
    decoded, decode = [], survey._decoded
    monkeypatch.setattr(survey, "_decoded", lambda *arguments: decoded.append(arguments[1]) or decode(*arguments))
    loader = Loader(scan_parquet(tmp_path), 8, shuffle=True, seed=0, memory="500kB")
    assert decoded == []
    assert sum(loader._feed.sizes) == 16 * 400 + sum(map(len, texts))
    filtered = Loader(scan_parquet(tmp_path, filter=pc.field("id") >= 50), 8)
    assert decoded == [1]
    assert sum(filtered._feed.sizes) == 16 * 350 + sum(map(len, texts[50:]))
