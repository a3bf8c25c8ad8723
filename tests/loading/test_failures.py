"""Rows that fail: the retry after an error, skipping, damaged pages, and peeking."""

import random
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from helpers import check_resume_from_every_step, deal, flat, ids
from parquet_helpers import numbered

import croupier as c
from croupier import Loader

pytestmark = pytest.mark.usefixtures("forking")

WAYS = [{}, {"num_workers": 0}, {"num_workers": 2, "threads": True}, {"num_workers": 2}]
in_every_way = pytest.mark.parametrize("way", WAYS, ids=["default", "caller", "threads", "processes"])
BAD = {3, 8, 9, 10, 11, 57, 96, 97, 98, 99}


def checked(row):
    if int(row) in BAD:
        raise KeyError(f"bad {int(row)}")
    return row


def checked_batch(batch):
    return np.array([checked(row) for row in ids(batch)])


def failing(where, folder=None):
    if where == "dataset":
        return c.mapped(list(range(100)), checked), {}
    if where == "collate_fn":
        return np.arange(100), {"collate_fn": checked_batch}
    if where == "stream":
        return c.from_chunks(lambda epoch: c.batched(np.arange(100), 30)), {"transform": checked_batch}
    data = c.scan_parquet(numbered(folder, files=2, rows=50, group=20)) if where == "parquet" else np.arange(100)
    return data, {"transform": checked_batch, "memory": 2000}


@in_every_way
@pytest.mark.parametrize("where", ["dataset", "collate_fn", "transform", "stream", "parquet"])
def test_skipping_leaves_out_just_the_rows_that_fail(where, way, tmp_path, caplog):
    data, options = failing(where, tmp_path)
    loader = Loader(data, 4, on_error="skip", device="cpu", **options, **way)
    expected = [good for start in range(0, 100, 4) if (good := [i for i in range(start, start + 4) if i not in BAD])]
    batches = iter(loader)
    assert (ids(next(batches)), loader.skipped) == ([0, 1, 2], 1)
    assert deal(batches) == expected[1:]
    assert (deal(loader), loader.skipped, loader.epoch) == (expected, 20, 2)
    assert len(caplog.messages) == 20
    place = "row 7 of row group 0 of '.*1.parquet'" if where == "parquet" else "row 57.*"
    assert re.fullmatch(rf"Skipping {place}: KeyError\('bad 57'\)", caplog.messages[5])


def test_the_log_names_the_true_rows_of_a_shuffled_filtered_mix(tmp_path, caplog):
    scan = c.scan_parquet(numbered(tmp_path, files=2, rows=50, group=20), filter=pc.field("id") != 2)
    for data in (scan, c.mix(c.split_rows(scan, [0.6, 0.4], shuffle=True, seed=0), [1, 2], seed=0)):
        loader = Loader(data, 7, shuffle=True, seed=0, memory=2000, transform=checked_batch, on_error="skip")
        assert len(flat(deal(loader))) + loader.skipped == len(data)
    assert len(caplog.messages) > 15
    for message in caplog.messages:
        row, group, file, value = map(
            int, re.search(r"row (\d+) of row group (\d+).*(\d).parq.*bad (\d+)", message).groups()
        )
        assert 50 * file + 20 * group + row == value


def test_skipping_resumes_exactly():
    data, _ = failing("dataset")

    def make():
        return Loader(c.subset(data, slice(24)), 2, shuffle=True, seed=1, on_error="skip")

    for step in range(10):
        loader, resumed = make(), make()
        begun = [ids(batch) for _, batch in zip(range(step), loader, strict=False)]
        resumed.load_state_dict(loader.state_dict())
        assert begun + deal(resumed) == deal(make())


def test_reads_that_fail_at_random_lose_few_rows():
    def flaky(row):
        if random.random() < 0.02:
            raise TimeoutError
        return row

    loader = Loader(c.mapped(list(range(3000)), flaky), 300, on_error="skip", num_workers=1)
    got = flat(deal(loader))
    assert len(set(got)) == len(got) == 3000 - loader.skipped > 2800


@in_every_way
def test_an_error_that_no_row_causes_is_not_skipped(way):
    with pytest.raises(ValueError, match="one shape"):
        list(Loader(c.mapped([1, 2], np.ones), 2, on_error="skip", **way))


def test_a_batch_with_nothing_left_is_an_error_on_several_ranks_and_so_is_an_epoch_with_nothing_left():
    data, _ = failing("dataset")
    with pytest.raises(RuntimeError, match=r"No row is left.*row 8"):
        list(Loader(data, 4, on_error="skip", rank=0, world_size=2))
    with pytest.raises(RuntimeError, match=r"No row is left.*every batch of the epoch"):
        list(Loader(c.subset(data, [8, 9]), 1, on_error="skip").repeat())
    assert len(list(Loader(c.subset(data, [8, 0, 9]), 1, on_error="skip").repeat(2))) == 2
    with pytest.raises(ValueError, match="on_error must be 'raise' or 'skip'"):
        Loader(data, 4, on_error="ignore")


@in_every_way
@pytest.mark.parametrize("row", [0, 5, 22])
def test_the_next_pass_tries_the_batch_again(way, row, tmp_path):
    def until_mended(index):
        if index == row and not (tmp_path / "mended").exists():
            raise OSError("not yet")
        return index

    loader, got = Loader(c.mapped(list(range(24)), until_mended), 4, **way), []
    for _ in range(3):
        with pytest.raises(OSError, match=rf"not yet\nThe error came from .*\b{row}\b"):
            got.extend(map(ids, loader))
        assert loader.epoch == 0
    (tmp_path / "mended").touch()
    assert flat(got + deal(loader)) == list(range(24)) == flat(deal(loader))
    assert loader.epoch == 2


