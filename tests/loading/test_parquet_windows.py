"""Dealing Parquet that is larger than memory."""

import itertools
import pickle
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import check_resume_from_every_step, deal, flat, run_python
from parquet_helpers import as_lists, numbered, write

from croupier import Loader, permutation, scan_parquet
from croupier.order.windows import WindowRule
from croupier.sources.parquet import reader
from croupier.sources.parquet.chunks import Chunks
from croupier.sources.parquet.reader import GroupReader


@pytest.fixture
def opened(monkeypatch):
    """The (file, row group) of each time that one is decoded from its top."""
    seen, batches = [], reader.OpenFile.batches
    monkeypatch.setattr(reader.OpenFile, "batches", lambda f, g, *a: seen.append((f.index, g)) or batches(f, g, *a))
    return seen


@pytest.mark.parametrize("workers", [None, 0])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("group", "memory"), [(50, 10**6), (10, 9000), (400, 4000), (130, 12_000), (7, 160)])
def test_every_row_once_with_its_own_values(tmp_path, group, memory, shuffle, workers):
    scan = scan_parquet(numbered(tmp_path, group=group), filter=pc.field("text") != "row 77")
    loader = Loader(scan, 64, shuffle=shuffle, seed=0, memory=memory, num_workers=workers)
    wanted, epochs = [i for i in range(1200) if i != 77], []
    for _ in range(2):
        batches = list(loader)
        assert [len(batch["id"]) for batch in batches] == [64] * 18 + [47]
        got = as_lists(batches)
        assert sorted(got["id"]) == wanted
        assert (got["x"], got["text"]) == ([i / 2 for i in got["id"]], [f"row {i}" for i in got["id"]])
        epochs.append(got["id"])
    assert (epochs[0] == epochs[1] == wanted) != shuffle


@pytest.mark.parametrize("options", [{}, {"drop_last": True}, {"shuffle": False}, {"memory": 3000}])
def test_resume_from_every_step(tmp_path, options):
    def transform(batch, rng):
        return batch["id"] + rng.random()

    scan = scan_parquet(numbered(tmp_path, rows=200, group=25))
    options = {"shuffle": True, "seed": 3, "memory": 9000, "transform": transform} | options
    check_resume_from_every_step(lambda: Loader(scan, 70, **options))


def test_data_that_fits_is_decoded_once_and_fully_shuffled(tmp_path, opened):
    loader = Loader(scan_parquet(numbered(tmp_path), columns=["id"]), 100, shuffle=True, seed=0)
    for epoch in range(3):
        assert flat(deal(loader)) == permutation(1200, seed=(0, epoch)).tolist()
    assert len(opened) == 24
    assert deal(pickle.loads(pickle.dumps(loader))) == deal(loader)


def test_a_large_group_is_decoded_once_beside_others(tmp_path, opened):
    scan = scan_parquet(numbered(tmp_path, files=6, rows=5000, group=5000), columns=["id"])
    batches = deal(Loader(scan, 100, shuffle=True, seed=0, memory=4000))
    assert len(opened) == 6
    assert {row // 5000 for row in batches[0]} == set(range(6))


@pytest.mark.parametrize("where", [None, pc.field("id") != 77])
def test_the_rest_of_a_group_with_long_pages_is_held_as_rows(tmp_path, monkeypatch, where):
    images = [bytes([i]) * 50_000 for i in range(240)]
    path = write(tmp_path / "a.parquet", {"id": range(240), "image": images}, row_group_size=60, use_dictionary=False)
    loader = Loader(scan_parquet(path, filter=where), 7, shuffle=True, seed=0, memory="6MB")
    calls, decode = [], GroupReader.decode_the_rest
    monkeypatch.setattr(GroupReader, "decode_the_rest", lambda self: calls.append(decode(self)))
    got = as_lists(loader)
    assert calls
    assert sorted(got["id"]) == [i for i in range(240) if where is None or i != 77]
    assert got["image"] == [images[i] for i in got["id"]]


@pytest.mark.parametrize("memory", ["1GiB", "1MB"])
def test_columns_of_any_type_survive_in_a_window_and_in_batches_that_outlive_it(tmp_path, memory):
    n = 12_000
    words = pa.array([f"word number {i}" if i % 7 else None for i in range(n)])
    offsets = np.arange(n + 1, dtype=np.int32) // 2 * 2
    columns = {
        "id": np.arange(n),
        "gaps": pa.array(np.arange(n), mask=np.arange(n) % 3 == 0),
        "words": words,
        "view": words.cast(pa.string_view()),
        "json": pa.array([f'{{"a": {i}}}' for i in range(n)], pa.json_()),
        "turns": pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays([words, np.arange(n)], ["text", "n"])),
        "map": pa.MapArray.from_arrays(offsets, words.fill_null(""), words),
        "coded": pa.ListArray.from_arrays(offsets, pa.array(np.arange(n) % 5).cast("string").dictionary_encode()),
    }
    table = pq.read_table(path := write(tmp_path / "a.parquet", columns, row_group_size=3000))
    loader, wanted = Loader(scan_parquet(path), 500, shuffle=True, seed=0, memory=memory), table.to_pydict()
    batches = [*loader, *loader]
    assert all(batch[name].type == table[name].type for batch in batches for name in list(columns)[1:])
    got = as_lists(batches)
    assert got == {name: [values[i] for i in got["id"]] for name, values in wanted.items()}


