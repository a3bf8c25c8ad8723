"""Dealing Parquet that is larger than memory."""

import gc
import itertools
import pickle
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import check_resume_from_every_step, deal, flat, run_python
from parquet_helpers import as_lists, count_bytes, numbered, watch_reads, write

from croupier import Loader, from_chunks, permutation, scan_parquet
from croupier.runtime.budget import LoaderBudget
from croupier.runtime.memory import owner_of
from croupier.runtime.regions import RESERVE


@pytest.fixture
def opened(monkeypatch):
    return watch_reads(monkeypatch)


@pytest.mark.parametrize("workers", [None, 0])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("group", "memory"), [(50, 10**6), (10, 9000), (400, 4000), (130, 12_000), (7, 400)])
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


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_one_large_group_is_drawn_from_all_over_and_not_read_again_and_again(tmp_path, monkeypatch, version, index):
    n, rng = 400_000, np.random.default_rng(0)
    columns = {"id": np.arange(n), "lists": pa.ListArray.from_arrays(np.arange(n + 1) * 3, rng.random(3 * n))}
    options = {"data_page_size": 8000, "data_page_version": version, "write_page_index": index, "use_dictionary": False}
    path, read = write(tmp_path / "a.parquet", columns, **options), count_bytes(monkeypatch)
    epochs = []
    for seed in range(3):
        read.clear()
        batches = [
            b["id"] for b in Loader(scan_parquet(path), 1000, shuffle=True, seed=seed, memory="2MB", interleave=8)
        ]
        assert sum(read) < 4 * path.stat().st_size
        assert all(len(set(batch * 4 // n)) == 4 for batch in batches)
        epochs.append([set(batch // 500) for batch in batches[::50]])
    assert all(
        len(a & b) < len(a) for one, other in itertools.combinations(epochs, 2) for a, b in zip(one, other, strict=True)
    )


@pytest.mark.parametrize("where", [None, pc.field("id") != 77])
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_window_that_proves_too_large_is_dealt_in_parts_in_the_same_order(tmp_path, monkeypatch, shuffle, where):
    texts = [bytes([i % 251]) * (i // 100) ** 3 for i in range(2000)]
    columns = {"id": range(2000), "text": texts, "lists": [[i] * (i // 400) for i in range(2000)]}
    path = write(tmp_path / "a.parquet", columns, use_dictionary=False, data_page_size=5000, write_batch_size=9)

    def epoch(steps=0):
        def make():
            return Loader(scan_parquet(path, filter=where), 7, shuffle=shuffle, seed=0, memory="1MB", interleave=1)

        first, resumed = make(), make()
        batches = list(itertools.islice(first, steps))
        resumed.load_state_dict(first.state_dict())
        return as_lists([*batches, *resumed])

    got = epoch()
    assert (got["text"], got["lists"]) == ([texts[i] for i in got["id"]], [[i] * (i // 400) for i in got["id"]])
    for room in (30_000, 10**9):
        monkeypatch.setattr(LoaderBudget, "window", room)
        assert epoch() == epoch(200) == got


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


@pytest.mark.parametrize("share", ["pages", "indexes"])
def test_no_batch_depends_on_what_there_is_room_to_keep(tmp_path, monkeypatch, share):
    def epoch():
        scan = scan_parquet(tmp_path, filter=pc.field("text") != "row 77")
        return as_lists(Loader(scan, 64, shuffle=True, seed=0, memory=9000, interleave=5))

    numbered(tmp_path, group=400, data_page_size=100, write_batch_size=10)
    wanted = epoch()
    monkeypatch.setattr(LoaderBudget, share, 100)
    monkeypatch.setattr("croupier.sources.parquet.files._KEPT_BYTES", 0)
    assert epoch() == wanted


def test_a_resume_or_a_rank_decodes_only_its_own_windows(tmp_path, opened):
    def make(**options):
        return Loader(
            scan_parquet(tmp_path, columns=["id"]), 50, shuffle=True, seed=0, memory=2000, interleave=1, **options
        )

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


def test_interleave_is_checked_and_saved(tmp_path):
    scan = scan_parquet(numbered(tmp_path))
    state = Loader(scan, 9, shuffle=True, seed=0, memory=9000, interleave=3).state_dict()
    with pytest.raises(ValueError, match=r"another 'interleave' \(3 then, None now\)"):
        Loader(scan, 9, shuffle=True, seed=0, memory=9000).load_state_dict(state)
    for interleave, message in ((0, "interleave must"), (10**9, "at most .* half a window's rows")):
        with pytest.raises(ValueError, match=message):
            Loader(scan, 9, memory=9000, interleave=interleave)
    with pytest.raises(ValueError, match="interleave is for Parquet"):
        Loader(from_chunks(lambda epoch: []), 9, interleave=3)


@pytest.mark.parametrize("options", [{}, {"use_dictionary": False}, {"write_statistics": False}])
def test_making_a_loader_reads_only_footers(tmp_path, monkeypatch, options):
    texts = [np.random.default_rng(i).bytes(500).hex() for i in range(900)]
    path = write(
        tmp_path / "a.parquet", {"text": texts, "turns": [[text] for text in texts]}, row_group_size=90, **options
    )
    read = count_bytes(monkeypatch)
    Loader(scan_parquet(path), 8, shuffle=True, seed=0, memory="500kB").state_dict()
    assert sum(read) < path.stat().st_size / 20


def test_sorted_labels_are_mixed_nearly_as_by_a_full_shuffle(tmp_path):
    labels = np.arange(128_000) // 12_800
    path = write(tmp_path / "a.parquet", {"label": labels}, row_group_size=200)

    def distance(memory):
        batches = Loader(scan_parquet(path), 512, shuffle=True, seed=0, memory=memory, drop_last=True)
        return np.mean([np.abs(np.bincount(b["label"], minlength=10) / 512 - 0.1).sum() / 2 for b in batches])

    for blocks in (60, 65, 73):
        assert distance(blocks * 200 * 8 * 5 // 2) < 1.25 * distance("1GiB")


def test_a_column_that_is_kept_does_not_keep_the_others(tmp_path):
    path = write(tmp_path / "a.parquet", {str(i): np.arange(400_000) for i in range(20)})
    kept = [batch["0"] for batch in Loader(scan_parquet(path), 1000, shuffle=True, memory="16MiB")]
    assert np.array_equal(np.sort(np.concatenate(kept)), np.arange(400_000))
    assert sum({id(owner): owner.nbytes for owner in map(owner_of, kept)}.values()) < 16 << 20


@pytest.mark.parametrize("steps", [None, 3])
def test_no_window_waits_for_the_garbage_collector(tmp_path, monkeypatch, steps):
    scan = scan_parquet(write(tmp_path / "a.parquet", {"id": np.arange(400_000)}))
    monkeypatch.setattr(LoaderBudget, "window", 200_000)
    list(Loader(scan, 1000, shuffle=True, memory="1MB"))  # Compiling leaves cycles of its own.
    gc.collect()
    gc.disable()
    try:
        before, deadline = set(RESERVE._leases), time.monotonic() + 60
        batches = list(itertools.islice(Loader(scan, 1000, shuffle=True, memory="1MB"), steps))
        while set(RESERVE._leases) - before and time.monotonic() < deadline:  # A thread may be ending its work.
            time.sleep(0.01)
        assert batches and not set(RESERVE._leases) - before
    finally:
        gc.enable()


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


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_stays_within_the_budget_with_rows_sorted_by_length(tmp_path):
    for name, count in (("tiny", 2000), ("all", 200_000)):
        offsets = np.r_[0, np.sort(np.random.default_rng(0).lognormal(7, 1.4, count).clip(1, 50_000)).cumsum()]
        buffers = [None, pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(np.zeros(int(offsets[-1]), np.uint8))]
        text = pa.Array.from_buffers(pa.large_binary(), count, buffers)
        write(tmp_path / name, {"id": np.arange(count), "text": text}, use_dictionary=False, write_batch_size=16)
    check_peak(tmp_path, 200_000, 128 << 20, batch=16)