def test_set_epoch_gives_up_the_retry():
    loader = Loader(failing("dataset")[0], 1)
    with pytest.raises(KeyError):
        list(loader)
    loader.set_epoch(0)
    assert ids(next(iter(loader))) == [0]


def damaged(folder, page, where, **options):
    """Write 2 row groups of 10 pages of 100 rows, and spoil a page of the second group's `x`."""
    x = np.random.default_rng(0).integers(0, 40, 2000)
    table, path = pa.table({"id": np.arange(2000), "x": x}), folder / "a.parquet"
    pq.write_table(
        table,
        path,
        row_group_size=1000,
        data_page_size=1,
        data_page_version="1.0",
        write_batch_size=100,
        write_statistics=False,
        **options,
    )
    chunk, data = pq.read_metadata(path).row_group(1).column(1), bytearray(path.read_bytes())
    start, stop = (
        chunk.data_page_offset,
        (chunk.dictionary_page_offset or chunk.data_page_offset) + chunk.total_compressed_size,
    )
    heads = [
        found.start() + start
        for found in re.finditer(rb"(?s)\x15\x00\x15.{1,2}\x15.{1,10}\x15\xc8\x01", data[start:stop])
    ]
    assert len(heads) == 10
    at = heads[page] if where == "header" else heads[page + 1] - 12
    data[at : at + 6] = b"\xff" * 6
    path.write_bytes(data)
    return path, x


DAMAGE = {
    "codes": ("values", {"compression": "none"}, range(1300, 1400)),
    "checksum": ("values", {"write_page_checksum": True, "use_dictionary": False}, range(1300, 1400)),
    "gzip": ("values", {"compression": "gzip"}, range(1300, 1400)),
    "header": ("header", {}, range(1300, 2000)),
    "header, with an index": ("header", {"write_page_index": True}, range(1300, 1400)),
}


@pytest.mark.parametrize("kind", DAMAGE)
@pytest.mark.parametrize("options", [{}, {"shuffle": True, "seed": 0}, {"transform": dict, "num_workers": 1}])
def test_the_rows_of_a_damaged_page_are_skipped(kind, options, tmp_path, caplog):
    where, writing, lost = DAMAGE[kind]
    path, x = damaged(tmp_path, 3, where, **writing)
    with pytest.raises(ValueError, match=r"a.parquet' is damaged.*\nThe error came from row group 1"):
        list(Loader(c.scan_parquet(path), 64, **options))
    loader = Loader(c.scan_parquet(path), 64, on_error="skip", **options)
    for epoch in (1, 2):
        batches = list(loader)
        assert sorted(flat(map(ids, batches))) == sorted(set(range(2000)) - set(lost))
        assert all(np.array_equal(batch["x"], x[batch["id"]]) for batch in batches)
        assert loader.skipped == epoch * len(lost)
    assert caplog.messages[0].startswith(f"Skipping rows 300 to {lost[-1] - 1000} of row group 1")


def test_damage_in_small_windows_with_a_filter_and_ranks(tmp_path):
    path, _ = damaged(tmp_path, 3, "values", compression="gzip")
    scan = c.scan_parquet(path, filter=pc.bit_wise_and(pc.field("id"), 3) != 0)

    def make(**ranks):
        return Loader(scan, 150, shuffle=True, seed=0, memory=12_000, on_error="skip", **ranks)

    loaders = [make(rank=rank, world_size=2) for rank in (0, 1)]
    assert sorted(flat(flat(map(deal, loaders)))) == [i for i in range(2000) if i % 4 and not 1300 <= i < 1400]
    assert sum(loader.skipped for loader in loaders) == 75
    check_resume_from_every_step(make, epochs=1)


@pytest.mark.parametrize("kind", ["dataset", "workers", "parquet", "stream", "lengths", "ranks"])
def test_peek_gives_each_steps_batch_and_changes_nothing(kind, tmp_path):
    data, options = (
        np.arange(50),
        {"shuffle": True, "seed": 0, "transform": lambda batch, rng: (ids(batch), rng.random())},
    )
    if kind == "workers":
        options |= {"num_workers": 2, "transform": lambda batch: (ids(batch), random.random())}
    elif kind == "parquet":
        data, options["memory"] = c.scan_parquet(numbered(tmp_path, files=2, rows=25, group=10)), 2000
    elif kind == "stream":
        data = c.from_chunks(lambda epoch: c.batched(np.arange(50), 9))
    options |= {"lengths": {"lengths": np.arange(50) % 7, "max_tokens": 20}, "ranks": {"rank": 1, "world_size": 3}}.get(
        kind, {}
    )
    loader, reference = Loader(data, 8, **options), Loader(data, 8, **options)
    first, second = list(reference), list(reference)
    for step, batch in enumerate(loader):
        state = loader.state_dict()
        assert batch == first[step] == loader.peek(step)
        assert loader.peek(len(second) - 1 - step, epoch=1) == second[-1 - step]
        assert loader.state_dict() == state
    assert (loader.peek(), list(loader)) == (second[0], second)
    for step in (len(first), 1000):
        with pytest.raises(IndexError, match="step must be below"):
            loader.peek(step)