@pytest.mark.parametrize("first", [0, 1])
@pytest.mark.parametrize("second", [pa.string_view(), pa.string()], ids=str)
def test_views_of_short_strings_among_numbers_with_nulls(tmp_path, first, second):
    columns = {"s": ["a", "", "b"], "id": [0, 1, 2], "x": [0.5, None, 1.5]}
    for number, kind in enumerate((pa.string_view(), second)):
        write(tmp_path / f"{number}.parquet", columns | {"s": pa.array(columns["s"], kind)})
    got = as_lists(Loader(scan_parquet(tmp_path, fill_null={"x": -1}, filter=pc.field("id") >= first), 3))
    assert got == {name: values[first:] * 2 for name, values in (columns | {"x": [0.5, -1, 1.5]}).items()}


def test_chunks_go_to_their_room_until_it_is_full():
    room, arrays = np.zeros(100_000, np.uint8), [pa.array(np.arange(5000) + i) for i in range(3)]
    chunks = Chunks(["a"], 1, room)
    for array in arrays:
        chunks.add("a", 0, array)
    joined = chunks.joined()["a"]
    assert joined.equals(pa.chunked_array(arrays))
    assert [np.shares_memory(chunk.to_numpy(), room) for chunk in joined.chunks] == [True, True, False]


def test_groups_that_cannot_stay_open_are_read_again(tmp_path, monkeypatch):
    scan = scan_parquet(numbered(tmp_path, group=400))
    wanted = as_lists(Loader(scan, 64, shuffle=True, seed=0, memory=4000))
    monkeypatch.setattr("croupier.sources.parquet.blocks.reader_allowance", lambda memory: 0)
    monkeypatch.setattr("croupier.sources.parquet.blocks._LEAST_IN_FLIGHT", 1)
    assert as_lists(Loader(scan, 64, shuffle=True, seed=0, memory=4000)) == wanted


def test_a_resume_or_a_rank_decodes_only_its_own_windows(tmp_path, opened):
    def make(**options):
        return Loader(scan_parquet(tmp_path, columns=["id"]), 50, shuffle=True, seed=0, memory=2000, **options)

    numbered(tmp_path, group=10)  # 12 windows of 10 groups.
    loader = make(num_workers=0)
    list(itertools.islice(loader, 19))
    resumed = make()
    resumed.load_state_dict(loader.state_dict())
    for each in (resumed, make(rank=2, world_size=4)):
        opened.clear()
        needed = {divmod(row // 10, 40) for row in flat(deal(each))}
        assert needed <= set(opened)
        assert len(opened) == 30


def test_the_window_rule_keeps_its_promises():
    rng = np.random.default_rng(0)
    for _ in range(300):
        rows = (rng.random(rng.integers(1, 200)) ** rng.integers(0, 9) * 5000).astype(int) + 1
        widths = rng.integers(1, 9, len(rows))
        rule = WindowRule(rows, rows * widths, 3, int(rng.choice([3000, 30_000, 300_000])))
        for seed in (None, (1, 2)):
            done = [0] * len(rows)
            for window in rule.windows(seed):
                assert sum((stop - start) * widths[group] for group, start, stop in window) <= rule.capacity + 8 * len(
                    window
                )
                for group, start, stop in window:
                    assert done[group] == start < stop
                    done[group] = stop
            assert done == rows.tolist()


def test_pinned_windows(tmp_path):
    """Users' saved states stand for these. They must never change."""
    rule = WindowRule([10] * 8 + [500, 70], [100] * 8 + [900, 700], 1, 1500)
    assert rule.windows((0, 1))[:2] == [[(2, 0, 10), (8, 0, 62), (9, 0, 8)], [(4, 0, 10), (8, 62, 125), (9, 8, 17)]]
    loader = Loader(scan_parquet(numbered(tmp_path)), 6, shuffle=True, seed=0, memory=9000)
    assert (deal(loader)[::199], loader.state_dict()["order"]["decoded sizes"]) == (
        [[364, 937, 385, 932, 940, 903], [197, 988, 981, 191, 991, 173]],
        "7543eb4ed9aed0498ebf27de",
    )


def test_sorted_labels_are_mixed_nearly_as_by_a_full_shuffle(tmp_path):
    labels = np.arange(128_000) // 12_800
    path = write(tmp_path / "a.parquet", {"label": labels}, row_group_size=200)

    def distance(memory):
        batches = Loader(scan_parquet(path), 512, shuffle=True, seed=0, memory=memory, drop_last=True)
        return np.mean([np.abs(np.bincount(b["label"], minlength=10) / 512 - 0.1).sum() / 2 for b in batches])

    for blocks in (60, 65, 73):
        assert distance(blocks * 200 * 8 * 5 // 2) < 1.25 * distance("1GiB")


def test_what_is_kept_is_only_its_own_column(tmp_path):
    path = write(tmp_path / "a.parquet", {str(i): np.arange(50_000) for i in range(20)})
    batches = list(Loader(scan_parquet(path), 1000, shuffle=True, memory=2**21))
    assert all(
        np.array_equal(batch["0"], batch["19"]) and not np.may_share_memory(batch["0"].base, batch["1"])
        for batch in batches
    )


PEAK = """
    import croupier
    def peak():
        return int(next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]) * 1024
    def run(path, memory):
        loader = croupier.Loader(croupier.scan_parquet(path), {batch}, shuffle=True, seed=0, memory=memory)
        return sum(len(batch["id"]) for batch in loader)
    croupier.set_num_threads({threads})
    run({tiny!r}, 3_000_000)
    before = peak()
    print(run({path!r}, {memory}), peak() - before)
"""


def check_peak(folder, rows, memory, batch=512, threads=None):
    code = PEAK.format(tiny=str(folder / "tiny"), path=str(folder / "all"), memory=memory, batch=batch, threads=threads)
    run_python(code.replace(str(folder / "all"), str(folder / "tiny")))  # Compiling would raise the first peak.
    count, grown = map(int, run_python(code).split())
    assert count == rows
    assert grown < 1.5 * memory


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("kind", ["one huge group", "dictionary text"])
def test_memory_stays_within_the_budget(tmp_path, kind):
    def table(rows):
        ids = np.arange(rows)
        if kind == "one huge group":
            return pa.table({"id": ids, "a": ids * 0.5, "b": -ids, "c": ids % 7})
        words = pa.array([str(i) * 1000 for i in range(10)])
        return pa.table({"id": ids, "text": pa.DictionaryArray.from_arrays(ids % 10, words)})

    memory = 48 << 20
    rows = 10 * memory // (32 if kind == "one huge group" else 1000)
    for name, count in (("tiny", rows // 100), ("all", rows)):
        pq.write_table(table(count), tmp_path / name, row_group_size=rows, store_schema=False)
    check_peak(tmp_path, rows, memory)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_within_the_budget_with_long_pages_and_many_threads(tmp_path):
    rng = np.random.default_rng(0)
    for name, count in (("tiny", 16), ("all", 8000)):
        table = {"id": np.arange(count), "image": [rng.bytes(40_000) for _ in range(count)]}
        write(tmp_path / name, table, row_group_size=250)
    check_peak(tmp_path, 8000, 200 << 20, batch=16, threads=8)
